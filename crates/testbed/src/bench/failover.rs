//! How soon a frozen API server is taken out, and what reads suffer until then.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Run;
use super::haproxy::Queues;
use super::readings::{Metric, Readings};
use super::route::{Route, Server};
use crate::load::{Probe, Tally};
use crate::{ApiServer, Cluster, Endpoint, Gateway, Grant, in_time};

/// The reads around one freeze. The server is thawed only after them.
const ROUND: Probe =
    Probe { interval: Duration::from_millis(20), timeout: Duration::from_secs(10), duration: Duration::from_secs(6) };
/// The gateway's, over which the freezes are spread.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(10);

/// Freezes each of two servers in turn, and reports the worst round.
pub(super) async fn measure(run: Run<'_>) -> Result<Readings> {
    let mut cluster = Cluster::start().await?;
    let (reader, gateway_credential) =
        (cluster.service_account("default", "reader").await?, cluster.gateway_credential(Grant::Reviews).await?);
    cluster.permit("system:serviceaccount:default:reader", &["get"], &["namespaces"]).await?;
    let mut second = cluster.add_apiserver().await?;
    let upstreams = [&cluster.endpoint, &second.endpoint].map(|server| format!("--upstream={}", server.url()));
    let server = Server::of(&cluster, &gateway_credential);
    let route = Route::open(run, server, Queues::PerToken, |launch| Ok(launch.args(upstreams))).await?;
    let Route::Sluice(gateway) = &route else { anyhow::bail!("only Sluice says which servers it uses") };

    let (client, servers) = (gateway.client(&reader), [&mut cluster.apiserver, &mut second]);
    let rounds = run.duration.div_duration_f64(ROUND.duration).ceil() as u32;
    let (mut slowest, mut reads) = (Duration::ZERO, Tally::default());
    for round in 0..rounds {
        for server in &servers {
            in_time("a server to be ready", reaches(gateway, &server.endpoint, "ready")).await??;
        }
        let server = &mut *servers[round as usize % 2];
        let (taken_out, tally) = tokio::join!(
            freeze(gateway, server, CHECK_INTERVAL + CHECK_INTERVAL * round / rounds),
            ROUND.run(&client, |client| client.get("/api/v1/namespaces/default")),
        );
        server.signal("CONT")?;
        (slowest, reads) = (slowest.max(taken_out?), reads.merge(tally));
    }
    ensure!(reads.served > 0, "no read was served: {reads:?}");
    Ok(Readings::default()
        .with_time(Metric::TakenOut, Some(slowest))
        .with_time(Metric::SlowestRead, reads.latency(1.0))
        .with(Metric::FailedProbes, reads.unserved() as f64))
}

/// Returns how long the gateway took to notice.
async fn freeze(gateway: &Gateway, server: &mut ApiServer, delay: Duration) -> Result<Duration> {
    sleep(delay).await;
    let frozen = Instant::now();
    server.signal("STOP")?;
    in_time("the server to be taken out", reaches(gateway, &server.endpoint, "unreachable")).await??;
    Ok(frozen.elapsed())
}

/// Unlike `eventually` it does not back off, which would blur the figure.
async fn reaches(gateway: &Gateway, server: &Endpoint, state: &str) -> Result<()> {
    loop {
        let all: Vec<Value> = serde_json::from_slice(&gateway.admin("/debug/upstreams").await?.success()?.body)?;
        let entry = all.iter().find(|entry| entry["address"] == server.address().to_string());
        if entry.context("the server is not listed")?["state"] == state {
            return Ok(());
        }
        sleep(POLL).await;
    }
}

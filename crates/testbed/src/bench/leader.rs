//! How soon a second controller leads after the first has ended, with the default durations and through the gateway.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::Run;
use super::haproxy::Queues;
use super::readings::{Metric, Readings};
use super::route::{Route, Server};
use crate::{Cluster, Controller, Grant, in_time};

/// The controller's default.
const RETRY_PERIOD: Duration = Duration::from_secs(2);
/// They are spread over the retry period, since a figure depends on when the standby last looked.
const ROUNDS: u32 = 4;
const POLL: Duration = Duration::from_millis(10);

/// Reports the worst round of each kind.
pub(super) async fn measure(run: Run<'_>) -> Result<Readings> {
    let (cluster, binary) = (Cluster::start().await?, run.sluice.binary.with_file_name("sluice-controller"));
    Controller::install_crds(&binary, &cluster).await?;
    let gateway_credential = &cluster.gateway_credential(Grant::Reviews).await?;
    let server = Server::of(&cluster, gateway_credential);
    let route = Route::open(run, server, Queues::PerToken, Ok).await?;
    let start = async || Controller::start(&binary, route.endpoint(), &cluster.admin, &[""; 0]).await;

    let (mut leader, mut readings) = (start().await?, Readings::default());
    for (signal, metric) in [("TERM", Metric::LeadsAfterStop), ("KILL", Metric::LeadsAfterKill)] {
        let mut slowest = Duration::ZERO;
        for round in 0..ROUNDS {
            leader.working().await?;
            let standby = start().await?;
            standby.log_where("standing by", |_| true).await?;
            sleep(RETRY_PERIOD * round / ROUNDS).await;
            let ended = Instant::now();
            leader.process.signal(signal)?;
            in_time("the standby to lead", leads(&standby)).await?;
            (slowest, leader) = (slowest.max(ended.elapsed()), standby);
        }
        readings = readings.with_time(metric, Some(slowest));
    }
    Ok(readings)
}

/// Unlike `eventually` it does not back off, which would blur the figure.
async fn leads(controller: &Controller) {
    while controller.logs("leading").is_empty() {
        sleep(POLL).await;
    }
}

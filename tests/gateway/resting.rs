//! The reader of a log or an exec may rest, as it may on the server. A dead one is still found.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use sluice_testbed::{Kubectl, User, becomes, in_time};
use tokio::io::AsyncReadExt as _;
use tokio::time::sleep;

use crate::support::{EXEC, LOG, Mode, Rig, STREAMS, cluster, pour};
use crate::wire::{self, SPDY};

const STALLED: &str = "sluice_stalled_clients_total";
/// More than all the buffers on the way.
const BYTES: usize = 32 << 20;
const TIMEOUT: &str = "--request-timeout=5s";
const REST_SECONDS: u64 = 25;
const WEBSOCKETS: &str = "KUBECTL_REMOTE_COMMAND_WEBSOCKETS";

#[derive(Clone, Copy)]
enum Command {
    Exec,
    Logs,
}

/// Each row is a command, a variable for kubectl and its value. Its reader rests for five times the request timeout.
async fn all_arrive_whole(rows: &[(Command, &str, &str)]) -> Result<()> {
    let cluster = cluster().await?;
    let gateway = Mode::FrontProxy.launch_on(cluster).await?.args([TIMEOUT]).start().await?;
    let namespace = cluster.namespace("resting").await?;
    cluster.pod(&namespace, "echo").await?;

    let run = async |&(command, variable, value): &(Command, &str, &str)| {
        let (command, expected) = match command {
            Command::Logs => (format!("kubectl -n {namespace} logs echo --limit-bytes={BYTES}"), BYTES),
            Command::Exec => {
                let exec = format!("head -c {BYTES} /dev/zero | kubectl -n {namespace} exec -i echo -- cat");
                (exec, "hello\n".len() + BYTES)
            }
        };
        let kubectl = Kubectl::new(&gateway.endpoint, &cluster.admin)?.env(variable, value);
        // The rest begins with the first byte.
        let mut shell = kubectl.script(&format!("{command} | (dd bs=1 count=1; sleep {REST_SECONDS}; cat) | wc -c"))?;
        sleep(Duration::from_secs(REST_SECONDS)).await;
        let exit = shell.exit().await?;
        ensure!(exit.stdout.trim() == expected.to_string(), "{command} with {variable}={value}: {exit:?}");
        Ok(())
    };
    join_all(rows.iter().map(run)).await.into_iter().collect()
}

#[tokio::test]
async fn logs_and_execs_arrive_whole_after_five_times_the_request_timeout() -> Result<()> {
    all_arrive_whole(&[
        (Command::Exec, WEBSOCKETS, "false"),
        (Command::Logs, "DISABLE_HTTP2", ""),
        (Command::Logs, "DISABLE_HTTP2", "true"),
    ])
    .await
}

#[tokio::test]
async fn an_exec_over_websocket_arrives_whole_after_a_rest() -> Result<()> {
    all_arrive_whole(&[(Command::Exec, WEBSOCKETS, "true")]).await
}

#[tokio::test]
async fn a_tunnel_delivers_what_it_holds_though_its_server_has_gone_and_its_client_writes_on() -> Result<()> {
    let rig = Rig::start().await?;
    let mut calls = rig.upstream.intercept(EXEC);
    let mut client = wire::get(&rig.gateway, &rig.upstream.token(&User::named("alice")), EXEC, &SPDY).await?;
    let mut server = calls.next().await?.switch_protocols(b"").await?;
    assert_eq!(wire::head(&mut client).await?.status, 101);

    // More than the client's own socket takes while it does not read.
    let output = "x".repeat(512 * 1024);
    wire::write(&mut server, &output).await?;
    sleep(Duration::from_millis(500)).await;
    drop(server);
    for _ in 0..10 {
        wire::write(&mut client, "ping").await?;
        sleep(Duration::from_millis(50)).await;
    }
    wire::expect(&mut client, &output).await
}

#[tokio::test]
async fn resting_logs_are_cut_off_only_once_they_have_spent_their_memory() -> Result<()> {
    // Each holds its window of 1 MiB, and all share 256 MiB, of which an eviction frees a sixteenth.
    const KEPT: RangeInclusive<f64> = 230.0..=256.0;
    let rig = Rig::with_flags(&["--request-timeout=2s"]).await?;
    let (alice, mut streams) = (rig.alice().with_small_window(), Vec::new());
    for _ in 0..280 {
        streams.push(rig.stream(alice.get(LOG)).await?);
    }
    tokio::select! {
        _ = join_all(streams.iter().map(|(_, body)| pour(body))) => anyhow::bail!("all were cut off"),
        counted = async {
            let is_kept = async || Ok(KEPT.contains(&rig.gauge(STREAMS).await?));
            becomes("the budget holding", true, is_kept).await?;
            sleep(Duration::from_secs(3)).await;
            ensure!(is_kept().await? && rig.gauge(STALLED).await? >= 24.0, "they were cut off for resting");
            Ok(())
        } => counted,
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_client_that_dies_under_a_log_or_a_tunnel_is_found() -> Result<()> {
    let die = async |(target, lines): (&str, &[&str])| {
        let rig = Rig::with_flags(&[TIMEOUT]).await?;
        let mut calls = rig.upstream.intercept(target);
        let mut client = wire::get(&rig.gateway, &rig.upstream.token(&User::named("alice")), target, lines).await?;
        let call = calls.next().await?;
        let (mut log, mut tunnel) = (None, None);
        match lines {
            [] => log = Some(call.stream()?),
            _ => tunnel = Some(call.switch_protocols(b"").await?),
        }
        wire::head(&mut client).await?;
        rig.gauge_reaches(STREAMS, 1).await?;

        // A filter of the one instruction "keep no bytes". From here on, nothing is acknowledged.
        socket2::SockRef::from(client.get_ref().get_ref().0).attach_filter(&[socket2::SockFilter::new(6, 0, 0, 0)])?;
        if let Some(log) = &log {
            log.send("a line").await?;
            log.cancelled().await?;
        }
        if let Some(server) = &mut tunnel {
            wire::write(server, "a line").await?;
            let _ = in_time("the tunnel to close", server.read(&mut [0])).await?;
        }
        rig.settle().await
    };
    try_join_all([(LOG, &[][..]), (EXEC, &SPDY)].map(die)).await.map(drop)
}

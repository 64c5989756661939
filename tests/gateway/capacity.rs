//! Observing, the caps on streams, and what the gateway learns of the server.

use std::time::Duration;

use anyhow::{Result, ensure};
use sluice_testbed::{User, eventually};

use crate::support::{HELD, LOG, POD, PODS, Rig, SEATS, STREAMS, TENANTS_POLICY, WATCH, assert_failure};

const TOTAL: &str = "sluice_flowcontrol_total_limit_seats";

#[tokio::test]
async fn observing_is_switched_on_and_off_without_dropping_a_connection() -> Result<()> {
    let rig = Rig::adjusted(|launch| {
        let launch =
            launch.file("sluice.yaml", "flowControl: enforce")?.args(["--config", "sluice.yaml", "--seats", "10"]);
        launch.policy(TENANTS_POLICY)
    })
    .await?;
    let switch = async |mode: &str, gauge| {
        rig.gateway.replace("sluice.yaml", format!("flowControl: {mode}"))?;
        rig.gauge_reaches("sluice_flowcontrol_enforcing", gauge).await
    };
    let (queued, strict) = (rig.tenant("queued"), rig.by_token(&User::named("sam").in_group("strict")));
    let (mut watch, events) = rig.stream(queued.get(WATCH)).await?;
    let _held = rig.hold(strict.get(POD)).await?;
    let filled = rig.fill(&queued).await?;

    switch("observe", 0).await?;
    filled.waiting.reply().await?.success()?;
    strict.get(HELD).send().await?.success()?;

    switch("enforce", 1).await?;
    assert_failure(&strict.get(HELD).send().await?, 429);
    events.send("still here").await?;
    watch.expect("still here").await
}

#[tokio::test]
async fn a_users_streams_are_capped_and_nobody_elses() -> Result<()> {
    let rig = Rig::with_flags(&["--max-streams-per-user", "2"]).await?;
    rig.upstream.authorize(|_| true);
    let alice = rig.alice();
    let (watch, _log) = (rig.stream(alice.get(WATCH)).await?, rig.stream(alice.get(LOG)).await?);
    for request in [alice.get(WATCH), alice.get(LOG), alice.get(WATCH).header("impersonate-user", "bob")] {
        let status = assert_failure(&request.send().await?, 429);
        assert!(status["message"].as_str().is_some_and(|message| message.contains("--max-streams-per-user")));
    }
    alice.get(HELD).send().await?.success()?;
    let _bobs = rig.stream(rig.by_token(&User::named("bob")).get(WATCH)).await?;

    drop(watch);
    rig.gauge_reaches(STREAMS, 2).await?;
    rig.stream(alice.get(WATCH)).await.map(drop)
}

#[tokio::test]
async fn the_cap_on_all_streams_spares_exempt_callers_and_is_off_while_observing() -> Result<()> {
    for (mode, status) in [("enforce", 429), ("observe", 200)] {
        let rig = Rig::with_flags(&["--max-streams", "1", "--flow-control", mode]).await?;
        let _open = rig.stream(rig.alice().get(WATCH)).await?;
        assert_eq!(rig.by_token(&User::named("bob")).get(WATCH).send().await?.status, status);
        rig.admin().get(WATCH).send().await?.success()?;
    }
    Ok(())
}

#[tokio::test]
async fn a_list_takes_the_seats_that_its_last_reply_showed() -> Result<()> {
    let rig = Rig::start().await?;
    let mut seats = Vec::new();
    for bytes in [1000, 1_050_000, 0] {
        let (pending, call) = rig.hold(rig.alice().get(PODS)).await?;
        seats.push(rig.gauge(SEATS).await?);
        call.respond(200, vec![b'x'; bytes])?;
        pending.reply().await?.success()?;
        rig.settle().await?;
    }
    assert_eq!(seats, [32.0, 1.0, 11.0]);
    Ok(())
}

#[tokio::test]
async fn the_total_rises_for_a_server_that_keeps_up() -> Result<()> {
    let rig = Rig::with_flags(&["--min-seats", "2", "--max-seats", "12"]).await?;
    rig.upstream.route(POD, async |call| {
        tokio::time::sleep(Duration::from_millis(200)).await;
        call.respond(200, "")
    });
    assert_eq!(rig.gauge(TOTAL).await?, 2.0);
    let alice = rig.alice();
    eventually("the total to reach its bound", async || {
        futures_util::future::try_join_all((0..24).map(|_| alice.get(POD).send())).await?;
        let total = rig.gauge(TOTAL).await?;
        ensure!(total == 12.0, "it is {total}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_aggregated_api_that_hangs_does_not_hold_up_a_neighbours_list() -> Result<()> {
    const METRICS: &str = "/apis/metrics.k8s.io/v1beta1/pods";
    let rig = Rig::start().await?;
    let mut calls = rig.upstream.intercept(METRICS);
    let _pending = rig.alice().get(METRICS).start();
    let _hung = calls.next().await?;
    rig.by_token(&User::named("bob")).get(PODS).send().await?.success().map(drop)
}

#[tokio::test]
async fn only_two_of_a_users_stalled_uploads_reach_the_server() -> Result<()> {
    let rig = Rig::start().await?;
    let (alice, mut calls) = (rig.alice(), rig.upstream.intercept(PODS));
    let uploads: Vec<_> = (0..20).map(|_| alice.post(PODS).upload()).collect();
    let stalled = [calls.next().await?, calls.next().await?];
    rig.gauge_reaches(STREAMS, 20).await?;
    assert!(calls.arrived().is_none());

    let (bodies, _pending): (Vec<_>, Vec<_>) = uploads.into_iter().unzip();
    drop(bodies);
    for _ in stalled.len()..20 {
        calls.next().await?.answer_as_usual().await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_server_is_let_finish_a_reply_that_its_client_does_not_read() -> Result<()> {
    let rig = Rig::start().await?;
    let (unread, body) = rig.stream(rig.alice().get(PODS)).await?;
    for _ in 0..20 {
        body.send(vec![b'x'; 1 << 20]).await?;
    }
    drop(body);
    rig.gauge_reaches(SEATS, 0).await?;
    assert_eq!(unread.finish().await?.body.len(), 20 << 20);
    Ok(())
}

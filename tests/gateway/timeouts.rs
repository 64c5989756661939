//! What `--request-timeout` ends, and what it leaves alone.

use anyhow::Result;
use sluice_testbed::{Protocol, User};

use crate::support::{EXEC, LOG, POD, PODS, Rig, STREAMS, WATCH, assert_failure, pour};
use crate::wire::{self, SPDY};

async fn impatient_rig() -> Result<Rig> {
    Rig::with_flags(&["--request-timeout", "2s"]).await
}

#[tokio::test]
async fn a_silent_upstream_gives_504_or_an_abort_and_is_cancelled() -> Result<()> {
    let rig = impatient_rig().await?;
    let (unanswered, mut call) = rig.hold(rig.alice().get(POD)).await?;
    let (unfinished, body) = rig.stream(rig.alice().get(POD)).await?;

    assert_eq!(assert_failure(&unanswered.reply().await?, 504)["reason"], "Timeout");
    call.cancelled().await?;
    assert!(unfinished.is_aborted().await?);
    body.cancelled().await?;
    rig.settle().await
}

#[tokio::test]
async fn quiet_watches_logs_and_tunnels_outlive_it() -> Result<()> {
    let rig = impatient_rig().await?;
    let mut streams = Vec::new();
    for protocol in Protocol::BOTH {
        for target in [WATCH, &format!("{PODS}?watch=true"), LOG] {
            streams.push(rig.stream(rig.alice().over(protocol).get(target)).await?);
        }
    }
    let mut calls = rig.upstream.intercept(EXEC);
    let mut client = wire::get(&rig.gateway, &rig.upstream.token(&User::named("alice")), EXEC, &SPDY).await?;
    let mut server = calls.next().await?.switch_protocols(b"").await?;
    assert_eq!(wire::head(&mut client).await?.status, 101);

    // An ordinary request that began later is our clock.
    let (ordinary, _call) = rig.hold(rig.alice().get(POD)).await?;
    assert_eq!(ordinary.reply().await?.status, 504);

    rig.gauge_reaches(STREAMS, streams.len() + 1).await?;
    for (reply, body) in &mut streams {
        body.send("still here").await?;
        reply.expect("still here").await?;
    }
    wire::write(&mut server, "still here").await?;
    wire::expect(&mut client, "still here").await
}

#[tokio::test]
async fn a_reader_that_has_stopped_is_cut_off() -> Result<()> {
    let rig = impatient_rig().await?;
    let mut streams = Vec::new();
    for protocol in Protocol::BOTH {
        for target in [POD, WATCH] {
            streams.push(rig.stream(rig.alice().over(protocol).get(target)).await?);
        }
    }
    futures_util::future::join_all(streams.iter().map(|(_, body)| pour(body))).await;
    rig.settle().await?;
    for (reply, body) in streams {
        body.cancelled().await?;
        assert!(reply.is_aborted().await?);
    }
    Ok(())
}

#[tokio::test]
async fn an_upload_that_has_stopped_times_out() -> Result<()> {
    let rig = impatient_rig().await?;
    let uploads =
        Protocol::BOTH.map(|protocol| rig.alice().over(protocol).post(PODS).header("content-length", "100").upload());
    for (_body, pending) in uploads {
        let reply = pending.reply().await?;
        assert!(matches!(reply.status, 408 | 504), "{reply:?}");
    }
    rig.settle().await
}

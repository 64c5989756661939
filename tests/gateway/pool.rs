//! The gateway's connections to the upstream.

use std::collections::HashSet;

use anyhow::Result;
use sluice_testbed::Protocol;
use sluice_testbed::upstream::Options;

use crate::support::{HELD, ONE_THREAD, POD, PODS, Rig, STREAMS, WATCH, pour};

fn connections(rig: &Rig, prefix: &str) -> HashSet<u64> {
    rig.upstream.seen(prefix).iter().map(|seen| seen.connection).collect()
}

#[tokio::test]
async fn requests_one_after_another_reuse_a_connection() -> Result<()> {
    for protocol in Protocol::BOTH {
        let rig = Rig::with(Options { protocol, ..Options::default() }, |launch| Ok(launch.args(ONE_THREAD))).await?;
        for _ in 0..20 {
            rig.alice().get(POD).send().await?.success()?;
        }
        // A request may start just before the last one's connection is handed back.
        assert!(connections(&rig, POD).len() < 10, "{protocol:?}");
    }
    Ok(())
}

#[tokio::test]
async fn more_watches_than_the_stream_limit_open_more_connections() -> Result<()> {
    const WATCHES: usize = 30;
    let rig = Rig::with(Options { max_streams: 4, ..Options::default() }, Ok).await?;
    let (alice, mut calls) = (rig.alice(), rig.upstream.intercept(WATCH));

    // All at once, so that they also race the first connection's SETTINGS.
    let pending: Vec<_> = (0..WATCHES).map(|_| alice.get(WATCH).start()).collect();
    let mut events = Vec::new();
    for _ in 0..WATCHES {
        events.push(calls.next().await?.stream()?);
    }
    rig.gauge_reaches(STREAMS, WATCHES).await?;
    alice.get(HELD).send().await?.success()?;

    let used = connections(&rig, WATCH).len();
    assert!((WATCHES.div_ceil(4)..WATCHES).contains(&used), "{used} connections");
    assert!(rig.gauge("sluice_upstream_connections").await? >= used as f64);
    drop(pending);
    rig.settle().await
}

#[tokio::test]
async fn after_a_goaway_running_streams_go_on_and_new_ones_move() -> Result<()> {
    let rig = Rig::start().await?;
    let alice = rig.alice();
    let (mut watch, events) = rig.stream(alice.get(WATCH)).await?;
    let retired = rig.upstream.last(WATCH)?.connection;

    rig.upstream.go_away();
    // Every one has to succeed, also those that race the GOAWAY.
    for _ in 0..20 {
        alice.get(HELD).send().await?.success()?;
    }
    assert_ne!(rig.upstream.last(HELD)?.connection, retired);
    events.send("still here").await?;
    watch.expect("still here").await?;

    drop(events);
    rig.upstream.closes(retired).await
}

#[tokio::test]
async fn writes_that_race_a_goaway_arrive_exactly_once() -> Result<()> {
    let rig = Rig::start().await?;
    rig.upstream.route(PODS, async |mut call| {
        let body = call.body().await?;
        call.respond(201, body)
    });
    let alice = rig.alice();
    alice.get(HELD).send().await?.success()?;
    for round in 1..=10 {
        let writes = [(); 8].map(|()| alice.post(PODS).body("an object").start());
        rig.upstream.go_away();
        for write in writes {
            assert_eq!(write.reply().await?.success()?.text(), "an object");
        }
        assert_eq!(rig.upstream.seen(PODS).len(), round * 8);
    }
    Ok(())
}

#[tokio::test]
async fn stalled_readers_do_not_freeze_the_connection_that_they_share() -> Result<()> {
    let rig = Rig::with_flags(&ONE_THREAD).await?;
    let mut stalled = Vec::new();
    // With more, their read-ahead would pass half of the budget, and some would rightly be cut off.
    for _ in 0..3 {
        stalled.push(rig.stream(rig.alice().get(POD)).await?);
    }
    rig.upstream.route(HELD, async |call| call.respond(200, vec![b'x'; 8 << 20]));
    let neighbour = async {
        // Each counts as a stream once the gateway has been waiting for its reader.
        rig.gauge_reaches(STREAMS, stalled.len()).await?;
        rig.alice().get(HELD).send().await?.success()
    };
    tokio::select! {
        reply = neighbour => assert_eq!(reply?.body.len(), 8 << 20),
        _ = futures_util::future::join_all(stalled.iter().map(|(_, body)| pour(body))) => panic!("all were cut off"),
    }
    Ok(())
}

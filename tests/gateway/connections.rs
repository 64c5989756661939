//! What one client does to a connection stays its own business.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sluice_testbed::upstream::Options;
use sluice_testbed::{Credential, Protocol, User, becomes, eventually, in_time};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{HELD, LOG, Mode, ONE_THREAD, POD, Rig, STREAMS, WATCH, cluster, real_gateway};
use crate::wire;

#[tokio::test]
async fn a_stalled_reader_of_tiny_log_lines_does_not_close_the_shared_connection() -> Result<()> {
    // More than h2 would allow a connection with hyper's usual window.
    const LINES: usize = 12_000;
    let rig = Rig::with_flags(&ONE_THREAD).await?;
    let (mut watch, events) = rig.stream(rig.alice().get(WATCH)).await?;
    // This reader's window is shut from the start, so the gateway is left holding every frame.
    let mut reader = h2::client::Builder::new();
    reader.initial_window_size(0);
    let (mut sender, connection) = reader.handshake::<_, bytes::Bytes>(rig.alice().connect().await?).await?;
    tokio::spawn(connection);
    let mut calls = rig.upstream.intercept(LOG);
    let request = http::Request::get(rig.gateway.endpoint.url() + LOG).header("authorization", "Bearer token-of-alice");
    let _stalled = sender.send_request(request.body(())?, true)?;
    let lines = calls.next().await?.stream()?;
    assert_eq!(rig.upstream.last(LOG)?.connection, rig.upstream.last(WATCH)?.connection);

    for _ in 0..LINES {
        lines.send("\n").await?;
    }
    events.send("still here").await?;
    watch.expect("still here").await?;
    assert_eq!(rig.gauge(STREAMS).await?, 2.0);
    Ok(())
}

#[tokio::test]
async fn cancelling_thousands_of_requests_at_once_ends_nobody_elses_watch() -> Result<()> {
    let options = Options { max_streams: 1000, ..Options::default() };
    let rig = Rig::with(options, |launch| Ok(launch.args(ONE_THREAD))).await?;
    let admin = rig.admin();
    // It shares its connection with the cancelled ones on both sides of the gateway.
    let (mut watch, events) = rig.stream(admin.get(WATCH)).await?;
    let mut calls = rig.upstream.intercept(LOG);

    for _ in 0..3 {
        let pending: Vec<_> = (0..900).map(|_| admin.get(LOG).start()).collect();
        let mut bodies = Vec::new();
        for _ in &pending {
            bodies.push(calls.next().await?.stream()?);
        }
        assert_eq!(rig.upstream.last(LOG)?.connection, rig.upstream.last(WATCH)?.connection);
        drop(pending);
        // Data that crosses a reset is what those limits count.
        while !bodies.is_empty() {
            let sent = futures_util::future::join_all(bodies.iter().map(|body| body.send("a late line\n"))).await;
            let mut sent = sent.iter();
            bodies.retain(|_| sent.next().is_some_and(Result::is_ok));
        }
        rig.gauge_reaches(STREAMS, 1).await?;
    }
    events.send("still here").await?;
    watch.expect("still here").await
}

#[tokio::test]
async fn anonymous_callers_and_bad_tokens_do_not_disturb_a_watch_on_the_real_server() -> Result<()> {
    let (cluster, gateway) = (cluster().await?, real_gateway(Mode::FrontProxy).await?);
    let maps = format!("/api/v1/namespaces/{}/configmaps", cluster.namespace("undisturbed").await?);
    let mut watch = gateway.client(&cluster.admin).get(&format!("{maps}?watch=true&resourceVersion=0")).open().await?;

    // Enough connections to land on every thread.
    for number in 0..8 {
        assert_eq!(gateway.client(&Credential::Anonymous).get(&maps).send().await?.status, 403);
        assert_eq!(gateway.client(&Credential::Token(format!("bad-{number}"))).get(&maps).send().await?.status, 401);
    }
    cluster.create(&maps, serde_json::json!({"metadata": {"name": "news"}})).await?;
    let event = watch.chunk().await?.unwrap_or_default();
    assert!(event.starts_with(br#"{"type":"ADDED""#), "{event:?}");
    Ok(())
}

#[tokio::test]
async fn a_revoked_token_that_makes_the_server_retire_its_connection_ends_no_watch() -> Result<()> {
    let rig = Rig::with_flags(&ONE_THREAD).await?;
    let (mut watch, events) = rig.stream(rig.alice().get(WATCH)).await?;
    let (refused, call) = rig.hold(rig.by_token(&User::named("bob")).get(POD)).await?;
    let retired = call.seen.connection;
    assert_eq!(retired, rig.upstream.last(WATCH)?.connection);
    rig.upstream.go_away();
    call.respond(401, "")?;
    assert_eq!(refused.reply().await?.status, 401);

    becomes("the retired connection being used", false, async || {
        rig.alice().get(HELD).send().await?.success()?;
        Ok(rig.upstream.last(HELD)?.connection == retired)
    })
    .await?;
    events.send("still here").await?;
    watch.expect("still here").await?;
    assert_eq!(rig.gauge("sluice_upstream_ejections_total").await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn a_small_write_does_not_wait_for_the_last_one_to_be_acknowledged() -> Result<()> {
    const ROUNDS: usize = 40;
    const DELAYED_ACK: Duration = Duration::from_millis(40);
    let rig = Rig::start().await?;
    let alice = rig.alice();
    // A busy machine spoils some attempts. Nagle's algorithm, on either side, spoils nearly every round of each.
    eventually("a run of requests without stalls", async || {
        let mut stalls = 0;
        for _ in 0..ROUNDS {
            let start = Instant::now();
            // Two writes in a row towards the server, and then two towards the client.
            for (pending, call) in [rig.hold(alice.get(POD)).await?, rig.hold(alice.get(POD)).await?] {
                call.respond(200, "")?;
                pending.reply().await?.success()?;
            }
            stalls += usize::from(start.elapsed() >= DELAYED_ACK);
        }
        ensure!(stalls < ROUNDS / 4, "{stalls} of {ROUNDS} stalled");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn unfinished_handshakes_and_heads_time_out_while_others_are_served() -> Result<()> {
    let rig = Rig::with_flags(&["--threads=1", "--request-timeout=5s"]).await?;
    let address = rig.gateway.endpoint.address();
    let (mute, mut half_hello) = (TcpStream::connect(address).await?, TcpStream::connect(address).await?);
    half_hello.write_all(b"\x16\x03\x01\x02\x00\x01").await?;
    let mut half_preface = rig.anonymous().connect().await?;
    wire::write(&mut half_preface, "PRI * HTTP/2.0\r\n").await?;
    let mut half_head = rig.anonymous().over(Protocol::Http1).connect().await?;
    wire::write(&mut half_head, "GET / HTTP/1.1\r\nHost: loc").await?;

    rig.alice().get(POD).send().await?.success()?;
    let still_waiting = mute.try_read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock);
    assert!(still_waiting, "the request was served only after the first handshake had timed out");

    let unfinished: [Box<dyn AsyncRead + Unpin>; 4] =
        [Box::new(mute), Box::new(half_hello), Box::new(half_preface), Box::new(half_head)];
    for (number, mut socket) in unfinished.into_iter().enumerate() {
        // How it is closed does not matter.
        let _ =
            in_time(&format!("socket {number} to close"), tokio::io::copy(&mut socket, &mut tokio::io::sink())).await?;
    }
    rig.gauge_reaches("sluice_client_connections", 0).await
}

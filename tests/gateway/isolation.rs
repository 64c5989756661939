//! Odd requests and replies hurt nobody but their own caller.

use anyhow::Result;
use http::{HeaderMap, HeaderValue};
use sluice_testbed::upstream::SUBJECT_ACCESS_REVIEWS;
use sluice_testbed::{Credential, Protocol, Upstream, User, eventually};

use crate::support::{HELD, ONE_THREAD, POD, PODS, Rig, SEATS, STREAMS, WATCH, assert_failure, launch_before};
use crate::wire::{self, WEBSOCKET};

#[tokio::test]
async fn a_huge_method_or_trailer_never_reaches_a_shared_connection() -> Result<()> {
    let rig = Rig::start().await?;
    let huge = "^".repeat(700_000);
    assert_failure(&rig.alice().request(&huge, POD).send().await?, 400);

    let (body, pending) = rig.alice().post(POD).upload();
    body.finish_with(HeaderMap::from_iter([("x-sum".try_into()?, HeaderValue::try_from(huge)?)])).await?;
    assert_failure(&pending.reply().await?, 400);
    assert!(rig.upstream.seen(POD).is_empty());
    Ok(())
}

#[tokio::test]
async fn large_reply_headers_do_not_end_a_neighbours_watch() -> Result<()> {
    let rig = Rig::with_flags(&ONE_THREAD).await?;
    let (mut watch, events) = rig.stream(rig.alice().get(WATCH)).await?;
    rig.upstream.route(HELD, async |call| call.header("x-large", &"a".repeat(200_000)).respond(200, ""));
    let reply =
        wire::head(&mut wire::get(&rig.gateway, &rig.upstream.token(&User::named("bob")), HELD, &[]).await?).await?;
    assert_eq!(reply.header("x-large").map(str::len), Some(200_000));
    events.send("still here").await?;
    watch.expect("still here").await
}

#[tokio::test]
async fn a_proxied_pod_answers_on_a_connection_that_nobody_shares() -> Result<()> {
    let rig = Rig::start().await?;
    rig.alice().get(HELD).send().await?.success()?;
    rig.alice().get(&format!("{POD}/proxy/metrics")).send().await?.success()?;
    assert_eq!(rig.upstream.last(POD)?.protocol, Protocol::Http1);
    Ok(())
}

#[tokio::test]
async fn hundreds_of_uploads_on_one_connection_do_not_starve_each_other() -> Result<()> {
    let rig = Rig::start().await?;
    let admin = rig.admin();
    admin.get(HELD).send().await?.success()?;
    let uploads: Vec<_> = (0..400).map(|_| admin.post(PODS).header("content-length", "120000").upload()).collect();
    // Each first holds a part of the connection's window that is too small for the gateway to go on with.
    for _ in 0..2 {
        for (body, _) in &uploads {
            body.send(vec![b' '; 60_000]).await?;
        }
    }
    for (body, pending) in uploads {
        drop(body);
        pending.reply().await?.success()?;
    }
    Ok(())
}

#[tokio::test]
async fn uploads_that_never_begin_count_against_the_stream_cap() -> Result<()> {
    let rig = Rig::with_flags(&["--max-streams-per-user", "1"]).await?;
    let upload = || rig.alice().post(PODS).header("content-length", "10").upload();
    let _first = upload();
    rig.gauge_reaches(STREAMS, 1).await?;
    let (_body, second) = upload();
    assert_failure(&second.reply().await?, 429);
    Ok(())
}

#[tokio::test]
async fn an_anonymous_caller_cannot_make_the_gateway_ask_for_reviews() -> Result<()> {
    let rig = Rig::start().await?;
    rig.anonymous().get(POD).header("impersonate-user", "anyone").send().await?;
    assert_eq!(rig.upstream.last(POD)?.header("impersonate-user"), ["anyone"]);
    assert!(rig.upstream.seen(SUBJECT_ACCESS_REVIEWS).is_empty());
    Ok(())
}

#[tokio::test]
async fn without_the_config_map_only_well_known_headers_travel_under_the_proxy_certificate() -> Result<()> {
    let upstream = Upstream::start().await?;
    upstream.route("/api/v1/namespaces/kube-system/configmaps", async |call| call.respond(403, "forbidden"));
    let launch = launch_before(&upstream)?.front_proxy(&upstream.pki().front_proxy_client()?)?;
    let gateway = launch.file("ca.crt", upstream.pki().ca.pem())?.args(["--client-ca-file", "ca.crt"]).start().await?;
    let rig = Rig { gateway, upstream };

    let request = rig.by_certificate(&User::named("carol"))?.get(POD).header("accept", "application/cbor");
    request.header("x-portal-user", "admin").send().await?.success()?;
    let seen = rig.upstream.last(POD)?;
    assert_eq!((seen.header("accept"), seen.header("x-portal-user")), (vec!["application/cbor"], vec![]));
    Ok(())
}

#[tokio::test]
async fn certificate_callers_are_refused_while_upstream_ignores_impersonation() -> Result<()> {
    let upstream = Upstream::start().await?;
    upstream.route("/apis/authentication.k8s.io/v1/selfsubjectreviews", async |mut call| {
        call.seen.impersonated = None;
        call.answer_as_usual().await
    });
    let rig = Rig { gateway: launch_before(&upstream)?.start().await?, upstream };
    assert_failure(&rig.by_certificate(&User::named("carol"))?.get(POD).send().await?, 503);
    Ok(())
}

#[tokio::test]
async fn a_refused_head_request_gets_no_body() -> Result<()> {
    let rig = Rig::start().await?;
    let reply = rig.gateway.client(&Credential::Token("unknown".into())).request("HEAD", POD).send().await?;
    assert_eq!((reply.status, reply.body.len()), (401, 0));
    Ok(())
}

#[tokio::test]
async fn a_websocket_watch_keeps_its_seats_while_it_replays() -> Result<()> {
    use tokio::io::AsyncReadExt as _;

    let rig = Rig::start().await?;
    let (token, mut calls) = (rig.upstream.token(&User::named("alice")), rig.upstream.intercept(PODS));
    // On a busy machine any one replay may look quiet for long enough.
    eventually("a replay to be seen holding seats", async || {
        rig.settle().await?;
        let mut client = wire::get(&rig.gateway, &token, &format!("{PODS}?watch=true"), &WEBSOCKET).await?;
        let mut server = calls.next().await?.switch_protocols(b"").await?;
        let measure = async {
            client.read_exact(&mut [0; 100_000]).await?;
            let (mut sink, seats) = (tokio::io::sink(), rig.gauge(SEATS));
            tokio::select! { seats = seats => seats, _ = tokio::io::copy(&mut client, &mut sink) => Ok(0.0) }
        };
        let mut endless = tokio::io::repeat(b'x');
        let seats = tokio::select! { seats = measure => seats?, _ = tokio::io::copy(&mut endless, &mut server) => 0.0 };
        anyhow::ensure!(seats > 1.0, "it held {seats}");
        Ok(())
    })
    .await
}

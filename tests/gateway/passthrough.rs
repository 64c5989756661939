//! What the gateway has to leave exactly as it is.

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::HeaderMap;
use sluice_testbed::header_lines;

use crate::support::{POD, PODS, Rig, WATCH, on_every_path};

fn gzip(text: &str) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes())?;
    Ok(encoder.finish()?)
}

#[tokio::test]
async fn binary_bodies_are_unchanged_in_both_directions() -> Result<()> {
    let bytes: Vec<u8> = (0..=255).collect();
    on_every_path(async |rig, client| {
        for media_type in ["application/vnd.kubernetes.protobuf", "application/cbor"] {
            let request = client.request("PUT", POD).header("content-type", media_type).body(bytes.clone());
            let (pending, mut call) = rig.hold(request).await?;
            assert_eq!((&*call.seen.method, call.seen.header("content-type")), ("PUT", vec![media_type]));
            assert!(call.seen.header("accept-encoding").is_empty());
            assert_eq!(call.body().await?, bytes);

            call.header("content-type", media_type).respond(200, bytes.clone())?;
            let reply = pending.reply().await?;
            assert_eq!((reply.header("content-type"), &*reply.body), (Some(media_type), &*bytes));
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn gzip_stays_compressed_member_by_member() -> Result<()> {
    on_every_path(async |rig, client| {
        for target in [PODS, WATCH] {
            let (pending, call) = rig.hold(client.get(target).header("accept-encoding", "gzip")).await?;
            assert_eq!(call.seen.header("accept-encoding"), ["gzip"]);
            let body = call.header("content-encoding", "gzip").stream()?;
            let mut reply = pending.opened().await?;
            assert_eq!(reply.header("content-encoding"), Some("gzip"));
            for member in [gzip("one event")?, gzip("another")?] {
                body.send(member.clone()).await?;
                reply.expect(member).await?;
            }
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn negotiation_caching_and_warning_headers_survive() -> Result<()> {
    const ACCEPT: &str = "application/json;as=Table;v=v1;g=meta.k8s.io, application/json;q=0.9";
    const WARNINGS: [&str; 2] = [r#"299 - "old, and going""#, r#"299 - "also this""#];
    on_every_path(async |rig, client| {
        let request = client.get(POD).header("accept", ACCEPT).header("if-none-match", r#""v1""#);
        let (pending, call) = rig.hold(request.header("user-agent", "mine/1.0")).await?;
        for (name, value) in [("accept", ACCEPT), ("if-none-match", r#""v1""#), ("user-agent", "mine/1.0")] {
            assert_eq!(call.seen.header(name), [value]);
        }
        assert_eq!(call.seen.header("via").len(), 1);

        let call = call.header("etag", r#""v1""#).header("warning", WARNINGS[0]).header("warning", WARNINGS[1]);
        call.header("x-kubernetes-pf-flowschema-uid", "a-uid").respond(304, "")?;
        let reply = pending.reply().await?;
        assert_eq!((reply.status, reply.header("etag")), (304, Some(r#""v1""#)));
        assert_eq!(header_lines(&reply.headers, "warning"), WARNINGS);
        assert_eq!(reply.header("x-kubernetes-pf-flowschema-uid"), Some("a-uid"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn trailers_survive() -> Result<()> {
    on_every_path(async |rig, client| {
        let (pending, call) = rig.hold(client.get(POD).header("te", "trailers")).await?;
        let body = call.header("trailer", "x-checksum").stream()?;
        body.send("body").await?;
        let trailers = HeaderMap::from_iter([("x-checksum".parse()?, "42".parse()?)]);
        body.finish_with(trailers.clone()).await?;

        let reply = pending.reply().await?;
        assert_eq!((&*reply.text(), &reply.trailers), ("body", &trailers));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_head_reply_keeps_its_length_and_has_no_body() -> Result<()> {
    on_every_path(async |rig, client| {
        let (pending, call) = rig.hold(client.request("HEAD", POD)).await?;
        call.header("content-length", "1234").respond(200, "")?;
        let reply = pending.reply().await?;
        assert_eq!((reply.header("content-length"), reply.body.len()), (Some("1234"), 0));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_redirect_is_relayed_and_not_followed() -> Result<()> {
    let rig = Rig::start().await?;
    rig.upstream.route(POD, async |call| call.header("location", "/elsewhere").respond(307, ""));
    let reply = rig.alice().get(POD).send().await?;
    assert_eq!((reply.status, reply.header("location")), (307, Some("/elsewhere")));
    assert!(rig.upstream.seen("/elsewhere").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_header_block_of_64_kib_passes_in_both_directions() -> Result<()> {
    let padding = "p".repeat(8 * 1024);
    on_every_path(async |rig, client| {
        let request = (0..8).fold(client.get(POD), |request, _| request.header("x-padding", &padding));
        let (pending, call) = rig.hold(request).await?;
        assert!(call.seen.header("x-padding") == [&*padding; 8]);

        (0..8).fold(call, |call, _| call.header("x-padding", &padding)).respond(200, "")?;
        let reply = pending.reply().await?.success()?;
        assert!(header_lines(&reply.headers, "x-padding") == [&*padding; 8]);
        Ok(())
    })
    .await
}

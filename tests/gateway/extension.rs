//! Before an extension server, which is less trusted than the cluster.

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sluice_testbed::upstream::{AUTHENTICATION_CONFIG, READYZ, TOKEN_REVIEWS};
use sluice_testbed::{Authority, Credential, Launch, Upstream, User, becomes, eventually};

use crate::front_proxy::proxy;
use crate::mount::{Delivery, Mount};
use crate::policies::rule;
use crate::support::{GATEWAY_USER, Rig, assert_failure, launch, launch_before};
use crate::wire::{self, WEBSOCKET};

const GROUP: &str = "/apis/shop.example.com/v1";
const WIDGETS: &str = "/apis/shop.example.com/v1/widgets";

/// The rig's own upstream is the cluster.
async fn rig_with(adjust: impl FnOnce(Launch) -> Result<Launch>) -> Result<(Rig, Upstream)> {
    let upstream = Upstream::start().await?;
    let extension = upstream.sibling().await?;
    let launch = launch_before(&upstream)?.front_proxy(&upstream.pki().front_proxy_client()?)?;
    let gateway = adjust(launch.args(["--extension-upstream", &extension.endpoint.url()]))?.start().await?;
    Ok((Rig { gateway, upstream }, extension))
}

#[tokio::test]
async fn every_caller_is_named_under_the_proxy_certificate_and_nobodys_credential_gets_there() -> Result<()> {
    let upstream = Upstream::start().await?;
    let own = User::named(GATEWAY_USER);
    for credential in [upstream.token(&own), upstream.certificate(&own)?] {
        let (upstream, extension) = (upstream.sibling().await?, upstream.sibling().await?);
        let launch = launch()?.upstream(&upstream.endpoint, &credential)?;
        let launch = launch.front_proxy(&upstream.pki().front_proxy_client()?)?;
        let gateway = launch.args(["--extension-upstream", &extension.endpoint.url()]).start().await?;
        let rig = Rig { gateway, upstream };

        let mut alice = User::named("alice").in_group("staff").in_group("system:authenticated").with_uid("alice-uid");
        alice.extra.insert("example.com/scopes".into(), vec!["read".into(), "write".into()]);
        rig.by_token(&alice).get(WIDGETS).send().await?.success()?;
        assert_eq!(extension.last(WIDGETS)?.user(), Some(&alice));

        let others = [
            (rig.by_certificate(&User::named("carol"))?, "carol"),
            (proxy(&rig)?, "claimed"),
            (rig.anonymous(), "system:anonymous"),
        ];
        for (caller, name) in others {
            caller.get(WIDGETS).header("x-remote-user", "claimed").send().await?.success()?;
            assert_eq!(extension.last(WIDGETS)?.user().map(|user| &*user.name), Some(name));
        }

        let encoded = BASE64_URL_SAFE_NO_PAD.encode("token-of-alice");
        let offer = format!("Sec-WebSocket-Protocol: base64url.bearer.authorization.k8s.io.{encoded}, chat");
        let lines = [&WEBSOCKET[..], &[&offer]].concat();
        wire::head(&mut wire::get(&rig.gateway, &Credential::Anonymous, WIDGETS, &lines).await?).await?;
        assert_eq!(extension.last(WIDGETS)?.user(), Some(&alice));

        assert_eq!(eventually("a probe", async || extension.last(READYZ)).await?.certificate, None);
        for seen in extension.seen("/") {
            assert!(seen.header("authorization").is_empty(), "{seen:?}");
            assert!(!seen.header("sec-websocket-protocol").concat().contains(&encoded), "{seen:?}");
            assert_ne!(seen.certificate.as_deref(), Some(GATEWAY_USER));
        }
        assert!(rig.upstream.seen(GROUP).is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn its_own_calls_go_to_the_cluster() -> Result<()> {
    let (rig, extension) = rig_with(Ok).await?;
    rig.alice().get(WIDGETS).header("impersonate-user", "bob").send().await?;
    for call in [TOKEN_REVIEWS, AUTHENTICATION_CONFIG] {
        assert_eq!(rig.upstream.last(call)?.user().map(|user| &*user.name), Some(GATEWAY_USER));
    }
    for seen in extension.seen("/") {
        assert!([WIDGETS, READYZ].contains(&&*seen.target), "{seen:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_revoked_token_stops_working_though_the_server_never_sees_it() -> Result<()> {
    let (rig, extension) = rig_with(Ok).await?;
    let alice = rig.alice();
    alice.get(WIDGETS).send().await?.success()?;
    rig.upstream.revoke("alice");
    becomes("the status", 401, async || Ok(alice.get(WIDGETS).send().await?.status)).await?;

    let forwarded = extension.seen(WIDGETS).len();
    assert_failure(&alice.get(WIDGETS).send().await?, 401);
    assert_eq!(extension.seen(WIDGETS).len(), forwarded);
    Ok(())
}

#[tokio::test]
async fn the_aggregators_probes_escape_a_rule_that_denies_everyone() -> Result<()> {
    let (rig, _extension) = rig_with(|launch| launch.policy(&rule("nobody", "true", "deny: {}", &[]))).await?;
    let aggregator = proxy(&rig)?;
    let named = |user, target| aggregator.get(target).header("x-remote-user", user).send();
    for user in ["system:kube-aggregator", "system:aggregator"] {
        for target in [GROUP, "/apis", "/openapi/v2"] {
            named(user, target).await?.success()?;
        }
        assert_failure(&named(user, WIDGETS).await?, 403);
    }
    assert_failure(&named("carol", GROUP).await?, 403);
    assert_failure(&rig.alice().get(GROUP).header("impersonate-user", "system:aggregator").send().await?, 403);
    Ok(())
}

#[tokio::test]
async fn its_ca_file_replaces_the_clusters_and_reloads() -> Result<()> {
    for delivery in Delivery::BOTH {
        let mut mount = None;
        let (rig, extension) = rig_with(|launch| {
            mount.insert(Mount::new(&launch, delivery)?).put("ca.crt", &Authority::new("another")?.pem())?;
            Ok(launch.args(["--extension-ca-file=mount/ca.crt"]))
        })
        .await?;
        let alice = rig.alice();
        assert_failure(&alice.get(WIDGETS).send().await?, 503);
        assert!(extension.seen("/").is_empty());

        mount.expect("it was made").put("ca.crt", &extension.endpoint.ca_pem)?;
        eventually("the server to be believed", async || alice.get(WIDGETS).send().await?.success()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn it_does_not_start_without_a_proxy_certificate() -> Result<()> {
    let upstream = Upstream::start().await?;
    let exit = launch_before(&upstream)?.args(["--extension-upstream", &upstream.endpoint.url()]).exit().await?;
    assert!(!exit.status.success() && exit.stderr.contains("--proxy-client-cert-file"), "{exit:?}");
    Ok(())
}

#[tokio::test]
async fn a_proxy_certificate_that_may_be_a_users_is_not_lent_to_callers() -> Result<()> {
    for is_client_ca_known in [true, false] {
        let upstream = Upstream::start().await?;
        if !is_client_ca_known {
            upstream.route(AUTHENTICATION_CONFIG, |call| std::future::ready(call.respond(403, "")));
        }
        let extension = upstream.sibling().await?;
        let launch = launch_before(&upstream)?.front_proxy(&upstream.pki().ca.client(&User::named("admin"))?)?;
        let gateway = launch.args(["--extension-upstream", &extension.endpoint.url()]).start().await?;
        let rig = Rig { gateway, upstream };
        assert_failure(&rig.by_token(&User::named("alice")).get(WIDGETS).send().await?, 503);
        assert!(extension.seen(WIDGETS).is_empty());
    }
    Ok(())
}

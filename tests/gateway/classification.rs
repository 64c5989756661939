//! How a request is read in order to choose its FlowSchema.

use anyhow::{Context, Result};
use sluice_testbed::{Protocol, User};

use crate::policies::{schema, schema_of};
use crate::support::{LEVEL_HEADER, Mode, POD, PODS, Rig, SCHEMA_HEADER, cluster, real_gateway};

#[tokio::test]
async fn replies_name_the_schema_and_level_of_the_built_in_policy() -> Result<()> {
    let rig = Rig::start().await?;
    let robot = User::named("system:serviceaccount:shop:robot").in_group("system:serviceaccounts");
    let node = User::named("system:node:a").in_group("system:nodes");
    let cases = [
        (rig.alice(), POD, "global-default", "global-default"),
        (rig.by_token(&robot), POD, "service-accounts", "workload-low"),
        (rig.by_certificate(&node)?, POD, "system-nodes", "system"),
        (rig.by_certificate(&User::named("root").in_group("system:masters"))?, POD, "exempt", "exempt"),
        (rig.anonymous(), "/healthz", "probes", "exempt"),
    ];
    for (client, target, schema, level) in cases {
        let reply = client.get(target).send().await?.success()?;
        assert_eq!((reply.header(SCHEMA_HEADER), reply.header(LEVEL_HEADER)), (Some(schema), Some(level)));
    }
    Ok(())
}

#[tokio::test]
async fn the_target_is_forwarded_as_sent_and_classified_as_decoded() -> Result<()> {
    let rig = Rig::with_policy(&schema("secrets", "*", "secrets")).await?;
    let cases = [
        ("/api/v1/namespaces/shop/secrets/", "secrets"),
        ("/api/v1/namespaces/shop%2Fsecrets/key", "secrets"),
        ("/%61pi/v1/namespaces/shop/%73ecrets/key", "secrets"),
        ("///api/v1/namespaces/shop/secrets/key//", "secrets"),
        ("/api/v1/namespaces/shop/secrets/..", "secrets"),
        ("/api/v1/namespaces/./secrets/key", "secrets"),
        ("/api/v1/namespaces/shop/secrets?a=1&a=2&b=%2f%2F+&c&=", "secrets"),
        ("/api/v1/namespaces/shop/secrets?", "secrets"),
        // The server decodes once and resolves no dot segments.
        ("/api/v1/namespaces/shop/%2573ecrets/key", "global-default"),
        ("/api/v1/namespaces/shop/pods/../secrets", "global-default"),
    ];
    for protocol in Protocol::BOTH {
        let alice = rig.alice().over(protocol);
        for (target, expected) in cases {
            assert_eq!(schema_of(&alice, target).await?, expected, "{target}");
            assert_eq!(rig.upstream.last("/")?.target, target);
        }
    }
    Ok(())
}

#[tokio::test]
async fn odd_paths_match_the_schema_that_the_real_server_matches() -> Result<()> {
    let (cluster, gateway) = (cluster().await?, real_gateway(Mode::FrontProxy).await?);
    let schemas =
        cluster.admin_client().get("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas").send().await?.json()?;
    let schemas = schemas["items"].as_array().context("no FlowSchemas")?;
    let scheduler = gateway.client(&cluster.certificate(&User::named("system:kube-scheduler"))?);

    let endings = [
        "/leases/x",
        "/leases/x/",
        "/%6ceases/x",
        "%2Fleases%2Fx",
        "//leases/x",
        "/leases//x",
        "/./leases/x",
        "/leases/..",
        "/leases/../leases/x",
        "/Leases/x",
        "/leases",
    ];
    for start in ["/apis", "//apis", "/./apis", "/apis/"] {
        for ending in endings {
            let target = format!("{start}/coordination.k8s.io/v1/namespaces/kube-system{ending}");
            let reply = scheduler.get(&target).send().await?;
            let uid = reply.header("x-kubernetes-pf-flowschema-uid").with_context(|| format!("{target}: {reply:?}"))?;
            let theirs = schemas.iter().find(|schema| schema["metadata"]["uid"] == uid).context("an unknown schema")?;
            assert_eq!(reply.header(SCHEMA_HEADER), theirs["metadata"]["name"].as_str(), "{target}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn watches_are_told_from_lists_as_the_server_tells_them() -> Result<()> {
    let rig = Rig::with_policy(&(schema("watches", "watch", "pods") + &schema("lists", "list", "pods"))).await?;
    let alice = rig.alice();
    let queries = [
        ("", "lists"),
        ("?watch=1", "watches"),
        ("?watch=True", "watches"),
        ("?watch=", "watches"),
        ("?w%61tch=1", "watches"),
        ("?watch=0", "lists"),
        ("?watch=false", "lists"),
        ("?watch=true&watch=false", "watches"),
        ("?watch=false&watch=true", "lists"),
    ];
    for (query, expected) in queries {
        assert_eq!(schema_of(&alice, &format!("{PODS}{query}")).await?, expected, "{query}");
    }
    assert_eq!(schema_of(&alice, "/api/v1/watch/namespaces/shop/pods").await?, "watches");
    Ok(())
}

#[tokio::test]
async fn distinct_users_and_agents_add_no_metric_series() -> Result<()> {
    let rig = Rig::start().await?;
    let connection = rig.anonymous();
    let visit = async |number: usize| {
        rig.upstream.token(&User::named(&format!("visitor-{number}")));
        let request = connection.get(&format!("/api/v1/namespaces/visited-{number}/kind{number}s/x"));
        let request = request.header("authorization", &format!("Bearer token-of-visitor-{number}"));
        request.header("user-agent", &format!("visitor/{number}")).send().await?.success()
    };
    visit(0).await?;
    rig.settle().await?;
    let before = rig.gateway.metrics().await?.series().count();

    for number in 1..300 {
        visit(number).await?;
    }
    let metrics = rig.gateway.metrics().await?;
    assert_eq!(metrics.series().count(), before);
    assert!(!metrics.0.contains("visit") && !metrics.0.contains("127.0.0.1"), "{}", metrics.0);
    Ok(())
}

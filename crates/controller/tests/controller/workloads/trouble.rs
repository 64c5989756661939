//! Bad Workloads and bad clusters.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use sluice_testbed::{Link, Upstream};
use tokio::time::timeout;

use super::{Far, Tenant, assert_says, config_map, core, far_cluster, selecting};
use crate::support::kinds::{GKE, KUBERNETES, SECRET, WORKLOAD};
use crate::support::{Scene, condition, list, merged, text};

#[tokio::test]
async fn the_schema_refuses_what_it_can() -> Result<()> {
    let scene = Scene::shared().await?;
    let map = |patch| json!({"manifests": [merged(config_map("a", json!({})), patch)]});
    let expression = |it| json!({"clusterSelector": {"matchExpressions": [it]}});
    let claim = json!({"kind": "Bucket", "name": "a"});
    for (spec, cause) in [
        (map(json!({"kind": null})), "kind"),
        (map(json!({"apiVersion": "a/b/c"})), "apiVersion"),
        (map(json!({"metadata": null})), "a manifest needs metadata.name"),
        (map(json!({"metadata": {"name": "../b"}})), "metadata.name"),
        (json!({"manifests": vec![config_map("a", json!({})); 201]}), "at most 200"),
        (json!({"targetNamespace": "No/Name"}), "targetNamespace"),
        (json!({"clusterNamespaces": ["*"]}), "clusterNamespaces"),
        (expression(json!({"key": "a", "operator": "In"})), "need values"),
        (expression(json!({"key": "a", "operator": "Like"})), "Unsupported value"),
        (json!({"claims": [{"kind": "Secret", "name": "a"}]}), "Unsupported value"),
        (json!({"claims": [claim, claim]}), "Duplicate value"),
    ] {
        let reply = scene.object(WORKLOAD, "bad").try_create(json!({"spec": spec})).await?;
        assert_eq!(reply.status, 422, "{}", reply.text());
        assert_says(&reply.text(), cause);
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_manifest_is_named_holds_up_no_other_and_clears_when_mended() -> Result<()> {
    let (tenant, far) = Tenant::with_cluster().await?;
    let workload = tenant.workload("shop", json!({})).await?;
    let bad = |patch| merged(config_map("bad", json!({})), patch);
    for (round, (manifest, reason, cause)) in [
        (bad(json!({"kind": "ConfigMop"})), "UnknownKind", "ConfigMop bad"),
        (bad(json!({"dada": {}})), "ApplyFailed", "dada"),
        (bad(json!({"data": {"no key": ""}})), "ApplyFailed", "no key"),
        (config_map("shop", json!({"round": "twice"})), "InvalidManifest", "twice"),
    ]
    .into_iter()
    .enumerate()
    {
        let data = json!({"round": round.to_string()});
        workload.patch(json!({"spec": {"manifests": [config_map("shop", data.clone()), manifest]}})).await?;
        assert_says(&workload.refused(reason).await?, cause);
        assert_eq!(far.get(&core(&tenant.name, "configmaps/shop")).await?["data"], data);
    }
    workload.patch(json!({"spec": {"manifests": []}})).await?;
    assert_eq!(workload.settled().await?["status"]["inventory"], Value::Null);
    Ok(())
}

/// One is there for the first list, and one comes by the watch.
#[tokio::test]
async fn a_manifest_too_deep_to_decode_fails_alone() -> Result<()> {
    let (scene, server) = tokio::try_join!(Scene::private(), far_cluster())?;
    let tenant = Tenant::on(scene, &[&server.endpoint]).await?;
    let nested = (0..150).fold(json!(1), |inner, _| json!({"a": inner}));
    let deep = json!({"manifests": [config_map("deep", nested)]});
    tenant.create(WORKLOAD, "listed", deep.clone()).await?;
    let result = async {
        let controller = tenant.controller(&[]).await?;
        tenant.create(WORKLOAD, "watched", deep).await?;
        tenant.cluster("main").await?;
        tenant.workload("sound", json!({})).await?.settled().await?;
        for name in ["listed", "watched"] {
            let object = format!("{}/{name}", tenant.name);
            let is_told = |entry: &Value| entry["object"] == object && entry["reason"] == "InvalidManifest";
            assert_says(&controller.log_where("problem", is_told).await?.to_string(), "nested too deeply");
            tenant.object(WORKLOAD, name).delete().await?;
        }
        assert_eq!(controller.logs("cannot watch"), [] as [Value; 0]);
        anyhow::Ok(())
    };
    let result = result.await;
    // The sweep could not decode them.
    for name in ["listed", "watched"] {
        let patch = tenant.admin.request("PATCH", &tenant.object(WORKLOAD, name).path());
        patch
            .header("content-type", "application/merge-patch+json")
            .body(r#"{"spec": {"manifests": []}}"#)
            .send()
            .await?;
    }
    result
}

#[tokio::test]
async fn a_cluster_that_hangs_stalls_no_other_and_its_workloads_can_be_deleted() -> Result<()> {
    let (scene, server) = tokio::try_join!(Scene::shared(), far_cluster())?;
    let mut link = Link::to(&server.endpoint).await?;
    let (tenant, far) = (Tenant::on(scene, &[&server.endpoint, &link.endpoint]).await?, Far::of(server));
    tenant.cluster("main").await?;
    tenant.cluster("flaky").await?;
    let stranded = tenant.workload("stranded", selecting("flaky")).await?;
    let orphan = tenant.workload("orphan", selecting("flaky")).await?;
    tokio::try_join!(stranded.settled(), orphan.settled())?;

    link.silence();
    stranded.patch(json!({"spec": {"manifests": [config_map("stranded", json!({"a": "1"}))]}})).await?;
    tenant.workload("sound", selecting("main")).await?.settled().await?;
    assert_says(&stranded.refused("ClusterUnreachable").await?, "no answer");

    link.cut().await;
    stranded.delete().await?;
    stranded.gone().await?;
    assert!(far.has(&core(&tenant.name, "configmaps/stranded")).await?);
    let events = list(&tenant.admin, &core(&tenant.name, "events")).await?;
    assert!(events.iter().any(|event| event["reason"] == "Abandoned"));

    // Each edit fails, until its backoff is about a minute. That must not keep it from leaving.
    for round in 0..8 {
        orphan.patch(json!({"spec": {"manifests": [config_map("orphan", json!({"a": round.to_string()}))]}})).await?;
        orphan.refused("ClusterUnreachable").await?;
    }
    tenant.object(KUBERNETES, "flaky").delete().await?;
    timeout(Duration::from_secs(40), orphan.refused("Unschedulable")).await??;
    orphan.delete().await?;
    orphan.gone().await
}

#[tokio::test]
async fn a_cluster_that_answers_nonsense_gets_a_condition_and_gives_no_secret() -> Result<()> {
    let server = Upstream::start().await?;
    let tenant = Tenant::on(Scene::shared().await?, &[&server.endpoint]).await?;
    let claim = tenant.claim(KUBERNETES, "odd", json!({})).await?;
    for (answer, cause) in [
        (json!("x".repeat(5 << 20)), "length limit exceeded"),
        (json!([]), "makes no sense"),
        (json!({"status": {"token": "plain"}}), "no JWT"),
    ] {
        server.route("/api", move |call| std::future::ready(call.json(200, &answer)));
        // Any edit cuts its backoff short.
        tenant.resource_of(&claim, GKE).await?.annotate("round", Some(cause)).await?;
        claim.until(cause, |it| text(&condition(it, "Synced")["message"]).contains(cause)).await?;
    }
    assert!(!tenant.object(SECRET, "odd").exists().await?);
    Ok(())
}

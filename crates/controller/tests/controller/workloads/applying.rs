//! What reaches the cluster, and what is left alone there.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use sluice_testbed::{Metrics, eventually};

use super::{Far, Tenant, assert_says, config_map, core, deployment, far_cluster};
use crate::support::kinds::{CLOUD_SQL, SECRET, WORKLOAD};
use crate::support::{Scene, decoded, text};

#[tokio::test]
async fn manifests_are_applied_kept_current_pruned_and_cleaned_up() -> Result<()> {
    let (tenant, far) = Tenant::with_cluster().await?;
    let [settings, token] = ["configmaps/settings", "secrets/token"].map(|rest| core(&tenant.name, rest));
    let web = format!("/apis/apps/v1/namespaces/{}/deployments/web", tenant.name);
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "token"}, "stringData": {"a": "1"}});
    let ports = json!({"ports": [{"port": 80}]});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": ports});
    let manifests = json!([config_map("settings", json!({"a": "1", "b": "2"})), deployment("web"), secret, service]);
    let workload = tenant.create(WORKLOAD, "shop", json!({"manifests": manifests})).await?;
    assert_eq!(workload.settled().await?["status"]["cluster"], json!({"namespace": tenant.name, "name": "main"}));
    let table = tenant.kubectl()?.run(&format!("get workloads --namespace {} --no-headers", tenant.name)).await?;
    assert_eq!(
        Vec::from_iter(table.split_whitespace())[..6],
        ["shop", "True", "True", &tenant.name, "main", &tenant.name]
    );

    far.patch(&format!("{web}/status"), json!({"status": {"replicas": 2, "readyReplicas": 1}})).await?;
    workload.until("mirror a status", |it| it["status"]["inventory"][1]["status"]["readyReplicas"] == 1).await?;

    far.patch(&settings, json!({"data": {"a": "changed", "b": null, "theirs": "3"}})).await?;
    far.patch(&token, json!({"stringData": {"a": "changed"}})).await?;
    far.patch(&format!("{web}/scale"), json!({"spec": {"replicas": 9}})).await?;
    far.shows(&settings, "/data", json!({"a": "1", "b": "2", "theirs": "3"})).await?;
    far.shows(&token, "/data/a", json!(BASE64_STANDARD.encode("1"))).await?;
    far.shows(&web, "/spec/replicas", json!(2)).await?;
    far.delete(&web).await?;
    far.shows(&web, "/spec/replicas", json!(2)).await?;

    workload.patch(json!({"spec": {"manifests": [config_map("settings", json!({"a": "4"}))]}})).await?;
    assert_eq!(workload.settled().await?["status"]["inventory"].as_array().map(Vec::len), Some(1));
    assert_eq!(far.get(&settings).await?["data"], json!({"a": "4", "theirs": "3"}));
    assert!(!far.has(&web).await? && !far.has(&token).await?);

    let elsewhere = format!("{}-next", tenant.name);
    workload.patch(json!({"spec": {"targetNamespace": elsewhere}})).await?;
    workload.settled().await?;
    let moved = core(&elsewhere, "configmaps/settings");
    assert!(!far.has(&settings).await? && far.has(&moved).await?);

    workload.delete().await?;
    workload.gone().await?;
    assert!(!far.has(&moved).await?);
    Ok(())
}

#[tokio::test]
async fn an_object_without_the_mark_is_never_changed_or_deleted() -> Result<()> {
    let (tenant, far) = Tenant::with_cluster().await?;
    tenant.workload("first", json!({})).await?.settled().await?;
    let maps = core(&tenant.name, "configmaps");
    let theirs = far.create(&maps, config_map("theirs", json!({"a": "theirs"}))).await?;
    let first = far.get(&format!("{maps}/first")).await?;

    let manifests = ["theirs", "first", "own"].map(|name| config_map(name, json!({"a": "ours"})));
    let second = tenant.create(WORKLOAD, "second", json!({"manifests": manifests})).await?;
    let message = second.refused("ObjectConflict").await?;
    assert_says(&message, "ConfigMap theirs: it exists");
    assert_says(&message, "ConfigMap first: it exists");
    assert!(far.has(&format!("{maps}/own")).await?);

    second.delete().await?;
    second.gone().await?;
    assert_eq!(far.get(&format!("{maps}/theirs")).await?, theirs);
    assert_eq!(far.get(&format!("{maps}/first")).await?, first);
    assert!(!far.has(&format!("{maps}/own")).await?);
    Ok(())
}

#[tokio::test]
async fn of_workloads_that_race_for_an_object_exactly_one_gets_it() -> Result<()> {
    let (tenant, far) = Tenant::with_cluster().await?;
    let racer = async |name| {
        tenant.create(WORKLOAD, name, json!({"manifests": [config_map("prize", json!({"by": name}))]})).await
    };
    let racers = futures_util::future::try_join_all(["a", "b", "c", "d"].map(racer)).await?;
    let prize = core(&tenant.name, "configmaps/prize");
    let winner = eventually("a winner", async || far.get(&prize).await).await?["data"]["by"].take();
    for racer in racers {
        match racer.name == winner {
            true => drop(racer.settled().await?),
            false => drop(racer.refused("ObjectConflict").await?),
        }
    }
    assert_eq!(far.get(&prize).await?["metadata"]["annotations"].as_object().map(|marks| marks.len()), Some(1));
    Ok(())
}

#[tokio::test]
async fn a_definition_its_objects_and_their_namespace_work_in_one_workload() -> Result<()> {
    let (tenant, far) = Tenant::with_cluster().await?;
    let group = format!("{}.example.com", tenant.name);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    let widget =
        |name: &str| json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": name}});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": tenant.name}});
    let manifests = json!([widget("large"), widget("deep"), widget("small"), definition, namespace]);
    let workload = tenant.create(WORKLOAD, "widgets", json!({"manifests": manifests})).await?;
    workload.settled().await?;
    assert!(workload.events().await?.iter().all(|event| event["type"] == "Normal"));

    let deep = (0..30).fold(json!(1), |inner, _| json!({"a": inner}));
    for (name, status) in [("large", json!({"a": "x".repeat(100_000)})), ("deep", deep), ("small", json!({"a": 1}))] {
        far.patch(&format!("/apis/{group}/v1/namespaces/{}/widgets/{name}", tenant.name), json!({"status": status}))
            .await?;
    }
    let mirrored = |workload: &Value, name: &str| {
        let mut inventory = workload["status"]["inventory"].as_array().into_iter().flatten();
        inventory.find(|entry| entry["name"] == name).map(|entry| entry["status"].clone())
    };
    let seen = workload.until("mirror a status", |it| mirrored(it, "small") == Some(json!({"a": 1}))).await?;
    assert_eq!(["large", "deep"].map(|name| mirrored(&seen, name)), [Some(Value::Null), Some(Value::Null)]);

    workload.delete().await?;
    workload.gone().await?;
    assert_eq!(far.get(&format!("/api/v1/namespaces/{}", tenant.name)).await?["status"]["phase"], "Active");
    far.loses(&format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.{group}")).await
}

/// With an hour between polls, only watch events can bring each step about.
#[tokio::test]
async fn claims_secrets_arrive_follow_rotation_and_go_with_their_last_user() -> Result<()> {
    let (scene, server) = tokio::try_join!(Scene::private(), far_cluster())?;
    let (tenant, far) = (Tenant::on(scene, &[&server.endpoint]).await?, Far::of(server));
    let _controller = tenant.controller(&["--poll-interval=1h"]).await?;
    let uses = json!({"claims": [{"kind": "MySQLInstance", "name": "orders"}]});
    let first = tenant.workload("first", uses.clone()).await?;
    first.refused("Unschedulable").await?;
    tenant.cluster("main").await?;
    assert_says(&first.refused("ClaimMissing").await?, "MySQLInstance orders");

    tenant.google.set_delay(std::time::Duration::from_secs(3600));
    let claim = tenant.database("orders", json!({"secretName": "db"})).await?;
    first.condition("Ready", false, "WaitingForClaim").await?;
    tenant.google.set_delay(std::time::Duration::ZERO);
    tenant.google.finish_operations();
    claim.settled().await?;
    first.settled().await?;
    let (copy, resource) = (core(&tenant.name, "secrets/db"), tenant.resource_of(&claim, CLOUD_SQL).await?);
    let password = || tenant.google.root_password(&tenant.google.sql().names()[0]);
    let old = decoded(&far.get(&copy).await?)?;
    assert_eq!((&old, old.get("password").cloned()), (&tenant.object(SECRET, "db").data().await?, password()));

    let second = tenant.workload("second", uses).await?;
    second.settled().await?;
    tenant.own_secret(&resource).patch(json!({"data": {"password": null}})).await?;
    eventually("the new password to arrive", async || {
        let new = decoded(&far.get(&copy).await?)?.remove("password");
        anyhow::ensure!(new == password() && new.as_ref() != old.get("password"), "it has not");
        Ok(())
    })
    .await?;

    let uid = far.get(&copy).await?["metadata"]["uid"].take();
    first.delete().await?;
    first.gone().await?;
    assert_eq!(far.get(&copy).await?["metadata"]["uid"], uid);
    claim.delete().await?;
    far.loses(&copy).await
}

/// One server is both ends here, so that its own count of requests covers both.
#[tokio::test]
async fn at_rest_nothing_is_written_here_or_there_even_after_a_restart() -> Result<()> {
    let scene = Scene::private().await?;
    let server = scene.cluster.endpoint.clone();
    let tenant = Tenant::on(scene, &[&server]).await?;
    let (controller, guest) = (tenant.controller(&["--poll-interval=200ms"]).await?, tenant.neighbour().await?);
    tenant.cluster("main").await?;
    tenant.share("main", &[&guest]).await?;
    tenant.database("orders", json!({})).await?.settled().await?;
    let manifests = json!([deployment("web"), config_map("settings", json!({"a": "<1>"}))]);
    let claims = json!([{"kind": "MySQLInstance", "name": "orders"}]);
    let own = json!({"manifests": manifests, "claims": claims, "targetNamespace": format!("{}-far", tenant.name)});
    let workloads = [
        tenant.create(WORKLOAD, "own", own).await?,
        guest.create(WORKLOAD, "guest", json!({"manifests": manifests, "clusterNamespaces": [tenant.name]})).await?,
    ];
    for workload in &workloads {
        assert_eq!(text(&workload.settled().await?["status"]["cluster"]["name"]), "main");
    }
    let writes = async || {
        let metrics = Metrics(tenant.admin.get("/metrics").send().await?.success()?.text());
        let count = |resource, verb| metrics.sum("apiserver_request_total", &[("resource", resource), ("verb", verb)]);
        let resources = [
            "workloads",
            "deployments",
            "configmaps",
            "secrets",
            "namespaces",
            "serviceaccounts",
            "rolebindings",
            "clusterrolebindings",
            "events",
        ];
        anyhow::Ok(resources.map(|it| (it, ["POST", "PUT", "PATCH", "APPLY", "DELETE"].map(|verb| count(it, verb)))))
    };
    drop(controller);
    let before = writes().await?;
    assert!(before[1].1[3] > 0.0, "applies are not counted: {before:?}");

    let controller = tenant.controller(&["--poll-interval=200ms"]).await?;
    eventually("several polls", async || {
        let metrics = controller.metrics().await?;
        let passes =
            ["Workload", "GKECluster"].map(|kind| metrics.sum("sluice_controller_reconciles_total", &[("kind", kind)]));
        anyhow::ensure!(passes[0] >= 10.0 && passes[1] >= 4.0, "there were {passes:?}");
        Ok(())
    })
    .await?;
    assert_eq!(writes().await?, before);
    Ok(())
}

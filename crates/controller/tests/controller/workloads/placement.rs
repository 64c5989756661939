//! Which cluster a Workload gets, and when it keeps it.

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{Far, Tenant, assert_says, cluster_of, config_map, core, far_cluster, selecting};
use crate::support::kinds::{GKE, WORKLOAD};
use crate::support::{Object, Scene, is_settled, merged};

async fn set_state(tenant: &Tenant, cluster: &Object, state: &str) -> Result<()> {
    let name = tenant.resource_of(cluster, GKE).await?.annotation("external-name").await?;
    tenant.google.gke().alter(&name, |it| it["status"] = state.into())
}

#[tokio::test]
async fn workloads_spread_over_the_ready_clusters_that_match() -> Result<()> {
    let (tenant, _) = Tenant::with_cluster().await?;
    tokio::try_join!(tenant.cluster("spare"), tenant.cluster("excluded"))?;
    let broken = tenant.cluster("broken").await?;
    set_state(&tenant, &broken, "ERROR").await?;
    broken.condition("Ready", false, "Unavailable").await?;
    for name in ["early-1", "early-2"] {
        tenant.workload(name, selecting("main")).await?.settled().await?;
    }

    let spec = json!({"clusterSelector": {"matchExpressions": [{"key": "name", "operator": "NotIn", "values": ["excluded"]}]}});
    let place = async |index| tenant.workload(&format!("w{index}"), spec.clone()).await?.settled().await;
    let placed = try_join_all((0..8).map(place)).await?;
    let count = |cluster| placed.iter().filter(|workload| cluster_of(workload) == cluster).count();
    assert_eq!(["main", "spare"].map(count), [3, 5]);

    let waiting = tenant.workload("waiting", selecting("broken")).await?;
    waiting.condition("Ready", false, "WaitingForCluster").await?;
    assert_eq!(cluster_of(&waiting.get().await?), "");
    set_state(&tenant, &broken, "RUNNING").await?;
    assert_eq!(cluster_of(&waiting.settled().await?), "broken");
    Ok(())
}

#[tokio::test]
async fn a_workload_stays_on_an_unready_or_relabelled_cluster_and_moves_when_it_must() -> Result<()> {
    let (scene, server) = tokio::try_join!(Scene::shared(), far_cluster())?;
    // The home server stands in for the second cluster.
    let home = scene.cluster.endpoint.clone();
    let (tenant, far) = (Tenant::on(scene, &[&server.endpoint, &home]).await?, Far::of(server));
    let (main, target) = (tenant.cluster("main").await?, format!("{}-far", tenant.name));
    let workload = tenant.workload("shop", merged(selecting("main"), json!({"targetNamespace": target}))).await?;
    workload.settled().await?;
    let (spare, near) = (tenant.cluster("spare").await?, Far::of(&tenant.cluster));
    spare.patch(json!({"metadata": {"labels": {"name": "main", "size": "large"}}})).await?;
    main.patch(json!({"metadata": {"labels": {"name": "old"}}})).await?;
    set_state(&tenant, &main, "ERROR").await?;
    workload.condition("Ready", false, "ClusterNotReady").await?;
    set_state(&tenant, &main, "RUNNING").await?;
    assert_eq!(cluster_of(&workload.settled().await?), "main");

    let map = core(&target, "configmaps/shop");
    workload.patch(json!({"spec": {"clusterSelector": {"matchLabels": {"name": null, "size": "large"}}}})).await?;
    assert_eq!(cluster_of(&workload.settled().await?), "spare");
    assert!(!far.has(&map).await? && near.has(&map).await?);
    workload.patch(json!({"spec": {"clusterSelector": null}})).await?;
    assert_eq!(cluster_of(&workload.settled().await?), "spare");

    spare.delete().await?;
    workload.until("move", |it| cluster_of(it) == "main" && is_settled(it)).await?;
    assert!(far.has(&map).await?);
    Ok(())
}

/// As a backup has it: no UID, no version and no status.
fn backed_up(object: &Value) -> Value {
    let kept = ["name", "labels", "annotations", "finalizers"]
        .map(|field| (field.to_owned(), object["metadata"][field].clone()));
    json!({"metadata": Value::from_iter(kept), "spec": object["spec"]})
}

async fn wipe(object: &Object) -> Result<Value> {
    let backup = backed_up(&object.get().await?);
    object.patch(json!({"metadata": {"finalizers": null}})).await?;
    object.delete().await.map(|()| backup)
}

#[tokio::test]
async fn a_workload_keeps_its_placement_and_its_objects_in_a_restore() -> Result<()> {
    let (scene, server) = tokio::try_join!(Scene::private(), far_cluster())?;
    let (tenant, far) = (Tenant::on(scene, &[&server.endpoint]).await?, Far::of(server));
    let controller = tenant.controller(&[]).await?;
    let claim = tenant.cluster("second").await?;
    let (kept, doomed) = (tenant.workload("kept", json!({})).await?, tenant.workload("doomed", json!({})).await?);
    tokio::try_join!(kept.settled(), doomed.settled())?;
    // It would win now, by its load and by its name.
    tenant.cluster("first").await?;
    let [map, doomed_map] = ["configmaps/kept", "configmaps/doomed"].map(|rest| core(&tenant.name, rest));
    let (applied, resource) = (far.get(&map).await?, tenant.resource_of(&claim, GKE).await?);
    drop(controller);

    let (claim_backup, resource_backup) = (wipe(&claim).await?, wipe(&resource).await?);
    kept.create(wipe(&kept).await?).await?;
    doomed.create(wipe(&doomed).await?).await?;
    let controller = tenant.controller(&["--poll-interval=1h"]).await?;
    // Its cluster's claim comes out of the backup later than it does.
    controller.metric_reaches("sluice_controller_objects", &[("kind", "Workload")], 2).await?;
    kept.condition("Ready", false, "WaitingForCluster").await?;
    drop(controller);
    doomed.delete().await?;
    resource.create(resource_backup).await?;
    claim.create(claim_backup).await?;

    let _controller = tenant.controller(&["--poll-interval=1h"]).await?;
    assert_eq!(cluster_of(&kept.settled().await?), "second");
    assert_eq!(far.get(&map).await?, applied);
    doomed.gone().await?;
    assert!(!far.has(&doomed_map).await?);
    Ok(())
}

#[tokio::test]
async fn a_hint_that_names_an_unshared_cluster_gets_nowhere() -> Result<()> {
    let (tenant, far) = Tenant::with_cluster().await?;
    let guest = tenant.neighbour().await?;
    tenant.share("main", &[&guest]).await?;
    let spec = json!({"clusterNamespaces": [tenant.name], "manifests": [config_map("hinted", json!({}))]});
    let workload = guest.create(WORKLOAD, "hinted", spec).await?;
    let backup = backed_up(&workload.settled().await?);
    assert_eq!(workload.annotation("cluster").await?, format!("{}/main", tenant.name));
    workload.delete().await?;
    workload.gone().await?;

    tenant.share("main", &[]).await?;
    guest
        .create(WORKLOAD, "probe", json!({"clusterNamespaces": [tenant.name]}))
        .await?
        .refused("Unschedulable")
        .await?;
    assert_says(&workload.create(backup).await?.refused("Unschedulable").await?, "sharedWith");
    assert!(!far.has(&core(&format!("guest-{}", guest.name), "configmaps/hinted")).await?);
    Ok(())
}

//! What is Azure's own, beyond the contract.

mod clients;
mod provider;
mod storage;

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sluice_testbed::cloud::{ALWAYS, Answer, Azure, Fault, Match};
use sluice_testbed::{becomes, eventually};

use crate::contract::google::stand_in;
use crate::contract::{Bound, Subject, azure, is_polled, shows};
use crate::support::kinds::{SECRET, WORKLOAD};
use crate::support::{Object, Scene, condition, more_calls};

/// A claim of a class with these parameters, and its resource. Neither need be ready.
async fn claim(scene: &Scene, it: &impl Subject, parameters: Value) -> Result<(Object, Object)> {
    scene.class(&scene.name, it.row().managed, json!({"parameters": parameters})).await?;
    let claim = scene.claim(it.row().claim, "it", json!({})).await?;
    scene.resource_of(&claim, it.row().managed).await.map(|resource| (claim, resource))
}

#[tokio::test]
async fn a_workload_reaches_an_aks_cluster() -> Result<()> {
    let (scene, it) = (Scene::shared().await?, azure::aks().await?);
    Bound::new(&scene, &it, json!({})).await?;
    let manifest =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "greeting"}, "data": {"to": "aks"}});
    scene.create(WORKLOAD, "it", json!({"targetNamespace": scene.name, "manifests": [manifest]})).await?;
    let (far, path) =
        (stand_in().await?.admin_client(), format!("/api/v1/namespaces/{}/configmaps/greeting", scene.name));
    becomes("the ConfigMap", json!("aks"), async || Ok(far.get(&path).send().await?.json()?["data"]["to"].take())).await
}

#[tokio::test]
async fn a_public_aks_endpoint_is_never_open_to_everybody() -> Result<()> {
    let (scene, it) = (Scene::shared().await?, azure::aks().await?);
    it.provider(&scene).await?;
    let (claim, resource) = claim(&scene, &it, json!({"publicEndpoint": true})).await?;
    claim.complains("at least one of authorizedNetworks").await?;
    assert_eq!(it.front().count(Match::writes()), 0);
    resource.patch(json!({"spec": {"authorizedNetworks": ["192.0.2.0/24"]}})).await?;
    claim.settled().await?;
    resource.patch(json!({"spec": {"authorizedNetworks": []}})).await?;
    resource.complains("at least one of authorizedNetworks").await?;
    assert_eq!(it.front().count(Match::writes()), 1);
    Ok(())
}

#[tokio::test]
async fn a_slow_operation_is_waited_for_by_either_header_and_its_failure_is_shown() -> Result<()> {
    for it in [azure::postgres()?, azure::account()?] {
        let scene = Scene::shared().await?;
        it.azure.set_delay(Duration::from_secs(3600));
        it.azure.fail_next_operation("ZonalAllocationFailed", "There is no room.");
        it.provider(&scene).await?;
        let resource =
            scene.create(it.row().managed, &scene.name, json!({"providerRef": {"name": scene.name}})).await?;
        more_calls(it.front(), 3, Match::action("operation")).await?;
        assert_eq!(
            (it.front().count(Match::writes()), &condition(&resource.get().await?, "Ready")["status"]),
            (1, &json!("False"))
        );
        it.azure.finish_operations();
        resource.complains("ZonalAllocationFailed: There is no room.").await?;
        it.azure.set_delay(Duration::ZERO);
        it.azure.finish_operations();
        resource.settled().await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_operation_that_we_may_not_read_is_judged_by_its_resource() -> Result<()> {
    let (scene, it) = (Scene::shared().await?, azure::mysql()?);
    let hidden = it.front().inject(Match::action("operation"), ALWAYS, Fault::error(403, "It is somebody else's."));
    let bound = Bound::new(&scene, &it, json!({})).await?;
    assert!(hidden.hits() > 0);
    assert_eq!(it.front().count(Match::writes()), 1);
    it.admits(&bound.name, &bound.secret(&scene).await?).await
}

#[tokio::test]
async fn a_password_is_set_again_if_arm_forgets_the_operation() -> Result<()> {
    let (scene, it) = (Scene::shared().await?, azure::mysql()?);
    let bound = Bound::new(&scene, &it, json!({})).await?;
    let old = bound.secret(&scene).await?;
    it.azure.fail_next_operation("InternalServerError", "The server was restarting.");
    let forgotten = it.front().inject(Match::action("operation"), 1, Fault::NotFound);
    scene.own_secret(&bound.resource).patch(json!({"data": {"password": null}})).await?;
    eventually("a new password that works", async || {
        let new = bound.secret(&scene).await?;
        ensure!(new["password"] != old["password"], "it is the old one");
        it.admits(&bound.name, &new).await
    })
    .await?;
    assert_eq!(forgotten.hits(), 1);
    Ok(())
}

#[tokio::test]
async fn an_operation_at_another_origin_does_not_get_the_token() -> Result<()> {
    let (scene, it, elsewhere) = (Scene::shared().await?, azure::mysql()?, Azure::start()?);
    let authorities = format!("{}{}", it.azure.endpoint.ca_pem, elsewhere.endpoint.ca_pem);
    it.provider(&scene).await?.patch(json!({"spec": {"caBundle": authorities}})).await?;
    let url = format!("{}/operations/0?view=status", elsewhere.endpoint.url());
    let answer = Answer::text(202, "").header("azure-asyncoperation", &url).header("location", &url);
    let misleading = it.front().inject(Match::action(it.row().create), 1, Fault::Answer(answer));
    claim(&scene, &it, json!({})).await?.0.settled().await?;
    assert_eq!((misleading.hits(), elsewhere.front.count(Match::any())), (1, 0));
    Ok(())
}

#[tokio::test]
async fn only_the_right_not_found_is_absence_and_a_used_up_quota_is_no_throttling() -> Result<()> {
    let (scene, it) = (Scene::shared().await?, azure::mysql()?);
    let bound = Bound::new(&scene, &it, json!({})).await?;
    for (status, code) in [(404, "SubscriptionNotFound"), (429, "QuotaExceeded")] {
        let answer = Answer::json(status, &json!({"error": {"code": code, "message": "No. Tracking ID: 7"}}));
        let fault = it.front().inject(Match::action(it.row().observe), ALWAYS, Fault::Answer(answer));
        bound.resource.complains(code).await?;
        assert!(bound.resource.refused("CloudRefused").await?.ends_with(": No."));
        fault.lift();
    }
    assert_eq!(it.front().count(Match::writes()), 1);
    Ok(())
}

#[tokio::test]
async fn a_servers_firewall_is_kept_as_declared_over_several_pages() -> Result<()> {
    let (scene, it) = (Scene::shared().await?, azure::postgres()?);
    let parameters = json!({"publicIP": true, "authorizedNetworks": ["192.0.2.0/24", "198.51.100.7"], "storageGB": 40});
    let bound = Bound::new(&scene, &it, json!({"parameters": parameters})).await?;
    let rule = |name: &str| format!("{}/firewallRules/{name}", bound.name);
    shows(&it, &bound.name, "/properties/storage/storageSizeGB", &json!(64)).await?;
    shows(&it, &rule("sluice-192-0-2-0-24"), "/properties/endIpAddress", &json!("192.0.2.255")).await?;
    shows(&it, &rule("sluice-198-51-100-7"), "/properties/endIpAddress", &json!("198.51.100.7")).await?;
    is_polled(&it).await?;
    let everybody = json!({"properties": {"startIpAddress": "0.0.0.0", "endIpAddress": "255.255.255.255"}});
    it.azure.portal("PUT", &it.path(&rule("theirs")), everybody).await?;
    becomes("the stray rule", None, async || it.find(&rule("theirs")).await).await?;
    is_polled(&it).await?;
    ensure!(
        ["PUT", "DELETE"].map(|method| it.front().count(Match::action(&format!("{method} firewallRules")))) == [2, 1]
    );
    Ok(())
}

#[tokio::test]
async fn a_cache_that_goes_to_another_namespace_gets_another_key() -> Result<()> {
    let (scene, it) = (Scene::shared().await?, azure::redis()?);
    let (bound, next) = (Bound::new(&scene, &it, json!({"reclaimPolicy": "Retain"})).await?, scene.neighbour().await?);
    let former = bound.secret(&scene).await?;
    bound.claim.delete().await?;
    bound.claim.gone().await?;
    assert_eq!(it.front().count(Match::action("POST regenerateKey")), 0);
    bound.resource.patch(json!({"spec": {"claimRef": {"namespace": next.name, "name": "it", "uid": null}}})).await?;
    let reference = json!({"kind": it.row().managed.name, "name": bound.resource.name});
    next.create(it.row().claim, "it", json!({"resourceRef": reference})).await?.settled().await?;
    it.admits(&bound.name, &next.object(SECRET, "it").data().await?).await?;
    assert!(it.admits(&bound.name, &former).await.is_err());
    Ok(())
}

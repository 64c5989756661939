//! Each kind's fields reach the cloud and come back the same, or the resource would never settle.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use sluice_testbed::cloud::Match;

use crate::contract::aws::{self, OnAws};
use crate::contract::{Bound, Subject as _};
use crate::support::kinds::{AWS_PROVIDER, CLASS};
use crate::support::{Scene, merged, text};

async fn round_trip(it: &OnAws, scene: &Scene, parameters: Value, edit: Value) -> Result<Bound> {
    let bound = Bound::new(scene, it, json!({"parameters": parameters})).await?;
    bound.resource.patch(json!({"spec": edit})).await?;
    let is_shown = |it: &Value| merged(it["status"]["atProvider"].clone(), edit.clone()) == it["status"]["atProvider"];
    bound.resource.until("show the edit", is_shown).await?;
    bound.resource.settled().await.map(|_| bound)
}

#[tokio::test]
async fn a_databases_fields_are_set_and_changed() -> Result<()> {
    let parameters = json!({
        "engineVersion": "8.0", "storageGB": 30, "storageLimitGB": 100, "databaseName": "shop", "backupDays": 14,
        "securityGroups": ["sg-1"], "kmsKey": "arn:aws:kms:eu-west-1:123456789012:key/1", "tags": {"team": "a"},
    });
    let edit = json!({
        "storageGB": 40, "storageLimitGB": 200, "backups": false, "highAvailability": true, "publicIP": true,
        "securityGroups": ["sg-2"], "deletionProtection": true, "tags": {"team": "b"},
    });
    let (it, scene) = (aws::mysql()?, Scene::shared().await?);
    let bound = round_trip(&it, &scene, parameters, edit).await?;
    bound.resource.patch(json!({"spec": {"engineVersion": "8.4"}})).await?;
    bound.resource.refused("ImmutableField").await.map(drop)
}

#[tokio::test]
async fn a_disk_grows_last_and_alone_and_a_large_one_names_its_performance() -> Result<()> {
    let (it, scene) = (aws::mysql()?, Scene::shared().await?);
    let bound = round_trip(&it, &scene, json!({}), json!({"storageGB": 399, "publicIP": true})).await?;
    bound.resource.patch(json!({"spec": {"storageGB": 400}})).await?;
    bound.resource.until("show the size", |it| it["status"]["atProvider"]["storageGB"] == 400).await?;

    let changes = it.front().calls(Match::action("ModifyDBInstance"));
    let fields = ["PubliclyAccessible=", "AllocatedStorage=", "Iops=", "StorageThroughput="];
    let is_of_interest = |pair: &&str| fields.iter().any(|field| pair.starts_with(field));
    let sent = Vec::from_iter(changes.iter().map(|it| BTreeSet::from_iter(it.body.split('&').filter(is_of_interest))));
    let expected = [
        BTreeSet::from(["PubliclyAccessible=true"]),
        BTreeSet::from(["AllocatedStorage=399"]),
        BTreeSet::from(["AllocatedStorage=400", "Iops=12000", "StorageThroughput=500"]),
    ];
    assert_eq!(sent, expected);
    Ok(())
}

#[tokio::test]
async fn a_cache_gains_its_replica_before_it_fails_over() -> Result<()> {
    let parameters = json!({"valkey": true, "engineVersion": "8", "securityGroups": ["sg-1"], "tags": {"team": "a"}});
    let edit = json!({"highAvailability": true, "backups": true, "tags": {"team": "b"}});
    let (it, scene) = (aws::cache()?, Scene::shared().await?);
    round_trip(&it, &scene, parameters, edit).await?;
    let writes = it.front().calls(Match::writes());
    let [.., added, last] = &writes[..] else { panic!("there were only {writes:?}") };
    assert!(added.action == "IncreaseReplicaCount" && last.body.contains("AutomaticFailoverEnabled=true"));
    Ok(())
}

#[tokio::test]
async fn a_cluster_is_upgraded_a_version_at_a_time_and_is_never_opened_to_everybody() -> Result<()> {
    let parameters =
        json!({"engineVersion": "1.32", "machineType": "m7g.large", "diskGB": 50, "securityGroups": ["sg-1"]});
    let open = json!({"publicEndpoint": true, "authorizedNetworks": ["192.0.2.0/24"]});
    let (it, scene) = (aws::eks().await?, Scene::shared().await?);
    let bound = round_trip(&it, &scene, parameters, merged(open, json!({"engineVersion": "1.34"}))).await?;
    let writes = Vec::from_iter(it.front().calls(Match::writes()).into_iter().map(|call| call.action));
    let upgrade = ["UpdateClusterVersion", "UpdateNodegroupVersion"];
    assert_eq!(writes, [&["CreateCluster", "CreateNodegroup", "UpdateClusterConfig"][..], &upgrade, &upgrade].concat());
    assert_eq!(it.front().count(Match::action("CreateNodegroup").about("AL2023_ARM_64_STANDARD")), 1);

    bound.resource.patch(json!({"spec": {"authorizedNetworks": []}})).await?;
    bound.resource.complains("needs authorizedNetworks").await.map(drop)
}

#[tokio::test]
async fn each_example_class_makes_a_ready_claim() -> Result<()> {
    let examples: Vec<Value> = serde_saphyr::from_multiple(include_str!("../../../../../config/cloud/aws.yaml"))?;
    let [provider, classes @ ..] = &examples[..] else { panic!("there are no examples") };
    let subjects = [aws::mysql()?, aws::postgres()?, aws::cache()?, aws::s3()?, aws::eks().await?];
    assert_eq!((text(&provider["kind"]), classes.len()), (AWS_PROVIDER.name, subjects.len()));
    for (class, it) in classes.iter().zip(&subjects) {
        let scene = Scene::shared().await?;
        it.find("nothing").await?;
        // The endpoint keeps it from calling AWS.
        let spec = merged(provider["spec"].clone(), it.aws.provider_spec());
        scene.provider(AWS_PROVIDER, spec, &it.aws.credentials()).await?;
        let class = merged(class["spec"].clone(), json!({"providerRef": {"name": scene.name}}));
        scene.create(CLASS, &scene.name, class).await?;
        Bound::another(&scene, it, "it").await?;
    }
    Ok(())
}

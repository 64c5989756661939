//! A class says what a claim gets, and how much it may ask for.

use anyhow::Result;
use serde_json::json;
use sluice_testbed::becomes;
use sluice_testbed::cloud::{ALWAYS, Fault, Match};

use crate::support::kinds::{BUCKET, CLASS, CLOUD_SQL, MYSQL, POSTGRES};
use crate::support::lab::{Lab, PATCH};

#[tokio::test]
async fn a_claim_without_a_class_gets_the_one_default_for_its_kind_and_namespace() -> Result<()> {
    let lab = Lab::shared().await?;
    let default = async |name: &str, namespace: &str, engine: &str| {
        let spec = json!({"allowedNamespaces": [namespace], "parameters": {"engine": engine}});
        let class = lab.class(&format!("{}-{name}", lab.name), CLOUD_SQL, spec).await?;
        class.annotate("default-class", Some("true")).await.map(|_| class)
    };
    default("elsewhere", "elsewhere", "mysql").await?;
    default("postgres", &lab.name, "postgres").await?;
    let early = lab.object(MYSQL, "early").create(json!({})).await?;
    assert!(early.refused("ClassMissing").await?.contains("default"));
    let first = default("first", &lab.name, "mysql").await?;
    early.settled().await?;
    assert_eq!(lab.resource_of(&early, CLOUD_SQL).await?.annotation("class").await?, first.name);

    let second = default("second", &lab.name, "mysql").await?;
    lab.classes_seen().await?;
    let late = lab.create(MYSQL, "late", json!({})).await?;
    assert!(late.refused("ClassAmbiguous").await?.contains(&format!("{}, {}", first.name, second.name)));
    first.annotate("default-class", Some("false")).await?;
    late.settled().await?;
    assert_eq!(lab.resource_of(&late, CLOUD_SQL).await?.annotation("class").await?, second.name);
    Ok(())
}

#[tokio::test]
async fn a_class_serves_only_the_namespaces_and_the_kinds_that_it_is_for() -> Result<()> {
    let lab = Lab::shared().await?;
    lab.edit(CLASS, json!({"allowedNamespaces": [], "parameters": {"engine": "mysql"}})).await?;
    lab.classes_seen().await?;
    let claim = lab.claim(MYSQL, "db", json!({})).await?;
    claim.refused("ClassForbidden").await?;

    lab.edit(CLASS, json!({"allowedNamespaces": [lab.name]})).await?;
    claim.settled().await?;
    let neighbour = lab.neighbour().await?;
    neighbour.claim(MYSQL, "db", json!({"classRef": {"name": lab.name}})).await?.refused("ClassForbidden").await?;
    for kind in [POSTGRES, BUCKET] {
        assert!(lab.claim(kind, "other", json!({})).await?.refused("InvalidClass").await?.contains(kind.name));
    }
    assert_eq!(lab.cloud_writes(), 1);
    Ok(())
}

#[tokio::test]
async fn a_claims_version_is_used_where_the_class_has_none_and_checked_where_it_has() -> Result<()> {
    let lab = Lab::shared().await?;
    let version_of = async |claim: crate::support::Object| {
        claim.settled().await?;
        let instance = lab.database_of(claim).await?.instance;
        anyhow::Ok(lab.google.sql().get(&instance).unwrap_or_default()["databaseVersion"].take())
    };
    assert_eq!(version_of(lab.claim(MYSQL, "free", json!({"engineVersion": "5.7"})).await?).await?, "MYSQL_5_7");

    lab.edit(CLASS, json!({"parameters": {"engineVersion": "8.0"}})).await?;
    lab.classes_seen().await?;
    let claim = lab.claim(MYSQL, "fixed", json!({"engineVersion": "5.7"})).await?;
    assert!(claim.refused("VersionMismatch").await?.contains("8.0"));
    claim.patch(json!({"spec": {"engineVersion": "8"}})).await?;
    assert_eq!(version_of(claim.clone()).await?, "MYSQL_8_0");

    claim.patch(json!({"spec": {"engineVersion": "8.4"}})).await?;
    claim.refused("VersionMismatch").await?;
    claim.condition("Ready", true, "Available").await?;
    assert_eq!(lab.cloud_writes(), 2);
    Ok(())
}

#[tokio::test]
async fn storage_grows_up_to_the_classs_limit_and_never_shrinks() -> Result<()> {
    let lab = Lab::shared().await?;
    lab.edit(CLASS, json!({"maxStorageGB": 50})).await?;
    lab.classes_seen().await?;
    let claim = lab.claim(MYSQL, "db", json!({"storageGB": 51})).await?;
    assert!(claim.refused("StorageRefused").await?.contains("allows 50"));
    let ask = async |size: u32| claim.patch(json!({"spec": {"storageGB": size}})).await;
    ask(20).await?;
    let database = lab.database_of(claim.clone()).await?;
    let reaches = async |size: u32| {
        let look = async || Ok(lab.setting(&database.instance, "dataDiskSizeGb"));
        becomes("its size", json!(size.to_string()), look).await?;
        database.resource.until("show it", |it| it["status"]["atProvider"]["storageGB"] == size).await?;
        claim.settled().await
    };
    reaches(20).await?;
    ask(50).await?;
    reaches(50).await?;

    for (size, word) in [(49, "shrink"), (60, "allows 50")] {
        ask(size).await?;
        assert!(claim.refused("StorageRefused").await?.contains(word));
        claim.condition("Ready", true, "Available").await?;
    }
    assert_eq!(database.resource.get().await?["spec"]["storageGB"], 50);
    lab.edit(CLASS, json!({"maxStorageGB": 60})).await?;
    reaches(60).await.map(drop)
}

#[tokio::test]
async fn growth_that_the_cloud_refuses_can_be_taken_back() -> Result<()> {
    let lab = Lab::shared().await?;
    let claim = lab.claim(MYSQL, "db", json!({"storageGB": 20})).await?;
    claim.settled().await?;
    lab.google.front.inject(Match::action(PATCH), ALWAYS, Fault::error(400, "No disk is that large."));
    claim.patch(json!({"spec": {"storageGB": 900_000}})).await?;
    claim.refused("CloudRefused").await?;
    claim.patch(json!({"spec": {"storageGB": 20}})).await?;
    claim.settled().await.map(drop)
}

#[tokio::test]
async fn editing_or_deleting_a_class_changes_no_existing_resource() -> Result<()> {
    let lab = Lab::shared().await?;
    let database = lab.database("db").await?;
    let before = database.resource.get().await?;
    let parameters = json!({"tier": "db-custom-2-7680", "engineVersion": "5.7"});
    lab.edit(CLASS, json!({"parameters": parameters, "reclaimPolicy": "Retain", "allowedNamespaces": []})).await?;
    lab.classes_seen().await?;
    database.claim.patch(json!({"spec": {"secretName": "renamed"}})).await?;
    database.claim.settled().await?;
    lab.object(CLASS, &lab.name).delete().await?;
    lab.looked_at(&database.instance).await?;
    assert_eq!((database.resource.get().await?, lab.cloud_writes()), (before, 1));

    database.claim.delete().await?;
    database.resource.gone().await
}

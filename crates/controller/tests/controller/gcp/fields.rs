//! Every field of every kind reaches the cloud, is read back as it was written, and can be changed if the manual says so.

use anyhow::Result;
use serde_json::{Value, json};
use sluice_testbed::cloud::Match;

use crate::contract::google::{self, OnGoogle};
use crate::contract::{Bound, Subject, is_polled, shows};
use crate::support::kinds::{CLASS, GCP_PROVIDER};
use crate::support::{Scene, is_settled, merged, text};

/// `seen` has JSON pointers into the cloud's view after the `edit`. `fixed` is one that the cloud cannot make.
async fn round_trip(it: OnGoogle, parameters: Value, edit: Value, seen: Value, fixed: Value) -> Result<()> {
    let scene = Scene::shared().await?;
    let Bound { resource, name, .. } = Bound::new(&scene, &it, json!({"parameters": parameters})).await?;
    assert!(resource.events().await?.iter().all(|event| event["reason"] != "Updating"), "the create left a field out");

    resource.patch(json!({"spec": edit})).await?;
    let has_edit = |it: &Value| {
        let actual = &it["status"]["atProvider"];
        is_settled(it) && merged(actual.clone(), edit.clone()) == *actual
    };
    resource.until("show the edit", has_edit).await?;
    for (pointer, value) in seen.as_object().into_iter().flatten() {
        shows(&it, &name, pointer, value).await?;
    }

    let writes = it.front().count(Match::writes());
    resource.patch(json!({"spec": fixed})).await?;
    resource.refused("ImmutableField").await?;
    is_polled(&it).await?;
    assert_eq!(it.front().count(Match::writes()), writes);
    Ok(())
}

#[tokio::test]
async fn cloud_sql_keeps_its_fields() -> Result<()> {
    let parameters = json!({
        "engineVersion": "8.4", "tier": "db-custom-2-7680", "storageGB": 5, "storageAutoResize": false,
        "region": "europe-west1", "network": "projects/host/global/networks/shared", "publicIP": true,
        "authorizedNetworks": ["198.51.100.0/24"], "requireTLS": false, "highAvailability": true, "backups": true,
        "finalBackup": true, "deletionProtection": true, "databaseFlags": {"max_connections": "50"}, "labels": {"team": "a"},
    });
    let edit = json!({
        "storageGB": 30, "storageAutoResize": true, "network": "other", "publicIP": false, "authorizedNetworks": [],
        "requireTLS": true, "highAvailability": false, "backups": false, "deletionProtection": false,
        "databaseFlags": {"slow_query_log": "on"}, "labels": {"team": "b"},
    });
    let seen = json!({
        "/databaseVersion": "MYSQL_8_4",
        "/region": "europe-west1",
        "/settings/dataDiskSizeGb": "30",
        "/settings/availabilityType": "ZONAL",
        "/settings/ipConfiguration/authorizedNetworks": [],
        "/settings/databaseFlags": [{"name": "max_connections", "value": "50"}, {"name": "slow_query_log", "value": "on"}],
    });
    round_trip(google::mysql()?, parameters, edit, seen, json!({"engineVersion": "8.0"})).await
}

#[tokio::test]
async fn memorystore_keeps_its_fields() -> Result<()> {
    let parameters = json!({
        "engineVersion": "6", "memoryGB": 4, "region": "us-central1", "network": "backend", "privateServiceAccess": true,
        "requireTLS": false, "highAvailability": true, "backups": true, "labels": {"team": "a"},
        "redisConfigs": {"maxmemory-policy": "allkeys-lru"},
    });
    let edit = json!({
        "engineVersion": "7.2", "memoryGB": 8, "redisConfigs": {"maxmemory-policy": "noeviction"}, "labels": {"team": "b"},
    });
    let seen =
        json!({"/redisVersion": "REDIS_7_2", "/tier": "STANDARD_HA", "/persistenceConfig/persistenceMode": "RDB"});
    round_trip(google::memorystore()?, parameters, edit, seen, json!({"highAvailability": false})).await
}

#[tokio::test]
async fn gke_keeps_its_fields() -> Result<()> {
    let parameters = json!({
        "engineVersion": "1.33", "releaseChannel": "STABLE", "location": "us-central1", "machineType": "n2-standard-4",
        "nodeCount": 2, "diskGB": 50, "nodeServiceAccount": "nodes@example.com", "network": "backend", "subnetwork": "nodes",
        "privateNodes": false, "publicEndpoint": true, "authorizedNetworks": ["198.51.100.0/24"], "labels": {"team": "a"},
    });
    let edit = json!({
        "engineVersion": "1.34.3-gke.100", "releaseChannel": "REGULAR", "machineType": "n2-standard-8", "nodeCount": 3,
        "diskGB": 80, "authorizedNetworks": ["203.0.113.0/24"], "labels": {"team": "b"},
    });
    let seen = json!({
        "/currentMasterVersion": "1.34.3-gke.100",
        "/nodePools/0/config/machineType": "n2-standard-8",
        "/controlPlaneEndpointsConfig/ipEndpointsConfig/authorizedNetworksConfig/cidrBlocks": [{"cidrBlock": "203.0.113.0/24"}],
    });
    round_trip(google::gke().await?, parameters, edit, seen, json!({"network": "other"})).await
}

#[tokio::test]
async fn gcs_keeps_its_fields() -> Result<()> {
    let parameters = json!({
        "location": "europe-west1", "storageClass": "NEARLINE", "versioning": true, "softDeleteDays": 14,
        "preventPublicAccess": false, "labels": {"team": "a"},
    });
    let edit = json!({"versioning": false, "softDeleteDays": 7, "preventPublicAccess": true, "labels": {"team": "b"}});
    let seen = json!({"/location": "EUROPE-WEST1", "/softDeletePolicy/retentionDurationSeconds": "604800"});
    round_trip(google::gcs()?, parameters, edit, seen, json!({"location": "EU"})).await
}

#[tokio::test]
async fn each_example_class_makes_a_ready_claim() -> Result<()> {
    let examples: Vec<Value> = serde_saphyr::from_multiple(include_str!("../../../../../config/cloud/gcp.yaml"))?;
    let [provider, classes @ ..] = &examples[..] else { panic!("there are no examples") };
    let subjects =
        [google::mysql()?, google::postgres()?, google::memorystore()?, google::gcs()?, google::gke().await?];
    assert_eq!(classes.len(), subjects.len());
    for (class, it) in classes.iter().zip(&subjects) {
        let scene = Scene::shared().await?;
        assert_eq!((text(&provider["kind"]), text(&class["kind"])), (GCP_PROVIDER.name, CLASS.name));
        // The endpoint keeps it from calling Google.
        let spec = merged(provider["spec"].clone(), it.google.provider_spec("", ""));
        scene.provider(GCP_PROVIDER, spec, &it.google.credentials()).await?;
        scene
            .create(CLASS, &scene.name, merged(class["spec"].clone(), json!({"providerRef": {"name": scene.name}})))
            .await?;
        Bound::another(&scene, it, "it").await?;
    }
    Ok(())
}

//! A resource is kept as declared, and one that is as declared costs nothing.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use sluice_testbed::cloud::{ALWAYS, Answer, Fault, Match};
use sluice_testbed::{Tap, becomes};

use crate::support::has_condition;
use crate::support::kinds::GCP_PROVIDER;
use crate::support::lab::{GET, Lab, OPERATION, PATCH};

const SMALL: &str = "db-custom-1-3840";
const LARGE: &str = "db-custom-2-7680";

#[tokio::test]
async fn at_rest_nothing_is_written_even_across_a_restart() -> Result<()> {
    let lab = Lab::private().await?;
    let tap = Tap::before(&lab.cluster.endpoint).await?;
    let controller = lab.controller_through(&tap.endpoint, &[]).await?;
    lab.object(GCP_PROVIDER, &lab.name).settled().await?;
    let before = tap.writes().len();
    let database = lab.database("db").await?;
    let writes = tap.writes().split_off(before);
    assert!(writes.len() <= 12 && writes.iter().all(|write| write.status < 300), "{writes:#?}");

    lab.looked_at(&database.instance).await?;
    drop(controller);
    let _controller = lab.controller_through(&tap.endpoint, &[]).await?;
    lab.looked_at(&database.instance).await?;
    assert_eq!((tap.writes().len(), lab.cloud_writes()), (before + writes.len(), 1), "{:#?}", tap.writes());

    let resource = database.resource.get().await?;
    assert_eq!(resource["metadata"]["generation"], 1);
    assert!(resource["spec"]["storageGB"].is_null() && resource["status"]["atProvider"]["storageGB"].is_number());
    Ok(())
}

#[tokio::test]
async fn drift_is_corrected_but_not_while_an_operation_runs() -> Result<()> {
    let lab = Lab::shared().await?;
    let resource = lab.resource("orders", json!({"spec": {"tier": SMALL}})).await?;
    resource.settled().await?;
    lab.google.set_delay(Duration::from_secs(3600));
    lab.google.sql().alter("orders", |it| it["settings"]["tier"] = LARGE.into())?;
    assert_eq!(resource.event("Updating").await?, "updating tier");

    resource.patch(json!({"spec": {"storageGB": 50}})).await?;
    lab.more(3, Match::action(OPERATION)).await?;
    assert_eq!(lab.calls(PATCH), 1);
    assert!(has_condition(&resource.get().await?, "Ready", true));

    lab.google.set_delay(Duration::ZERO);
    lab.google.finish_operations();
    let settings = async || Ok(["tier", "dataDiskSizeGb"].map(|name| lab.setting("orders", name)));
    becomes("its settings", [json!(SMALL), json!("50")], settings).await?;
    lab.looked_at("orders").await?;
    assert_eq!(lab.calls(PATCH), 2);
    Ok(())
}

#[tokio::test]
async fn a_change_of_an_immutable_field_is_reported_and_replaces_nothing() -> Result<()> {
    let lab = Lab::shared().await?;
    let resource = lab.resource("orders", json!({"spec": {"region": "us-central1"}})).await?;
    resource.settled().await?;
    let renamed = |name| json!({"metadata": {"annotations": {"sluice.dev/external-name": name}}});
    let changes = [
        (json!({"spec": {"region": "europe-west1"}}), json!({"spec": {"region": "us-central1"}}), "europe-west1"),
        (json!({"spec": {"engine": "postgres"}}), json!({"spec": {"engine": "mysql"}}), "postgres"),
        (renamed("another"), renamed("orders"), "another"),
    ];
    for (change, undo, word) in changes {
        resource.patch(change).await?;
        assert!(resource.refused("ImmutableField").await?.contains(word));
        resource.patch(undo).await?;
        resource.settled().await?;
    }
    lab.edit(GCP_PROVIDER, json!({"projectID": "another-project"})).await?;
    assert!(resource.refused("ImmutableField").await?.contains("another-project"));
    assert_eq!((lab.cloud_writes(), lab.google.sql().names()), (1, vec!["orders".to_owned()]));
    Ok(())
}

#[tokio::test]
async fn ready_and_synced_vary_independently_and_an_unknown_state_is_not_ready() -> Result<()> {
    let lab = Lab::shared().await?;
    let database = lab.database("db").await?;
    let outage = lab.google.front.inject(Match::action(GET), ALWAYS, Fault::error(503, "Back soon."));
    database.claim.refused("CloudFailed").await?;
    assert!(has_condition(&database.claim.get().await?, "Ready", true));

    lab.google.sql().alter(&database.instance, |it| it["state"] = "SQL_INSTANCE_STATE_UNSPECIFIED".into())?;
    outage.lift();
    assert!(database.claim.condition("Ready", false, "Unavailable").await?.contains("UNSPECIFIED"));
    database.claim.condition("Synced", true, "Synced").await?;

    lab.google.sql().alter(&database.instance, |it| it["state"] = "RUNNABLE".into())?;
    database.claim.settled().await?;
    assert_eq!(lab.cloud_writes(), 1);
    Ok(())
}

#[tokio::test]
async fn an_update_that_changes_nothing_is_reported() -> Result<()> {
    let lab = Lab::shared().await?;
    let resource = lab.resource("orders", json!({"spec": {"tier": SMALL}})).await?;
    resource.settled().await?;
    let done = Answer::json(200, &json!({"name": "ignored", "status": "DONE"}));
    let deaf = lab.google.front.inject(Match::action(PATCH), ALWAYS, Fault::Answer(done));
    resource.patch(json!({"spec": {"tier": LARGE}})).await?;
    assert!(resource.refused("UpdateIneffective").await?.contains("tier"));

    deaf.lift();
    becomes("its tier", json!(LARGE), async || Ok(lab.setting("orders", "tier"))).await?;
    resource.settled().await.map(drop)
}

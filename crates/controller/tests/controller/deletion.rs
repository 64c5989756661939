//! Nothing is left in the cloud by accident, and nothing that a deletion needs goes before it.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use sluice_testbed::cloud::{ALWAYS, Fault, Match};

use crate::support::kinds::{CLASS, GCP_PROVIDER, MYSQL, SECRET};
use crate::support::lab::{DELETE, GET, INSERT, Lab, OPERATION};

#[tokio::test]
async fn the_finalizer_stays_until_the_cloud_says_not_found() -> Result<()> {
    let lab = Lab::shared().await?;
    let (database, front) = (lab.database("db").await?, &lab.google.front);
    lab.google.set_delay(Duration::from_secs(3600));
    database.claim.delete().await?;
    database.claim.gone().await?;
    lab.more(2, Match::action(OPERATION)).await?;
    lab.google.forget_operations();
    lab.looked_at(&database.instance).await?;
    database.resource.condition("Ready", false, "Deleting").await?;

    let forbidden = front.inject(Match::action(GET), ALWAYS, Fault::error(403, "Not you."));
    database.resource.refused("CloudRefused").await?;
    lab.google.finish_operations();
    let unanswered = front.inject(Match::action(GET), ALWAYS, Fault::LoseResponse);
    forbidden.lift();
    database.resource.refused("CloudFailed").await?;

    unanswered.lift();
    database.resource.gone().await?;
    assert_eq!((lab.calls(DELETE), lab.google.final_backups()), (1, vec![database.instance]));
    assert!(!database.secret.exists().await? && !lab.own_secret(&database.resource).exists().await?);
    Ok(())
}

#[tokio::test]
async fn a_resource_that_is_deleted_while_the_cloud_does_not_show_it_yet_is_not_left_behind() -> Result<()> {
    let lab = Lab::private().await?;
    let _controller = lab.controller(&["--poll-interval=1h"]).await?;
    let hold = lab.google.front.hold_response(Match::action(INSERT));
    let resource = lab.resource("orders", json!({})).await?;
    hold.reached().await?;
    resource.delete().await?;
    let hidden = lab.google.front.inject(Match::action(GET), 3, Fault::NotFound);
    hold.release();
    resource.gone().await?;
    assert_eq!((hidden.hits(), lab.google.sql().names().len()), (3, 0));
    Ok(())
}

#[tokio::test]
async fn what_never_reached_the_cloud_is_deleted_even_with_bad_credentials() -> Result<()> {
    let lab = Lab::shared().await?;
    lab.google.front.inject(Match::action(INSERT), ALWAYS, Fault::error(403, "Not you."));
    let refused = lab.resource("refused", json!({})).await?;
    refused.refused("CloudRefused").await?;

    lab.set_credentials(&lab.google.revoked_credentials()).await?;
    lab.object(GCP_PROVIDER, &lab.name).condition("Ready", false, "CloudRefused").await?;
    let database = lab.database_of(lab.claim(MYSQL, "db", json!({})).await?).await?;
    database.claim.refused("CloudRefused").await?;

    database.claim.delete().await?;
    refused.delete().await?;
    for object in [&database.claim, &database.resource, &refused, &lab.own_secret(&refused)] {
        object.gone().await?;
    }
    Ok(())
}

#[tokio::test]
async fn retain_is_the_default_and_makes_no_delete_call() -> Result<()> {
    let lab = Lab::shared().await?;
    lab.edit(CLASS, json!({"reclaimPolicy": null})).await?;
    lab.classes_seen().await?;
    let database = lab.database("db").await?;
    database.claim.delete().await?;
    database.claim.gone().await?;
    database.resource.event("Released").await?;
    assert!(!database.secret.exists().await?);
    lab.working_password(&lab.own_secret(&database.resource), &database.instance).await?;

    database.resource.delete().await?;
    database.resource.gone().await?;
    assert_eq!((lab.calls(DELETE), lab.google.sql().names()), (0, vec![database.instance]));
    Ok(())
}

#[tokio::test]
async fn a_claim_whose_finalizer_is_stripped_still_releases_its_resource() -> Result<()> {
    let lab = Lab::private().await?;
    let controller = lab.controller(&[]).await?;
    let (gone, replaced) = (lab.database("gone").await?, lab.database("replaced").await?);
    drop(controller);
    for database in [&gone, &replaced] {
        database.claim.patch(json!({"metadata": {"finalizers": null}})).await?;
        database.claim.delete().await?;
    }
    let successor = lab.claim(MYSQL, "replaced", json!({})).await?;

    let _controller = lab.controller(&[]).await?;
    for object in [&gone.resource, &gone.secret, &replaced.resource] {
        object.gone().await?;
    }
    successor.settled().await?;
    let successor = lab.database_of(successor).await?;
    assert_eq!(lab.google.sql().names(), [successor.instance.as_str()]);
    lab.working_password(&successor.secret, &successor.instance).await?;

    successor.claim.patch(json!({"metadata": {"finalizers": null}})).await?;
    successor.claim.until("have its finalizer back", |it| it["metadata"]["finalizers"].is_array()).await.map(drop)
}

#[tokio::test]
async fn a_provider_and_its_credentials_outlive_their_users_when_all_is_deleted_at_once() -> Result<()> {
    let lab = Lab::shared().await?;
    let database = lab.database("db").await?;
    let (provider, credentials) = (lab.object(GCP_PROVIDER, &lab.name), lab.object(SECRET, &lab.name));
    provider.settled().await?;
    let hold = lab.google.front.hold(Match::action(DELETE));

    // What the namespace controller would do, in the worst order.
    provider.delete().await?;
    for path in [format!("/api/v1/namespaces/{}", lab.name), SECRET.path(&lab.name), MYSQL.path(&lab.name)] {
        lab.admin.request("DELETE", &path).send().await?.success()?;
    }
    hold.reached().await?;
    provider.refused("InUse").await?;
    assert!(credentials.exists().await?);

    hold.release();
    for object in [&database.claim, &database.secret, &database.resource, &provider, &credentials] {
        object.gone().await?;
    }
    assert!(lab.google.sql().names().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_provider_that_is_removed_by_force_is_named_and_lets_go_of_its_secret() -> Result<()> {
    let lab = Lab::shared().await?;
    let (database, provider) = (lab.database("db").await?, lab.object(GCP_PROVIDER, &lab.name));
    provider.delete().await?;
    provider.patch(json!({"metadata": {"finalizers": null}})).await?;
    database.claim.refused("ProviderMissing").await?;
    lab.object(SECRET, &lab.name).until("lose its finalizer", |it| it["metadata"]["finalizers"].is_null()).await?;

    database.claim.delete().await?;
    database.resource.condition("Ready", false, "Deleting").await?;
    assert!(database.resource.refused("ProviderMissing").await?.contains(&lab.name));

    lab.create(GCP_PROVIDER, &lab.name, lab.google.provider_spec(&lab.name, &lab.name)).await?;
    database.resource.gone().await?;
    assert!(lab.google.sql().names().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_delete_that_is_withdrawn_before_it_is_sent_stays_unsent() -> Result<()> {
    let lab = Lab::shared().await?;
    let resource = lab.resource("orders", json!({})).await?;
    resource.settled().await?;
    resource.annotate("paused", Some("true")).await?;
    resource.refused("Paused").await?;
    resource.delete().await?;
    let hold = lab.google.front.hold(Match::action(GET));
    resource.annotate("paused", None).await?;
    hold.reached().await?;
    resource.patch(json!({"spec": {"reclaimPolicy": "Retain"}})).await?;
    // The controller has seen that edit once it has seen a later one of the same kind.
    let later = lab.resource("later", json!({})).await?;
    later.until("its finalizer", |it| it["metadata"]["finalizers"].is_array()).await?;
    hold.release();
    resource.gone().await?;
    assert_eq!(lab.calls(DELETE), 0);
    Ok(())
}

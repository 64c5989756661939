//! A backup, restored into a cluster that knows nothing of it: new UIDs, no status, and any order.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::support::kinds::{CLASS, GCP_PROVIDER, MYSQL, SECRET};
use crate::support::lab::{Database, Lab};
use crate::support::{Object, merged};

/// Long enough that a slow machine does not outlast the wait for a Secret.
const FLAGS: &[&str] = &["--poll-interval=1h"];

/// Saves the objects as a backup tool does, and removes them with no controller there to notice.
async fn take_out(objects: &[&Object]) -> Result<Vec<Value>> {
    let mut backup = Vec::new();
    for object in objects {
        let lost = json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null});
        backup.push(merged(object.get().await?, json!({"metadata": lost, "status": null})));
        object.patch(json!({"metadata": {"finalizers": null}})).await?;
        object.delete().await?;
    }
    Ok(backup)
}

#[tokio::test]
async fn a_restore_rebinds_with_the_same_password_and_no_cloud_write_in_any_order() -> Result<()> {
    let lab = Lab::private().await?;
    let mut controller = lab.controller(FLAGS).await?;
    let Database { claim, resource, secret, instance } = lab.database("db").await?;
    let (details, own) = (secret.data().await?, lab.own_secret(&resource));
    let [credentials, provider, class] = [SECRET, GCP_PROVIDER, CLASS].map(|kind| lab.object(kind, &lab.name));
    let orders = [
        (false, [&claim, &resource, &secret, &own, &class, &provider, &credentials]),
        (true, [&credentials, &own, &secret, &provider, &class, &resource, &claim]),
        (true, [&credentials, &provider, &class, &claim, &resource, &own, &secret]),
        (true, [&claim, &secret, &resource, &own, &provider, &class, &credentials]),
        (true, [&credentials, &provider, &resource, &secret, &own, &class, &claim]),
    ];
    for (round, (is_running, order)) in orders.into_iter().enumerate() {
        provider.settled().await?;
        controller.end_by("KILL").await?;
        let backup = take_out(&order).await?;
        if is_running {
            controller = lab.controller(FLAGS).await?;
        }
        for (object, saved) in order.into_iter().zip(backup) {
            let reply = object.try_create(saved).await?;
            // The controller may have been quicker with the tenant's copy.
            ensure!(reply.status == 201 || object.path() == secret.path(), "round {round}: {}", reply.text());
            if is_running && ![SECRET, CLASS].contains(&object.kind) {
                object.until("be looked at", |it| it["status"]["conditions"].is_array()).await?;
            }
        }
        if !is_running {
            controller = lab.controller(FLAGS).await?;
        }
        let uid = claim.settled().await?["metadata"]["uid"].take();
        assert_eq!(resource.settled().await?["spec"]["claimRef"]["uid"], uid, "round {round}");
        assert!(secret.data().await? == details, "round {round}");
        assert_eq!((lab.cloud_writes(), lab.google.sql().names()), (1, vec![instance.clone()]), "round {round}");
    }
    claim.delete().await?;
    resource.gone().await?;
    assert!(lab.google.sql().names().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_restore_without_secrets_ends_with_a_new_password_and_revives_no_released_resource() -> Result<()> {
    let lab = Lab::private().await?;
    lab.edit(CLASS, json!({"reclaimPolicy": "Retain"})).await?;
    let controller = lab.controller(&[]).await?;
    let (kept, released) = (lab.database("kept").await?, lab.database("released").await?);
    released.claim.delete().await?;
    released.claim.gone().await?;
    drop(controller);

    let objects = [&kept.claim, &kept.resource, &released.resource];
    take_out(&[&kept.secret, &lab.own_secret(&kept.resource)]).await?;
    for (object, saved) in objects.into_iter().zip(take_out(&objects).await?) {
        object.create(saved).await?;
    }
    let _controller = lab.controller(&[]).await?;
    let heir = lab.claim(MYSQL, "released", json!({"resourceRef": {"name": released.resource.name}})).await?;
    heir.refused("ResourceReleased").await?;
    kept.claim.settled().await?;
    lab.working_password(&kept.secret, &kept.instance).await?;
    assert_eq!(lab.google.sql().names().len(), 2);
    Ok(())
}

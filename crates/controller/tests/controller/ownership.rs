//! What the controller did not make, it leaves alone until it is told otherwise.

use anyhow::Result;
use serde_json::{Value, json};
use sluice_testbed::cloud::{ALWAYS, Fault, Match};

use crate::support::lab::{DELETE, INSERT, Lab};

fn marked(annotation: &str) -> Value {
    json!({"metadata": {"annotations": {format!("sluice.dev/{annotation}"): "true"}}})
}

#[tokio::test]
async fn a_foreign_resource_of_the_same_name_is_neither_changed_nor_deleted() -> Result<()> {
    let lab = Lab::shared().await?;
    lab.google.sql().plant("theirs")?;
    let before = lab.google.sql().get("theirs");
    let resource = lab.resource("theirs", json!({"spec": {"tier": "db-custom-2-7680"}})).await?;
    assert!(resource.refused("NotOwned").await?.contains("sluice.dev/import"));
    assert!(!lab.own_secret(&resource).exists().await?);

    resource.delete().await?;
    resource.gone().await?;
    assert_eq!((lab.cloud_writes(), lab.google.sql().get("theirs")), (0, before));
    Ok(())
}

#[tokio::test]
async fn a_second_object_does_not_take_the_first_ones_resource() -> Result<()> {
    let lab = Lab::shared().await?;
    let database = lab.database("db").await?;
    let second = lab.resource(&database.instance, json!({})).await?;
    second.refused("NotOwned").await?;
    second.delete().await?;
    second.gone().await?;
    assert_eq!(lab.cloud_writes(), 1);
    Ok(())
}

#[tokio::test]
async fn an_import_takes_a_resource_over_with_a_password_that_works() -> Result<()> {
    let lab = Lab::shared().await?;
    let resource = lab.resource("theirs", marked("import")).await?;
    resource.refused("NotFound").await?;
    lab.google.sql().plant("theirs")?;
    resource.settled().await?;
    lab.working_password(&lab.own_secret(&resource), "theirs").await?;

    resource.delete().await?;
    resource.gone().await?;
    assert_eq!((lab.calls(INSERT), lab.calls(DELETE), lab.google.sql().names().len()), (0, 1, 0));
    Ok(())
}

#[tokio::test]
async fn the_password_of_a_create_that_was_refused_is_not_passed_off_as_a_foreign_resources() -> Result<()> {
    for annotation in ["import", "observe-only"] {
        let lab = Lab::shared().await?;
        lab.google.front.inject(Match::action(INSERT), ALWAYS, Fault::error(403, "Not you."));
        let resource = lab.resource("theirs", json!({})).await?;
        resource.refused("CloudRefused").await?;
        lab.google.sql().plant("theirs")?;
        resource.annotate(annotation, Some("true")).await?;
        resource.settled().await?;
        let password = lab.own_secret(&resource).data().await?.remove("password");
        assert!(password == lab.google.root_password("theirs"), "{annotation}");
    }
    Ok(())
}

#[tokio::test]
async fn observe_only_reports_a_resource_and_never_writes() -> Result<()> {
    let lab = Lab::shared().await?;
    let mut more = marked("observe-only");
    more["spec"] = json!({"tier": "db-custom-2-7680"});
    let resource = lab.resource("theirs", more).await?;
    resource.refused("NotFound").await?;

    lab.google.sql().plant("theirs")?;
    assert_eq!(resource.settled().await?["status"]["atProvider"]["tier"], "db-custom-1-3840");
    let details = lab.own_secret(&resource).data().await?;
    assert!(details.contains_key("endpoint") && !details.contains_key("password"));

    resource.delete().await?;
    resource.gone().await?;
    assert_eq!((lab.cloud_writes(), lab.google.sql().names().len()), (0, 1));
    Ok(())
}

#[tokio::test]
async fn a_paused_resource_gets_no_cloud_call_even_when_it_is_deleted() -> Result<()> {
    let lab = Lab::shared().await?;
    let (resource, _witness) = (lab.resource("paused", json!({})).await?, lab.resource("witness", json!({})).await?);
    resource.settled().await?;
    resource.annotate("paused", Some("true")).await?;
    resource.refused("Paused").await?;
    resource.condition("Ready", true, "Available").await?;

    let calls = || lab.google.front.count(Match::any().about("instances/paused"));
    let before = calls();
    resource.patch(json!({"spec": {"tier": "db-custom-2-7680"}})).await?;
    resource.delete().await?;
    lab.looked_at("witness").await?;
    assert_eq!(calls(), before);

    resource.annotate("paused", None).await?;
    resource.gone().await?;
    assert_eq!(lab.google.sql().names(), ["witness"]);
    Ok(())
}

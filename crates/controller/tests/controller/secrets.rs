//! A claim's Secret is a copy that is kept right, and its password is nowhere else.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use sluice_testbed::cloud::{ALWAYS, Fault, Match};

use crate::support::kinds::{MYSQL, SECRET};
use crate::support::lab::{GET, INSERT, Lab, SET_PASSWORD};
use crate::support::{decoded, shared_controller, text};

#[tokio::test]
async fn an_edited_secret_changes_nothing_but_itself_and_is_restored() -> Result<()> {
    let lab = Lab::shared().await?;
    let database = lab.database("db").await?;
    let (secret, own) = (&database.secret, lab.own_secret(&database.resource));
    let (original, source) = (secret.data().await?, own.get().await?);
    let is_restored = |it: &Value| {
        decoded(it).is_ok_and(|data| data == original)
            && it["metadata"]["labels"]["sluice.dev/claim-kind"] == "MySQLInstance"
            && it["metadata"]["annotations"]["sluice.dev/claim"] == "db"
    };
    let edits = [
        json!({"stringData": {"password": "mine", "kubeconfig": "mine"}, "data": {"endpoint": null}}),
        json!({"stringData": {"password": "mine"}, "metadata": {"labels": null}}),
        json!({"stringData": {"password": "mine"}, "metadata": {"annotations": {"sluice.dev/claim": "another"}}}),
        json!({"stringData": {"password": "mine"}, "immutable": true}),
        json!({"stringData": {"password": "mine"}, "metadata": {"labels": {"team": "shop"}}}),
    ];
    for edit in edits {
        secret.patch(edit.clone()).await?;
        secret.until(&format!("be restored after {edit}"), is_restored).await?;
        let version = secret.get().await?["metadata"]["resourceVersion"].take();
        database.claim.until("record it", |it| it["status"]["secret"]["resourceVersion"] == version).await?;
    }
    assert_eq!(secret.get().await?["metadata"]["labels"]["team"], "shop");
    secret.delete().await?;
    secret.until("come back", is_restored).await?;
    assert!(own.get().await? == source && lab.cloud_writes() == 1);
    Ok(())
}

#[tokio::test]
async fn someone_elses_secret_of_the_same_name_is_refused_and_left_alone() -> Result<()> {
    let lab = Lab::shared().await?;
    let theirs = lab.object(SECRET, "db").create(json!({"stringData": {"password": "theirs"}})).await?;
    let before = theirs.get().await?;
    let claim = lab.claim(MYSQL, "db", json!({})).await?;
    assert!(claim.refused("SecretConflict").await?.contains("secretName"));
    claim.condition("Ready", false, "NoSecret").await?;

    for name in ["first", "second"] {
        claim.patch(json!({"spec": {"secretName": name}})).await?;
        claim.settled().await?;
        assert!(lab.object(SECRET, name).exists().await?);
    }
    assert!(!lab.object(SECRET, "first").exists().await?);

    claim.patch(json!({"spec": {"secretName": "db"}})).await?;
    claim.refused("SecretConflict").await?;
    claim.delete().await?;
    claim.gone().await?;
    assert_eq!(theirs.get().await?, before);
    Ok(())
}

#[tokio::test]
async fn two_claims_never_fight_over_one_secret() -> Result<()> {
    let lab = Lab::shared().await?;
    let first = lab.database("db").await?;
    let second = lab.database_of(lab.claim(MYSQL, "second", json!({"secretName": "db"})).await?).await?;
    second.claim.refused("SecretConflict").await?;
    lab.working_password(&first.secret, &first.instance).await?;

    first.secret.annotate("claim", Some("second")).await?;
    first.claim.refused("SecretConflict").await?;
    second.claim.settled().await?;
    let before = first.secret.get().await?;
    lab.looked_at(&second.instance).await?;
    assert!(first.secret.get().await? == before);
    lab.working_password(&first.secret, &second.instance).await.map(drop)
}

#[tokio::test]
async fn the_controllers_own_secret_comes_back_with_a_new_password_only_if_the_old_one_is_lost() -> Result<()> {
    let lab = Lab::private().await?;
    let controller = lab.controller(&[]).await?;
    let database = lab.database("db").await?;
    let (own, original) = (lab.own_secret(&database.resource), database.secret.data().await?);
    own.delete().await?;
    assert!(own.data().await? == original && lab.calls(SET_PASSWORD) == 0);

    drop(controller);
    own.delete().await?;
    database.secret.delete().await?;
    let controller = lab.controller(&[]).await?;
    let password = lab.working_password(&database.secret, &database.instance).await?;
    database.claim.settled().await?;
    assert!(password != original["password"] && database.secret.data().await?.keys().eq(original.keys()));
    assert!(!controller.process.stderr().contains(&password));

    // The stand-in refuses a MySQL user without a host, as Cloud SQL does.
    let resets = lab.google.front.calls(Match::action(SET_PASSWORD));
    assert_eq!(
        Vec::from_iter(resets.iter().map(|call| (call.parameter("host"), call.status))),
        [(Some("%".into()), Some(200))]
    );
    Ok(())
}

#[tokio::test]
async fn a_refused_password_is_reported_and_not_handed_over() -> Result<()> {
    let lab = Lab::shared().await?;
    let database = lab.database("db").await?;
    let old = lab.working_password(&database.secret, &database.instance).await?;
    let refusal =
        lab.google.front.inject(Match::action(SET_PASSWORD), ALWAYS, Fault::error(400, "Missing parameter: host."));
    lab.own_secret(&database.resource).patch(json!({"data": {"password": null}})).await?;
    assert!(database.claim.refused("CloudRefused").await?.contains("Missing parameter: host."));
    assert!(database.secret.data().await?["password"] == old);

    lab.google.fail_next_operation("The instance was restarting.");
    refusal.lift();
    database.claim.settled().await?;
    assert!(lab.working_password(&database.secret, &database.instance).await? != old);
    Ok(())
}

#[tokio::test]
async fn a_password_is_set_again_if_the_cloud_forgets_the_operation() -> Result<()> {
    let lab = Lab::shared().await?;
    let database = lab.database("db").await?;
    let old = lab.working_password(&database.secret, &database.instance).await?;
    lab.google.set_delay(Duration::from_secs(3600));
    lab.google.fail_next_operation("The instance was restarting.");
    lab.own_secret(&database.resource).patch(json!({"data": {"password": null}})).await?;
    database.resource.until("wait for the cloud", |it| it["status"]["operation"].is_string()).await?;

    lab.google.set_delay(Duration::ZERO);
    lab.google.forget_operations();
    lab.google.finish_operations();
    database.resource.settled().await?;
    assert!(lab.working_password(&database.secret, &database.instance).await? != old);
    Ok(())
}

#[tokio::test]
async fn a_clouds_error_shows_in_synced_an_event_and_the_log_but_never_with_the_password() -> Result<()> {
    let lab = Lab::shared().await?;
    let database = lab.database("db").await?;
    let password = text(&lab.google.front.calls(Match::action(INSERT))[0].json()["rootPassword"]).to_owned();
    let message = format!("Cannot parse {password} for {}.", lab.name);
    lab.google.front.inject(Match::action(GET), ALWAYS, Fault::error(400, &message));

    let (shown, controller) = (message.replace(&password, "[hidden]"), shared_controller().await?);
    for object in [&database.resource, &database.claim] {
        assert!(object.refused("CloudRefused").await?.contains(&shown));
        assert!(object.event("CloudRefused").await?.contains(&shown));
        assert!(!json!([object.get().await?, object.events().await?]).to_string().contains(&password));
    }
    controller.log_where("problem", |entry| text(&entry["note"]).contains(&shown)).await?;
    assert!(!controller.process.stderr().contains(&password));
    Ok(())
}

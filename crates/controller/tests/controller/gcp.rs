//! What is particular to Google Cloud. What all kinds share is in [`crate::contract`].

mod buckets;
mod fields;
mod provider;

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use sluice_testbed::cloud::{ALWAYS, Answer, Fault, Google, Match};
use sluice_testbed::{becomes, eventually};

use crate::contract::{Bound, Subject, google, is_polled, shows};
use crate::support::Scene;
use crate::support::kinds::{CLOUD_SQL, MYSQL};

const NEVER: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn the_stand_in_refuses_what_the_discovery_documents_do_not_allow() -> Result<()> {
    let google = Google::start()?;
    let project = format!("/v1/projects/{}", google.project_id());
    let (instances, caches) = (format!("{project}/instances"), format!("{project}/locations/here/instances"));
    let cases = [
        (&instances, json!({"settings": {"teir": "db-g1-small"}}), "settings: there is no field teir"),
        (&instances, json!({"settings": {"dataDiskSizeGb": 10}}), "dataDiskSizeGb: it is not of the type string"),
        (&instances, json!({"databaseVersion": "MYSQL_8"}), "is not one of its values"),
        (&format!("{instances}?force=true"), json!({}), "there is no parameter force"),
        (&format!("{project}/databases"), json!({}), "there is no such method"),
        (&caches, json!({"host": "here"}), "host: it is output only"),
        (&"/storage/v1/b".to_owned(), json!({"name": "it"}), "the parameter project is missing"),
    ];
    for (target, body, complaint) in cases {
        assert!(google.console("POST", target, Some(body)).await.is_err());
        let violations = google.take_violations();
        assert!(matches!(&violations[..], [only] if only.contains(complaint)), "{violations:?}");
    }

    google.sql().plant("it")?;
    google.sql().alter("it", |it| it["colour"] = "red".into())?;
    assert!(google.console("GET", &format!("{instances}/it"), None).await.is_err());
    assert!(google.take_violations()[0].contains("the response: there is no field colour"));
    Ok(())
}

#[tokio::test]
async fn the_stand_in_wants_a_host_for_a_mysql_password() -> Result<()> {
    let it = google::mysql()?;
    it.plant("it").await?;
    let (target, body) = (format!("{}/it/users?name=root", it.collection()), json!({"password": "new"}));
    let refusal = it.google.console("PUT", &target, Some(body.clone())).await.expect_err("it has no host");
    assert!(refusal.to_string().contains("needs a host"), "{refusal}");
    it.google.console("PUT", &format!("{target}&host=%25"), Some(body)).await?;
    assert_eq!(it.google.root_password("it").as_deref(), Some("new"));
    Ok(())
}

#[tokio::test]
async fn a_database_leaves_a_final_backup_unless_its_spec_says_not() -> Result<()> {
    let (it, scene) = (google::mysql()?, Scene::shared().await?);
    let (kept, dropped) = (Bound::new(&scene, &it, json!({})).await?, Bound::another(&scene, &it, "other").await?);
    dropped.resource.patch(json!({"spec": {"finalBackup": false}})).await?;
    for bound in [&kept, &dropped] {
        bound.claim.delete().await?;
        bound.resource.gone().await?;
    }
    assert_eq!(it.google.final_backups(), [kept.name]);
    Ok(())
}

#[tokio::test]
async fn a_protected_database_goes_only_once_its_spec_lifts_the_protection() -> Result<()> {
    let (it, scene) = (google::postgres()?, Scene::shared().await?);
    let bound = Bound::new(&scene, &it, json!({"parameters": {"deletionProtection": true}})).await?;
    bound.claim.delete().await?;
    bound.resource.complains("protected from deletion").await?;
    bound.resource.patch(json!({"spec": {"deletionProtection": false}})).await?;
    bound.resource.gone().await?;
    assert!(it.google.sql().names().is_empty());
    Ok(())
}

#[tokio::test]
async fn an_update_waits_without_complaint_for_somebody_elses_operation() -> Result<()> {
    let (it, scene) = (google::mysql()?, Scene::shared().await?);
    let bound = Bound::new(&scene, &it, json!({})).await?;
    it.google.set_delay(NEVER);
    let theirs = json!({"settings": {"userLabels": {"theirs": "yes"}}});
    it.google.console("PATCH", &format!("{}/{}", it.collection(), bound.name), Some(theirs)).await?;
    it.google.set_delay(Duration::ZERO);
    let patches = it.front().inject(Match::action("sql.instances.patch"), ALWAYS, Fault::after(|_| ()));
    bound.resource.patch(json!({"spec": {"labels": {"ours": "yes"}}})).await?;
    patches.hit(2).await?;
    assert_eq!(it.front().calls(Match::action("sql.instances.patch"))[0].status, Some(409));

    it.google.finish_operations();
    for label in ["/settings/userLabels/ours", "/settings/userLabels/theirs"] {
        shows(&it, &bound.name, label, &json!("yes")).await?;
    }
    assert!(bound.resource.events().await?.iter().all(|event| event["type"] == "Normal"));
    Ok(())
}

#[tokio::test]
async fn a_failed_operation_is_reported_and_a_vanished_one_is_not_waited_for() -> Result<()> {
    for it in [google::mysql()?, google::gke().await?] {
        let scene = Scene::shared().await?;
        it.google.fail_next_operation("the zone is full");
        it.google.set_delay(NEVER);
        it.provider(&scene).await?;
        scene.class(&scene.name, it.row().managed, json!({})).await?;
        let claim = scene.claim(it.row().claim, "it", json!({})).await?;
        let resource = scene.resource_of(&claim, it.row().managed).await?;
        let first =
            resource.until("wait", |it| it["status"]["operation"].is_string()).await?["status"]["operation"].take();
        it.google.finish_operations();
        resource.complains("the zone is full").await?;

        let is_second = |operation: &Value| operation.is_string() && *operation != first;
        resource.until("try again", |it| is_second(&it["status"]["operation"])).await?;
        it.google.forget_operations();
        resource.until("look again", |it| it["status"]["state"].is_string()).await?;
        it.google.finish_operations();
        claim.settled().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_stopped_database_is_not_ready() -> Result<()> {
    let (it, scene) = (google::mysql()?, Scene::shared().await?);
    let bound = Bound::new(&scene, &it, json!({})).await?;
    it.google.sql().alter(&bound.name, |it| it["settings"]["activationPolicy"] = "NEVER".into())?;
    assert!(bound.resource.condition("Ready", false, "Unavailable").await?.contains("STOPPED"));
    Ok(())
}

#[tokio::test]
async fn a_degraded_cluster_is_not_ready_and_still_gets_a_new_token() -> Result<()> {
    let (it, scene) = (google::gke().await?, Scene::shared().await?);
    let bound = Bound::new(&scene, &it, json!({})).await?;
    it.google.gke().alter(&bound.name, |it| it["status"] = "DEGRADED".into())?;
    bound.resource.condition("Ready", false, "Unavailable").await?;
    let own = scene.own_secret(&bound.resource);
    own.patch(json!({"stringData": {"kubeconfig": "{}"}})).await?;
    eventually("a kubeconfig that works", async || it.admits(&bound.name, &own.data().await?).await).await?;
    is_polled(&it).await?;
    bound.resource.condition("Ready", false, "Unavailable").await.map(drop)
}

#[tokio::test]
async fn a_databases_secret_gets_its_authority() -> Result<()> {
    let (it, scene) = (google::mysql()?, Scene::shared().await?);
    let bound = Bound::new(&scene, &it, json!({})).await?;
    let pem = scene.cluster.endpoint.ca_pem.clone();
    it.google.sql().alter(&bound.name, |it| it["serverCaCert"] = json!({"cert": pem}))?;
    becomes("ca.crt", Some(pem), async || Ok(bound.secret(&scene).await?.remove("ca.crt"))).await
}

#[tokio::test]
async fn an_answer_that_is_not_googles_is_no_proof_of_absence_and_is_not_followed() -> Result<()> {
    let (it, elsewhere, scene) = (google::mysql()?, Google::start()?, Scene::shared().await?);
    let bound = Bound::new(&scene, &it, json!({})).await?;
    let answers = [
        (Answer::text(404, "<h1>No such page</h1>"), "404"),
        (Answer::text(200, "<h1>Please sign in</h1>"), "not JSON"),
        (Answer::text(200, ""), "empty"),
        (Answer::text(307, "").header("location", &elsewhere.front.url()), "307"),
    ];
    for (answer, words) in answers {
        let fault = it.front().inject(Match::action("sql.instances.get"), ALWAYS, Fault::Answer(answer));
        bound.resource.complains(words).await?;
        fault.lift();
        bound.resource.settled().await?;
    }
    is_polled(&it).await?;
    assert_eq!((it.front().count(Match::writes()), elsewhere.front.count(Match::any())), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_403_that_means_too_fast_pauses_the_account() -> Result<()> {
    let (it, scene, create) = (google::mysql()?, Scene::shared().await?, Match::action("sql.instances.insert"));
    let error =
        json!({"error": {"code": 403, "message": "Slow down.", "errors": [{"reason": "userRateLimitExceeded"}]}});
    it.front().inject(create.clone(), 1, Fault::Answer(Answer::json(403, &error).header("retry-after", "3")));
    it.provider(&scene).await?;
    scene.class(&scene.name, CLOUD_SQL, json!({})).await?;
    scene.claim(MYSQL, "it", json!({})).await?.settled().await?;
    let calls = it.front().calls(create);
    assert!(calls[1].at - calls[0].at >= Duration::from_secs(3));
    Ok(())
}

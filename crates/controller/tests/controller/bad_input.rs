//! Each mistake is refused by the schema or shown with its cause, clears once mended, and stalls nobody else.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sluice_testbed::cloud::{ALWAYS, Fault, Match};
use sluice_testbed::eventually;

use crate::support::kinds::{BUCKET, CLASS, CLOUD_SQL, GCP_PROVIDER, MYSQL, SECRET};
use crate::support::lab::Lab;
use crate::support::{Object, Scene, merged};

/// Waits until `kubectl describe` shows the cause both in a condition and in an event.
async fn describes(scene: &Scene, object: &Object, reason: &str, cause: &str) -> Result<()> {
    object.until(&format!("mention {cause}"), |it| it["status"].to_string().contains(cause)).await?;
    object.refused(reason).await?;
    let (kubectl, kind) = (scene.kubectl()?, object.kind);
    let command = format!("describe --namespace {} {}.{} {}", scene.name, kind.plural, kind.group, object.name);
    eventually(&format!("kubectl to show {cause}"), async || {
        let output = kubectl.run(&command).await?;
        let parts = output.split_once("\nEvents:").map(<[&str; 2]>::from).unwrap_or_default();
        ensure!(parts.iter().all(|part| part.contains(reason) && part.contains(cause)), "{output}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_schema_refuses_what_it_can() -> Result<()> {
    let scene = Scene::shared().await?;
    let class = |more| merged(json!({"provisioner": "gcsbuckets.gcp.sluice.dev", "providerRef": {"name": "p"}}), more);
    let provider = |more| merged(json!({"projectID": "some-project", "region": "us-central1"}), more);
    let secret = json!({"namespace": "a", "name": "b", "key": "c"});
    let cases = [
        (MYSQL, json!({"storageGB": 0}), "storageGB"),
        (MYSQL, json!({"storageGB": "ten"}), "storageGB"),
        (MYSQL, json!({"engineVersion": "latest"}), "engineVersion"),
        (MYSQL, json!({"secretName": "../other"}), "secretName"),
        (MYSQL, json!({"classRef": {"name": ""}}), "classRef"),
        (MYSQL, json!({"sharedWith": ["other"]}), "sharedWith"),
        (BUCKET, json!({"storageGB": 10}), "storageGB"),
        (CLASS, class(json!({"provisioner": "GCSBucket"})), "provisioner"),
        (CLASS, class(json!({"providerRef": null})), "providerRef"),
        (CLASS, class(json!({"reclaimPolicy": "Recycle"})), "reclaimPolicy"),
        (GCP_PROVIDER, provider(json!({})), "credentialsSecretRef"),
        (GCP_PROVIDER, provider(json!({"credentialsSecretRef": secret, "endpoint": "127.0.0.1:1"})), "endpoint"),
        (CLOUD_SQL, json!({"providerRef": {"name": "p"}, "engine": "oracle"}), "engine"),
    ];
    for (kind, spec, field) in cases {
        let reply = scene.object(kind, &scene.name).try_create(json!({"spec": spec})).await?;
        assert!([400, 422].contains(&reply.status) && reply.text().contains(field), "{spec}: {}", reply.text());
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_class_or_provider_is_described_and_clears_by_itself() -> Result<()> {
    let lab = Lab::shared().await?;
    let name = format!("{}-late", lab.name);
    let claim = lab.claim(MYSQL, "db", json!({"classRef": {"name": name}})).await?;
    describes(&lab, &claim, "ClassMissing", &format!("ResourceClass {name} does not exist")).await?;
    lab.class(&name, CLOUD_SQL, json!({"providerRef": {"name": name}})).await?;
    describes(&lab, &claim, "ProviderMissing", &format!("Provider {name}")).await?;

    let provider = lab.create(GCP_PROVIDER, &name, lab.google.provider_spec(&lab.name, "late")).await?;
    describes(&lab, &provider, "CredentialsMissing", "/late does not exist").await?;
    describes(&lab, &claim, "ProviderNotReady", "/late does not exist").await?;
    let secret = lab.object(SECRET, "late").create(json!({"stringData": {"key.json": "{}"}})).await?;
    claim.until("name the key", |it| it["status"].to_string().contains("has no key")).await?;

    secret.patch(json!({"stringData": {"credentials": "hunter2"}})).await?;
    assert!(!provider.refused("CloudRefused").await?.contains("hunter2"));
    secret.patch(json!({"stringData": {"credentials": lab.google.credentials()}})).await?;
    provider.settled().await?;
    claim.settled().await.map(drop)
}

#[tokio::test]
async fn an_unknown_or_mistyped_class_parameter_is_described_and_clears_by_itself() -> Result<()> {
    let lab = Lab::shared().await?;
    lab.edit(CLASS, json!({"parameters": {"teir": "db-custom-1-3840"}})).await?;
    lab.classes_seen().await?;
    let claim = lab.claim(MYSQL, "db", json!({})).await?;
    describes(&lab, &claim, "InvalidClass", "teir").await?;
    lab.edit(CLASS, json!({"parameters": {"teir": null, "storageGB": "lots"}})).await?;
    describes(&lab, &claim, "InvalidClass", "storageGB: invalid type").await?;
    lab.edit(CLASS, json!({"parameters": {"storageGB": 20}})).await?;
    claim.settled().await.map(drop)
}

#[tokio::test]
async fn a_clouds_refusal_is_described_and_clears_by_itself() -> Result<()> {
    let lab = Lab::shared().await?;
    lab.edit(CLASS, json!({"parameters": {"tier": "db-typo"}})).await?;
    lab.classes_seen().await?;
    let calls = Match::writes().about("db-typo");
    let fault = Fault::error(400, "There is no such tier.");
    lab.google.front.inject(calls, ALWAYS, fault);
    let database = lab.database_of(lab.claim(MYSQL, "db", json!({})).await?).await?;
    for object in [&database.claim, &database.resource] {
        describes(&lab, object, "CloudRefused", "There is no such tier.").await?;
    }
    database.resource.patch(json!({"spec": {"tier": "db-custom-1-3840"}})).await?;
    database.claim.settled().await?;
    lab.working_password(&database.secret, &database.instance).await.map(drop)
}

/// Deeper than serde_json decodes, and as text since it would not encode it either.
async fn patch_deeply(scene: &Scene, object: &Object, patch: Value) -> Result<()> {
    let deep = format!("{}{{}}{}", r#"{"f:a":"#.repeat(300), "}".repeat(300));
    let request = scene.admin.request("PATCH", &object.path()).header("content-type", "application/merge-patch+json");
    let stored = request.body(patch.to_string().replace(r#""DEEP""#, &deep)).send().await?.success()?.text();
    ensure!(stored.contains(&deep), "the server has not kept it");
    Ok(())
}

#[tokio::test]
async fn objects_too_deep_to_decode_stall_nobody_in_a_watch_or_in_a_list() -> Result<()> {
    let lab = Lab::private().await?;
    let controller = lab.controller(&[]).await?;
    let broken = lab.database("broken").await?;
    let deep_class = lab.class(&format!("{}-deep", lab.name), CLOUD_SQL, json!({})).await?;
    for object in [&broken.claim, &broken.secret] {
        let entry = json!({
            "manager": "deep", "operation": "Update", "apiVersion": object.kind.api_version(),
            "fieldsType": "FieldsV1", "fieldsV1": "DEEP",
        });
        patch_deeply(&lab, object, json!({"metadata": {"managedFields": [entry]}})).await?;
    }
    patch_deeply(&lab, &deep_class, json!({"spec": {"parameters": {"labels": "DEEP"}}})).await?;
    lab.database("during").await?;

    drop(controller);
    let _controller = lab.controller(&[]).await?;
    lab.database("after").await?;
    lab.claim(MYSQL, "deep", json!({"classRef": {"name": deep_class.name}})).await?.refused("InvalidClass").await?;
    let status =
        format!("get --namespace {} mysqlinstance broken --output jsonpath={{.status.conditions[*].status}}", lab.name);
    assert_eq!(lab.kubectl()?.run(&status).await?, "True True");
    deep_class.delete().await?;
    broken.claim.delete().await?;
    broken.resource.gone().await?;
    assert!(!broken.secret.exists().await?);
    Ok(())
}

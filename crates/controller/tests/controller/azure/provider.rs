//! A Provider's credentials and endpoint, and what users see of a mistake.

use anyhow::Result;
use serde_json::json;
use sluice_testbed::cloud::{Azure, Match};

use super::claim;
use crate::contract::{Subject, azure};
use crate::support::kinds::{AZURE_PROVIDER, SECRET};
use crate::support::{Object, Scene, merged, shared_controller};

#[tokio::test]
async fn a_provider_takes_both_files_and_says_what_is_wrong() -> Result<()> {
    let (azure, scene) = (Azure::start()?, Scene::shared().await?);
    let provider = scene.provider(AZURE_PROVIDER, azure.provider_spec(), "hunter2").await?;
    assert!(!provider.complains("not JSON").await?.to_string().contains("hunter2"));
    let (file, secret) = (azure.credentials(), scene.object(SECRET, &scene.name));
    secret.patch(json!({"stringData": {"credentials": "{}"}})).await?;
    provider.complains("they need tenant").await?;
    assert_eq!(azure.front.count(Match::any()), 0);
    let other_form = json!({"tenantId": file["tenant"], "clientId": file["appId"], "clientSecret": file["password"]});
    secret.patch(json!({"stringData": {"credentials": other_form.to_string()}})).await?;
    provider.settled().await?;

    let cases = [
        (json!({"resourceGroup": "nowhere"}), "ResourceGroupNotFound"),
        (json!({"caBundle": scene.cluster.endpoint.ca_pem}), "invalid peer certificate"),
        (json!({"endpoint": format!("http://{}", azure.endpoint.address())}), "must be an https URL"),
    ];
    for (spec, words) in cases {
        provider.patch(json!({"spec": spec})).await?;
        provider.complains(words).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_wrong_credential_an_unknown_location_and_a_taken_name_show_in_describe() -> Result<()> {
    let (it, scene) = (azure::mysql()?, Scene::shared().await?);
    let file = it.azure.credentials();
    let wrong = merged(file.clone(), json!({"password": "wrong-hunter2"})).to_string();
    scene.provider(AZURE_PROVIDER, it.azure.provider_spec(), &wrong).await?;
    let (claim, resource) = claim(&scene, &it, json!({"location": "atlantis"})).await?;
    it.azure.take_name(&resource.annotation("external-name").await?);
    let mut seen = described(&scene, &claim, "AADSTS7000215: The client secret is invalid.").await?;

    scene.object(SECRET, &scene.name).patch(json!({"stringData": {"credentials": file.to_string()}})).await?;
    seen += &described(&scene, &claim, "ServerNameAlreadyExists").await?;
    resource.refused("NameTaken").await?;
    resource.annotate("external-name", Some("free")).await?;
    seen += &described(&scene, &claim, "There is no location 'atlantis'").await?;
    assert!(!seen.contains("Trace ID") && !seen.contains("RequestId"), "{seen}");

    resource.patch(json!({"spec": {"location": "West US 2"}})).await?;
    claim.settled().await?;
    let secret = scene.object(SECRET, "it").data().await?;
    it.admits("free", &secret).await?;
    seen += &format!("{:?}{}", resource.events().await?, shared_controller().await?.process.stderr());
    for secret in ["wrong-hunter2", "dummy-client-secret", "dummy-token", &secret["password"]] {
        assert!(!seen.contains(secret));
    }
    Ok(())
}

async fn described(scene: &Scene, claim: &Object, words: &str) -> Result<String> {
    claim.complains(words).await?;
    let text = scene
        .kubectl()?
        .run(&format!("describe {} {} --namespace {}", claim.kind.plural, claim.name, scene.name))
        .await?;
    assert!(text.contains(words), "{text}");
    Ok(text)
}

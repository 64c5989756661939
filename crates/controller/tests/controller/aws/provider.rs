//! A Provider's credentials, role, region and endpoint.

use anyhow::Result;
use serde_json::json;
use sluice_testbed::Upstream;
use sluice_testbed::cloud::{ALWAYS, Aws, Fault, Match, Moto};

use crate::contract::Subject as _;
use crate::contract::aws;
use crate::support::kinds::{AWS_PROVIDER, BUCKET, MYSQL, POSTGRES, RDS, REDIS, REPLICATION_GROUP, S3, SECRET};
use crate::support::{Scene, merged, shared_controller};

#[tokio::test]
async fn describe_shows_a_wrong_key_an_unknown_region_and_a_taken_name_and_no_secret() -> Result<()> {
    let (it, scene) = (aws::s3()?, Scene::shared().await?);
    it.find("nothing").await?;
    let spec = merged(it.aws.provider_spec(), json!({"region": "atlantis-1"}));
    let provider = scene.provider(AWS_PROVIDER, spec, &Aws::credentials_file("revoked", "hunter2")).await?;
    scene.class(&scene.name, S3, json!({})).await?;
    let claim = scene.claim(BUCKET, "it", json!({})).await?;
    let resource = scene.resource_of(&claim, S3).await?;
    let is_described = async |words: &str| {
        claim.complains(words).await?;
        let (name, kubectl) = (&scene.name, scene.kubectl()?);
        let objects =
            format!("buckets.cloud.sluice.dev/it s3buckets/{} providers.aws.sluice.dev/{name}", resource.name);
        let shown = kubectl.run(&format!("describe --namespace {name} {objects}")).await?;
        assert!(shown.contains(words), "{shown}");
        let shown = shown + &shared_controller().await?.process.stderr();
        assert!(!shown.contains("hunter2") && !shown.contains("not-a-secret"));
        anyhow::Ok(())
    };
    is_described("InvalidClientTokenId").await?;
    scene.object(SECRET, &scene.name).patch(json!({"stringData": {"credentials": it.aws.credentials()}})).await?;
    is_described("region atlantis-1: the cloud answered 403 SignatureDoesNotMatch: Credential should be scoped")
        .await?;

    // Another account's bucket cannot be read, unless it was made between our look and our create.
    let hidden = it.front().inject(Match::action("GetBucketTagging"), ALWAYS, Fault::error(403, "Access Denied"));
    let taken = it.front().inject(Match::action("CreateBucket"), ALWAYS, Fault::error(409, "Choose another name."));
    provider.patch(json!({"spec": {"region": Aws::REGION}})).await?;
    is_described("is taken by another account").await?;
    hidden.lift();
    is_described("BucketAlreadyExists").await?;
    resource.refused("NameTaken").await?;
    taken.lift();
    claim.settled().await.map(drop)
}

#[tokio::test]
async fn with_a_role_its_account_is_the_one_that_is_used() -> Result<()> {
    let (moto, scene) = tokio::try_join!(Moto::start(), Scene::shared())?;
    let role = "arn:aws:iam::210987654321:role/sluice";
    let spec = json!({"region": Aws::REGION, "endpoint": moto.url(), "assumeRoleARN": role, "externalID": "ours"});
    scene.provider(AWS_PROVIDER, spec, &Aws::credentials_file("dummy", "dummy")).await?;
    scene.class(&scene.name, S3, json!({})).await?;
    let claim = scene.claim(BUCKET, "it", json!({})).await?;
    claim.settled().await?;
    let place = scene.resource_of(&claim, S3).await?.get().await?["metadata"]["annotations"].to_string();
    assert!(place.contains("210987654321/eu-west-1/"), "{place}");
    assert_eq!(moto.boto(Aws::REGION).call("s3", "list_buckets", json!({})).await?["Buckets"], json!([]));
    Ok(())
}

#[tokio::test]
async fn a_refused_role_is_named_without_the_id_of_the_request() -> Result<()> {
    let (double, scene) = (Aws::start()?, Scene::shared().await?);
    double.front.inject(
        Match::action("AssumeRole").about("ExternalId=ours"),
        ALWAYS,
        Fault::error(403, "Not trusted."),
    );
    let role = json!({"assumeRoleARN": "arn:aws:iam::210987654321:role/sluice", "externalID": "ours"});
    let provider = scene.provider(AWS_PROVIDER, merged(double.provider_spec(), role), &double.credentials()).await?;
    let message = provider.refused("CloudFailed").await?;
    assert!(message.ends_with("AccessDenied: Not trusted."), "{message}");
    Ok(())
}

#[tokio::test]
async fn an_endpoint_is_trusted_only_under_the_providers_ca_bundle() -> Result<()> {
    let (server, scene) = (Upstream::start().await?, Scene::shared().await?);
    server.route("/aws", |call| std::future::ready(call.respond(418, "")));
    let broken = "-----BEGIN CERTIFICATE-----\nbm9uZQ==\n-----END CERTIFICATE-----\n";
    let spec = json!({"region": Aws::REGION, "endpoint": server.endpoint.url() + "/aws", "caBundle": broken});
    let provider = scene.provider(AWS_PROVIDER, spec, &Aws::credentials_file("dummy", "dummy")).await?;
    provider.complains("caBundle holds no certificate").await?;
    provider.patch(json!({"spec": {"caBundle": scene.cluster.endpoint.ca_pem}})).await?;
    provider.complains("invalid peer certificate").await?;
    provider.patch(json!({"spec": {"caBundle": server.endpoint.ca_pem}})).await?;
    provider.complains("answered 418").await.map(drop)
}

#[tokio::test]
async fn a_database_and_a_cache_bind_on_a_bare_moto_too() -> Result<()> {
    let moto = Moto::start().await?;
    for (claim, managed) in [(MYSQL, RDS), (POSTGRES, RDS), (REDIS, REPLICATION_GROUP)] {
        let (scene, spec) = (Scene::shared().await?, json!({"region": "us-east-1", "endpoint": moto.url()}));
        scene.provider(AWS_PROVIDER, spec, &Aws::credentials_file("dummy", "dummy")).await?;
        scene.class(&scene.name, managed, json!({"parameters": {}})).await?;
        scene.claim(claim, "it", json!({})).await?.settled().await?;
        let secret = scene.object(SECRET, "it").data().await?;
        assert!(["endpoint", "port", "password"].iter().all(|key| secret.contains_key(*key)), "{:?}", secret.keys());
    }
    Ok(())
}

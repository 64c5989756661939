//! What is particular to AWS, beyond the contract.

mod buckets;
mod fields;
mod provider;

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde_json::json;
use sluice_testbed::Credential;
use sluice_testbed::cloud::{ALWAYS, Answer, Fault, Match};

use crate::contract::aws::{self, stand_in};
use crate::contract::{Bound, Subject as _, is_polled};
use crate::support::kinds::WORKLOAD;
use crate::support::{Scene, text};

#[tokio::test]
async fn a_workload_reaches_the_cluster_of_an_eks_claim_which_takes_no_unsigned_token() -> Result<()> {
    let (it, scene, far) = (aws::eks().await?, Scene::shared().await?, stand_in().await?);
    Bound::new(&scene, &it, json!({})).await?;
    let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "it"}, "data": {"on": "eks"}});
    scene.create(WORKLOAD, "shop", json!({"manifests": [manifest]})).await?.settled().await?;
    let path = format!("/api/v1/namespaces/{}/configmaps/it", scene.name);
    assert_eq!(far.admin_client().get(&path).send().await?.success()?.json()?["data"]["on"], "eks");

    let query = "Action=GetCallerIdentity&X-Amz-SignedHeaders=host%3Bx-k8s-aws-id&X-Amz-Signature=0";
    let token = format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(format!("{}/?{query}", it.front().url())));
    assert_eq!(far.endpoint.client(&Credential::Token(token)).get(&path).send().await?.status, 401);
    Ok(())
}

#[tokio::test]
async fn what_is_being_created_is_waited_for_without_a_complaint_or_a_write() -> Result<()> {
    for it in [aws::mysql()?, aws::cache()?, aws::eks().await?] {
        let (scene, row) = (Scene::shared().await?, it.row());
        it.aws.keep_creating(true);
        it.provider(&scene).await?;
        scene.class(&scene.name, row.managed, json!({"parameters": row.required})).await?;
        let claim = scene.claim(row.claim, "it", json!({})).await?;
        let resource = scene.resource_of(&claim, row.managed).await?;
        resource.until("be creating", |it| text(&it["status"]["state"]).eq_ignore_ascii_case("creating")).await?;
        is_polled(&it).await?;
        resource.condition("Ready", false, "Creating").await?;
        assert!(resource.events().await?.iter().all(|event| event["type"] == "Normal"));
        assert_eq!(it.front().count(Match::writes()), 1);
        it.aws.keep_creating(false);
        claim.settled().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_database_leaves_a_snapshot_and_a_bare_404_is_not_its_end() -> Result<()> {
    let (it, scene) = (aws::postgres()?, Scene::shared().await?);
    let bound = Bound::new(&scene, &it, json!({"parameters": {"deletionProtection": true}})).await?;
    let proxy = it.front().inject(Match::action(it.row().observe), ALWAYS, Fault::Answer(Answer::text(404, "")));
    bound.resource.complains("404").await?;
    bound.claim.delete().await?;
    proxy.hit(proxy.hits() + 2).await?;
    proxy.lift();
    bound.resource.complains("DeletionProtection is enabled").await?;
    bound.resource.patch(json!({"spec": {"deletionProtection": false}})).await?;
    bound.resource.gone().await?;
    let deletion = it.front().calls(Match::action(it.row().delete)).pop().expect("it was deleted");
    assert!(
        deletion.body.contains(&format!("SkipFinalSnapshot=false&FinalDBSnapshotIdentifier={}-final-", bound.name))
    );
    Ok(())
}

#[tokio::test]
async fn a_failed_database_keeps_its_automated_backups_unless_its_spec_wants_no_backup() -> Result<()> {
    let (it, scene) = (aws::mysql()?, Scene::shared().await?);
    let (kept, dropped) = (Bound::new(&scene, &it, json!({})).await?, Bound::another(&scene, &it, "other").await?);
    dropped.resource.patch(json!({"spec": {"finalBackup": false}})).await?;
    for (bound, deletes_backups) in [(kept, false), (dropped, true)] {
        it.aws.show_as_failed(&bound.name);
        bound.resource.complains("in the state failed").await?;
        bound.claim.delete().await?;
        bound.resource.gone().await?;
        let deletion = it.front().calls(Match::action(it.row().delete).about(&bound.name)).remove(0).body;
        assert!(deletion.contains("SkipFinalSnapshot=true"), "{deletion}");
        assert!(deletion.contains(&format!("DeleteAutomatedBackups={deletes_backups}")), "{deletion}");
    }
    Ok(())
}

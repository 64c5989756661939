//! A missing CRD, missing permissions and a missing API server.

use anyhow::{Result, ensure};
use sluice_testbed::{Gateway, Link, eventually};

use super::{KINDS, SYNCED, Stage, barrier, barrier_comes_to_say, barrier_says, level, lists_come_to, lists_in};
use crate::support::launch;

const CANNOT_FOLLOW: &str = "cannot follow the cluster's policy, keeping the last good one";
const NO_CRD: &str = "the RequestRule CRD is not installed; `sluice crds` prints it";

/// Waits until the server has refused several more requests.
async fn several_retries(stage: &Stage) -> Result<()> {
    let refusals = async || {
        let metrics = stage.cluster.metrics().await?;
        anyhow::Ok(metrics.sum("authorization_attempts_total", &[("result", "no-opinion")]))
    };
    let before = refusals().await?;
    eventually("the gateway to try again", async || {
        ensure!(refusals().await? >= before + 2.0, "it has not");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_missing_permission_or_crd_blocks_no_other_kind_and_is_noticed_when_it_comes() -> Result<()> {
    let stage = Stage::bare().await?;
    stage.let_follow(&KINDS[..2]).await?;
    let gateway = stage.launch()?.start().await?;
    gateway.log_where("missing permission", |entry| entry["permission"] == "watch requestrules").await?;
    stage.apply(&(level("batch") + &lists_in("lists", "batch"))).await?;
    lists_come_to(&gateway.client(&stage.cluster.alice), "lists", "batch").await?;
    several_retries(&stage).await?;
    assert_eq!(gateway.metrics().await?.values(SYNCED, &[]).collect::<Vec<_>>(), [0.0]);
    let kinds: Vec<_> = gateway.logs(CANNOT_FOLLOW).iter().map(|entry| entry["kind"].clone()).collect();
    assert_eq!(kinds, ["RequestRule"]);

    stage.let_follow(&KINDS[2..]).await?;
    gateway.log_where(NO_CRD, |_| true).await?;
    gateway.metric_reaches(SYNCED, &[], 1).await?;

    stage.install_crd().await?;
    stage.apply(&barrier("late", "one")).await?;
    barrier_comes_to_say(&gateway, "late", Some("one")).await?;
    gateway.log_where("cannot write a RequestRule's status", |entry| entry["rule"] == "late").await?;
    stage.let_write_status().await?;
    assert_eq!(stage.accepted("late").await?.0, "True");
    assert_eq!(gateway.logs(NO_CRD).len(), 1);

    stage.kubectl.run("delete crd requestrules.sluice.dev").await?;
    barrier_comes_to_say(&gateway, "late", None).await?;
    stage.install_crd().await?;
    stage.apply(&barrier("late", "two")).await?;
    barrier_comes_to_say(&gateway, "late", Some("two")).await
}

/// Returns only if the rule is lifted.
async fn keeps_saying(gateway: &Gateway, name: &str, message: &str) -> Result<()> {
    loop {
        let said = barrier_says(gateway, name).await?;
        ensure!(said.as_deref() == Some(message), "{name} said {said:?}");
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn without_the_server_it_starts_from_files_and_later_keeps_the_last_good_policy() -> Result<()> {
    let mut stage = Stage::start().await?;
    stage.apply(&(barrier("lasting", "one") + &barrier("passing", "one"))).await?;
    let mut link = Link::to(&stage.cluster.endpoint).await?;
    link.cut().await;

    let launch = launch()?.args(["--policy-from-cluster"]).upstream(&link.endpoint, &stage.account)?;
    let gateway = launch.policy(&barrier("filed", "file"))?.start().await?;
    assert_eq!(barrier_says(&gateway, "filed").await?.as_deref(), Some("file"));
    assert_eq!(barrier_says(&gateway, "lasting").await?, None);
    assert_eq!(gateway.metrics().await?.values(SYNCED, &[]).collect::<Vec<_>>(), [0.0]);
    link.mend().await?;
    gateway.metric_reaches(SYNCED, &[], 1).await?;

    let outages = async {
        link.cut().await;
        gateway.metric_reaches(SYNCED, &[], 0).await?;
        stage.kubectl.run("delete requestrule passing").await?;
        assert_eq!(barrier_says(&gateway, "passing").await?.as_deref(), Some("one"));
        link.mend().await?;
        barrier_comes_to_say(&gateway, "passing", None).await?;

        // A server that is starting gives answers of all sorts.
        stage.cluster.restart_apiserver().await?;
        stage.apply(&barrier("passing", "two")).await?;
        barrier_comes_to_say(&gateway, "passing", Some("two")).await?;
        gateway.metric_reaches(SYNCED, &[], 1).await
    };
    tokio::select! {
        ended = outages => ended?,
        lifted = keeps_saying(&gateway, "lasting", "one") => lifted?,
    }

    // No watch tells of the deletions that this brings.
    link.cut().await;
    stage.kubectl.run("delete crd requestrules.sluice.dev").await?;
    link.mend().await?;
    barrier_comes_to_say(&gateway, "lasting", None).await?;
    gateway.metric_reaches(SYNCED, &[], 1).await
}

#[tokio::test]
async fn the_watches_leave_a_frozen_server_for_another() -> Result<()> {
    let stage = Stage::start().await?;
    let (first, mut second) = (Link::to(&stage.cluster.endpoint).await?, Link::to(&stage.cluster.endpoint).await?);
    second.cut().await;
    let upstreams = ["--upstream", &first.endpoint.url(), "--upstream", &second.endpoint.url()];
    let gateway = stage.launch()?.args(upstreams).start().await?;
    stage.apply(&barrier("moving", "one")).await?;
    barrier_comes_to_say(&gateway, "moving", Some("one")).await?;

    second.mend().await?;
    first.silence();
    let start = std::time::Instant::now();
    stage.apply(&barrier("moving", "two")).await?;
    barrier_comes_to_say(&gateway, "moving", Some("two")).await?;
    println!("in force after {:?}", start.elapsed());
    stage.accepted("moving").await.map(drop)
}

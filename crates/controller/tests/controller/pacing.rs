//! Failures, throttling and polls slow only what they must. Pauses are asserted to be long, never to be short.

use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use serde_json::json;
use sluice_testbed::cloud::{ALWAYS, Fault, Match};
use sluice_testbed::{Link, becomes};

use crate::support::is_settled;
use crate::support::kinds::{CLOUD_SQL, MYSQL};
use crate::support::lab::{GET, INSERT, Lab};

#[tokio::test]
async fn a_failing_resource_backs_off_and_holds_up_no_other() -> Result<()> {
    let lab = Lab::shared().await?;
    let (front, failing) = (&lab.google.front, Match::action(INSERT).about("failing"));
    let fault = front.inject(failing.clone(), ALWAYS, Fault::error(400, "No."));
    let hold = front.hold(Match::action(GET).about("hanging"));
    lab.resource("failing", json!({})).await?;
    lab.resource("hanging", json!({})).await?;
    hold.reached().await?;
    lab.database("db").await?;

    // Its own first records and its Provider's arrival may each wake it once.
    fault.hit(5).await?;
    let attempts = front.calls(failing);
    assert!(attempts[4].at - attempts[3].at > Duration::from_millis(1500));
    Ok(())
}

#[tokio::test]
async fn throttling_pauses_its_own_account_and_no_other() -> Result<()> {
    let throttled = Lab::private().await?;
    let other = Lab::on(throttled.neighbour().await?).await?;
    let _controller = throttled.controller(&[]).await?;
    throttled.google.front.inject(Match::action(INSERT), 1, Fault::Throttle(Some(Duration::from_secs(300))));
    throttled.claim(MYSQL, "first", json!({})).await?.refused("Throttled").await?;
    throttled.resource("second", json!({})).await?;

    let database = other.database("db").await?;
    other.looked_at(&database.instance).await?;
    assert_eq!((throttled.calls(GET), throttled.calls(INSERT)), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_new_claim_does_not_wait_behind_polls_that_the_account_cannot_keep_up_with() -> Result<()> {
    const SETTLED: usize = 150;
    let lab = Lab::private().await?;
    lab.google.sql().plant("old")?;
    let watched =
        json!({"metadata": {"annotations": {"sluice.dev/observe-only": "true", "sluice.dev/external-name": "old"}}});
    let create = async |number| lab.resource(&format!("old{number}"), watched.clone()).await;
    stream::iter(0..SETTLED).map(create).buffer_unordered(8).try_collect::<Vec<_>>().await?;
    let controller = lab.controller(&["--poll-interval=1h"]).await?;
    let all = async || crate::support::list(&lab.admin, &CLOUD_SQL.path("")).await;
    becomes("the settled ones", SETTLED, async || Ok(all().await?.into_iter().filter(is_settled).count())).await?;
    drop(controller);

    // One round of polls now takes 75 s, and a new one is due every second.
    let _controller = lab.controller(&["--cloud-rate=4"]).await?;
    let polls = Match::action(GET).about("instances/old");
    lab.more(3, polls.clone()).await?;
    let before = lab.google.front.count(polls.clone());
    lab.database("db").await?;
    assert!(lab.google.front.count(polls) - before < SETTLED / 2);
    Ok(())
}

#[tokio::test]
async fn claims_react_to_events_and_need_no_poll() -> Result<()> {
    let lab = Lab::private().await?;
    let _controller = lab.controller(&["--poll-interval=24h"]).await?;
    let database = lab.database("db").await?;
    database.claim.patch(json!({"spec": {"storageGB": 30}})).await?;
    becomes("its size", json!("30"), async || Ok(lab.setting(&database.instance, "dataDiskSizeGb"))).await?;
    for secret in [&database.secret, &lab.own_secret(&database.resource)] {
        secret.delete().await?;
        lab.working_password(secret, &database.instance).await?;
    }
    database.claim.delete().await?;
    database.resource.gone().await
}

#[tokio::test]
async fn health_fails_while_the_watches_are_dead_and_what_was_missed_is_caught_up() -> Result<()> {
    let lab = Lab::private().await?;
    let mut link = Link::to(&lab.cluster.endpoint).await?;
    let controller = lab.controller_through(&link.endpoint, &["--poll-interval=200ms"]).await?;
    let probes = async || Ok([controller.admin("/readyz").await?.status, controller.admin("/livez").await?.status]);
    becomes("the probes", [200, 200], probes).await?;
    let old = lab.database("old").await?;

    link.cut().await;
    becomes("the probes", [503, 503], probes).await?;
    old.claim.delete().await?;
    let new = lab.claim(MYSQL, "new", json!({})).await?;

    link.mend().await?;
    becomes("the probes", [200, 200], probes).await?;
    new.settled().await?;
    old.resource.gone().await
}

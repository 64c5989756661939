//! The scenario of `make demo-cloud`, through a real gateway: on a quiet server, and during a flood of lists.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sluice_testbed::load::Flood;
use sluice_testbed::{Client, Gateway, Installation, Story, eventually};
use tokio::sync::Mutex;

use crate::support::{CONTROLLER, text};

const BIG_LIST: &str = "/api/v1/namespaces/noisy/configmaps";
const OBJECTS: usize = 500;
const OBJECT_BYTES: usize = 10 * 1024;
/// The test ends it as soon as it has seen enough.
const FLOOD: Flood = Flood { workers: 200, connections: 4, duration: Duration::from_secs(180) };
/// A leader gives up after 10 s without a renewal, and its Lease lapses after 15 s.
const LEASE_DURATION: SignedDuration = SignedDuration::from_secs(15);

/// A story has three control planes, so they take turns.
static TURN: Mutex<()> = Mutex::const_new(());

async fn story() -> Result<Story> {
    let mut story = Story::set(&Path::new(CONTROLLER).with_file_name("sluice"), &[]).await?;
    story.controller = story.controller.showing_log();
    Ok(story)
}

/// Fills the big list, and returns an account that may read it.
async fn noisy_tenant(Installation { cluster, gateway, .. }: &Installation) -> Result<Client> {
    cluster.create("/api/v1/namespaces", json!({"metadata": {"name": "noisy"}})).await?;
    let object = json!({"metadata": {"generateName": "item-"}, "data": {"filler": "x".repeat(OBJECT_BYTES)}});
    let admin = cluster.admin_client();
    let fill =
        stream::iter(0..OBJECTS).map(async |_| admin.post(BIG_LIST).json(&object).send().await?.success().map(drop));
    fill.buffer_unordered(8).try_collect::<()>().await?;
    cluster.permit("system:serviceaccount:noisy:noisy", &["list"], &["configmaps"]).await?;
    Ok(gateway.client(&cluster.service_account("noisy", "noisy").await?))
}

async fn lease(site: &Installation) -> Result<Value> {
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/sluice-controller", Installation::NAMESPACE);
    Ok(site.cluster.admin_client().get(&path).send().await?.success()?.json()?["spec"].take())
}

async fn flood_is_held_back(gateway: &Gateway) -> Result<()> {
    eventually("the flood to queue", async || {
        let level = [("priority_level", "workload-low")];
        let waiting = gateway.metrics().await?.sum("sluice_flowcontrol_current_inqueue_requests", &level);
        ensure!(waiting > 0.0, "nothing waits");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_workload_lands_on_a_shared_cluster_with_its_database_and_deletion_leaves_nothing() -> Result<()> {
    let _turn = TURN.lock().await;
    story().await?.play().await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_story_completes_during_a_list_flood_and_the_lease_is_never_lost() -> Result<()> {
    let _turn = TURN.lock().await;
    let mut story = story().await?;
    let (site, gateway) = (&story.site, &story.site.gateway);
    let (noisy, elected) = (noisy_tenant(site).await?, lease(site).await?);
    assert!(noisy.get(BIG_LIST).send().await?.success()?.body.len() > OBJECTS * OBJECT_BYTES);

    let meanwhile = async {
        flood_is_held_back(gateway).await?;
        let outlasted = Timestamp::now() + LEASE_DURATION;
        story.play().await?;
        let late = outlasted.max(Timestamp::now());
        let renewed = eventually("a renewal late in the flood", async || {
            let lease = lease(site).await?;
            ensure!(text(&lease["renewTime"]).parse::<Timestamp>()? > late, "{lease}");
            Ok(lease)
        });
        let renewed = renewed.await?;
        flood_is_held_back(gateway).await.map(|()| renewed)
    };
    let outcome = tokio::select! {
        tally = FLOOD.run(&noisy, |client| client.get(BIG_LIST)) => bail!("the flood ended first: {tally:?}"),
        outcome = meanwhile => outcome,
    };
    // One that lost its Lease has exited, and that says more than a wait that gave up.
    story.controller.process.ensure_running()?;
    let renewed = outcome?;
    for field in ["holderIdentity", "acquireTime", "leaseTransitions"] {
        assert_eq!(&renewed[field], elected.get(field).context(field)?);
    }

    let metrics = story.site.gateway.metrics().await?;
    for (schema, level) in [("sluice-controller-lease", "leader-election"), ("sluice-controller", "sluice-controller")]
    {
        let labels = [("flow_schema", schema), ("priority_level", level)];
        assert!(metrics.sum("sluice_flowcontrol_dispatched_requests_total", &labels) > 0.0, "{schema} took nothing");
        assert_eq!(metrics.sum("sluice_flowcontrol_rejected_requests_total", &labels), 0.0, "{schema}");
    }
    Ok(())
}

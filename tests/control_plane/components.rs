//! The real kube-controller-manager and kube-scheduler, which reach the API only through a flooded gateway.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sluice_testbed::load::Flood;
use sluice_testbed::{Client, Cluster, Credential, Gateway, Kubeadm, becomes, eventually};

use crate::support::{create, gateway_on, items, text, turn_alone};

const BIG_LIST: &str = "/api/v1/namespaces/noisy/configmaps";
const OBJECTS: usize = 500;
const OBJECT_BYTES: usize = 10 * 1024;
/// The test ends it as soon as it has seen enough.
const FLOOD: Flood = Flood { workers: 200, connections: 4, duration: Duration::from_secs(180) };
const FLOOD_LEVEL: [(&str, &str); 1] = [("priority_level", "workload-low")];
/// A leader gives up after 10 s without a renewal, and its Lease lapses after 15 s.
const LEASE_DURATION: SignedDuration = SignedDuration::from_secs(15);
const LEASES: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];
const NODE: &str = "worker";
const REPLICAS: usize = 3;

/// Fills the big list, and returns an account that may read it.
async fn noisy_tenant(cluster: &Cluster) -> Result<Credential> {
    cluster.create("/api/v1/namespaces", json!({"metadata": {"name": "noisy"}})).await?;
    let admin = cluster.admin_client();
    let object = json!({"metadata": {"generateName": "item-"}, "data": {"filler": "x".repeat(OBJECT_BYTES)}});
    let fill = stream::iter(0..OBJECTS).map(async |_| create(&admin, BIG_LIST, &object).await.map(drop));
    fill.buffer_unordered(8).try_collect::<()>().await?;
    cluster.permit("system:serviceaccount:noisy:noisy", &["list"], &["configmaps"]).await?;
    cluster.service_account("noisy", "noisy").await
}

async fn lease(client: &Client, name: &str) -> Result<Value> {
    let target = format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{name}");
    Ok(client.read(&target).await?["spec"].take())
}

async fn flood_is_held_back(gateway: &Gateway) -> Result<()> {
    eventually("the flood to queue", async || {
        let waiting = gateway.metrics().await?.sum("sluice_flowcontrol_current_inqueue_requests", &FLOOD_LEVEL);
        ensure!(waiting > 0.0, "nothing waits");
        Ok(())
    })
    .await
}

async fn deployment_gets_its_pods(client: &Client) -> Result<()> {
    // No kubelet reports for the node, so it stays tainted.
    let pod = json!({"containers": [{"name": "main", "image": "none"}], "tolerations": [{"operator": "Exists"}]});
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec = json!({"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template});
    let deployment = json!({"metadata": {"name": "web"}, "spec": spec});
    create(client, "/apis/apps/v1/namespaces/default/deployments", &deployment).await?;
    becomes("the nodes of the Pods", vec![json!(NODE); REPLICAS], async || {
        let pods = client.read("/api/v1/namespaces/default/pods").await?;
        Ok(items(&pods)?.iter().map(|pod| pod["spec"]["nodeName"].clone()).collect())
    })
    .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn during_a_list_flood_both_keep_their_leases_and_a_deployment_gets_its_pods() -> Result<()> {
    let _turn = turn_alone().await?;
    let kubeadm = Kubeadm::start(&[]).await?;
    let (cluster, gateway) = (&kubeadm.cluster, gateway_on(&kubeadm).await?);
    let mut components = [kubeadm.controller_manager(&gateway.endpoint)?, kubeadm.scheduler(&gateway.endpoint)?];
    let (admin, noisy) = (gateway.client(&cluster.admin), gateway.client(&noisy_tenant(cluster).await?));
    let node = json!({"metadata": {"name": NODE}, "status": {"capacity": {"pods": "110"}}});
    create(&admin, "/api/v1/nodes", &node).await?;
    let mut elected = Vec::new();
    for name in LEASES {
        elected.push(eventually("a leader", async || lease(&admin, name).await).await?);
    }
    assert!(noisy.get(BIG_LIST).send().await?.success()?.body.len() > OBJECTS * OBJECT_BYTES);

    let meanwhile = async {
        flood_is_held_back(&gateway).await?;
        let outlasted = Timestamp::now() + LEASE_DURATION;
        deployment_gets_its_pods(&admin).await?;
        for (name, elected) in LEASES.into_iter().zip(elected) {
            let renewed = eventually("a renewal late in the flood", async || {
                let lease = lease(&admin, name).await?;
                ensure!(text(&lease, "/renewTime")?.parse::<Timestamp>()? > outlasted, "{lease}");
                Ok(lease)
            });
            let renewed = renewed.await?;
            for field in ["holderIdentity", "acquireTime", "leaseTransitions"] {
                assert_eq!(renewed[field], elected[field], "{name}");
            }
        }
        flood_is_held_back(&gateway).await
    };
    let outcome = tokio::select! {
        tally = FLOOD.run(&noisy, |client| client.get(BIG_LIST)) => bail!("the flood ended first: {tally:?}"),
        outcome = meanwhile => outcome,
    };
    // One that lost its Lease has exited, and its log says more than a wait that gave up.
    for component in &mut components {
        component.process.ensure_running()?;
    }
    outcome?;

    let metrics = gateway.metrics().await?;
    let dispatched = |labels: &[_]| metrics.sum("sluice_flowcontrol_dispatched_requests_total", labels);
    println!("the flood was given {} lists", dispatched(&FLOOD_LEVEL));
    assert!(dispatched(&[("priority_level", "leader-election")]) > 0.0, "their certificates were not recognized");
    Ok(())
}

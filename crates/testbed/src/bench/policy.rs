//! How long a change in the cluster's policy takes, from the start of `kubectl apply` to the first reply that shows it.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::Run;
use super::haproxy::Queues;
use super::readings::{Metric, Readings};
use super::route::{Route, Server};
use crate::{Client, Cluster, Grant, Kubectl, Reply, eventually, in_time};

const TARGET: &str = "/api/v1/namespaces/default/configmaps";
const ALLOWED: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);

pub(super) async fn measure(run: Run<'_>) -> Result<Readings> {
    let cluster = Cluster::start().await?;
    let kubectl = Kubectl::new(&cluster.endpoint, &cluster.admin)?;
    let crds = Command::new(&run.sluice.binary).arg("crds").output()?.stdout;
    kubectl.run_with_input("apply -f -", &String::from_utf8(crds)?).await?;
    // The server holds back the first objects of a new CRD.
    let first = rule("first").to_string();
    eventually("the CRD to be served", async || kubectl.run_with_input("apply -f -", &first).await).await?;
    // kubectl itself takes seconds over its first edit of a custom object.
    kubectl.run_with_input("apply -f -", &rule("second").to_string()).await?;

    let gateway_credential = &cluster.gateway_credential(Grant::Reviews).await?;
    let whoami = "auth whoami -o jsonpath={.status.userInfo.username}";
    let account = Kubectl::new(&cluster.endpoint, gateway_credential)?.run(whoami).await?;
    cluster
        .permit(&account, &["list", "watch"], &["flowschemas", "prioritylevelconfigurations", "requestrules"])
        .await?;
    cluster.permit(&account, &["patch"], &["requestrules/status"]).await?;
    cluster.permit("alice", &["list"], &["configmaps"]).await?;
    let server = Server::of(&cluster, gateway_credential);
    let route = Route::open(run, server, Queues::PerToken, |launch| Ok(launch.args(["--policy-from-cluster"]))).await?;
    let alice = route.endpoint().client(&cluster.alice);

    let (start, mut schemas, mut rules) = (Instant::now(), Vec::new(), Vec::new());
    while start.elapsed() < run.duration {
        let level = ["workload-low", "workload-high"][schemas.len() % 2];
        let is_moved = |reply: &Reply| reply.header("x-sluice-priority-level") == Some(level);
        schemas.push(time_to_effect(&kubectl, &schema(level), &alice, is_moved).await?);
        let text = format!("round {}.", rules.len());
        let is_warned = |reply: &Reply| reply.header("warning").is_some_and(|warning| warning.contains(&text));
        rules.push(time_to_effect(&kubectl, &rule(&text), &alice, is_warned).await?);
    }
    let all = || schemas.iter().chain(&rules);
    let slowest = |changes: &[Change]| changes.iter().map(|change| change.seen).max();
    Ok(Readings::default()
        .with(Metric::Changes, all().count() as f64)
        .with_time(Metric::SlowestSchema, slowest(&schemas))
        .with_time(Metric::SlowestRule, slowest(&rules))
        .with_time(Metric::SlowestAfterKubectl, all().map(|change| change.seen.saturating_sub(change.applied)).max())
        .with(Metric::LateChanges, all().filter(|change| change.seen > ALLOWED).count() as f64))
}

/// Times from the start of kubectl.
struct Change {
    applied: Duration,
    seen: Duration,
}

async fn time_to_effect(
    kubectl: &Kubectl,
    object: &Value,
    client: &Client,
    shows_it: impl Fn(&Reply) -> bool,
) -> Result<Change> {
    let (manifest, start) = (object.to_string(), Instant::now());
    let seen = async {
        while !shows_it(&client.get(TARGET).send().await?.success()?) {
            tokio::time::sleep(POLL).await;
        }
        anyhow::Ok(start.elapsed())
    };
    let applied = async { kubectl.run_with_input("apply -f -", &manifest).await.map(|_| start.elapsed()) };
    let (applied, seen) = tokio::try_join!(applied, in_time("the change to show", seen))?;
    Ok(Change { applied, seen: seen? })
}

fn schema(level: &str) -> Value {
    let rule = json!({
        "subjects": [{"kind": "User", "user": {"name": "alice"}}],
        "resourceRules": [{"verbs": ["list"], "apiGroups": [""], "resources": ["configmaps"], "namespaces": ["*"]}],
    });
    json!({
        "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
        "kind": "FlowSchema",
        "metadata": {"name": "moving"},
        "spec": {"priorityLevelConfiguration": {"name": level}, "rules": [rule]},
    })
}

fn rule(warning: &str) -> Value {
    json!({
        "apiVersion": "sluice.dev/v1alpha1",
        "kind": "RequestRule",
        "metadata": {"name": "changing"},
        "spec": {"match": {}, "action": {"warn": warning}},
    })
}

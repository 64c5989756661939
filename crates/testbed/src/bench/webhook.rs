//! A slow admission webhook, which the real server calls for the ConfigMaps of one namespace.

use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::flood::Turn;
use crate::{Client, Cluster, Request, Upstream};

/// One for each writer, so that no write is retried after a conflict.
pub(super) const OBJECTS: usize = 50;
const DELAY: Duration = Duration::from_millis(200);
const NAMESPACE: &str = "hooked";

/// The webhook answers for as long as the result is kept.
pub(super) async fn install(cluster: &Cluster) -> Result<Upstream> {
    cluster.create("/api/v1/namespaces", json!({"metadata": {"name": NAMESPACE}})).await?;
    for number in 0..OBJECTS {
        let object = json!({"metadata": {"name": format!("item-{number}")}});
        cluster.create(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps"), object).await?;
    }

    let server = Upstream::start().await?;
    server.route("/", async |mut call| {
        let review: Value = serde_json::from_slice(&call.body().await?)?;
        tokio::time::sleep(DELAY).await;
        let response = json!({"uid": review["request"]["uid"], "allowed": true});
        call.json(200, &json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    });
    let webhook = json!({
        "name": "slow.bench.example",
        "clientConfig": {"url": server.endpoint.url(), "caBundle": BASE64_STANDARD.encode(&server.endpoint.ca_pem)},
        "rules": [{"operations": ["UPDATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    let configuration = json!({"metadata": {"name": "slow"}, "webhooks": [webhook]});
    cluster.create("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", configuration).await?;
    Ok(server)
}

pub(super) fn write(client: &Client, turn: Turn) -> Request {
    let target = format!("/api/v1/namespaces/{NAMESPACE}/configmaps/item-{}", turn.worker);
    client.merge_patch(&target, &json!({"data": {"serial": turn.serial.to_string()}}))
}

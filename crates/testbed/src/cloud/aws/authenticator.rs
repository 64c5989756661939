//! What EKS puts beside its API servers: a token webhook.
//!
//! EKS makes the call to STS that a token holds. moto checks no presigned call, so botocore signs it again here, with
//! the testbed's key and a cluster's name. One server stands in for all clusters, so any of their names will do.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use futures_util::future::BoxFuture;
use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::json;

use super::boto;
use crate::cloud::front::Backend;
use crate::cloud::{Answer, Call, Front};
use crate::process::Scratch;

static CLUSTERS: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub(super) fn register(cluster: &str) {
    let mut clusters = CLUSTERS.lock();
    if !clusters.iter().any(|known| known == cluster) {
        clusters.push(cluster.to_owned());
    }
}

pub(super) fn flag() -> Result<&'static str> {
    static SHARED: LazyLock<Result<(String, Front, Scratch)>> = LazyLock::new(|| {
        let (front, folder) = (Front::start(Arc::new(Authenticator))?, Scratch::new()?);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "eks",
            "contexts": [{"name": "eks", "context": {"cluster": "eks"}}],
            "clusters": [{"name": "eks", "cluster": {"server": front.url()}}],
        });
        let path = folder.write("webhook", config.to_string())?;
        Ok((format!("--authentication-token-webhook-config-file={path}"), front, folder))
    });
    SHARED.as_ref().map(|(flag, ..)| flag.as_str()).map_err(|error| anyhow!("no authenticator: {error:#}"))
}

struct Authenticator;

impl Backend for Authenticator {
    fn classify(&self, _: &mut Call) {}

    fn answer<'a>(&'a self, call: &'a Call, _: &'a HeaderMap) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            let review = call.json();
            let status = match check(review["spec"]["token"].as_str().unwrap_or_default()).await {
                Ok(()) => json!({"authenticated": true, "user": {"username": "creator", "groups": ["system:masters"]}}),
                Err(error) => json!({"authenticated": false, "error": error.to_string()}),
            };
            Answer::json(200, &json!({"apiVersion": review["apiVersion"], "kind": "TokenReview", "status": status}))
        })
    }

    fn error(&self, _: &Call, status: u16, message: &str) -> Answer {
        Answer::text(status, message)
    }
}

async fn check(token: &str) -> Result<()> {
    let encoded = token.strip_prefix("k8s-aws-v1.").context("it is not EKS's")?;
    let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded)?)?;
    let call = Call::new("GET", &url, String::new());
    let has = |name| call.parameter(name).unwrap_or_default();
    ensure!(has("Action") == "GetCallerIdentity" && has("X-Amz-SignedHeaders") == "host;x-k8s-aws-id", "another call");
    let (signature, scope) = (has("X-Amz-Signature"), has("X-Amz-Credential"));
    let unsigned = url.replace(&format!("&X-Amz-Signature={signature}"), "");
    let (region, clusters) = (scope.split('/').nth(2).unwrap_or_default(), CLUSTERS.lock().clone());
    for cluster in clusters.iter().rev() {
        if boto::signature(&unsigned, json!({"x-k8s-aws-id": cluster}), &has("X-Amz-Date"), region).await? == signature
        {
            return Ok(());
        }
    }
    Err(anyhow!("the signature is wrong"))
}

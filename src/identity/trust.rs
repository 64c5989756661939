//! What has to be known of the cluster before certificate callers can be served: whose certificates count, which
//! headers the server takes as identity, and that it believes ours.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context as _;
use arc_swap::{ArcSwap, Guard};
use http::{HeaderName, Request};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use rustls::server::danger::ClientCertVerifier;
use sluice_flowcontrol::User;

use super::wire::{Family, IMPERSONATE, REMOTE};
use crate::cluster::{self, CallError};
use crate::refusal::Refusal;
use crate::tls::Verifier;
use crate::upstream::Credential;

pub(super) const NAMESPACE: &str = "kube-system";
pub(super) const CONFIG_MAP: &str = "extension-apiserver-authentication";

pub(crate) struct Trust {
    current: ArcSwap<Trusted>,
    /// From `--client-ca-file`. It replaces the cluster's.
    own_authorities: Option<Verifier>,
    client: Client,
    front_proxy: Option<Client>,
    /// The credential under which certificate callers are named upstream.
    pub(super) credential: Credential,
}

#[derive(Clone, Default)]
pub(super) struct Trusted {
    verifier: Option<Verifier>,
    /// The server has said what is in its ConfigMap, or that we may not know.
    asked: bool,
    /// Upstream takes our word for who is calling.
    believed: bool,
    /// The two lists below are the server's own, and so complete.
    knows_headers: bool,
    identity_headers: Vec<String>,
    identity_prefixes: Vec<String>,
}

impl Trusted {
    pub(super) fn verifier(&self) -> Result<&dyn ClientCertVerifier, Refusal> {
        match &self.verifier {
            Some(Verifier(verifier)) => Ok(verifier.as_ref()),
            None if self.asked => {
                Err(Refusal::Unauthorized("Sluice knows no authority for client certificates".into()))
            }
            None => Err(Refusal::Unidentified("it has not yet read the cluster's client CA".into())),
        }
    }

    pub(super) fn can_name_callers(&self) -> Result<(), Refusal> {
        let doubt = || {
            Refusal::Unidentified("the API server has not shown that it takes the gateway's word for a caller".into())
        };
        self.believed.then_some(()).ok_or_else(doubt)
    }

    pub(super) fn names_identity(&self, name: &HeaderName, credential: Credential) -> bool {
        // Under our front-proxy certificate, any header that we do not know might be one that the server believes.
        credential == Credential::FrontProxy && !self.knows_headers && !is_well_known(name)
            || self.identity_headers.iter().any(|header| header == name.as_str())
            || self.identity_prefixes.iter().any(|prefix| name.as_str().starts_with(prefix))
    }
}

impl Trust {
    pub(crate) fn new(client: Client, front_proxy: Option<Client>, own_authorities: Option<Verifier>) -> Self {
        let trusted = Trusted { verifier: own_authorities.clone(), ..Trusted::default() };
        let credential = if front_proxy.is_some() { Credential::FrontProxy } else { Credential::Own };
        Self { current: ArcSwap::from_pointee(trusted), own_authorities, client, front_proxy, credential }
    }

    pub(super) fn current(&self) -> Guard<Arc<Trusted>> {
        self.current.load()
    }

    /// Asks the cluster again. Where it gives no answer, what was known stays.
    pub(crate) async fn refresh(&self) -> anyhow::Result<()> {
        let mut trusted = Trusted::clone(&self.current());
        let mut result =
            self.read_config_map(&mut trusted).await.with_context(|| format!("reading {NAMESPACE}/{CONFIG_MAP}"));
        if result.is_ok() {
            result = match &self.front_proxy {
                Some(client) => probe(client, &REMOTE, &mut trusted).await.context("trying --proxy-client-cert-file"),
                None if trusted.believed => Ok(()),
                None => match probe(&self.client, &IMPERSONATE, &mut trusted).await {
                    // Only a server that has read the headers refuses them. The missing permission is reported at start-up.
                    Err(error)
                        if error
                            .downcast_ref()
                            .and_then(CallError::code)
                            .is_some_and(|code| matches!(code, 403 | 404)) =>
                    {
                        trusted.believed = true;
                        Ok(())
                    }
                    result => result.context("trying impersonation"),
                },
            };
        }
        self.current.store(Arc::new(trusted));
        result
    }

    async fn read_config_map(&self, trusted: &mut Trusted) -> anyhow::Result<()> {
        let data =
            match cluster::call(Api::<ConfigMap>::namespaced(self.client.clone(), NAMESPACE).get(CONFIG_MAP)).await {
                Ok(config_map) => config_map.data.unwrap_or_default(),
                // The missing permission is reported at start-up.
                Err(error) if matches!(error.code(), Some(403 | 404)) => {
                    trusted.asked = true;
                    return Ok(());
                }
                Err(error) => return Err(error.into()),
            };
        trusted.identity_headers = ["username", "uid", "group"]
            .map(|kind| header_list(&data, &format!("requestheader-{kind}-headers")))
            .into_iter()
            .collect::<anyhow::Result<Vec<_>>>()?
            .concat();
        trusted.identity_prefixes = header_list(&data, "requestheader-extra-headers-prefix")?;
        trusted.knows_headers = true;
        if self.own_authorities.is_none() {
            let pem = data.get("client-ca-file").filter(|pem| !pem.is_empty());
            trusted.verifier =
                pem.map(|pem| Verifier::from_pem(pem.as_bytes())).transpose().context("client-ca-file")?;
        }
        trusted.asked = true;
        Ok(())
    }
}

fn is_well_known(name: &HeaderName) -> bool {
    const NAMES: [&str; 12] = [
        "audit-id",
        "cache-control",
        "connection",
        "range",
        "te",
        "traceparent",
        "tracestate",
        "upgrade",
        "user-agent",
        "via",
        "x-forwarded-for",
        "x-stream-protocol-version",
    ];
    const PREFIXES: [&str; 6] = ["accept", "content-", "if-", "impersonate-", "kubectl-", "sec-websocket-"];
    NAMES.contains(&name.as_str()) || PREFIXES.iter().any(|prefix| name.as_str().starts_with(prefix))
}

/// The usual `X-Remote-*` names are left out, since those are always stripped.
fn header_list(data: &BTreeMap<String, String>, key: &str) -> anyhow::Result<Vec<String>> {
    let Some(json) = data.get(key).filter(|json| !json.is_empty()) else { return Ok(Vec::new()) };
    let names: Option<Vec<String>> = serde_json::from_str(json).with_context(|| key.to_owned())?;
    let names = names.into_iter().flatten().map(|name| name.trim().to_ascii_lowercase());
    Ok(names.filter(|name| !name.is_empty() && !name.starts_with("x-remote-")).collect())
}

/// A server that ignored our headers would serve every certificate caller as the gateway, so we ask it who we are.
async fn probe(client: &Client, family: &Family, trusted: &mut Trusted) -> anyhow::Result<()> {
    let claimed = User { name: "sluice:probe".into(), groups: vec!["sluice:probes".into()], ..User::default() };
    let mut request = Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews")
        .header(http::header::CONTENT_TYPE, "application/json")
        .body(serde_json::to_vec(&SelfSubjectReview::default())?)?;
    request.headers_mut().extend(family.encode(&claimed)?);
    let seen = match cluster::call(client.request::<SelfSubjectReview>(request)).await {
        Ok(review) => review.status.and_then(|status| status.user_info).unwrap_or_default(),
        Err(error @ CallError::Refused { code: 401 | 403, .. }) => {
            trusted.believed = false;
            return Err(error.into());
        }
        Err(error) => return Err(error.into()),
    };
    trusted.believed = seen.username.as_ref() == Some(&claimed.name)
        && seen.groups.as_ref().is_some_and(|groups| groups.contains(&claimed.groups[0]));
    anyhow::ensure!(
        trusted.believed,
        "the API server ignores the {0}user or {0}group header, and takes us for {1:?}",
        family.0,
        seen.username.unwrap_or_default()
    );
    Ok(())
}

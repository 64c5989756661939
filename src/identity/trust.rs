//! What has to be known before callers can be named upstream: whose certificates count, which headers the server
//! takes as identity, and that it believes ours.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context as _;
use arc_swap::Guard;
use http::{HeaderMap, HeaderName};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use rustls::pki_types::{CertificateDer, UnixTime};
use sluice_flowcontrol::User;

use super::front_proxy::{self, FrontProxies, IdentityHeaders};
use super::probe::{self, Proxy};
use super::wire::{Family, IMPERSONATE, REMOTE};
use crate::cluster;
use crate::metrics::CredentialMetrics;
use crate::refusal::Refusal;
use crate::rotation::Current;
use crate::tls::{self, Verifier};
use crate::upstream::Credential;

pub(super) const NAMESPACE: &str = "kube-system";
pub(super) const CONFIG_MAP: &str = "extension-apiserver-authentication";

#[derive(Clone, Default)]
pub(crate) struct Authorities {
    pub(crate) clients: Option<Verifier>,
    pub(crate) front_proxies: Option<Arc<FrontProxies>>,
}

pub(crate) struct Trust {
    /// From flags. Each replaces the cluster's.
    given: Arc<Current<Authorities>>,
    learned: Arc<Current<Learned>>,
    client: Client,
    /// Without it, callers are named by impersonation.
    proxy: Option<Proxy>,
    metrics: CredentialMetrics,
}

#[derive(Clone, Default)]
struct Learned {
    authorities: Authorities,
    /// The server has said what is in its ConfigMap, or that we may not know.
    asked: bool,
    /// Upstream takes our word for who is calling.
    believed: bool,
    /// The server's own list, and so complete.
    identity_headers: Option<IdentityHeaders>,
}

impl Learned {
    /// Also true where the authorities of clients are not known.
    fn may_be_client(&self, given: &Authorities, chain: &[CertificateDer<'_>]) -> bool {
        let mut known = given.clients.iter().chain(&self.authorities.clients);
        given.clients.is_none() && self.identity_headers.is_none()
            || known.any(|clients| clients.verify(chain, UnixTime::now()).is_ok())
    }
}

/// What is trusted at one moment.
pub(super) struct Trusted {
    given: Guard<Arc<Authorities>>,
    learned: Guard<Arc<Learned>>,
    family: &'static Family,
}

impl Trusted {
    pub(super) fn clients(&self) -> Result<&Verifier, Refusal> {
        match self.given.clients.as_ref().or(self.learned.authorities.clients.as_ref()) {
            Some(verifier) => Ok(verifier),
            None if self.learned.asked => {
                Err(Refusal::Unauthorized("Sluice knows no authority for client certificates".into()))
            }
            None => Err(Refusal::Unidentified("it has not yet read the cluster's client CA".into())),
        }
    }

    pub(super) fn may_be_client(&self, chain: &[CertificateDer<'_>]) -> bool {
        self.learned.may_be_client(&self.given, chain)
    }

    pub(super) fn front_proxies(&self) -> Option<&Arc<FrontProxies>> {
        self.given.front_proxies.as_ref().or(self.learned.authorities.front_proxies.as_ref())
    }

    /// The headers that name `user` upstream.
    pub(super) fn name(&self, user: &User) -> Result<HeaderMap, Refusal> {
        if !self.learned.believed {
            let doubt = "the API server has not shown that it takes the gateway's word for a caller";
            return Err(Refusal::Unidentified(doubt.into()));
        }
        self.family.encode(user)
    }

    pub(super) fn names_identity(&self, name: &HeaderName, credential: Credential) -> bool {
        match &self.learned.identity_headers {
            Some(headers) => headers.cover(name),
            // Under our front-proxy certificate, any header that we do not know might be one that the server believes.
            None => credential == Credential::FrontProxy && !is_well_known(name),
        }
    }
}

impl Trust {
    pub(crate) fn new(
        client: Client,
        proxy: Option<Proxy>,
        given: Arc<Current<Authorities>>,
        metrics: CredentialMetrics,
    ) -> Self {
        Self { given, learned: Current::new(Learned::default()), client, proxy, metrics }
    }

    pub(super) fn current(&self) -> Trusted {
        let family = if self.credential() == Credential::Own { &IMPERSONATE } else { &REMOTE };
        Trusted { given: self.given.get(), learned: self.learned.get(), family }
    }

    /// Rises whenever what is trusted may have changed.
    pub(super) fn version(&self) -> u64 {
        self.given.version() + self.learned.version()
    }

    /// The credential under which callers are named upstream.
    pub(super) fn credential(&self) -> Credential {
        if self.proxy.is_none() { Credential::Own } else { Credential::FrontProxy }
    }

    pub(super) fn fronts_extension(&self) -> bool {
        self.proxy.as_ref().is_some_and(|proxy| proxy.fronts_extension)
    }

    /// Returns when there is a new proxy certificate to try out.
    pub(crate) async fn certificate_changed(&self) {
        match &self.proxy {
            Some(proxy) => proxy.changed().await,
            None => std::future::pending().await,
        }
    }

    /// Asks the cluster again. Where it gives no answer, what was known stays.
    pub(crate) async fn refresh(&self) -> anyhow::Result<()> {
        let mut learned = Learned::clone(&self.learned.get());
        let result = async {
            self.read_config_map(&mut learned).await.with_context(|| format!("reading {NAMESPACE}/{CONFIG_MAP}"))?;
            self.test_our_word(&mut learned).await
        };
        let result = result.await;
        self.learned.set(learned);
        result
    }

    async fn test_our_word(&self, learned: &mut Learned) -> anyhow::Result<()> {
        let Some(proxy) = &self.proxy else {
            return probe::test_impersonation(&self.client, &mut learned.believed).await;
        };
        let (given, known) = (self.given.get().clone(), learned.clone());
        proxy.test(|pair| known.may_be_client(&given, &pair.cert), &mut learned.believed).await
    }

    async fn read_config_map(&self, learned: &mut Learned) -> anyhow::Result<()> {
        match cluster::call(Api::<ConfigMap>::namespaced(self.client.clone(), NAMESPACE).get(CONFIG_MAP)).await {
            Ok(config_map) => self.learn(&config_map.data.unwrap_or_default(), learned)?,
            // The missing permission is reported at start-up.
            Err(error) if matches!(error.code(), Some(403 | 404)) => {}
            Err(error) => return Err(error.into()),
        }
        learned.asked = true;
        Ok(())
    }

    fn learn(&self, data: &BTreeMap<String, String>, learned: &mut Learned) -> anyhow::Result<()> {
        let given = self.given.get();
        let bundle = |key: &'static str, credential, is_replaced: bool| {
            let verifier = data.get(key).filter(|pem| !pem.is_empty()).map(|pem| Verifier::from_pem(pem.as_bytes()));
            if is_replaced {
                return anyhow::Ok(verifier.and_then(Result::ok));
            }
            let verifier = verifier.transpose().context(key)?;
            self.metrics.expires(credential, verifier.as_ref().and_then(|it| tls::bundle_expiry(it.authorities())));
            Ok(verifier)
        };
        let headers = IdentityHeaders::from_config_map(data)?;
        let allowed_names = front_proxy::list(data, "requestheader-allowed-names")?;
        let front_proxies = bundle("requestheader-client-ca-file", "requestheader-ca", given.front_proxies.is_some())?
            .map(|verifier| Arc::new(FrontProxies { verifier, allowed_names, headers: headers.clone() }));
        let clients = bundle("client-ca-file", "client-ca", given.clients.is_some())?;
        (learned.authorities, learned.identity_headers) = (Authorities { clients, front_proxies }, Some(headers));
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

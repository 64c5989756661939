//! What the gateway shows upstream: nothing, its front-proxy certificate, or its own credential.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, anyhow, bail};
use futures_util::FutureExt as _;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Request, Response};
use kube::client::middleware::AuthLayer;
use kube::client::{AuthError, ConfigExt as _};
use rustls::ClientConfig;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tower::{BoxError, Layer as _, ServiceExt as _};

use super::UpstreamError;
use crate::tls::{self, FlagPath};

/// Requests with different credentials never share a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Credential {
    /// None of ours: the request carries its caller's token.
    Callers,
    /// None at all.
    Anonymous,
    FrontProxy,
    Own,
}

impl Credential {
    pub(super) const ALL: [Self; 4] = [Self::Callers, Self::Anonymous, Self::FrontProxy, Self::Own];
}

pub(crate) struct ProxyCertificate(CertifiedKey);

impl ProxyCertificate {
    pub(crate) fn load(cert: &Path, key: &Path) -> anyhow::Result<Self> {
        tls::load_pair(FlagPath("--proxy-client-cert-file", cert), FlagPath("--proxy-client-key-file", key)).map(Self)
    }
}

pub(crate) struct Credentials {
    bare: Tls,
    front_proxy: Option<Tls>,
    own: Tls,
    own_token: Option<AuthLayer>,
    pub(super) server_name: Option<String>,
}

struct Tls {
    http1: Arc<ClientConfig>,
    any: Arc<ClientConfig>,
}

impl Tls {
    fn new(mut config: ClientConfig) -> Self {
        // A resumed session would carry the client certificate of whichever connection began it.
        config.resumption = rustls::client::Resumption::disabled();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        let http1 = Arc::new(config.clone());
        config.alpn_protocols.insert(0, b"h2".to_vec());
        Self { http1, any: Arc::new(config) }
    }
}

impl Credentials {
    /// Runs the kubeconfig's exec plugin, if it has one.
    pub(crate) fn new(kubeconfig: &kube::Config, proxy: Option<ProxyCertificate>) -> anyhow::Result<Self> {
        if let Some(url) = &kubeconfig.proxy_url {
            let host = url.host().unwrap_or_default();
            tracing::warn!(proxy = host, "ignoring the configured proxy: Sluice dials the API server directly");
        }
        if kubeconfig.auth_info.impersonate.is_some() {
            bail!("its user has `as`, but the gateway needs a credential that acts as itself");
        }
        let mut without_user = kubeconfig.clone();
        without_user.auth_info = kube::config::AuthInfo::default();
        let bare = without_user.rustls_client_config().context("loading the cluster's certificate authority")?;
        let own = kubeconfig.rustls_client_config().context("loading the user's client certificate")?;
        let own_token = kubeconfig.auth_layer().map_err(|error| match error {
            // Its message quotes the plugin's output, which may hold a token.
            kube::Error::Auth(AuthError::AuthExecRun { cmd, out }) => {
                anyhow!("the user's exec plugin {cmd} failed ({})", out.status)
            }
            error => anyhow!("loading the user's credential: {error}"),
        })?;
        let front_proxy = proxy.map(|ProxyCertificate(pair)| {
            let mut config = bare.clone();
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
            Tls::new(config)
        });
        Ok(Self {
            front_proxy,
            bare: Tls::new(bare),
            own: Tls::new(own),
            own_token,
            server_name: kubeconfig.tls_server_name.clone(),
        })
    }

    pub(crate) fn has_front_proxy(&self) -> bool {
        self.front_proxy.is_some()
    }

    pub(super) fn tls(&self, credential: Credential, http1_only: bool) -> Arc<ClientConfig> {
        let tls = match credential {
            Credential::Callers | Credential::Anonymous => &self.bare,
            Credential::FrontProxy => self.front_proxy.as_ref().expect("only used where a proxy certificate is set"),
            Credential::Own => &self.own,
        };
        if http1_only { tls.http1.clone() } else { tls.any.clone() }
    }

    /// Adds the gateway's own token, if its credential is one. kube keeps it fresh.
    pub(super) async fn authorize(&self, headers: &mut HeaderMap) -> Result<(), UpstreamError> {
        let Some(layer) = &self.own_token else { return Ok(()) };
        let read_back = tower::service_fn(|mut request: Request<String>| {
            std::future::ready(Ok::<_, BoxError>(Response::new(request.headers_mut().remove(AUTHORIZATION))))
        });
        let token = layer.layer(read_back).oneshot(Request::new(String::new())).boxed().await.map_err(|_| {
            // The cause may quote a plugin's output, which may hold the token.
            UpstreamError::Unprocessed("the gateway could not refresh its own credential".into())
        })?;
        headers.extend(token.into_body().map(|token| (AUTHORIZATION, token)));
        Ok(())
    }
}

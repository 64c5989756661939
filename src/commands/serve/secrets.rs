//! Loads every certificate, authority and token that the settings name, in a way that lets each be replaced later.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;

use super::kubeconfig;
use super::serving_certificate::ServingCertificate;
use crate::identity::{Authorities, FrontProxies};
use crate::rotation::{Current, Reading, Rotation};
use crate::settings::Settings;
use crate::tls::{self, FlagPath};
use crate::upstream::{Access, Address, Credentials, ProxyCertificate};

pub(super) struct Secrets {
    pub(super) authorities: Arc<Current<Authorities>>,
    /// The kubeconfig's server, unless `--upstream` replaces one that cannot be used.
    pub(super) address: Option<Address>,
    pub(super) cluster: Credentials,
    pub(super) extension: Option<Credentials>,
    pub(super) serving: ServingCertificate,
    pub(super) webhook: Option<Arc<Current<ServerConfig>>>,
}

impl Secrets {
    /// It blocks.
    pub(super) fn load(settings: &Settings, rotation: &mut Rotation) -> anyhow::Result<Self> {
        let given = settings.clone();
        let authorities = rotation.add("client authorities", move |reading| authorities(&given, reading))?;

        let pair = settings.proxy_client_cert_file.clone().zip(settings.proxy_client_key_file.clone());
        let front_proxy = pair.map(|(cert, key)| {
            rotation.add("proxy certificate", move |reading| {
                let (cert, key) =
                    (FlagPath("--proxy-client-cert-file", &cert), FlagPath("--proxy-client-key-file", &key));
                reading.pair("proxy-client", cert, key)
            })
        });
        let front_proxy = front_proxy.transpose()?.map(ProxyCertificate::new);

        let kubeconfig = Arc::new(kubeconfig::Source::new(settings.kubeconfig.clone()));
        let address = server(&kubeconfig, settings)?;
        let source = kubeconfig.clone();
        let access = rotation.add("kubeconfig", move |reading| cluster_access(&source, reading))?;
        let extension = settings.extension_upstream.is_some().then(|| {
            let file = settings.extension_ca_file.clone();
            rotation.add("extension authority", move |reading| extension_access(&kubeconfig, file.as_deref(), reading))
        });
        let extension = extension.transpose()?.map(|access| Credentials { access, front_proxy: front_proxy.clone() });

        let serving = ServingCertificate::load(settings, rotation)?;
        let webhook = settings.webhook_listen.map(|_| {
            let (file, pair) = (settings.webhook_client_ca_file.clone(), serving.pair.clone());
            rotation.add("webhook authority", move |reading| {
                let load = |path| reading.authorities("webhook-client-ca", FlagPath("--webhook-client-ca-file", path));
                tls::webhook_config(pair.clone(), file.as_deref().map(load).transpose()?)
            })
        });
        let cluster = Credentials { access, front_proxy };
        Ok(Self { authorities, address, cluster, extension, serving, webhook: webhook.transpose()? })
    }
}

fn authorities(settings: &Settings, reading: &mut Reading) -> anyhow::Result<Authorities> {
    let mut load = |credential, flag, path: Option<&Path>| {
        path.map(|path| reading.authorities(credential, FlagPath(flag, path))).transpose()
    };
    let clients = load("client-ca", "--client-ca-file", settings.client_ca_file.as_deref())?;
    let proxies =
        load("requestheader-ca", "--requestheader-client-ca-file", settings.requestheader_client_ca_file.as_deref())?;
    let mut names = settings.requestheader_allowed_names.clone();
    names.retain(|name| !name.is_empty());
    if let (Some(clients), Some(proxies), []) = (&clients, &proxies, names.as_slice()) {
        ensure!(
            !proxies.authorities().iter().any(|authority| clients.authorities().contains(authority)),
            "--requestheader-client-ca-file shares an authority with --client-ca-file, so any client could name any \
             user; give --requestheader-allowed-names"
        );
    }
    Ok(Authorities { clients, front_proxies: proxies.map(|verifier| Arc::new(FrontProxies::new(verifier, names))) })
}

fn server(kubeconfig: &kubeconfig::Source, settings: &Settings) -> anyhow::Result<Option<Address>> {
    let (config, source) = kubeconfig.load(&mut Reading::default())?;
    if let Some(url) = &config.proxy_url {
        let host = url.host().unwrap_or_default();
        tracing::warn!(proxy = host, "ignoring the configured proxy: Sluice dials the API server directly");
    }
    let address = config.cluster_url.to_string().parse().with_context(|| format!("{source}: server"));
    if settings.upstream.is_empty() { address.map(Some) } else { Ok(address.ok()) }
}

fn cluster_access(kubeconfig: &kubeconfig::Source, reading: &mut Reading) -> anyhow::Result<Access> {
    let (config, source) = kubeconfig.load(reading)?;
    let access = Access::with_user(&config).context(source)?;
    let authorities: Vec<_> = config.root_cert.into_iter().flatten().map(CertificateDer::from).collect();
    reading.expires("upstream-ca", tls::bundle_expiry(&authorities));
    reading.expires("upstream-client", access.certificate_expiry());
    if config.auth_info.exec.is_some() {
        reading.renew_before(access.certificate_expiry());
    }
    Ok(access)
}

fn extension_access(
    kubeconfig: &kubeconfig::Source,
    file: Option<&Path>,
    reading: &mut Reading,
) -> anyhow::Result<Access> {
    let mut config = kube::Config::new(http::Uri::default());
    config.root_cert = match file {
        Some(path) => {
            let verifier = reading.authorities("extension-ca", FlagPath("--extension-ca-file", path))?;
            Some(verifier.authorities().iter().map(|authority| authority.to_vec()).collect())
        }
        None => kubeconfig.load(reading)?.0.root_cert,
    };
    Access::without_user(&config)
}

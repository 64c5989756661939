//! Reads the gateways' reports.

use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use http::uri::Scheme;
use http::{Request, Uri};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use serde::Serialize;

use super::Args;
use crate::tls::Verifier;
use crate::usage::TOP_PATH;
use crate::usage::report::Report;

const ADMIN_PORT: &str = "http://127.0.0.1:9464";
/// A gateway that has just started may first wait three seconds for the API server.
const PATIENCE: Duration = Duration::from_secs(8);

pub(super) struct Replicas(Vec<(Uri, Client)>);

#[derive(Default, Serialize)]
pub(super) struct Reading {
    pub(super) replicas: Vec<Replica>,
    #[serde(flatten)]
    pub(super) report: Report,
}

#[derive(Serialize)]
pub(super) struct Replica {
    url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Reading {
    pub(super) fn failures(&self) -> impl Iterator<Item = String> {
        self.replicas.iter().filter_map(|replica| Some(format!("{}: {}", replica.url, replica.error.as_ref()?)))
    }
}

pub(super) fn url(text: &str) -> Result<Uri, String> {
    let url =
        text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")) && url.path() == "/");
    url.ok_or_else(|| format!("expected a URL with no path, such as {ADMIN_PORT}"))
}

fn is_tls(url: &Uri) -> bool {
    url.scheme() == Some(&Scheme::HTTPS)
}

impl Replicas {
    pub(super) async fn new(args: &Args) -> anyhow::Result<Self> {
        let mut urls = args.urls.clone();
        let mut caller = None;
        if args.kubeconfig.is_some() || urls.iter().any(is_tls) {
            caller = Some(load_caller(args).await?);
        }
        if urls.is_empty() {
            urls.push(caller.as_ref().map_or(Uri::from_static(ADMIN_PORT), |config| config.cluster_url.clone()));
        }
        let mut replicas: Vec<(Uri, Client)> = Vec::new();
        for url in urls {
            // No credential goes out in the clear.
            let mut config = caller.clone().filter(|_| is_tls(&url)).unwrap_or_else(|| Config::new(url.clone()));
            (config.cluster_url, config.proxy_url, config.default_retry) = (url.clone(), None, false);
            if replicas.iter().all(|(known, _)| *known != url) {
                replicas.push((url, Client::try_from(config)?));
            }
        }
        Ok(Self(replicas))
    }

    pub(super) async fn read(&self) -> Reading {
        let answers = futures_util::future::join_all(self.0.iter().map(|(url, client)| read(url, client))).await;
        let replicas = self.0.iter().zip(&answers).map(|((url, _), answer)| Replica {
            url: url.to_string().trim_end_matches('/').to_owned(),
            error: answer.as_ref().err().map(ToString::to_string),
        });
        Reading { replicas: replicas.collect(), report: Report::merge(answers.into_iter().flatten()) }
    }
}

async fn read(url: &Uri, client: &Client) -> anyhow::Result<Report> {
    let request = Request::get(if is_tls(url) { TOP_PATH } else { "/debug/top" }).body(Vec::new())?;
    match tokio::time::timeout(PATIENCE, client.request_text(request)).await.context("it did not answer in time")? {
        Ok(text) => serde_json::from_str(&text).context("its answer is not that of a Sluice gateway"),
        Err(kube::Error::Api(status)) if status.code == 404 => bail!("404: it is not a Sluice gateway"),
        Err(kube::Error::Api(status)) => bail!("{}: {}", status.code, status.message.trim()),
        Err(error) => bail!("{}", anyhow!(error).root_cause()),
    }
}

async fn load_caller(args: &Args) -> anyhow::Result<Config> {
    let kubeconfig = match args.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        // The parser quotes the lines around a mistake, and those hold keys and tokens.
        Err(KubeconfigError::Parse(_)) => bail!("the kubeconfig is not valid; `kubectl config view` shows where"),
        read => read.map_err(|error| anyhow!("{error}; the TLS port needs --kubeconfig"))?,
    };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    if let Some(path) = &args.certificate_authority {
        let read = || Verifier::from_pem(&std::fs::read(path)?);
        let bundle = read().with_context(|| format!("--certificate-authority {}", path.display()))?;
        config.root_cert = Some(bundle.authorities().iter().map(|authority| authority.to_vec()).collect());
        config.accept_invalid_certs = false;
    }
    Ok(config)
}

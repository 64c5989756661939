//! Finds the API server and the gateway's own credential.

use std::path::Path;

use anyhow::{Context as _, anyhow};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

/// Returns the configuration, and how errors should name its source.
pub(super) async fn load(path: Option<&Path>) -> anyhow::Result<(Config, String)> {
    let source = path.map_or("the default kubeconfig".to_owned(), |path| format!("--kubeconfig {}", path.display()));
    let read = match path {
        Some(path) => Kubeconfig::read_from(path),
        None => match (Kubeconfig::read(), Config::incluster()) {
            (Err(KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath), Ok(config)) => {
                return Ok((config, "the Pod's service account".to_owned()));
            }
            (read, _) => read,
        },
    };
    let kubeconfig = read.map_err(|error| match error {
        // The parser quotes the lines around a mistake, and those hold keys and tokens.
        KubeconfigError::Parse(_) => {
            anyhow!("{source}: it is not a valid kubeconfig; `kubectl config view` shows where")
        }
        error if path.is_none() => anyhow!("{source}: {error}; give --kubeconfig"),
        error => anyhow!("{source}: {error}"),
    })?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    Ok((config.with_context(|| source.clone())?, source))
}

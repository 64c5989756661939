//! Finds the API server and the gateway's own credential.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context as _, anyhow};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use tokio::runtime::Handle;

use crate::rotation::Reading;

pub(super) struct Source {
    path: Option<PathBuf>,
    /// The one that was current at start-up. `kubectl config use-context` must not turn a gateway to another cluster.
    context: OnceLock<Option<String>>,
}

impl Source {
    pub(super) fn new(path: Option<PathBuf>) -> Self {
        Self { path, context: OnceLock::new() }
    }

    /// Returns the configuration, and how errors should name its source. It blocks.
    pub(super) fn load(&self, reading: &mut Reading) -> anyhow::Result<(Config, String)> {
        let path = self.path.as_ref();
        let name = path.map_or("the default kubeconfig".to_owned(), |path| format!("--kubeconfig {}", path.display()));
        path.map_or_else(default_paths, |path| vec![path.clone()]).iter().for_each(|path| reading.watch(path));
        let read = match path {
            Some(path) => Kubeconfig::read_from(path),
            None => match (Kubeconfig::read(), Config::incluster()) {
                (Err(KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath), Ok(config)) => {
                    config.root_cert_file.iter().for_each(|path| reading.watch(path));
                    config.auth_info.token_file.iter().for_each(|path| reading.watch(path));
                    return Ok((config, "the Pod's service account".to_owned()));
                }
                (read, _) => read,
            },
        };
        let kubeconfig = read.map_err(|error| match error {
            // The parser quotes the lines around a mistake, and those hold keys and tokens.
            KubeconfigError::Parse(_) => {
                anyhow!("{name}: it is not a valid kubeconfig; `kubectl config view` shows where")
            }
            error if path.is_none() => anyhow!("{name}: {error}; give --kubeconfig"),
            error => anyhow!("{name}: {error}"),
        })?;
        let context = self.context.get_or_init(|| kubeconfig.current_context.clone()).clone();
        files_of(&kubeconfig, context.as_deref()).into_iter().flatten().flatten().for_each(|path| reading.watch(path));
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        let config = Handle::current().block_on(Config::from_custom_kubeconfig(kubeconfig, &options));
        Ok((config.with_context(|| name.clone())?, name))
    }
}

fn default_paths() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        Some(paths) => std::env::split_paths(&paths).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    }
}

fn files_of<'a>(kubeconfig: &'a Kubeconfig, context: Option<&str>) -> Option<[Option<&'a String>; 4]> {
    let context = kubeconfig.contexts.iter().find(|named| Some(named.name.as_str()) == context)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster)?.cluster.as_ref()?;
    let user = kubeconfig.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
    let user = user.and_then(|named| named.auth_info.as_ref());
    Some([
        cluster.certificate_authority.as_ref(),
        user.and_then(|user| user.client_certificate.as_ref()),
        user.and_then(|user| user.client_key.as_ref()),
        user.and_then(|user| user.token_file.as_ref()),
    ])
}

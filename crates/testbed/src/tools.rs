//! Finds the real programs that the testbed runs, and installs them if need be.

mod aws;
mod azure;
pub(crate) mod cache;
mod conda;
pub(crate) mod debian;
mod google;
mod python;

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use self::conda::pinned;

const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD_VERSION: &str = "3.4.16";
const HELM_VERSION: &str = "4.2.0";
const PROMETHEUS_VERSION: &str = "2.34.0";

/// Where the real programs are.
#[derive(Clone, Debug)]
pub struct Tools {
    pub etcd: PathBuf,
    pub kube_apiserver: PathBuf,
    pub kubectl: PathBuf,
}

impl Tools {
    /// Looks in `KUBEBUILDER_ASSETS` and on `PATH`, and otherwise installs pinned versions in the user's cache folder.
    ///
    /// The three are taken together, so a lone kubectl of some other version on `PATH` is passed over.
    pub fn find() -> Result<Self> {
        Self::within(&user_folders()).map_or_else(Self::cached, Ok).with_context(|| {
            format!(
                "the testbed needs etcd, kube-apiserver and kubectl: put them on PATH or in the folder that \
                 KUBEBUILDER_ASSETS names, or let micromamba, mamba or conda install {} from conda-forge",
                kubernetes_packages().join(" ")
            )
        })
    }

    /// The one beside kube-apiserver, or else the pinned one. Only tests need it, so [`Self::find`] does not.
    pub fn kube_controller_manager() -> Result<PathBuf> {
        Self::component("kube-controller-manager")
    }

    /// Found as [`Self::kube_controller_manager`] is.
    pub fn kube_scheduler() -> Result<PathBuf> {
        Self::component("kube-scheduler")
    }

    /// Found as [`Self::kube_controller_manager`] is.
    pub fn kubeadm() -> Result<PathBuf> {
        Self::component("kubeadm")
    }

    /// Always the pinned version, because the rendered manifests are compared with its output.
    pub fn helm() -> Result<PathBuf> {
        pinned(&format!("helm-{HELM_VERSION}"), &[format!("kubernetes-helm={HELM_VERSION}")], "helm")
    }

    /// Always the pinned version.
    pub fn prometheus() -> Result<PathBuf> {
        pinned(&format!("prometheus-{PROMETHEUS_VERSION}"), &[format!("prometheus={PROMETHEUS_VERSION}")], "prometheus")
    }

    /// From `PATH`, or else from the system's apt sources, since conda-forge's Prometheus comes without it.
    pub fn promtool() -> Result<PathBuf> {
        locate(&user_folders(), "promtool")
            .map_or_else(unpacked_promtool, Ok)
            .context("the tests need promtool: put it on PATH, or run them on Debian or Ubuntu")
    }

    fn within(folders: &[PathBuf]) -> Option<Self> {
        Some(Self {
            etcd: locate(folders, "etcd")?,
            kube_apiserver: locate(folders, "kube-apiserver")?,
            kubectl: locate(folders, "kubectl")?,
        })
    }

    fn cached() -> Result<Self> {
        Ok(Self {
            etcd: pinned_kubernetes("etcd")?,
            kube_apiserver: pinned_kubernetes("kube-apiserver")?,
            kubectl: pinned_kubernetes("kubectl")?,
        })
    }

    fn component(name: &str) -> Result<PathBuf> {
        let sibling = Self::find()?.kube_apiserver.with_file_name(name);
        if sibling.is_file() { Ok(sibling) } else { pinned_kubernetes(name) }
    }
}

fn pinned_kubernetes(program: &str) -> Result<PathBuf> {
    pinned(&format!("kubernetes-{KUBERNETES_VERSION}-etcd-{ETCD_VERSION}"), &kubernetes_packages(), program)
}

fn unpacked_promtool() -> Result<PathBuf> {
    const PROGRAM: &str = "usr/bin/promtool";
    // It has had a package of its own since Debian 13.
    let unpack = |root: &Path| debian::unpack_either(["promtool", "prometheus"], root);
    Ok(cache::installed("debian-promtool", PROGRAM, unpack)?.join(PROGRAM))
}

fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn kubernetes_packages() -> [String; 3] {
    [
        format!("kubernetes-server={KUBERNETES_VERSION}"),
        format!("kubernetes-client={KUBERNETES_VERSION}"),
        format!("etcd={ETCD_VERSION}"),
    ]
}

fn user_folders() -> Vec<PathBuf> {
    let assets = env::var_os("KUBEBUILDER_ASSETS").filter(|value| !value.is_empty()).map(PathBuf::from);
    assets.into_iter().chain(search_path()).collect()
}

pub(crate) fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

pub(crate) fn locate(folders: &[PathBuf], name: &str) -> Option<PathBuf> {
    let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file())?;
    std::path::absolute(found).ok()
}

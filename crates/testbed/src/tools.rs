//! Finds etcd, kube-apiserver and kubectl, and installs them if need be.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD_VERSION: &str = "3.4.16";
const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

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
        let assets = env::var_os("KUBEBUILDER_ASSETS").filter(|value| !value.is_empty()).map(PathBuf::from);
        let folders: Vec<_> = assets.into_iter().chain(search_path()).collect();
        Self::within(&folders).map_or_else(Self::cached, Ok).with_context(|| {
            format!(
                "the testbed needs etcd, kube-apiserver and kubectl: put them on PATH or in the folder that \
                 KUBEBUILDER_ASSETS names, or let micromamba, mamba or conda install {} from conda-forge",
                packages().join(" ")
            )
        })
    }

    fn within(folders: &[PathBuf]) -> Option<Self> {
        Some(Self {
            etcd: locate(folders, "etcd")?,
            kube_apiserver: locate(folders, "kube-apiserver")?,
            kubectl: locate(folders, "kubectl")?,
        })
    }

    fn cached() -> Result<Self> {
        let cache = cache_folder()?;
        fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
        // Other checkouts and other threads may be installing too. The lock goes with the file.
        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;

        let prefix = cache.join(format!("kubernetes-{KUBERNETES_VERSION}-etcd-{ETCD_VERSION}"));
        let complete = prefix.join(".complete");
        let installed = || Self::within(&[prefix.join("bin")]);
        if !complete.exists() || installed().is_none() {
            install(&prefix)?;
            File::create(&complete)?;
        }
        installed().with_context(|| format!("a program is missing from {}", prefix.display()))
    }
}

fn install(prefix: &Path) -> Result<()> {
    let folders = search_path();
    let Some(installer) = INSTALLERS.iter().find_map(|name| locate(&folders, name)) else {
        bail!("none of {} is on PATH", INSTALLERS.join(", "));
    };
    if prefix.exists() {
        // Left by an installation that was interrupted.
        fs::remove_dir_all(prefix)?;
    }
    eprintln!("Installing {} in {}", packages().join(" "), prefix.display());
    let output = Command::new(&installer)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages())
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {}", installer.display()))?;
    ensure!(output.status.success(), "{} failed: {}", installer.display(), String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn packages() -> [String; 3] {
    [
        format!("kubernetes-server={KUBERNETES_VERSION}"),
        format!("kubernetes-client={KUBERNETES_VERSION}"),
        format!("etcd={ETCD_VERSION}"),
    ]
}

pub(crate) fn cache_folder() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| env::home_dir().map(|home| home.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?;
    Ok(base.join("sluice-testbed"))
}

pub(crate) fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

pub(crate) fn locate(folders: &[PathBuf], name: &str) -> Option<PathBuf> {
    let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file())?;
    std::path::absolute(found).ok()
}

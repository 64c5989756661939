//! Finds etcd, Kubernetes' programs, Helm, Prometheus and drongo, and installs them if need be.

mod aws;
mod azure;
pub(crate) mod debian;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD_VERSION: &str = "3.4.16";
const HELM_VERSION: &str = "4.2.0";
const PROMETHEUS_VERSION: &str = "2.34.0";
const PYTHON_VERSION: &str = "3.12";
/// The first two name the environment. The second is there only for its discovery documents, so it goes without its needs.
const PYTHON_PACKAGES: [&str; 9] = [
    "drongo==0.8.0",
    "google-api-python-client==2.204.1",
    "certifi==2026.10.19.post1",
    "charset-normalizer==3.5.3",
    "idna==3.22",
    "PyYAML==6.0.5",
    "requests==2.34.2",
    "responses==0.26.3",
    "urllib3==2.8.1",
];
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

    /// An emulator of Google Cloud, always in the pinned version.
    pub fn drongo() -> Result<PathBuf> {
        Ok(python_environment(&PYTHON_PACKAGES)?.join("bin/drongo"))
    }

    /// The folder with the descriptions of Google's APIs.
    pub fn google_discovery_documents() -> Result<PathBuf> {
        let pythons = fs::read_dir(python_environment(&PYTHON_PACKAGES)?.join("lib"))?.flatten();
        let mut folders = pythons.map(|it| it.path().join("site-packages/googleapiclient/discovery_cache/documents"));
        folders.find(|folder| folder.is_dir()).context("google-api-python-client has no discovery documents")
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

/// Finds `program` in the cache's `folder`, after installing `packages` there if need be.
fn pinned(folder: &str, packages: &[String], program: &str) -> Result<PathBuf> {
    let _lock = lock_cache()?;
    let prefix = cache_folder()?.join(folder);
    let complete = prefix.join(".complete");
    let installed = || locate(&[prefix.join("bin")], program);
    if !complete.exists() || installed().is_none() {
        install(&prefix, packages)
            .with_context(|| format!("cannot install {} from conda-forge", packages.join(" ")))?;
        File::create(&complete)?;
    }
    installed().with_context(|| format!("{program} is missing from {}", prefix.display()))
}

/// A virtual environment of the Python on `PATH`, or of conda-forge's where that one is missing or will not do.
fn python_environment(packages: &[&str]) -> Result<PathBuf> {
    let prefix = cache_folder()?.join(packages[..2].join("-").replace("==", "-"));
    let complete = prefix.join(".complete");
    // Its Python is a link, to one that may have been removed since.
    let is_usable = || complete.exists() && prefix.join("bin/python").exists();
    let create = |python: &Path| {
        let _lock = lock_cache()?;
        if !is_usable() {
            eprintln!("Installing {}", prefix.display());
            run(Command::new(python).args(["-m", "venv", "--clear"]).arg(&prefix))?;
            let install = ["-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"];
            run(Command::new(prefix.join("bin/python")).args(install).args(packages))?;
            File::create(&complete)?;
        }
        anyhow::Ok(())
    };
    if !is_usable() {
        create(Path::new("python3")).or_else(|error| {
            let python = pinned(&format!("python-{PYTHON_VERSION}"), &[format!("python={PYTHON_VERSION}")], "python3");
            python.and_then(|python| create(&python)).with_context(|| format!("{error:#}, and then"))
        })?;
    }
    Ok(prefix)
}

/// Other checkouts and other threads may be installing too. The lock goes with the file.
fn lock_cache() -> Result<File> {
    let cache = cache_folder()?;
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    Ok(lock)
}

/// Only unpacks the package, from lists of our own, which takes no root and starts no service.
fn unpacked_promtool() -> Result<PathBuf> {
    let _lock = lock_cache()?;
    let promtool = cache_folder()?.join("promtool");
    if promtool.is_file() {
        return Ok(promtool);
    }
    eprintln!("Installing {}", promtool.display());
    let work = tempfile::tempdir_in(cache_folder()?)?;
    let (lists, archives) = (work.path().join("lists"), work.path().join("archives"));
    fs::create_dir_all(lists.join("partial"))?;
    fs::create_dir(&archives)?;
    let apt = |arguments: &[&str]| {
        let own = [format!("-oDir::State::Lists={}", lists.display()), format!("-oDir::Cache={}", lists.display())];
        run(Command::new("apt-get").args(own).args(arguments).current_dir(&archives))
    };
    // A source that we do not need may be failing, and the download shows whether ours is.
    let updated = apt(&["update"]);
    // It has had a package of its own since Debian 13.
    let downloaded = apt(&["download", "promtool"]).or_else(|_| apt(&["download", "prometheus"]));
    downloaded.or_else(|error| updated.and(Err(error)))?;
    for archive in fs::read_dir(&archives)? {
        run(Command::new("dpkg-deb").arg("--extract").arg(archive?.path()).arg(work.path()))?;
    }
    fs::rename(work.path().join("usr/bin/promtool"), &promtool)?;
    Ok(promtool)
}

fn install(prefix: &Path, packages: &[String]) -> Result<()> {
    let folders = search_path();
    let Some(installer) = INSTALLERS.iter().find_map(|name| locate(&folders, name)) else {
        bail!("none of {} is on PATH", INSTALLERS.join(", "));
    };
    if prefix.exists() {
        // Left by an installation that was interrupted.
        fs::remove_dir_all(prefix)?;
    }
    eprintln!("Installing {} in {}", packages.join(" "), prefix.display());
    run(Command::new(&installer)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages))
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

pub(crate) fn cache_folder() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| env::home_dir().map(|home| home.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?;
    Ok(base.join("sluice-testbed"))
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

//! The clusters that tests share or borrow. Starting one costs far more than most tests do.

use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use sluice_testbed::{Cluster, Controller, Credential, Endpoint};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use super::{CONTROLLER, OWN_NAMESPACE, kinds, list, text};

static IDLE: Mutex<Vec<Arc<Cluster>>> = Mutex::new(Vec::new());
/// So a test takes only one loan at a time.
static LOANS: Semaphore = Semaphore::const_new(4);

/// A new cluster, for a test that would spoil a borrowed one.
pub(crate) async fn cluster_with_crds() -> Result<Cluster> {
    let cluster = Cluster::start().await?;
    Controller::install_crds(CONTROLLER, &cluster).await?;
    Ok(cluster)
}

/// One that is quick and needs no Lease, unless `flags` say otherwise, each as `--name=value`. Waits until it works.
pub(crate) async fn start_controller(server: &Endpoint, credential: &Credential, flags: &[&str]) -> Result<Controller> {
    let namespace = format!("--namespace={OWN_NAMESPACE}");
    let usual = ["--poll-interval=1s", "--cloud-rate=200", "--leader-elect=false", &namespace];
    let is_given = |usual: &str| flags.iter().any(|flag| flag.split('=').next() == usual.split('=').next());
    let flags: Vec<&str> = usual.into_iter().filter(|usual| !is_given(usual)).chain(flags.iter().copied()).collect();
    let controller = Controller::start(CONTROLLER, server, credential, &flags).await?.showing_log();
    controller.working().await?;
    Ok(controller)
}

pub(super) async fn shared() -> Result<&'static (Arc<Cluster>, Controller)> {
    // A failure is kept too, or every test would wait for it in turn.
    static SHARED: OnceCell<Result<(Arc<Cluster>, Controller)>> = OnceCell::const_new();
    let start = async || {
        let cluster = cluster_with_crds().await?;
        let controller = start_controller(&cluster.endpoint, &cluster.admin, &[]).await?;
        Ok((Arc::new(cluster), controller))
    };
    SHARED.get_or_init(start).await.as_ref().map_err(|error| anyhow!("no shared controller: {error:#}"))
}

pub(super) struct Loan {
    pub(super) cluster: Arc<Cluster>,
    _permit: SemaphorePermit<'static>,
}

impl Loan {
    pub(super) async fn take() -> Result<Self> {
        let _permit = LOANS.acquire().await?;
        let idle = IDLE.lock().expect("never held across a panic").pop();
        match idle {
            Some(cluster) => Ok(Self { cluster, _permit }),
            None => Ok(Self { cluster: Arc::new(cluster_with_crds().await?), _permit }),
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        IDLE.lock().expect("never held across a panic").push(self.cluster.clone());
    }
}

/// Removes a scene's objects by force. The test's own runtime cannot be entered from a destructor.
pub(super) fn sweep(cluster: &Cluster, scene: &str) {
    let remove = async || {
        let admin = cluster.admin_client();
        for kind in kinds::ALL {
            for object in list(&admin, &kind.path(scene)).await? {
                let name = text(&object["metadata"]["name"]);
                if kind.is_namespaced || name.starts_with(scene) {
                    let path = format!("{}/{name}", kind.path(scene));
                    admin.request("DELETE", &path).send().await?;
                    let patch = admin.request("PATCH", &path).header("content-type", "application/merge-patch+json");
                    patch.body(r#"{"metadata": {"finalizers": null}}"#).send().await?;
                }
            }
        }
        anyhow::Ok(())
    };
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(remove());
    if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(run).join()) {
        eprintln!("cannot sweep {scene}: {error:#}");
    }
}

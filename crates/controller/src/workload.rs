//! Places Workloads on clusters, and keeps them there.
//!
//! A pass may be cut off between any two awaits. So the placement and the inventory are stored before anything is
//! applied, and only an object that has the Workload's mark is ever changed or deleted.

mod discovery;
mod manifests;
mod objects;
mod placement;
mod sync;
mod target;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use kube::runtime::events::EventType;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use self::placement::{Access, Reservations, cluster_to_leave};
use crate::api::digest::short_digest;
use crate::api::workload::{Workload, WorkloadStatus};
use crate::api::{Key, Metadata as _, READY};
use crate::fence::Fence;
use crate::reconcile::{Outcome, Reconcile, ReconcileError, Requeue};
use crate::remote::{Remote, RemoteError};
use crate::state::State;

/// Passes that one namespace has under way on one cluster. Each has a connection.
const MAX_VISITS: usize = 8;
/// A cluster that answers each call just in time must not keep a pass from ending.
const VISIT_TIMEOUT: Duration = Duration::from_secs(180);
/// How often a Workload may ask for its cluster's token to be checked.
const RENEWAL_PAUSE: Duration = Duration::from_secs(30);
/// For a cluster to be restored, or to let a Workload clean up.
const MIN_CLUSTER_TIMEOUT: Duration = Duration::from_secs(5);
const UNAUTHORIZED: &str = "ClusterUnauthorized";

/// The reconciler.
pub(crate) struct Workloads {
    state: &'static State,
    fence: Fence,
    poll_interval: Duration,
    reservations: Reservations,
    /// By cluster and by the Workloads' namespace, so that no tenant waits for another.
    visits: RefCell<HashMap<(Key, String), Weak<Semaphore>>>,
}

#[derive(Default)]
pub(crate) struct Memory {
    uid: Option<String>,
    applied_at: Option<Instant>,
    /// Since when it has waited for a cluster to be restored, or to let it clean up.
    waiting_since: Option<Instant>,
    asked_for_token_at: Option<Instant>,
}

/// One pass over one Workload.
struct Pass<'a> {
    shared: &'static Workloads,
    state: &'static State,
    key: &'a Key,
    workload: Rc<Workload>,
    status: WorkloadStatus,
    memory: &'a mut Memory,
}

impl Reconcile for Workloads {
    type Memory = Memory;

    async fn reconcile(&'static self, key: &Key, memory: &mut Memory) -> Requeue {
        let state = self.state;
        let Some(workload) = state.workloads().get(key) else { return Requeue::Forget };
        if memory.uid != workload.metadata.uid {
            *memory = Memory { uid: workload.metadata.uid.clone(), ..Memory::default() };
        }
        let mut pass = Pass { shared: self, state, key, status: workload.status.clone(), workload, memory };
        let outcome = pass.run().await.unwrap_or_else(Outcome::from);
        if let Some(ReconcileError::Failed { reason, .. }) = &outcome.error {
            pass.set_unready(reason, "");
        }
        state.workloads().conclude(&pass.workload, pass.status, outcome).await
    }
}

impl Pass<'_> {
    async fn run(&mut self) -> Result<Outcome, ReconcileError> {
        if self.status.cluster.is_none() && !self.recall_placement() {
            return Ok(Requeue::Wait.into());
        }
        if let Some(why) = self.reason_to_leave()
            && let Err(outcome) = self.leave(why).await
        {
            return Ok(outcome);
        }
        if self.workload.is_deleting() {
            self.state.workloads().remove_finalizer(&self.workload).await?;
            return Ok(Requeue::Forget.into());
        }
        let cluster = match self.place().await {
            Ok(cluster) => cluster,
            Err(outcome) => return Ok(outcome),
        };
        if !cluster.is_ready() {
            self.set_unready("ClusterNotReady", &format!("the KubernetesCluster {} is not ready", cluster.key));
            return Ok(Requeue::Idle.into());
        }
        let key = &cluster.key;
        Ok(self.visit(key, cluster.access, async |pass, owner| pass.sync(key, owner).await).await.into())
    }

    /// Removes all that it has in its cluster, and then its placement.
    async fn leave(&mut self, why: &str) -> Result<(), Outcome> {
        let key = self.status.cluster.clone().unwrap_or_default();
        if let Some(access) = cluster_to_leave(self.state, &key)
            && let Err(error) = self.visit(&key, access, async |pass, owner| pass.remove_all(&key, owner).await).await
        {
            let ReconcileError::Failed { message, .. } = &error else { return Err(error.into()) };
            if self.may_wait() {
                // A backoff that earlier failures have grown would outlast the wait.
                return Err(Outcome { error: Some(error), requeue: Requeue::Wait });
            }
            self.announce(EventType::Warning, "Abandoned", &format!("its objects are left on {key}: {message}")).await;
        }
        (self.memory.waiting_since, self.memory.applied_at) = (None, None);
        if !self.workload.is_deleting() {
            self.forget_placement().await?;
            self.announce(EventType::Normal, "Left", &format!("it has left {key}, since {why}")).await;
        }
        Ok(())
    }

    /// Does `work` on a cluster, as its owner.
    async fn visit<T>(
        &mut self,
        cluster: &Key,
        access: Option<Access>,
        work: impl AsyncFnOnce(&mut Self, &Remote) -> Result<T, ReconcileError>,
    ) -> Result<T, ReconcileError> {
        let unready =
            || ReconcileError::new("ClusterNotReady", format!("the KubernetesCluster {cluster} has no credential"));
        let (resource, kubeconfig) = access.ok_or_else(unready)?;
        let visits = self.shared.visits_to(cluster, &self.key.namespace);
        let _turn = visits.acquire().await;
        let owner = kubeconfig.connect(&self.shared.fence)?;
        let late = |_| RemoteError::Unreachable("it answers too slowly".into()).into();
        let result = timeout(VISIT_TIMEOUT, work(self, &owner)).await.map_err(late).flatten();
        if result.as_ref().is_err_and(|error| error.has_reason(UNAUTHORIZED))
            && self.memory.asked_for_token_at.is_none_or(|at| at.elapsed() > RENEWAL_PAUSE)
        {
            self.memory.asked_for_token_at = Some(Instant::now());
            resource.kind.queue().wake(Key::of(&*resource.object));
        }
        result
    }

    /// True for one poll interval from the first call, and for [`MIN_CLUSTER_TIMEOUT`] at least.
    fn may_wait(&mut self) -> bool {
        let timeout = self.shared.poll_interval.max(MIN_CLUSTER_TIMEOUT);
        self.memory.waiting_since.get_or_insert_with(Instant::now).elapsed() < timeout
    }

    async fn store_status(&mut self) -> Result<(), ReconcileError> {
        if self.status != self.workload.status {
            self.workload = self.state.workloads().set_status(&self.workload, &self.status).await?;
        }
        Ok(())
    }

    fn set_unready(&mut self, reason: &str, message: &str) {
        self.status.conditions.set(READY, false, reason, message);
    }

    async fn announce(&self, type_: EventType, reason: &str, note: &str) {
        self.state.workloads().announce(&self.workload, type_, reason, note).await;
    }
}

impl Workloads {
    pub(crate) fn new(state: &'static State, fence: Fence, poll_interval: Duration) -> Self {
        Self { state, fence, poll_interval, reservations: Reservations::default(), visits: RefCell::default() }
    }

    fn visits_to(&self, cluster: &Key, namespace: &str) -> Rc<Semaphore> {
        let mut visits = self.visits.borrow_mut();
        visits.retain(|_, semaphore| semaphore.strong_count() > 0);
        let slot = visits.entry((cluster.clone(), namespace.to_owned())).or_default();
        let semaphore = slot.upgrade().unwrap_or_else(|| Rc::new(Semaphore::new(MAX_VISITS)));
        *slot = Rc::downgrade(&semaphore);
        semaphore
    }
}

impl From<RemoteError> for ReconcileError {
    fn from(error: RemoteError) -> Self {
        match error {
            RemoteError::Refused { code: 401, .. } => Self::new(UNAUTHORIZED, "the cluster no longer takes its token"),
            RemoteError::Refused { message, .. } => Self::new("ClusterRefused", message),
            unreachable => Self::new("ClusterUnreachable", unreachable.to_string()),
        }
    }
}

/// 128 bits, since a mark of ownership is one.
fn digest(parts: &[&str]) -> String {
    short_digest(&parts.iter().flat_map(|&part| [part, "\0"]).collect::<String>(), 16)
}

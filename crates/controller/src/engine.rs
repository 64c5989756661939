//! The one reconciler of all managed kinds.
//!
//! A pass may be cut off between any two awaits. So a resource's name, mark and password are stored before the cloud is
//! asked, every step begins with a fresh look at the cloud, and the finalizer goes only when the cloud says not-found.

mod calls;
mod drift;
mod identity;
mod plan;
mod secret;
mod steps;

use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt as _;
use tokio::time::Instant;

pub(crate) use self::drift::meets_version;
#[cfg(feature = "aws")]
pub(crate) use self::identity::MARK;
pub(crate) use self::identity::new_identity;
use self::plan::{Creation, Facts, Seen};
pub(crate) use self::secret::{SECRET_TYPE, complete_secret, owner_of};
use crate::cloud::account::Account;
use crate::cloud::{Drift, Observed, Phase, Target};
use crate::outcome::{Outcome, Problem};
use crate::resources::managed::{Fields, IMPORT, Managed, ManagedStatus, OBSERVE_ONLY, PAUSED, RELEASED, REQUESTED_AT};
use crate::resources::{Key, Metadata as _, READY, ReclaimPolicy};
use crate::workers::{Next, Reconcile};
use crate::world::{ManagedKind, World};

/// The bounds of [`Pass::patience`].
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const MOST_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(crate) struct Engine {
    pub(crate) world: &'static World,
    pub(crate) kind: &'static ManagedKind,
}

#[derive(Default)]
pub(crate) struct Memory {
    uid: Option<String>,
    /// A create whose resource has not been seen yet, and until when a not-found is doubted.
    creation: Option<(Creation, Instant)>,
    operation: Option<String>,
    /// The password that the running operation sets.
    password_under_way: Option<String>,
    /// It stays in the status while the step is tried again.
    failed_operation: Option<Problem>,
    updates: Option<Updates>,
    /// Brings a deleted Secret back with its password.
    secret: Option<Rc<Secret>>,
    /// A restore may bring the Secret after its resource. Until then, one that is missing is not replaced.
    secret_due: Option<Instant>,
}

/// The latest updates in a row that were for the same drift.
struct Updates {
    drift: Drift,
    count: u32,
}

/// One pass over one resource.
struct Pass<'a> {
    world: &'static World,
    kind: &'static ManagedKind,
    resource: Rc<Managed>,
    status: ManagedStatus,
    memory: &'a mut Memory,
}

/// What a pass has once it may call the cloud.
struct Line {
    account: Rc<Account>,
    target: Target<Fields>,
}

impl Reconcile for Engine {
    type Memory = Memory;

    async fn reconcile(self, key: &Key, memory: &mut Memory) -> Next {
        let Self { world, kind } = self;
        let Some(resource) = kind.cache.get(key) else { return Next::Forget };
        let mut pass = Pass { world, kind, status: resource.status.clone(), resource, memory };
        if pass.memory.uid != pass.resource.uid() {
            *pass.memory = pass.recall();
        }
        let mut outcome = Outcome::from(pass.run().await);
        match (&mut outcome.problem, outcome.next) {
            (Some(Problem::Failed { message, .. }), _) => pass.hide_password(message),
            (None, Next::Wait) => outcome.problem.clone_from(&pass.memory.failed_operation),
            (None, Next::Poll) => pass.memory.failed_operation = None,
            _ => {}
        }
        if pass.resource.is_marked(PAUSED) {
            outcome.next = Next::Idle;
        }
        pass.status.operation.clone_from(&pass.memory.operation);
        kind.cache.conclude(&pass.resource, pass.status, outcome).await
    }
}

impl Pass<'_> {
    async fn run(&mut self) -> Result<Next, Problem> {
        let resource = self.resource.clone();
        if resource.is_marked(PAUSED) {
            return Err(Problem::new("Paused", format!("the annotation {PAUSED} is set")));
        }
        if resource.is_deleting() {
            self.set_unready("Deleting", "");
            let may_exist = resource.annotation(REQUESTED_AT).is_some() || resource.is_marked(IMPORT);
            if !may_exist || resource.is_marked(OBSERVE_ONLY) || resource.spec.reclaim_policy == ReclaimPolicy::Retain {
                return self.finish().await;
            }
        }
        self.identify().await?;
        let Some(account) = self.account()? else { return Ok(Next::Later) };
        let is_routine = self.is_at_rest();
        if is_routine && !account.pace.admits_poll() {
            return Ok(Next::Later);
        }
        let mut line = Line { target: self.target(&account)?, account };
        if !self.operation_is_over(&line).await? {
            return Ok(Next::Wait);
        }
        let observed = self.observe(&line, is_routine).await?;
        let step = plan::next_step(&self.facts(&line, observed.as_ref()));
        self.take(step, &mut line, observed).await
    }

    /// Copies what was seen of our own resource into the status.
    async fn note(&mut self, line: &Line, observed: &Observed<Fields>, is_ours: bool) -> Result<(), Problem> {
        self.memory.creation = None;
        (self.status.state, self.status.at_provider) = (Some(observed.state.clone()), Some(observed.actual.clone()));
        if is_ours && self.resource.annotation(REQUESTED_AT).is_none() && !self.resource.is_marked(OBSERVE_ONLY) {
            self.record_request(Some(line)).await?;
        }
        match observed.phase {
            _ if self.resource.is_deleting() => {}
            Phase::Ready | Phase::Changing => {}
            Phase::Creating | Phase::Incomplete => self.set_unready("Creating", ""),
            _ => self.set_unready("Unavailable", &format!("its state in the cloud is {}", observed.state)),
        }
        Ok(())
    }

    fn facts(&self, line: &Line, observed: Option<&Observed<Fields>>) -> Facts {
        Facts {
            name: line.target.name.clone(),
            is_deleting: self.resource.is_deleting(),
            is_released: self.resource.is_marked(RELEASED),
            observes_only: self.resource.is_marked(OBSERVE_ONLY),
            imports: self.resource.is_marked(IMPORT),
            was_requested: self.resource.annotation(REQUESTED_AT).is_some(),
            creation: self.creation(),
            seen: observed.map(|observed| self.seen(line, observed)),
        }
    }

    fn seen(&self, line: &Line, observed: &Observed<Fields>) -> Seen {
        let info = self.kind.info();
        let [ours, theirs] = [&line.target.spec, &observed.actual].map(|fields| identity::mark(fields, info));
        let (drift, unchangeable) = drift::compare(&line.target.spec, &observed.actual, info.rules);
        Seen {
            phase: observed.phase,
            state: observed.state.clone(),
            is_ours: ours.is_some() && ours == theirs,
            is_marked: theirs.is_some(),
            may_lack_mark: info.tags_late && self.resource.status.at_provider.is_none(),
            drift,
            unchangeable,
        }
    }

    /// `None` until its Provider has been looked at, which will wake it.
    fn account(&self) -> Result<Option<Rc<Account>>, Problem> {
        let (provider, cloud) = (self.resource.provider(), self.kind.cloud);
        if cloud.providers.get(&provider).is_none() {
            return Err(missing_provider(cloud.kinds.group, &provider.name));
        }
        cloud.accounts.borrow().get(&provider).cloned().transpose().map_err(|problem| match problem {
            Problem::Failed { message, .. } => {
                Problem::new("ProviderNotReady", format!("Provider {provider}: {message}"))
            }
            stale => stale,
        })
    }

    fn is_at_rest(&self) -> bool {
        self.status.conditions.are_settled_at(self.resource.metadata.generation)
            && self.memory.operation.is_none()
            && self.memory.updates.is_none()
            && complete_secret(self.world, self.kind, &self.resource).is_some()
    }

    fn creation(&self) -> Option<Creation> {
        self.memory.creation.filter(|(_, until)| Instant::now() < *until).map(|(creation, _)| creation)
    }

    /// How long a cloud may take to show what it has created.
    fn patience(&self) -> Duration {
        self.world.settings.poll_interval.clamp(LEAST_PATIENCE, MOST_PATIENCE)
    }

    fn set_unready(&mut self, reason: &str, message: &str) {
        self.status.conditions.set(READY, false, reason, message);
    }
}

pub(crate) fn missing_provider(group: &str, name: &str) -> Problem {
    Problem::new("ProviderMissing", format!("the Provider {name} of {group} does not exist"))
}

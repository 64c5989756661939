//! The one reconciler of all managed kinds.
//!
//! A pass may be cut off between any two awaits. So a resource's name, mark and password are stored before the cloud is
//! asked, every step begins with a fresh look at the cloud, and the finalizer goes only when the cloud says not-found.

mod calls;
mod drift;
mod identity;
mod plan;
mod secret;

use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt as _;
use kube::runtime::events::EventType;
use serde_json::json;
use tokio::time::Instant;

pub(crate) use self::drift::meets_version;
#[cfg(feature = "aws")]
pub(crate) use self::identity::MARK;
pub(crate) use self::identity::new_identity;
use self::plan::{Creation, Facts, Seen, Step};
pub(crate) use self::secret::{SECRET_TYPE, complete_secret, owner_of};
use crate::cloud::account::Account;
use crate::cloud::{Change, CloudError, Drift, Observed, Phase, Target};
use crate::outcome::{Outcome, Problem};
use crate::resources::managed::{Fields, IMPORT, Managed, ManagedStatus, OBSERVE_ONLY, PAUSED, RELEASED, REQUESTED_AT};
use crate::resources::{FINALIZER, Key, Metadata as _, READY, ReclaimPolicy};
use crate::workers::{Next, Reconcile};
use crate::world::{ManagedKind, World};

/// Updates in a row that leave the same drift, before that counts as a failure.
const FUTILE_UPDATES: u32 = 3;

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
    updates: (Drift, u32),
    /// Brings a deleted Secret back with its password.
    secret: Option<Rc<Secret>>,
    /// A restore may bring the Secret after its resource. Until then, one that is missing is not replaced.
    secret_due: Option<Instant>,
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
            (Some(Problem::Failed { message, .. }), _) => pass.hide_secrets(message),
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

    async fn take(&mut self, step: Step, line: &mut Line, observed: Option<Observed<Fields>>) -> Result<Next, Problem> {
        let Some(observed) = observed else { return self.take_without_resource(step, line).await };
        if matches!(step, Step::Abandon) {
            return self.finish().await;
        }
        let is_ours = self.seen(line, &observed).is_ours;
        if !is_ours && !self.resource.is_marked(OBSERVE_ONLY) {
            self.set_unready("NotOwned", "");
            self.status.state = Some(observed.state.clone());
        } else {
            self.note(line, &observed, is_ours).await?;
        }
        // Neither waits for the other: an update may be what lets credentials be issued.
        let published = self.publish(line, &observed, is_ours).await;
        match step {
            _ if self.memory.operation.is_some() => Ok(Next::Wait),
            Step::Update(drift) => self.update(line, &observed, drift).await,
            Step::Delete => self.change(line, Change::Delete(&observed)).await.map_or_else(wait_if_busy, Ok),
            Step::Refuse(problem) => published.and(Err(problem)),
            Step::Settle => {
                self.memory.updates = Default::default();
                published.map(|()| Next::Poll)
            }
            _ => published.map(|()| Next::Wait),
        }
    }

    async fn take_without_resource(&mut self, step: Step, line: &mut Line) -> Result<Next, Problem> {
        let was_there = self.status.at_provider.take().is_some();
        self.status.state = None;
        match step {
            Step::Create => {
                self.set_unready("Creating", "");
                self.create(line, was_there).await
            }
            Step::Finish => {
                self.change(line, Change::CleanUp).await?;
                self.finish().await
            }
            Step::Refuse(problem) => {
                self.set_unready("NotFound", "");
                Err(problem)
            }
            _ => Ok(Next::Wait),
        }
    }

    async fn create(&mut self, line: &mut Line, was_there: bool) -> Result<Next, Problem> {
        let was_requested = self.resource.annotation(REQUESTED_AT).is_some();
        line.target.password = self.password(was_requested).await?;
        // It names the version that we decided on, so a stale copy gets no further.
        self.record_request(Some(line)).await?;
        if was_there {
            let note = "it has been deleted from the cloud, and is created again, empty";
            self.kind.cache.announce(&self.resource, EventType::Warning, "Vanished", note).await;
        }
        let doubted_until = Instant::now() + self.patience();
        let earlier = self.memory.creation.replace((Creation::Uncertain, doubted_until));
        match self.change(line, Change::Create).await {
            Ok(next) => {
                self.memory.creation = Some((Creation::Accepted, doubted_until));
                let note = format!("the cloud is creating {}", line.target.name);
                self.kind.cache.announce(&self.resource, EventType::Normal, "Creating", &note).await;
                Ok(next)
            }
            Err(error @ CloudError::Uncertain(_)) => Err(error.into()),
            Err(error) => {
                self.memory.creation = earlier;
                // Nothing was made, so the spec or the Provider may still be mended in any way.
                if !was_requested {
                    self.record_request(None).await?;
                }
                match error {
                    CloudError::NameTaken(_) if self.creation().is_some() => Ok(Next::Wait),
                    error => wait_if_busy(error),
                }
            }
        }
    }

    async fn update(&mut self, line: &Line, observed: &Observed<Fields>, drift: Drift) -> Result<Next, Problem> {
        let fields = Vec::from_iter(drift.iter().cloned()).join(", ");
        let repeats = if self.memory.updates.0 == drift { self.memory.updates.1 } else { 0 };
        let next = match self.change(line, Change::Update(observed, &drift)).await {
            Ok(next) => next,
            Err(error) => return wait_if_busy(error),
        };
        self.memory.updates = (drift, repeats + 1);
        if repeats == 0 {
            self.kind
                .cache
                .announce(&self.resource, EventType::Normal, "Updating", &format!("updating {fields}"))
                .await;
        }
        if repeats >= FUTILE_UPDATES && self.memory.failed_operation.is_none() {
            return Err(Problem::new(
                "UpdateIneffective",
                format!("the cloud accepts an update, but keeps its {fields}"),
            ));
        }
        Ok(next)
    }

    async fn finish(&mut self) -> Result<Next, Problem> {
        self.delete_secret().await?;
        if self.resource.has_finalizer(FINALIZER) {
            let patch = json!({"metadata": {"finalizers": self.resource.finalizers_without(FINALIZER)}});
            self.kind.cache.patch(&self.resource, patch).await?;
        }
        Ok(Next::Forget)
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
        let (name, cloud) = (&self.resource.spec.provider_ref.name, self.kind.cloud);
        if cloud.providers.get(&Key::global(name)).is_none() {
            return Err(missing_provider(cloud.kinds.group, name));
        }
        cloud.accounts.borrow().get(name).cloned().transpose().map_err(|problem| match problem {
            Problem::Failed { message, .. } => Problem::new("ProviderNotReady", format!("Provider {name}: {message}")),
            stale => stale,
        })
    }

    fn is_at_rest(&self) -> bool {
        self.status.conditions.are_settled_at(self.resource.metadata.generation)
            && self.memory.operation.is_none()
            && self.memory.updates.1 == 0
            && complete_secret(self.world, self.kind, &self.resource).is_some()
    }

    fn creation(&self) -> Option<Creation> {
        self.memory.creation.filter(|(_, until)| Instant::now() < *until).map(|(creation, _)| creation)
    }

    /// How long a cloud may take to show what it has created.
    fn patience(&self) -> Duration {
        self.world.settings.poll_interval.clamp(Duration::from_secs(5), Duration::from_secs(60))
    }

    fn set_unready(&mut self, reason: &str, message: &str) {
        self.status.conditions.set(READY, false, reason, message);
    }
}

pub(crate) fn missing_provider(group: &str, name: &str) -> Problem {
    Problem::new("ProviderMissing", format!("the Provider {name} of {group} does not exist"))
}

fn wait_if_busy(error: CloudError) -> Result<Next, Problem> {
    if matches!(error, CloudError::Busy(_)) { Ok(Next::Wait) } else { Err(error.into()) }
}

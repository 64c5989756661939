//! How a pass over an object ends, and how that is told: in its status, in an event and in the log.

use std::fmt::Debug;
use std::rc::Rc;

use kube::Resource as _;
use kube::runtime::events::{Event, EventType, Recorder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cache::Cache;
use crate::cloud::CloudError;
use crate::resources::{HasConditions, Key, MANAGER, Object, READY, SYNCED};
use crate::workers::Next;

/// An event's note may be no longer.
const MAX_MESSAGE: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Problem {
    /// Someone has changed an object since we read it. That is nobody's fault, so it is only tried again.
    Stale,
    /// `reason` is in UpperCamelCase. The message says what failed, and what would mend it.
    Failed { reason: String, message: String },
}

impl Problem {
    pub(crate) fn new(reason: &str, message: impl Into<String>) -> Self {
        Self::Failed { reason: reason.to_owned(), message: message.into() }
    }

    pub(crate) fn has_reason(&self, wanted: &str) -> bool {
        matches!(self, Self::Failed { reason, .. } if reason == wanted)
    }
}

impl From<kube::Error> for Problem {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 409 => Self::Stale,
            kube::Error::Api(status) => Self::new("KubernetesRefused", status.message),
            // Its message quotes what it could not decode, which may be a Secret.
            kube::Error::SerdeError(_) => Self::new("KubernetesFailed", "the API server's answer cannot be decoded"),
            error => Self::new("KubernetesFailed", error.to_string()),
        }
    }
}

impl From<CloudError> for Problem {
    fn from(error: CloudError) -> Self {
        let reason = match error {
            CloudError::Refused(_) => "CloudRefused",
            CloudError::NameTaken(_) => "NameTaken",
            CloudError::Busy(_) => "CloudBusy",
            CloudError::Throttled { .. } => "Throttled",
            CloudError::Uncertain(_) => "CloudFailed",
        };
        Self::new(reason, error.to_string())
    }
}

pub(crate) struct Outcome {
    /// It becomes the `Synced` condition.
    pub(crate) problem: Option<Problem>,
    pub(crate) next: Next,
}

impl From<Next> for Outcome {
    fn from(next: Next) -> Self {
        Self { problem: None, next }
    }
}

impl From<Problem> for Outcome {
    fn from(problem: Problem) -> Self {
        let next = if problem == Problem::Stale { Next::Wait } else { Next::Backoff };
        Self { problem: Some(problem), next }
    }
}

impl From<Result<Next, Problem>> for Outcome {
    fn from(result: Result<Next, Problem>) -> Self {
        result.map_or_else(Self::from, Self::from)
    }
}

impl<Spec, Status> Cache<Object<Spec, Status>>
where
    Spec: Clone + Debug + DeserializeOwned + Send + 'static,
    Status: Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned + HasConditions + Send + 'static,
{
    /// Ends a pass. `status` is written only if it differs from the object's, and a problem is told only when it is new.
    pub(crate) async fn conclude(
        &self,
        object: &Rc<Object<Spec, Status>>,
        mut status: Status,
        outcome: Outcome,
    ) -> Next {
        let conditions = status.conditions_mut();
        match (&outcome.problem, outcome.next) {
            (Some(Problem::Stale), _) | (_, Next::Forget | Next::Later) => return outcome.next,
            (Some(Problem::Failed { reason, message }), _) => conditions.set(SYNCED, false, reason, &tidy(message)),
            (None, _) => conditions.set(SYNCED, true, "Synced", ""),
        }
        if conditions.get(READY).is_none() {
            conditions.set(READY, false, "Pending", "");
        }
        conditions.observe(object.metadata.generation);
        if status == object.status {
            return outcome.next;
        }
        let written = self.set_status(object, &status).await;
        let [old, new] = [&object.status, &status].map(|it| it.conditions().get(SYNCED).filter(|it| !it.is_true()));
        match (written, new) {
            (Err(Problem::Stale), _) if outcome.next != Next::Backoff => return Next::Wait,
            (Err(Problem::Stale), _) => {}
            (Err(Problem::Failed { message, .. }), _) => {
                tracing::warn!(kind = self.kind(), object = %Key::of(&**object), error = message, "cannot write a status");
                return Next::Backoff;
            }
            (Ok(_), Some(new)) if old.is_none_or(|old| old.message != new.message) => {
                self.announce(object, EventType::Warning, &new.reason, &new.message).await;
            }
            (Ok(_), _) => {}
        }
        outcome.next
    }

    /// Logs, and records an event. An event that cannot be recorded holds nothing up.
    pub(crate) async fn announce(&self, object: &Object<Spec, Status>, type_: EventType, reason: &str, note: &str) {
        let (kind, key) = (self.kind(), Key::of(object));
        match type_ {
            EventType::Normal => tracing::info!(kind, object = %key, reason, note, "progress"),
            EventType::Warning => tracing::warn!(kind, object = %key, reason, note, "problem"),
        }
        let event =
            Event { type_, reason: reason.into(), note: Some(tidy(note)), action: "Reconcile".into(), secondary: None };
        // A recorder that is kept would fold a new message into the last event of the same reason.
        let recorder = Recorder::new(self.client().clone(), MANAGER.into());
        if let Err(error) = recorder.publish(&event, &object.object_ref(self.resource())).await {
            tracing::debug!(kind, object = %key, %error, "cannot record an event");
        }
    }
}

/// One line, since it quotes clouds and tenants and ends up in a terminal.
fn tidy(message: &str) -> String {
    message[..message.floor_char_boundary(MAX_MESSAGE)].replace(char::is_control, " ")
}

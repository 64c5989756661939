//! Callers who act as someone else.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use quick_cache::sync::Cache;
use sha2::{Digest as _, Sha256};
use sluice_flowcontrol::{User, service_account};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::wire::IMPERSONATE;
use crate::cluster;
use crate::refusal::Refusal;

/// The extra that records who really called, where the server cannot see it.
pub(super) const REAL_USER: &str = "sluice.dev/real-user";

const ALLOWED_FOR: Duration = Duration::from_secs(60);
const DENIED_FOR: Duration = Duration::from_secs(10);
const CACHED_PARTS: usize = 65_536;
/// These reviews come before the queues, so each real user gets a few turns of a bounded number.
const TURNS_PER_BUCKET: usize = 2;
const BUCKETS: usize = 16;
/// How long a request waits to be classified as its impersonated user.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn requested(headers: &HeaderMap) -> Result<Option<User>, Refusal> {
    match IMPERSONATE.decode(headers) {
        Some(wanted) if wanted.name.is_empty() => Err(Refusal::malformed(
            StatusCode::INTERNAL_SERVER_ERROR,
            "requested groups, extras or a UID without impersonating a user",
        )),
        wanted => Ok(wanted),
    }
}

pub(super) struct Impersonations {
    verdicts: Cache<[u8; 32], (bool, Instant)>,
    turns: [Arc<Semaphore>; BUCKETS],
    client: kube::Client,
    control: Handle,
}

impl Impersonations {
    pub(super) fn new(client: kube::Client) -> Self {
        let turns = std::array::from_fn(|_| Arc::new(Semaphore::new(TURNS_PER_BUCKET)));
        Self { verdicts: Cache::new(CACHED_PARTS), turns, client, control: Handle::current() }
    }

    /// For classifying only, since the server decides. When in doubt, no.
    pub(super) async fn is_allowed(&self, real: &User, wanted: &User) -> bool {
        let all_parts = async {
            for spec in reviews(real, wanted) {
                let key = Sha256::digest(serde_json::to_vec(&spec).ok()?).into();
                let cached = || self.verdicts.get(&key).filter(|(_, until)| Instant::now() < *until);
                let (allowed, _) = match cached() {
                    Some(verdict) => verdict,
                    None => {
                        let turn = self.turn(real).await;
                        match cached() {
                            Some(verdict) => verdict,
                            None => {
                                let allowed = self.ask(spec, turn).await.ok()?;
                                let verdict =
                                    (allowed, Instant::now() + if allowed { ALLOWED_FOR } else { DENIED_FOR });
                                self.verdicts.insert(key, verdict);
                                verdict
                            }
                        }
                    }
                };
                allowed.then_some(())?;
            }
            Some(())
        };
        matches!(tokio::time::timeout(PATIENCE, all_parts).await, Ok(Some(())))
    }

    /// The check that the server would make, part by part and never from a cache.
    pub(super) async fn authorize(&self, real: &User, wanted: &User) -> Result<(), Refusal> {
        for spec in reviews(real, wanted) {
            let part = spec.resource_attributes.clone().unwrap_or_default();
            if !self.ask(spec, self.turn(real).await).await? {
                let [resource, name, group] = [part.resource, part.name, part.group].map(Option::unwrap_or_default);
                return Err(Refusal::Forbidden(format!(
                    "{resource} {name:?} is forbidden: User {:?} cannot impersonate resource {resource:?} in API group {group:?}",
                    real.name
                )));
            }
        }
        Ok(())
    }

    async fn turn(&self, real: &User) -> impl Send + 'static {
        let bucket = usize::from(Sha256::digest(&real.name)[0]) % BUCKETS;
        self.turns[bucket].clone().acquire_owned().await
    }

    /// The turn lasts as long as the call, also if the caller hangs up.
    async fn ask(&self, spec: SubjectAccessReviewSpec, turn: impl Send + 'static) -> Result<bool, Refusal> {
        let client = self.client.clone();
        let answer = self.control.spawn(async move {
            let _turn = turn;
            cluster::review(&client, &SubjectAccessReview { spec, ..SubjectAccessReview::default() }).await
        });
        match answer.await {
            Ok(Ok(review)) => Ok(review.status.is_some_and(|status| status.allowed)),
            _ => Err(Refusal::Unidentified("its SubjectAccessReview of the impersonation failed".into())),
        }
    }
}

/// One review for each part of the wanted identity.
fn reviews(real: &User, wanted: &User) -> impl Iterator<Item = SubjectAccessReviewSpec> + Send {
    let part = |group: &str, resource: &str, name: &str| ResourceAttributes {
        name: Some(name.to_owned()),
        ..cluster::attributes("impersonate", group, resource)
    };
    let mut parts = vec![match service_account(&wanted.name) {
        Some((namespace, name)) => {
            ResourceAttributes { namespace: Some(namespace.to_owned()), ..part("", "serviceaccounts", name) }
        }
        None => part("", "users", &wanted.name),
    }];
    parts.extend(wanted.groups.iter().map(|group| part("", "groups", group)));
    for (key, values) in &wanted.extra {
        parts.extend(values.iter().map(|value| part("authentication.k8s.io", &format!("userextras/{key}"), value)));
    }
    parts.extend((!wanted.uid.is_empty()).then(|| part("authentication.k8s.io", "uids", &wanted.uid)));
    parts.into_iter().map(|part| SubjectAccessReviewSpec {
        user: Some(real.name.clone()),
        uid: Some(real.uid.clone()),
        groups: Some(real.groups.clone()),
        extra: Some(real.extra.clone()),
        resource_attributes: Some(part),
        non_resource_attributes: None,
    })
}

//! A managed resource's connection Secret, in the controller's own namespace. Tenants get copies of it.

use std::rc::Rc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt as _;
use kube::api::ObjectMeta;
use rand::distr::{Alphanumeric, SampleString as _};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::steps::wait_if_busy;
use super::{Line, Pass};
use crate::cloud::{Change, Observed, Phase};
use crate::outcome::Problem;
use crate::remote::KUBECONFIG;
use crate::resources::managed::{Details, Fields, IMPORT, Managed, OBSERVE_ONLY, OWNER_ID};
use crate::resources::{Key, Metadata as _, READY};
use crate::world::{ManagedKind, World};

pub(crate) const SECRET_TYPE: &str = "sluice.dev/connection";
const PASSWORD: &str = "password";
const PASSWORD_LENGTH: usize = 32;
/// On a Secret that is not yet fit to be copied, with one of the two values below.
const PENDING: &str = "sluice.dev/pending";
/// The create call takes its password to the cloud.
const CREATION: &str = "creation";
/// The cloud may have another password.
const RESET: &str = "reset";
/// The namespace that has been given a Secret's contents.
const TENANT: &str = "sluice.dev/tenant";

/// The annotations that say whom a Secret was made for.
fn holder(resource: &Managed) -> impl Iterator<Item = (&'static str, &str)> {
    let tenant = resource.spec.claim_ref.as_ref().map(|claim| (TENANT, claim.namespace.as_str()));
    resource.annotation(OWNER_ID).map(|id| (OWNER_ID, id)).into_iter().chain(tenant)
}

/// What was made for an earlier object of this name, or shown to another tenant, counts as lost and is replaced.
fn is_for(secret: &Secret, resource: &Managed) -> bool {
    holder(resource).all(|(name, value)| secret.annotation(name).is_none_or(|recorded| recorded == value))
}

fn secret_key(world: &World, kind: &ManagedKind, resource: &Managed) -> Key {
    Key::new(&world.namespace, &format!("{}-{}", kind.info().kind.to_lowercase(), resource.name_any()))
}

pub(crate) fn owner_of(world: &'static World, secret: &Secret) -> Option<(&'static ManagedKind, Key)> {
    let (kind, name) = secret.metadata.name.as_deref()?.split_once('-')?;
    Some((world.kinds.iter().find(|it| it.info().kind.eq_ignore_ascii_case(kind))?, Key::global(name)))
}

/// The resource's Secret, if what it holds is known to work.
pub(crate) fn complete_secret(world: &World, kind: &ManagedKind, resource: &Managed) -> Option<Rc<Secret>> {
    let secret = world.own_secrets.get(&secret_key(world, kind, resource)).filter(|secret| is_for(secret, resource))?;
    let needs_password = kind.info().has_password && !resource.is_marked(OBSERVE_ONLY);
    let has_password = secret.data.as_ref().is_some_and(|data| data.contains_key(PASSWORD));
    (secret.annotation(PENDING).is_none() && (has_password || !needs_password)).then_some(secret)
}

impl Pass<'_> {
    /// The password for a create, stored. An earlier create may have given the cloud one that is since lost.
    pub(super) async fn password(&mut self, was_requested: bool) -> Result<String, Problem> {
        let (mut details, pending) = self.stored();
        let pending = match pending {
            _ if !self.kind.info().has_password => return Ok(String::new()),
            _ if was_requested && !details.contains_key(PASSWORD) => RESET,
            Some(RESET) if was_requested => RESET,
            _ => CREATION,
        };
        let password = details.entry(PASSWORD.to_owned()).or_insert_with(new_password).clone();
        self.store(&details, Some(pending)).await?;
        Ok(password)
    }

    /// Brings the Secret up to date for a usable resource, which is ready once that is complete.
    pub(super) async fn publish(
        &mut self,
        line: &mut Line,
        observed: &Observed<Fields>,
        is_ours: bool,
    ) -> Result<(), Problem> {
        let observes_only = self.resource.is_marked(OBSERVE_ONLY);
        let (mut details, pending) = self.stored();
        let is_usable = matches!(observed.phase, Phase::Ready | Phase::Changing);
        // A cluster with failed nodes still answers, and its token must not run out meanwhile.
        let must_renew = observed.phase == Phase::Impaired && details.contains_key(KUBECONFIG);
        if self.resource.is_deleting() || !(is_usable || must_renew) || !(is_ours || observes_only) {
            return Ok(());
        }
        if details.is_empty() && self.memory.secret_due.is_some_and(|due| Instant::now() < due) {
            let key = secret_key(self.world, self.kind, &self.resource);
            return Err(Problem::new(
                "SecretMissing",
                format!("unless the Secret {key} is restored soon, it is made anew"),
            ));
        }
        details.extend(observed.details.clone());
        // The password of a create never reached a resource that someone else made.
        let is_doubtful = pending == Some(RESET) || pending.is_some() && (!is_ours || self.resource.is_marked(IMPORT));
        if observes_only {
            // What the cloud may not have is no use, and nobody will give it to the cloud.
            details.retain(|key, _| key != PASSWORD || !is_doubtful);
        } else {
            let needs_reset = self.kind.info().has_password && (is_doubtful || !details.contains_key(PASSWORD));
            if needs_reset && !self.reset_password(line, observed, &mut details).await? {
                return Ok(());
            }
            let step = self.kind.driver.credentials(&*line.account.session, &line.target, observed, &details);
            let issued = self.call(line, "credentials", step).await?;
            details.extend(issued);
        }
        self.store(&details, None).await?;
        if is_usable {
            self.status.conditions.set(READY, true, "Available", "");
        }
        Ok(())
    }

    /// Returns whether the cloud has the password in `details` by now.
    async fn reset_password(
        &mut self,
        line: &mut Line,
        observed: &Observed<Fields>,
        details: &mut Details,
    ) -> Result<bool, Problem> {
        let password = details.entry(PASSWORD.to_owned()).or_insert_with(new_password).clone();
        if self.memory.password_under_way.as_ref() == Some(&password) {
            return Ok(true);
        }
        self.set_unready("SettingPassword", "");
        self.store(details, Some(RESET)).await?;
        if observed.phase != Phase::Ready {
            return Ok(false);
        }
        line.target.password.clone_from(&password);
        if let Err(error) = self.change(line, Change::SetPassword(observed)).await {
            return wait_if_busy(error).and(Err(Problem::Stale));
        }
        self.memory.password_under_way = Some(password);
        Ok(self.memory.operation.is_none())
    }

    pub(super) async fn delete_secret(&self) -> Result<(), Problem> {
        match self.world.own_secrets.get(&secret_key(self.world, self.kind, &self.resource)) {
            Some(secret) => self.world.own_secrets.delete(&secret).await,
            None => Ok(()),
        }
    }

    /// A cloud may quote a request in its error.
    pub(super) fn hide_password(&self, message: &mut String) {
        if let Some(password) = self.stored().0.get(PASSWORD).filter(|password| !password.is_empty()) {
            *message = message.replace(password, "[hidden]");
        }
    }

    fn stored(&self) -> (Details, Option<&'static str>) {
        let cached = self.world.own_secrets.get(&secret_key(self.world, self.kind, &self.resource));
        let Some(secret) = cached.or(self.memory.secret.clone()).filter(|secret| is_for(secret, &self.resource)) else {
            return Default::default();
        };
        let text = |(key, value): (&String, &ByteString)| (key.clone(), String::from_utf8_lossy(&value.0).into_owned());
        let pending = secret.annotation(PENDING).map(|why| if why == CREATION { CREATION } else { RESET });
        (secret.data.iter().flatten().map(text).collect(), pending)
    }

    async fn store(&mut self, details: &Details, pending: Option<&'static str>) -> Result<(), Problem> {
        let (secrets, key) = (&self.world.own_secrets, secret_key(self.world, self.kind, &self.resource));
        let data = details.iter().map(|(key, value)| (key.clone(), ByteString(value.clone().into()))).collect();
        let is_labelled = |secret: &Secret| holder(&self.resource).all(|(name, _)| secret.annotation(name).is_some());
        let secret = match secrets.get(&key) {
            Some(secret) if self.stored() == (details.clone(), pending) && is_labelled(&secret) => secret,
            Some(secret) => {
                let mut patch = json!({"metadata": {"annotations": {PENDING: pending}}, "data": data});
                holder(&self.resource).for_each(|(name, value)| patch["metadata"]["annotations"][name] = value.into());
                secret.data.iter().flatten().filter(|(key, _)| !details.contains_key(*key)).for_each(|(key, _)| {
                    patch["data"][key] = Value::Null;
                });
                secrets.patch(&secret, patch).await?
            }
            None => {
                let annotations = holder(&self.resource).chain(pending.map(|why| (PENDING, why)));
                let annotations = Some(annotations.map(|(name, value)| (name.to_owned(), value.to_owned())).collect());
                let metadata = ObjectMeta { name: Some(key.name), annotations, ..ObjectMeta::default() };
                let type_ = Some(SECRET_TYPE.to_owned());
                secrets.create(&Secret { metadata, data: Some(data), type_, ..Secret::default() }).await?
            }
        };
        self.memory.secret = Some(secret);
        Ok(())
    }
}

/// Letters and digits, which need no escaping in a URL. Azure wants all three classes.
fn new_password() -> String {
    let classes: [fn(&u8) -> bool; 3] = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
    let mut passwords = std::iter::repeat_with(|| Alphanumeric.sample_string(&mut rand::rng(), PASSWORD_LENGTH));
    passwords.find(|it| classes.iter().all(|class| it.as_bytes().iter().any(class))).expect("they never run out")
}

//! Connects each Provider to its cloud, and keeps it and its Secret for as long as a resource needs them.

use std::pin::pin;
use std::rc::Rc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use futures_util::StreamExt as _;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt as _;
use kube::api::{Api, Patch, PatchParams};
use kube::runtime::{WatchStreamExt as _, watcher};
use serde_json::json;
use sha2::{Digest as _, Sha256};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::cloud::Login;
use crate::cloud::account::{Account, Pace};
use crate::outcome::{Outcome, Problem};
use crate::resources::provider::{Provider, ProviderSpec, ProviderStatus};
use crate::resources::{FINALIZER, Key, Metadata as _, READY};
use crate::triggers;
use crate::workers::{Next, Reconcile};
use crate::world::{CloudState, World};

/// The reason why a Provider, or its Secret, outlasts its deletion.
pub(crate) const IN_USE: &str = "InUse";

#[derive(Clone, Copy)]
pub(crate) struct Providers {
    pub(crate) world: &'static World,
    pub(crate) cloud: &'static CloudState,
}

#[derive(Default)]
pub(crate) struct Memory {
    watch: Option<(Key, AbortOnDropHandle<()>)>,
    /// The account, and the spec and credentials that it was connected with.
    connected: Option<(Rc<Account>, ProviderSpec, Option<Vec<u8>>)>,
    checked_at: Option<Instant>,
}

impl Reconcile for Providers {
    type Memory = Memory;

    async fn reconcile(self, key: &Key, memory: &mut Memory) -> Next {
        let Some(mut provider) = self.cloud.providers.get(key) else {
            self.cloud.accounts.borrow_mut().remove(&key.name);
            triggers::provider_changed(self.world, self.cloud, &key.name);
            // One that was removed by force has left its finalizer on its Secret.
            let Some((secret, _)) = &memory.watch else { return Next::Forget };
            return Outcome::from(self.secret(&key.name, secret, |_| false).await.map(|_| Next::Forget)).next;
        };
        let mut status = provider.status.clone();
        let result = self.pass(&mut provider, &mut status, memory).await;
        self.cloud.providers.conclude(&provider, status, result.into()).await
    }
}

impl Providers {
    async fn pass(
        self,
        provider: &mut Rc<Provider>,
        status: &mut ProviderStatus,
        memory: &mut Memory,
    ) -> Result<Next, Problem> {
        let (name, providers) = (provider.name_any(), &self.cloud.providers);
        let wanted = provider.spec.credentials_secret_ref.as_ref().map(|it| Key::new(&it.namespace, &it.name));
        let users = triggers::users_of(self.world, self.cloud, &name).len();
        if let Some(former) = status.protected_secret.as_ref().filter(|former| Some(*former) != wanted.as_ref()) {
            self.secret(&name, former, |_| false).await?;
        }
        status.protected_secret.clone_from(&wanted);
        let is_done = provider.is_deleting() && users == 0;
        if !provider.is_deleting() && !provider.has_finalizer(FINALIZER) {
            let patch = json!({"metadata": {"finalizers": provider.finalizers_with(FINALIZER)}});
            *provider = providers.patch(provider, patch).await?;
        }
        self.watch(&name, wanted.as_ref(), memory);
        let is_needed = |secret: &Secret| !is_done && (users > 0 || !secret.is_deleting());
        let secret = match &wanted {
            Some(key) => self.secret(&name, key, is_needed).await?,
            None => None,
        };
        if is_done {
            providers
                .patch(provider, json!({"metadata": {"finalizers": provider.finalizers_without(FINALIZER)}}))
                .await?;
            return Ok(Next::Later);
        }

        let verdict = self.validate(provider, secret.as_ref(), memory).await;
        match &verdict {
            Err(Problem::Failed { reason, .. }) => status.conditions.set(READY, false, reason, ""),
            _ => status.conditions.set(READY, true, "Available", ""),
        }
        verdict?;
        match (provider.is_deleting(), secret.is_some_and(|secret| secret.is_deleting())) {
            (false, false) => Ok(Next::Poll),
            (true, _) => Err(Problem::new(IN_USE, format!("it is kept until its {users} resources are gone"))),
            (_, true) => Err(Problem::new(IN_USE, format!("its Secret is kept until its {users} resources are gone"))),
        }
    }

    /// Resources use an account whose check fails, since that may be a passing fault or a permission that they do not need.
    async fn validate(self, provider: &Provider, secret: Option<&Secret>, memory: &mut Memory) -> Result<(), Problem> {
        let account = self.connect(provider, secret, memory).await;
        let before = self.cloud.accounts.borrow_mut().insert(provider.name_any(), account.clone());
        if before.is_none_or(|before| before.as_ref().map(Rc::as_ptr) != account.as_ref().map(Rc::as_ptr)) {
            triggers::provider_changed(self.world, self.cloud, &provider.name_any());
        }
        let account = account?;
        if memory.checked_at.is_none_or(|at| at.elapsed() > self.world.settings.poll_interval / 2) {
            account.pace.wait_for_turn().await;
            account.pace.run(account.session.check()).await?;
            memory.checked_at = Some(Instant::now());
        }
        Ok(())
    }

    async fn connect(
        self,
        provider: &Provider,
        secret: Option<&Secret>,
        memory: &mut Memory,
    ) -> Result<Rc<Account>, Problem> {
        let spec = &provider.spec;
        let credentials = credentials(spec, secret)?;
        if let Some((account, ..)) = memory.connected.as_ref().filter(|it| (&it.1, &it.2) == (spec, &credentials)) {
            return Ok(account.clone());
        }
        let login = Login {
            spec: spec.fields.clone(),
            credentials: credentials.clone(),
            endpoint: spec.endpoint.as_ref().map(|url| url.trim_end_matches('/').to_owned()),
            ca_pem: spec.ca_bundle.as_deref().map(pem).transpose()?,
            fence: self.world.fence.clone(),
        };
        let rate = self.world.settings.cloud_rate;
        let session = Pace::new(rate).run((self.cloud.kinds.connect)(login)).await?;
        let mut paces = self.cloud.paces.borrow_mut();
        let pace = paces.entry(session.account()).or_insert_with(|| Rc::new(Pace::new(rate))).clone();
        let account = Rc::new(Account { session, pace });
        (memory.connected, memory.checked_at) = (Some((account.clone(), spec.clone(), credentials)), None);
        Ok(account)
    }

    /// Reads a Secret, and gives it this Provider's finalizer or takes that away.
    async fn secret(
        self,
        provider: &str,
        key: &Key,
        keep: impl Fn(&Secret) -> bool,
    ) -> Result<Option<Secret>, Problem> {
        let api = Api::<Secret>::namespaced(self.world.client.clone(), &key.namespace);
        let Some(secret) = api.get_opt(&key.name).await? else { return Ok(None) };
        // Several Providers may share a Secret, and a name can be longer than a finalizer may.
        let digest = Sha256::digest(format!("{}/{provider}", self.cloud.kinds.group));
        let finalizer =
            digest[..8].iter().fold("sluice.dev/provider-".to_owned(), |it, byte| format!("{it}{byte:02x}"));
        let finalizers = match (keep(&secret), secret.has_finalizer(&finalizer)) {
            (true, false) if !secret.is_deleting() => secret.finalizers_with(&finalizer),
            (false, true) => secret.finalizers_without(&finalizer),
            _ => return Ok(Some(secret)),
        };
        let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": secret.resource_version()}});
        let secret = api.patch(&key.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(Some(secret).filter(|secret| !secret.is_deleting() || !secret.finalizers().is_empty()))
    }

    fn watch(self, provider: &str, secret: Option<&Key>, memory: &mut Memory) {
        if memory.watch.as_ref().map(|(watched, _)| watched) == secret {
            return;
        }
        memory.watch = secret.map(|secret| {
            let api = Api::<Secret>::namespaced(self.world.client.clone(), &secret.namespace);
            let config = watcher::Config::default().fields(&format!("metadata.name={}", secret.name));
            let provider = Key::global(provider);
            let task = tokio::task::spawn_local(async move {
                let mut events = pin!(watcher(api, config).default_backoff());
                while let Some(event) = events.next().await {
                    if matches!(
                        event,
                        Ok(watcher::Event::Apply(_) | watcher::Event::Delete(_) | watcher::Event::InitDone)
                    ) {
                        self.cloud.workers.wake(provider.clone());
                    }
                }
            });
            (secret.clone(), AbortOnDropHandle::new(task))
        });
    }
}

fn credentials(spec: &ProviderSpec, secret: Option<&Secret>) -> Result<Option<Vec<u8>>, Problem> {
    let missing = |message: String| Problem::new("CredentialsMissing", message);
    let Some(reference) = &spec.credentials_secret_ref else {
        return spec
            .ambient_credentials
            .then_some(None)
            .ok_or_else(|| missing("it has no credentialsSecretRef".into()));
    };
    let name = Key::new(&reference.namespace, &reference.name);
    let secret = secret.ok_or_else(|| missing(format!("the Secret {name} does not exist")))?;
    let value = secret.data.as_ref().and_then(|data| data.get(&reference.key));
    let value = value.ok_or_else(|| missing(format!("the Secret {name} has no key {:?}", reference.key)))?;
    // An editor on Windows may have begun the file with a byte order mark.
    Ok(Some(value.0.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&value.0).to_vec()))
}

fn pem(bundle: &str) -> Result<Vec<u8>, Problem> {
    if bundle.contains("-----BEGIN") {
        return Ok(bundle.into());
    }
    let decoded = BASE64_STANDARD.decode(bundle.split_whitespace().collect::<String>());
    decoded.map_err(|_| Problem::new("InvalidProvider", "caBundle is neither PEM nor base64"))
}

//! A scene with a Google project of its own, a Provider for it and a Cloud SQL class.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sluice_testbed::cloud::{Google, Match};
use sluice_testbed::eventually;

use super::kinds::{CLOUD_SQL, GCP_PROVIDER, Kind, MYSQL, SECRET};
use super::{Object, Scene, merged, more_calls};

pub(crate) const GET: &str = "sql.instances.get";
pub(crate) const INSERT: &str = "sql.instances.insert";
pub(crate) const PATCH: &str = "sql.instances.patch";
pub(crate) const DELETE: &str = "sql.instances.delete";
pub(crate) const SET_PASSWORD: &str = "sql.users.update";
pub(crate) const OPERATION: &str = "sql.operations.get";

static MARKERS: AtomicU32 = AtomicU32::new(0);

pub(crate) struct Lab {
    pub(crate) scene: Scene,
    pub(crate) google: Google,
}

/// A MySQL claim and what belongs to it.
pub(crate) struct Database {
    pub(crate) claim: Object,
    pub(crate) resource: Object,
    /// The tenant's.
    pub(crate) secret: Object,
    /// Its name in the cloud.
    pub(crate) instance: String,
}

impl Lab {
    pub(crate) async fn shared() -> Result<Self> {
        Self::on(Scene::shared().await?).await
    }

    pub(crate) async fn private() -> Result<Self> {
        Self::on(Scene::private().await?).await
    }

    pub(crate) async fn on(scene: Scene) -> Result<Self> {
        let google = Google::start()?;
        scene.provider(GCP_PROVIDER, google.provider_spec(&scene.name, &scene.name), &google.credentials()).await?;
        scene.class(&scene.name, CLOUD_SQL, json!({})).await?;
        Ok(Self { scene, google })
    }

    /// Claims a database and waits until it is ready.
    pub(crate) async fn database(&self, name: &str) -> Result<Database> {
        let claim = self.claim(MYSQL, name, json!({})).await?;
        claim.settled().await?;
        self.database_of(claim).await
    }

    pub(crate) async fn database_of(&self, claim: Object) -> Result<Database> {
        let (resource, secret) = (self.resource_of(&claim, CLOUD_SQL).await?, self.object(SECRET, &claim.name));
        Ok(Database { instance: resource.annotation("external-name").await?, claim, resource, secret })
    }

    /// An administrator's own MySQL resource, whose name in the cloud is `instance`. `more` is merged into it.
    pub(crate) async fn resource(&self, instance: &str, more: Value) -> Result<Object> {
        let usual = json!({
            "metadata": {"annotations": {"sluice.dev/external-name": instance}},
            "spec": {"providerRef": {"name": self.name}, "engine": "mysql", "reclaimPolicy": "Delete"},
        });
        self.object(CLOUD_SQL, &format!("{}-{instance}", self.name)).create(merged(usual, more)).await
    }

    /// Patches the spec of the scene's class or Provider.
    pub(crate) async fn edit(&self, kind: Kind, spec: Value) -> Result<()> {
        self.object(kind, &self.name).patch(json!({"spec": spec})).await.map(drop)
    }

    /// Waits until the controller has seen the edits of classes so far. Those of one kind reach it in order.
    pub(crate) async fn classes_seen(&self) -> Result<()> {
        let name = format!("{}-marker-{}", self.name, MARKERS.fetch_add(1, Relaxed));
        self.class(&name, CLOUD_SQL, json!({"allowedNamespaces": []})).await?;
        let claim = self.claim(MYSQL, &name, json!({"classRef": {"name": name}})).await?;
        claim.refused("ClassForbidden").await?;
        claim.delete().await
    }

    pub(crate) async fn set_credentials(&self, credentials: &str) -> Result<()> {
        self.object(SECRET, &self.name).patch(json!({"stringData": {"credentials": credentials}})).await.map(drop)
    }

    pub(crate) fn calls(&self, action: &str) -> usize {
        self.google.front.count(Match::action(action))
    }

    pub(crate) fn cloud_writes(&self) -> usize {
        self.google.front.count(Match::writes())
    }

    pub(crate) async fn more(&self, count: usize, calls: Match) -> Result<()> {
        more_calls(&self.google.front, count, calls).await
    }

    /// Waits until a whole pass over the instance has begun and ended.
    pub(crate) async fn looked_at(&self, instance: &str) -> Result<()> {
        self.more(2, Match::action(GET).about(instance)).await
    }

    /// Waits until the Secret has the password that the cloud has, and returns that.
    pub(crate) async fn working_password(&self, secret: &Object, instance: &str) -> Result<String> {
        eventually("the Secret to have the cloud's password", async || {
            let password = self.google.root_password(instance).context("the cloud has none")?;
            ensure!(super::decoded(&secret.get().await?)?.get("password") == Some(&password), "it has another");
            Ok(password)
        })
        .await
    }

    /// A setting as the cloud has it.
    pub(crate) fn setting(&self, instance: &str, name: &str) -> Value {
        self.google.sql().get(instance).unwrap_or_default()["settings"][name].take()
    }
}

impl Deref for Lab {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

//! The whole product as an administrator sets it up: the controller, behind the gateway, with a Google Cloud project.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::cloud::Google;
use crate::{Cluster, Controller, Credential, Gateway, Grant, Kubectl, Launch, eventually};

const POLICY: &str = include_str!("../../../config/policies/controller.yaml");
const PROVIDER: &str = "google";
pub(crate) const CLOUD_API: &str = "/apis/cloud.sluice.dev/v1alpha1";
pub(crate) const GOOGLE_API: &str = "/apis/gcp.sluice.dev/v1alpha1";

/// A cluster with the CRDs, the shipped FlowSchemas, a Provider, and the classes `mysql` and `kubernetes`.
pub struct Installation {
    pub gateway: Gateway,
    pub google: Google,
    pub cluster: Cluster,
    controller_binary: PathBuf,
    controller_credential: Credential,
}

impl Installation {
    /// The controller's namespace and user, as the shipped FlowSchemas name them.
    pub const NAMESPACE: &str = "sluice-system";
    pub const USER: &str = "system:serviceaccount:sluice-system:sluice-controller";

    /// `sluice-controller` is taken from beside the gateway's binary.
    pub async fn start(sluice: &Path, serve_flags: &[String]) -> Result<Self> {
        let controller_binary = sluice.with_file_name("sluice-controller");
        for binary in [sluice, &controller_binary] {
            ensure!(binary.is_file(), "there is no {}: build with --workspace", binary.display());
        }
        let (google, cluster) = (Google::start()?, Cluster::start().await?);
        Controller::install_crds(&controller_binary, &cluster).await?;
        cluster.create("/api/v1/namespaces", json!({"metadata": {"name": Self::NAMESPACE}})).await?;
        let controller_credential = cluster.service_account(Self::NAMESPACE, "sluice-controller").await?;
        cluster.permit(Self::USER, &["get", "list", "watch", "create", "update", "patch", "delete"], &["*"]).await?;
        Kubectl::new(&cluster.endpoint, &cluster.admin)?.run_with_input("create --filename -", POLICY).await?;

        let [secret, provider] = google.secret_and_provider(Self::NAMESPACE, PROVIDER);
        let (secrets, providers) =
            (format!("/api/v1/namespaces/{}/secrets", Self::NAMESPACE), format!("{GOOGLE_API}/providers"));
        let classes = format!("{CLOUD_API}/resourceclasses");
        // The server holds back each first object of a new CRD, so they wait together.
        let objects = [
            (&secrets, secret),
            (&providers, provider),
            (&classes, class("mysql", "cloudsqlinstances")),
            (&classes, class("kubernetes", "gkeclusters")),
        ];
        try_join_all(objects.map(|(path, object)| cluster.create(path, object))).await?;

        let launch =
            Launch::new(sluice)?.upstream(&cluster.endpoint, &cluster.gateway_credential(Grant::Reviews).await?)?;
        let gateway = launch.policy(POLICY)?.args(serve_flags).start().await?;
        Ok(Self { gateway, google, cluster, controller_binary, controller_credential })
    }

    /// Starts one that knows only the gateway's address, and waits until it leads and the Provider is ready.
    pub async fn controller(&self, flags: &[&str]) -> Result<Controller> {
        let flags = [&["--namespace", Self::NAMESPACE], flags].concat();
        let (binary, credential) = (&self.controller_binary, &self.controller_credential);
        let controller = Controller::start(binary, &self.gateway.endpoint, credential, &flags).await?;
        controller.working().await?;
        let (admin, provider) = (self.cluster.admin_client(), format!("{GOOGLE_API}/providers/{PROVIDER}"));
        eventually("the Provider", async || ensure_settled(&admin.read(&provider).await?)).await?;
        Ok(controller)
    }
}

/// An object of `cloud.sluice.dev`.
pub(crate) fn cloud_object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "cloud.sluice.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Fails, showing the status, unless `object` is both ready and synced.
pub(crate) fn ensure_settled(object: &Value) -> Result<()> {
    let conditions = object["status"]["conditions"].as_array().context("it has no conditions")?;
    let holds = |kind| conditions.iter().any(|it| it["type"] == kind && it["status"] == "True");
    ensure!(holds("Ready") && holds("Synced"), "it has the status {}", object["status"]);
    Ok(())
}

fn class(name: &str, plural: &str) -> Value {
    let provisioner = format!("{plural}.gcp.sluice.dev");
    let spec = json!({"provisioner": provisioner, "providerRef": {"name": PROVIDER}, "reclaimPolicy": "Delete"});
    cloud_object("ResourceClass", name, spec)
}

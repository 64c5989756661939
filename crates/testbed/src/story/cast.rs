//! The story's tenants, and what they ask for.

use anyhow::Result;
use serde_json::{Value, json};

use crate::installation::{CLOUD_API, Installation, cloud_object, ensure_settled};
use crate::{Client, becomes, eventually};

/// The namespace of the team that owns the clusters.
pub(super) const PLATFORM: &str = "platform";
/// The namespace of the team that has an application to run.
pub(super) const DEVELOPERS: &str = "default";
pub(super) const APPLICATION: &str = "blog";
pub(super) const DATABASE: &str = "blog-db";

/// A claim or a Workload, with the tenant who makes it. Every call goes through the gateway.
pub(super) struct Wish {
    tenant: Client,
    namespace: &'static str,
    object: Value,
}

pub(super) struct Cast {
    pub(super) private_cluster: Wish,
    pub(super) shared_cluster: Wish,
    pub(super) database: Wish,
    pub(super) workload: Wish,
}

impl Cast {
    pub(super) async fn gather(site: &Installation) -> Result<Self> {
        site.cluster.create("/api/v1/namespaces", json!({"metadata": {"name": PLATFORM}})).await?;
        let (platform, developers) = (tenant(site, PLATFORM).await?, tenant(site, DEVELOPERS).await?);
        let cluster = |name, guests: &[&str]| {
            let spec = json!({"classRef": {"name": "kubernetes"}, "sharedWith": guests});
            let mut object = cloud_object("KubernetesCluster", name, spec);
            // Both have it, so that only the sharing tells them apart.
            object["metadata"]["labels"] = json!({"purpose": "apps"});
            Wish { tenant: platform.clone(), namespace: PLATFORM, object }
        };
        let developed = |object| Wish { tenant: developers.clone(), namespace: DEVELOPERS, object };
        Ok(Self {
            private_cluster: cluster("private", &[]),
            shared_cluster: cluster("shared", &[DEVELOPERS]),
            database: developed(cloud_object("MySQLInstance", DATABASE, json!({"classRef": {"name": "mysql"}}))),
            workload: developed(workload()),
        })
    }

    pub(super) fn claims(&self) -> [&Wish; 3] {
        [&self.private_cluster, &self.shared_cluster, &self.database]
    }
}

impl Wish {
    pub(super) async fn make(&self) -> Result<()> {
        self.tenant.post(&self.collection()).json(&self.object).send().await?.success().map(drop)
    }

    /// Waits until it is ready and synced, and returns it as it then is.
    pub(super) async fn granted(&self) -> Result<Value> {
        eventually(&self.path(), async || {
            let object = self.tenant.read(&self.path()).await?;
            ensure_settled(&object).map(|()| object)
        })
        .await
    }

    /// A claim's Secret, as its tenant reads it.
    pub(super) async fn secret(&self) -> Result<Value> {
        let path = format!("/api/v1/namespaces/{}/secrets/{}", self.namespace, self.name());
        self.tenant.read(&path).await
    }

    /// Deletes it, and waits until the controller has let it go.
    pub(super) async fn withdraw(&self) -> Result<()> {
        let path = self.path();
        self.tenant.request("DELETE", &path).send().await?.success()?;
        becomes(&format!("the answer for {path}"), 404, async || Ok(self.tenant.get(&path).send().await?.status)).await
    }

    fn name(&self) -> &str {
        self.object["metadata"]["name"].as_str().unwrap_or_default()
    }

    fn collection(&self) -> String {
        let kind = self.object["kind"].as_str().unwrap_or_default().to_lowercase();
        format!("{CLOUD_API}/namespaces/{}/{kind}s", self.namespace)
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.name())
    }
}

/// A service account, and so in the priority level of any other that floods the API.
async fn tenant(site: &Installation, namespace: &str) -> Result<Client> {
    let resources = ["kubernetesclusters", "mysqlinstances", "workloads", "secrets"];
    let user = format!("system:serviceaccount:{namespace}:tenant");
    site.cluster.permit(&user, &["get", "create", "delete"], &resources).await?;
    Ok(site.gateway.client(&site.cluster.service_account(namespace, "tenant").await?))
}

fn workload() -> Value {
    let (metadata, labels) = (json!({"name": APPLICATION}), json!({"app": APPLICATION}));
    let container = json!({"name": "main", "image": "none", "envFrom": [{"secretRef": {"name": DATABASE}}]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let deployment = json!({"selector": {"matchLabels": labels}, "template": template});
    let service = json!({"selector": labels, "ports": [{"port": 80}]});
    let spec = json!({
        "clusterSelector": {"matchLabels": {"purpose": "apps"}},
        "clusterNamespaces": [PLATFORM],
        "targetNamespace": APPLICATION,
        "claims": [{"kind": "MySQLInstance", "name": DATABASE}],
        "manifests": [
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        ],
    });
    cloud_object("Workload", APPLICATION, spec)
}

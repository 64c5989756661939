//! The servers and tenants that `demo` and `up` share.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use sluice_testbed::{Cluster, Credential, Gateway, Grant, Launch, Tools};

pub(crate) const OBJECTS: usize = 400;
pub(crate) const OBJECT_BYTES: usize = 10 * 1024;

/// A service account that may read ConfigMaps, and has some in the namespace of its own name.
pub(crate) struct Tenant {
    pub(crate) name: &'static str,
    pub(crate) credential: Credential,
}

impl Tenant {
    async fn create(cluster: &Cluster, name: &'static str, objects: usize, bytes: usize) -> Result<Self> {
        cluster.create("/api/v1/namespaces", json!({"metadata": {"name": name}})).await?;
        let tenant = Self { name, credential: cluster.service_account(name, name).await? };
        let user = format!("system:serviceaccount:{name}:{name}");
        cluster.permit(&user, &["get", "list", "watch"], &["configmaps"]).await?;

        let (admin, filler) = (cluster.admin_client(), "x".repeat(bytes));
        for number in 0..objects {
            let object = json!({"metadata": {"name": format!("item-{number}")}, "data": {"filler": filler}});
            admin.post(&tenant.config_maps()).json(&object).send().await?.success()?;
        }
        Ok(tenant)
    }

    pub(crate) fn config_maps(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.name)
    }
}

pub(crate) struct Stage {
    pub(crate) gateway: Gateway,
    pub(crate) cluster: Cluster,
    pub(crate) noisy: Tenant,
    pub(crate) quiet: Tenant,
}

impl Stage {
    pub(crate) async fn set(sluice: &Path, serve_flags: &[String]) -> Result<Self> {
        println!("Starting etcd, kube-apiserver and Sluice...");
        let cluster = Cluster::start().await?;
        let noisy = Tenant::create(&cluster, "noisy", OBJECTS, OBJECT_BYTES).await?;
        let quiet = Tenant::create(&cluster, "quiet", 1, 100).await?;
        let gateway = Launch::new(sluice)?
            .upstream(&cluster.endpoint, &cluster.gateway_credential(Grant::Reviews).await?)?
            .front_proxy(&cluster.pki.front_proxy_client()?)?
            .args(serve_flags)
            .start()
            .await?;
        Ok(Self { gateway, cluster, noisy, quiet })
    }

    /// Says how to reach the servers, and returns only if one of them dies.
    pub(crate) async fn stay_up(mut self) -> Result<()> {
        self.cluster.pod("default", "echo").await?;
        let folder = self.gateway.home();
        let users =
            [("admin", &self.cluster.admin), ("noisy", &self.noisy.credential), ("quiet", &self.quiet.credential)];
        for (name, credential) in users {
            let kubeconfig = self.gateway.endpoint.kubeconfig(credential);
            fs::write(folder.join(format!("{name}.kubeconfig")), kubeconfig.to_string())?;
        }
        fs::write(folder.join("direct.kubeconfig"), self.cluster.endpoint.kubeconfig(&self.cluster.admin).to_string())?;

        println!("\nSluice is at {}, in front of {}. Try:\n", self.gateway.endpoint.url(), self.cluster.endpoint.url());
        let kubeconfig = folder.join("admin.kubeconfig");
        println!("  {} --kubeconfig {} get namespaces", Tools::find()?.kubectl.display(), kubeconfig.display());
        println!("  curl http://127.0.0.1:{}/metrics\n", self.gateway.admin_port);
        println!(
            "The same folder has noisy.kubeconfig and quiet.kubeconfig, and direct.kubeconfig to go around Sluice."
        );
        println!("The Pod `echo` answers logs, exec and port-forward. Ctrl-C stops everything.");
        loop {
            for process in [&mut self.gateway.process, &mut self.cluster.apiserver, &mut self.cluster.etcd] {
                process.ensure_running()?;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

//! One Azure resource group: our own Resource Manager (ARM) with a token endpoint, and Azurite's blobs.
//!
//! A call's `action` is its method and the last type in its path, such as `PUT flexibleServers`, `GET containers` or
//! `POST listKeys`; or else `token`, `operation`, `blobs`, or `PUT back` for an update that returns what a GET gave.
//! Paths given here start after `providers/`.

mod arm;
mod azurite;
mod services;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use self::arm::{Arm, CLIENT, SECRET, TENANT};
use super::{Call, Front};
use crate::endpoint::{Credential, Endpoint};
use crate::pki::Pki;
use crate::process::{Process, Scratch};
use crate::tools::Tools;

pub struct Azure {
    pub front: Front,
    pub endpoint: Endpoint,
    arm: Arc<Arm>,
}

impl Azure {
    pub const GROUP: &str = "sluice";

    /// A new, empty group, whose operations end at the next call.
    pub fn start() -> Result<Self> {
        let (arm, pki) = (Arc::new(Arm::new()), Pki::new()?);
        let front = Front::start_tls(arm.clone(), pki.server_config()?)?;
        let endpoint = Endpoint { port: front.port(), ca_pem: pki.ca.pem() };
        arm.state.lock().url = endpoint.url();
        Ok(Self { front, endpoint, arm })
    }

    /// As `az ad sp create-for-rbac` prints them.
    pub fn credentials(&self) -> Value {
        json!({"appId": CLIENT, "displayName": "sluice", "password": SECRET, "tenant": TENANT})
    }

    /// Without its credentials. No two in a process have the same subscription.
    pub fn provider_spec(&self) -> Value {
        json!({
            "subscriptionID": self.arm.subscription,
            "resourceGroup": Self::GROUP,
            "location": "West Europe",
            "endpoint": self.endpoint.url(),
            "caBundle": self.endpoint.ca_pem,
        })
    }

    /// AKS clusters are this server from now on, and their administrator's kubeconfig has this credential.
    pub fn offer_cluster(&self, server: &Endpoint, admin: &Credential) {
        self.arm.state.lock().kubeconfig = server.kubeconfig(admin);
    }

    /// How long operations take from now on.
    pub fn set_delay(&self, delay: Duration) {
        self.arm.state.lock().delay = delay;
    }

    pub fn finish_operations(&self) {
        self.arm.state.lock().finish(true);
    }

    /// The next operation to start ends in this error, and has no effect.
    pub fn fail_next_operation(&self, code: &str, message: &str) {
        self.arm.state.lock().failure = Some(json!({"code": code, "message": message}));
    }

    /// Another customer has this global name.
    pub fn take_name(&self, name: &str) {
        self.arm.state.lock().taken.push(name.to_owned());
    }

    /// A server's password, or a cache's key once that has been regenerated.
    pub fn password(&self, path: &str) -> Option<String> {
        self.arm.state.lock().passwords.get(path).cloned()
    }

    /// The first key of a storage account or a cache, by its name.
    pub fn key(name: &str) -> String {
        services::key(name)
    }

    /// Calls ARM as someone at the portal would: past the front, unrecorded and at once. A 404 is `None`.
    pub async fn portal(&self, method: &str, path: &str, body: Value) -> Result<Option<Value>> {
        let target = format!("{}/providers/{path}?api-version={}", self.arm.group(), services::api_version(path));
        let answer = self.arm.serve(&Call::new(method, &target, body.to_string())).await;
        if method != "GET" {
            self.finish_operations();
        }
        ensure!(answer.status < 300 || answer.status == 404, "{method} {path} got {}: {}", answer.status, answer.body);
        Ok((answer.status != 404).then(|| serde_json::from_str(&answer.body).unwrap_or_default()))
    }

    /// Runs Python with Azure's clients at hand, and returns the JSON that it prints. It finds `input` as `given`,
    /// and `connect(Class)` gives it a client of this fake.
    pub async fn python(&self, script: &str, input: &Value) -> Result<Value> {
        const PRELUDE: &str = "import json, sys, types
url, subscription, token, given = *sys.argv[1:4], json.loads(sys.argv[4])
login = types.SimpleNamespace(get_token=lambda *_, **__: types.SimpleNamespace(token=token, expires_on=2**32))
connect = lambda kind: kind(login, subscription, base_url=url, connection_verify=False, polling_interval=0.1)
";
        let (python, home) = (tokio::task::spawn_blocking(Tools::azure_python).await??, Scratch::new()?);
        let mut command = home.command(python);
        command.args([
            "-W",
            "ignore",
            "-c",
            &format!("{PRELUDE}{script}"),
            &self.endpoint.url(),
            &self.arm.subscription,
        ]);
        let output = Process::spawn(command.args([self.arm.token(), input.to_string()]))?.exit().await?.success()?;
        serde_json::from_str(&output).with_context(|| format!("Python printed {output}"))
    }
}

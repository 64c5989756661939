//! One kube-apiserver of a cluster.

use std::ops::{Deref, DerefMut};
use std::process::Command;

use anyhow::Result;

use crate::endpoint::{Credential, Endpoint, Port};
use crate::process::{Process, Scratch};
use crate::tools::Tools;

/// It is also its [`Process`], so `signal("STOP")` freezes it and `signal("CONT")` thaws it. It is killed on drop.
pub struct ApiServer {
    pub endpoint: Endpoint,
    process: Process,
    command: Command,
    admin: Credential,
    _port: Port,
    _home: Scratch,
}

impl ApiServer {
    pub(super) async fn start(flags: &[String], ca_pem: String, admin: &Credential) -> Result<Self> {
        let (port, home) = (Port::reserve()?, Scratch::new()?);
        let mut command = home.command(Tools::find()?.kube_apiserver);
        command.arg(format!("--secure-port={}", port.number()));
        command.args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"]);
        // The `kubernetes` Service may not have a loopback endpoint.
        command.arg("--endpoint-reconciler-type=none").args(flags);
        let mut server = Self {
            endpoint: Endpoint { port: port.number(), ca_pem },
            process: Process::spawn(&mut command)?,
            command,
            admin: admin.clone(),
            _port: port,
            _home: home,
        };
        server.become_ready().await?;
        Ok(server)
    }

    /// Ends it without warning, if it is running. Its port stays reserved, and refuses connections.
    pub async fn kill(&mut self) -> Result<()> {
        if self.process.signal("KILL").is_ok() {
            self.process.exit().await?;
        }
        Ok(())
    }

    /// Kills it, and waits for another to be ready on the same port.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill().await?;
        self.process = Process::spawn(&mut self.command)?;
        self.become_ready().await
    }

    async fn become_ready(&mut self) -> Result<()> {
        // The server fills in the last two only after it reports ready.
        let paths = [
            "/readyz",
            "/api/v1/namespaces/default",
            "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
        ];
        let is_ready = async |_: &Process| {
            let client = self.endpoint.client(&self.admin);
            for path in paths {
                client.get(path).send().await?.success()?;
            }
            anyhow::Ok(())
        };
        self.process.wait_for("kube-apiserver to be ready", is_ready).await
    }
}

impl Deref for ApiServer {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for ApiServer {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

//! The real Helm, with a home of its own.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::endpoint::{Credential, Endpoint};
use crate::process::{Process, Scratch};
use crate::tools::Tools;

pub struct Helm {
    binary: PathBuf,
    home: Scratch,
}

impl Helm {
    /// For the commands that need no cluster, such as `lint` and `template`.
    pub fn new() -> Result<Self> {
        Ok(Self { binary: Tools::helm()?, home: Scratch::new()? })
    }

    pub fn on(server: &Endpoint, credential: &Credential) -> Result<Self> {
        let helm = Self::new()?;
        helm.home.write(".kube/config", server.kubeconfig(credential).to_string())?;
        Ok(helm)
    }

    /// Writes a values file, and returns the flag that names it.
    pub fn values(&self, values: &Value) -> Result<String> {
        Ok(format!("--values={}", self.home.write("values.json", values.to_string())?))
    }

    /// The output of a command that has to succeed.
    pub async fn run(&self, arguments: &[&str]) -> Result<String> {
        let mut process = Process::spawn(self.home.command(&self.binary).args(arguments))?;
        process.exit().await?.success().with_context(|| format!("helm {}", arguments.join(" ")))
    }
}

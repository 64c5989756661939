//! The `sluice` binary, driven from outside as an operator would.

use std::ffi::OsStr;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::client::{self, Client};
use crate::endpoint::{Credential, Endpoint};
use crate::metrics::Metrics;
use crate::pki::Certificate;
use crate::process::{Exit, Process, Scratch};
use crate::reply::Reply;
use crate::wait::eventually;

/// A `sluice serve` that is about to start, in an empty home folder which is also its working folder.
///
/// Free ports and JSON logs are asked for by `SLUICE_*` variables, which leaves every flag to the caller.
#[must_use]
pub struct Launch {
    command: Command,
    home: Scratch,
    ca_file: PathBuf,
    shows_log: bool,
}

impl Launch {
    pub fn new(binary: impl AsRef<Path>) -> Result<Self> {
        let home = Scratch::new()?;
        let mut command = home.command(std::path::absolute(binary)?);
        command.arg("serve").env("SLUICE_LOG_FORMAT", "json");
        command.env("SLUICE_LISTEN", "127.0.0.1:0").env("SLUICE_ADMIN_LISTEN", "127.0.0.1:0");
        Ok(Self { command, ca_file: home.path().join(".local/state/sluice/ca.crt"), home, shows_log: false })
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Writes a file in the home folder.
    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Result<Self> {
        self.home.write(name, contents)?;
        Ok(self)
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    /// Forwards to `server`, and makes its own calls with `credential`.
    pub fn upstream(self, server: &Endpoint, credential: &Credential) -> Result<Self> {
        Ok(self.file("kubeconfig", server.kubeconfig(credential).to_string())?.args(["--kubeconfig", "kubeconfig"]))
    }

    /// Sends certificate callers on as `X-Remote-*` under `certificate`.
    pub fn front_proxy(self, certificate: &Certificate) -> Result<Self> {
        let launch = self.file("proxy.crt", &certificate.pem)?.file("proxy.key", &certificate.key_pem)?;
        Ok(launch.args(["--proxy-client-cert-file", "proxy.crt", "--proxy-client-key-file", "proxy.key"]))
    }

    /// Loads `text` from `policy.yaml` in the home folder.
    pub fn policy(self, text: &str) -> Result<Self> {
        Ok(self.file("policy.yaml", text)?.args(["--policy", "policy.yaml"]))
    }

    /// Names the CA that signed the serving certificate, where that is not the one in the default `--cert-dir`.
    pub fn signed_by(mut self, ca_file: impl AsRef<Path>) -> Self {
        self.ca_file = self.home.path().join(ca_file);
        self
    }

    /// Prints the end of the log when the gateway is dropped. The test harness shows that only if the test failed.
    pub fn showing_log(mut self) -> Self {
        self.shows_log = true;
        self
    }

    /// Starts the bare process. Its home folder lasts as long as `self`.
    pub fn spawn(&mut self) -> Result<Process> {
        Process::spawn(&mut self.command)
    }

    /// Waits until the gateway listens, and fails with its log if it exits first.
    pub async fn start(mut self) -> Result<Gateway> {
        let mut process = self.spawn()?;
        let listening = eventually("the gateway to listen", async || {
            if let Err(exited) = process.ensure_running() {
                return Ok(Err(exited));
            }
            entries(&process, "listening").pop().map(Ok).with_context(|| process.stderr_tail())
        })
        .await??;
        let port = |field| port_in(&listening, field);
        let ca_pem = fs::read_to_string(&self.ca_file).with_context(|| self.ca_file.display().to_string())?;
        let endpoint = Endpoint { port: port("listen")?, ca_pem };
        Ok(Gateway { endpoint, admin_port: port("admin")?, process, home: self.home, shows_log: self.shows_log })
    }

    /// Waits for a gateway that is expected not to start.
    pub async fn exit(mut self) -> Result<Exit> {
        self.spawn()?.exit().await
    }
}

/// A running gateway, killed on drop.
pub struct Gateway {
    pub endpoint: Endpoint,
    pub admin_port: u16,
    pub process: Process,
    home: Scratch,
    shows_log: bool,
}

impl Gateway {
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn client(&self, credential: &Credential) -> Client {
        self.endpoint.client(credential)
    }

    /// Replaces a file in the home folder in one step, so that the gateway cannot catch it half written.
    pub fn replace(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::rename(self.home.write("draft", contents)?, self.home().join(name))?)
    }

    /// Another TLS port, by its field in the `listening` log entry.
    pub fn listener(&self, field: &str) -> Result<Endpoint> {
        let listening = self.logs("listening").pop().context("it never listened")?;
        Ok(Endpoint { port: port_in(&listening, field)?, ..self.endpoint.clone() })
    }

    /// A GET on the admin port.
    pub async fn admin(&self, target: &str) -> Result<Reply> {
        client::get_plain(self.admin_port, target).await
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        Ok(Metrics(self.admin("/metrics").await?.success()?.text()))
    }

    /// Waits until [`Metrics::sum`] is `expected`.
    pub async fn metric_reaches(&self, name: &str, labels: &[(&str, &str)], expected: usize) -> Result<()> {
        eventually(&format!("{name} {labels:?} to be {expected}"), async || {
            let value = self.metrics().await?.sum(name, labels);
            ensure!(value == expected as f64, "it is {value}");
            Ok(())
        })
        .await
    }

    /// The log entries so far that have this message.
    pub fn logs(&self, message: &str) -> Vec<Value> {
        entries(&self.process, message)
    }

    /// Waits for a log entry that has this message and satisfies `wanted`.
    pub async fn log_where(&self, message: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        let attempt = async || self.logs(message).into_iter().find(&wanted).with_context(|| self.process.stderr_tail());
        eventually(&format!("the log entry {message:?}"), attempt).await
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if self.shows_log {
            eprintln!("The gateway's log ended with:\n{}", self.process.stderr_tail());
        }
    }
}

fn port_in(listening: &Value, field: &str) -> Result<u16> {
    let address = listening[field].as_str().with_context(|| format!("no {field} in {listening}"))?;
    Ok(address.parse::<SocketAddr>()?.port())
}

fn entries(process: &Process, message: &str) -> Vec<Value> {
    let log = process.stderr();
    let parsed = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    parsed.filter(|entry| entry["message"] == message).collect()
}

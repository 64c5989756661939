//! What the gateway and the controller have in common: a home folder, a JSON log and an admin port.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::client;
use crate::metrics::Metrics;
use crate::process::{Process, Scratch};
use crate::reply::Reply;
use crate::wait::eventually;

/// One of our programs, listening. It is killed on drop.
pub struct Daemon {
    pub admin_port: u16,
    pub process: Process,
    pub(crate) home: Scratch,
    pub(crate) shows_log: bool,
    name: &'static str,
}

impl Daemon {
    /// Waits until `process` listens, and fails with its log if it exits first.
    pub(crate) async fn listening(name: &'static str, mut process: Process, home: Scratch) -> Result<Self> {
        let entry =
            async |process: &Process| entries(process, "listening").pop().with_context(|| process.stderr_tail());
        let listening = process.wait_for(&format!("{name} to listen"), entry).await?;
        Ok(Self { admin_port: port_in(&listening, "admin")?, process, home, shows_log: false, name })
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// A port, by its field in the `listening` log entry.
    pub(crate) fn port(&self, field: &str) -> Result<u16> {
        port_in(&self.logs("listening").pop().context("it never listened")?, field)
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

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.shows_log {
            eprintln!("The log of {} ended with:\n{}", self.name, self.process.stderr_tail());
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

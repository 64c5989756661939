//! A real Prometheus that scrapes one gateway, and promtool.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::client::get_plain;
use crate::endpoint::{Port, loopback};
use crate::gateway::Gateway;
use crate::process::{Exit, Process, Scratch};
use crate::tools::Tools;

pub struct Prometheus {
    _process: Process,
    port: Port,
    _folder: Scratch,
}

impl Prometheus {
    /// Scrapes `gateway` as the job `sluice` and evaluates `rules`, both every second.
    pub async fn start(gateway: &Gateway, rules: &Path) -> Result<Self> {
        let (folder, port) = (Scratch::new()?, Port::reserve()?);
        let target = loopback(gateway.admin_port).to_string();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [rules],
            "scrape_configs": [{"job_name": "sluice", "static_configs": [{"targets": [target]}]}],
        });
        folder.write("prometheus.yml", config.to_string())?;
        let listen = format!("--web.listen-address={}", port.address());
        let mut process = Process::spawn(folder.command(Tools::prometheus()?).arg(listen))?;
        let is_ready = async |_: &Process| get_plain(port.number(), "/-/ready").await?.success();
        process.wait_for("Prometheus to be ready", is_ready).await?;
        Ok(Self { _process: process, port, _folder: folder })
    }

    /// The `data` of a page of the HTTP API, such as `rules`.
    pub async fn api(&self, target: &str) -> Result<Value> {
        Ok(get_plain(self.port.number(), &format!("/api/v1/{target}")).await?.success()?.json()?["data"].take())
    }

    /// The present value of each series that `expression` gives.
    pub async fn query(&self, expression: &str) -> Result<Vec<f64>> {
        let data = self.api(&format!("query?query={}", utf8_percent_encode(expression, NON_ALPHANUMERIC))).await?;
        let series = data["result"].as_array().with_context(|| format!("no result in {data}"))?;
        series.iter().map(|series| Ok(series["value"][1].as_str().context("not a vector")?.parse()?)).collect()
    }
}

/// Runs promtool to its end, with `input` as its standard input.
pub async fn promtool(arguments: &[&str], input: &str) -> Result<Exit> {
    let folder = Scratch::new()?;
    let mut process = Process::spawn(folder.command(Tools::promtool()?).args(arguments))?;
    process.stdin()?.write_all(input.as_bytes())?;
    process.exit().await
}

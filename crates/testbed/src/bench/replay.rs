//! How fast `sluice replay` reads a log, and in how much memory.

use std::fs::File;
use std::io::{BufWriter, Write as _};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::readings::{Metric, Readings};
use super::{Run, usage};
use crate::process::Scratch;
use crate::{Process, in_time};

const USERS: usize = 2000;
const POLL: Duration = Duration::from_millis(5);

pub(super) async fn measure(run: Run<'_>, events: usize) -> Result<Readings> {
    let folder = Scratch::new()?;
    write_log(&folder.path().join("audit.log"), events)?;
    let start = Instant::now();
    let mut process =
        Process::spawn(folder.command(&run.sluice.binary).args(["replay", "--output=json", "audit.log"]))?;
    let peak = in_time("the replay to end", peak_until_exit(&process)).await?;
    let took = start.elapsed();
    let report: Value = serde_json::from_str(&process.exit().await?.success()?)?;
    ensure!(report["requests"] == events, "it counted {} of {events} requests", report["requests"]);
    Ok(Readings::default()
        .with_time(Metric::ReplayTime, Some(took))
        .with(Metric::EventTime, took.as_secs_f64() * 1e6 / events as f64)
        .with(Metric::ReplayPeak, peak))
}

async fn peak_until_exit(process: &Process) -> f64 {
    let mut peak = 0.0;
    // A process that has ended has no memory to show.
    while let Ok(so_far) = usage::peak_mib(process.id()) {
        peak = so_far;
        tokio::time::sleep(POLL).await;
    }
    peak
}

/// A thousand requests a second, of which a tenth are slow lists. Each has one event, the dearest case.
fn write_log(path: &Path, events: usize) -> Result<()> {
    let time = |ms: usize| {
        format!("2030-01-01T{:02}:{:02}:{:02}.{:03}000Z", ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60, ms % 1000)
    };
    let mut log = BufWriter::new(File::create(path)?);
    for index in 0..events {
        let (namespace, ended) = (format!("team-{}", index % USERS), 1000 + index);
        let (verb, name, took) = if index % 10 == 0 { ("list", "", 200) } else { ("get", "/web", 1 + index % 7) };
        let groups = ["system:serviceaccounts", &format!("system:serviceaccounts:{namespace}"), "system:authenticated"];
        let event = json!({
            "kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "Metadata", "stage": "ResponseComplete",
            "auditID": format!("{index:036}"), "verb": verb,
            "requestURI": format!("/api/v1/namespaces/{namespace}/pods{name}"),
            "user": {"username": format!("system:serviceaccount:{namespace}:operator"), "groups": groups},
            "sourceIPs": ["192.0.2.1"], "userAgent": "operator/v1.0.0 (linux/amd64) kubernetes/0000000",
            "objectRef": {"resource": "pods", "namespace": namespace, "apiVersion": "v1"},
            "responseStatus": {"metadata": {}, "code": 200},
            "requestReceivedTimestamp": time(ended - took), "stageTimestamp": time(ended),
            "annotations": {
                "authorization.k8s.io/decision": "allow",
                "authorization.k8s.io/reason": "RBAC: allowed by RoleBinding \"operator\" of Role \"operator\"",
            },
        });
        writeln!(log, "{event}")?;
    }
    Ok(log.flush()?)
}

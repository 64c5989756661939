//! What claims cost the controller, behind the gateway, with a cloud that answers at once.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::{interval, sleep};

use super::readings::{Metric, Readings};
use super::{Run, usage};
use crate::cloud::Match;
use crate::installation::{CLOUD_API, Installation, cloud_object};
use crate::{Client, Controller, eventually};

/// Far more than the controller can use.
const UNBOUND_RATE: &str = "--cloud-rate=100000";
/// So short that the resources always want more polls than the default rate allows.
const BUSY_POLLS: &str = "--poll-interval=10s";
const TIMED_CLAIMS: usize = 15;
/// Slow enough for the default rate, since a claim takes several calls.
const TIMED_PACE: Duration = Duration::from_secs(1);
const COUNTED_CLAIMS: usize = 100;
const CREATING: Duration = Duration::from_secs(3);
const POLLS_AT_REST: usize = 5;
/// For the events and log lines that follow the last status.
const AFTERMATH: Duration = Duration::from_secs(1);
/// A scrape costs the controller CPU, so they are rare.
const SCRAPE: Duration = Duration::from_millis(250);

/// The time from the start of a claim's POST until the cloud gets its create call, at the default rate.
pub(super) async fn promptness(run: Run<'_>, settled: usize) -> Result<Readings> {
    let mut tenant = Tenant::new(run, &[]).await?;
    let mut controller = tenant.site.controller(&[BUSY_POLLS]).await?;
    let alone = tenant.slowest_to_cloud(&controller).await?;
    controller.end_by("TERM").await?;

    controller = tenant.site.controller(&[UNBOUND_RATE]).await?;
    tenant.claim(&controller, settled - TIMED_CLAIMS).await?;
    controller.end_by("TERM").await?;

    let earlier = tenant.site.google.sql().names();
    controller = tenant.site.controller(&[BUSY_POLLS]).await?;
    let (start, beside) = (Instant::now(), tenant.slowest_to_cloud(&controller).await?);
    let mut polls = tenant.site.google.front.calls(Match::action("sql.instances.get"));
    let is_earlier = |path: &str| earlier.iter().any(|name| path.ends_with(name));
    polls.retain(|call| call.at > start && is_earlier(call.path()));
    ensure!(!polls.is_empty(), "no settled claim was polled meanwhile");
    Ok(Readings::default()
        .with_time(Metric::ToCloudAlone, Some(alone))
        .with_time(Metric::ToCloudBeside, Some(beside))
        .with(Metric::Polls, polls.len() as f64))
}

/// The controller's writes in the gateway's access log, whether or not they succeeded.
pub(super) async fn writes(run: Run<'_>) -> Result<Readings> {
    let mut tenant = Tenant::new(run, &["--access-log=all"]).await?;
    let controller = tenant.site.controller(&[UNBOUND_RATE, "--poll-interval=1s"]).await?;
    let mut readings = Readings::default();
    let mut counted = tenant.writes_after(0, false).await;
    for (metric, delay) in [(Metric::Writes, Duration::ZERO), (Metric::WritesWithCreating, CREATING)] {
        tenant.site.google.set_delay(delay);
        tenant.claim(&controller, COUNTED_CLAIMS).await?;
        let writes = tenant.writes_after(counted, run.verbose).await;
        ensure!(writes > 0, "the access log shows no write");
        readings = readings.with(metric, writes as f64 / COUNTED_CLAIMS as f64);
        counted += writes;
    }

    let polls = || tenant.site.google.front.count(Match::action("sql.instances.get"));
    let before = polls();
    reaches("polls", before + POLLS_AT_REST * tenant.claims, async || Ok(polls())).await?;
    let at_rest = tenant.writes_after(counted, run.verbose).await;
    Ok(readings.with(Metric::WritesAtRest, at_rest as f64).with(Metric::Polls, (polls() - before) as f64))
}

/// The CPU time from the first claim until all are ready, and the peak memory then and after a restart.
pub(super) async fn footprint(run: Run<'_>, count: usize) -> Result<Readings> {
    let mut tenant = Tenant::new(run, &[]).await?;
    let mut controller = tenant.site.controller(&[UNBOUND_RATE]).await?;
    let before = usage::cpu(controller.process.id())?;
    tenant.claim(&controller, count).await?;
    sleep(AFTERMATH).await;
    let (cpu, peak) = (usage::cpu(controller.process.id())? - before, usage::peak_mib(controller.process.id())?);
    controller.end_by("TERM").await?;

    controller = tenant.site.controller(&[UNBOUND_RATE]).await?;
    let observed = async || Ok(controller.metrics().await?.sum("sluice_controller_cloud_calls_total", &[]) as usize);
    reaches("polls", count, observed).await?;
    Ok(Readings::default()
        .with_time(Metric::ControllerCpu, Some(cpu))
        .with(Metric::ControllerPeak, peak)
        .with(Metric::PeakAfterRestart, usage::peak_mib(controller.process.id())?))
}

/// Makes MySQL claims through the gateway.
struct Tenant {
    site: Installation,
    client: Client,
    claims: usize,
}

impl Tenant {
    async fn new(run: Run<'_>, serve_flags: &[&str]) -> Result<Self> {
        let flags: Vec<_> = serve_flags.iter().map(|&flag| flag.to_owned()).chain(run.sluice.flags.clone()).collect();
        let site = Installation::start(&run.sluice.binary, &flags).await?;
        site.cluster.permit("alice", &["create"], &["mysqlinstances"]).await?;
        // For its first five seconds, the server delays each object of a new CRD by two.
        sleep(Duration::from_secs(5)).await;
        Ok(Self { client: site.gateway.client(&site.cluster.alice), site, claims: 0 })
    }

    /// Makes `count` more, and waits until all are ready.
    async fn claim(&mut self, controller: &Controller, count: usize) -> Result<()> {
        self.submit(self.claims..self.claims + count).await?;
        self.claims += count;
        let labels = [("kind", "MySQLInstance"), ("ready", "true"), ("synced", "true")];
        let ready = async || Ok(controller.metrics().await?.sum("sluice_controller_objects", &labels) as usize);
        reaches("ready claims", self.claims, ready).await
    }

    async fn submit(&self, numbers: Range<usize>) -> Result<()> {
        let path = format!("{CLOUD_API}/namespaces/default/mysqlinstances");
        let create = async |number| {
            let claim = cloud_object("MySQLInstance", &format!("db-{number}"), json!({"classRef": {"name": "mysql"}}));
            self.client.post(&path).json(&claim).send().await?.success().map(drop)
        };
        stream::iter(numbers).map(create).buffer_unordered(8).try_collect().await
    }

    async fn slowest_to_cloud(&mut self, controller: &Controller) -> Result<Duration> {
        let (mut pace, mut slowest) = (interval(TIMED_PACE), Duration::ZERO);
        for _ in 0..TIMED_CLAIMS {
            pace.tick().await;
            let start = Instant::now();
            self.claim(controller, 1).await?;
            let creates = self.site.google.front.calls(Match::action("sql.instances.insert"));
            ensure!(creates.len() == self.claims, "{} claims led to {} creates", self.claims, creates.len());
            slowest = slowest.max(creates[self.claims - 1].at - start);
        }
        Ok(slowest)
    }

    /// How many writes, other than to the Lease, have followed the first `counted`.
    async fn writes_after(&self, counted: usize, verbose: bool) -> usize {
        sleep(AFTERMATH).await;
        let mut kinds = BTreeMap::<String, usize>::new();
        let requests = self.site.gateway.logs("request");
        let writes = requests.iter().filter(|it| it["user"] == Installation::USER && it["method"] != "GET");
        let described = writes.map(|it| (it, resource(it["path"].as_str().unwrap_or_default())));
        for (write, resource) in described.filter(|(_, resource)| resource != "leases").skip(counted) {
            let method = write["method"].as_str().unwrap_or_default();
            *kinds.entry(format!("{method} {resource} {}", write["status"])).or_default() += 1;
        }
        if verbose {
            eprintln!("{kinds:#?}");
        }
        kinds.values().sum()
    }
}

/// With its subresource.
fn resource(path: &str) -> String {
    let segments: Vec<_> = path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }).collect();
    let rest = if let ["namespaces", _, rest @ ..] = &segments[..] { rest } else { &segments[..] };
    rest.iter().copied().step_by(2).collect::<Vec<_>>().join("/")
}

/// Waits for as long as the count keeps growing.
async fn reaches(what: &str, goal: usize, count: impl AsyncFn() -> Result<usize>) -> Result<()> {
    let mut reached = 0;
    while reached < goal {
        reached = eventually(&format!("more than {reached} {what}, of {goal}"), async || {
            sleep(SCRAPE).await;
            let now = count().await?;
            ensure!(now > reached, "there are {now}");
            Ok(now)
        })
        .await?;
    }
    Ok(())
}

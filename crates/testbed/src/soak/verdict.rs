//! Prints a soak's figures, and judges them.

use std::fmt;

use anyhow::{Context, Result, ensure};

use super::stage::{REQUEST_TIMEOUT_SECONDS, edition_of};
use super::work::Load;
use crate::{Gateway, Metrics, eventually};

/// How far the last quarter's figure may lie above the second quarter's, as a share of that. The first is warm-up.
const GROWTH: f64 = 0.1;
/// A server that is killed takes some requests with it. More than this share means that the load did not happen.
const FAILURES: f64 = 0.1;
/// There is one a second, so no request lasts this many.
const RECENT_EDITIONS: u64 = 2 * REQUEST_TIMEOUT_SECONDS;

const GAUGES: [&str; 8] = [
    "sluice_buffered_bytes",
    "sluice_shared_read_buffered_bytes",
    "sluice_flowcontrol_current_inqueue_requests",
    "sluice_flowcontrol_current_inqueue_seats",
    "sluice_flowcontrol_current_executing_requests",
    "sluice_flowcontrol_current_executing_seats",
    "sluice_open_streams",
    "sluice_client_connections",
];

#[derive(Clone, Copy)]
pub(super) struct Sample {
    mib: f64,
    descriptors: f64,
    upstream_connections: f64,
    series: f64,
}

impl Sample {
    pub(super) async fn take(gateway: &Gateway) -> Result<Self> {
        let metrics = gateway.metrics().await?;
        Ok(Self {
            mib: gauge(&metrics, "process_resident_memory_bytes")? / f64::from(1 << 20),
            descriptors: gauge(&metrics, "process_open_fds")?,
            upstream_connections: gauge(&metrics, "sluice_upstream_connections")?,
            series: lasting_series(&metrics),
        })
    }

    /// Idle connections stay in the pool by design.
    fn descriptors_outside_the_pool(self) -> f64 {
        self.descriptors - self.upstream_connections
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mib, descriptors, upstream_connections, series } = self;
        write!(f, "{mib:.1} MiB, {descriptors} descriptors of which {upstream_connections} upstream, {series} series")
    }
}

/// A FlowSchema has its many series from its first request until its last one ends, so those of recent editions come
/// and go by chance and are not counted.
fn lasting_series(metrics: &Metrics) -> f64 {
    let newest = metrics.series().filter_map(edition_of).max().unwrap_or_default();
    let lasts = |series: &&str| edition_of(series).is_none_or(|edition| newest - edition > RECENT_EDITIONS);
    metrics.series().filter(lasts).count() as f64
}

/// A gauge that is missing is not at zero.
fn gauge(metrics: &Metrics, name: &str) -> Result<f64> {
    metrics.values(name, &[]).map(f64::abs).reduce(|sum, value| sum + value).with_context(|| format!("no {name}"))
}

#[derive(Default)]
pub(super) struct Verdict {
    failed: Vec<String>,
}

impl Verdict {
    fn row(&mut self, name: &str, passed: bool, figures: impl fmt::Display) {
        println!("  {:<7}{name:<48}{figures}", if passed { "ok" } else { "FAILED" });
        self.failed.extend((!passed).then(|| name.to_owned()));
    }

    pub(super) fn of_loads(&mut self, loads: &[Load]) {
        println!("\nWhat the callers did");
        for Load { name, done, failed, last_failure } in loads {
            let failures = if *failed > 0 { format!(", and {failed} failed: {last_failure:.120}") } else { "".into() };
            let passed = *done > 0 && *failed as f64 <= FAILURES * *done as f64;
            self.row(name, passed, format!("{done}{}", failures.replace('\n', " ")));
        }
    }

    pub(super) async fn of_events(&mut self, gateway: &Gateway, restarts: usize) -> Result<()> {
        let metrics = gateway.metrics().await?;
        println!("\nWhat the gateway went through");
        let successes = |name| metrics.sum(name, &[("result", "success")]);
        let gave_up = [("priority_level", "cramped"), ("reason", "time-out")];
        let events = [
            ("server restarts", restarts as f64),
            ("ejections", metrics.sum("sluice_upstream_ejections_total", &[])),
            ("policy reloads", successes("sluice_policy_reloads_total")),
            ("servers drained by a reload", gateway.logs("upstream retired").len() as f64),
            ("credential reloads", successes("sluice_credentials_reloads_total")),
            ("hang-ups in the queue", metrics.sum("sluice_flowcontrol_rejected_requests_total", &gave_up)),
            ("stalled readers cut off", metrics.sum("sluice_stalled_clients_total", &[])),
            ("followers served", metrics.sum("sluice_shared_reads_total", &[("result", "served")])),
            ("bad tokens reviewed", metrics.sum("sluice_token_reviews_total", &[("result", "invalid")])),
        ];
        for (name, count) in events {
            self.row(name, count > 0.0, count);
        }
        Ok(())
    }

    pub(super) fn of_growth(&mut self, samples: &[Sample]) {
        println!("\nThe second quarter, and the last");
        let mut judge = |name, figure: fn(&Sample) -> f64| {
            let [early, late] = quarters(samples.iter().map(figure).collect());
            let limit = early * (1.0 + GROWTH);
            self.row(name, late <= limit, format!("{early:.1}, then {late:.1}; at most {limit:.1}"));
        };
        judge("resident MiB, median", |sample| sample.mib);
        judge("descriptors, median", |sample| sample.descriptors);
        judge("metric series, median", |sample| sample.series);
    }

    pub(super) async fn of_rest(&mut self, gateway: &Gateway, before: Sample) {
        println!("\nAt rest");
        let look = async || {
            let (metrics, servers) = (gateway.metrics().await?, gateway.admin("/debug/upstreams").await?.json()?);
            let mut rows = Vec::new();
            for name in GAUGES {
                rows.push((name, gauge(&metrics, name)?));
            }
            for (name, field) in [("requests upstream", "requests"), ("streams upstream", "streams")] {
                let counts = servers.as_array().into_iter().flatten().map(|server| server[field].as_f64());
                rows.push((name, counts.sum::<Option<f64>>().with_context(|| format!("no {field} in {servers}"))?));
            }
            let now = Sample::take(gateway).await?;
            let gained = now.descriptors_outside_the_pool() - before.descriptors_outside_the_pool();
            rows.push(("descriptors gained, apart from the pool", gained.max(0.0)));
            anyhow::Ok((rows, now))
        };
        let settled = eventually("the gateway to come to rest", async || {
            let (rows, now) = look().await?;
            ensure!(rows.iter().all(|(_, value)| *value == 0.0), "it has not");
            Ok((rows, now))
        });
        let last = match settled.await {
            Ok(settled) => Ok(settled),
            Err(_) => look().await,
        };
        match last {
            Ok((rows, now)) => {
                rows.into_iter().for_each(|(name, value)| self.row(name, value == 0.0, value));
                println!("  Before the load: {before}\n  After it: {now}");
            }
            Err(error) => self.row("the gauges can be read", false, format!("{error:#}")),
        }
    }

    pub(super) async fn of_exit(&mut self, gateway: &mut Gateway) -> Result<()> {
        println!("\nAfter SIGTERM");
        gateway.process.signal("TERM")?;
        let exit = gateway.process.exit().await?;
        self.row("exit", exit.status.success(), exit.status);
        let panics: Vec<_> = exit.stderr.lines().filter(|line| line.contains("panicked")).collect();
        self.row("panics", panics.is_empty(), format!("{} {}", panics.len(), panics.first().unwrap_or(&"")));
        Ok(())
    }

    pub(super) fn finish(self) -> Result<()> {
        ensure!(self.failed.is_empty(), "the soak failed on: {}", self.failed.join(", "));
        println!("\nThe soak passed.");
        Ok(())
    }
}

/// The median of the second quarter and of the last.
fn quarters(mut values: Vec<f64>) -> [f64; 2] {
    let count = values.len();
    [count / 4..count / 2, count * 3 / 4..count].map(|quarter| {
        let quarter = &mut values[quarter];
        quarter.sort_by(f64::total_cmp);
        quarter.get(quarter.len() / 2).copied().unwrap_or(f64::NAN)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEADY: Sample = Sample { mib: 100.0, descriptors: 90.0, upstream_connections: 9.0, series: 417.0 };

    fn failures(sample: impl Fn(f64) -> Sample) -> Vec<String> {
        let mut verdict = Verdict::default();
        verdict.of_growth(&(0..600).map(f64::from).map(sample).collect::<Vec<_>>());
        verdict.failed
    }

    #[test]
    fn steady_growth_fails_but_warming_up_and_spikes_do_not() {
        let failures = |mib: fn(f64) -> f64| failures(|second| Sample { mib: mib(second), ..STEADY });
        assert_eq!(failures(|second| 100.0 + second / 20.0), ["resident MiB, median"]);
        assert!(failures(|second| second.min(100.0)).is_empty());
        assert!(failures(|second| if second > 570.0 { 300.0 } else { 100.0 }).is_empty());
    }

    #[test]
    fn a_series_left_by_each_reload_fails_but_schemas_that_requests_still_hold_do_not() {
        // Each schema that is held has 84 series, and each earlier one has left `leaked`.
        let failures = |held: fn(u64) -> u64, leaked| {
            failures(|second| {
                let newest = second as u64;
                let mut scrape = "steady 0\n".repeat(376);
                for edition in 0..=newest {
                    let count = if newest - edition < held(newest) { 84 } else { leaked };
                    scrape += &format!("requests{{flow_schema=\"edition-{edition}\"}} 0\n").repeat(count);
                }
                Sample { series: lasting_series(&Metrics(scrape)), ..STEADY }
            })
        };
        assert_eq!(failures(|second| second % 3, 0), [""; 0]);
        assert_eq!(failures(|second| if second > 300 { 3 } else { 1 }, 0), [""; 0]);
        assert_eq!(failures(|_| 1, 1), ["metric series, median"]);
    }
}

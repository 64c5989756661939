//! `make soak`: every kind of load and change at once, for long enough to show a leak.

mod churn;
mod stage;
mod verdict;
mod work;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use self::stage::Stage;
use self::verdict::{Sample, Verdict};
use crate::Gateway;

#[derive(clap::Args)]
pub struct Options {
    /// How long the load lasts. A minute is the least in which everything happens once
    #[arg(long, default_value_t = 600, value_parser = value_parser!(u64).range(60..=86_400))]
    seconds: u64,
}

pub async fn run(options: Options, sluice: &Path, serve_flags: &[String]) -> Result<()> {
    println!("Starting etcd, two kube-apiservers and Sluice...");
    let (mut stage, mut cluster, mut second) = Stage::set(sluice, serve_flags).await?;
    let before = Sample::take(&stage.gateway).await?;

    println!("Running for {} s.\n", options.seconds);
    let end = Instant::now() + Duration::from_secs(options.seconds);
    let outcome = tokio::try_join!(
        work::run(&stage, end).map(Ok),
        churn::reload_files(&stage, &cluster.pki, end),
        churn::upset_servers(&stage, [&mut cluster.apiserver, &mut second], end),
        observe(&stage.gateway, end),
    );
    // If it has died, its last words say more than whatever then failed.
    stage.gateway.process.ensure_running()?;
    let (loads, (), restarts, samples) = outcome?;

    let mut verdict = Verdict::default();
    verdict.of_loads(&loads);
    verdict.of_events(&stage.gateway, restarts).await?;
    verdict.of_growth(&samples);
    verdict.of_rest(&stage.gateway, before).await;
    verdict.of_exit(&mut stage.gateway).await?;
    verdict.finish()
}

async fn observe(gateway: &Gateway, end: Instant) -> Result<Vec<Sample>> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while Instant::now() < end {
        let sample = Sample::take(gateway).await?;
        if samples.len().is_multiple_of(30) {
            println!("{:>5} s  {sample}", start.elapsed().as_secs());
        }
        samples.push(sample);
        sleep(Duration::from_secs(1)).await;
    }
    Ok(samples)
}

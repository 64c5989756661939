//! A process's CPU time and memory, from `/proc`.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// `USER_HZ` is 100 whatever the kernel's own rate.
const TICK: Duration = Duration::from_millis(10);

/// User and system time, of all threads.
pub(super) fn cpu(process: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    // The name comes second and may hold anything. `utime` and `stime` are the 14th and 15th fields.
    let (_, after_name) = stat.rsplit_once(')').context("no name in stat")?;
    let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?;
    Ok(TICK * ticks)
}

pub(super) fn resident_mib(process: u32) -> Result<f64> {
    status_mib(process, "VmRSS:")
}

pub(super) fn peak_mib(process: u32) -> Result<f64> {
    status_mib(process, "VmHWM:")
}

fn status_mib(process: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(kib.with_context(|| format!("no {field:?} for process {process}, which may have died"))?.parse::<f64>()?
        / 1024.0)
}

//! Readings, the targets that they are held to, and the table that shows both.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::load::Sample;

/// In the order of a table's lines.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Metric {
    NeighbourP50,
    NeighbourP99,
    LeaseP99,
    OwnRenewalP99,
    ManagerRenewalP99,
    Synced,
    TakenOut,
    LeadsAfterStop,
    LeadsAfterKill,
    SlowestRead,
    Cpu,
    Served,
    Refused,
    Failed,
    Reached,
    ServerPeak,
    MemoryEach,
    Growth,
    Resident,
    Changes,
    SlowestSchema,
    SlowestRule,
    SlowestAfterKubectl,
    LateChanges,
    ToCloudAlone,
    ToCloudBeside,
    Writes,
    WritesWithCreating,
    WritesAtRest,
    Polls,
    ControllerCpu,
    ControllerPeak,
    PeakAfterRestart,
    ReplayTime,
    EventTime,
    ReplayPeak,
    FailedProbes,
}

impl Metric {
    fn label(self) -> &'static str {
        match self {
            Self::NeighbourP50 => "Neighbour p50, ms",
            Self::NeighbourP99 => "Neighbour p99, ms",
            Self::LeaseP99 => "Lease p99, ms",
            Self::OwnRenewalP99 => "The flooder's renewal p99, ms",
            Self::ManagerRenewalP99 => "The manager's renewal p99, ms",
            Self::Synced => "Until the last watch began, ms",
            Self::TakenOut => "Until the server was out, worst, ms",
            Self::LeadsAfterStop => "Until the other led after a clean stop, worst, ms",
            Self::LeadsAfterKill => "Until the other led after a kill, worst, ms",
            Self::SlowestRead => "Slowest read, ms",
            Self::Cpu => "CPU per request, µs",
            Self::Served => "Served per second",
            Self::Refused => "Refused with 429",
            Self::Failed => "Failed otherwise",
            Self::Reached => "Bad tokens that the server checked, per second",
            Self::ServerPeak => "Server's peak memory, MiB",
            Self::MemoryEach => "Memory for each, KiB",
            Self::Growth => "Memory added, MiB",
            Self::Resident => "Memory in all, MiB",
            Self::Changes => "Changes applied",
            Self::SlowestSchema => "Slowest FlowSchema, ms",
            Self::SlowestRule => "Slowest RequestRule, ms",
            Self::SlowestAfterKubectl => "Longest wait after kubectl had ended, ms",
            Self::LateChanges => "Changes that took over 2 s",
            Self::ToCloudAlone => "Until the cloud was asked, alone, worst, ms",
            Self::ToCloudBeside => "Until the cloud was asked, beside the settled, worst, ms",
            Self::Writes => "Writes per claim",
            Self::WritesWithCreating => "Writes per claim, with a creating state",
            Self::WritesAtRest => "Writes at rest",
            Self::Polls => "Polls of settled claims meanwhile",
            Self::ControllerCpu => "Controller's CPU, ms",
            Self::ControllerPeak => "Controller's peak memory, MiB",
            Self::PeakAfterRestart => "Its peak after a restart, MiB",
            Self::ReplayTime => "The whole replay, ms",
            Self::EventTime => "Time per event, µs",
            Self::ReplayPeak => "Peak memory, MiB",
            Self::FailedProbes => "Failed probes",
        }
    }
}

/// What one measurement found.
#[derive(Default)]
pub(super) struct Readings {
    values: BTreeMap<Metric, f64>,
    /// The neighbour's probes, for the chart.
    pub(super) timeline: Vec<Sample>,
}

impl Readings {
    pub(super) fn with(mut self, metric: Metric, value: f64) -> Self {
        self.values.insert(metric, value);
        self
    }

    pub(super) fn with_time(self, metric: Metric, time: Option<Duration>) -> Self {
        match time {
            Some(time) => self.with(metric, time.as_secs_f64() * 1e3),
            None => self,
        }
    }

    pub(super) fn get(&self, metric: Metric) -> Option<f64> {
        self.values.get(&metric).copied()
    }
}

pub(super) struct Column {
    pub(super) label: &'static str,
    pub(super) readings: Readings,
}

/// A bound on the ratio of Sluice's reading to the first column's.
#[derive(Clone, Copy)]
pub(super) enum Bound {
    AtMost(f64),
    AtLeast(f64),
    /// At most one part in this many.
    Fraction(u32),
    /// The reading itself is zero.
    Zero,
    /// The reading itself is at most this many milliseconds.
    Within(f64),
    /// The reading itself is at most this many of a unit.
    UpTo(f64, &'static str),
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(ratio) => write!(f, "≤ {ratio}"),
            Self::AtLeast(ratio) => write!(f, "≥ {ratio}"),
            Self::Fraction(parts) => write!(f, "≤ 1/{parts}"),
            Self::Zero => write!(f, "0"),
            Self::Within(millis) => write!(f, "≤ {millis} ms"),
            Self::UpTo(most, unit) => write!(f, "≤ {most} {unit}"),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Figure {
    metric: Metric,
    must: Bound,
    goal: Option<Bound>,
    /// A reading this low meets the must whatever the ratio. It does not meet the goal.
    floor: Option<f64>,
}

impl Figure {
    pub(super) const fn must(metric: Metric, must: Bound) -> Self {
        Self { metric, must, goal: None, floor: None }
    }

    pub(super) const fn goal(self, goal: Bound) -> Self {
        Self { goal: Some(goal), ..self }
    }

    pub(super) const fn or_under(self, floor: f64) -> Self {
        Self { floor: Some(floor), ..self }
    }

    fn meets_must(&self, pair: Pair) -> Option<bool> {
        if pair.sluice.zip(self.floor).is_some_and(|(reading, floor)| reading <= floor) {
            return Some(true);
        }
        pair.meets(self.must)
    }
}

/// The two sides of a ratio. Either is missing if its path was not run.
#[derive(Clone, Copy)]
struct Pair {
    sluice: Option<f64>,
    baseline: Option<f64>,
}

impl Pair {
    fn of(metric: Metric, columns: &[Column]) -> Self {
        let sluice = super::Path::Sluice.label();
        // HAProxy must not stand in for a direct run that was left out.
        let compares_with_haproxy = matches!(metric, Metric::Cpu | Metric::MemoryEach);
        let is_baseline = |column: &&Column| {
            column.label != sluice && (compares_with_haproxy || column.label != super::Path::Haproxy.label())
        };
        let read = |column: Option<&Column>| column?.readings.get(metric);
        Self {
            sluice: read(columns.iter().find(|column| column.label == sluice)),
            baseline: read(columns.iter().find(is_baseline)),
        }
    }

    fn meets(self, bound: Bound) -> Option<bool> {
        let sluice = self.sluice?;
        Some(match bound {
            Bound::AtMost(ratio) => sluice <= self.baseline? * ratio,
            Bound::AtLeast(ratio) => sluice >= self.baseline? * ratio,
            Bound::Fraction(parts) => sluice * f64::from(parts) <= self.baseline?,
            Bound::Zero => sluice == 0.0,
            Bound::Within(most) | Bound::UpTo(most, _) => sluice <= most,
        })
    }

    fn ratio(self) -> Option<String> {
        let ratio = self.sluice? / self.baseline?;
        let text = if ratio < 0.1 { format!("1/{:.0}", ratio.recip()) } else { format!("{ratio:.2}") };
        ratio.is_normal().then_some(text)
    }
}

/// The labels of the figures that were judged and missed their must.
pub(super) fn missed(figures: &[Figure], columns: &[Column]) -> impl Iterator<Item = &'static str> {
    let missed = figures.iter().filter(|figure| figure.meets_must(Pair::of(figure.metric, columns)) == Some(false));
    missed.map(|figure| figure.metric.label())
}

/// Every reading, with or without a target, as Markdown.
pub(super) fn table(figures: &[Figure], columns: &[Column]) -> String {
    let labels = columns.iter().map(|column| column.label);
    let header = ["Figure"].into_iter().chain(labels).chain(["Ratio", "Must", "Goal"]);
    let mut lines = vec![header.map(str::to_owned).collect()];
    let metrics: BTreeSet<_> = columns.iter().flat_map(|column| column.readings.values.keys().copied()).collect();
    for metric in metrics {
        let (pair, figure) = (Pair::of(metric, columns), figures.iter().find(|figure| figure.metric == metric));
        let must = figure.map(|figure| {
            let floor = figure.floor.map(|floor| format!(" or {floor} ms")).unwrap_or_default();
            format!("{}{floor}{}", figure.must, verdict(figure.meets_must(pair)))
        });
        let goal = figure.and_then(|figure| figure.goal).map(|goal| format!("{goal}{}", verdict(pair.meets(goal))));
        let readings = columns.iter().map(|column| column.readings.get(metric).map(number));
        let cells = [Some(metric.label().to_owned())].into_iter().chain(readings).chain([pair.ratio(), must, goal]);
        lines.push(cells.map(Option::unwrap_or_default).collect());
    }
    markdown(lines)
}

fn verdict(met: Option<bool>) -> &'static str {
    match met {
        Some(true) => ": met",
        Some(false) => ": **missed**",
        None => "",
    }
}

fn number(value: f64) -> String {
    let decimals = match value {
        _ if value.fract() == 0.0 => 0,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

/// Padded, so that it reads in a terminal too.
fn markdown(mut lines: Vec<Vec<String>>) -> String {
    let width = |index: usize| lines.iter().map(|line| line[index].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let padded = |line: &Vec<String>| {
        line.iter().zip(&widths).map(|(cell, &width)| format!("| {cell:width$} ")).collect::<String>() + "|\n"
    };
    lines.iter().map(padded).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_must_is_judged_against_direct_or_its_floor() {
        let figure = Figure::must(Metric::LeaseP99, Bound::Fraction(2)).or_under(50.0);
        let cases: [(&[_], _); 5] = [
            (&[("Direct", 200.0), ("HAProxy", 10.0), ("Sluice", 100.0)], Some(true)),
            (&[("Direct", 200.0), ("Sluice", 101.0)], Some(false)),
            (&[("Direct", 10.0), ("Sluice", 49.0)], Some(true)),
            (&[("HAProxy", 10.0), ("Sluice", 100.0)], None),
            (&[("Direct", 10.0)], None),
        ];
        for (readings, expected) in cases {
            let column = |&(label, value)| Column { label, readings: Readings::default().with(figure.metric, value) };
            let columns: Vec<_> = readings.iter().map(column).collect();
            assert_eq!(figure.meets_must(Pair::of(figure.metric, &columns)), expected, "{readings:?}");
        }
    }
}

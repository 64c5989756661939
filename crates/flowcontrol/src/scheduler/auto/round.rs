//! The evidence on which the total is next changed: what finished since it last was.

use super::params::PARAMS;
use crate::scheduler::cost::NARROW_SEATS;

/// One request that left its seats.
pub(super) struct Sample {
    pub(super) seats: f64,
    /// The part of its time in which it was not overdue. The rest may not have been the server's, and weighs nothing.
    pub(super) seated: f64,
    /// The server's time.
    pub(super) seconds: f64,
    /// The part of it in which a write was sent to watches.
    pub(super) fan_out: f64,
    /// The seats in use, on average, while it ran.
    pub(super) load: f64,
    pub(super) reserved: bool,
    pub(super) reading: Reading,
}

#[derive(Clone, Copy)]
pub(super) enum Reading {
    Against {
        baseline: f64,
    },
    /// Its shape has no baseline yet.
    Unknown,
    /// It was cut short, so its time says nothing.
    Cut,
}

/// Sums are weighted by seats.
#[derive(Debug, Default)]
pub(super) struct Round {
    pub(super) began: f64,
    /// The controller's integral of the load, when the round began.
    pub(super) area_before: f64,
    /// A request had to wait for the pool.
    pub(super) pool_bound: bool,
    /// A request had to wait at its level's upper limit.
    pub(super) capped: bool,
    seats: f64,
    pub(super) widest: f64,
    work: f64,
    load_by_work: f64,
    judged_work: f64,
    earning_work: f64,
    unknown_work: f64,
    reserved_work: f64,
    taken: f64,
    allowed: f64,
    baseline: f64,
    baseline_by_work: f64,
}

impl Round {
    pub(super) fn new(now: f64, area: f64) -> Self {
        Self { began: now, area_before: area, ..Self::default() }
    }

    pub(super) fn add(&mut self, sample: &Sample) {
        let work = sample.seats * sample.seconds;
        self.seats += sample.seats;
        self.widest = self.widest.max(sample.seats);
        self.work += work;
        self.load_by_work += work * sample.load;
        if sample.reserved {
            self.reserved_work += work;
        }
        match sample.reading {
            Reading::Against { baseline } => {
                let wide = sample.seats > f64::from(NARROW_SEATS);
                let slack = (PARAMS.slack_baselines * baseline).clamp(PARAMS.slack.start, PARAMS.slack.end);
                let allowed = match wide {
                    true => (PARAMS.wide_tolerance * baseline).max(baseline + slack),
                    false => PARAMS.tolerance * baseline + slack,
                };
                self.judged_work += work;
                self.earning_work += work - sample.seats * sample.fan_out;
                let weight = sample.seats * sample.seated;
                self.taken += weight * sample.seconds.min(PARAMS.max_lateness * allowed);
                self.allowed += weight * allowed;
                self.baseline += weight * baseline;
                self.baseline_by_work += work * if wide { baseline } else { baseline.min(PARAMS.max_narrow_seconds) };
            }
            Reading::Unknown => self.unknown_work += work,
            Reading::Cut => {}
        }
    }

    /// A round lasts until what has finished speaks for what was running. Otherwise a few quick gets would vouch for
    /// a flood of lists that has not been heard from.
    pub(super) fn is_over(&self, now: f64, area: f64, wide_running: impl Fn() -> bool) -> bool {
        let (age, area) = (now - self.began, area - self.area_before);
        if age < PARAMS.min_round {
            return false;
        }
        let clear = self.lateness().is_some_and(|lateness| lateness > PARAMS.clear_lateness);
        let samples = if clear { PARAMS.samples_if_clear } else { PARAMS.samples };
        let turned_over = self.seats >= (PARAMS.turnover_seats * area / age).max(samples * self.widest)
            && self.work >= PARAMS.turnover_work * area;
        turned_over && self.seats > 0.0
            || age >= PARAMS.narrow_timeout && (age >= PARAMS.wide_timeout || !wide_running())
    }

    pub(super) fn had_waiting(&self) -> bool {
        self.pool_bound || self.capped
    }

    /// Time taken over time allowed. The server is held up above 1.
    pub(super) fn lateness(&self) -> Option<f64> {
        (self.allowed > 0.0).then(|| self.taken / self.allowed)
    }

    /// The seats in use that the finished requests met.
    pub(super) fn load(&self) -> f64 {
        if self.work > 0.0 { self.load_by_work / self.work } else { 0.0 }
    }

    /// The seats that the same throughput would take if nothing waited in the server.
    pub(super) fn unqueued_load(&self) -> f64 {
        if self.taken > 0.0 { self.load() * self.judged_share() * (self.baseline / self.taken).min(1.0) } else { 0.0 }
    }

    /// The usual duration of the requests that make up most of the work.
    pub(super) fn usual_seconds(&self) -> f64 {
        self.baseline_by_work / self.judged_work.max(f64::MIN_POSITIVE)
    }

    fn judged_share(&self) -> f64 {
        self.judged_work / self.work.max(f64::MIN_POSITIVE)
    }

    /// The part of the work that earns more seats if it was on time. What has no baseline does not. Nor does a fan-out:
    /// its watches are served side by side on all of the server's cores, so a second one could only queue.
    pub(super) fn earning_share(&self) -> f64 {
        self.earning_work / self.work.max(f64::MIN_POSITIVE)
    }

    pub(super) fn mostly_earns(&self) -> bool {
        self.earning_share() > PARAMS.majority
    }

    /// Most of the load has no baseline, and is too high to get one.
    pub(super) fn lacks_baselines(&self) -> bool {
        let unknown = self.unknown_work / self.work.max(f64::MIN_POSITIVE);
        unknown > PARAMS.majority && unknown * self.load() > self.widest + PARAMS.calm_load
    }

    pub(super) fn reserved_load(&self) -> f64 {
        self.load() * self.reserved_work / self.work.max(f64::MIN_POSITIVE)
    }
}

//! The evidence on which the total is next changed: what finished since it last was.

use crate::scheduler::cost::NARROW_SEATS;

/// A reply is on time within `GAIN × baseline + SLACK` seconds.
const GAIN: f64 = 1.25;
const SLACK: f64 = 0.02;
/// Lateness counts up to this factor. Our own load at most doubles in a round, so what is later has another cause,
/// such as a webhook or an aggregated API, and must not outweigh everything that is on time.
const MAX_LATENESS: f64 = 4.0;
const MIN_SECONDS: f64 = 0.1;
/// After how many seconds to judge without the requests that are still running.
const NARROW_PATIENCE: f64 = 1.0;
const WIDE_PATIENCE: f64 = 30.0;

/// One request that left its seats.
pub(super) struct Sample {
    pub(super) seats: f64,
    /// The server's time.
    pub(super) seconds: f64,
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
    area_before: f64,
    /// A request had to wait for the pool.
    pub(super) pool_bound: bool,
    /// A request had to wait at its level's upper limit.
    pub(super) capped: bool,
    seats: f64,
    pub(super) widest: f64,
    work: f64,
    load_by_work: f64,
    judged_work: f64,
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
                let allowed = GAIN * baseline + SLACK;
                self.judged_work += work;
                self.taken += sample.seats * sample.seconds.min(MAX_LATENESS * allowed);
                self.allowed += sample.seats * allowed;
                self.baseline += sample.seats * baseline;
                // A narrow request that takes long is waiting for something, and a dip need not wait with it.
                self.baseline_by_work +=
                    work * if sample.seats > f64::from(NARROW_SEATS) { baseline } else { baseline.min(0.1) };
            }
            Reading::Unknown => self.unknown_work += work,
            Reading::Cut => {}
        }
    }

    /// A round lasts until what has finished speaks for what was running. Otherwise a few quick gets would vouch for
    /// a flood of lists that has not been heard from.
    pub(super) fn is_over(&self, now: f64, area: f64, wide_running: impl Fn() -> bool) -> bool {
        let (age, area) = (now - self.began, area - self.area_before);
        if age < MIN_SECONDS {
            return false;
        }
        // Clear lateness needs fewer witnesses, and every further one costs the neighbours.
        let witnesses = if self.lateness().is_some_and(|lateness| lateness > 1.4) { 3.0 } else { 5.0 };
        let turned_over = self.seats >= (0.9 * area / age).max(witnesses * self.widest) && self.work >= 0.7 * area;
        turned_over && self.seats > 0.0 || age >= NARROW_PATIENCE && (age >= WIDE_PATIENCE || !wide_running())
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

    pub(super) fn judged_share(&self) -> f64 {
        self.judged_work / self.work.max(f64::MIN_POSITIVE)
    }

    pub(super) fn is_mostly_judged(&self) -> bool {
        self.judged_share() > 0.5
    }

    pub(super) fn unknown_share(&self) -> f64 {
        self.unknown_work / self.work.max(f64::MIN_POSITIVE)
    }

    pub(super) fn reserved_load(&self) -> f64 {
        self.load() * self.reserved_work / self.work.max(f64::MIN_POSITIVE)
    }
}

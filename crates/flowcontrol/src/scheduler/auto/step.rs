//! The totals that can follow a round: a lower one, a higher one, or a leap's.

use super::round::Round;
use crate::scheduler::cost::NARROW_SEATS;

/// What is left of unneeded seats after a second, so that a flood does not meet the total of a busier time.
const DECAY: f64 = 0.9;

/// Where a finished round leaves us, in seats.
pub(super) struct Step<'a> {
    round: &'a Round,
    /// The total, if the round teaches nothing.
    pub(super) kept: f64,
    load: f64,
    /// The part of `load` that the next total need not cover.
    reserved: f64,
}

impl<'a> Step<'a> {
    pub(super) fn after(round: &'a Round, total: f64, now: f64) -> Self {
        Self {
            round,
            kept: if round.had_waiting() { total } else { total * DECAY.powf(now - round.began) },
            // A level's upper limit is a part of the total, so there the total has to scale and not the load.
            load: if round.capped && !round.pool_bound { total } else { round.load() },
            // The reserves come on top of the total. One seat more than is earned evens out replicas over time.
            reserved: round.reserved_load() - 1.0,
        }
    }

    /// The lateness that is let pass. A quarter of a request beyond what is earned counts for most where few run,
    /// which evens out replicas.
    pub(super) fn margin(&self) -> f64 {
        let widest = self.round.widest;
        1.0 + 0.25 * widest / self.round.load().max(widest)
    }

    /// Halfway to the load that would be on time, from at most twice that.
    pub(super) fn down(&self, lateness: f64) -> f64 {
        let target = self.load / lateness - self.reserved;
        self.kept.min((self.kept.min(2.0 * target) + target) / 2.0)
    }

    /// Only work that was seen to be on time earns more seats.
    pub(super) fn up(&self, lateness: f64) -> f64 {
        let Self { round, kept, load, reserved } = *self;
        let growth = lateness.recip().clamp(1.0, if self.is_wide() { 1.5 } else { 2.0 });
        // From three wide requests up, one more is a small enough step to take without a leap.
        let one_more = self.is_wide() && self.has_shown_demand() && load > 2.9 * round.widest;
        let least = if one_more { kept.max(load + round.widest - reserved) } else { kept };
        least.max(load * (1.0 + (growth - 1.0) * round.judged_share()) - reserved)
    }

    /// Narrow requests that are far within their time double the total by themselves. A second or third wide request
    /// is always a leap, since only a leap is watched and can be called off.
    pub(super) fn is_worth_a_leap(&self, lateness: f64) -> bool {
        let stuck = self.load / lateness - self.load < self.round.widest;
        self.has_shown_demand() && if self.is_wide() { stuck || lateness < 0.9 } else { (0.5..0.9).contains(&lateness) }
    }

    pub(super) fn leap(&self) -> f64 {
        self.kept.max(2.0 * self.load - self.reserved)
    }

    fn is_wide(&self) -> bool {
        self.round.widest > f64::from(NARROW_SEATS)
    }

    /// Requests waited, and the lateness speaks for most of the work.
    fn has_shown_demand(&self) -> bool {
        self.round.had_waiting() && self.round.is_mostly_judged()
    }
}

//! Leaps: doubling the load for one round to see whether the server has room, and waiting longer after each failure.

/// Seconds without a leap after one that plainly failed. Each further failure triples it, up to the longest.
const SHORTEST_PAUSE: f64 = 20.0;
const LONGEST_PAUSE: f64 = 180.0;
/// A leap that raises lateness by less than this factor found room.
const UNMOVED: f64 = 1.25;

/// How things stood before a leap.
#[derive(Clone, Copy, Debug)]
pub(super) struct Foothold {
    pub(super) total: f64,
    pub(super) lateness: f64,
}

impl Foothold {
    /// If twice the load took no longer, nothing was held up, and any lateness is the baselines' mistake.
    pub(super) fn is_unmoved_at(self, lateness: f64) -> bool {
        lateness < UNMOVED * self.lateness
    }
}

#[derive(Debug)]
pub(super) struct Leaps {
    /// Set while the present round is a leap.
    from: Option<Foothold>,
    next: f64,
    pause: f64,
}

impl Leaps {
    pub(super) fn new() -> Self {
        Self { from: None, next: 0.0, pause: SHORTEST_PAUSE }
    }

    pub(super) fn is_due(&self, now: f64) -> bool {
        now >= self.next
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.from.is_some()
    }

    pub(super) fn begin(&mut self, from: Foothold) {
        self.from = Some(from);
    }

    /// Ends the leap, if there is one.
    pub(super) fn land(&mut self) -> Option<Foothold> {
        self.from.take()
    }

    pub(super) fn succeeded(&mut self) {
        self.pause = SHORTEST_PAUSE;
    }

    /// A doubling that buys nothing is 1.5 times late. Less than that may have been noise.
    pub(super) fn failed(&mut self, lateness: f64, now: f64) {
        self.hold_off(((lateness - 1.15) / 0.3).clamp(0.0, 1.0).powi(2).max(0.02), now);
    }

    /// Ends a leap before its round has been measured, so it counts as half a failure.
    pub(super) fn call_off(&mut self, now: f64) -> Option<Foothold> {
        self.hold_off(0.5, now);
        self.land()
    }

    fn hold_off(&mut self, certainty: f64, now: f64) {
        self.next = now + self.pause * certainty;
        self.pause = (self.pause * (1.0 + 2.0 * certainty)).min(LONGEST_PAUSE);
    }
}

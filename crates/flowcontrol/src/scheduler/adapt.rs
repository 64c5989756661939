//! Joins [`Auto`](super::auto::Auto) to the running requests: it hears of those that are held up, and sizes the pool.

use super::{Scheduler, Seating, State};

/// A narrow request counts as held up after `HELD_UP_FACTOR × its usual duration + HELD_UP_SLACK` seconds.
const HELD_UP_FACTOR: f64 = 3.0;
const HELD_UP_SLACK: f64 = 0.03;

impl<T> Scheduler<T> {
    pub(super) fn adapt(&mut self, now: f64) {
        let Some(auto) = &mut self.auto else { return };
        auto.advance(|| self.levels.iter().any(|level| level.wide_running > 0), now);
        if auto.total() != self.pool.total() {
            self.pool.resize(auto.total(), &mut self.levels);
            self.dispatch(now);
        }
    }

    /// A leap is called off as soon as it holds up narrow requests. Where the server queues the extra requests, those
    /// show it long before the wide requests have been timed.
    pub(super) fn check_leap(&mut self, now: f64) {
        let Some(auto) = &mut self.auto else { return };
        let Some(leapt_at) = auto.leaping_since() else { return };
        let (mut witnesses, mut held_up) = (0, 0);
        for (_, request) in &self.requests {
            if let State::Running(Seating { since, .. }) = request.state
                && request.cost.is_narrow()
                && since >= leapt_at
                && !request.shape.foreign
                && self.costs.knows(&request.shape)
            {
                let usual = self.costs.estimate(&request.shape, request.flow).seconds;
                witnesses += 1;
                held_up += u32::from(now - since > HELD_UP_FACTOR * usual + HELD_UP_SLACK);
            }
        }
        if held_up > 0 && 2 * held_up >= witnesses {
            auto.call_leap_off(now);
        }
    }
}

//! One flow: what it has been charged, and which of its own requests goes next.

use std::collections::BTreeMap;

use super::Ticket;
use super::cost::Cost;

/// Refusals weigh on `Retry-After` for about this many seconds.
pub(super) const REFUSAL_MEMORY: f64 = 10.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Waiter {
    pub(super) ticket: Ticket,
    pub(super) order: u64,
    /// As estimated on arrival. It decides the lane.
    pub(super) cost: Cost,
    pub(super) queue: u32,
}

/// A flow's place in line, which goes by these fields in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// The bits of floats that are not negative sort as the floats do.
    charge_bits: u64,
    /// The `order` of its oldest request.
    oldest: u64,
    pub(super) hash: u64,
}

#[derive(Debug, Default)]
pub(super) struct Flow {
    /// Seat-seconds up to `charged_at`, plus a deposit for each running request.
    charge: f64,
    charged_at: f64,
    seats: u32,
    narrow_running: u32,
    narrow: BTreeMap<u64, Waiter>,
    wide: BTreeMap<u64, Waiter>,
    /// What narrow requests may spend ahead of the wide ones: as much as the last wide one cost.
    narrow_credit: f64,
    refusals: f64,
    refused_at: f64,
    /// Where the level has this flow filed, while it has requests waiting.
    pub(super) place: Option<Place>,
    pub(super) lingering: bool,
}

impl Flow {
    pub(super) fn charge(&mut self, now: f64) -> f64 {
        self.charge += f64::from(self.seats) * (now - self.charged_at);
        self.charged_at = now;
        self.charge
    }

    /// Time without a backlog earns no credit.
    pub(super) fn catch_up(&mut self, clock: f64, now: f64) {
        self.charge = self.charge(now).max(clock);
    }

    pub(super) fn current_place(&mut self, hash: u64, now: f64) -> Option<Place> {
        let oldest = self.narrow.keys().next().into_iter().chain(self.wide.keys().next()).min().copied()?;
        Some(Place { charge_bits: self.charge(now).to_bits(), oldest, hash })
    }

    pub(super) fn push(&mut self, waiter: Waiter) {
        self.lane(&waiter).insert(waiter.order, waiter);
    }

    pub(super) fn remove(&mut self, waiter: &Waiter) {
        self.lane(waiter).remove(&waiter.order);
    }

    fn lane(&mut self, waiter: &Waiter) -> &mut BTreeMap<u64, Waiter> {
        if waiter.cost.is_narrow() { &mut self.narrow } else { &mut self.wide }
    }

    pub(super) fn head(&self) -> Option<Waiter> {
        match (self.narrow.values().next(), self.wide.values().next()) {
            (Some(narrow), Some(wide)) if self.narrow_credit > 0.0 || narrow.order < wide.order => Some(*narrow),
            (narrow, wide) => wide.or(narrow).copied(),
        }
    }

    /// The request that may use the level's reserve: a narrow one, while no other narrow one of this flow runs.
    pub(super) fn sparse_head(&self) -> Option<Waiter> {
        self.narrow.values().next().filter(|_| self.narrow_running == 0).copied()
    }

    pub(super) fn newest_wide_in(&self, queue: u32) -> Option<Ticket> {
        self.wide.values().rev().find(|waiter| waiter.queue == queue).map(|waiter| waiter.ticket)
    }

    /// The deposit keeps one flow from taking every free seat in the instant before its charge begins to grow.
    pub(super) fn start(&mut self, cost: Cost, now: f64) {
        self.charge = self.charge(now) + cost.work();
        self.seats += cost.seats;
        if cost.is_narrow() {
            self.narrow_running += 1;
            self.narrow_credit -= cost.work();
        } else {
            self.narrow_credit = cost.work();
        }
    }

    pub(super) fn finish(&mut self, cost: Cost, refund: f64, now: f64) {
        self.charge = (self.charge(now) - refund).max(0.0);
        self.seats -= cost.seats;
        self.narrow_running -= u32::from(cost.is_narrow());
    }

    /// Counts a refusal and returns the longest `Retry-After` for it: 2 s, and 1 s more each time the count doubles.
    pub(super) fn refuse(&mut self, now: f64) -> u32 {
        self.refusals = self.refusals * ((self.refused_at - now) / REFUSAL_MEMORY).exp() + 1.0;
        self.refused_at = now;
        2 + self.refusals.log2() as u32
    }

    pub(super) fn is_idle(&self) -> bool {
        self.seats == 0 && self.place.is_none()
    }

    pub(super) fn was_refused_lately(&self, now: f64) -> bool {
        self.refusals > 0.0 && now - self.refused_at < REFUSAL_MEMORY
    }
}

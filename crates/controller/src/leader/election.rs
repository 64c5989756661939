//! The decisions of an election, without I/O. The record and its rules are client-go's.
//!
//! A candidate waits for the record's own duration from when it *saw* the record change, which is after the holder
//! sent it. The holder stops a shorter time after it *sent* it. So terms cannot overlap, whatever the wall clocks say.

use std::time::{Duration, Instant};

use anyhow::ensure;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

#[derive(Clone, Copy)]
pub(super) struct Timing {
    lease_duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
}

impl Timing {
    /// Refuses what kube-controller-manager refuses.
    pub(super) fn new(
        lease_duration: Duration,
        renew_deadline: Duration,
        retry_period: Duration,
    ) -> anyhow::Result<Self> {
        ensure!(
            lease_duration > renew_deadline,
            "--leader-elect-lease-duration must be greater than --leader-elect-renew-deadline"
        );
        ensure!(
            renew_deadline * 5 > retry_period * 6,
            "--leader-elect-renew-deadline must be greater than 1.2 times --leader-elect-retry-period"
        );
        Ok(Self { lease_duration, renew_deadline, retry_period })
    }

    /// A term has to cover the renewal that began it and the next, so a slower call is of no use.
    pub(super) fn call_timeout(self) -> Duration {
        self.renew_deadline / 2
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Read,
    /// Write [`Election::bid`].
    Write,
    Sleep(Instant),
    Stop(Loss),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Loss {
    #[error("it was not renewed within --leader-elect-renew-deadline")]
    RanOut,
    #[error("{0:?} has taken it")]
    TakenBy(String),
}

/// How the record was last learned.
#[derive(Clone, Copy, PartialEq)]
enum Knowledge {
    Outdated,
    JustRead,
    /// It is our own write, so a renewal needs no read.
    Written,
}

pub(super) struct Election {
    identity: String,
    timing: Timing,
    record: Option<Lease>,
    knowledge: Knowledge,
    /// Until when another replica may be working.
    taken_until: Instant,
    next_attempt: Instant,
    term_end: Option<Instant>,
}

impl Election {
    pub(super) fn new(identity: String, timing: Timing, now: Instant) -> Self {
        let knowledge = Knowledge::Outdated;
        Self { identity, timing, record: None, knowledge, taken_until: now, next_attempt: now, term_end: None }
    }

    pub(super) fn identity(&self) -> &str {
        &self.identity
    }

    /// The end of our one term, once that has begun.
    pub(super) fn term_end(&self) -> Option<Instant> {
        self.term_end
    }

    /// The holder, unless that is us or nobody.
    pub(super) fn rival(&self) -> Option<&str> {
        self.holder().filter(|holder| *holder != self.identity)
    }

    pub(super) fn next(&mut self, now: Instant) -> Step {
        match (self.term_end, self.rival()) {
            (Some(end), _) if now >= end => return Step::Stop(Loss::RanOut),
            (Some(_), Some(rival)) => return Step::Stop(Loss::TakenBy(rival.to_owned())),
            _ => {}
        }
        if self.knowledge == Knowledge::JustRead {
            self.knowledge = Knowledge::Outdated;
            if now >= self.taken_until {
                return Step::Write;
            }
            self.next_attempt = self.next_attempt.min(self.taken_until);
        }
        if now < self.next_attempt {
            return Step::Sleep(self.term_end.map_or(self.next_attempt, |end| end.min(self.next_attempt)));
        }
        self.next_attempt = now + self.timing.retry_period;
        if self.knowledge == Knowledge::Written { Step::Write } else { Step::Read }
    }

    /// `now` is when the answer came.
    pub(super) fn read(&mut self, record: Option<Lease>, now: Instant) {
        self.knowledge = Knowledge::JustRead;
        let has_changed = record.as_ref().map(|it| &it.spec) != self.record.as_ref().map(|it| &it.spec);
        let former_claim = self.rivals_duration();
        self.record = record;
        if has_changed {
            // A deleted Lease is not a released one: its holder works on, and may have renewed it since we looked.
            let claim = if self.record.is_some() { self.rivals_duration() } else { former_claim };
            self.taken_until = now + claim;
        }
    }

    /// The server has accepted a bid that was `sent` then.
    pub(super) fn wrote(&mut self, record: Lease, sent: Instant, now: Instant) {
        (self.record, self.knowledge) = (Some(record), Knowledge::Written);
        let end = sent + self.timing.renew_deadline;
        if now < self.term_end.unwrap_or(end) {
            self.term_end = Some(end);
        }
    }

    /// A failed write may still have taken effect, so a read comes next.
    pub(super) fn failed(&mut self, is_conflict: bool, now: Instant) {
        if is_conflict && self.knowledge == Knowledge::Written {
            self.next_attempt = now;
        }
        self.knowledge = Knowledge::Outdated;
    }

    /// The record with us as its holder. It keeps the version that was seen, which makes the write a compare-and-swap.
    pub(super) fn bid(&self, wall_clock: Timestamp) -> Lease {
        let mut lease = self.record.clone().unwrap_or_default();
        let spec = lease.spec.get_or_insert_default();
        if self.holder() != Some(&self.identity) {
            let transitions = spec.lease_transitions.unwrap_or(0).saturating_add(self.record.is_some().into());
            (spec.acquire_time, spec.lease_transitions) = (Some(MicroTime(wall_clock)), Some(transitions));
        }
        spec.holder_identity = Some(self.identity.clone());
        // Rounding down could let others in before our term ends.
        spec.lease_duration_seconds = Some(self.timing.lease_duration.as_secs_f64().ceil() as i32);
        spec.renew_time = Some(MicroTime(wall_clock));
        lease
    }

    /// The record without a holder, if it is ours to give up.
    pub(super) fn resignation(&self) -> Option<Lease> {
        let mut lease = self.record.clone().filter(|_| self.holder() == Some(&self.identity))?;
        let spec = lease.spec.get_or_insert_default();
        (spec.holder_identity, spec.lease_duration_seconds) = (Some(String::new()), Some(1));
        Some(lease)
    }

    fn spec(&self) -> Option<&LeaseSpec> {
        self.record.as_ref()?.spec.as_ref()
    }

    fn holder(&self) -> Option<&str> {
        self.spec()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    fn rivals_duration(&self) -> Duration {
        let stated = self.spec().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
        self.rival().map_or(Duration::ZERO, |_| stated.map_or(self.timing.lease_duration, Duration::from_secs))
    }
}

#[cfg(test)]
mod tests;

//! Counts and caps what stays open without a seat: watches, logs, tunnels, and requests that wait for their client.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge};
use sluice_flowcontrol::User;

use crate::metrics::Metrics;
use crate::refusal::Refusal;

/// The last tenth of the total is kept for users with fewer streams than this, so that a few cannot lock out the rest.
const MODEST: u32 = 100;

pub(crate) struct Streams {
    max: u32,
    max_per_user: u32,
    open: Mutex<Open>,
    gauge: IntGauge,
    refused: IntCounter,
}

#[derive(Default)]
struct Open {
    total: u32,
    by_user: HashMap<String, u32>,
}

/// One open stream, until it is dropped.
pub(crate) struct Slot {
    streams: &'static Streams,
    user: Arc<User>,
}

impl Streams {
    pub(crate) fn new(max: u32, max_per_user: u32, metrics: &Metrics) -> Self {
        let (gauge, refused) = (metrics.open_streams.clone(), metrics.rejected_streams.clone());
        Self { max, max_per_user, open: Mutex::default(), gauge, refused }
    }

    /// A stream that is not `capped` still counts.
    pub(crate) fn open(&'static self, user: &Arc<User>, capped: bool) -> Result<Slot, Refusal> {
        let mut open = self.open.lock();
        let own = open.by_user.get(&user.name).copied().unwrap_or(0);
        let max = if own < MODEST { self.max } else { self.max - self.max / 10 };
        if capped && (own >= self.max_per_user || open.total >= max) {
            self.refused.inc();
            return Err(Refusal::Limited(if own >= self.max_per_user {
                format!("user {:?} has {own} streams open (--max-streams-per-user)", user.name)
            } else {
                format!("the gateway has {} streams open (--max-streams)", open.total)
            }));
        }
        open.total += 1;
        open.by_user.insert(user.name.clone(), own + 1);
        self.gauge.inc();
        Ok(Slot { streams: self, user: user.clone() })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut open = self.streams.open.lock();
        open.total -= 1;
        match open.by_user.get_mut(&self.user.name) {
            Some(own) if *own > 1 => *own -= 1,
            _ => drop(open.by_user.remove(&self.user.name)),
        }
        self.streams.gauge.dec();
    }
}

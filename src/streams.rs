//! Counts and caps what stays open without a seat: watches, logs, tunnels, and requests that wait for their client.

use std::sync::Arc;

use prometheus::{IntCounter, IntGauge};
use sluice_flowcontrol::User;

use crate::caps::{Caps, Full, Place};
use crate::metrics::{Counted, Metrics};
use crate::refusal::Refusal;

pub(crate) struct Streams {
    caps: Arc<Caps>,
    gauge: IntGauge,
    refused: IntCounter,
}

/// One open stream, until it is dropped.
pub(crate) struct Slot {
    _place: Place,
    _counted: Counted,
}

impl Streams {
    pub(crate) fn new(max: u32, max_per_user: u32, metrics: &Metrics) -> Self {
        let (gauge, refused) = (metrics.open_streams.clone(), metrics.rejected_streams.clone());
        Self { caps: Caps::new(max, max_per_user), gauge, refused }
    }

    /// A stream that is not `capped` still counts.
    pub(crate) fn open(&self, user: &User, capped: bool) -> Result<Slot, Refusal> {
        let (place, full) = self.caps.count(&user.name);
        let Some(full) = full.filter(|_| capped) else {
            return Ok(Slot { _place: place, _counted: Counted::new(&self.gauge, 1) });
        };
        self.refused.inc();
        Err(Refusal::Limited(match full {
            Full::Own => format!("user {:?} has too many streams open (--max-streams-per-user)", user.name),
            Full::All => "the gateway has too many streams open (--max-streams)".into(),
        }))
    }
}

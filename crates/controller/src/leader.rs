//! Leader election.

use std::sync::Arc;

use crate::fence::{Fence, Term};
use crate::metrics::Metrics;
use crate::settings::Settings;

pub(crate) struct Elector {
    fence: Fence,
}

impl Elector {
    /// Checks the durations. It makes a client of its own, so that no renewal waits behind another call.
    pub(crate) fn new(settings: &Settings, _: &kube::Config, fence: Fence, _: Arc<Metrics>) -> anyhow::Result<Self> {
        anyhow::ensure!(!settings.leader_elect, "leader election is being written");
        Ok(Self { fence })
    }

    /// Returns once this replica leads, with the fence open. It may be cancelled.
    pub(crate) async fn acquire(&mut self) {
        self.fence.set(Term::Endless);
    }

    /// Renews, and returns why it no longer leads. It may be cancelled.
    pub(crate) async fn hold(&mut self) -> anyhow::Error {
        std::future::pending().await
    }

    /// Gives the Lease up, if this replica may hold it. The work has stopped.
    pub(crate) async fn release(self) {}
}

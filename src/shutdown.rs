//! Stops the gateway without failing a request.
//!
//! Readiness fails first, so that balancers turn away. Then the listeners close and clients are told to go, short
//! requests finish, and streams end a few at a time, so that they do not all come back to another replica at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::gateway::Gateway;

/// The API server's own rate, where the grace period allows a slower one.
const STREAMS_PER_SECOND: u32 = 200;
const TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    Unready,
    Closing,
}

pub(crate) struct Shutdown {
    phase: watch::Sender<Phase>,
    /// Each webhook review in progress holds a clone.
    reviews: Arc<()>,
    delay: Duration,
    stream_grace: Duration,
}

impl Shutdown {
    pub(crate) fn new(delay: Duration, stream_grace: Duration) -> Self {
        Self { phase: watch::Sender::new(Phase::Serving), reviews: Arc::default(), delay, stream_grace }
    }

    /// The process waits for this to be dropped.
    pub(crate) fn await_review(&self) -> Arc<()> {
        self.reviews.clone()
    }

    pub(crate) fn has_begun(&self) -> bool {
        *self.phase.borrow() != Phase::Serving
    }

    pub(crate) fn is_closing(&self) -> bool {
        *self.phase.borrow() == Phase::Closing
    }

    pub(crate) async fn closing(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| *phase == Phase::Closing).await;
    }

    /// How long one of `open` streams that are to end may stay.
    pub(crate) fn turn_to_leave(&self, open: i64) -> Duration {
        let at_full_rate = Duration::from_secs(open.try_into().unwrap_or(0)) / STREAMS_PER_SECOND;
        at_full_rate.min(self.stream_grace).mul_f64(fastrand::f64())
    }
}

/// Returns when nothing is left to serve, or at the deadline. `listeners` are the tasks that accept clients.
pub(crate) async fn drain(gateway: &Gateway, mut listeners: JoinSet<()>) {
    let Gateway { shutdown, metrics, .. } = gateway;
    shutdown.phase.send_replace(Phase::Unready);
    tracing::info!(delay = ?shutdown.delay, "shutting down");
    sleep(shutdown.delay).await;

    listeners.shutdown().await;
    shutdown.phase.send_replace(Phase::Closing);
    gateway.reloads.send_replace(());
    let left = || (metrics.client_connections.get(), metrics.open_streams.get());
    let emptied = async {
        while left() != (0, 0) || Arc::strong_count(&shutdown.reviews) > 1 {
            sleep(TICK).await;
        }
        // For the last reply to be written.
        sleep(TICK).await;
    };
    match timeout(gateway.request_timeout.max(shutdown.stream_grace), emptied).await {
        Ok(()) => tracing::info!("drained"),
        Err(_) => tracing::warn!(connections = left().0, streams = left().1, "stopping at the deadline"),
    }
}

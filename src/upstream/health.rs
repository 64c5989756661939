//! How fit a server is for new requests.

use std::time::Duration;

use tokio::time::Instant;

/// A server that has just started fills its caches first, and would be the least loaded all the while.
const RAMP: Duration = Duration::from_secs(20);
const RAMP_START: f64 = 0.05;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    Ready,
    /// It answers, but fails `/readyz`. All servers do while etcd stalls, and they still serve from their caches.
    Unready,
    Unreachable,
}

impl State {
    pub(crate) const ALL: [Self; 3] = [Self::Ready, Self::Unready, Self::Unreachable];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Unready => "unready",
            Self::Unreachable => "unreachable",
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Health {
    pub(super) state: State,
    /// Unset for the state that a server was assumed to begin in.
    since: Option<Instant>,
}

impl Health {
    pub(super) fn assumed(state: State) -> Self {
        Self { state, since: None }
    }

    pub(super) fn turned(state: State, now: Instant) -> Self {
        Self { state, since: Some(now) }
    }

    /// The share of requests for which this server competes with the others in its state.
    pub(super) fn share(self, now: Instant) -> f64 {
        let ramping = self.since.filter(|_| self.state == State::Ready);
        ramping.map_or(1.0, |since| (now - since).div_duration_f64(RAMP).clamp(RAMP_START, 1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_that_returns_is_ramped_up() {
        let start = Instant::now();
        let returned = Health::turned(State::Ready, start);
        let shares = [0, 10, 20, 60].map(|seconds| returned.share(start + Duration::from_secs(seconds)));
        assert_eq!(shares, [RAMP_START, 0.5, 1.0, 1.0]);
        assert_eq!(Health::assumed(State::Ready).share(start), 1.0);
    }
}

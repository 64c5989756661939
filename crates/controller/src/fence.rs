//! Keeps a replica that may no longer lead from starting a write.
//!
//! A process that was frozen learns of its lost Lease only when its elector next runs. So each write, to any API, first
//! compares the clock with the end of the term.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::{Method, Request};
use kube::client::{Body, ClientBuilder};
use tower::ServiceBuilder;

/// Requests that one client has under way. A watch counts only until its headers.
const MAX_IN_FLIGHT: usize = 16;
/// The API server's own.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
#[error("this replica is no longer the leader")]
pub(crate) struct Fenced;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Term {
    #[default]
    Over,
    Until(Instant),
    /// Without leader election.
    Endless,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Fence(Arc<Mutex<Term>>);

impl Fence {
    pub(crate) fn set(&self, term: Term) {
        *self.0.lock().expect("never held across a panic") = term;
    }

    /// To be called right before a write is sent.
    pub(crate) fn check(&self) -> Result<(), Fenced> {
        match *self.0.lock().expect("never held across a panic") {
            Term::Until(end) if Instant::now() < end => Ok(()),
            Term::Endless => Ok(()),
            _ => Err(Fenced),
        }
    }

    /// A Kubernetes client whose writes are fenced.
    pub(crate) fn client(&self, mut config: kube::Config) -> kube::Result<kube::Client> {
        // kube would send them again behind the fence.
        config.default_retry = false;
        let fence = self.clone();
        let guard = move |request: Request<Body>| match *request.method() {
            Method::GET => Ok(request),
            _ => fence.check().map(|()| request),
        };
        let layers = ServiceBuilder::new().concurrency_limit(MAX_IN_FLIGHT).filter(guard).timeout(REQUEST_TIMEOUT);
        Ok(ClientBuilder::try_from(config)?.with_layer(&layers).build())
    }
}

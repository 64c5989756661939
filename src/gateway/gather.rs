//! Takes a request's body in before the request queues.
//!
//! The server holds a seat of its own from a request's head until its body has come, and does nothing with the body
//! before that. Waiting here thus costs nobody anything. It also lets a request that the server turns away unread be
//! sent again.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use sluice_flowcontrol::User;
use tokio::time::timeout;

use super::Gateway;
use crate::budget::{Budget, Claim};
use crate::refusal::Refusal;
use crate::transfer::Inflow;
use crate::turnstile::{Turn, Turnstile};
use crate::upstream::UpstreamError;

/// Above the API server's own limit of 3 MiB.
const MAX_BODY: usize = 4 * 1024 * 1024;
/// What each body may have even while the budget is spent.
const USUAL_BODY: usize = 64 * 1024;
static BODIES: Budget = Budget::new(256 * 1024 * 1024);
/// After this long a body of unknown length may be a true stream, which expects the server to see its start.
const PATIENCE: Duration = Duration::from_secs(1);

/// Lets a few unfinished bodies at a time go on to the server, two for each user.
pub(crate) fn unfinished_uploads() -> Turnstile<String> {
    Turnstile::new(8, 2)
}

/// To be kept until the server has answered.
pub(super) struct Gathered {
    _claim: Claim,
    _turn: Option<Turn>,
}

impl Gateway {
    pub(super) async fn gather(
        &'static self,
        user: &User,
        headers: &HeaderMap,
        body: &mut Inflow,
    ) -> Result<Gathered, Refusal> {
        let mut intake = Intake { body, claim: BODIES.claim(0) };
        timeout(PATIENCE, intake.until_arrived_or_full()).await.unwrap_or(Ok(()))?;
        if intake.body.has_arrived() {
            return Ok(Gathered { _claim: intake.claim, _turn: None });
        }
        let _slot = self.streams.open(user, true)?;
        let rest = async {
            if headers.contains_key(CONTENT_LENGTH) {
                intake.until_arrived_or_full().await?;
            }
            tokio::select! {
                biased;
                arrived = poll_fn(|cx| intake.poll_arrived(cx)) => arrived.map(|()| None),
                turn = self.unfinished_uploads.enter(user.name.clone()) => Ok(Some(turn)),
            }
        };
        let turn = timeout(self.request_timeout, rest).await.unwrap_or(Err(UpstreamError::Stalled))?;
        Ok(Gathered { _claim: intake.claim, _turn: turn })
    }
}

struct Intake<'a> {
    body: &'a mut Inflow,
    claim: Claim,
}

impl Intake<'_> {
    fn room() -> usize {
        if BODIES.is_spent() { USUAL_BODY } else { MAX_BODY }
    }

    fn poll_arrived(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), UpstreamError>> {
        self.body.fill(cx, Self::room()).map_err(|_| UpstreamError::Upload)?;
        self.claim.resize(self.body.buffered().saturating_sub(USUAL_BODY));
        if self.body.has_arrived() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    async fn until_arrived_or_full(&mut self) -> Result<(), UpstreamError> {
        poll_fn(|cx| match self.poll_arrived(cx) {
            Poll::Pending if self.body.buffered() >= Self::room() => Poll::Ready(Ok(())),
            other => other,
        })
        .await
    }
}

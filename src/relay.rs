//! Carries a reply's body to the client, and decides when its seats go back and when to give up on either side.
//!
//! A reply that will end is read ahead of a slow client, within a budget. The server holds seats and memory of its own
//! until it has written a reply out, so a reader that stalled it would hurt its neighbours *behind* the gateway.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::access_log::Record;
use crate::alarm::Alarm;
use crate::budget::{Budget, Claim};
use crate::catch_up::CatchUp;
use crate::hold::Hold;
use crate::transfer::{Inflow, Outflow, Progress};
use crate::upstream::{Server, Upload};

const MAX_READ_AHEAD: usize = 32 * 1024 * 1024;
static READ_AHEAD: Budget = Budget::new(256 * 1024 * 1024);
/// Once half of the budget is spent, a reader that holds some of it may take nothing for only this long.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);
/// A watch that has been quiet for this long is between two events.
const PAUSE: Duration = Duration::from_millis(20);
/// And for this long, past its initial state.
const LONG_PAUSE: Duration = Duration::from_millis(250);
const MAX_WAIT_FOR_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It ends by itself, and soon.
    Ordinary,
    /// A watch that begins with the current state. The server sends the headers first, so its work is still to come.
    CatchUp,
    /// It may be quiet for any length of time.
    Stream,
}

/// Ready when the body has ended or been aborted.
pub(crate) struct Relay {
    body: Inflow,
    outflow: Outflow,
    upload: Option<Box<Upload>>,
    hold: Hold,
    kind: Kind,
    record: Option<Box<Record>>,
    alarm: Alarm,
    seen: Progress,
    received_at: Instant,
    /// When the client last took data, or when data began to wait for it.
    sent_at: Instant,
    catch_up: Option<Box<CatchUp>>,
    read_ahead: Claim,
}

/// The relay is to be dropped, which aborts both sides.
struct CutOff;

impl Relay {
    pub(crate) fn new(
        body: Inflow,
        outflow: Outflow,
        upload: Option<Box<Upload>>,
        hold: Hold,
        kind: Kind,
        record: Option<Box<Record>>,
    ) -> Self {
        let now = Instant::now();
        Self {
            body,
            outflow,
            upload,
            hold,
            kind,
            record,
            alarm: Alarm::default(),
            seen: Progress::default(),
            received_at: now,
            sent_at: now,
            catch_up: (kind == Kind::CatchUp).then(|| Box::new(CatchUp::new(now))),
            read_ahead: READ_AHEAD.claim(0),
        }
    }

    pub(crate) fn server(&self) -> Option<Arc<Server>> {
        self.body.server()
    }

    /// Ends a watch as its server would, if possible between two events.
    pub(crate) async fn wind_up(&mut self) {
        let (began, pause) = (Instant::now(), if self.kind == Kind::CatchUp { LONG_PAUSE } else { PAUSE });
        let is_paused = |relay: &Self| relay.received_at.elapsed() >= pause && relay.body.buffered() == 0;
        while !is_paused(self) && began.elapsed() < MAX_WAIT_FOR_PAUSE {
            if timeout(PAUSE, &mut *self).await.is_ok() {
                return;
            }
        }
        // The state is replayed in no order of versions, so a client that resumed from the middle would miss objects.
        if self.kind == Kind::Stream || self.catch_up.is_none() && is_paused(self) {
            self.body.end_here();
            self.await;
        }
    }

    fn advance(&mut self, cx: &mut Context<'_>) -> Result<Poll<()>, CutOff> {
        Upload::advance(&mut self.upload, cx).map_err(|_| CutOff)?;
        let finite = self.kind == Kind::Ordinary || self.catch_up.is_some();
        let ahead = if finite && !READ_AHEAD.is_spent() { MAX_READ_AHEAD } else { 0 };
        let poured = self.body.poll_pour(cx, &mut self.outflow, ahead);
        let now = Instant::now();
        self.note_progress(now);
        if self.body.has_arrived() {
            self.hold.complete(now);
        }
        if let Poll::Ready(result) = poured {
            return result.map(Poll::Ready).map_err(|_| CutOff);
        }

        let stalled = self.body.buffered() > ahead;
        if finite || self.read_ahead.bytes() > 0 {
            self.read_ahead.resize(self.body.buffered());
        }
        let deadlines = [
            self.hold.track_stall(stalled, now).map_err(|_| CutOff)?,
            self.watch_catch_up(stalled, now),
            self.watch_client(now)?,
            self.watch_server(stalled, now)?,
        ];
        self.alarm.set(cx, deadlines);
        if !self.hold.is_seated() && self.body.buffered() == 0 {
            self.body.shrink();
        }
        Ok(Poll::Pending)
    }

    fn note_progress(&mut self, now: Instant) {
        let (before, progress) = (self.seen, self.body.progress());
        if progress.received > before.received {
            self.received_at = now;
            self.hold.count_bytes(progress.received - before.received);
        }
        if progress.sent > before.sent || before.sent == before.received && progress != before {
            self.sent_at = now;
        }
        self.seen = progress;
    }

    fn watch_catch_up(&mut self, stalled: bool, now: Instant) -> Option<Instant> {
        if let Some(next) = self.catch_up.as_mut()?.goes_on(self.seen.received, stalled, now) {
            return Some(next);
        }
        if self.catch_up.take().is_some_and(|catch_up| !catch_up.is_out_of_time(now)) {
            self.kind = Kind::Stream;
        }
        self.hold.report(|ending| ending.excused += now - self.received_at);
        self.hold.complete(now);
        None
    }

    fn watch_client(&mut self, now: Instant) -> Result<Option<Instant>, CutOff> {
        if self.body.buffered() == 0 {
            return Ok(None);
        }
        let gateway = self.hold.gateway;
        let idle = now - self.sent_at;
        let hoards = self.read_ahead.bytes() > MAX_READ_AHEAD / 16
            && READ_AHEAD.is_running_out()
            && gateway.queues.is_enforcing();
        if idle >= gateway.request_timeout || hoards && idle >= SHORT_PATIENCE {
            gateway.metrics.stalled_clients.inc();
            return Err(CutOff);
        }
        // A reply that has left its seats and still waits for its client counts as a stream.
        if idle >= SHORT_PATIENCE / 2 && !self.hold.is_seated() {
            self.hold.open_stream().map_err(|_| CutOff)?;
        }
        Ok(Some((self.sent_at + gateway.request_timeout).min(now + SHORT_PATIENCE / 4)))
    }

    fn watch_server(&mut self, stalled: bool, now: Instant) -> Result<Option<Instant>, CutOff> {
        if self.kind != Kind::Ordinary || stalled || self.body.has_arrived() {
            return Ok(None);
        }
        let deadline = self.received_at.max(self.sent_at) + self.hold.gateway.upstream_timeout();
        if now < deadline { Ok(Some(deadline)) } else { Err(CutOff) }
    }
}

impl Future for Relay {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.advance(cx).unwrap_or(Poll::Ready(()))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Some(record) = &mut self.record {
            record.bytes = self.seen.sent;
        }
    }
}

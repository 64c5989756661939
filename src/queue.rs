//! The asynchronous shell around the scheduler: one short lock, the waiting, and a guard for the seats.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use sluice_flowcontrol::scheduler::{
    Arrival, Cause, Ending, LevelId, Scheduler, Seats, Shape, Ticket, Verdict, wait_limit,
};
use sluice_flowcontrol::{LevelConfig, flow_hash};
use tokio::time::Instant;

use crate::classify::Classified;
use crate::metrics::Counted;
use crate::refusal::Refusal;

const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Queues {
    scheduler: Mutex<Scheduler<Entry>>,
    enforcing: AtomicBool,
    request_timeout: Duration,
    /// The scheduler's time runs steadily from the wall clock's at start-up.
    origin: (Instant, Duration),
}

pub(crate) struct Entry {
    pub(crate) request: Arc<Classified>,
    waker: Option<Waker>,
}

/// A request's ticket. Dropping it gives back the seats or the place in the queue, so cancelling needs no other path.
pub(crate) struct Seat {
    queues: &'static Queues,
    ticket: Ticket,
    request: Arc<Classified>,
    stage: Stage,
    /// When the stage began.
    since: Instant,
    overdue_at: Option<Instant>,
    pub(crate) waited: Duration,
    /// What the scheduler will learn from.
    pub(crate) ending: Ending,
}

enum Stage {
    Waiting,
    Running { seats: u32 },
    Refused(Cause),
}

impl Queues {
    pub(crate) fn new(seats: Seats, request_timeout: Duration) -> Self {
        Self {
            scheduler: Mutex::new(Scheduler::new(seats, fastrand::u64(..))),
            enforcing: AtomicBool::new(true),
            request_timeout,
            origin: (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
        }
    }

    pub(crate) fn configure(&self, levels: &[LevelConfig]) -> Vec<LevelId> {
        self.update(|scheduler, now| scheduler.configure(levels, now)).0
    }

    pub(crate) fn set_enforcing(&self, enforcing: bool) {
        self.enforcing.store(enforcing, Ordering::Relaxed);
        self.update(|scheduler, now| scheduler.set_enforcing(enforcing, now));
    }

    pub(crate) fn is_enforcing(&self) -> bool {
        self.enforcing.load(Ordering::Relaxed)
    }

    pub(crate) async fn keep_time(&self) {
        loop {
            tokio::time::sleep(TICK).await;
            self.update(Scheduler::tick);
        }
    }

    /// The time on the scheduler's clock.
    pub(crate) fn now(&self) -> Duration {
        self.origin.1 + self.origin.0.elapsed()
    }

    /// `look` holds up every request, so it should only copy.
    pub(crate) fn inspect<R>(&self, look: impl FnOnce(&Scheduler<Entry>) -> R) -> R {
        look(&self.scheduler.lock())
    }

    /// Waits for the request's turn.
    pub(crate) async fn admit(&'static self, request: Arc<Classified>, shape: Shape) -> Result<Seat, Refusal> {
        let class = request.matched();
        let flow = flow_hash(&class.schema, request.distinguisher());
        let arrival =
            Arrival { level: class.level_id, flow, shape, payload: Entry { request: request.clone(), waker: None } };
        let ((ticket, mut verdict), since) = self.update(|scheduler, now| {
            let ticket = scheduler.arrive(arrival, now);
            (ticket, scheduler.verdict(ticket))
        });
        let mut seat = Seat {
            queues: self,
            ticket,
            request,
            stage: Stage::Waiting,
            since,
            overdue_at: None,
            waited: Duration::ZERO,
            ending: Ending::default(),
        };
        if let Verdict::Wait { seats } = verdict {
            verdict = Box::pin(self.wait(&seat, seats)).await;
            seat.waited = since.elapsed();
        }
        let class = seat.request.matched();
        match verdict {
            Verdict::Run { seats } => {
                class.metrics.started(seats, seat.waited);
                (seat.stage, seat.since) = (Stage::Running { seats }, since + seat.waited);
                if seats > 1 {
                    seat.overdue_at =
                        self.inspect(|scheduler| scheduler.overdue_after(ticket)).map(|after| seat.since + after);
                }
                Ok(seat)
            }
            Verdict::Refuse { cause, retry_after } => {
                let flow =
                    [class.schema.as_str(), seat.request.distinguisher()].join("/").trim_end_matches('/').to_owned();
                let refusal = Refusal::Overloaded { level: class.level.clone(), flow, cause, retry_after };
                seat.stage = Stage::Refused(cause);
                Err(refusal)
            }
            Verdict::Wait { .. } => unreachable!("a wait ends with a decision"),
        }
    }

    async fn wait(&self, seat: &Seat, seats: u32) -> Verdict {
        let series = seat.request.matched().metrics.series();
        let _counted = (Counted::new(&series.inqueue_requests, 1), Counted::new(&series.inqueue_seats, seats));
        let deadline = seat.since + wait_limit(&seat.request.asked.info, self.request_timeout);
        let decided = poll_fn(|cx| {
            let mut scheduler = self.scheduler.lock();
            let verdict = scheduler.verdict(seat.ticket);
            if !matches!(verdict, Verdict::Wait { .. }) {
                return Poll::Ready(verdict);
            }
            scheduler.payload_mut(seat.ticket).waker = Some(cx.waker().clone());
            Poll::Pending
        });
        tokio::time::timeout_at(deadline, decided).await.unwrap_or_else(|_| {
            let expire = |scheduler: &mut Scheduler<Entry>, now| {
                scheduler.time_out(seat.ticket, now);
                scheduler.verdict(seat.ticket)
            };
            self.update(expire).0
        })
    }

    /// The clock is read under the lock, so that the scheduler's time never goes back. Tasks are woken outside it.
    fn update<R>(&self, change: impl FnOnce(&mut Scheduler<Entry>, Duration) -> R) -> (R, Instant) {
        let mut scheduler = self.scheduler.lock();
        let now = Instant::now();
        let result = change(&mut scheduler, self.origin.1 + (now - self.origin.0));
        let mut wakers = Vec::new();
        while let Some(ticket) = scheduler.next_decided() {
            wakers.extend(scheduler.payload_mut(ticket).waker.take());
        }
        drop(scheduler);
        wakers.into_iter().for_each(Waker::wake);
        (result, now)
    }
}

impl Seat {
    /// The seats that it was given, and how long ago.
    pub(crate) fn held(&self, now: Instant) -> (u32, Duration) {
        (if let Stage::Running { seats } = self.stage { seats } else { 0 }, now - self.since)
    }

    /// Gives all but one seat back if the reply is overdue from an aggregated API. Returns when to look again.
    pub(crate) fn narrow_if_overdue(&mut self, now: Instant) -> Option<Instant> {
        let due = self.overdue_at?;
        if now < due {
            return Some(due);
        }
        self.queues.update(|scheduler, now| scheduler.narrow(self.ticket, now));
        self.overdue_at = None;
        None
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let (_entry, now) = self.queues.update(|scheduler, now| scheduler.leave(self.ticket, self.ending, now));
        let metrics = &self.request.matched().metrics;
        match self.stage {
            Stage::Running { seats } => metrics.finished(seats, self.request.asked.info.is_watch(), now - self.since),
            Stage::Refused(cause) => metrics.refused(cause, now - self.since),
            // The server counts a caller who gives up as a time-out too.
            Stage::Waiting => metrics.refused(Cause::TimeOut, now - self.since),
        }
    }
}

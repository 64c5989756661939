//! Who uses the server, for `sluice top` and `--metrics-top-users`.
//!
//! Each worker thread writes a ledger of its own, whose lock only a reader ever contends for.

mod gather;
mod heavy;
mod ledger;
pub(crate) mod report;

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use self::gather::describe;
pub(crate) use self::ledger::CUT;
use self::ledger::{Ledger, Payer};
use self::report::Usage;
use crate::classify::Classified;
use crate::queue::Queues;

/// Where the TLS port serves the report. No Kubernetes API lies outside `/api` and `/apis`, and the name is ours.
pub(crate) const TOP_PATH: &str = "/sluice.dev/top";
const WINDOW_SECONDS: f64 = 10.0;
const HISTORY_SECONDS: usize = 300;
/// A stream's bytes are entered in lots of at least this many.
const BYTES_PER_ENTRY: f64 = 16_384.0;

pub(crate) struct Accounts {
    ledgers: Vec<Mutex<Ledger>>,
    /// `--metrics-top-users`.
    pub(crate) top_users: usize,
    origin: Instant,
    total_seats: Mutex<VecDeque<u64>>,
}

impl Accounts {
    pub(crate) fn new(threads: usize, top_users: usize) -> Self {
        let ledgers = (0..threads).map(|_| Mutex::default()).collect();
        Self { ledgers, top_users, origin: Instant::now(), total_seats: Mutex::default() }
    }

    /// `usage` is what is known so far.
    pub(crate) fn meter(&'static self, thread: usize, request: &Classified, usage: Usage) -> Meter {
        Meter { accounts: self, thread, payer: Payer::of(request), pending: usage }
    }

    pub(crate) async fn keep_history(&self, queues: &Queues) {
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        loop {
            seconds.tick().await;
            let total = queues.inspect(|scheduler| scheduler.total_seats());
            let mut history = self.total_seats.lock();
            if history.len() == HISTORY_SECONDS {
                history.pop_front();
            }
            history.push_back(total.into());
        }
    }

    /// What the heavier users have used since the last call.
    pub(crate) fn take_users(&self) -> HashMap<String, Usage> {
        let mut users = HashMap::<String, Usage>::new();
        for ledger in &self.ledgers {
            let taken = std::mem::take(&mut ledger.lock().users);
            taken.iter().for_each(|(user, usage)| *users.entry(user.clone()).or_default() += usage);
        }
        users
    }

    /// The window's number, and the seconds since it began.
    fn window(&self, now: Instant) -> (u64, f64) {
        let age = (now - self.origin).as_secs_f64();
        ((age / WINDOW_SECONDS) as u64, age % WINDOW_SECONDS)
    }
}

/// Enters one request's use in its thread's ledger, at the latest when it is dropped.
pub(crate) struct Meter {
    accounts: &'static Accounts,
    thread: usize,
    payer: Payer,
    pending: Usage,
}

impl Meter {
    pub(crate) fn count_bytes(&mut self, bytes: u64) {
        self.pending.bytes += bytes as f64;
        if self.pending.bytes >= BYTES_PER_ENTRY {
            self.enter(0, Duration::ZERO);
        }
    }

    /// Enters what is pending, with seats that were held until now.
    pub(crate) fn enter(&mut self, seats: u32, held: Duration) {
        let (usage, seats, held) = (std::mem::take(&mut self.pending), f64::from(seats), held.as_secs_f64());
        let (window, age) = self.accounts.window(Instant::now());
        let mut ledger = self.accounts.ledgers[self.thread].lock();
        let [present, past] = ledger.pages_at(window);
        present.add(&self.payer, Usage { seats: seats * held.min(age), ..usage });
        if held > age {
            past.add(&self.payer, Usage { seats: seats * (held - age).min(WINDOW_SECONDS), ..Usage::default() });
        }
        if self.accounts.top_users > 0 {
            let user = self.payer.user();
            ledger.users.add(ledger::hash(user), Usage { seats: seats * held, ..usage }, || user.text());
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.pending.requests + self.pending.refused + self.pending.bytes > 0.0 {
            self.enter(0, Duration::ZERO);
        }
    }
}

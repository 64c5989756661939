//! How long requests take when the server is not held up.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use crate::scheduler::cost::{Ending, Shape};
use crate::scheduler::table::Table;

/// Seconds of replies that are averaged into one batch.
const BATCH: f64 = 0.1;
const BATCHES: usize = 7;
/// Replies needed before a baseline is used. The first of a shape often find the server's caches cold.
const MIN_REPLIES: u32 = 3;
/// With fewer than these, a baseline may be off by chance.
const SETTLED_REPLIES: u32 = 80;

/// What a reply is compared with: its shape or, until that is known, its family, at the size that it turned out to be.
#[derive(Clone, Copy, Debug)]
pub(super) struct Keys([u64; 2]);

impl Keys {
    pub(super) fn of(shape: &Shape, ending: &Ending) -> Self {
        let size = (ending.bytes / 16_384).checked_ilog2();
        let key = |of: u64| FixedState::default().hash_one((of, size, ending.status));
        // Anyone can invent a shape that fails, so failures fall back on their status alone.
        Self([key(shape.id), key(if ending.succeeded() { shape.family } else { 0 })])
    }
}

/// The median of the latest batch means. A minimum would be far below what is usual on a noisy server, and a plain
/// mean would remember one stall for long.
#[derive(Debug, Default)]
struct Baseline {
    median: f32,
    /// A ring, whose newest batch is still open.
    means: [f32; BATCHES],
    batches: usize,
    open_since: f64,
    open_count: u32,
    replies: u32,
}

#[derive(Debug, Default)]
pub(super) struct Baselines(Table<Baseline>);

impl Baselines {
    /// In seconds, and whether it is settled.
    pub(super) fn get(&self, keys: Keys) -> Option<(f64, bool)> {
        let mut known = keys.0.into_iter().filter_map(|key| self.0.get(key));
        let baseline = known.find(|baseline| baseline.replies >= MIN_REPLIES)?;
        Some((baseline.median.into(), baseline.replies >= SETTLED_REPLIES))
    }

    pub(super) fn learn(&mut self, keys: Keys, seconds: f64, now: f64) {
        for key in keys.0 {
            self.0.get_or_default(key).add(seconds as f32, now);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }
}

impl Baseline {
    fn add(&mut self, seconds: f32, now: f64) {
        let opens = self.batches == 0 || now - self.open_since >= BATCH;
        if opens {
            (self.batches, self.open_since, self.open_count) = (self.batches + 1, now, 0);
        }
        self.open_count += 1;
        self.replies = self.replies.saturating_add(1);
        let mean = &mut self.means[(self.batches - 1) % BATCHES];
        *mean += (seconds - *mean) / self.open_count as f32;
        if self.open_count.is_power_of_two() {
            let (mut sorted, count) = (self.means, self.batches.min(BATCHES));
            sorted[..count].sort_unstable_by(f32::total_cmp);
            self.median = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2.0;
        }
    }
}

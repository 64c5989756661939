//! Bytes that all requests together may keep in memory for one purpose.

use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) struct Budget {
    limit: usize,
    claimed: AtomicUsize,
}

/// Given back on drop.
pub(crate) struct Claim {
    budget: &'static Budget,
    bytes: usize,
}

impl Budget {
    pub(crate) const fn new(limit: usize) -> Self {
        Self { limit, claimed: AtomicUsize::new(0) }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.claimed.load(Ordering::Relaxed) >= self.limit
    }

    pub(crate) fn is_running_out(&self) -> bool {
        self.claimed.load(Ordering::Relaxed) >= self.limit / 2
    }

    /// Always succeeds, since the bytes are already there. Ask [`Self::is_spent`] before taking more.
    pub(crate) fn claim(&'static self, bytes: usize) -> Claim {
        let mut claim = Claim { budget: self, bytes: 0 };
        claim.resize(bytes);
        claim
    }
}

impl Claim {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn resize(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.budget.claimed.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::Relaxed);
            self.bytes = bytes;
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.resize(0);
    }
}

//! Counts what is open, in all and for each key, and caps both.

use std::collections::HashMap;
use std::hash::{BuildHasher as _, Hash, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;

/// The last tenth of the total is kept for keys that have fewer than this, so that a few cannot lock out the rest.
const MODEST: u32 = 100;

pub(crate) struct Caps {
    in_all: u32,
    per_key: u32,
    hasher: RandomState,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    total: u32,
    by_key: HashMap<u64, u32>,
}

/// Which cap was met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Full {
    Own,
    All,
}

/// One open thing, until it is dropped.
pub(crate) struct Place {
    caps: Arc<Caps>,
    key: u64,
}

impl Caps {
    pub(crate) fn new(in_all: u32, per_key: u32) -> Arc<Self> {
        Arc::new(Self { in_all, per_key, hasher: RandomState::new(), open: Mutex::default() })
    }

    /// Counts one more, and says whether that is over a cap. To refuse it, drop its place.
    pub(crate) fn count(self: &Arc<Self>, key: impl Hash) -> (Place, Option<Full>) {
        let key = self.hasher.hash_one(key);
        let open = &mut *self.open.lock();
        let own = open.by_key.entry(key).or_default();
        let in_all = if *own < MODEST { self.in_all } else { self.in_all - self.in_all / 10 };
        let full = (*own >= self.per_key).then_some(Full::Own).or((open.total >= in_all).then_some(Full::All));
        *own += 1;
        open.total += 1;
        (Place { caps: self.clone(), key }, full)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut open = self.caps.open.lock();
        open.total -= 1;
        match open.by_key.get_mut(&self.key) {
            Some(own) if *own > 1 => *own -= 1,
            _ => drop(open.by_key.remove(&self.key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_key_leaves_room_for_modest_ones() {
        let caps = Caps::new(1000, u32::MAX);
        let greedy: Vec<_> =
            std::iter::repeat_with(|| caps.count("greedy")).take_while(|(_, full)| full.is_none()).collect();
        assert_eq!((greedy.len(), caps.count("modest").1), (900, None));
        drop(greedy);
        assert!(caps.open.lock().by_key.is_empty());
    }
}

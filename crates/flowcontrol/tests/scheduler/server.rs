//! A server whose cores are shared evenly among its jobs.

use std::collections::BTreeSet;

pub(crate) struct Server {
    pub(crate) cores: f64,
    /// Core-seconds that it has worked.
    pub(crate) worked: f64,
    /// Job-seconds that it has held.
    pub(crate) held: f64,
    /// The work that a job present from the start would have had by now.
    progress: f64,
    jobs: BTreeSet<(u64, usize)>,
}

impl Server {
    pub(crate) fn new(cores: f64) -> Self {
        Self { cores, worked: 0.0, held: 0.0, progress: 0.0, jobs: BTreeSet::new() }
    }

    pub(crate) fn add(&mut self, job: usize, seconds: f64) {
        self.jobs.insert(((self.progress + seconds).to_bits(), job));
    }

    pub(crate) fn jobs(&self) -> usize {
        self.jobs.len()
    }

    fn speed(&self) -> f64 {
        (self.cores / self.jobs.len().max(1) as f64).min(1.0)
    }

    pub(crate) fn until_next_done(&self) -> f64 {
        let first = self.jobs.first().filter(|_| self.cores > 0.0);
        first.map_or(f64::INFINITY, |&(end, _)| (f64::from_bits(end) - self.progress).max(0.0) / self.speed())
    }

    pub(crate) fn work_for(&mut self, seconds: f64) {
        self.progress += seconds * self.speed();
        self.held += seconds * self.jobs.len() as f64;
        self.worked += seconds * self.speed() * self.jobs.len() as f64;
    }

    pub(crate) fn take_done(&mut self) -> usize {
        self.jobs.pop_first().unwrap().1
    }
}

//! Tells when files have changed.
//!
//! Files are polled. That sees a rename, a ConfigMap's symlink swap and a network mount alike, which change
//! notifications do not.

use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) const POLL: Duration = Duration::from_millis(250);

/// Differs whenever one of its files does.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Stamps(Vec<(PathBuf, Option<[i64; 4]>)>);

impl Stamps {
    pub(crate) fn of(files: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut stamps = Self::default();
        files.into_iter().for_each(|file| stamps.add(file));
        stamps
    }

    /// Call it before the file is read, so that no change can fall in between.
    pub(crate) fn add(&mut self, path: PathBuf) {
        let stamp = |file: std::fs::Metadata| [file.ino() as i64, file.len() as i64, file.ctime(), file.ctime_nsec()];
        let stamp = path.metadata().ok().map(stamp);
        self.0.push((path, stamp));
    }

    fn again(&self) -> Self {
        Self::of(self.0.iter().map(|(path, _)| path.clone()))
    }
}

/// The state in which some files were last loaded.
pub(crate) struct Changes {
    loaded: Stamps,
    last_seen: Stamps,
}

impl Changes {
    pub(crate) fn since(loaded: Stamps) -> Self {
        Self { last_seen: loaded.clone(), loaded }
    }

    /// A file that is being written could be valid at half its length, so a change first has to hold still.
    pub(crate) fn have_settled_at(&mut self, current: Stamps) -> bool {
        let settled = current != self.loaded && current == self.last_seen;
        self.last_seen = current;
        settled
    }

    pub(crate) fn have_begun(&self) -> bool {
        self.loaded.again() != self.loaded
    }

    /// The same as `have_settled_at`, where the set of files is fixed.
    pub(crate) fn have_settled(&mut self) -> bool {
        self.have_settled_at(self.loaded.again())
    }
}

//! Unpacks Debian's packages in a folder of our own, which takes no root and starts no service.
//!
//! Whoever unpacks holds the cache's lock.

use std::env;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::run;
use crate::process::Scratch;

/// Unpacks `packages`, and those of their dependencies that the system lacks, under `root`.
pub(crate) fn unpack(packages: &[&str], root: &Path) -> Result<()> {
    with_fresh_lists(|apt| {
        let plan = apt.command("install").args(["--simulate", "--no-install-recommends"]).args(packages).output()?;
        ensure!(plan.status.success(), "apt-get failed: {}", String::from_utf8_lossy(&plan.stderr));
        let plan = String::from_utf8_lossy(&plan.stdout);
        apt.unpack(plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next()), root)
    })
}

/// Unpacks the first of these packages that there is, without its dependencies.
pub(super) fn unpack_either([preferred, other]: [&str; 2], root: &Path) -> Result<()> {
    with_fresh_lists(|apt| apt.unpack([preferred], root).or_else(|_| apt.unpack([other], root)))
}

/// The system's own lists may be missing or stale.
fn with_fresh_lists(work: impl FnOnce(&Apt) -> Result<()>) -> Result<()> {
    let apt = Apt { lists: Scratch::new()? };
    fs::create_dir(apt.lists.path().join("partial"))?;
    // A source that we do not need may be failing, and the work shows whether ours is.
    let updated = run(&mut apt.command("update"));
    work(&apt).or_else(|error| updated.and(Err(error)))
}

struct Apt {
    lists: Scratch,
}

impl Apt {
    fn command(&self, verb: &str) -> Command {
        let own = ["Dir::State::Lists", "Dir::Cache"].map(|key| format!("-o{key}={}", self.lists.path().display()));
        let mut command = Command::new("apt-get");
        command.args(own).arg(verb);
        command
    }

    fn unpack<'a>(&self, packages: impl IntoIterator<Item = &'a str>, root: &Path) -> Result<()> {
        let archives = Scratch::new()?;
        run(self.command("download").args(packages).current_dir(archives.path()))?;
        fs::create_dir_all(root)?;
        for archive in fs::read_dir(archives.path())? {
            run(Command::new("dpkg-deb").arg("--extract").arg(archive?.path()).arg(root))?;
        }
        Ok(())
    }
}

/// The `LD_LIBRARY_PATH` of what was unpacked under `root`.
pub(crate) fn library_path(root: &Path) -> String {
    let (root, system) = (root.display(), format!("{}-linux-gnu", env::consts::ARCH));
    format!("{root}/usr/lib/{system}:{root}/lib/{system}:{root}/usr/lib:{root}/usr/lib/{system}/pulseaudio")
}

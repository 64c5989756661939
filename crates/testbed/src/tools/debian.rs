//! Unpacks Debian's packages in a folder of our own, which takes no root and starts no service.

use std::env;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::run;
use crate::process::Scratch;

/// Unpacks `packages`, and those of their dependencies that the system lacks, under `root`. The caller has the lock.
pub(crate) fn unpack(packages: &[&str], root: &Path) -> Result<()> {
    let (lists, archives) = (Scratch::new()?, Scratch::new()?);
    fs::create_dir_all(lists.path().join("partial"))?;
    fs::create_dir_all(root)?;
    // The system's own lists may be missing or stale.
    let apt = |verb: &str| {
        let mut command = Command::new("apt-get");
        let own = ["Dir::State::Lists", "Dir::Cache"].map(|key| format!("-o{key}={}", lists.path().display()));
        command.args(own).arg(verb).current_dir(archives.path());
        command
    };
    // A source that we do not need may be failing, and the plan shows whether ours is.
    let updated = run(&mut apt("update"));
    let plan = apt("install").args(["--simulate", "--no-install-recommends"]).args(packages).output();
    let plan = plan.context("cannot run apt-get")?;
    if !plan.status.success() {
        updated?;
    }
    ensure!(plan.status.success(), "apt-get failed: {}", String::from_utf8_lossy(&plan.stderr));
    let plan = String::from_utf8_lossy(&plan.stdout);
    run(apt("download").args(plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next())))?;
    for archive in fs::read_dir(archives.path())? {
        run(Command::new("dpkg-deb").arg("--extract").arg(archive?.path()).arg(root))?;
    }
    Ok(())
}

/// The `LD_LIBRARY_PATH` of what was unpacked under `root`.
pub(crate) fn library_path(root: &Path) -> String {
    let (root, system) = (root.display(), format!("{}-linux-gnu", env::consts::ARCH));
    format!("{root}/usr/lib/{system}:{root}/lib/{system}:{root}/usr/lib:{root}/usr/lib/{system}/pulseaudio")
}

//! Pinned programs from conda-forge.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{cache, locate, run, search_path};

const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

/// Finds `program` in the cache's `folder`, after installing `packages` there if need be.
pub(super) fn pinned(folder: &str, packages: &[String], program: &str) -> Result<PathBuf> {
    let program = format!("bin/{program}");
    let prefix = cache::installed(folder, &program, |prefix| install(prefix, packages));
    Ok(prefix.with_context(|| format!("cannot install {} from conda-forge", packages.join(" ")))?.join(program))
}

fn install(prefix: &Path, packages: &[String]) -> Result<()> {
    let folders = search_path();
    let installer = INSTALLERS.iter().find_map(|name| locate(&folders, name));
    run(Command::new(installer.with_context(|| format!("none of {} is on PATH", INSTALLERS.join(", ")))?)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages))
}

//! Virtual environments with pinned Python packages.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{cache, conda, run};

const VERSION: &str = "3.12";
/// A link, to a Python that may be removed later.
const INTERPRETER: &str = "bin/python";

/// Has exactly `packages`, of which the first two name it.
///
/// It is made by the Python on `PATH`, or by conda-forge's where that one is missing or will not do.
pub(super) fn environment(packages: &[&str]) -> Result<PathBuf> {
    let name = packages[..2].join("-").replace("==", "-");
    let made_by = |python: &Path| cache::installed(&name, INTERPRETER, |prefix| install(python, prefix, packages));
    made_by(Path::new("python3")).or_else(|error| {
        let python = conda::pinned(&format!("python-{VERSION}"), &[format!("python={VERSION}")], "python3");
        python.and_then(|python| made_by(&python)).with_context(|| format!("{error:#}, and then"))
    })
}

fn install(python: &Path, prefix: &Path, packages: &[&str]) -> Result<()> {
    run(Command::new(python).args(["-m", "venv"]).arg(prefix))?;
    let install = ["-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"];
    run(Command::new(prefix.join(INTERPRETER)).args(install).args(packages))
}

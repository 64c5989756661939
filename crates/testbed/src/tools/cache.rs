//! The folder in the user's cache that programs are installed in. Other checkouts and other threads share it.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub(crate) fn folder() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| env::home_dir().map(|home| home.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?;
    Ok(base.join("sluice-testbed"))
}

/// Keeps others from installing until the file is dropped.
pub(crate) fn lock() -> Result<File> {
    let cache = folder()?;
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    Ok(lock)
}

/// The cache's folder `name`, in which `file` exists.
///
/// If no installation there has run to its end, or the file has gone, `install` makes it anew while holding the lock.
pub(crate) fn installed(name: &str, file: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let prefix = folder()?.join(name);
    let complete = prefix.join(".complete");
    let is_usable = || complete.exists() && prefix.join(file).exists();
    if is_usable() {
        return Ok(prefix);
    }
    let _lock = lock()?;
    // Whoever held the lock may have installed it.
    if !is_usable() {
        eprintln!("Installing {}", prefix.display());
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        install(&prefix)?;
        ensure!(prefix.join(file).exists(), "{file} is missing from {}", prefix.display());
        File::create(&complete)?;
    }
    Ok(prefix)
}

//! Loads a page in headless Chromium, from `PATH` or else from the system's apt sources.

use std::fs;
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Process, Scratch};
use crate::tools::{cache, debian, locate, search_path};

const UNPACKED: &str = "usr/lib/chromium/chromium";
const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--dump-dom",
];

/// The document as the browser has it once the file has loaded and its scripts have run.
pub async fn render_page(file: &Path) -> Result<String> {
    let folder = Scratch::new()?;
    let mut command = chromium(&folder).context("the tests need chromium: put it on PATH, or run them on Debian")?;
    // It refuses to start its sandbox as root.
    let is_root = fs::metadata(folder.path())?.uid() == 0;
    command.args(FLAGS).args(is_root.then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", folder.path().join("profile").display())).arg(file);
    Process::spawn(&mut command)?.exit().await?.success()
}

fn chromium(folder: &Scratch) -> Result<Command> {
    let mut names = ["chromium", "chromium-browser", "google-chrome"].into_iter();
    if let Some(program) = names.find_map(|name| locate(&search_path(), name)) {
        return Ok(folder.command(program));
    }
    let root = cache::installed("chromium", UNPACKED, |root| debian::unpack(&["chromium", "fonts-dejavu-core"], root))?;
    let fonts = format!("<dir>/usr/share/fonts</dir><dir>{}/usr/share/fonts</dir>", root.display());
    let fonts = format!("<fontconfig>{fonts}<cachedir>{}</cachedir></fontconfig>", folder.path().display());
    let mut command = folder.command(root.join(UNPACKED));
    command.env("LD_LIBRARY_PATH", debian::library_path(&root));
    command.env("FONTCONFIG_FILE", folder.write("fonts.conf", fonts)?);
    Ok(command)
}

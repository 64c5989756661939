//! Finds HAProxy, nginx and h2load, and installs them if need be.
//!
//! They come from the system's apt sources, since conda-forge lacks two of them. The packages are only unpacked, in the
//! user's cache folder, which takes no root and starts no service.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::Scratch;
use crate::tools::{cache_folder, locate, search_path};
use crate::{Credential, Endpoint, Process, eventually};

/// The one cipher on every hop, so that the proxies do the same work.
pub(super) const CIPHER: &str = "TLS_AES_128_GCM_SHA256";
/// Each program and its Debian package.
const PROGRAMS: [(&str, &str); 3] = [("haproxy", "haproxy"), ("nginx", "nginx"), ("h2load", "nghttp2-client")];

pub(super) struct Peers {
    /// In the order of [`PROGRAMS`].
    programs: [PathBuf; 3],
    unpacked: PathBuf,
}

impl Peers {
    pub(super) fn find() -> Result<Self> {
        let unpacked = cache_folder()?.join("peers");
        let mut folders = search_path();
        // Debian leaves the first off an ordinary user's PATH.
        folders.extend(["/usr/sbin".into(), unpacked.join("usr/sbin"), unpacked.join("usr/bin")]);

        let missing = PROGRAMS.iter().filter(|(program, _)| locate(&folders, program).is_none());
        let packages: Vec<_> = missing.map(|(_, package)| *package).collect();
        let advice = "the benchmarks need haproxy, nginx and h2load on PATH. On Debian or Ubuntu, run `apt-get update` \
                      and try again, or install haproxy, nginx and nghttp2-client";
        if !packages.is_empty() {
            unpack(&packages, &unpacked).context(advice)?;
        }
        let [haproxy, nginx, h2load] = PROGRAMS.map(|(program, _)| locate(&folders, program).context(advice));
        Ok(Self { programs: [haproxy?, nginx?, h2load?], unpacked })
    }

    pub(super) fn haproxy(&self, folder: &Scratch) -> Command {
        self.command(&self.programs[0], folder)
    }

    pub(super) fn nginx(&self, folder: &Scratch) -> Command {
        self.command(&self.programs[1], folder)
    }

    pub(super) fn h2load(&self, folder: &Scratch) -> Command {
        self.command(&self.programs[2], folder)
    }

    fn command(&self, program: &Path, folder: &Scratch) -> Command {
        let mut command = folder.command(program);
        if program.starts_with(&self.unpacked) {
            let (root, system) = (self.unpacked.display(), format!("{}-linux-gnu", env::consts::ARCH));
            command.env("LD_LIBRARY_PATH", format!("{root}/usr/lib/{system}:{root}/lib/{system}:{root}/usr/lib"));
        }
        command
    }
}

/// Unpacks `packages`, and those of their dependencies that the system lacks, under `root`.
fn unpack(packages: &[&str], root: &Path) -> Result<()> {
    eprintln!("Installing {} in {}", packages.join(" "), root.display());
    fs::create_dir_all(root)?;
    let lock = File::create(root.join("lock"))?;
    lock.lock()?;

    let plan =
        output(Command::new("apt-get").args(["install", "--simulate", "--no-install-recommends"]).args(packages))?;
    let needed = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    let downloads = Scratch::new()?;
    output(Command::new("apt-get").arg("download").args(needed).current_dir(downloads.path()))?;
    for archive in fs::read_dir(downloads.path())? {
        output(Command::new("dpkg-deb").arg("--extract").arg(archive?.path()).arg(root))?;
    }
    Ok(())
}

fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Waits for a TLS handshake, and fails with the peer's log if it exits first.
pub(super) async fn await_listening(process: &mut Process, endpoint: &Endpoint) -> Result<()> {
    let client = endpoint.client(&Credential::Anonymous);
    eventually("a peer to listen", async || match process.ensure_running() {
        Ok(()) => client.connect().await.map(|_| Ok(())),
        exited => Ok(exited),
    })
    .await?
}

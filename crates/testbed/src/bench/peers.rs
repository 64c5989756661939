//! Finds HAProxy, nginx and h2load, and installs them if need be.
//!
//! They come from the system's apt sources, since conda-forge lacks two of them. The packages are only unpacked, in the
//! user's cache folder, which takes no root and starts no service.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::Scratch;
use crate::tools::{cache, debian, locate, search_path};
use crate::{Credential, Endpoint, Process};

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
        let unpacked = cache::folder()?.join("peers");
        let mut folders = search_path();
        // Debian leaves the first off an ordinary user's PATH.
        folders.extend(["/usr/sbin".into(), unpacked.join("usr/sbin"), unpacked.join("usr/bin")]);

        let missing = PROGRAMS.iter().filter(|(program, _)| locate(&folders, program).is_none());
        let packages: Vec<_> = missing.map(|(_, package)| *package).collect();
        let advice = "the benchmarks need haproxy, nginx and h2load on PATH. On Debian or Ubuntu, \
                      install haproxy, nginx and nghttp2-client";
        if !packages.is_empty() {
            let _lock = cache::lock()?;
            eprintln!("Installing {} in {}", packages.join(" "), unpacked.display());
            debian::unpack(&packages, &unpacked).context(advice)?;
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
            command.env("LD_LIBRARY_PATH", debian::library_path(&self.unpacked));
        }
        command
    }
}

/// Waits for a TLS handshake, and fails with the peer's log if it exits first.
pub(super) async fn await_listening(process: &mut Process, endpoint: &Endpoint) -> Result<()> {
    let client = endpoint.client(&Credential::Anonymous);
    process.wait_for("a peer to listen", async |_| client.connect().await.map(drop)).await
}

//! drongo, and Google's descriptions of its APIs.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Tools, python};

/// The second is there only for its discovery documents, so it goes without its needs.
const PACKAGES: [&str; 9] = [
    "drongo==0.8.0",
    "google-api-python-client==2.204.1",
    "certifi==2026.10.19.post1",
    "charset-normalizer==3.5.3",
    "idna==3.22",
    "PyYAML==6.0.5",
    "requests==2.34.2",
    "responses==0.26.3",
    "urllib3==2.8.1",
];

impl Tools {
    /// An emulator of Google Cloud, always in the pinned version.
    pub fn drongo() -> Result<PathBuf> {
        Ok(python::environment(&PACKAGES)?.join("bin/drongo"))
    }

    /// The folder with the descriptions of Google's APIs.
    pub fn google_discovery_documents() -> Result<PathBuf> {
        let pythons = fs::read_dir(python::environment(&PACKAGES)?.join("lib"))?.flatten();
        let mut folders = pythons.map(|it| it.path().join("site-packages/googleapiclient/discovery_cache/documents"));
        folders.find(|folder| folder.is_dir()).context("google-api-python-client has no discovery documents")
    }
}

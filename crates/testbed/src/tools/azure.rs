//! Azurite, and Azure's own Python clients.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::conda::pinned;
use super::{Tools, cache, locate, python, run, search_path};

const AZURITE_VERSION: &str = "3.35.0";
const BLOB_SERVICE: &str = "node_modules/azurite/dist/src/blob/main.js";
const NODE_VERSION: &str = "22";
const CLIENTS: [&str; 17] = [
    "azure-mgmt-containerservice==41.9.0",
    "azure-mgmt-storage==25.3.0",
    "azure-mgmt-mysqlflexibleservers==1.0.0",
    "azure-mgmt-postgresqlflexibleservers==3.0.0",
    "azure-mgmt-redisenterprise==3.1.0",
    "azure-core==1.41.0",
    "azure-mgmt-core==1.6.0",
    "certifi==2026.10.19.post1",
    "charset-normalizer==3.5.3",
    "idna==3.22",
    "isodate==0.7.2",
    "msrest==0.7.1",
    "oauthlib==4.0.1",
    "requests==2.34.2",
    "requests-oauthlib==2.0.0",
    "typing-extensions==4.16.0",
    "urllib3==2.8.1",
];

impl Tools {
    /// A Python that has the pinned `azure-mgmt-*` clients.
    pub fn azure_python() -> Result<PathBuf> {
        Ok(python::environment(&CLIENTS)?.join("bin/python"))
    }

    /// Node.js, from `PATH` or else from conda-forge, and the script of the pinned Azurite's blob service.
    pub fn azurite() -> Result<[PathBuf; 2]> {
        let node = match locate(&search_path(), "node").filter(|node| node.with_file_name("npm").is_file()) {
            Some(node) => node,
            None => pinned(&format!("nodejs-{NODE_VERSION}"), &[format!("nodejs={NODE_VERSION}")], "node")?,
        };
        let prefix = cache::installed(&format!("azurite-{AZURITE_VERSION}"), BLOB_SERVICE, |prefix| {
            let path = env::join_paths(node.parent().map(PathBuf::from).into_iter().chain(search_path()))?;
            run(Command::new(node.with_file_name("npm"))
                .args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"])
                .arg(prefix)
                .arg(format!("azurite@{AZURITE_VERSION}"))
                .env("PATH", path))
        })?;
        Ok([node, prefix.join(BLOB_SERVICE)])
    }
}

//! When the credentials in use expire, and how their reloads went.

use prometheus::{IntGaugeVec, Opts, Registry};

use super::{ReloadMetrics, register};

#[derive(Clone)]
pub(crate) struct CredentialMetrics {
    expiry: IntGaugeVec,
    pub(crate) reloads: ReloadMetrics,
}

impl CredentialMetrics {
    pub(super) fn new(registry: &Registry) -> Self {
        let name = "sluice_credential_expiry_timestamp_seconds";
        let expiry = Opts::new(name, "When a certificate, a token or the last authority of a bundle expires.");
        Self {
            expiry: register(registry, IntGaugeVec::new(expiry, &["credential"])),
            reloads: ReloadMetrics::new(registry, "credentials"),
        }
    }

    pub(crate) fn expires(&self, credential: &str, at: Option<i64>) {
        match at {
            Some(at) => self.expiry.with_label_values(&[credential]).set(at),
            None => drop(self.expiry.remove_label_values(&[credential])),
        }
    }
}

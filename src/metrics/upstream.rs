//! Metrics of the servers behind the gateway, and of the credentials in use. Addresses appear only under `/debug/`.

use prometheus::{IntCounter, IntGauge, IntGaugeVec, Opts, Registry};

use super::{ReloadMetrics, register};
use crate::upstream::{State, Upstream};

#[derive(Clone)]
pub(crate) struct UpstreamMetrics {
    servers: IntGaugeVec,
    pub(crate) connections: IntGauge,
    pub(crate) ejections: IntCounter,
    pub(crate) retries: IntCounter,
    pub(crate) credentials: CredentialMetrics,
}

impl UpstreamMetrics {
    pub(super) fn new(registry: &Registry, credentials: CredentialMetrics) -> Self {
        let counter = |name, help| register(registry, IntCounter::new(name, help));
        let servers = Opts::new("sluice_upstreams", "Servers that traffic goes to, by state.");
        let connections =
            IntGauge::new("sluice_upstream_connections", "Open connections to API servers, apart from tunnels.");
        Self {
            servers: register(registry, IntGaugeVec::new(servers, &["state"])),
            connections: register(registry, connections),
            ejections: counter("sluice_upstream_ejections_total", "Times that a server stopped being ready."),
            retries: counter("sluice_upstream_retries_total", "Further attempts at a request, on any server."),
            credentials,
        }
    }

    pub(super) fn count_servers(&self, upstream: &Upstream) {
        let states: Vec<State> = upstream.servers().iter().map(|server| server.state()).collect();
        for state in State::ALL {
            let count = states.iter().filter(|&&found| found == state).count();
            self.servers.with_label_values(&[state.as_str()]).set(count as i64);
        }
    }
}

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

//! Metrics of the servers behind the gateway. Addresses appear only under `/debug/`.

use prometheus::{IntCounter, IntGauge, IntGaugeVec, Opts, Registry};

use super::register;
use crate::upstream::{State, Upstream};

#[derive(Clone)]
pub(crate) struct UpstreamMetrics {
    servers: IntGaugeVec,
    pub(crate) connections: IntGauge,
    pub(crate) ejections: IntCounter,
    pub(crate) retries: IntCounter,
}

impl UpstreamMetrics {
    pub(super) fn new(registry: &Registry) -> Self {
        let counter = |name, help| register(registry, IntCounter::new(name, help));
        let servers = Opts::new("sluice_upstreams", "Servers that traffic goes to, by state.");
        let connections =
            IntGauge::new("sluice_upstream_connections", "Open connections to API servers, apart from tunnels.");
        Self {
            servers: register(registry, IntGaugeVec::new(servers, &["state"])),
            connections: register(registry, connections),
            ejections: counter("sluice_upstream_ejections_total", "Times that a server stopped being ready."),
            retries: counter("sluice_upstream_retries_total", "Further attempts at a request, on any server."),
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

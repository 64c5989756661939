//! Keeps the list of servers in step with the configuration and with DNS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::{Address, Server, State, Upstream};

const RESOLVE_PERIOD: Duration = Duration::from_secs(5);
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);

impl Upstream {
    /// Must run on the control thread. `on_retired` is called when a server has left the list.
    pub(crate) async fn keep_roster(self: Arc<Self>, on_retired: impl Fn()) {
        let mut addresses = self.addresses.subscribe();
        loop {
            // Until it is asked, a server that joins later is not known to be up.
            if self.resolve(State::Unready).await {
                on_retired();
            }
            // The wait comes last, so that a look-up that failed at start-up is tried again at once.
            let _ = timeout(RESOLVE_PERIOD, addresses.changed()).await;
        }
    }

    /// Returns whether a server was retired.
    pub(super) async fn resolve(self: &Arc<Self>, assumed: State) -> bool {
        let addresses = self.addresses.borrow().clone();
        let found = join_all(addresses.iter().map(look_up)).await;
        let before = self.servers.load_full();
        let mut servers: Vec<Arc<Server>> = Vec::new();
        for (address, found) in addresses.iter().zip(found) {
            let known = || before.iter().filter(|server| server.address == *address);
            for sockets in sockets_of_servers(found, known().map(|server| server.sockets.clone()).collect()) {
                let is_same =
                    |server: &&Arc<Server>| server.address == *address && server.sockets.first() == sockets.first();
                if servers.iter().any(|server| is_same(&server)) {
                    continue;
                }
                servers.push(before.iter().find(is_same).cloned().unwrap_or_else(|| {
                    let server = Server::new(address.clone(), sockets, assumed, self.threads);
                    tokio::spawn(self.clone().keep_probing(server.clone()));
                    server
                }));
            }
        }
        self.servers.store(Arc::new(servers));
        // A name may give only some of its addresses each time, so one that drops out of DNS keeps its streams.
        let gone: Vec<_> = before.iter().filter(|old| !addresses.contains(&old.address)).collect();
        for server in &gone {
            tracing::info!(%server, "upstream retired");
            server.retire();
        }
        !gone.is_empty()
    }
}

async fn look_up(address: &Address) -> Vec<SocketAddr> {
    let found = timeout(RESOLVE_TIMEOUT, tokio::net::lookup_host(address.host_and_port())).await;
    found.into_iter().flatten().flatten().collect()
}

/// Each address of a name is a server, and a name that stops resolving keeps those that are `known`.
///
/// A name with both families most likely lists each server twice, so there the IPv6 addresses are only fallbacks.
fn sockets_of_servers(mut found: Vec<SocketAddr>, known: Vec<Vec<SocketAddr>>) -> Vec<Vec<SocketAddr>> {
    found.sort();
    found.dedup();
    let (v4, v6): (Vec<_>, Vec<_>) = found.into_iter().partition(SocketAddr::is_ipv4);
    match (v4.as_slice(), v6.as_slice()) {
        ([], []) if known.is_empty() => vec![Vec::new()],
        ([], []) => known,
        ([], only) => only.iter().map(|&socket| vec![socket]).collect(),
        (own, fallbacks) => own.iter().map(|&socket| [&[socket], fallbacks].concat()).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_a_server_for_each_address_and_keeps_them_while_it_does_not_resolve() {
        let [a, b, c, d] = ["192.0.2.1:443", "192.0.2.2:443", "[2001:db8::1]:443", "[2001:db8::2]:443"]
            .map(|text| text.parse::<SocketAddr>().unwrap());
        assert_eq!(sockets_of_servers(vec![b, a, b], vec![vec![c]]), [[a], [b]]);
        assert_eq!(sockets_of_servers(vec![d, c], Vec::new()), [[c], [d]]);
        assert_eq!(sockets_of_servers(vec![c, a, b], Vec::new()), [[a, c], [b, c]]);
        assert_eq!(sockets_of_servers(Vec::new(), vec![vec![a], vec![b]]), [[a], [b]]);
        assert_eq!(sockets_of_servers(Vec::new(), Vec::new()), [[]]);
    }
}

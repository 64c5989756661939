//! The ports that clients and the API server connect to.

use std::net::SocketAddr;

use anyhow::Context as _;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

use super::secrets::Secrets;
use crate::downstream::{self, Door, Entrance, Worker};
use crate::gateway::Gateway;
use crate::rotation::Current;
use crate::settings::Settings;
use crate::upstream::Credential;
use crate::{cluster, tls, webhook};

const MAX_WEBHOOK_CONNECTIONS: u32 = 4096;
/// After a restart, every client of the cluster connects at once.
const BACKLOG: u32 = 4096;

/// The addresses are those that were bound, which tells what became of port 0.
pub(super) struct Ports {
    direct: TcpListener,
    balanced: Option<TcpListener>,
    reviews: Option<TcpListener>,
    pub(super) listen: SocketAddr,
    pub(super) proxy_protocol_listen: Option<SocketAddr>,
    pub(super) webhook_listen: Option<SocketAddr>,
}

impl Ports {
    pub(super) fn bind(settings: &Settings) -> anyhow::Result<Self> {
        let (direct, listen) = bind("--listen", settings.listen)?;
        let (balanced, proxy_protocol_listen) = bind_if("--proxy-protocol-listen", settings.proxy_protocol_listen)?;
        let (reviews, webhook_listen) = bind_if("--webhook-listen", settings.webhook_listen)?;
        Ok(Self { direct, balanced, reviews, listen, proxy_protocol_listen, webhook_listen })
    }

    /// Starts the workers, and returns the tasks that accept connections.
    pub(super) fn open(
        self,
        gateway: &'static Gateway,
        secrets: &Secrets,
        threads: usize,
        max_connections: u32,
    ) -> anyhow::Result<JoinSet<()>> {
        let mut listeners = JoinSet::new();
        let turned_away = &gateway.metrics.rejected_connections;
        if let Some((listener, tls)) = self.reviews.zip(secrets.webhook.clone()) {
            let door = Door::new(tls, MAX_WEBHOOK_CONNECTIONS, turned_away.clone());
            let client = cluster::client(gateway.cluster.clone(), Credential::Own);
            listeners.spawn(webhook::serve(gateway, Entrance::direct(door, listener), client));
        }
        let workers: Vec<_> = (1..=threads).map(Worker::start).collect::<anyhow::Result<_>>()?;
        let tls = Current::new(tls::gateway_config(secrets.serving.pair.clone())?);
        let door = Door::new(tls, max_connections, turned_away.clone());
        let balanced = self.balanced.map(|listener| Entrance::behind(&gateway.trusted_proxies, door.clone(), listener));
        for entrance in balanced.into_iter().chain([Entrance::direct(door, self.direct)]) {
            listeners.spawn(downstream::accept(gateway, entrance, workers.clone()));
        }
        Ok(listeners)
    }
}

pub(super) fn bind(flag: &str, address: SocketAddr) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let bound = socket.local_addr()?;
        std::io::Result::Ok((socket.listen(BACKLOG)?, bound))
    };
    listen().with_context(|| format!("{flag} {address}"))
}

fn bind_if(flag: &str, address: Option<SocketAddr>) -> anyhow::Result<(Option<TcpListener>, Option<SocketAddr>)> {
    Ok(address.map(|address| bind(flag, address)).transpose()?.unzip())
}

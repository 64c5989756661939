//! Bounds the connections of a listener, and those among them that have yet to finish their handshake.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use parking_lot::Mutex;
use prometheus::IntCounter;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::HANDSHAKE_TIMEOUT;
use crate::caps::{Caps, Place};
use crate::keepalive;
use crate::source::Network;

pub(crate) struct Door {
    listener: TcpListener,
    tls: TlsAcceptor,
    connections: Arc<Caps>,
    /// In order of arrival. Dropping one's sender ends it.
    handshakes: Mutex<(u64, BTreeMap<u64, oneshot::Sender<()>>)>,
    max_handshakes: usize,
    turned_away: IntCounter,
}

/// A connection that has been let in, and can be moved to any thread.
pub(crate) struct Visitor {
    pub(crate) address: SocketAddr,
    socket: std::net::TcpStream,
    place: Place,
    door: Arc<Door>,
}

impl Door {
    pub(crate) fn new(
        listener: TcpListener,
        tls: ServerConfig,
        max_connections: u32,
        turned_away: IntCounter,
    ) -> Arc<Self> {
        Arc::new(Self {
            listener,
            tls: Arc::new(tls).into(),
            connections: Caps::new(max_connections, u32::MAX),
            handshakes: Mutex::default(),
            max_handshakes: (max_connections as usize / 2).clamp(1, 4096),
            turned_away,
        })
    }

    pub(crate) async fn next(self: &Arc<Self>) -> Visitor {
        loop {
            match self.listener.accept().await.and_then(|(socket, address)| Ok((socket.into_std()?, address))) {
                Ok((socket, address)) => match self.connections.count(Network::of(address.ip())) {
                    (place, None) => return Visitor { address, socket, place, door: self.clone() },
                    (_, Some(_)) => self.turned_away.inc(),
                },
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Usually out of descriptors, which trying again at once would not mend.
                    tracing::error!(%error, "cannot accept connections");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }

    /// Where there are too many the oldest goes. Refusing the newest would let idle sockets lock everybody out.
    fn begin_handshake(&self) -> (u64, oneshot::Receiver<()>) {
        let (serial, handshakes) = &mut *self.handshakes.lock();
        if handshakes.len() >= self.max_handshakes {
            handshakes.pop_first();
            self.turned_away.inc();
        }
        let (sender, ended) = oneshot::channel();
        *serial += 1;
        handshakes.insert(*serial, sender);
        (*serial, ended)
    }
}

impl Visitor {
    /// The place is to be kept for as long as the connection. It closes if its peer takes nothing for `stall_limit`.
    pub(crate) async fn greet(self, stall_limit: Duration) -> anyhow::Result<(TlsStream<TcpStream>, Place)> {
        let socket = TcpStream::from_std(self.socket)?;
        keepalive::tune(&socket)?;
        keepalive::limit_stall(&socket, stall_limit)?;
        let (serial, ended) = self.door.begin_handshake();
        let handshake = tokio::select! {
            handshake = timeout(HANDSHAKE_TIMEOUT, self.door.tls.accept(socket)) => handshake,
            _ = ended => bail!("its TLS handshake was the oldest of too many"),
        };
        self.door.handshakes.lock().1.remove(&serial);
        Ok((handshake?.context("TLS handshake")?, self.place))
    }
}

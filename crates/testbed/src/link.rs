//! The network between a client and a server, which a test can cut or silence, or have act as a layer-4 balancer.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::accept::accept_each;
use crate::endpoint::{Endpoint, Port};

/// Long enough for the server to read each piece of a preamble by itself.
const BETWEEN_PIECES: Duration = Duration::from_millis(10);

pub struct Link {
    /// The server, as reached over this link.
    pub endpoint: Endpoint,
    port: Port,
    route: Arc<Route>,
    acceptor: JoinSet<()>,
}

struct Route {
    server: Endpoint,
    preamble: Vec<Vec<u8>>,
    silent: watch::Sender<bool>,
}

impl Link {
    pub async fn to(server: &Endpoint) -> Result<Self> {
        Self::with_preamble(server, []).await
    }

    /// Begins each connection with `pieces`, a packet each. The last shares its packet with the client's first bytes.
    pub async fn with_preamble(server: &Endpoint, pieces: impl IntoIterator<Item = &[u8]>) -> Result<Self> {
        let (port, preamble) = (Port::reserve()?, pieces.into_iter().map(Vec::from).collect());
        let mut link = Self {
            endpoint: Endpoint { port: port.number(), ..server.clone() },
            port,
            route: Arc::new(Route { server: server.clone(), preamble, silent: watch::Sender::new(false) }),
            acceptor: JoinSet::new(),
        };
        link.mend().await?;
        Ok(link)
    }

    /// As if the server were killed: connections close, and new ones are refused.
    pub async fn cut(&mut self) {
        self.acceptor.shutdown().await;
    }

    /// As if the server were frozen: connections stay open and new ones are accepted, but nothing gets through.
    pub fn silence(&self) {
        self.route.silent.send_replace(true);
    }

    /// Undoes either.
    pub async fn mend(&mut self) -> Result<()> {
        self.route.silent.send_replace(false);
        if self.acceptor.is_empty() {
            let (listener, route) = (TcpListener::bind(self.port.address()).await?, self.route.clone());
            self.acceptor.spawn(accept_each(listener, move |_, client| carry_unless_silent(client, route.clone())));
        }
        Ok(())
    }
}

async fn carry_unless_silent(client: TcpStream, route: Arc<Route>) -> Result<()> {
    let (mut silent, mut carrying) = (route.silent.subscribe(), std::pin::pin!(carry(client, &route)));
    loop {
        silent.wait_for(|silent| !silent).await?;
        tokio::select! {
            biased;
            _ = silent.changed() => {}
            ended = &mut carrying => return ended,
        }
    }
}

async fn carry(mut client: TcpStream, route: &Route) -> Result<()> {
    let mut server = TcpStream::connect(route.server.address()).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    if let Some((last, earlier)) = route.preamble.split_last() {
        for piece in earlier {
            server.write_all(piece).await?;
            tokio::time::sleep(BETWEEN_PIECES).await;
        }
        let mut first = [0; 4096];
        let length = client.read(&mut first).await?;
        server.write_all(&[last, &first[..length]].concat()).await?;
    }
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

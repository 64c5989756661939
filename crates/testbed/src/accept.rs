//! The accepting loop of the testbed's own servers.

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Runs `serve` for each connection, with its serial number. It never ends, and dropping it closes them all.
pub(crate) async fn accept_each<F>(listener: TcpListener, serve: impl Fn(u64, TcpStream) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    for number in 0.. {
        let Ok((socket, _)) = listener.accept().await else { continue };
        connections.spawn(serve(number, socket));
        while connections.try_join_next().is_some() {}
    }
}

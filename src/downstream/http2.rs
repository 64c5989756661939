//! A client's HTTP/2 connection.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

use super::{HANDSHAKE_TIMEOUT, Peer, Responder};
use crate::gateway::Gateway;
use crate::headers::MAX_HEADER_BYTES;
use crate::keepalive;
use crate::transfer::{Corked, Inflow};

/// As on the API server. Clients open another connection beyond it.
const MAX_STREAMS: u32 = 1000;
const UPLOAD_WINDOW: u32 = 128 * 1024;
/// Uploads that wait hold their windows. With any less, they could starve those that they are waiting for.
const CONNECTION_WINDOW: u32 = MAX_STREAMS * UPLOAD_WINDOW;
const SEND_BUFFER: usize = 256 * 1024;
const PING_PERIOD: Duration = Duration::from_secs(60);

pub(super) async fn serve(
    gateway: &'static Gateway,
    peer: Arc<Peer>,
    stream: TlsStream<TcpStream>,
) -> anyhow::Result<()> {
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        // A client may cancel all of its requests at once without losing its connection.
        .max_pending_accept_reset_streams(2 * MAX_STREAMS as usize)
        .initial_window_size(UPLOAD_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEADER_BYTES as u32)
        .max_send_buffer_size(SEND_BUFFER)
        .handshake(Corked::new(stream));
    let mut connection = timeout(HANDSHAKE_TIMEOUT, handshake).await??;
    let pings = connection.ping_pong().expect("taken once");
    let requests = async {
        let mut closing = pin!(gateway.shutdown.closing().fuse());
        loop {
            tokio::select! {
                biased;
                accepted = connection.accept() => {
                    let Some((request, stream)) = accepted.transpose()? else { return Ok(()) };
                    gateway.spawn(peer.clone(), request.map(Inflow::from), Responder::Http2(stream));
                }
                () = &mut closing => connection.graceful_shutdown(),
            }
        }
    };
    tokio::select! {
        biased;
        ended = requests => ended,
        () = keepalive::until_silent(pings, PING_PERIOD) => anyhow::bail!("it stopped answering pings"),
    }
}

//! The stand-in's connections: TLS, both protocols, and the hand-over of each request to its route.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use anyhow::Result;
use http::{HeaderMap, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::{Call, HISTORY, Seen, State, identity};
use crate::accept::accept_each;
use crate::body::Body;
use crate::client::{MAX_HEADER_BYTES, Protocol};
use crate::user::User;

/// What the requests of one connection have in common.
pub(super) struct Peer {
    connection: u64,
    protocol: Protocol,
    certificate: Option<User>,
    appendix: Mutex<Vec<u8>>,
}

impl Peer {
    /// hyper flushes a 101 before it gives up the socket, so bytes that must share its packet go in below hyper.
    pub(super) fn append_to_next_write(&self, bytes: &[u8]) {
        self.appendix.lock().extend_from_slice(bytes);
    }
}

pub(super) fn acceptor(state: &State) -> Result<TlsAcceptor> {
    let mut config = state.pki.server_config()?;
    config.alpn_protocols = vec![state.options.protocol.alpn(), Protocol::Http1.alpn()];
    Ok(Arc::new(config).into())
}

pub(super) async fn run(listener: TcpListener, acceptor: TlsAcceptor, state: Arc<State>) {
    accept_each(listener, move |number, socket| serve(number, socket, acceptor.clone(), state.clone())).await;
}

async fn serve(connection: u64, socket: TcpStream, acceptor: TlsAcceptor, state: Arc<State>) -> Result<()> {
    socket.set_nodelay(true)?;
    let mut go_away = state.go_away.subscribe();
    let tls = acceptor.accept(socket).await?;
    let session = tls.get_ref().1;
    let protocol = if session.alpn_protocol() == Some(b"h2") { Protocol::Http2 } else { Protocol::Http1 };
    let certificate = session.peer_certificates().and_then(|chain| identity::of_certificate(chain.first()?));
    let peer = Arc::new(Peer { connection, protocol, certificate, appendix: Mutex::default() });

    state.open_connections.lock().insert(connection);
    let socket = TokioIo::new(Socket { tls, peer: peer.clone(), state: state.clone() });
    let max_streams = state.options.max_streams;
    let service = service_fn(move |request| dispatch(state.clone(), peer.clone(), request));
    if protocol == Protocol::Http1 {
        return Ok(http1::Builder::new().serve_connection(socket, service).with_upgrades().await?);
    }
    let mut serving = pin!(
        http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(max_streams)
            .max_header_list_size(MAX_HEADER_BYTES)
            .serve_connection(socket, service)
    );
    tokio::select! {
        ended = &mut serving => return Ok(ended?),
        _ = go_away.changed() => serving.as_mut().graceful_shutdown(),
    }
    Ok(serving.await?)
}

async fn dispatch(state: Arc<State>, peer: Arc<Peer>, mut request: Request<Incoming>) -> Result<Response<Body>> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let seen = Seen {
        method: head.method.to_string(),
        target: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
        protocol: peer.protocol,
        connection: peer.connection,
        certificate: peer.certificate.as_ref().map(|subject| subject.name.clone()),
        authenticated: identity::authenticate(&state, peer.certificate.as_ref(), &head.headers),
        impersonated: identity::of_headers(&head.headers, "impersonate-"),
        headers: head.headers,
    };
    remember(&state, &seen);

    let route = state.routes.lock().iter().rev().find(|(prefix, _)| seen.target.starts_with(prefix)).cloned();
    let (reply, answer) = oneshot::channel();
    let call = Call { seen, state, peer, body, upgrade, headers: HeaderMap::new(), reply };
    // A task of its own lets a handler go on writing the body after it has sent the headers.
    tokio::spawn(match route {
        Some((_, handler)) => handler(call),
        None => Box::pin(call.answer_as_usual()),
    });
    Ok(answer.await?)
}

fn remember(state: &State, seen: &Seen) {
    let mut history = state.history.lock();
    if history.len() == HISTORY {
        history.pop_front();
    }
    history.push_back(seen.clone());
}

/// A connection that says when it closes, which for an upgraded one is after hyper is done with it.
struct Socket {
    tls: TlsStream<TcpStream>,
    peer: Arc<Peer>,
    state: Arc<State>,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.state.open_connections.lock().remove(&self.peer.connection);
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { tls, peer, .. } = &mut *self;
        let mut appendix = peer.appendix.lock();
        if appendix.is_empty() {
            return Pin::new(tls).poll_write(cx, bytes);
        }
        let written = ready!(Pin::new(tls).poll_write(cx, &[bytes, &appendix].concat()))?;
        if written < bytes.len() + std::mem::take(&mut *appendix).len() {
            return Poll::Ready(Err(io::Error::other("the first bytes do not fit in one write")));
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_shutdown(cx)
    }
}

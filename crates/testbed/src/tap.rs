//! A proxy before an API server that records a client's writes, and can hold one of them or the client's watches.
//!
//! Callers need a token, which is passed on. A client certificate would end here.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{CONNECTION, HOST};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::accept::accept_each;
use crate::body::Body;
use crate::client::Client;
use crate::endpoint::{Credential, Endpoint, loopback};
use crate::pki::Pki;
use crate::wait::in_time;

/// Dropping it closes every connection.
pub struct Tap {
    /// The server, as reached through the tap.
    pub endpoint: Endpoint,
    state: Arc<State>,
    _server: JoinSet<()>,
}

/// Any request but a GET.
#[derive(Clone, Debug)]
pub struct Write {
    pub method: String,
    /// Without the query.
    pub path: String,
    pub body: Bytes,
    /// Zero until the server has answered.
    pub status: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The server has not seen the write.
    Before,
    /// The server has answered, and the client has not heard.
    After,
}

/// A write that is held, or will be. Dropping this ends the write without an answer.
pub struct Hold {
    reached: oneshot::Receiver<Write>,
    release: oneshot::Sender<()>,
}

struct Trap {
    moment: Moment,
    catches: Box<dyn FnMut(&Write) -> bool + Send>,
    reached: oneshot::Sender<Write>,
    release: oneshot::Receiver<()>,
}

struct State {
    server: Client,
    writes: Mutex<Vec<Write>>,
    trap: Mutex<Option<Trap>>,
    stalled: watch::Sender<Option<String>>,
}

impl Tap {
    pub async fn before(server: &Endpoint) -> Result<Self> {
        let (pki, listener) = (Pki::new()?, TcpListener::bind(loopback(0)).await?);
        let endpoint = Endpoint { port: listener.local_addr()?.port(), ca_pem: pki.ca.pem() };
        let (writes, trap, stalled) = Default::default();
        let state = Arc::new(State { server: server.client(&Credential::Anonymous), writes, trap, stalled });
        let mut server = JoinSet::new();
        server.spawn(accept(listener, Arc::new(pki.server_config()?).into(), state.clone()));
        Ok(Self { endpoint, state, _server: server })
    }

    /// Those that have been passed on to the server, oldest first.
    pub fn writes(&self) -> Vec<Write> {
        self.state.writes.lock().clone()
    }

    /// Holds the first write from now on that `catches` accepts. It replaces a hold that has not been reached.
    pub fn hold(&self, moment: Moment, catches: impl FnMut(&Write) -> bool + Send + 'static) -> Hold {
        let ((tell, reached), (release, released)) = (oneshot::channel(), oneshot::channel());
        *self.state.trap.lock() = Some(Trap { moment, catches: Box::new(catches), reached: tell, release: released });
        Hold { reached, release }
    }

    /// Keeps back the events of the watches whose path ends with `resource`, so that the client's cache goes stale.
    pub fn stall_watches(&self, resource: &str) {
        self.state.stalled.send_replace(Some(resource.to_owned()));
    }

    pub fn resume_watches(&self) {
        self.state.stalled.send_replace(None);
    }
}

impl Hold {
    /// It may be cancelled, but not called again once it has returned.
    pub async fn reached(&mut self) -> Result<Write> {
        in_time("the write to hold", &mut self.reached).await?.context("another hold has replaced this one")
    }

    pub fn release(self) {
        let _ = self.release.send(());
    }
}

async fn accept(listener: TcpListener, acceptor: TlsAcceptor, state: Arc<State>) {
    accept_each(listener, move |_, socket| serve(socket, acceptor.clone(), state.clone())).await;
}

async fn serve(socket: TcpStream, acceptor: TlsAcceptor, state: Arc<State>) -> Result<()> {
    socket.set_nodelay(true)?;
    let tls = TokioIo::new(acceptor.accept(socket).await?);
    let service = service_fn(move |request| forward(state.clone(), request));
    Ok(http1::Builder::new().serve_connection(tls, service).await?)
}

async fn forward(state: Arc<State>, request: Request<Incoming>) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let (path, body) = (head.uri.path().to_owned(), body.collect().await?.to_bytes());
    let mut request = state.server.request(head.method.as_str(), &head.uri.to_string()).body(body.clone());
    for (name, value) in head.headers.iter().filter(|(name, _)| ![HOST, CONNECTION].contains(name)) {
        request = request.header(name.as_str(), value.to_str()?);
    }
    if head.method == Method::GET {
        let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
        return Ok(relay(request.open().await?.into_response(), &state, is_watch.then_some(path)));
    }
    let mut write = Write { method: head.method.to_string(), path, body, status: 0 };
    state.pause(Moment::Before, &write).await?;
    let index = {
        let mut writes = state.writes.lock();
        writes.push(write.clone());
        writes.len() - 1
    };
    let response = request.open().await?.into_response();
    write.status = response.status().as_u16();
    state.writes.lock()[index].status = write.status;
    state.pause(Moment::After, &write).await?;
    Ok(relay(response, &state, None))
}

fn relay(response: Response<Incoming>, state: &State, watched: Option<String>) -> Response<Body> {
    let stalled = state.stalled.subscribe();
    let pass = move |frame: hyper::Result<_>| {
        let (mut stalled, watched) = (stalled.clone(), watched.clone());
        async move {
            let applies =
                |it: &Option<String>| it.as_ref().zip(watched.as_ref()).is_some_and(|(it, path)| path.ends_with(it));
            let _ = stalled.wait_for(|stalled| !applies(stalled)).await;
            frame.map_err(std::io::Error::other)
        }
    };
    response.map(|body| BodyExt::boxed(StreamBody::new(BodyStream::new(body).then(pass))))
}

impl State {
    async fn pause(&self, moment: Moment, write: &Write) -> Result<()> {
        let Some(trap) = self.trap.lock().take_if(|trap| trap.moment == moment && (trap.catches)(write)) else {
            return Ok(());
        };
        if trap.reached.send(write.clone()).is_ok() {
            trap.release.await.context("the test has cut this write off")?;
        }
        Ok(())
    }
}

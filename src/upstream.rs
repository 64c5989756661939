//! Sends requests to the API servers.

mod connect;
mod credentials;
mod lane;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use anyhow::Context as _;
use http::header::VIA;
use http::{HeaderValue, Request, Response, request};
use prometheus::IntGauge;

pub(crate) use self::connect::Address;
pub(crate) use self::credentials::{Credential, Credentials, ProxyCertificate};
pub(crate) use self::lane::Lease;
use self::lane::{Lane, PendingHead};
use crate::transfer::{Broken, Inflow, Outflow};

/// Enough for a connection that was closing, and a second one like it.
const ATTEMPTS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub(crate) enum UpstreamError {
    /// The server provably did nothing with the request.
    #[error("{0}")]
    Unprocessed(String),
    /// The connection broke, so the server may or may not have acted.
    #[error("{0}")]
    Lost(String),
    /// The server itself broke the request off.
    #[error("{0}")]
    Reset(String),
    /// The caller broke off its upload.
    #[error("the request body was cut short")]
    Upload,
    #[error("no reply in time")]
    Silent,
    /// The upload has stalled, and its caller has too many streams open to keep it.
    #[error("the request body has stalled")]
    Stalled,
}

pub(crate) struct Upstream {
    backends: Vec<Backend>,
    turn: AtomicUsize,
    pub(crate) credentials: Credentials,
    /// Names this process, so that it knows its own requests if they come back to it.
    via: HeaderValue,
    connections: IntGauge,
}

struct Backend {
    address: Address,
    /// One set for each thread, so that no connection is shared between threads.
    lanes: Vec<[Arc<Lane>; Credential::ALL.len()]>,
}

/// Which connections a request may use.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) thread: usize,
    pub(crate) credential: Credential,
    pub(crate) wire: Wire,
    /// Doing it twice does no harm.
    pub(crate) repeatable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wire {
    /// HTTP/2 beside other requests, if the server offers it.
    Shared,
    /// For what could end a shared connection. The server retires one after each anonymous request, and a proxied
    /// Pod writes its own reply headers.
    Http1,
    /// A new HTTP/1.1 connection that serves nothing else.
    Dedicated,
}

/// A request body that is still on its way.
pub(crate) struct Upload {
    pub(crate) body: Inflow,
    outflow: Outflow,
}

impl Upload {
    /// Sends what can be sent, and takes the upload out of `slot` once it is over. Returns its bytes so far.
    pub(crate) fn advance(slot: &mut Option<Box<Self>>, cx: &mut Context<'_>) -> Result<u64, UpstreamError> {
        let Some(upload) = slot else { return Ok(0) };
        let poured = upload.body.poll_pour(cx, &mut upload.outflow, 0);
        let bytes = upload.body.progress().received;
        match poured {
            Poll::Ready(Err(Broken::Sender)) => return Err(UpstreamError::Upload),
            // A server that stops reading has usually answered already, and that answer is what the caller needs.
            Poll::Ready(_) => *slot = None,
            Poll::Pending => {}
        }
        Ok(bytes)
    }
}

/// A request that has been sent. Dropping it cancels the request.
pub(crate) struct Call {
    head: PendingHead,
    pub(crate) upload: Option<Box<Upload>>,
    /// How much of the request's body has come so far.
    pub(crate) uploaded: u64,
}

impl Call {
    pub(crate) fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response<Inflow>, UpstreamError>> {
        self.uploaded = self.uploaded.max(Upload::advance(&mut self.upload, cx)?);
        self.head.poll(cx)
    }
}

impl Upstream {
    pub(crate) fn new(
        addresses: Vec<Address>,
        credentials: Credentials,
        threads: usize,
        connections: IntGauge,
    ) -> anyhow::Result<Self> {
        let lanes = || (0..threads).map(|_| Credential::ALL.map(|_| Arc::default())).collect();
        let backends = addresses.into_iter().map(|address| Backend { address, lanes: lanes() }).collect();
        let via = format!("1.1 sluice-{:08x}", fastrand::u32(..)).try_into().context("naming this gateway")?;
        Ok(Self { backends, turn: AtomicUsize::new(0), credentials, via, connections })
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.backends.iter().map(|backend| &backend.address)
    }

    /// Whether this very gateway sent the request.
    pub(crate) fn is_own(&self, head: &request::Parts) -> bool {
        let own = self.via.as_bytes();
        head.headers.get_all(VIA).iter().any(|via| via.as_bytes().windows(own.len()).any(|hop| hop == own))
    }

    /// Sends a request and returns its reply's head, with the upload if that is still going.
    ///
    /// `wait` drives each attempt to its head. A failed one is made again only if the body is at hand and the server
    /// provably did not act on it, or if acting twice does no harm.
    pub(crate) async fn send(
        &self,
        route: Route,
        mut head: request::Parts,
        mut body: Inflow,
        mut wait: impl FnMut(&mut Call, &mut Context<'_>) -> Poll<Result<Response<Inflow>, UpstreamError>>,
    ) -> Result<(Response<Inflow>, Option<Box<Upload>>), UpstreamError> {
        head.headers.append(VIA, self.via.clone());
        if route.credential == Credential::Own {
            self.credentials.authorize(&mut head.headers).await?;
        }
        let first = if self.backends.len() > 1 { self.turn.fetch_add(1, Ordering::Relaxed) } else { 0 };
        let mut attempt = 0;
        loop {
            let backend = &self.backends[first.wrapping_add(attempt) % self.backends.len()];
            attempt += 1;
            let lane = &backend.lanes[route.thread][route.credential as usize];
            let link = match lane.link(self, &backend.address, route).await {
                Ok(link) => link,
                Err(_) if attempt < self.backends.len() => continue,
                Err(error) => return Err(error),
            };
            let replica = body.replica();
            let result = match link.start(&backend.address, Request::from_parts(head.clone(), ()), body) {
                Ok(mut call) => std::future::poll_fn(|cx| wait(&mut call, cx)).await.map(|reply| (reply, call.upload)),
                Err(error) => Err(error),
            };
            let again = match &result {
                Err(UpstreamError::Unprocessed(_)) => true,
                Err(UpstreamError::Lost(_)) => route.repeatable,
                _ => false,
            };
            match replica {
                Some(replica) if again && attempt < ATTEMPTS + self.backends.len() => body = replica,
                _ => return result,
            }
        }
    }
}

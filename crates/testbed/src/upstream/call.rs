//! One request at the stand-in, and the ways to answer it.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::sync::oneshot;

use super::server::Peer;
use super::{State, api};
use crate::body::{self, Body, BodySender};
use crate::client::Protocol;
use crate::reply::{header_lines, next_chunk};
use crate::user::User;
use crate::wait::in_time;

/// What the upstream saw of a request.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// The path and query, as sent.
    pub target: String,
    pub headers: HeaderMap,
    pub protocol: Protocol,
    /// The connection's serial number.
    pub connection: u64,
    /// The common name in the connection's client certificate.
    pub certificate: Option<String>,
    /// Who kube-apiserver would take the sender for, or `None` where it would answer 401.
    pub authenticated: Option<User>,
    /// Who the `Impersonate-*` headers ask to be.
    pub impersonated: Option<User>,
}

impl Seen {
    /// Each line of a header.
    pub fn header(&self, name: &str) -> Vec<&str> {
        header_lines(&self.headers, name)
    }

    /// Who the request would run as, if any impersonation were allowed.
    pub fn user(&self) -> Option<&User> {
        self.authenticated.as_ref().map(|user| self.impersonated.as_ref().unwrap_or(user))
    }
}

/// A request that waits for its answer. Dropping it resets the stream, or over HTTP/1.1 closes the connection.
pub struct Call {
    pub seen: Seen,
    pub(super) state: Arc<State>,
    pub(super) peer: Arc<Peer>,
    pub(super) body: Incoming,
    pub(super) upgrade: OnUpgrade,
    pub(super) headers: HeaderMap,
    pub(super) reply: oneshot::Sender<Response<Body>>,
}

impl Call {
    /// The next piece of the request's body.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        next_chunk(&mut self.body).await
    }

    /// The rest of the request's body.
    pub async fn body(&mut self) -> Result<Bytes> {
        Ok(in_time("the request's body", (&mut self.body).collect()).await??.to_bytes())
    }

    /// Waits for the sender to give up on the request.
    pub async fn cancelled(&mut self) -> Result<()> {
        in_time("the request to be cancelled upstream", self.reply.closed()).await
    }

    /// Adds a header line to the answer.
    ///
    /// # Panics
    /// If HTTP does not allow the name or the value.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        let name = HeaderName::try_from(name).expect("a valid header name");
        self.headers.append(name, HeaderValue::try_from(value).expect("a valid header value"));
        self
    }

    pub fn respond(self, status: u16, body: impl Into<Bytes>) -> Result<()> {
        self.answer(status, body::whole(body)).map(drop)
    }

    pub fn json(self, status: u16, value: &Value) -> Result<()> {
        self.header("content-type", "application/json").respond(status, value.to_string())
    }

    /// Sends a 200 now and leaves the body to the caller.
    pub fn stream(self) -> Result<BodySender> {
        let (sender, body) = body::channel();
        self.answer(200, body).map(|_| sender)
    }

    /// Sends a 101 for the protocol that was asked for, with `first_bytes` in the same write, and gives up the socket.
    pub async fn switch_protocols(self, first_bytes: &[u8]) -> Result<TokioIo<Upgraded>> {
        let protocol = self.seen.header("upgrade").concat();
        self.peer.append_to_next_write(first_bytes);
        let upgrade = self.header("connection", "Upgrade").header("upgrade", &protocol).answer(101, body::whole(""))?;
        Ok(TokioIo::new(in_time("the upgrade", upgrade).await??))
    }

    /// Answers as if no test had stepped in.
    pub async fn answer_as_usual(mut self) -> Result<()> {
        let body = self.body().await?;
        let (status, answer) = api::answer(&self.state, &self.seen, &body);
        self.json(status, &answer)
    }

    fn answer(self, status: u16, body: Body) -> Result<OnUpgrade> {
        let mut response = Response::new(body);
        *response.status_mut() = StatusCode::from_u16(status)?;
        *response.headers_mut() = self.headers;
        self.reply.send(response).map_err(|_| anyhow!("{} was cancelled", self.seen.target))?;
        Ok(self.upgrade)
    }
}

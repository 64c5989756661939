//! Bodies that a test writes piece by piece.

use std::io;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::sync::mpsc;

use crate::wait::in_time;

pub(crate) type Body = BoxBody<Bytes, io::Error>;

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

pub(crate) fn channel() -> (BodySender, Body) {
    let (sender, mut receiver) = mpsc::channel(1);
    let frames = futures_util::stream::poll_fn(move |context| receiver.poll_recv(context));
    (BodySender(sender), StreamBody::new(frames).boxed())
}

/// The writing end of a body. Dropping it ends the body cleanly.
pub struct BodySender(mpsc::Sender<io::Result<Frame<Bytes>>>);

impl BodySender {
    /// Waits while the peer is not reading, and fails once it has gone.
    pub async fn send(&self, data: impl Into<Bytes>) -> Result<()> {
        self.push(Ok(Frame::data(data.into()))).await
    }

    pub async fn finish_with(self, trailers: HeaderMap) -> Result<()> {
        self.push(Ok(Frame::trailers(trailers))).await
    }

    /// Resets the HTTP/2 stream, or closes the HTTP/1.1 connection in mid-body.
    pub async fn abort(self) -> Result<()> {
        self.push(Err(io::Error::other("aborted by the test"))).await
    }

    /// Waits for the peer to give up on this body.
    pub async fn cancelled(&self) -> Result<()> {
        in_time("the peer to cancel the body", self.0.closed()).await
    }

    async fn push(&self, frame: io::Result<Frame<Bytes>>) -> Result<()> {
        in_time("the peer to read the body", self.0.send(frame)).await?.map_err(|_| anyhow!("the peer has gone"))
    }
}

//! What a [`Client`](crate::Client) gets back.

use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use crate::wait::in_time;

/// Each line of the header `name`, in order.
pub fn header_lines<'a>(headers: &'a HeaderMap, name: &str) -> Vec<&'a str> {
    headers.get_all(name).iter().map(|value| str::from_utf8(value.as_bytes()).unwrap_or("(not UTF-8)")).collect()
}

#[derive(Debug)]
pub struct Head {
    pub status: u16,
    pub headers: HeaderMap,
}

impl Head {
    /// The first line of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        header_lines(&self.headers, name).first().copied()
    }
}

/// A reply that was read to its end.
#[derive(Debug)]
pub struct Reply {
    head: Head,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl Reply {
    /// Fails, showing the body, unless the status is 2xx.
    pub fn success(self) -> Result<Self> {
        ensure!((200..300).contains(&self.status), "status {}: {}", self.status, self.text());
        Ok(self)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_slice(&self.body).with_context(|| format!("not JSON: {}", self.text()))
    }
}

/// A reply whose body is read only on demand. Dropping it cancels the request.
#[derive(Debug)]
pub struct Streaming {
    head: Head,
    body: Incoming,
}

impl Streaming {
    pub(crate) fn new(response: Response<Incoming>) -> Self {
        let (parts, body) = response.into_parts();
        Self { head: Head { status: parts.status.as_u16(), headers: parts.headers }, body }
    }

    pub(crate) fn into_response(self) -> Response<Incoming> {
        let mut response = Response::new(self.body);
        *response.status_mut() = self.head.status.try_into().expect("it was a status before");
        *response.headers_mut() = self.head.headers;
        response
    }

    /// The next piece of the body, `None` at a clean end, or an error if it was aborted.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        next_chunk(&mut self.body).await
    }

    /// Reads until `expected` has arrived, in however many pieces, and fails on anything else.
    pub async fn expect(&mut self, expected: impl AsRef<[u8]>) -> Result<()> {
        let (expected, mut read) = (expected.as_ref(), Vec::new());
        while read.len() < expected.len() {
            read.extend_from_slice(&self.chunk().await?.context("the body ended early")?);
        }
        ensure!(read == expected, "expected {}, read {}", expected.escape_ascii(), read.escape_ascii());
        Ok(())
    }

    /// Reads the rest.
    pub async fn finish(self) -> Result<Reply> {
        let rest = in_time("the end of the body", self.body.collect()).await??;
        Ok(Reply { head: self.head, trailers: rest.trailers().cloned().unwrap_or_default(), body: rest.to_bytes() })
    }

    /// Discards the rest, and tells whether it was aborted. Only silence is an error.
    pub async fn is_aborted(mut self) -> Result<bool> {
        loop {
            match in_time("the body to end or abort", self.body.frame()).await? {
                Some(Ok(_)) => {}
                end => return Ok(end.is_some()),
            }
        }
    }
}

pub(crate) async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>> {
    while let Some(frame) = in_time("more of the body", body.frame()).await? {
        if let Some(data) = frame?.into_data().ok().filter(|data| !data.is_empty()) {
            return Ok(Some(data));
        }
    }
    Ok(None)
}

impl Deref for Reply {
    type Target = Head;

    fn deref(&self) -> &Head {
        &self.head
    }
}

impl Deref for Streaming {
    type Target = Head;

    fn deref(&self) -> &Head {
        &self.head
    }
}

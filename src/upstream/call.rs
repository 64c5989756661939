//! A request that has been sent: the wait for its reply's head, and the rest of its body.

use std::task::{Context, Poll};

use http::Response;

use super::UpstreamError;
use super::lane::PendingHead;
use crate::transfer::{Broken, Inflow, Outflow};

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
    pub(super) fn new(head: PendingHead, upload: Option<(Inflow, Outflow)>) -> Self {
        Self { head, upload: upload.map(|(body, outflow)| Box::new(Upload { body, outflow })), uploaded: 0 }
    }

    pub(crate) fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response<Inflow>, UpstreamError>> {
        self.uploaded = self.uploaded.max(Upload::advance(&mut self.upload, cx)?);
        self.head.poll(cx)
    }
}

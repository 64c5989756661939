//! `sluice top` over the TLS port. It passes by rules and queues, since it is needed most when those refuse everyone.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method, Response, StatusCode, request};

use super::{Gateway, Reply};
use crate::downstream::Peer;
use crate::refusal::Refusal;
use crate::source::Network;
use crate::usage;

impl Gateway {
    pub(super) async fn top(
        &'static self,
        peer: &Peer,
        source: Network,
        head: &request::Parts,
    ) -> Result<Reply, Refusal> {
        let user = self.identity.vouch(&peer.presented, source, &head.headers).await?;
        if !user.groups.iter().any(|group| self.break_glass_groups.contains(group)) {
            return Err(Refusal::Forbidden(format!("user {:?} is in no --break-glass-group of Sluice", user.name)));
        }
        if head.method != Method::GET {
            return Err(Refusal::malformed(StatusCode::METHOD_NOT_ALLOWED, "only GET is served here"));
        }
        let mut response = Response::new(Bytes::from(usage::describe(self).await).into());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(Reply::own(self, response, user, true))
    }
}

//! Who asks for what: all that schemas and rules go by. A stream keeps it, for rules that come later.

use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderValue;
use sluice_flowcontrol::admission::{self, Facts, Place};
use sluice_flowcontrol::{RequestInfo, User};

use crate::admission::Case;
use crate::identity::{Caller, Impersonated};

/// Rules see this much of a user agent.
const MAX_USER_AGENT: usize = 512;

pub(crate) struct Asked {
    pub(crate) info: RequestInfo,
    pub(crate) real: Arc<User>,
    pub(crate) impersonated: Option<Impersonated>,
    pub(crate) user_agent: Option<HeaderValue>,
    pub(crate) source: IpAddr,
    /// If this failed, the whole API group would be unavailable to everybody.
    pub(crate) is_aggregator_probe: bool,
}

impl Asked {
    pub(crate) fn new(info: RequestInfo, caller: &Caller, user_agent: Option<&HeaderValue>, source: IpAddr) -> Self {
        Self {
            is_aggregator_probe: caller.is_aggregator && !info.is_resource_request(),
            info,
            real: caller.real.clone(),
            impersonated: caller.impersonated.clone(),
            user_agent: user_agent.map(clip_user_agent),
            source,
        }
    }

    /// The identity that is classified.
    pub(crate) fn user(&self) -> &User {
        self.impersonated.as_ref().filter(|it| it.verified).map_or(&self.real, |it| &it.user)
    }

    /// `None` where no rule may apply, so that one which locks everybody out can still be removed.
    pub(crate) fn case(&self, break_glass_groups: &[String], enforcing: bool) -> Option<Case<'_>> {
        let breaks_glass = || self.real.groups.iter().any(|group| break_glass_groups.contains(group));
        if self.is_aggregator_probe || admission::is_way_back_in(&self.info) && breaks_glass() {
            return None;
        }
        let agent = self.user_agent.as_ref().map_or(&[][..], HeaderValue::as_bytes);
        let user_agent = agent.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        Some(Case {
            facts: Facts { user_agent, source: self.source, ..Facts::new(&self.info, &self.real) },
            impersonated: self.impersonated.as_ref().map(|it| (it.user.as_ref(), it.verified)),
            place: Place::Gateway,
            enforcing,
            dry_run: false,
        })
    }
}

pub(crate) fn clip_user_agent(agent: &HeaderValue) -> HeaderValue {
    match agent.as_bytes().split_at_checked(MAX_USER_AGENT) {
        Some((start, _)) => HeaderValue::from_bytes(start).expect("a part of a valid value"),
        None => agent.clone(),
    }
}

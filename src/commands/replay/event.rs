//! Reads one audit event, bare or in CloudWatch's envelope.

use std::borrow::Cow;
use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use http::HeaderValue;
use quick_cache::unsync::Cache;
use serde::Deserialize;
use serde_json::value::RawValue;
use sluice_flowcontrol::User;

use super::time::Time;
use crate::asked::clip_user_agent;

const MAX_CALLERS: usize = 4096;
const MAX_ENVELOPES: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) enum Stage {
    RequestReceived,
    ResponseStarted,
    #[serde(alias = "Panic")]
    ResponseComplete,
}

pub(super) struct Event {
    /// The same for all stages of a request.
    pub(super) id: u64,
    pub(super) stage: Stage,
    pub(super) arrived: Time,
    /// When the stage was reached.
    pub(super) at: Time,
    pub(super) status: Option<u16>,
    /// The method, a space and the target.
    pub(super) line: Box<str>,
    /// `None` if the server did not accept the credential.
    pub(super) caller: Option<Rc<Caller>>,
}

pub(super) struct Caller {
    pub(super) real: Arc<User>,
    pub(super) impersonated: Option<Arc<User>>,
    pub(super) user_agent: Option<HeaderValue>,
    pub(super) source: IpAddr,
}

/// What describes the caller stays unparsed, since it has most likely been seen before.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an audit event")]
struct Record<'a> {
    #[serde(borrow, default, rename = "auditID")]
    audit_id: Cow<'a, str>,
    stage: Option<Stage>,
    #[serde(borrow, default, rename = "requestURI")]
    request_uri: Cow<'a, str>,
    verb: Option<String>,
    #[serde(borrow, default)]
    request_received_timestamp: Cow<'a, str>,
    #[serde(borrow, default)]
    stage_timestamp: Cow<'a, str>,
    response_status: Option<Status>,
    user: Option<&'a RawValue>,
    impersonated_user: Option<&'a RawValue>,
    user_agent: Option<&'a RawValue>,
    #[serde(rename = "sourceIPs")]
    source_ips: Option<&'a RawValue>,
    /// The event, if this is an envelope. Logs Insights has one for each `field`.
    #[serde(alias = "@message", alias = "value")]
    message: Option<&'a RawValue>,
    field: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Status {
    code: Option<u16>,
}

#[derive(Deserialize)]
struct UserInfo {
    username: Option<String>,
    groups: Option<Vec<String>>,
}

pub(super) struct Parser {
    callers: Cache<u64, Rc<Caller>>,
    /// Not random, so that requests of the same instant are played in the same order on every run.
    hasher: BuildHasherDefault<DefaultHasher>,
}

impl Parser {
    pub(super) fn new() -> Self {
        Self { callers: Cache::new(MAX_CALLERS), hasher: BuildHasherDefault::new() }
    }

    /// `None` for a field of Logs Insights other than the message.
    pub(super) fn parse(&mut self, json: &[u8]) -> Result<Option<Event>> {
        self.parse_within(str::from_utf8(json).context("not UTF-8")?, 0)
    }

    /// `envelopes` counts those that are around `json`.
    fn parse_within(&mut self, json: &str, envelopes: u8) -> Result<Option<Event>> {
        ensure!(envelopes <= MAX_ENVELOPES, "not an audit event");
        if json.starts_with('"') {
            return self.parse_within(&serde_json::from_str::<String>(json)?, envelopes + 1);
        }
        ensure!(json.trim_start().starts_with('{'), "not an audit event");
        let record: Record<'_> = serde_json::from_str(json)?;
        match record.message {
            _ if !record.request_uri.is_empty() => self.event(&record).map(Some),
            Some(_) if record.field.is_some_and(|field| field.get() != "\"@message\"") => Ok(None),
            Some(message) => self.parse_within(message.get(), envelopes + 1),
            None => bail!("not an audit event: it has no requestURI"),
        }
    }

    fn event(&mut self, record: &Record<'_>) -> Result<Event> {
        let method = match record.verb.as_deref().context("the event has no verb")? {
            "get" | "list" | "watch" | "proxy" => "GET",
            "create" => "POST",
            "update" => "PUT",
            "deletecollection" => "DELETE",
            other => &other.to_ascii_uppercase(),
        };
        let line = [method, &record.request_uri].join(" ").into_boxed_str();
        let arrived = Time::parse("requestReceivedTimestamp", &record.request_received_timestamp)?;
        let at = Time::parse("stageTimestamp", &record.stage_timestamp)?;
        let status = record.response_status.as_ref().and_then(|status| status.code);
        let caller = self.caller(record)?;
        ensure!(caller.is_some() || status == Some(401), "the event has no user");
        ensure!(!record.audit_id.is_empty(), "the event has no auditID");
        // A client may choose its own ID, and use it again.
        let id = self.hasher.hash_one((&record.audit_id, arrived.0));
        Ok(Event { id, stage: record.stage.context("the event has no stage")?, arrived, at, status, line, caller })
    }

    fn caller(&mut self, record: &Record<'_>) -> Result<Option<Rc<Caller>>> {
        let texts = [record.user, record.impersonated_user, record.user_agent, record.source_ips]
            .map(|text| text.map_or("null", RawValue::get));
        let key = self.hasher.hash_one(texts);
        if let Some(caller) = self.callers.get(&key) {
            return Ok(Some(caller.clone()));
        }
        let [real, impersonated, agent, sources] = texts;
        let Some(real) = user(real).context("user")? else { return Ok(None) };
        let agent: Option<String> = serde_json::from_str(agent).context("userAgent")?;
        let sources: Option<Vec<String>> = serde_json::from_str(sources).context("sourceIPs")?;
        let caller = Rc::new(Caller {
            real,
            impersonated: user(impersonated).context("impersonatedUser")?,
            user_agent: agent.and_then(|agent| HeaderValue::try_from(agent).ok()).as_ref().map(clip_user_agent),
            // The others are only what the client's headers claimed.
            source: sources.and_then(|all| all.last()?.parse().ok()).unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
        });
        self.callers.insert(key, caller.clone());
        Ok(Some(caller))
    }
}

fn user(json: &str) -> Result<Option<Arc<User>>> {
    let Some(UserInfo { username: Some(name), groups }) = serde_json::from_str(json)? else { return Ok(None) };
    Ok(Some(Arc::new(User { name, groups: groups.unwrap_or_default(), ..User::default() }.with_implied_group())))
}

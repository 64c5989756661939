//! The request path: identify, admit, classify, queue, forward.

mod ending;
mod forward;
mod gather;
mod rules;
mod top;
mod tunnel;

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::header::{ACCEPT, ACCEPT_ENCODING, USER_AGENT, WARNING};
use http::{HeaderValue, Method, Request, Response, StatusCode, request};
use sluice_flowcontrol::RequestInfo;
use sluice_flowcontrol::scheduler::Shape;
use tokio::sync::{SetOnce, watch};
use tokio::time::Instant;

pub(crate) use self::gather::unfinished_uploads;
use crate::access_log::{AccessLog, Record};
use crate::asked::{self, Asked};
use crate::budget::{Budget, Claim};
use crate::caps::Place;
use crate::classify::{Classified, Classifier};
use crate::downstream::{Peer, Responder};
use crate::headers::{self, MAX_HEADER_COUNT};
use crate::hold::Hold;
use crate::identity::Identity;
use crate::metrics::Metrics;
use crate::queue::Queues;
use crate::refusal::Refusal;
use crate::relay::{Kind, Relay};
use crate::shutdown::Shutdown;
use crate::source::{Network, TrustedProxies};
use crate::streams::Streams;
use crate::transfer::Inflow;
use crate::turnstile::Turnstile;
use crate::upstream::{self, Server, Upload, Upstream};
use crate::usage::report::Usage;
use crate::usage::{Accounts, TOP_PATH};

const MAX_METHOD: usize = 32;
/// Larger heads share a budget, since they are held before anything else limits their caller.
const USUAL_HEAD: usize = 16 * 1024;
static LARGE_HEADS: Budget = Budget::new(128 * 1024 * 1024);

/// Everything that requests share. It lives as long as the process.
pub(crate) struct Gateway {
    pub(crate) identity: Identity,
    pub(crate) classifier: ArcSwap<Classifier>,
    /// Tells open streams to look again at whether they may stay.
    pub(crate) reloads: watch::Sender<()>,
    pub(crate) break_glass_groups: Vec<String>,
    pub(crate) queues: Queues,
    pub(crate) streams: Streams,
    pub(crate) unfinished_uploads: Turnstile<String>,
    pub(crate) trusted_proxies: TrustedProxies,
    /// Where traffic goes.
    pub(crate) upstream: Arc<Upstream>,
    /// Where the gateway's own calls go. It is the same, unless traffic goes to an extension server.
    pub(crate) cluster: Arc<Upstream>,
    /// Set once the cluster has been asked whom to trust and what its policy is, or has not answered in time.
    pub(crate) started: SetOnce<()>,
    pub(crate) shutdown: Shutdown,
    pub(crate) request_timeout: Duration,
    pub(crate) metrics: Metrics,
    pub(crate) accounts: Accounts,
    pub(crate) access_log: AccessLog,
}

/// A reply whose head has not been sent on yet.
struct Reply {
    response: Response<Inflow>,
    upload: Option<Box<Upload>>,
    hold: Hold,
    kind: Kind,
}

impl Gateway {
    /// Serves one request, on a task of its own.
    pub(crate) fn spawn(&'static self, peer: Arc<Peer>, request: Request<Inflow>, responder: Responder) {
        // The large state of the first half is freed once the head is out, and an idle watch keeps only its relay.
        let until_head = Box::pin(self.respond(peer, request, responder));
        tokio::spawn(async move {
            let Some((mut relay, stream)) = until_head.await else { return };
            match stream {
                Some(asked) => self.relay_stream(&mut relay, asked).await,
                None => (&mut relay).await,
            }
        });
    }

    pub(crate) fn upstreams(&self) -> impl Iterator<Item = &Arc<Upstream>> {
        std::iter::once(&self.upstream).chain(Some(&self.cluster).filter(|it| !Arc::ptr_eq(it, &self.upstream)))
    }

    pub(crate) fn servers(&self) -> impl Iterator<Item = Arc<Server>> {
        self.upstreams().flat_map(|upstream| upstream.servers())
    }

    /// How long a silent server is waited for. Its own time-out, which has the better message, comes first.
    pub(crate) fn upstream_timeout(&self) -> Duration {
        self.request_timeout + self.request_timeout / 10
    }

    async fn serve(
        &'static self,
        peer: &Peer,
        request: Request<Inflow>,
        record: &mut Record,
    ) -> Result<Reply, Refusal> {
        let (head, mut body) = request.into_parts();
        let info = self.parse(&head)?;
        let _claim = claim_head(&head)?;
        self.started.wait().await;
        if head.uri.path() == TOP_PATH {
            return Box::pin(self.top(peer, Network::of(record.source), &head)).await;
        }
        let caller = self.identity.identify(&peer.presented, Network::of(record.source), &head.headers).await?;
        let (real, impersonated) = (caller.real.clone(), caller.impersonated.clone());
        let asked = Arc::new(Asked {
            is_aggregator_probe: caller.is_aggregator && !info.is_resource_request(),
            info,
            real,
            impersonated,
            user_agent: record.user_agent.as_ref().map(asked::clip_user_agent),
            source: record.source,
        });
        let admitted = async {
            let classifier = self.classifier.load_full();
            let ruling = self.judge(&classifier, &asked);
            record.warnings = ruling.warnings;
            let mut request = classifier.classify(asked.clone(), ruling.level.as_deref());
            record.classified = Some(request.clone());
            ruling.refusal.map_or(Ok(()), Err)?;

            let mut gathered = None;
            if !body.has_arrived() && !asked.info.bypasses_flow_control() && self.queues.is_enforcing() {
                gathered = Some(Box::pin(self.gather(&asked.real, &head.headers, &mut body)).await?);
                // That can take long enough for the request's level to be gone.
                request = self.classifier.load_full().classify(asked.clone(), ruling.level.as_deref());
                record.classified = Some(request.clone());
            }
            Ok((self.enqueue(peer, &request, ruling.places, &head, record).await?, gathered))
        };
        let (hold, _gathered) = match admitted.await {
            Ok(admitted) => admitted,
            Err(refusal) => return Err(Box::pin(self.identity.confirm(&caller)).await.err().unwrap_or(refusal)),
        };
        let forwarded = self.forward(peer, &caller, &asked.info, Request::from_parts(head, body), hold, record);
        // A proxied Pod can keep a request open for good without ever sending a head.
        tokio::select! {
            biased;
            reply = forwarded => reply,
            rule = self.until(|| self.closer_of(&asked)), if asked.info.bypasses_flow_control() => {
                Err(Refusal::Forbidden(format!("closed by RequestRule {rule:?}")))
            }
        }
    }

    fn parse(&self, head: &request::Parts) -> Result<RequestInfo, Refusal> {
        if upstream::is_own(head) {
            return Err(Refusal::Loop);
        }
        if head.headers.len() > MAX_HEADER_COUNT {
            let message = format!("a request may have {MAX_HEADER_COUNT} header lines");
            return Err(Refusal::malformed(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, message));
        }
        if head.method.as_str().len() > MAX_METHOD {
            return Err(Refusal::malformed(StatusCode::BAD_REQUEST, "the request's method is too long"));
        }
        if head.method == Method::CONNECT || !head.uri.path().starts_with('/') {
            return Err(Refusal::malformed(StatusCode::BAD_REQUEST, "the request's target must be a path"));
        }
        Ok(RequestInfo::parse(head.method.as_str(), head.uri.path(), head.uri.query().unwrap_or_default())?)
    }

    async fn enqueue(
        &'static self,
        peer: &Peer,
        request: &Arc<Classified>,
        places: Vec<Place>,
        head: &request::Parts,
        record: &mut Record,
    ) -> Result<Hold, Refusal> {
        let mut seat = None;
        if request.class().is_some() {
            let header = |name| head.headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
            let shape = Shape::of(&request.asked.info, header(ACCEPT), header(ACCEPT_ENCODING));
            record.waited = seat.insert(self.queues.admit(request.clone(), shape).await?).waited;
        }
        let streams = seat.is_none() || request.asked.info.is_watch();
        let mut hold = Hold::new(self, seat, places, request.asked.real.clone(), request.is_exempt());
        if streams {
            hold.open_stream()?;
        }
        let usage = Usage { requests: 1.0, waiting: record.waited.as_secs_f64(), ..Usage::default() };
        hold.meter = Some(Box::new(self.accounts.meter(peer.thread, request, usage)));
        Ok(hold)
    }

    /// Gets a reply's head out, and returns what carries its body, and the request if that is a stream.
    /// A caller that hangs up cancels whatever is going on.
    async fn respond(
        &'static self,
        peer: Arc<Peer>,
        request: Request<Inflow>,
        mut responder: Responder,
    ) -> Option<(Relay, Option<Arc<Asked>>)> {
        let mut record = self.open_record(&peer, &request);
        let served = tokio::select! {
            biased;
            served = self.serve(&peer, request, &mut record) => served,
            () = poll_fn(|cx| responder.poll_gone(cx)) => return None,
        };
        let Reply { mut response, upload, mut hold, kind } =
            served.unwrap_or_else(|refusal| self.refuse(&peer, refusal, &mut record));
        record.status = Some(response.status());
        self.metrics.count_request(response.status());
        stamp(&mut response, &record);
        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let stream = record
            .classified
            .as_ref()
            .filter(|_| switches || kind != Kind::Ordinary)
            .map(|request| request.asked.clone());
        if switches {
            let asked = stream?;
            tokio::select! {
                bytes = Box::pin(tunnel::run(response, responder, hold, kind)) => record.bytes = bytes,
                _ = self.until_ended(&asked, None) => {}
            }
            return None;
        }
        let (head, body) = response.into_parts();
        if body.is_empty() {
            hold.complete(Instant::now());
        }
        let outflow = responder.send(Response::from_parts(head, ()), body.is_empty())?;
        Some((Relay::new(body, outflow, upload, hold, kind, record.wanted.then(|| Box::new(record))), stream))
    }

    fn refuse(&'static self, peer: &Peer, refusal: Refusal, record: &mut Record) -> Reply {
        let mut response = refusal.to_response();
        if record.method == Method::HEAD {
            *response.body_mut() = Inflow::default();
        }
        if let Some(request) = &record.classified
            && matches!(refusal.code(), StatusCode::TOO_MANY_REQUESTS | StatusCode::FORBIDDEN)
        {
            let queued = matches!(refusal, Refusal::Overloaded { .. });
            let waiting = if queued { record.started.elapsed().as_secs_f64() } else { 0.0 };
            drop(self.accounts.meter(peer.thread, request, Usage { refused: 1.0, waiting, ..Usage::default() }));
        }
        record.wanted = self.access_log.wants_refusal();
        record.refusal = Some(refusal);
        let user = record.classified.as_ref().map_or(&self.identity.anonymous, |request| &request.asked.real).clone();
        Reply { response, upload: None, hold: Hold::new(self, None, Vec::new(), user, false), kind: Kind::Ordinary }
    }

    fn source(&self, peer: &Peer, request: &Request<Inflow>) -> IpAddr {
        let is_proxy = |_: &_| peer.is_trusted_proxy || self.identity.is_front_proxy(&peer.presented);
        headers::last_forwarded_for(request.headers()).filter(is_proxy).unwrap_or(peer.address)
    }

    fn open_record(&self, peer: &Peer, request: &Request<Inflow>) -> Record {
        Record {
            wanted: self.access_log.wants_all(),
            audit_id: headers::audit_id(request.headers()),
            source: self.source(peer, request),
            method: request.method().clone(),
            uri: request.uri().clone(),
            user_agent: request.headers().get(USER_AGENT).cloned(),
            started: Instant::now(),
            warnings: Vec::new(),
            classified: None,
            waited: Duration::ZERO,
            status: None,
            refusal: None,
            bytes: 0,
        }
    }
}

fn claim_head(head: &request::Parts) -> Result<Claim, Refusal> {
    let bytes = head.uri.path_and_query().map_or(0, |target| target.as_str().len()) + headers::size(&head.headers);
    if bytes > USUAL_HEAD && LARGE_HEADS.is_spent() {
        return Err(Refusal::Limited("too many requests with over 16 KiB of headers are in progress".into()));
    }
    Ok(LARGE_HEADS.claim(bytes.saturating_sub(USUAL_HEAD)))
}

fn stamp(response: &mut Response<Inflow>, record: &Record) {
    let class = record.classified.as_ref().and_then(|request| request.class());
    let names = class
        .map(|class| [(headers::FLOW_SCHEMA, &class.schema_header), (headers::PRIORITY_LEVEL, &class.level_header)]);
    for (name, value) in names.into_iter().flatten().chain([(headers::AUDIT_ID, &record.audit_id)]) {
        // A proxied Pod can send as many headers as a map holds. Its reply then goes without ours.
        let _ = response.headers_mut().try_insert(name, value.clone());
    }
    for warning in record.warnings.iter().filter_map(|text| rules::warning_header(text)) {
        let _ = response.headers_mut().try_append(WARNING, warning);
    }
}

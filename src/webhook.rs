//! The validating admission webhook: RequestRules for writes that do not come through the gateway.

mod review;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use http::StatusCode;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::cluster;
use crate::downstream::{self, Entrance, Guest};
use crate::gateway::Gateway;

/// An object and its old version, each at the server's limit of 3 MiB, in JSON that spends six bytes on a `<`.
const MAX_REVIEW_BYTES: usize = 40 * 1024 * 1024;
const MAX_AT_ONCE: usize = 16;
/// The longest that the server can be told to wait for a webhook.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than the server keeps an idle connection, so that it never sends on one that we are closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

struct Webhook {
    gateway: &'static Gateway,
    own_name: OnceLock<String>,
    turns: Semaphore,
}

/// Must run on the control thread, which only moves the bytes: reviews are parsed and judged on the blocking pool.
pub(crate) async fn serve(gateway: &'static Gateway, entrance: Entrance, client: kube::Client) {
    let webhook = Arc::new(Webhook { gateway, own_name: OnceLock::new(), turns: Semaphore::new(MAX_AT_ONCE) });
    tokio::spawn(learn_own_name(webhook.clone(), client));
    let routes = Router::new()
        .route("/admit", post(admit))
        .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
        .layer(middleware::from_fn_with_state(webhook.clone(), in_turn))
        .with_state(webhook);
    loop {
        let (visitor, service) = (entrance.next().await, TowerToHyperService::new(routes.clone()));
        let source = visitor.address;
        let conversation = async move {
            let Guest { stream, place: _place, .. } = visitor.greet(TIMEOUT).await?;
            let mut builder = Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
            anyhow::Ok(builder.serve_connection(TokioIo::new(stream), service).await?)
        };
        tokio::spawn(async move {
            if let Err(error) = conversation.await {
                tracing::debug!(%source, error = format!("{error:#}"), "a webhook connection failed");
            }
        });
    }
}

async fn learn_own_name(webhook: Arc<Webhook>, client: kube::Client) {
    loop {
        let review = cluster::review(&client, &SelfSubjectReview::default()).await.ok();
        if let Some(name) = review.and_then(|review| review.status?.user_info?.username) {
            webhook.own_name.get_or_init(|| name);
            return;
        }
        sleep(Duration::from_secs(5)).await;
    }
}

/// Bounds the reviews that are held in memory.
async fn in_turn(State(webhook): State<Arc<Webhook>>, request: Request, next: Next) -> Response {
    let _awaited = webhook.gateway.shutdown.await_review();
    let answer = async {
        let _turn = webhook.turns.acquire().await;
        next.run(request).await
    };
    let reply = timeout(TIMEOUT, answer).await.unwrap_or_else(|_| StatusCode::REQUEST_TIMEOUT.into_response());
    downstream::last_if_leaving(webhook.gateway, reply)
}

async fn admit(State(webhook): State<Arc<Webhook>>, body: Bytes) -> Response {
    let answer = move || review::answer(webhook.gateway, webhook.own_name.get().map(String::as_str), &body);
    match tokio::task::spawn_blocking(answer).await {
        Ok(Ok(review)) => Json(review).into_response(),
        Ok(Err(error)) => (StatusCode::BAD_REQUEST, format!("not an AdmissionReview: {error:#}\n")).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

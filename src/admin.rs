//! The admin port: plain HTTP, and it changes nothing. User names appear only under `/debug/`, for loopback peers,
//! and in the metrics that `--metrics-top-users` asks for.

mod dumps;

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;

use crate::gateway::Gateway;
use crate::usage;

pub(crate) async fn serve(gateway: &'static Gateway, listener: TcpListener) -> std::io::Result<()> {
    let debug = Router::new()
        .route("/api_priority_and_fairness/dump_priority_levels", get(dumps::priority_levels))
        .route("/api_priority_and_fairness/dump_queues", get(dumps::queues))
        .route("/api_priority_and_fairness/dump_requests", get(dumps::requests))
        .route("/top", get(top))
        .route("/upstreams", get(upstreams))
        .layer(middleware::from_fn(loopback_only));
    // Neither probe asks upstream: if it is down, restarting or unlisting every gateway would only add to the trouble.
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/livez", get("ok"))
        .route("/readyz", get(readiness))
        .nest("/debug", debug)
        .with_state(gateway);
    axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await
}

async fn readiness(State(gateway): State<&'static Gateway>) -> (StatusCode, &'static str) {
    if gateway.shutdown.has_begun() {
        (StatusCode::SERVICE_UNAVAILABLE, "shutting down")
    } else {
        (StatusCode::OK, "ok")
    }
}

async fn upstreams(State(gateway): State<&'static Gateway>) -> Json<Vec<serde_json::Value>> {
    Json(gateway.servers().map(|server| server.describe()).collect())
}

async fn top(State(gateway): State<&'static Gateway>) -> Response {
    ([(CONTENT_TYPE, "application/json")], usage::describe(gateway).await).into_response()
}

async fn metrics(State(gateway): State<&'static Gateway>) -> Response {
    match gateway.metrics.render(&gateway.queues, &gateway.upstream, &gateway.accounts) {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

async fn loopback_only(ConnectInfo(peer): ConnectInfo<SocketAddr>, request: Request, next: Next) -> Response {
    if peer.ip().to_canonical().is_loopback() {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, "/debug/ is served to loopback peers only\n").into_response()
    }
}

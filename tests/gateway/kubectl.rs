//! Real kubectl, through the gateway, to a real kube-apiserver.

use std::io::Write;

use anyhow::{Context, Result};
use serde_json::json;
use sluice_testbed::{Gateway, Kubectl, User};
use tokio::net::TcpStream;

use crate::support::{Mode, cluster, real_gateway};
use crate::wire;

/// An administrator's kubectl, and a namespace of its own.
async fn workbench() -> Result<(Gateway, Kubectl, String)> {
    let (cluster, gateway) = (cluster().await?, real_gateway(Mode::FrontProxy).await?);
    let kubectl = Kubectl::new(&gateway.endpoint, &cluster.admin)?;
    Ok((gateway, kubectl, cluster.namespace("kubectl").await?))
}

/// A transport for exec and port-forward. kubectl falls back from WebSocket to SPDY without a word, so tests look for
/// the method of the request that got the 101 in its verbose log.
#[derive(Clone, Copy, PartialEq)]
enum Transport {
    WebSocket,
    Spdy,
}

impl Transport {
    fn choose(self, kubectl: Kubectl) -> Kubectl {
        let websockets = (self == Self::WebSocket).to_string();
        kubectl
            .env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", &websockets)
            .env("KUBECTL_PORT_FORWARD_WEBSOCKETS", &websockets)
    }

    fn assert_used(self, log: &str) {
        let method = if self == Self::WebSocket { "GET" } else { "POST" };
        assert!(log.lines().any(|line| line.contains(method) && line.contains("101 Switching Protocols")), "{log}");
    }
}

#[tokio::test]
async fn applies_gets_patches_and_deletes() -> Result<()> {
    let (_gateway, kubectl, namespace) = workbench().await?;
    let manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: paint}, data: {colour: red}}";
    let colour = format!("-n {namespace} get configmap paint -o jsonpath={{.data.colour}}");

    kubectl.run_with_input(&format!("-n {namespace} apply -f -"), &format!("---\n{manifest}")).await?;
    assert_eq!(kubectl.run(&colour).await?, "red");

    kubectl.run(&format!(r#"-n {namespace} patch configmap paint -p {{"data":{{"colour":"blue"}}}}"#)).await?;
    assert_eq!(kubectl.run(&colour).await?, "blue");
    let table = kubectl.run(&format!("-n {namespace} get configmaps")).await?;
    assert!(table.contains("DATA") && table.contains("paint"), "{table}");

    kubectl.run(&format!("-n {namespace} delete configmap paint")).await?;
    let gone = kubectl.spawn(&colour)?.exit().await?;
    assert!(!gone.status.success() && gone.stderr.contains("NotFound"), "{gone:?}");
    Ok(())
}

#[tokio::test]
async fn shows_the_servers_own_refusal() -> Result<()> {
    let (cluster, gateway) = (cluster().await?, real_gateway(Mode::FrontProxy).await?);
    let refused = Kubectl::new(&gateway.endpoint, &cluster.alice)?.spawn("get secrets")?.exit().await?;
    assert!(refused.stderr.contains(r#"User "alice" cannot list resource "secrets""#), "{refused:?}");
    Ok(())
}

#[tokio::test]
async fn a_watch_prints_changes_as_they_happen() -> Result<()> {
    let (_gateway, kubectl, namespace) = workbench().await?;
    let (cluster, path) = (cluster().await?, format!("/api/v1/namespaces/{namespace}/configmaps"));
    cluster.create(&path, json!({"metadata": {"name": "before"}})).await?;

    let mut watch = kubectl.spawn(&format!("-n {namespace} get configmaps -w -o name"))?;
    watch.line_with("configmap/before").await?;
    cluster.create(&path, json!({"metadata": {"name": "after"}})).await?;
    watch.line_with("configmap/after").await?;
    watch.ensure_running()
}

#[tokio::test]
async fn logs_end_unless_followed() -> Result<()> {
    let (_gateway, kubectl, namespace) = workbench().await?;
    cluster().await?.pod(&namespace, "web").await?;
    assert_eq!(kubectl.run(&format!("-n {namespace} logs web")).await?, "line 0\nline 1\nline 2\n");

    let mut follow = kubectl.spawn(&format!("-n {namespace} logs -f web"))?;
    follow.line_with("line 2").await?;
    follow.ensure_running()
}

async fn exec_echoes(kubectl: Kubectl, namespace: &str, transport: Transport) -> Result<()> {
    let kubectl = transport.choose(kubectl);
    let mut exec = kubectl.spawn(&format!("-v=6 -n {namespace} exec -i web -- cat"))?;
    let mut stdin = exec.stdin()?;
    exec.line_with("hello").await?;
    stdin.write_all(b"there and back\n")?;
    exec.line_with("there and back").await?;
    drop(stdin);

    let exit = exec.exit().await?;
    transport.assert_used(&exit.stderr);
    assert_eq!(exit.success()?, "hello\nthere and back\n");
    Ok(())
}

async fn exec_over(transport: Transport) -> Result<()> {
    let (_gateway, kubectl, namespace) = workbench().await?;
    cluster().await?.pod(&namespace, "web").await?;
    exec_echoes(kubectl, &namespace, transport).await
}

#[tokio::test]
async fn exec_works_over_websocket() -> Result<()> {
    exec_over(Transport::WebSocket).await
}

#[tokio::test]
async fn exec_works_over_spdy() -> Result<()> {
    exec_over(Transport::Spdy).await
}

#[tokio::test]
async fn exec_works_for_a_certificate_caller_in_both_modes() -> Result<()> {
    let cluster = cluster().await?;
    let namespace = cluster.namespace("kubectl").await?;
    cluster.pod(&namespace, "web").await?;
    cluster.permit("exec-user", &["get", "create"], &["pods", "pods/exec"]).await?;
    let caller = cluster.certificate(&User::named("exec-user"))?;
    for mode in Mode::BOTH {
        let gateway = real_gateway(mode).await?;
        exec_echoes(Kubectl::new(&gateway.endpoint, &caller)?, &namespace, Transport::WebSocket).await?;
    }
    Ok(())
}

async fn port_forward_over(transport: Transport) -> Result<()> {
    let (_gateway, kubectl, namespace) = workbench().await?;
    cluster().await?.pod(&namespace, "web").await?;
    let kubectl = transport.choose(kubectl);
    let forward = kubectl.spawn(&format!("-v=6 -n {namespace} port-forward --address 127.0.0.1 web :80"))?;
    let line = forward.line_with("Forwarding from").await?;
    let address = line.split(' ').nth(2).context("no address")?;

    for message in ["the first connection", "the second"] {
        let mut socket = TcpStream::connect(address).await?;
        wire::write(&mut socket, message).await?;
        wire::expect(&mut socket, message).await?;
    }
    transport.assert_used(&forward.stderr());
    Ok(())
}

#[tokio::test]
async fn port_forward_works_over_websocket() -> Result<()> {
    port_forward_over(Transport::WebSocket).await
}

#[tokio::test]
async fn port_forward_works_over_spdy() -> Result<()> {
    port_forward_over(Transport::Spdy).await
}

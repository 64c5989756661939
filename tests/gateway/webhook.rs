//! The real API server calls the admission webhook for writes that never pass the gateway.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sluice_testbed::{Authority, Credential, Grant, Kubectl, Protocol, User, eventually};

use crate::policies::rule;
use crate::support::{GATEWAY_USER, PODS, Rig, cluster, launch};

const AT_WEBHOOK: &[&str] = &["enforcedAt: Webhook"];
pub(crate) const LISTEN: [&str; 2] = ["--webhook-listen", "127.0.0.1:0"];

pub(crate) fn review(user: &str, group: &str, resource: &str) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "operation": "CREATE", "name": "a", "namespace": "shop", "userInfo": {"username": user},
        "kind": {"group": group, "version": "v1", "kind": "Thing"},
        "resource": {"group": group, "version": "v1", "resource": resource},
        "object": {"metadata": {"name": "a"}},
    }})
}

#[tokio::test]
async fn direct_writes_are_denied_warned_and_rate_limited() -> Result<()> {
    let cluster = cluster().await?;
    let namespace = cluster.namespace("hooked").await?;
    let rules = [
        rule(
            "no-red",
            "object != null && has(object.data) && object.data.colour == 'red'",
            "deny: {message: not red}",
            AT_WEBHOOK,
        ),
        rule(
            "repaint",
            "oldObject != null && object != null && object.data != oldObject.data",
            "warn: repainted",
            AT_WEBHOOK,
        ),
        rule("few-secrets", "request.resource == 'secrets'", "rateLimit: {perSecond: 0.001}", AT_WEBHOOK),
    ];
    let launch = launch()?.args(LISTEN).policy(&rules.concat())?;
    let gateway =
        launch.upstream(&cluster.endpoint, &cluster.gateway_credential(Grant::Impersonation).await?)?.start().await?;
    gateway
        .log_where(
            "without --webhook-client-ca-file, anyone who can reach the webhook can spend any user's tokens",
            |_| true,
        )
        .await?;

    // The shipped configuration, kept to this test's namespace, and with time enough for a busy machine.
    let webhook = gateway.listener("webhook")?;
    let selector = format!("namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {namespace}}}}}");
    let configuration = include_str!("../../config/webhook.yaml")
        .replace("https://127.0.0.1:8444", &webhook.url())
        .replace(r#"caBundle: """#, &format!("caBundle: {}", BASE64_STANDARD.encode(&webhook.ca_pem)))
        .replace(r#"resources: ["*/*"]"#, r#"resources: ["*/*"], scope: Namespaced"#)
        .replace("timeoutSeconds: 2", &format!("timeoutSeconds: 30\n    {selector}"));
    let kubectl = Kubectl::new(&cluster.endpoint, &cluster.admin)?;
    kubectl.run_with_input("apply -f -", &configuration).await?;

    let run = async |arguments: &str| kubectl.spawn(&format!("-n {namespace} {arguments}"))?.exit().await;
    eventually("the webhook to be called", async || {
        let exit = run("create configmap paint --from-literal=colour=red --dry-run=server").await?;
        ensure!(exit.stderr.contains(r#"denied by RequestRule "no-red": not red"#), "{exit:?}");
        Ok(())
    })
    .await?;
    assert!(!run("create configmap paint --from-literal=colour=red").await?.status.success());
    run("create configmap paint --from-literal=colour=blue").await?.success()?;
    let patched = run(r#"patch configmap paint -p {"data":{"colour":"green"}}"#).await?;
    assert!(
        patched.status.success() && patched.stderr.contains("Warning: RequestRule repaint: repainted"),
        "{patched:?}"
    );

    let mut statuses = Vec::new();
    for query in ["?dryRun=All", "?dryRun=All", "", ""] {
        let request = cluster.admin_client().post(&format!("/api/v1/namespaces/{namespace}/secrets{query}"));
        let reply = request.json(&json!({"metadata": {"generateName": "s-"}})).send().await?;
        statuses.push((reply.status, reply.header("retry-after").is_some()));
    }
    assert_eq!(statuses, [(201, false), (201, false), (201, false), (429, true)]);
    kubectl.run("delete validatingwebhookconfiguration sluice").await.map(drop)
}

#[tokio::test]
async fn a_rule_that_denies_everything_spares_what_the_cluster_depends_on() -> Result<()> {
    let rig = Rig::adjusted(|launch| launch.args(LISTEN).policy(&rule("all", "true", "deny: {}", AT_WEBHOOK))).await?;
    let client = rig.gateway.listener("webhook")?.client(&Credential::Anonymous).over(Protocol::Http1);
    let allowed = async |user, group, resource| {
        let reply = client.post("/admit").json(&review(user, group, resource)).send().await?.success()?;
        reply.json()?["response"]["allowed"].as_bool().context("no verdict")
    };
    assert!(!allowed("alice", "", "pods").await?);
    for (group, resource) in [
        ("coordination.k8s.io", "leases"),
        ("authentication.k8s.io", "tokenreviews"),
        ("sluice.dev", "requestrules"),
        ("admissionregistration.k8s.io", "validatingwebhookconfigurations"),
    ] {
        assert!(allowed("alice", group, resource).await?, "{resource}");
    }
    eventually("the gateway to know its own name", async || {
        ensure!(allowed(GATEWAY_USER, "", "pods").await?, "it is denied");
        Ok(())
    })
    .await?;
    let deep = review("alice", "", "pods")
        .to_string()
        .replace(r#""object":{"#, &format!(r#""object":{{"x":{}{},"#, "[".repeat(500), "]".repeat(500)));
    assert!(deep.len() > 1000);
    assert_eq!(client.post("/admit").body(deep).send().await?.success()?.json()?["response"]["allowed"], false);
    assert_eq!(client.post("/admit").body("{").send().await?.status, 400);
    rig.alice().post(PODS).body("{}").send().await?.success().map(drop)
}

#[tokio::test]
async fn with_a_client_ca_only_its_certificates_may_call() -> Result<()> {
    let authority = Authority::new("webhook callers")?;
    let rig = Rig::adjusted(|launch| {
        Ok(launch.file("callers.crt", authority.pem())?.args(LISTEN).args(["--webhook-client-ca-file", "callers.crt"]))
    })
    .await?;
    let (webhook, server) = (rig.gateway.listener("webhook")?, User::named("kube-apiserver"));
    let callers = [
        (Credential::Certificate(authority.client(&server)?), true),
        (rig.upstream.certificate(&server)?, false),
        (Credential::Anonymous, false),
    ];
    for (credential, served) in callers {
        let request = webhook.client(&credential).over(Protocol::Http1).post("/admit");
        assert_eq!(request.json(&review("alice", "", "pods")).send().await.is_ok(), served);
    }
    Ok(())
}

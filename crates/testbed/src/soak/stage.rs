//! The servers, callers and objects of a soak.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::{ApiServer, Cluster, Credential, Endpoint, Gateway, Grant, Kubectl, Launch, User, Valkey};

/// A list of 6 MB, which is more than a client takes in without reading.
pub(super) const LARGE: &str = "/api/v1/namespaces/kube-public/configmaps";
const OBJECTS: usize = 100;
const OBJECT_BYTES: usize = 60_000;
pub(super) const SMALL: &str = "/api/v1/namespaces/default/configmaps";
pub(super) const COUNTER: &str = "/api/v1/namespaces/default/configmaps/counter";
pub(super) const LOG: &str = "/api/v1/namespaces/default/pods/echo/log?follow=true";
/// Short, so that many stalled readers are cut off in one run.
pub(super) const REQUEST_TIMEOUT_SECONDS: u64 = 15;

pub(super) struct Stage {
    pub(super) gateway: Gateway,
    pub(super) upstreams: [Endpoint; 2],
    /// Tokens for the gateway to take turns with.
    pub(super) own: [Credential; 2],
    pub(super) by_token: Credential,
    pub(super) by_certificate: Credential,
    /// In a level of about one seat, so that its requests queue.
    pub(super) cramped: Credential,
    /// Pods of one account in that level, whose lists are shared.
    pub(super) herd: Vec<Credential>,
    pub(super) kubectl: Kubectl,
    _rate_store: Valkey,
}

impl Stage {
    /// Also returns the cluster and its second API server.
    pub(super) async fn set(sluice: &Path, serve_flags: &[String]) -> Result<(Self, Cluster, ApiServer)> {
        let cluster = Cluster::start().await?;
        for number in 0..OBJECTS {
            let data = json!({"filler": "x".repeat(OBJECT_BYTES)});
            cluster.create(LARGE, json!({"metadata": {"name": format!("item-{number}")}, "data": data})).await?;
        }
        cluster.create(SMALL, json!({"metadata": {"name": "counter"}})).await?;
        cluster.pod("default", "echo").await?;
        for user in ["system:serviceaccount:default:tenant", "system:serviceaccount:default:agent", "carol", "cramped"]
        {
            let verbs = ["get", "list", "watch", "patch", "create"];
            cluster.permit(user, &verbs, &["configmaps", "pods", "pods/log", "pods/exec"]).await?;
        }
        let by_token = cluster.service_account("default", "tenant").await?;
        cluster.service_account("default", "agent").await?;
        let mut herd = Vec::new();
        for number in 0..6 {
            herd.push(cluster.pod_token("default", "agent", &format!("agent-{number}")).await?);
        }
        let certified = |name| cluster.certificate(&User::named(name));
        let own =
            [cluster.gateway_credential(Grant::Reviews).await?, cluster.gateway_credential(Grant::Reviews).await?];
        let (second, rate_store) = (cluster.add_apiserver().await?, Valkey::start().await?);

        let upstreams = [cluster.endpoint.clone(), second.endpoint.clone()];
        let gateway = Launch::new(sluice)?
            .upstream(&cluster.endpoint, &own[0])?
            .front_proxy(&cluster.pki.front_proxy_client()?)?
            .policy(&policy(0))?
            .file("sluice.yaml", configuration(&upstreams))?
            .args(["--config=sluice.yaml"])
            .serving(&cluster.pki.ca.serving()?, &cluster.pki.ca)?
            .args([format!("--request-timeout={REQUEST_TIMEOUT_SECONDS}s")])
            .args(["--rate-store", &rate_store.url(), "--etcd-quota-backend-bytes=2147483648"])
            .args(serve_flags)
            .start()
            .await?;
        let stage = Self {
            kubectl: Kubectl::new(&gateway.endpoint, &by_token)?,
            by_certificate: certified("carol")?,
            cramped: certified("cramped")?,
            gateway,
            upstreams,
            own,
            by_token,
            herd,
            _rate_store: rate_store,
        };
        stage.ready_servers_reach(2).await?;
        Ok((stage, cluster, second))
    }

    pub(super) async fn ready_servers_reach(&self, count: usize) -> Result<()> {
        self.gateway.metric_reaches("sluice_upstreams", &[("state", "ready")], count).await
    }
}

pub(super) fn configuration(upstreams: &[Endpoint]) -> String {
    json!({"upstream": upstreams.iter().map(Endpoint::url).collect::<Vec<_>>()}).to_string()
}

/// The edition of the policy that a metric series is about, if any.
pub(super) fn edition_of(series: &str) -> Option<u64> {
    series.split_once("\"edition-")?.1.split_once('"')?.0.parse().ok()
}

/// Each edition has a FlowSchema and a rule of new names, so whatever is kept by name has to be let go of.
pub(super) fn policy(edition: usize) -> String {
    format!(
        r#"
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {{name: cramped}}
spec:
  type: Limited
  limited: {{nominalConcurrencyShares: 1, borrowingLimitPercent: 0, limitResponse: {{type: Queue, queuing: {{}}}}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{name: cramped}}
spec:
  priorityLevelConfiguration: {{name: cramped}}
  rules:
    - subjects: [{{kind: User, user: {{name: cramped}}}}, {{kind: ServiceAccount, serviceAccount: {{namespace: default, name: agent}}}}]
      resourceRules: [{{verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"]}}]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{name: edition-{edition}}}
spec:
  priorityLevelConfiguration: {{name: workload-high}}
  rules:
    - subjects: [{{kind: User, user: {{name: carol}}}}]
      resourceRules: [{{verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"]}}]
---
apiVersion: sluice.dev/v1alpha1
kind: RequestRule
metadata: {{name: edition-{edition}}}
spec: {{match: {{}}, action: {{rateLimit: {{perSecond: 10000, unit: Seats, scope: Cluster}}}}}}
"#
    )
}

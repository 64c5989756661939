//! A real etcd and kube-apiserver, with a stand-in kubelet.
//!
//! A cluster holds nothing that belongs to a Tokio runtime, so tests can share one in a static.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use rcgen::KeyPair;
use serde_json::{Value, json};

use crate::client::Client;
use crate::endpoint::{Credential, Endpoint, Port};
use crate::kubelet::Kubelet;
use crate::pki::{FRONT_PROXY_NAME, Pki};
use crate::process::{Process, Scratch};
use crate::tools::Tools;
use crate::wait::eventually;

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const NODE: &str = "stand-in";
const TOKEN_SECONDS: u32 = 30 * 24 * 3600;

/// What the gateway's own credential may do.
#[derive(Clone, Copy, Debug)]
pub enum Grant {
    /// Review tokens and access, and read the cluster's client CA. With a front-proxy certificate that is enough.
    Reviews,
    /// Also impersonate, which is how certificate callers are sent on without one.
    Impersonation,
}

pub struct Cluster {
    pub endpoint: Endpoint,
    pub pki: Pki,
    /// A static token in `system:masters`.
    pub admin: Credential,
    /// A static token for `alice`, with a UID, in the groups `developers` and `on-call`. She starts with no rights.
    pub alice: Credential,
    /// A static token for `system:kube-controller-manager`.
    pub controller_manager: Credential,
    pub apiserver: Process,
    pub etcd: Process,
    apiserver_command: Command,
    kubelet: Kubelet,
    _ports: [Port; 3],
    _folder: Scratch,
}

impl Cluster {
    pub async fn start() -> Result<Self> {
        Self::start_with(&[]).await
    }

    /// Starts with more kube-apiserver flags, which override ours.
    pub async fn start_with(flags: &[&str]) -> Result<Self> {
        let (tools, pki, folder) = (Tools::find()?, Pki::new()?, Scratch::new()?);
        let ports = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
        let [secure_port, etcd_port, etcd_peer_port] = &ports;
        let etcd_url = format!("http://{}", etcd_port.address());

        let etcd = Process::spawn(
            folder
                .command(&tools.etcd)
                .args(["--data-dir=etcd", "--unsafe-no-fsync"])
                .args(["--listen-client-urls", &etcd_url, "--advertise-client-urls", &etcd_url])
                .arg(format!("--listen-peer-urls=http://{}", etcd_peer_port.address()))
                // Before 3.5, etcd runs on 64-bit Arm only when told to.
                .envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64"))),
        )?;

        let (admin, alice, manager) = (random_token()?, random_token()?, random_token()?);
        let tokens = format!(
            "{admin},admin,admin-uid,system:masters\n{alice},alice,alice-uid,\"developers,on-call\"\n\
             {manager},system:kube-controller-manager,manager-uid\n"
        );
        let mut apiserver_command = folder.command(&tools.kube_apiserver);
        let apiserver = Process::spawn(
            apiserver_command
                .args([format!("--etcd-servers={etcd_url}"), format!("--secure-port={}", secure_port.number())])
                .args(authentication_flags(&folder, &pki, &tokens)?)
                .args([
                    "--bind-address=127.0.0.1",
                    "--advertise-address=127.0.0.1",
                    // The `kubernetes` Service may not have a loopback endpoint.
                    "--endpoint-reconciler-type=none",
                    "--service-cluster-ip-range=10.0.0.0/24",
                    "--authorization-mode=RBAC",
                    "--kubelet-preferred-address-types=InternalIP",
                    // No controller is there to give each namespace its default account.
                    "--disable-admission-plugins=ServiceAccount",
                ])
                .args(flags),
        )?;

        let mut cluster = Self {
            endpoint: Endpoint { port: secure_port.number(), ca_pem: pki.ca.pem() },
            admin: Credential::Token(admin),
            alice: Credential::Token(alice),
            controller_manager: Credential::Token(manager),
            kubelet: Kubelet::start(&pki)?,
            pki,
            apiserver,
            etcd,
            apiserver_command,
            _ports: ports,
            _folder: folder,
        };
        cluster.become_ready().await?;
        cluster.register_node().await?;
        cluster.create_gateway_roles().await?;
        Ok(cluster)
    }

    /// Kills the API server and starts another on the same port and data.
    pub async fn restart_apiserver(&mut self) -> Result<()> {
        if self.apiserver.signal("KILL").is_ok() {
            self.apiserver.exit().await?;
        }
        self.apiserver = Process::spawn(&mut self.apiserver_command)?;
        self.become_ready().await
    }

    /// A client of the API server itself, as the administrator.
    pub fn admin_client(&self) -> Client {
        self.endpoint.client(&self.admin)
    }

    /// Creates `object` in the collection at `path`.
    pub async fn create(&self, path: &str, object: Value) -> Result<Value> {
        let reply = self.admin_client().post(path).json(&object).send().await?;
        reply.success().with_context(|| format!("cannot create an object in {path}"))?.json()
    }

    /// Creates a namespace whose name starts with `prefix`, and returns the name.
    pub async fn namespace(&self, prefix: &str) -> Result<String> {
        let object = json!({"metadata": {"generateName": format!("{prefix}-")}});
        text(&self.create("/api/v1/namespaces", object).await?, "/metadata/name")
    }

    /// Creates a service account and returns a token for it.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Credential> {
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        self.create(&accounts, json!({"metadata": {"name": name}})).await?;
        let request = json!({"spec": {"expirationSeconds": TOKEN_SECONDS}});
        let issued = self.create(&format!("{accounts}/{name}/token"), request).await?;
        Ok(Credential::Token(text(&issued, "/status/token")?))
    }

    /// Lets `user` do `verbs` to `resources` of any API group in any namespace, and waits until that holds.
    pub async fn permit(&self, user: &str, verbs: &[&str], resources: &[&str]) -> Result<()> {
        let rules = json!([{"apiGroups": ["*"], "verbs": verbs, "resources": resources}]);
        let role = json!({"metadata": {"generateName": "testbed-"}, "rules": rules});
        let role = text(&self.create(&format!("{RBAC}/clusterroles"), role).await?, "/metadata/name")?;
        self.bind(None, &role, user).await?;
        self.await_right(user, json!({"verb": verbs.first(), "resource": resources.first()})).await
    }

    /// A new service account that has what the gateway needs and no more.
    pub async fn gateway_credential(&self, grant: Grant) -> Result<Credential> {
        let namespace = self.namespace("sluice").await?;
        let credential = self.service_account(&namespace, "sluice").await?;
        let user = format!("system:serviceaccount:{namespace}:sluice");

        self.bind(None, "system:auth-delegator", &user).await?;
        self.bind(Some("kube-system"), "extension-apiserver-authentication-reader", &user).await?;
        let review = json!({"verb": "create", "group": "authentication.k8s.io", "resource": "tokenreviews"});
        self.await_right(&user, review).await?;
        let name = "extension-apiserver-authentication";
        let read = json!({"verb": "get", "resource": "configmaps", "namespace": "kube-system", "name": name});
        self.await_right(&user, read).await?;

        if let Grant::Impersonation = grant {
            self.bind(None, "sluice-impersonator", &user).await?;
            self.await_right(&user, json!({"verb": "impersonate", "resource": "users"})).await?;
        }
        Ok(credential)
    }

    /// Creates a running Pod on the stand-in kubelet, for logs, exec and port-forward.
    pub async fn pod(&self, namespace: &str, name: &str) -> Result<()> {
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        let spec = json!({"nodeName": NODE, "containers": [{"name": "main", "image": "none"}]});
        self.create(&pods, json!({"metadata": {"name": name}, "spec": spec})).await?;
        let patch = self.admin_client().request("PATCH", &format!("{pods}/{name}/status"));
        let patch = patch.header("content-type", "application/merge-patch+json");
        patch.body(r#"{"status": {"phase": "Running"}}"#).send().await?.success()?;
        Ok(())
    }

    async fn become_ready(&mut self) -> Result<()> {
        // The server fills in the last two only after it reports ready.
        let paths = [
            "/readyz",
            "/api/v1/namespaces/default",
            "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
        ];
        eventually("kube-apiserver to be ready", async || {
            if let Err(exited) = self.etcd.ensure_running().and_then(|()| self.apiserver.ensure_running()) {
                return Ok(Err(exited));
            }
            let client = self.admin_client();
            for path in paths {
                client.get(path).send().await?.success()?;
            }
            Ok(Ok(()))
        })
        .await?
    }

    async fn register_node(&self) -> Result<()> {
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.kubelet.port}},
        });
        self.create("/api/v1/nodes", json!({"metadata": {"name": NODE}, "status": status})).await.map(drop)
    }

    async fn create_gateway_roles(&self) -> Result<()> {
        let parts =
            ["uids", "userextras/authentication.kubernetes.io/credential-id", "userextras/sluice.dev/real-user"];
        let rules = json!([
            {"verbs": ["impersonate"], "apiGroups": [""], "resources": ["users", "groups", "serviceaccounts"]},
            {"verbs": ["impersonate"], "apiGroups": ["authentication.k8s.io"], "resources": parts},
        ]);
        let role = json!({"metadata": {"name": "sluice-impersonator"}, "rules": rules});
        self.create(&format!("{RBAC}/clusterroles"), role).await.map(drop)
    }

    /// Binds a Role of `namespace`, or else a ClusterRole.
    async fn bind(&self, namespace: Option<&str>, role: &str, user: &str) -> Result<()> {
        let (kind, path) = match namespace {
            Some(namespace) => ("Role", format!("{RBAC}/namespaces/{namespace}/rolebindings")),
            None => ("ClusterRole", format!("{RBAC}/clusterrolebindings")),
        };
        let binding = json!({
            "metadata": {"generateName": "testbed-"},
            "roleRef": {"kind": kind, "name": role},
            "subjects": [{"kind": "User", "name": user}],
        });
        self.create(&path, binding).await.map(drop)
    }

    /// The authorizer reads from a cache, which lags behind a new binding.
    async fn await_right(&self, user: &str, attributes: Value) -> Result<()> {
        let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
        eventually(&format!("{user} to be allowed {attributes}"), async || {
            let answer = self.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review.clone()).await?;
            ensure!(answer["status"]["allowed"] == true, "{}", answer["status"]);
            Ok(())
        })
        .await
    }
}

/// Writes the keys, and returns the flags that turn on TLS and each way to authenticate.
fn authentication_flags(folder: &Scratch, pki: &Pki, tokens: &str) -> Result<Vec<String>> {
    let (serving, signer) = (pki.ca.serving()?, KeyPair::generate()?);
    let files = [
        ("tls-cert-file", serving.pem),
        ("tls-private-key-file", serving.key_pem),
        ("client-ca-file", pki.ca.pem()),
        ("requestheader-client-ca-file", pki.front_proxy_ca.pem()),
        ("token-auth-file", tokens.to_owned()),
        ("service-account-key-file", signer.public_key_pem()),
        ("service-account-signing-key-file", signer.serialize_pem()),
    ];
    let mut flags = vec![
        "--service-account-issuer=https://kubernetes.default.svc".to_owned(),
        format!("--requestheader-allowed-names={FRONT_PROXY_NAME}"),
        "--requestheader-username-headers=X-Remote-User".to_owned(),
        "--requestheader-group-headers=X-Remote-Group".to_owned(),
        "--requestheader-uid-headers=X-Remote-Uid".to_owned(),
        "--requestheader-extra-headers-prefix=X-Remote-Extra-".to_owned(),
    ];
    for (flag, contents) in files {
        flags.push(format!("--{flag}={}", folder.write(flag, contents)?));
    }
    Ok(flags)
}

/// Other users of this machine can reach the port, so tokens come from the system's generator.
fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    let generator = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    generator.fill(&mut bytes).ok().context("no random numbers")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

fn text(object: &Value, pointer: &str) -> Result<String> {
    Ok(object
        .pointer(pointer)
        .and_then(Value::as_str)
        .with_context(|| format!("no {pointer} in the reply"))?
        .to_owned())
}

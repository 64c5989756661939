//! The clients of a kubeadm cluster, which know only the gateway's address and the cluster's own CA.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};
use sluice_testbed::{
    Certificate, Client, Cluster, Credential, Endpoint, Gateway, Kubeadm, Kubectl, OidcIssuer, Tools, User, becomes,
    drop_newer_labels, eventually,
};

use crate::support::{create, gateway_on, text, turn};

const DEFAULT: &str = "/api/v1/namespaces/default";
const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const BOOTSTRAPPERS: &str = "system:bootstrappers:kubeadm:default-node-token";

/// Checks that the server takes `credential` for the same user either way, and returns that user.
async fn whoami(cluster: &Cluster, gateway: &Gateway, credential: &Credential) -> Result<Value> {
    let ask = async |server: &Endpoint| {
        let target = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        anyhow::Ok(create(&server.client(credential), target, &json!({})).await?["status"]["userInfo"].take())
    };
    let direct = eventually("the server to know the credential", async || ask(&cluster.endpoint).await).await?;
    let mut through = ask(&gateway.endpoint).await?;
    drop_newer_labels(&mut through)?;
    assert_eq!(through, direct);
    Ok(direct)
}

async fn status(client: &Client, target: &str) -> Result<u16> {
    Ok(client.get(target).send().await?.status)
}

/// Creates a Pod on `node` that uses a Secret of the same name.
async fn pod_on(cluster: &Cluster, node: &str) -> Result<Value> {
    cluster.create(&format!("{DEFAULT}/secrets"), json!({"metadata": {"name": node}})).await?;
    let container = json!({"name": "main", "image": "none", "envFrom": [{"secretRef": {"name": node}}]});
    let pod = json!({"metadata": {"name": node}, "spec": {"nodeName": node, "containers": [container]}});
    eventually("the default account", async || cluster.create(&format!("{DEFAULT}/pods"), pod.clone()).await).await
}

/// A token that may ask for a node's certificate and have that approved, as `kubeadm init` leaves one.
async fn bootstrap_token(cluster: &Cluster) -> Result<Credential> {
    let (id, secret) = ("joiner", format!("{:016x}", fastrand::u64(..)));
    let token = json!({
        "metadata": {"name": format!("bootstrap-token-{id}")},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "token-id": id,
            "token-secret": secret,
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": BOOTSTRAPPERS,
        },
    });
    for role in ["system:node-bootstrapper", "system:certificates.k8s.io:certificatesigningrequests:nodeclient"] {
        let binding = json!({
            "metadata": {"generateName": "bootstrap-"},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "Group", "name": BOOTSTRAPPERS}],
        });
        cluster.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await?;
    }
    cluster.create("/api/v1/namespaces/kube-system/secrets", token).await?;
    Ok(Credential::Token(format!("{id}.{secret}")))
}

/// Asks for a certificate as a kubelet does, and waits for kube-controller-manager to approve and sign it.
async fn node_certificate(joiner: &Client, node: &str) -> Result<Credential> {
    let (key, mut params) = (KeyPair::generate()?, CertificateParams::default());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    let spec = json!({
        "request": BASE64_STANDARD.encode(params.serialize_request(&key)?.pem()?),
        "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
        "usages": ["digital signature", "client auth"],
    });
    becomes("the answer to a list of requests", 200, async || status(joiner, REQUESTS).await).await?;
    create(joiner, REQUESTS, &json!({"metadata": {"name": node}, "spec": spec})).await?;
    let issued = eventually("the certificate to be issued", async || {
        Ok(BASE64_STANDARD.decode(text(&joiner.read(&format!("{REQUESTS}/{node}")).await?, "/status/certificate")?)?)
    });
    Ok(Credential::Certificate(Certificate { pem: String::from_utf8(issued.await?)?, key_pem: key.serialize_pem() }))
}

#[tokio::test]
async fn a_node_joins_by_bootstrap_token_and_its_certificate_opens_only_what_is_its_own() -> Result<()> {
    let _turn = turn().await?;
    let kubeadm = Kubeadm::start(&[]).await?;
    let (cluster, gateway) = (&kubeadm.cluster, gateway_on(&kubeadm).await?);
    let _manager = kubeadm.controller_manager(&gateway.endpoint)?;

    let token = bootstrap_token(cluster).await?;
    assert_eq!(whoami(cluster, &gateway, &token).await?["username"], "system:bootstrap:joiner");
    let certificate = node_certificate(&gateway.client(&token), "worker").await?;
    assert_eq!(whoami(cluster, &gateway, &certificate).await?["username"], "system:node:worker");

    let node = gateway.client(&certificate);
    create(&node, "/api/v1/nodes", &json!({"metadata": {"name": "worker"}})).await?;
    cluster.create("/api/v1/nodes", json!({"metadata": {"name": "other"}})).await?;
    for name in ["other", "worker"] {
        pod_on(cluster, name).await?;
    }
    let own_secret = format!("{DEFAULT}/secrets/worker");
    eventually("the authorizer to learn of both Pods", async || node.read(&own_secret).await).await?;

    for (name, allowed) in [("worker", true), ("other", false)] {
        let requests = [
            node.get(&format!("{DEFAULT}/secrets/{name}")),
            node.post("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases")
                .json(&json!({"metadata": {"name": name}})),
            node.merge_patch(&format!("/api/v1/nodes/{name}/status"), &json!({"status": {"capacity": {"pods": "10"}}})),
        ];
        for request in requests {
            let reply = request.send().await?;
            assert!(if allowed { reply.status < 300 } else { reply.status == 403 }, "{name}: {reply:?}");
        }
    }
    // Before 1.32, the server lets a node list any Pod.
    for (name, expected) in [("worker", 200), ("other", if Tools::kubernetes_minor()? < 32 { 200 } else { 403 })] {
        let pods = format!("{DEFAULT}/pods?fieldSelector=spec.nodeName%3D{name}");
        let direct = status(&cluster.endpoint.client(&certificate), &pods).await?;
        assert_eq!([direct, status(&node, &pods).await?], [expected; 2], "{name}");
    }
    let heartbeat = node.get("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/worker").send().await?;
    assert_eq!(heartbeat.header("x-sluice-priority-level"), Some("node-high"));
    Ok(())
}

/// kubectl looks for a Pod's files only under `/var/run/secrets`, which a test cannot write. So it is handed what a
/// kubelet would put there, and checks the certificate for the Service's address, as it would behind kube-proxy.
#[tokio::test]
async fn a_client_needs_only_what_a_pod_is_given() -> Result<()> {
    let _turn = turn().await?;
    let kubeadm = Kubeadm::start(&[]).await?;
    let (cluster, gateway) = (&kubeadm.cluster, gateway_on(&kubeadm).await?);
    let (admin, _manager) = (cluster.admin_client(), kubeadm.controller_manager(&gateway.endpoint)?);

    let pod = pod_on(cluster, "stand-in").await?;
    let request =
        json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"]}}});
    let issued = cluster.create(&format!("{DEFAULT}/serviceaccounts/default/token"), request).await?;
    let token = Credential::Token(text(&issued, "/status/token")?.to_owned());
    let root = format!("{DEFAULT}/configmaps/kube-root-ca.crt");
    let root = eventually("the cluster's CA to be published", async || admin.read(&root).await).await?;
    let service = admin.read(&format!("{DEFAULT}/services/kubernetes")).await?;
    cluster.permit("system:serviceaccount:default:default", &["list", "watch"], &["pods"]).await?;

    let server = Endpoint { port: gateway.endpoint.port, ca_pem: text(&root, "/data/ca.crt")?.to_owned() };
    let kubectl = Kubectl::new(&server, &token)?;
    let pods = async |host| kubectl.run(&format!("--tls-server-name={host} get pods -o name")).await;
    for host in [text(&service, "/spec/clusterIP")?, "kubernetes.default.svc"] {
        assert_eq!(pods(host).await?, "pod/stand-in\n");
    }
    let refusal = format!("{:#}", pods("10.96.0.2").await.expect_err("the name is checked"));
    ensure!(refusal.contains("certificate is valid for"), refusal);

    let user = whoami(cluster, &gateway, &token).await?;
    assert_eq!(user["extra"]["authentication.kubernetes.io/pod-uid"][0], pod["metadata"]["uid"]);
    Ok(())
}

#[tokio::test]
async fn an_oidc_user_is_known_by_the_issuers_claims_until_the_token_expires() -> Result<()> {
    let _turn = turn().await?;
    let issuer = OidcIssuer::start().await?;
    let kubeadm = Kubeadm::start(&issuer.apiserver_flags.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    let (cluster, gateway) = (&kubeadm.cluster, gateway_on(&kubeadm).await?);
    let carol = User::named("carol").in_group("platform");
    let token = issuer.token(&carol)?;

    let user = whoami(cluster, &gateway, &token).await?;
    assert_eq!(user["username"], "oidc:carol");
    assert_eq!(user["groups"], json!(["oidc:platform", "system:authenticated"]));
    assert_eq!(status(&gateway.client(&token), DEFAULT).await?, 403);
    cluster.permit("oidc:carol", &["get"], &["namespaces"]).await?;
    let kubectl = Kubectl::new(&gateway.endpoint, &token)?;
    assert_eq!(kubectl.run("get namespace default -o name").await?, "namespace/default\n");
    assert_eq!(status(&gateway.client(&issuer.expired_token(&carol)?), DEFAULT).await?, 401);
    Ok(())
}

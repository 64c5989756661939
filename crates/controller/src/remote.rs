//! Reaches the clusters that the controller has made, and issues the credential that their owners get.

mod client;
mod kubeconfig;

use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

pub(crate) use self::client::{Remote, RemoteError};
pub(crate) use self::kubeconfig::{KUBECONFIG, Kubeconfig};
use crate::cloud::CloudError;
use crate::fence::Fence;
use crate::resources::MANAGER;
use crate::resources::managed::Details;

/// In each cluster, it holds the owner's ServiceAccount and the guests'.
pub(crate) const SYSTEM_NAMESPACE: &str = "sluice-system";
pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
const OWNER: &str = "sluice-owner";
const TOKEN_LIFE: Duration = Duration::from_secs(24 * 3600);

/// The cloud's own way into a cluster. It never leaves the controller.
pub(crate) enum Admin {
    Token(String),
    #[cfg_attr(not(feature = "azure"), allow(dead_code))]
    Certificate {
        cert_pem: String,
        key_pem: String,
    },
}

/// The Secret's `kubeconfig`, for `server` (a URL): the stored one while it works and is young, else a new one.
pub(crate) async fn owner_kubeconfig(
    fence: &Fence,
    server: &str,
    ca_pem: &[u8],
    stored: &Details,
    admin: impl AsyncFnOnce() -> Result<Admin, CloudError>,
) -> Result<Details, CloudError> {
    let binding = format!("/apis/{RBAC}/v1/clusterrolebindings/{OWNER}");
    let details = |kubeconfig: Kubeconfig| Details::from([(KUBECONFIG.to_owned(), kubeconfig.to_text())]);
    if let Some(kept) = stored.get(KUBECONFIG).and_then(|text| Kubeconfig::parse(text.as_bytes()))
        && (kept.server == server && kept.ca_pem == ca_pem && kept.is_young(Timestamp::now()))
    {
        match kept.connect(fence)?.call::<IgnoredAny>(Method::GET, &binding, None).await {
            Ok(_) => return Ok(details(kept)),
            Err(RemoteError::Refused { code: 401 | 403 | 404, .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }

    let token = issue_token(&Remote::new(fence, server, ca_pem, &admin().await?)?, &binding).await?;
    let issued = Kubeconfig { server: server.to_owned(), ca_pem: ca_pem.to_vec(), token };
    // One that the next look would replace must not be stored, since storing it brings on that look.
    if !issued.is_young(Timestamp::now()) {
        return Err(CloudError::Refused("the cluster's new token is no JWT, or is old by this host's clock".into()));
    }
    issued.connect(fence)?.await_access(&binding).await?;
    Ok(details(issued))
}

/// The same, for a cloud that describes a cluster by its address and its CA in base64, and whose own way in is a token.
#[cfg(any(feature = "aws", feature = "gcp"))]
pub(crate) async fn owner_kubeconfig_by_token(
    fence: &Fence,
    server: Option<&String>,
    ca_base64: &Value,
    stored: &Details,
    token: impl AsyncFnOnce() -> Result<String, CloudError>,
) -> Result<Details, CloudError> {
    use base64::prelude::{BASE64_STANDARD, Engine as _};

    let Some((server, ca_pem)) = server.zip(ca_base64.as_str().and_then(|ca| BASE64_STANDARD.decode(ca).ok())) else {
        return Err(CloudError::Refused("the cloud gives the cluster no address or no certificate".into()));
    };
    owner_kubeconfig(fence, server, &ca_pem, stored, async || token().await.map(Admin::Token)).await
}

async fn issue_token(admin: &Remote, binding: &str) -> Result<String, RemoteError> {
    #[derive(Deserialize)]
    struct Issued {
        status: Status,
    }
    #[derive(Deserialize)]
    struct Status {
        token: String,
    }
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM_NAMESPACE}});
    admin.apply::<IgnoredAny>(&format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}"), MANAGER, &namespace).await?;
    let (path, account) = service_account(OWNER);
    admin.apply::<IgnoredAny>(&path, MANAGER, &account).await?;
    admin
        .apply::<IgnoredAny>(binding, MANAGER, &role_binding("ClusterRoleBinding", OWNER, "cluster-admin", OWNER))
        .await?;
    let request = json!({"spec": {"expirationSeconds": TOKEN_LIFE.as_secs()}});
    Ok(admin.call::<Issued>(Method::POST, &format!("{path}/token"), Some(&request)).await?.status.token)
}

/// The path and the manifest of an account in [`SYSTEM_NAMESPACE`].
pub(crate) fn service_account(name: &str) -> (String, Value) {
    let path = format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/serviceaccounts/{name}");
    (path, json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}))
}

/// Gives a ClusterRole to an account in [`SYSTEM_NAMESPACE`].
pub(crate) fn role_binding(kind: &str, name: &str, role: &str, account: &str) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": kind,
        "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": SYSTEM_NAMESPACE, "name": account}],
    })
}

/// Never `Throttled`: that would let one tenant's cluster pause the whole account.
impl From<RemoteError> for CloudError {
    fn from(error: RemoteError) -> Self {
        match error {
            RemoteError::Refused { code: ..500, message } => Self::Refused(format!("the cluster refuses: {message}")),
            RemoteError::Refused { message, .. } => Self::Uncertain(format!("the cluster fails: {message}")),
            unreachable => Self::Uncertain(unreachable.to_string()),
        }
    }
}

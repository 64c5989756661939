//! Reaches the clusters that the controller has made.

use crate::cloud::CloudError;
use crate::fence::Fence;
use crate::resources::managed::Details;

/// The cloud's own way into a cluster. It never leaves the controller.
pub(crate) enum Admin {
    Token(String),
    Certificate { cert_pem: String, key_pem: String },
}

/// The Secret's `kubeconfig`, for `server` (a URL): the stored one while it works and is young, else a new one.
pub(crate) async fn owner_kubeconfig(
    _fence: &Fence,
    _server: &str,
    _ca_pem: &[u8],
    _stored: &Details,
    _admin: impl AsyncFnOnce() -> Result<Admin, CloudError>,
) -> Result<Details, CloudError> {
    Err(CloudError::Refused("this is being written".into()))
}

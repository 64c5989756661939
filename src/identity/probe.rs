//! Finds out whether upstream takes the gateway's word for who is calling.

use std::sync::Arc;

use anyhow::Context as _;
use http::Request;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::Client;
use rustls::sign::CertifiedKey;
use sluice_flowcontrol::User;

use super::wire::{Family, IMPERSONATE, REMOTE};
use crate::cluster::{self, CallError};
use crate::stamps::POLL;
use crate::upstream::{Credential, ProxyCertificate, Upstream};

/// The gateway as a front proxy.
pub(crate) struct Proxy {
    certificate: ProxyCertificate,
    /// They call the cluster under the certificate in use, and under the one on file.
    in_use: Client,
    on_file: Client,
    pub(super) fronts_extension: bool,
}

impl Proxy {
    pub(crate) fn new(certificate: ProxyCertificate, cluster: &Arc<Upstream>, fronts_extension: bool) -> Self {
        let [in_use, on_file] =
            [Credential::FrontProxy, Credential::Trial].map(|it| cluster::client(cluster.clone(), it));
        Self { certificate, in_use, on_file, fronts_extension }
    }

    pub(super) async fn changed(&self) {
        let version = self.certificate.on_file.version();
        while self.certificate.on_file.version() == version {
            tokio::time::sleep(POLL).await;
        }
    }

    /// Also puts a new certificate into use, if it passes.
    pub(super) async fn test(
        &self,
        may_be_client: impl Fn(&CertifiedKey) -> bool,
        believed: &mut bool,
    ) -> anyhow::Result<()> {
        let ProxyCertificate { on_file, in_use } = &self.certificate;
        let mut trial = Ok(());
        while trial.is_ok() && !Arc::ptr_eq(&on_file.get(), &in_use.get()) {
            let new = on_file.get().clone();
            trial = self.try_out(&self.on_file, may_be_client(&new), &mut false).await;
            // If the file has changed again, the trial may have been of the later one.
            if trial.is_ok() && Arc::ptr_eq(&new, &on_file.get()) {
                in_use.set(new);
            }
        }
        let may_be_client = may_be_client(&in_use.get());
        self.try_out(&self.in_use, may_be_client, believed).await.context("trying --proxy-client-cert-file")?;
        trial.context("trying the new --proxy-client-cert-file, so the old one stays in use")
    }

    async fn try_out(&self, client: &Client, may_be_client: bool, believed: &mut bool) -> anyhow::Result<()> {
        // An extension server has no SelfSubjectReview. One that ignores our headers refuses our certificate too, unless
        // that is also a client's, and then the cluster, whose settings it shares, is asked in its place.
        if self.fronts_extension && !may_be_client {
            *believed = true;
            return Ok(());
        }
        probe(client, &REMOTE, believed).await
    }
}

pub(super) async fn test_impersonation(client: &Client, believed: &mut bool) -> anyhow::Result<()> {
    if *believed {
        return Ok(());
    }
    match probe(client, &IMPERSONATE, believed).await {
        // Only a server that has read the headers refuses them. The missing permission is reported at start-up.
        Err(error) if matches!(error.downcast_ref().and_then(CallError::code), Some(403 | 404)) => *believed = true,
        result => result.context("trying impersonation")?,
    }
    Ok(())
}

/// A server that ignored our headers would serve every certificate caller as the gateway, so we ask it who we are.
async fn probe(client: &Client, family: &Family, believed: &mut bool) -> anyhow::Result<()> {
    let claimed = User { name: "sluice:probe".into(), groups: vec!["sluice:probes".into()], ..User::default() };
    let mut request = Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews")
        .header(http::header::CONTENT_TYPE, "application/json")
        .body(serde_json::to_vec(&SelfSubjectReview::default())?)?;
    request.headers_mut().extend(family.encode(&claimed)?);
    let seen = match cluster::call(client.request::<SelfSubjectReview>(request)).await {
        Ok(review) => review.status.and_then(|status| status.user_info).unwrap_or_default(),
        Err(error @ CallError::Refused { code: 401 | 403, .. }) => {
            *believed = false;
            return Err(error.into());
        }
        Err(error) => return Err(error.into()),
    };
    *believed = seen.username.as_ref() == Some(&claimed.name)
        && seen.groups.as_ref().is_some_and(|groups| groups.contains(&claimed.groups[0]));
    anyhow::ensure!(
        *believed,
        "the API server ignores the {0}user or {0}group header, and takes us for {1:?}",
        family.0,
        seen.username.unwrap_or_default()
    );
    Ok(())
}

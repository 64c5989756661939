//! Verifies client certificates against a bundle of authorities.

use std::sync::Arc;

use anyhow::Context as _;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;

use super::{FlagPath, parse_certificates, provider};

#[derive(Clone)]
pub(crate) struct Verifier {
    pub(super) verifier: Arc<dyn ClientCertVerifier>,
    authorities: Arc<[CertificateDer<'static>]>,
}

impl Verifier {
    pub(crate) fn from_pem(pem: &[u8]) -> anyhow::Result<Self> {
        let (authorities, mut roots) = (parse_certificates(pem)?, RootCertStore::empty());
        authorities.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?;
        Ok(Self { verifier, authorities: authorities.into() })
    }

    pub(crate) fn load(file: FlagPath<'_>) -> anyhow::Result<Self> {
        Self::from_pem(&file.read()?).with_context(|| file.to_string())
    }

    pub(crate) fn authorities(&self) -> &[CertificateDer<'static>] {
        &self.authorities
    }

    pub(crate) fn verify(&self, chain: &[CertificateDer<'_>], now: UnixTime) -> Result<(), rustls::Error> {
        let (leaf, intermediates) = chain.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        self.verifier.verify_client_cert(leaf, intermediates, now).map(drop)
    }
}

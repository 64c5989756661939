//! The serving side of TLS, and reading PEM files.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, anyhow, ensure};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme,
};
use x509_parser::prelude::X509Version;

use crate::rotation::Current;

/// A file together with the flag that named it, as errors should show it.
#[derive(Clone, Copy)]
pub(crate) struct FlagPath<'a>(pub(crate) &'static str, pub(crate) &'a Path);

impl fmt::Display for FlagPath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0, self.1.display())
    }
}

impl FlagPath<'_> {
    pub(crate) fn read(self) -> anyhow::Result<Vec<u8>> {
        std::fs::read(self.1).with_context(|| self.to_string())
    }
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    // Go's own first choice, and quicker than AES-256.
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

pub(crate) fn parse_certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "holds no PEM certificate");
    Ok(certificates)
}

pub(crate) fn load_pair(cert: FlagPath<'_>, key: FlagPath<'_>) -> anyhow::Result<CertifiedKey> {
    let chain = parse_certificates(&cert.read()?).with_context(|| cert.to_string())?;
    // The parser's own message could quote the key.
    let secret = PrivateKeyDer::from_pem_slice(&key.read()?).map_err(|_| anyhow!("{key}: holds no PEM private key"))?;
    CertifiedKey::from_der(chain, secret, &provider()).with_context(|| format!("{key} does not go with {cert}"))
}

/// When the first certificate of a chain expires, in seconds since 1970.
pub(crate) fn chain_expiry(chain: &[CertificateDer<'_>]) -> Option<i64> {
    chain.iter().filter_map(expiry).min()
}

/// When the last authority of a bundle expires. During a rotation it also holds one that is on its way out.
pub(crate) fn bundle_expiry(bundle: &[CertificateDer<'_>]) -> Option<i64> {
    bundle.iter().filter_map(expiry).max()
}

fn expiry(certificate: &CertificateDer<'_>) -> Option<i64> {
    Some(x509_parser::parse_x509_certificate(certificate).ok()?.1.validity().not_after.timestamp())
}

impl ResolvesServerCert for Current<CertifiedKey> {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.get().clone())
    }
}

/// Clients may show any certificate, or none.
pub(crate) fn gateway_config(pair: Arc<Current<CertifiedKey>>) -> anyhow::Result<ServerConfig> {
    let mut config = server_config(pair, Arc::new(ProofOfKey(provider().signature_verification_algorithms)))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

/// With `clients`, only their certificates get through the handshake.
pub(crate) fn webhook_config(
    pair: Arc<Current<CertifiedKey>>,
    clients: Option<Verifier>,
) -> anyhow::Result<ServerConfig> {
    server_config(pair, clients.map_or_else(WebPkiClientVerifier::no_client_auth, |clients| clients.verifier))
}

fn server_config(
    pair: Arc<Current<CertifiedKey>>,
    clients: Arc<dyn ClientCertVerifier>,
) -> anyhow::Result<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_client_cert_verifier(clients).with_cert_resolver(pair))
}

/// Verifies client certificates against a bundle of authorities.
#[derive(Clone)]
pub(crate) struct Verifier {
    verifier: Arc<dyn ClientCertVerifier>,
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

/// Checks only that a client holds its certificate's key. As on the API server, whether the certificate is trusted is
/// decided per request: a bad one gets a 401 that says why, and may still come with a good token.
#[derive(Debug)]
struct ProofOfKey(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for ProofOfKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // rustls cannot read an older certificate. It proves nothing, but gets as far as the 401 that names its version.
        if x509_parser::parse_x509_certificate(cert).is_ok_and(|(_, parsed)| parsed.version() != X509Version::V3) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        rustls::crypto::verify_tls12_signature(message, cert, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // By the bare key, so that a certificate which rustls cannot read gets as far as a 401.
        let (_, parsed) = x509_parser::parse_x509_certificate(cert).map_err(|_| CertificateError::BadEncoding)?;
        let key = SubjectPublicKeyInfoDer::from(parsed.public_key().raw);
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

//! The serving side of TLS.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use x509_parser::prelude::X509Version;

use super::{Verifier, provider};
use crate::rotation::Current;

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

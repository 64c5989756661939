//! Callers with client certificates.

use std::sync::Arc;

use http::HeaderMap;
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, UnixTime};
use sha2::{Digest as _, Sha256};
use sluice_flowcontrol::User;
use x509_parser::prelude::{AttributeTypeAndValue, X509Certificate, X509Version};

use super::trust::{Trust, Trusted};
use super::wire::{IMPERSONATE, REMOTE};
use crate::refusal::Refusal;
use crate::upstream::Credential;

/// The extra in which the server notes which certificate a caller used.
pub(super) const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";
/// The subject attribute that Kubernetes reads a UID from.
const UID_ATTRIBUTE: &str = "1.3.6.1.4.1.57683.2";
/// Seconds for which a verdict stands. It bounds how long an expired issuer, or a not yet valid leaf, goes unnoticed.
const VERDICT_LIFE: u64 = 10;

/// The user, and the headers that name it upstream.
type Certified = (Arc<User>, Arc<HeaderMap>);

/// The chain that a connection's client proved to hold the key of.
pub(super) struct Certificate {
    chain: Vec<CertificateDer<'static>>,
    verdict: Mutex<Option<Verdict>>,
}

struct Verdict {
    under: Arc<Trusted>,
    until: u64,
    result: Result<Certified, Refusal>,
}

impl Certificate {
    pub(super) fn new(chain: &[CertificateDer<'static>]) -> Option<Self> {
        (!chain.is_empty()).then(|| Self { chain: chain.to_vec(), verdict: Mutex::default() })
    }

    pub(super) fn verify(&self, trust: &Trust) -> Result<Certified, Refusal> {
        let (trusted, now) = (trust.current(), UnixTime::now());
        let mut verdict = self.verdict.lock();
        verdict.take_if(|verdict| !Arc::ptr_eq(&verdict.under, &trusted) || now.as_secs() > verdict.until);
        let verdict = verdict.get_or_insert_with(|| {
            let mut until = now.as_secs() + VERDICT_LIFE;
            let result = self.judge(&trusted, trust.credential, now).map(|(certified, expiry)| {
                until = until.min(expiry);
                certified
            });
            Verdict { under: trusted.clone(), until, result }
        });
        verdict.result.clone()
    }

    fn judge(&self, trusted: &Trusted, credential: Credential, now: UnixTime) -> Result<(Certified, u64), Refusal> {
        let (leaf, intermediates) = self.chain.split_first().expect("a chain is never empty");
        let (_, parsed) = x509_parser::parse_x509_certificate(leaf).map_err(|_| bad("cannot be parsed"))?;
        if parsed.version() != X509Version::V3 {
            return Err(bad(&format!("is X.509 v{}, and only v3 is supported", parsed.version().0.saturating_add(1))));
        }
        let verified = trusted.verifier()?.verify_client_cert(leaf, intermediates, now);
        verified.map_err(|error| bad(&format!("is not accepted: {error}")))?;
        trusted.can_name_callers()?;
        let user = subject(&parsed, leaf)?;
        let names =
            if credential == Credential::FrontProxy { REMOTE.encode(&user) } else { IMPERSONATE.encode(&user) }?;
        let expiry = parsed.validity().not_after.timestamp().try_into().unwrap_or(0);
        Ok(((Arc::new(user), Arc::new(names)), expiry))
    }
}

fn subject(parsed: &X509Certificate<'_>, der: &[u8]) -> Result<User, Refusal> {
    let text = |attribute: &AttributeTypeAndValue<'_>| {
        std::str::from_utf8(attribute.as_slice()).map(str::to_owned).map_err(|_| bad("has a subject that is not UTF-8"))
    };
    let subject = parsed.subject();
    let uids = subject.iter_attributes().filter(|attribute| attribute.attr_type().to_id_string() == UID_ATTRIBUTE);
    let mut uids = uids.map(text).collect::<Result<Vec<_>, _>>()?;
    if uids.len() > 1 || uids.iter().any(String::is_empty) {
        return Err(bad("has an empty UID, or several"));
    }
    let fingerprint: String = Sha256::digest(der).iter().map(|byte| format!("{byte:02x}")).collect();
    let user = User {
        // Of several common names, Go keeps the last.
        name: subject.iter_common_name().last().map(text).transpose()?.unwrap_or_default(),
        uid: uids.pop().unwrap_or_default(),
        groups: subject.iter_organization().map(text).collect::<Result<_, _>>()?,
        extra: [(CREDENTIAL_ID.to_owned(), vec![format!("X509SHA256={fingerprint}")])].into(),
    };
    Ok(user.with_implied_group())
}

fn bad(why: &str) -> Refusal {
    Refusal::Unauthorized(format!("the client certificate {why}"))
}

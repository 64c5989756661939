//! An OpenID Connect issuer on loopback.

use anyhow::{Result, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rcgen::{KeyPair, PKCS_RSA_SHA256, PublicKeyData, SigningKey};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};
use x509_parser::public_key::PublicKey;

use crate::endpoint::Credential;
use crate::process::Scratch;
use crate::upstream::Upstream;
use crate::user::User;

const AUDIENCE: &str = "kubernetes";

pub struct OidcIssuer {
    /// What makes kube-apiserver trust it. Users and groups get the prefix `oidc:`.
    pub apiserver_flags: Vec<String>,
    server: Upstream,
    key: KeyPair,
    _folder: Scratch,
}

impl OidcIssuer {
    pub async fn start() -> Result<Self> {
        let (server, key, folder) =
            (Upstream::start().await?, KeyPair::generate_for(&PKCS_RSA_SHA256)?, Scratch::new()?);
        let url = server.endpoint.url();
        let discovery = json!({"issuer": url, "jwks_uri": format!("{url}/keys")});
        for (path, document) in [("/.well-known/openid-configuration", discovery), ("/keys", key_set(&key)?)] {
            server.route(path, move |call| std::future::ready(call.json(200, &document)));
        }
        let apiserver_flags = vec![
            format!("--oidc-issuer-url={url}"),
            format!("--oidc-ca-file={}", folder.write("ca.crt", &server.endpoint.ca_pem)?),
            format!("--oidc-client-id={AUDIENCE}"),
            "--oidc-username-prefix=oidc:".to_owned(),
            "--oidc-groups-claim=groups".to_owned(),
            "--oidc-groups-prefix=oidc:".to_owned(),
        ];
        Ok(Self { apiserver_flags, server, key, _folder: folder })
    }

    /// An ID token that is good for an hour.
    pub fn token(&self, user: &User) -> Result<Credential> {
        self.sign(user, Duration::ZERO, Duration::HOUR)
    }

    pub fn expired_token(&self, user: &User) -> Result<Credential> {
        self.sign(user, 2 * Duration::HOUR, -Duration::HOUR)
    }

    /// One that is good for another hour, and was issued `minutes` ago.
    pub fn aged_token(&self, user: &User, minutes: i64) -> Result<Credential> {
        self.sign(user, Duration::minutes(minutes), Duration::HOUR)
    }

    fn sign(&self, user: &User, age: Duration, life: Duration) -> Result<Credential> {
        let claims = json!({
            "iss": self.server.endpoint.url(),
            "aud": AUDIENCE,
            "sub": user.name,
            "groups": user.groups,
            "iat": (OffsetDateTime::now_utc() - age).unix_timestamp(),
            "exp": (OffsetDateTime::now_utc() + life).unix_timestamp(),
        });
        let signed = format!("{}.{}", encode(r#"{"alg":"RS256"}"#), encode(claims.to_string()));
        Ok(Credential::Token(format!("{signed}.{}", encode(self.key.sign(signed.as_bytes())?))))
    }
}

fn key_set(key: &KeyPair) -> Result<Value> {
    let der = key.subject_public_key_info();
    let (_, info) = SubjectPublicKeyInfo::from_der(&der)?;
    let PublicKey::RSA(public) = info.parsed()? else { bail!("the key is not RSA") };
    // DER puts a zero before a number whose top bit is set, and a JSON Web Key does not.
    let modulus = public.modulus.strip_prefix(&[0]).unwrap_or(public.modulus);
    Ok(json!({"keys": [{"kty": "RSA", "use": "sig", "n": encode(modulus), "e": encode(public.exponent)}]}))
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

//! Who sent a request, read in kube-apiserver's order: front proxy, certificate, token, nobody.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::State;
use crate::pki::FRONT_PROXY_NAME;
use crate::reply::header_lines;
use crate::user::User;

const AUTHENTICATED: &str = "system:authenticated";
const TOKEN_SUBPROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

pub(super) fn authenticate(state: &State, certificate: Option<&User>, headers: &HeaderMap) -> Option<User> {
    let by_certificate = certificate.and_then(|subject| match subject.name.as_str() {
        FRONT_PROXY_NAME => of_headers(headers, "x-remote-").filter(|_| state.options.trusts_front_proxy),
        _ => Some(subject.clone()),
    });
    match (by_certificate, token(headers)) {
        (Some(user), _) => Some(authenticated(user)),
        (None, Some(token)) => of_token(state, &token),
        (None, None) if certificate.is_some() => None,
        (None, None) => Some(User::named("system:anonymous").in_group("system:unauthenticated")),
    }
}

pub(super) fn of_token(state: &State, token: &str) -> Option<User> {
    state.tokens.lock().get(token).cloned().map(authenticated)
}

pub(super) fn of_certificate(der: &[u8]) -> Option<User> {
    let (_, certificate) = X509Certificate::from_der(der).ok()?;
    let subject = certificate.subject();
    let user = User::named(subject.iter_common_name().next()?.as_str().ok()?);
    Some(subject.iter_organization().filter_map(|group| group.as_str().ok()).fold(user, User::in_group))
}

/// Reads `X-Remote-*` or `Impersonate-*`, which differ only in their prefix.
pub(super) fn of_headers(headers: &HeaderMap, prefix: &str) -> Option<User> {
    let lines = |name: &str| header_lines(headers, &format!("{prefix}{name}")).into_iter().map(str::to_owned);
    let extra = headers.keys().filter_map(|name| {
        let key = name.as_str().strip_prefix(prefix)?.strip_prefix("extra-")?;
        Some((percent_decode_str(key).decode_utf8_lossy().into_owned(), lines(&format!("extra-{key}")).collect()))
    });
    Some(User {
        name: lines("user").next().filter(|name| !name.is_empty())?,
        uid: lines("uid").next().unwrap_or_default(),
        groups: lines("group").collect(),
        extra: extra.collect(),
    })
}

fn token(headers: &HeaderMap) -> Option<String> {
    if let Some(token) = header_lines(headers, "authorization").first().and_then(|line| line.strip_prefix("Bearer ")) {
        return Some(token.to_owned());
    }
    let mut offered = header_lines(headers, "sec-websocket-protocol").into_iter().flat_map(|line| line.split(','));
    let encoded = offered.find_map(|protocol| protocol.trim().strip_prefix(TOKEN_SUBPROTOCOL))?;
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
}

fn authenticated(user: User) -> User {
    if user.groups.iter().any(|group| group == AUTHENTICATED) { user } else { user.in_group(AUTHENTICATED) }
}

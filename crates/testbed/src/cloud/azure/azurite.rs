//! Blobs. Azurite has to know its accounts when it starts, so each name gets its own, which all groups share.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use http::HeaderMap;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::crypto::tls13::OkmBlock;

use super::arm::error;
use super::services::key;
use crate::client::Protocol;
use crate::cloud::{Answer, Call, start_apart};
use crate::endpoint::{Credential, Endpoint, Port};
use crate::pki::Authority;
use crate::process::{Process, Scratch};
use crate::tools::Tools;

struct Azurite {
    endpoint: Endpoint,
    _running: (Process, Port, Scratch),
}

/// The account is the first segment of the path.
pub(super) async fn forward(call: &Call, headers: &HeaderMap) -> Answer {
    let exchange = async {
        let client = server(call.path().split('/').nth(1).unwrap_or_default()).await?.client(&Credential::Anonymous);
        let mut request = client.over(Protocol::Http1).request(&call.method, &call.target).body(call.body.clone());
        for (name, value) in headers.iter().filter(|(name, _)| name.as_str().starts_with("x-ms-")) {
            request = request.header(name.as_str(), value.to_str()?);
        }
        let reply = request.send().await?;
        let mut answer = Answer::text(reply.status, &reply.text());
        answer.headers.extend(reply.header("x-ms-error-code").map(|code| ("x-ms-error-code", code.to_owned())));
        anyhow::Ok(answer)
    };
    exchange.await.unwrap_or_else(|cause| error(502, "BadGateway", &format!("{cause:#}")))
}

/// Creates or deletes a container, under an account SAS.
pub(super) async fn mirror(method: &str, account: &str, container: &str) -> Result<(), Answer> {
    let expiry = "2999-01-01T00:00:00Z";
    let signature = hmac(&key(account), &[account, "cdw", "b", "c", "", expiry, "", "", "2019-12-12", ""].join("\n"));
    let signature = signature.map_err(|cause| error(500, "InternalServerError", &cause.to_string()))?;
    let signature = utf8_percent_encode(&signature, NON_ALPHANUMERIC);
    let target =
        format!("/{account}/{container}?restype=container&sv=2019-12-12&ss=b&srt=c&sp=cdw&se={expiry}&sig={signature}");
    let answer = forward(&Call::new(method, &target, String::new()), &HeaderMap::new()).await;
    // It is there already, or gone already.
    if answer.status < 300 || [404, 409].contains(&answer.status) {
        Ok(())
    } else {
        Err(error(502, "BadGateway", &answer.body))
    }
}

/// A TLS suite's HMAC-SHA256 saves a dependency.
fn hmac(key: &str, text: &str) -> Result<String> {
    let (suite, key) = (TLS13_AES_128_GCM_SHA256.tls13().context("it is of TLS 1.3")?, BASE64_STANDARD.decode(key)?);
    Ok(BASE64_STANDARD.encode(suite.hkdf_provider.hmac_sign(&OkmBlock::new(&key), text.as_bytes())))
}

async fn server(account: &str) -> Result<Endpoint> {
    static RUNNING: Mutex<BTreeMap<String, Azurite>> = Mutex::new(BTreeMap::new());
    let account = account.to_owned();
    let find = move || {
        let mut running = RUNNING.lock();
        if !running.contains_key(&account) {
            let azurite = start_apart(start(&account))?;
            running.insert(account.clone(), azurite);
        }
        Ok(running[&account].endpoint.clone())
    };
    tokio::task::spawn_blocking(find).await?
}

async fn start(account: &str) -> Result<Azurite> {
    let ([node, script], home, port) = (Tools::azurite()?, Scratch::new()?, Port::reserve()?);
    let authority = Authority::new("azurite")?;
    let (certificate, mut command) = (authority.serving()?, home.command(node));
    command.arg(script).args(["--blobHost", "127.0.0.1", "--blobPort", &port.number().to_string()]);
    command.args([
        "--cert",
        &home.write("cert.pem", certificate.pem)?,
        "--key",
        &home.write("key.pem", certificate.key_pem)?,
    ]);
    command.args(["--inMemoryPersistence", "--disableTelemetry", "--silent"]);
    let process = Process::spawn(command.env("AZURITE_ACCOUNTS", format!("{account}:{}", key(account))))?;
    process.line_with("successfully listens").await?;
    Ok(Azurite { endpoint: Endpoint { port: port.number(), ca_pem: authority.pem() }, _running: (process, port, home) })
}

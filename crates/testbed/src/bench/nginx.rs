//! nginx as an upstream that costs next to nothing: fixed bodies, and fixed answers to the gateway's own calls.

use anyhow::Result;
use serde_json::json;

use super::peers::{self, CIPHER, Peers};
use crate::process::Scratch;
use crate::{Authority, Endpoint, Port, Process, User};

pub(super) const SMALL: &str = "/api/v1/namespaces/bench/configmaps/small";
pub(super) const LARGE: &str = "/api/v1/namespaces/bench/configmaps";

pub(super) struct Nginx {
    pub(super) endpoint: Endpoint,
    pub(super) ca: Authority,
    _process: Process,
    _port: Port,
    _folder: Scratch,
}

impl Nginx {
    pub(super) async fn start() -> Result<Self> {
        let (folder, port, ca) = (Scratch::new()?, Port::reserve()?, Authority::new("nginx-ca")?);
        let serving = ca.serving()?;
        folder.write("serving.pem", serving.pem + &serving.key_pem)?;
        let small = folder.write("small", "x".repeat(1 << 10))?;
        let large = folder.write("large", "x".repeat(1 << 20))?;
        let (address, answers) = (port.address(), answers());
        // With no master there is one process to stop. The temporary paths default to folders that only root may write.
        let config = format!(
            "daemon off;
            master_process off;
            pid nginx.pid;
            error_log stderr;
            events {{}}
            http {{
              access_log off;
              client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
              uwsgi_temp_path tmp; scgi_temp_path tmp;
              default_type application/json;
              open_file_cache max=8;
              keepalive_requests 1000000000;
              http2_max_concurrent_streams 250;
              server {{
                listen {address} ssl http2;
                ssl_certificate serving.pem;
                ssl_certificate_key serving.pem;
                ssl_protocols TLSv1.3;
                ssl_conf_command Ciphersuites {CIPHER};
                location = {SMALL} {{ alias \"{small}\"; }}
                location = {LARGE} {{ alias \"{large}\"; }}
                {answers}
              }}
            }}"
        );
        let config = folder.write("nginx.conf", config)?;
        let mut command = Peers::find()?.nginx(&folder);
        let mut process = Process::spawn(command.args(["-e", "stderr", "-c", &config, "-p"]).arg(folder.path()))?;
        let endpoint = Endpoint { port: port.number(), ca_pem: ca.pem() };
        peers::await_listening(&mut process, &endpoint).await?;
        Ok(Self { endpoint, ca, _process: process, _port: port, _folder: folder })
    }
}

/// Every token is the same service account's, and everything is allowed.
fn answers() -> String {
    let user = User::named("system:serviceaccount:bench:load").in_group("system:serviceaccounts");
    let user = user.in_group("system:serviceaccounts:bench").in_group("system:authenticated").to_json();
    let reviews = [
        ("authentication", "TokenReview", json!({"authenticated": true, "user": user})),
        ("authentication", "SelfSubjectReview", json!({"userInfo": user})),
        ("authorization", "SelfSubjectAccessReview", json!({"allowed": true})),
    ];
    let reviews = reviews.map(|(group, kind, status)| {
        let version = format!("{group}.k8s.io/v1");
        let body = json!({"apiVersion": version, "kind": kind, "metadata": {}, "spec": {}, "status": status});
        format!("location = /apis/{version}/{}s {{ return 201 '{body}'; }}\n", kind.to_lowercase())
    });
    let missing = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404});
    format!("{}location = /readyz {{ return 200 ok; }}\nlocation / {{ return 404 '{missing}'; }}", reviews.concat())
}

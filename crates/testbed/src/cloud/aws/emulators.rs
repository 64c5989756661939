//! Starts moto and ministack, and passes calls on to them.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use http::HeaderMap;
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;

use super::{Aws, Boto};
use crate::body;
use crate::client::exchange_once;
use crate::cloud::{Answer, Call, start_apart};
use crate::endpoint::{Port, loopback};
use crate::process::{Process, Scratch};
use crate::tools::Tools;
use crate::wait::eventually;

struct Emulator {
    port: Port,
    _process: Process,
    _home: Scratch,
}

/// A bare moto server, with nothing of ours in front.
pub struct Moto(Emulator);

impl Moto {
    pub async fn start() -> Result<Self> {
        let program = spawn_blocking(Tools::moto).await??.join("moto_server");
        let listen = |command: &mut Command, port: u16, _: &Path| {
            command.args(["-H", "127.0.0.1", "-p", &port.to_string()]);
        };
        Emulator::start(&program, listen).await.map(Self)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.0.port.address())
    }

    pub fn boto(&self, region: &str) -> Boto {
        Boto::at(self.0.port.number(), region)
    }

    /// From now on it checks each call's signature, and its signer's policies.
    pub async fn enforce_access(&self) -> Result<()> {
        let request = http::Request::post("/moto-api/reset-auth").header("host", self.0.port.address().to_string());
        let request = request.header("content-type", "text/plain").body(body::whole("0"))?;
        let socket = TcpStream::connect(self.0.port.address()).await?;
        exchange_once(socket, request).await?.finish().await?.success().map(drop)
    }
}

impl Emulator {
    async fn start(program: &Path, set_up: impl FnOnce(&mut Command, u16, &Path)) -> Result<Self> {
        let (port, _home) = (Port::reserve()?, Scratch::new()?);
        let mut command = _home.command(program);
        set_up(
            command.env("AWS_EC2_METADATA_DISABLED", "true").env("TMPDIR", _home.path()),
            port.number(),
            _home.path(),
        );
        let mut _process = Process::spawn(&mut command)?;
        let listens = eventually("an emulator to listen", async || Ok(TcpStream::connect(port.address()).await?)).await;
        _process.ensure_running().and(listens).map(|_| Self { port, _process, _home })
    }

    async fn ministack() -> Result<Self> {
        let set_up = |command: &mut Command, port: u16, home: &Path| {
            command.envs([("BIND_HOST", "127.0.0.1"), ("IOT_MTLS_ENABLED", "0"), ("SFTP_ENABLED", "0")]);
            command.env("GATEWAY_PORT", port.to_string()).env("MINISTACK_ACCOUNT_ID", Aws::ACCOUNT_ID);
            // With Docker it would start real databases.
            command.env("DOCKER_HOST", format!("unix://{}", home.join("no-docker").display()));
        };
        Self::start(&Tools::ministack()?, set_up).await
    }
}

/// Of the shared emulator that has this service. moto never finishes deleting a replication group.
pub(super) async fn port_of(service: &str) -> Result<u16> {
    static MOTO: LazyLock<Result<Emulator>> = LazyLock::new(|| start_apart(async { Ok(Moto::start().await?.0) }));
    static MINISTACK: LazyLock<Result<Emulator>> = LazyLock::new(|| start_apart(Emulator::ministack()));
    let shared = if matches!(service, "rds" | "elasticache") { &MINISTACK } else { &MOTO };
    let port = || shared.as_ref().map(|it| it.port.number()).map_err(|error| anyhow!("no emulator: {error:#}"));
    spawn_blocking(port).await?
}

pub(super) async fn forward(service: &str, call: &Call, headers: &HeaderMap) -> Result<Answer> {
    let mut request = http::Request::builder().method(call.method.as_str()).uri(&call.target);
    for (name, value) in headers {
        request = request.header(name, value);
    }
    let socket = TcpStream::connect(loopback(port_of(service).await?)).await?;
    let reply = exchange_once(socket, request.body(body::whole(call.body.clone()))?).await?.finish().await?;
    let kept = ["content-type", "x-amzn-errortype"].into_iter().filter_map(|name| Some((name, reply.header(name)?)));
    Ok(kept.fold(Answer::text(reply.status, &reply.text()), |answer, (name, value)| answer.header(name, value)))
}

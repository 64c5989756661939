//! HTTP/1.1 written out by hand, for what a client library would tidy up or hide.

use anyhow::{Context, Result, ensure};
use http::{HeaderMap, HeaderName};
use sluice_testbed::{Credential, Gateway, Head, Protocol, in_time};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

pub(crate) const SPDY: [&str; 2] = ["Connection: Upgrade", "Upgrade: SPDY/3.1"];
pub(crate) const WEBSOCKET: [&str; 4] = [
    "Connection: Upgrade",
    "Upgrade: websocket",
    "Sec-WebSocket-Version: 13",
    "Sec-WebSocket-Key: c2l4dGVlbiBieXRlIGtleQ==",
];

pub(crate) type Wire = BufReader<TlsStream<TcpStream>>;

/// Connects and sends a GET with these header lines.
pub(crate) async fn get(gateway: &Gateway, caller: &Credential, target: &str, lines: &[&str]) -> Result<Wire> {
    let mut head = format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n");
    if let Credential::Token(token) = caller {
        head += &format!("Authorization: Bearer {token}\r\n");
    }
    head.extend(lines.iter().chain(&[""]).map(|line| format!("{line}\r\n")));
    let mut wire = BufReader::new(gateway.client(caller).over(Protocol::Http1).connect().await?);
    write(&mut wire, &head).await?;
    Ok(wire)
}

/// Reads a reply up to its blank line.
pub(crate) async fn head(wire: &mut Wire) -> Result<Head> {
    let mut lines = wire.lines();
    let mut next = async || in_time("a reply", lines.next_line()).await??.context("the connection closed");
    let status = next().await?.split(' ').nth(1).context("no status")?.parse()?;
    let mut headers = HeaderMap::new();
    while let Some((name, value)) = next().await?.split_once(':') {
        headers.append(HeaderName::try_from(name)?, value.trim().parse()?);
    }
    Ok(Head { status, headers })
}

pub(crate) async fn write(socket: &mut (impl AsyncWrite + Unpin), text: &str) -> Result<()> {
    socket.write_all(text.as_bytes()).await?;
    Ok(socket.flush().await?)
}

pub(crate) async fn expect(socket: &mut (impl AsyncRead + Unpin), text: &str) -> Result<()> {
    let mut read = vec![0; text.len()];
    in_time(text, socket.read_exact(&mut read)).await?.with_context(|| format!("expected {text:?}"))?;
    ensure!(read == text.as_bytes(), "expected {text:?}, read {}", read.escape_ascii());
    Ok(())
}

/// Reads until the peer has closed its direction in good order.
pub(crate) async fn rest(socket: &mut (impl AsyncRead + Unpin)) -> Result<String> {
    let mut read = String::new();
    in_time("the peer to close", socket.read_to_string(&mut read)).await??;
    Ok(read)
}

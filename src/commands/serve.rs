//! `sluice serve`: builds the gateway from its settings and runs it until it is told to stop.

mod kubeconfig;
mod serving_certificate;

use std::io::Write as _;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use arc_swap::ArcSwap;
use rustls::sign::CertifiedKey;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use self::serving_certificate::ServingCertificate;
use crate::access_log::AccessLog;
use crate::admission::Rules;
use crate::classify::Classifier;
use crate::cluster::{self, CallError};
use crate::downstream::{self, Door, Worker};
use crate::gateway::{self, Gateway};
use crate::identity::{Identity, Trust};
use crate::metrics::Metrics;
use crate::queue::Queues;
use crate::refusal::Refusal;
use crate::reload::{self, Fingerprint};
use crate::settings::{FlowControl, Settings};
use crate::streams::Streams;
use crate::tls::{self, Verifier};
use crate::upstream::{Credential, Credentials, ProxyCertificate, Upstream};
use crate::{admin, logging, webhook};

const MAX_WEBHOOK_CONNECTIONS: u32 = 4096;
const MAX_DEFAULT_THREADS: usize = 8;
/// How long start-up waits for the API server before it serves without knowing it.
const FIRST_CONTACT: Duration = Duration::from_secs(3);
const TRUST_PERIOD: Duration = Duration::from_secs(30);

pub(crate) fn run(settings: Settings) -> anyhow::Result<ExitCode> {
    let _flush = logging::init(settings.log_format, settings.log_level);
    // A shell's usual 1,024 descriptors would be a few hundred clients.
    let open_files = rlimit::increase_nofile_limit(u64::MAX).context("raising the limit on open files")?;
    // An HTTP/1.1 client may need a second descriptor upstream.
    let max_connections = settings.max_connections.min((open_files / 2).try_into().unwrap_or(u32::MAX));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(settings, max_connections));
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}

async fn serve(settings: Settings, max_connections: u32) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangups = signal(SignalKind::hangup())?;
    let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_DEFAULT_THREADS));
    let threads = settings.threads.map_or_else(cores, |threads| threads.get().into());

    let files = Fingerprint::of(&settings);
    let (gateway, client) = build(&settings, threads).await?;
    let certificate = ServingCertificate::load(&settings)?;
    let listener = bind(settings.listen).with_context(|| format!("--listen {}", settings.listen))?;
    let admin = bind(settings.admin_listen).with_context(|| format!("--admin-listen {}", settings.admin_listen))?;
    let (listen, admin_listen) = (listener.local_addr()?, admin.local_addr()?);
    refuse_own_address(&gateway.upstream, listen).await?;

    let kubectl = certificate.kubectl_line(listen, settings.kubeconfig.as_deref());
    let workers = (1..=threads).map(Worker::start).collect::<anyhow::Result<_>>()?;
    let webhook_listen = start_webhook(gateway, &settings, certificate.pair.clone(), client.clone())?;
    let turned_away = gateway.metrics.rejected_connections.clone();
    let door = Door::new(listener, tls::gateway_config(certificate.pair)?, max_connections, turned_away);
    tokio::spawn(downstream::accept(gateway, door, workers));
    let met =
        timeout(FIRST_CONTACT, meet_cluster(gateway, &client)).await.unwrap_or_else(|_| Err(anyhow!("no answer yet")));
    if met.as_ref().is_err_and(leads_back) {
        bail!(Refusal::Loop);
    }
    tokio::spawn(gateway.queues.keep_time());
    tokio::spawn(follow_cluster(gateway, client, met));
    tokio::spawn(reload::follow(gateway, settings, files, hangups));

    let upstream: Vec<String> = gateway.upstream.addresses().map(ToString::to_string).collect();
    tracing::info!(%listen, admin = %admin_listen, webhook = webhook_listen.map(|address| address.to_string()), upstream = upstream.join(","), "listening");
    // Nobody may be reading.
    let _ = writeln!(std::io::stdout(), "{kubectl}");
    tokio::select! {
        ended = admin::serve(gateway, admin) => ended.context("--admin-listen"),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

async fn build(settings: &Settings, threads: usize) -> anyhow::Result<(&'static Gateway, kube::Client)> {
    let policy =
        reload::load_policy(settings).map_err(|errors| anyhow!("--policy is not valid:\n{}", errors.join("\n")))?;
    let authorities = Verifier::load("--client-ca-file", settings.client_ca_file.as_deref())?;
    let proxy = settings.proxy_client_cert_file.as_deref().zip(settings.proxy_client_key_file.as_deref());
    let proxy = proxy.map(|(cert, key)| ProxyCertificate::load(cert, key)).transpose()?;

    let metrics = Metrics::new();
    let (config, source) = kubeconfig::load(settings.kubeconfig.as_deref()).await?;
    let credentials = Credentials::new(&config, proxy).with_context(|| source.clone())?;
    let addresses = match settings.upstream.as_slice() {
        [] => vec![config.cluster_url.to_string().parse().with_context(|| format!("{source}: server"))?],
        given => given.to_vec(),
    };
    let upstream = Arc::new(Upstream::new(addresses, credentials, 1 + threads, metrics.upstream_connections.clone())?);
    let client = cluster::client(upstream.clone(), Credential::Own);
    let front_proxy =
        upstream.credentials.has_front_proxy().then(|| cluster::client(upstream.clone(), Credential::FrontProxy));

    let queues = Queues::new(settings.seats(), settings.request_timeout);
    queues.set_enforcing(settings.flow_control == FlowControl::Enforce);
    let gateway = Gateway {
        identity: Identity::new(client.clone(), Trust::new(client.clone(), front_proxy, authorities), &metrics),
        classifier: ArcSwap::from_pointee(Classifier::new(policy, &Rules::default(), &queues, &metrics)),
        streams: Streams::new(settings.max_streams, settings.max_streams_per_user, &metrics),
        reloads: tokio::sync::watch::Sender::new(()),
        break_glass_groups: settings.break_glass_group.clone(),
        unfinished_uploads: gateway::unfinished_uploads(),
        request_timeout: settings.request_timeout,
        access_log: AccessLog::new(settings.access_log),
        queues,
        upstream,
        metrics,
    };
    Ok((Box::leak(Box::new(gateway)), client))
}

fn start_webhook(
    gateway: &'static Gateway,
    settings: &Settings,
    pair: CertifiedKey,
    client: kube::Client,
) -> anyhow::Result<Option<SocketAddr>> {
    let Some(address) = settings.webhook_listen else { return Ok(None) };
    let clients = Verifier::load("--webhook-client-ca-file", settings.webhook_client_ca_file.as_deref())?;
    if clients.is_none() {
        tracing::warn!(
            "without --webhook-client-ca-file, anyone who can reach the webhook can spend any user's tokens"
        );
    }
    let listener = bind(address).with_context(|| format!("--webhook-listen {address}"))?;
    let (address, turned_away) = (listener.local_addr()?, gateway.metrics.rejected_connections.clone());
    let door = Door::new(listener, tls::webhook_config(pair, clients)?, MAX_WEBHOOK_CONNECTIONS, turned_away);
    tokio::spawn(webhook::serve(gateway, door, client));
    Ok(Some(address))
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // After a restart, every client of the cluster connects at once.
    socket.listen(4096)
}

/// The plain case. A way back through a balancer shows when our own call arrives with our `Via`.
async fn refuse_own_address(upstream: &Upstream, listen: SocketAddr) -> anyhow::Result<()> {
    for address in upstream.addresses() {
        let Ok(Ok(mut resolved)) = timeout(FIRST_CONTACT, tokio::net::lookup_host(address.host_and_port())).await
        else {
            continue;
        };
        // Only an address of this host can be bound.
        let is_local = |ip| std::net::UdpSocket::bind((ip, 0)).is_ok();
        let reaches = |ip| ip == listen.ip() || listen.ip().is_unspecified() && is_local(ip);
        if resolved.any(|target| target.port() == listen.port() && reaches(target.ip())) {
            bail!(
                "Sluice refuses to forward to itself: its upstream {address} is --listen {listen}; set --upstream or --kubeconfig"
            );
        }
    }
    Ok(())
}

fn leads_back(error: &anyhow::Error) -> bool {
    error.downcast_ref::<CallError>().is_some_and(|error| error.code() == Some(Refusal::Loop.code().as_u16()))
}

async fn meet_cluster(gateway: &Gateway, client: &kube::Client) -> anyhow::Result<()> {
    let impersonates = !gateway.upstream.credentials.has_front_proxy();
    let (trust, permissions) =
        tokio::join!(gateway.identity.trust.refresh(), cluster::warn_of_missing_permissions(client, impersonates));
    if let (Ok(()), Err(error)) = (&trust, permissions) {
        tracing::warn!(%error, "cannot check the gateway's permissions");
    }
    trust
}

/// Keeps what certificate callers depend on up to date, and tries sooner while it is not known.
async fn follow_cluster(gateway: &'static Gateway, client: kube::Client, mut last: anyhow::Result<()>) {
    let mut met = last.is_ok();
    let mut pause = Duration::ZERO;
    loop {
        pause = match &last {
            Ok(()) => TRUST_PERIOD,
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "callers with client certificates may not be served");
                if pause == TRUST_PERIOD { Duration::ZERO } else { pause * 2 }
                    .clamp(Duration::from_millis(250), TRUST_PERIOD / 6)
            }
        };
        sleep(pause).await;
        last = gateway.identity.trust.refresh().await;
        if last.is_ok() && !std::mem::replace(&mut met, true) {
            last = meet_cluster(gateway, &client).await;
        }
    }
}

//! The settings of `sluice-controller run`.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, ValueEnum};

#[derive(clap::Args, Clone)]
pub(crate) struct Settings {
    /// The API server, or a gateway before it, and the controller's credential [default: as kubectl, else the Pod's own]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// Where the Lease and the managed resources' Secrets are kept [default: the kubeconfig's, else the Pod's own]
    #[arg(long, value_name = "NAME")]
    pub(crate) namespace: Option<String>,
    /// Where metrics and probes are served, over plain HTTP
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9465")]
    pub(crate) admin_listen: SocketAddr,
    /// How often a settled resource is compared with its cloud
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub(crate) poll_interval: Duration,
    /// Calls a second to each cloud account for what is changing. Polls have half as many again, of their own
    #[arg(long, value_name = "N", default_value = "10")]
    pub(crate) cloud_rate: NonZeroU32,

    /// Work only while holding the Lease
    #[arg(long, value_name = "BOOL", default_value = "true", default_missing_value = "true", num_args = 0..=1, action = ArgAction::Set)]
    pub(crate) leader_elect: bool,
    /// How long others wait for a leader that has stopped renewing
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    pub(crate) leader_elect_lease_duration: Duration,
    /// How long a leader works on without a renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub(crate) leader_elect_renew_deadline: Duration,
    /// The pause between attempts to acquire or renew
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration)]
    pub(crate) leader_elect_retry_period: Duration,

    /// How log lines are written to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub(crate) log_level: tracing::Level,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let sensible = (Duration::from_millis(100)..=Duration::from_secs(86_400)).contains(&duration);
    sensible.then_some(duration).ok_or_else(|| "expected between 100ms and 24h".to_owned())
}

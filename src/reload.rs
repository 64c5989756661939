//! Follows the configuration and policy files while the gateway runs.
//!
//! Files are polled. That sees a rename, a ConfigMap's symlink swap and a network mount alike, which change
//! notifications do not.

use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sluice_flowcontrol::Policy;
use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;

use crate::classify::Classifier;
use crate::gateway::Gateway;
use crate::policy_files;
use crate::settings::{FlowControl, Settings};

const POLL: Duration = Duration::from_millis(250);
/// More than this many problems of one load would only bury the log.
const MAX_LOGGED: usize = 100;

/// Changes whenever a watched file does.
#[derive(Clone, PartialEq)]
pub(crate) struct Fingerprint(Vec<(PathBuf, Option<[i64; 4]>)>);

impl Fingerprint {
    pub(crate) fn of(settings: &Settings) -> Self {
        let files = settings.config.iter().cloned().chain(policy_files::files(&settings.policy));
        let stamp = |file: std::fs::Metadata| [file.ino() as i64, file.len() as i64, file.ctime(), file.ctime_nsec()];
        Self(files.map(|path| (path.clone(), path.metadata().ok().map(stamp))).collect())
    }
}

/// Logs the warnings, and returns the errors as lines.
pub(crate) fn load_policy(settings: &Settings) -> Result<Policy, Vec<String>> {
    let loaded = policy_files::load(&settings.policy, !settings.no_default_policy);
    for warning in loaded.warnings.iter().take(MAX_LOGGED) {
        tracing::warn!(problem = warning.to_string(), "policy warning");
    }
    loaded.policy.ok_or_else(|| loaded.errors.iter().map(ToString::to_string).collect())
}

/// `loaded` was taken before the files were read for `settings`.
pub(crate) async fn follow(
    gateway: &'static Gateway,
    mut settings: Settings,
    mut loaded: Fingerprint,
    mut hangups: Signal,
) {
    let mut previous = loaded.clone();
    loop {
        let asked = tokio::time::timeout(POLL, hangups.recv()).await.is_ok();
        let step = move || {
            let current = Fingerprint::of(&settings);
            // A file that is being written could be valid at half its length, so it first has to hold still.
            if asked || current != loaded && current == previous {
                reload(gateway, &mut settings);
                loaded = current.clone();
            }
            (settings, loaded, current)
        };
        (settings, loaded, previous) = spawn_blocking(step).await.expect("reloading does not panic");
    }
}

fn reload(gateway: &Gateway, settings: &mut Settings) {
    if settings.config.is_some() {
        let result = Settings::load().map(|new| apply(gateway, settings, new));
        gateway.metrics.config.record(result.is_ok());
        if let Err(error) = result {
            tracing::error!(error = format!("{error:#}"), "configuration rejected, keeping the last good one");
        }
    }
    match load_policy(settings) {
        Ok(policy) => {
            let (schemas, levels) = (policy.schemas().len(), policy.levels().len());
            let rules = policy.rules().len();
            let classifier =
                Classifier::new(policy, &gateway.classifier.load().rules, &gateway.queues, &gateway.metrics);
            gateway.classifier.store(Arc::new(classifier));
            gateway.metrics.policy.record(true);
            tracing::info!(schemas, levels, rules, "policy loaded");
        }
        Err(errors) => {
            gateway.metrics.policy.record(false);
            let problems = errors[..errors.len().min(MAX_LOGGED)].join("; ");
            tracing::error!(errors = errors.len(), problems, "policy rejected, keeping the last good one");
        }
    }
    gateway.reloads.send_replace(());
}

fn apply(gateway: &Gateway, settings: &mut Settings, new: Settings) {
    if new.flow_control != settings.flow_control {
        gateway.queues.set_enforcing(new.flow_control == FlowControl::Enforce);
        tracing::info!(mode = ?new.flow_control, "flow control changed");
    }
    settings.flow_control = new.flow_control;
    settings.policy.clone_from(&new.policy);
    settings.no_default_policy = new.no_default_policy;
    if *settings != new {
        tracing::warn!("only flowControl, policy and noDefaultPolicy are reloaded; the other changes need a restart");
    }
}

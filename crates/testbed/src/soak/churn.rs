//! What changes under the load: the gateway's files, and the servers behind it.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, sleep_until};

use super::stage::{Stage, configuration, policy};
use crate::{ApiServer, Certificate, Pki};

const BETWEEN_RELOADS: Duration = Duration::from_secs(1);
const BETWEEN_UPSETS: Duration = Duration::from_secs(10);
const OUT_OF_THE_LIST: Duration = Duration::from_secs(3);

pub(super) async fn reload_files(stage: &Stage, pki: &Pki, end: Instant) -> Result<()> {
    let (gateway, mut edition) = (&stage.gateway, 0);
    while Instant::now() < end {
        edition += 1;
        gateway.replace("policy.yaml", policy(edition))?;
        let replace_pair = |name, pair: Certificate| {
            gateway.replace(&format!("{name}.crt"), pair.pem)?;
            gateway.replace(&format!("{name}.key"), pair.key_pem)
        };
        match edition % 6 {
            0 => replace_pair("tls", pki.ca.serving()?)?,
            2 => replace_pair("proxy", pki.front_proxy_client()?)?,
            4 => {
                let own = &stage.own[edition / 6 % 2];
                gateway.replace("kubeconfig", stage.upstreams[0].kubeconfig(own).to_string())?;
            }
            _ => {}
        }
        sleep(BETWEEN_RELOADS).await;
    }
    Ok(())
}

/// Kills one server and starts it again, takes the other out of the list and puts it back, and then swaps their roles.
/// Returns how many restarts there were.
pub(super) async fn upset_servers(stage: &Stage, servers: [&mut ApiServer; 2], end: Instant) -> Result<usize> {
    let mut restarts = 0;
    for step in 0_usize.. {
        sleep_until(end.min(Instant::now() + BETWEEN_UPSETS)).await;
        if Instant::now() >= end {
            break;
        }
        let chosen = step / 2 % 2;
        if step.is_multiple_of(2) {
            servers[chosen].restart().await?;
            restarts += 1;
        } else {
            stage.gateway.replace("sluice.yaml", configuration(&stage.upstreams[chosen..=chosen]))?;
            stage.ready_servers_reach(1).await?;
            sleep(OUT_OF_THE_LIST).await;
            stage.gateway.replace("sluice.yaml", configuration(&stage.upstreams))?;
        }
        stage.ready_servers_reach(2).await?;
    }
    Ok(restarts)
}

//! What the gateway shows its clients, and whom it believes, follows the files.

use anyhow::Result;
use sluice_testbed::{
    Authority, Certificate, Client, Credential, Endpoint, Protocol, Upstream, User, becomes, eventually,
};

use crate::mount::{Delivery, Mount};
use crate::support::{POD, Rig, WATCH, launch_before};
use crate::webhook::{LISTEN, review};

pub(crate) const SERVING_FLAGS: [&str; 2] = ["--tls-cert-file=mount/tls.crt", "--tls-private-key-file=mount/tls.key"];
pub(crate) const SUCCESSFUL: &str = "sluice_credentials_last_reload_successful";
pub(crate) const REJECTED: &str = "credentials rejected, keeping the last good ones";

async fn serving_rig(authority: &Authority, delivery: Delivery) -> Result<(Rig, Mount)> {
    let upstream = Upstream::start().await?;
    let launch = launch_before(&upstream)?.file("ca.crt", authority.pem())?.signed_by("ca.crt");
    let mount = Mount::new(&launch, delivery)?;
    mount.put_pair("tls", &authority.serving()?)?;
    Ok((Rig { gateway: launch.args(SERVING_FLAGS).args(LISTEN).start().await?, upstream }, mount))
}

/// With `flag` naming a file of the mount that holds `authority`.
async fn trusting_rig(flag: &str, authority: &Authority, delivery: Delivery) -> Result<(Rig, Mount)> {
    let upstream = Upstream::start().await?;
    let launch = launch_before(&upstream)?.args([flag, "mount/ca.crt"]).args(LISTEN);
    let mount = Mount::new(&launch, delivery)?;
    mount.put("ca.crt", &authority.pem())?;
    Ok((Rig { gateway: launch.start().await?, upstream }, mount))
}

/// Shakes hands as a new client that trusts only `authority`.
async fn is_signed_by(server: &Endpoint, authority: &Authority) -> Result<()> {
    let server = Endpoint { ca_pem: authority.pem(), ..server.clone() };
    server.client(&Credential::Anonymous).over(Protocol::Http1).connect().await.map(drop)
}

fn authorities() -> Result<[Authority; 2]> {
    Ok([Authority::new("old")?, Authority::new("new")?])
}

#[tokio::test]
async fn the_serving_certificate_changes_on_every_port_and_open_connections_stay() -> Result<()> {
    for delivery in Delivery::BOTH {
        let [old, new] = authorities()?;
        let (rig, mount) = serving_rig(&old, delivery).await?;
        let (mut watch, events) = rig.stream(rig.alice().get(WATCH)).await?;

        mount.put_pair("tls", &new.serving()?)?;
        for server in [rig.gateway.listener("listen")?, rig.gateway.listener("webhook")?] {
            eventually("the new certificate to be served", async || is_signed_by(&server, &new).await).await?;
            assert!(is_signed_by(&server, &old).await.is_err());
        }
        rig.gateway.log_where("credentials loaded", |entry| entry["what"].is_string()).await?;
        events.send("still here").await?;
        watch.expect("still here").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_mismatched_or_broken_serving_pair_leaves_the_last_good_one() -> Result<()> {
    let [old, new] = authorities()?;
    let (rig, mount) = serving_rig(&old, Delivery::Swap).await?;
    let (kept, next) = (old.serving()?, new.serving()?);
    for pem in [&*next.pem, "not PEM", ""] {
        mount.put_pair("tls", &Certificate { pem: pem.to_owned(), ..kept.clone() })?;
        rig.gauge_reaches(SUCCESSFUL, 0).await?;
        is_signed_by(&rig.gateway.endpoint, &old).await?;
        mount.put_pair("tls", &kept)?;
        rig.gauge_reaches(SUCCESSFUL, 1).await?;
    }
    assert_eq!(rig.gateway.log_where(REJECTED, |_| true).await?["level"], "ERROR");
    assert!(rig.gateway.metrics().await?.sum("sluice_credentials_reloads_total", &[("result", "failure")]) >= 3.0);

    // The halves of a good pair may come one after the other.
    mount.put("tls.crt", &next.pem)?;
    rig.gauge_reaches(SUCCESSFUL, 0).await?;
    mount.put("tls.key", &next.key_pem)?;
    eventually("the new certificate to be served", async || is_signed_by(&rig.gateway.endpoint, &new).await).await?;
    assert!(!rig.gateway.process.stderr().contains("PRIVATE KEY"));
    Ok(())
}

#[tokio::test]
async fn sighup_leaves_unchanged_credentials_and_their_connections_alone() -> Result<()> {
    let (mut rig, _mount) = serving_rig(&Authority::new("ours")?, Delivery::Rename).await?;
    let alice = rig.by_token(&User::named("alice"));
    alice.get(POD).send().await?.success()?;
    let before = rig.upstream.last(POD)?.connection;
    for reloads in 1..=3 {
        rig.gateway.process.signal("HUP")?;
        rig.gateway.metric_reaches("sluice_policy_reloads_total", &[("result", "success")], reloads).await?;
    }
    alice.get(POD).send().await?.success()?;
    assert_eq!(rig.upstream.last(POD)?.connection, before);
    assert_eq!(rig.gateway.metrics().await?.sum("sluice_credentials_reloads_total", &[]), 0.0);
    Ok(())
}

#[tokio::test]
async fn a_new_client_or_request_header_ca_also_counts_on_open_connections() -> Result<()> {
    for (flag, name) in [("--client-ca-file", "carol"), ("--requestheader-client-ca-file", "front-proxy-client")] {
        for delivery in Delivery::BOTH {
            let [old, new] = authorities()?;
            let (rig, mount) = trusting_rig(flag, &old, delivery).await?;
            let caller = |authority: &Authority| {
                anyhow::Ok(rig.gateway.client(&Credential::Certificate(authority.client(&User::named(name))?)))
            };
            let (of_old, of_new) = (caller(&old)?, caller(&new)?);
            let status = async |caller: &Client| {
                anyhow::Ok(caller.get(POD).header("x-remote-user", "carol").send().await?.status)
            };
            let statuses = async || Ok([status(&of_old).await?, status(&of_new).await?]);
            becomes(flag, [200, 401], statuses).await?;

            mount.put("ca.crt", "not PEM")?;
            rig.gauge_reaches(SUCCESSFUL, 0).await?;
            assert_eq!(statuses().await?, [200, 401]);
            mount.put("ca.crt", &(old.pem() + &new.pem()))?;
            becomes(flag, [200, 200], statuses).await?;
            mount.put("ca.crt", &new.pem())?;
            becomes(flag, [401, 200], statuses).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_new_webhook_client_ca_replaces_the_old() -> Result<()> {
    for delivery in Delivery::BOTH {
        let [old, new] = authorities()?;
        let (rig, mount) = trusting_rig("--webhook-client-ca-file", &old, delivery).await?;
        let webhook = rig.gateway.listener("webhook")?;
        let is_served = async |authority: &Authority| {
            let caller = webhook.client(&Credential::Certificate(authority.client(&User::named("kube-apiserver"))?));
            let request = caller.over(Protocol::Http1).post("/admit").json(&review("alice", "", "pods"));
            anyhow::Ok(request.send().await.is_ok())
        };
        let served = async || Ok([is_served(&old).await?, is_served(&new).await?]);
        assert_eq!(served().await?, [true, false]);
        mount.put("ca.crt", &new.pem())?;
        becomes("who is served", [false, true], served).await?;
    }
    Ok(())
}

//! A gateway before several stand-ins, each behind a link that a test can break.

use anyhow::{Context, Result};
use futures_util::future::select_all;
use serde_json::{Value, json};
use sluice_testbed::upstream::Call;
use sluice_testbed::{Client, Gateway, Link, Pending, Request, Upstream, User, becomes};

use crate::support::{PODS, launch_before};

pub(crate) const UPSTREAMS: &str = "sluice_upstreams";
pub(crate) const EJECTIONS: &str = "sluice_upstream_ejections_total";
pub(crate) const RETRIES: &str = "sluice_upstream_retries_total";

pub(crate) struct Fleet {
    pub(crate) gateway: Gateway,
    pub(crate) servers: [Upstream; 2],
    pub(crate) links: [Link; 2],
    /// One connection. Her token has been reviewed, and she is exempt, so that any number of her requests run at once.
    pub(crate) admin: Client,
}

/// A request that a server sits on.
pub(crate) struct Held {
    pub(crate) server: usize,
    pub(crate) pending: Pending,
    pub(crate) call: Call,
}

impl Fleet {
    pub(crate) async fn start() -> Result<Self> {
        Self::listing(&[0, 1]).await
    }

    /// Only the `listed` servers are in the gateway's configuration. Returns once it takes them for ready.
    pub(crate) async fn listing(listed: &[usize]) -> Result<Self> {
        let first = Upstream::start().await?;
        let servers = [first.sibling().await?, first];
        let links = [Link::to(&servers[0].endpoint).await?, Link::to(&servers[1].endpoint).await?];
        let launch = launch_before(&servers[0])?.file("sluice.yaml", configuration(&links, listed))?;
        let gateway = launch.args(["--config", "sluice.yaml"]).start().await?;
        let admin = gateway.client(&servers[0].token(&User::named("admin").in_group("system:masters")));
        let fleet = Self { gateway, servers, links, admin };
        for &server in listed {
            fleet.state_becomes(server, "ready").await?;
        }
        fleet.admin.get("/version").send().await?.success()?;
        Ok(fleet)
    }

    pub(crate) fn list(&self, listed: &[usize]) -> Result<()> {
        self.gateway.replace("sluice.yaml", configuration(&self.links, listed))
    }

    /// Waits for a field of the server's row in `/debug/upstreams`.
    pub(crate) async fn shows(&self, server: usize, field: &str, expected: Value) -> Result<()> {
        let address = self.links[server].endpoint.address().to_string();
        becomes(&format!("{field} of server {server}"), expected, async || {
            let rows = self.gateway.admin("/debug/upstreams").await?.success()?.json()?;
            let row = rows.as_array().context("not a list")?.iter().find(|row| row["address"] == address);
            Ok(row.map_or(Value::Null, |row| row[field].clone()))
        })
        .await
    }

    pub(crate) async fn state_becomes(&self, server: usize, state: &str) -> Result<()> {
        self.shows(server, "state", json!(state)).await
    }

    /// Returns once the gateway has noticed.
    pub(crate) async fn set_ready(&self, server: usize, ready: bool) -> Result<()> {
        self.servers[server].set_ready(ready);
        self.state_becomes(server, if ready { "ready" } else { "unready" }).await
    }

    /// Sends a request for something in [`PODS`], and returns it as it arrives at whichever server.
    pub(crate) async fn hold(&self, request: Request) -> Result<Held> {
        let mut calls = self.servers.each_ref().map(|server| server.intercept(PODS));
        let pending = request.start();
        let (call, server, _) = select_all(calls.iter_mut().map(|calls| Box::pin(calls.next()))).await;
        Ok(Held { server, pending, call: call? })
    }

    pub(crate) async fn hold_many(&self, count: usize, target: &str) -> Result<Vec<Held>> {
        let mut held = Vec::new();
        for _ in 0..count {
            held.push(self.hold(self.admin.get(target)).await?);
        }
        Ok(held)
    }

    /// How many requests whose target starts with `prefix` each server has had.
    pub(crate) fn seen(&self, prefix: &str) -> [usize; 2] {
        self.servers.each_ref().map(|server| server.seen(prefix).len())
    }

    pub(crate) async fn metric(&self, name: &str) -> Result<f64> {
        Ok(self.gateway.metrics().await?.sum(name, &[]))
    }
}

/// How many of these each server has.
pub(crate) fn shares(held: &[Held]) -> [usize; 2] {
    [0, 1].map(|server| held.iter().filter(|held| held.server == server).count())
}

fn configuration(links: &[Link], listed: &[usize]) -> String {
    json!({"upstream": listed.iter().map(|&server| links[server].endpoint.url()).collect::<Vec<_>>()}).to_string()
}

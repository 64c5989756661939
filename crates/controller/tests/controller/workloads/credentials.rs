//! The kubeconfig that a cluster's owner gets, and that its Workloads are applied with.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use sluice_testbed::{Cluster, Credential, OidcIssuer, User, eventually};

use super::{Far, Tenant, config_map, core};
use crate::support::kinds::{GKE, SECRET};
use crate::support::{Object, Scene, user_of};

const OWNER: &str = "system:serviceaccount:sluice-system:sluice-owner";

async fn kubeconfig(secret: &Object) -> Result<Value> {
    Ok(serde_json::from_str(secret.data().await?.get("kubeconfig").context("no kubeconfig")?)?)
}

async fn whoami(server: &Cluster, secret: &Object) -> Result<String> {
    user_of(&server.endpoint, &kubeconfig(secret).await?).await
}

/// The cluster is its own, since it revokes the token. It takes an issuer's tokens, which can be of any age.
#[tokio::test]
async fn a_token_that_stops_working_or_ages_is_replaced() -> Result<()> {
    let issuer = OidcIssuer::start().await?;
    let flags = Vec::from_iter(issuer.apiserver_flags.iter().map(String::as_str));
    let (scene, server) = tokio::try_join!(Scene::private(), Cluster::start_with(&flags))?;
    let (tenant, far) = (Tenant::on(scene, &[&server.endpoint]).await?, Far::of(&server));
    let controller = tenant.controller(&["--poll-interval=1h"]).await?;
    let claim = tenant.cluster("main").await?;
    let (copy, own) = (tenant.object(SECRET, "main"), tenant.own_secret(&tenant.resource_of(&claim, GKE).await?));
    let issued = kubeconfig(&copy).await?;
    assert_eq!(whoami(&server, &copy).await?, OWNER);
    assert_eq!(issued["users"][0]["user"].as_object().map(|user| user.len()), Some(1));
    assert_eq!(
        issued["clusters"],
        json!([{"name": "sluice", "cluster": server.endpoint.kubeconfig(&server.admin)["clusters"][0]["cluster"]}])
    );
    let workload = tenant.workload("shop", json!({})).await?;
    workload.settled().await?;

    // No poll is due, so the Workload's own 401 has to bring the new token. The server remembers the old one a while.
    far.delete(&core("sluice-system", "serviceaccounts/sluice-owner")).await?;
    eventually("the token to stop working", async || whoami(&server, &copy).await.err().context("it works")).await?;
    workload.patch(json!({"spec": {"manifests": [config_map("shop", json!({"a": "1"}))]}})).await?;
    far.shows(&core(&tenant.name, "configmaps/shop"), "/data/a", json!("1")).await?;
    assert_eq!(eventually("a new token", async || whoami(&server, &copy).await).await?, OWNER);

    let user = User::named("stand-in");
    server.permit("oidc:stand-in", &["*"], &["*"]).await?;
    let plant = async |minutes| {
        let Credential::Token(token) = issuer.aged_token(&user, minutes)? else { bail!("it is no token") };
        let client = server.endpoint.client(&Credential::Token(token.clone()));
        eventually("the issuer to be trusted", async || client.get("/api/v1/namespaces").send().await?.success())
            .await?;
        let mut planted = issued.clone();
        planted["users"][0]["user"]["token"] = token.into();
        own.patch(json!({"stringData": {"kubeconfig": format!("{planted:#}\n")}})).await
    };
    let looks = async || {
        Ok::<_, anyhow::Error>(
            controller.metrics().await?.sum("sluice_controller_cloud_calls_total", &[("step", "credentials")]),
        )
    };
    let before = looks().await?;
    plant(50).await?;
    eventually("a look at the young token", async || {
        ensure!(looks().await? > before && whoami(&server, &copy).await? == "oidc:stand-in", "there was none");
        Ok(())
    })
    .await?;
    assert_eq!(whoami(&server, &own).await?, "oidc:stand-in");
    plant(70).await?;
    sluice_testbed::becomes("the token's user", OWNER.to_owned(), async || whoami(&server, &copy).await).await
}

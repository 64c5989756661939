//! One scenario through the whole product: `make demo-cloud` tells it, and tests play it.
//!
//! Each step is told only after it has been checked, against the cloud and the clusters themselves.

mod cast;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use self::cast::{APPLICATION, Cast, DATABASE, PLATFORM, Wish};
use crate::cloud::Match;
use crate::installation::{GOOGLE_API, Installation};
use crate::{Cluster, Controller, becomes};

/// Long enough that everything is seen while it is being created or deleted.
const CLOUD_DELAY: Duration = Duration::from_secs(2);
const SECRETS: &str = "/api/v1/secrets";

pub struct Story {
    /// With its default settings.
    pub controller: Controller,
    pub site: Installation,
    cast: Cast,
    /// The API servers of the two clusters that the cloud will "create".
    servers: [Cluster; 2],
}

impl Story {
    pub async fn set(sluice: &Path, serve_flags: &[String]) -> Result<Self> {
        // Boxed here and below, since together they overflow a test's stack in a debug build.
        let (site, server) =
            (Installation::start(sluice, serve_flags).boxed_local(), || Cluster::start().boxed_local());
        let (site, first, second) = tokio::try_join!(site, server(), server())?;
        let servers = [first, second];
        servers.iter().for_each(|server| site.google.offer_cluster(&server.endpoint));
        site.google.set_delay(CLOUD_DELAY);
        Ok(Self {
            cast: Cast::gather(&site).boxed_local().await?,
            controller: site.controller(&[]).await?,
            site,
            servers,
        })
    }

    /// Prints each step with its time, and fails at the first that does not hold.
    pub async fn play(&self) -> Result<()> {
        let (secrets, narrator) = (names(&self.site.cluster, SECRETS).await?, Narrator(Instant::now()));
        self.ask(&narrator).boxed_local().await?;
        let server = self.receive(&narrator).boxed_local().await?;
        self.leave(&narrator, server).boxed_local().await?;
        becomes("the Secrets", secrets, async || names(&self.site.cluster, SECRETS).await).await?;
        narrator.say("Nothing is left: no cloud resource, no object that stood for one, and none of their Secrets.");
        Ok(())
    }

    async fn ask(&self, narrator: &Narrator) -> Result<()> {
        let Cast { private_cluster, shared_cluster, database, workload } = &self.cast;
        tokio::try_join!(private_cluster.make(), shared_cluster.make())?;
        narrator.say("The team in `platform` claims two clusters: `private`, and `shared`, which `default` may use.");
        tokio::try_join!(database.make(), workload.make())?;
        narrator.say("The team in `default` claims the MySQL database `blog-db`, and submits the Workload `blog`,");
        narrator.go_on("a Deployment and a Service that need the database and one of the platform's clusters.");

        let creates = || ["container.clusters.create", "sql.instances.insert"].map(Match::action);
        let counts = async || Ok(creates().map(|calls| self.site.google.front.count(calls)));
        becomes("the calls that create clusters and databases", [2, 1], counts).await?;
        narrator.say("The controller has asked the cloud for two GKE clusters and a Cloud SQL instance.");
        Ok(())
    }

    /// Returns the server on which the Workload has landed.
    async fn receive(&self, narrator: &Narrator) -> Result<&Cluster> {
        let Cast { private_cluster, shared_cluster, database, workload } = &self.cast;
        let (private, shared) = tokio::try_join!(self.server_of(private_cluster), self.server_of(shared_cluster))?;
        narrator.say("Both clusters are ready, and `platform` has a Secret with a kubeconfig for each.");

        let instance = self.cloud_name(database, "cloudsqlinstances").await?;
        let address = self.ensure_opens(&database.secret().await?, &instance)?;
        narrator.say(&format!("The database is ready at {address}. Its Secret has the password that Cloud SQL holds."));

        let placed = workload.granted().await?["status"]["cluster"].take();
        ensure!(placed == json!({"namespace": PLATFORM, "name": "shared"}), "the Workload is on {placed}");
        let (here, elsewhere) = (applied(shared).await?, applied(private).await?);
        ensure!(here == [APPLICATION, APPLICATION, DATABASE], "the shared cluster has {here:?}");
        ensure!(elsewhere.is_empty(), "the private cluster has {elsewhere:?}");
        let copy = shared.admin_client().read(&format!("/api/v1/namespaces/{APPLICATION}/secrets/{DATABASE}")).await?;
        self.ensure_opens(&copy, &instance).context("in the shared cluster")?;
        narrator.say("The Workload has landed on `shared`, with a copy of that Secret. `private` has none of it.");
        Ok(shared)
    }

    async fn leave(&self, narrator: &Narrator, server: &Cluster) -> Result<()> {
        let Installation { google, cluster, .. } = &self.site;
        self.cast.workload.withdraw().await?;
        becomes("the Workload's objects", vec![], async || applied(server).await).await?;
        narrator.say("The Workload is deleted, and its Deployment, Service and Secret have left the cluster.");

        let instances = google.sql().names();
        try_join_all(self.cast.claims().map(Wish::withdraw)).await?;
        narrator.say("The three claims are deleted. Their classes say that the cloud's resources go with them.");

        for plural in ["gkeclusters", "cloudsqlinstances"] {
            becomes(plural, vec![], async || names(cluster, &format!("{GOOGLE_API}/{plural}")).await).await?;
        }
        // With no wait, because an object must outlast what it stands for.
        let left = [google.gke().names(), google.sql().names()].concat();
        ensure!(left.is_empty(), "the cloud still has {left:?}");
        ensure!(google.final_backups() == instances, "the final backups are {:?}", google.final_backups());
        narrator.say("The cloud has deleted the clusters and the database, of which it keeps a final backup.");
        Ok(())
    }

    /// Waits for a claim, and returns what the cloud calls its resource.
    async fn cloud_name(&self, claim: &Wish, plural: &str) -> Result<String> {
        let claim = claim.granted().await?;
        let path = format!("{GOOGLE_API}/{plural}/{}", text(&claim["spec"]["resourceRef"]["name"])?);
        let resource = self.site.cluster.admin_client().read(&path).await?;
        Ok(text(&resource["metadata"]["annotations"]["sluice.dev/external-name"])?.to_owned())
    }

    /// Waits for a cluster's claim, whose Secret has to lead to the same server as the cloud's record does.
    async fn server_of(&self, claim: &Wish) -> Result<&Cluster> {
        let name = self.cloud_name(claim, "gkeclusters").await?;
        let record = self.site.google.gke().get(&name).with_context(|| format!("GKE has no {name}"))?;
        let server = self.servers.iter().find(|server| record["endpoint"] == server.endpoint.address().to_string());
        let server = server.with_context(|| format!("{name} has the endpoint {}", record["endpoint"]))?;
        let kubeconfig = entry(&claim.secret().await?, "kubeconfig")?;
        ensure!(kubeconfig.contains(&server.endpoint.url()), "the kubeconfig of {name} is for another server");
        Ok(server)
    }

    /// Fails unless `secret` has what it takes to log in to the instance. Returns the address.
    fn ensure_opens(&self, secret: &Value, instance: &str) -> Result<String> {
        let google = &self.site.google;
        let record = google.sql().get(instance).with_context(|| format!("Cloud SQL has no {instance}"))?;
        let (endpoint, port, user) = (entry(secret, "endpoint")?, entry(secret, "port")?, entry(secret, "username")?);
        let mut incoming = record["ipAddresses"].as_array().into_iter().flatten().filter(|it| it["type"] != "OUTGOING");
        ensure!(incoming.any(|it| it["ipAddress"] == endpoint), "{endpoint} is not in {}", record["ipAddresses"]);
        ensure!(user == "root" && port == "3306", "the Secret has the user {user} and the port {port}");
        ensure!(Some(entry(secret, "password")?) == google.root_password(instance), "the password is not the cloud's");
        Ok(format!("{endpoint}:{port}"))
    }
}

struct Narrator(Instant);

impl Narrator {
    fn say(&self, line: &str) {
        println!("{:5.1} s  {line}", self.0.elapsed().as_secs_f64());
    }

    fn go_on(&self, line: &str) {
        println!("{:9}{line}", "");
    }
}

/// The Deployments, Services and Secrets in the Workload's target namespace.
async fn applied(server: &Cluster) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for (api, plural) in [("apis/apps/v1", "deployments"), ("api/v1", "services"), ("api/v1", "secrets")] {
        all.extend(names(server, &format!("/{api}/namespaces/{APPLICATION}/{plural}")).await?);
    }
    Ok(all)
}

async fn names(server: &Cluster, collection: &str) -> Result<Vec<String>> {
    let list = server.admin_client().read(collection).await?;
    let items = list["items"].as_array().with_context(|| format!("{collection} is not a list"))?;
    items.iter().map(|item| Ok(text(&item["metadata"]["name"])?.to_owned())).collect()
}

fn entry(secret: &Value, key: &str) -> Result<String> {
    let encoded = secret["data"][key].as_str().with_context(|| format!("the Secret has no {key}"))?;
    Ok(String::from_utf8(BASE64_STANDARD.decode(encoded)?)?)
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is not a string"))
}

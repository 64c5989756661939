//! Two tenants get clusters and a database from the controller, run an application on them, and give them back.

use std::path::Path;

use anyhow::{Context, Result};
use sluice_testbed::Story;

pub(crate) async fn run(sluice: &Path, serve_flags: &[String]) -> Result<()> {
    println!("Starting three real Kubernetes API servers, Sluice, its controller and a stand-in Google Cloud...");
    let story = Story::set(sluice, serve_flags).await?;
    println!(
        "\nTenants and the controller reach the first server through Sluice. The cloud will hand out the other two as\n\
         its clusters, and takes a moment over each operation. An administrator has made a Provider for the cloud's\n\
         account, and the ResourceClasses `kubernetes` and `mysql`, which turn claims into GKE and Cloud SQL.\n"
    );
    story.play().await.with_context(|| format!("the controller logged:\n{}", story.controller.process.stderr()))
}

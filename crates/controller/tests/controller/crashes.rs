//! Kills the controller before and after each write that it makes. The writes are found by counting.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt as _;
use serde_json::json;
use sluice_testbed::cloud::{Call, Fault, Hold, Match};
use sluice_testbed::{Controller, Moment, Tap, eventually};

use crate::support::kinds::{CLOUD_SQL, GCP_PROVIDER, MYSQL};
use crate::support::lab::{Database, Lab};
use crate::support::list;

/// No poll comes to the rescue.
const FLAGS: &[&str] = &["--poll-interval=24h"];

#[derive(Clone, Copy, Debug)]
enum Api {
    Kubernetes,
    Cloud,
}

struct Run {
    controller: Controller,
    tap: Tap,
    lab: Lab,
    api: Api,
    moment: Moment,
}

impl Run {
    /// Has `step` done, with a kill at the write that has this number. Returns whether there was such a write.
    async fn interrupt(&mut self, number: usize, step: impl AsyncFnOnce(&Lab) -> Result<()>) -> Result<bool> {
        let Self { controller, tap, lab, api, moment } = self;
        let seen = AtomicUsize::new(0);
        let is_due = move || seen.fetch_add(1, SeqCst) == number;
        let mut reached = match api {
            Api::Kubernetes => {
                let mut hold = tap.hold(*moment, move |_| is_due());
                async move { hold.reached().await.map(|_| Box::new(hold) as Box<dyn Send>) }.boxed_local()
            }
            Api::Cloud => {
                let hold = hold_cloud_write(lab, *moment, is_due);
                async move { hold.reached().await.map(|()| Box::new(hold) as Box<dyn Send>) }.boxed_local()
            }
        };
        let mut step = Box::pin(step(lab));
        let held = tokio::select! {
            biased;
            held = &mut reached => held?,
            done = &mut step => return done.map(|()| false),
        };
        controller.end_by("KILL").await?;
        drop(held);
        *controller = lab.controller_through(&tap.endpoint, FLAGS).await?;
        step.await.map(|()| true)
    }
}

fn hold_cloud_write(lab: &Lab, moment: Moment, is_due: impl Fn() -> bool + Send + Sync + 'static) -> Hold {
    let (front, caught) = (&lab.google.front, Arc::new(OnceLock::new()));
    let noted = caught.clone();
    let due = Match::when(move |call: &Call| call.is_write && is_due() && noted.set(call.at).is_ok());
    if moment == Moment::After {
        return front.hold_response(due);
    }
    let hold = front.hold(due);
    // A released call would otherwise take effect after all.
    front.inject(Match::when(move |call| caught.get() == Some(&call.at)), 1, Fault::error(503, "never sent"));
    hold
}

async fn create(lab: &Lab, name: &str) -> Result<()> {
    lab.claim(MYSQL, name, json!({})).await?.settled().await.map(drop)
}

async fn lose_password(lab: &Lab, database: &Database) -> Result<()> {
    let old = lab.google.root_password(&database.instance);
    lab.own_secret(&database.resource).patch(json!({"data": {"password": null}})).await?;
    eventually("a new password", async || {
        ensure!(lab.google.root_password(&database.instance) != old, "the cloud has the old one");
        Ok(())
    })
    .await?;
    lab.working_password(&database.secret, &database.instance).await?;
    database.resource.settled().await?;
    database.claim.settled().await.map(drop)
}

async fn delete(database: &Database) -> Result<()> {
    database.claim.delete().await?;
    database.claim.gone().await?;
    database.resource.gone().await
}

/// Returns how many kills fell in a creation, in a reset of the password and in a deletion.
async fn kill_at_every_write(api: Api, moment: Moment) -> Result<[usize; 3]> {
    let lab = Lab::private().await?;
    let tap = Tap::before(&lab.cluster.endpoint).await?;
    let controller = lab.controller_through(&tap.endpoint, FLAGS).await?;
    let (mut run, mut kills) = (Run { controller, tap, lab, api, moment }, [0; 3]);
    // The Provider's own writes are not to be counted.
    run.lab.object(GCP_PROVIDER, &run.lab.name).settled().await?;
    for number in 0.. {
        let (name, place) = (format!("db{number}"), format!("killed {moment:?} write {number} to {api:?}"));
        let in_creation = run.interrupt(number, async |lab| create(lab, &name).await).await.context(place.clone())?;
        let database = run.lab.database_of(run.lab.object(MYSQL, &name)).await?;
        assert_eq!(run.lab.google.sql().names(), [database.instance.as_str()], "{place}");
        assert_eq!(list(&run.lab.admin, &CLOUD_SQL.path("")).await?.len(), 1, "{place}");
        let password = database.secret.data().await?.remove("password");
        assert!(password.is_some() && password == run.lab.google.root_password(&database.instance), "{place}");

        let reset = async |lab: &Lab| lose_password(lab, &database).await;
        let in_reset = run.interrupt(number, reset).await.context(place.clone())?;

        let in_deletion = run.interrupt(number, async |_| delete(&database).await).await.context(place.clone())?;
        assert!(run.lab.google.sql().names().is_empty(), "{place}");
        assert_eq!(run.lab.google.final_backups().len(), number + 1, "{place}");
        assert!(!database.secret.exists().await? && !run.lab.own_secret(&database.resource).exists().await?, "{place}");

        let killed = [in_creation, in_reset, in_deletion];
        if killed == [false; 3] {
            break;
        }
        kills.iter_mut().zip(killed).for_each(|(kills, killed)| *kills += usize::from(killed));
    }
    println!("kills: {kills:?}");
    Ok(kills)
}

#[tokio::test]
async fn a_kill_before_any_kubernetes_write_loses_and_doubles_nothing() -> Result<()> {
    assert!(kill_at_every_write(Api::Kubernetes, Moment::Before).await?.iter().all(|&kills| kills >= 3));
    Ok(())
}

#[tokio::test]
async fn a_kill_after_any_kubernetes_write_loses_and_doubles_nothing() -> Result<()> {
    assert!(kill_at_every_write(Api::Kubernetes, Moment::After).await?.iter().all(|&kills| kills >= 3));
    Ok(())
}

#[tokio::test]
async fn a_kill_before_or_after_any_cloud_write_loses_and_doubles_nothing() -> Result<()> {
    for moment in [Moment::Before, Moment::After] {
        assert!(kill_at_every_write(Api::Cloud, moment).await?.iter().all(|&kills| kills >= 1));
    }
    Ok(())
}

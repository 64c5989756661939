//! Clients that stop reading or stop sending, beside a neighbour that lists.

use std::time::Duration;

use anyhow::Result;

use super::probes::{NEIGHBOUR_LIST, Probes};
use super::readings::Readings;
use super::stage::{BIG_LIST, Stage};
use super::{Run, flood};
use crate::load::Meter;
use crate::{BodySender, Client, Pending};

const EACH: usize = 20;
/// No more than a client may send unasked.
const LONG_START: usize = 128 * 1024;

pub(super) async fn measure(stage: &Stage, run: Run<'_>) -> Result<Readings> {
    let route = stage.route(run).await?;
    // A connection each, so that one stalled stream does not keep the others from starting.
    let noisy = || route.endpoint().client(&stage.noisy[0]);
    let mut uploads = Vec::new();
    for number in 0..EACH {
        uploads.push(stalled_upload(&noisy(), number % 2 == 0).await?);
    }
    let _unread_lists: Vec<_> = (0..EACH).map(|_| noisy().get(BIG_LIST).start()).collect();

    let (probes, no_flood) = (Probes::new(stage, route.endpoint(), &[NEIGHBOUR_LIST]), Meter::default());
    let (probed, ()) = tokio::join!(
        probes.run(Duration::ZERO, run.duration),
        flood::narrate(run, Duration::ZERO, &route, &no_flood, &probes)
    );
    probed.map(|()| probes.readings())
}

/// Stalls well into a body of declared length, or else after one byte of an undeclared one.
async fn stalled_upload(client: &Client, declared: bool) -> Result<(BodySender, Pending)> {
    let request = client.post(BIG_LIST).header("content-type", "application/json");
    let (request, sent) = match declared {
        true => (request.header("content-length", &(2 * LONG_START).to_string()), LONG_START),
        false => (request, 1),
    };
    let (body, pending) = request.upload();
    body.send(vec![b' '; sent]).await?;
    Ok((body, pending))
}

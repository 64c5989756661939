//! Which of several servers gets a request, and how the list of servers changes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sluice_testbed::upstream::READYZ;
use sluice_testbed::{Upstream, User, becomes, eventually};

use crate::fleet::{EJECTIONS, Fleet, Held, UPSTREAMS, shares};
use crate::support::{GATEWAY_USER, HELD, POD, Rig, WATCH, launch, launch_before};

/// Holds 20 requests at once, and fails unless the servers have about as many each.
async fn spread_evenly(fleet: &Fleet, target: &str) -> Result<Vec<Held>> {
    let held = fleet.hold_many(20, target).await?;
    ensure!(shares(&held).iter().all(|&share| share >= 9), "they went {:?}", shares(&held));
    Ok(held)
}

#[tokio::test]
async fn the_requests_of_one_connection_go_to_the_server_that_has_the_fewest() -> Result<()> {
    let fleet = Fleet::start().await?;
    let mut held = eventually("an even spread", async || spread_evenly(&fleet, POD).await).await?;
    assert_eq!(fleet.metric("sluice_client_connections").await?, 1.0);

    held.retain(|held| held.server == 0);
    fleet.shows(0, "requests", json!(held.len())).await?;
    fleet.shows(1, "requests", json!(0)).await?;
    assert_eq!(shares(&fleet.hold_many(6, POD).await?), [0, 6]);
    Ok(())
}

#[tokio::test]
async fn a_servers_watches_do_not_keep_short_requests_away_from_it() -> Result<()> {
    let fleet = Fleet::start().await?;
    let mut watches = eventually("an even spread of watches", async || spread_evenly(&fleet, WATCH).await).await?;
    watches.retain(|held| held.server == 0);
    fleet.shows(0, "streams", json!(watches.len())).await?;
    fleet.shows(1, "streams", json!(0)).await?;
    spread_evenly(&fleet, POD).await.map(drop)
}

#[tokio::test]
async fn readyz_is_asked_with_the_gateways_own_credential() -> Result<()> {
    let upstream = Upstream::start().await?;
    let own = User::named(GATEWAY_USER);
    for credential in [upstream.token(&own), upstream.certificate(&own)?] {
        let server = upstream.sibling().await?;
        let _gateway = launch()?.upstream(&server.endpoint, &credential)?.start().await?;
        let probe = eventually("a probe", async || server.last(READYZ)).await?;
        assert_eq!(probe.user().map(|user| &*user.name), Some(GATEWAY_USER));
    }
    Ok(())
}

#[tokio::test]
async fn a_server_without_a_readyz_is_ready_and_one_that_refuses_us_is_not() -> Result<()> {
    let fleet = Fleet::start().await?;
    for (status, state) in [(401, "unready"), (404, "ready"), (403, "unready"), (429, "ready")] {
        fleet.servers[0].route(READYZ, move |call| async move { call.respond(status, "") });
        fleet.state_becomes(0, state).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_unready_server_finishes_what_it_has_and_gets_nothing_new() -> Result<()> {
    let fleet = Fleet::start().await?;
    let running = eventually("an even spread", async || spread_evenly(&fleet, POD).await).await?;
    fleet.set_ready(0, false).await?;
    assert_eq!(shares(&fleet.hold_many(10, POD).await?), [0, 10]);
    assert_eq!(shares(&fleet.hold_many(10, WATCH).await?), [0, 10]);

    for state in ["ready", "unready"] {
        fleet.gateway.metric_reaches(UPSTREAMS, &[("state", state)], 1).await?;
    }
    let address = fleet.links[0].endpoint.address().to_string();
    let is_about_it = |entry: &Value| entry["server"].as_str().is_some_and(|server| server.contains(&address));
    fleet
        .gateway
        .log_where("upstream changed state", |entry| entry["state"] == "unready" && is_about_it(entry))
        .await?;
    for Held { pending, call, .. } in running {
        call.answer_as_usual().await?;
        pending.reply().await?.success()?;
    }
    Ok(())
}

#[tokio::test]
async fn when_all_are_unready_all_are_used_and_the_gateway_stays_ready() -> Result<()> {
    let mut fleet = Fleet::start().await?;
    fleet.set_ready(0, false).await?;
    fleet.set_ready(1, false).await?;
    eventually("an even spread", async || spread_evenly(&fleet, POD).await).await?;
    fleet.gateway.admin("/readyz").await?.success()?;

    fleet.links[0].cut().await;
    fleet.state_becomes(0, "unreachable").await?;
    assert_eq!(shares(&fleet.hold_many(10, POD).await?), [0, 10]);
    Ok(())
}

#[tokio::test]
async fn error_statuses_eject_nobody_and_are_not_retried() -> Result<()> {
    let fleet = Fleet::start().await?;
    for status in [500, 503, 504, 429] {
        for server in &fleet.servers {
            server.route(HELD, move |call| async move { call.respond(status, "its own") });
        }
        for _ in 0..10 {
            let reply = fleet.admin.get(HELD).send().await?;
            assert_eq!((reply.status, &*reply.text()), (status, "its own"));
        }
    }
    assert_eq!(fleet.seen(HELD).iter().sum::<usize>(), 40);
    assert_eq!(fleet.metric(EJECTIONS).await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn a_server_that_recovers_gets_little_at_first_and_its_full_share_in_the_end() -> Result<()> {
    let fleet = Fleet::start().await?;
    // A busy machine may let an attempt slip too far up the ramp.
    eventually("a small share soon after a recovery", async || {
        fleet.set_ready(0, false).await?;
        fleet.set_ready(0, true).await?;
        let [recovered, _] = shares(&fleet.hold_many(40, POD).await?);
        ensure!(recovered <= 10, "it got {recovered} of 40");
        Ok(())
    })
    .await?;
    eventually("an even spread", async || spread_evenly(&fleet, POD).await).await.map(drop)
}

#[tokio::test]
async fn a_server_is_added_and_the_old_one_drained_without_a_restart() -> Result<()> {
    const WATCHES: usize = 100;
    let fleet = Fleet::listing(&[0]).await?;
    let write = fleet.hold(fleet.admin.post(POD).body("{}")).await?;
    let (mut watches, mut events) = (Vec::new(), Vec::new());
    for Held { pending, call, .. } in fleet.hold_many(WATCHES, WATCH).await? {
        events.push(call.stream()?);
        watches.push(pending.opened().await?);
    }
    assert_eq!(fleet.seen("/")[1], 0);

    fleet.list(&[0, 1])?;
    fleet.state_becomes(1, "ready").await?;
    eventually("the new server to be used", async || {
        ensure!(shares(&fleet.hold_many(20, POD).await?)[1] > 0, "it is not");
        Ok(())
    })
    .await?;
    fleet.shows(0, "streams", json!(WATCHES)).await?;

    let removed = Instant::now();
    fleet.list(&[1])?;
    let ends = futures_util::future::try_join_all(watches.into_iter().map(async |watch| {
        ensure!(!watch.is_aborted().await?, "a watch was aborted");
        Ok(removed.elapsed())
    }));
    let mut ends = ends.await?;
    ends.sort_unstable();
    assert!(ends[WATCHES - 1] - ends[0] > Duration::from_millis(100), "they ended all at once: {ends:?}");

    assert_eq!(shares(&fleet.hold_many(10, POD).await?), [0, 10]);
    let connection = write.call.seen.connection;
    write.call.respond(201, "made")?;
    assert_eq!(write.pending.reply().await?.success()?.text(), "made");
    fleet.servers[0].closes(connection).await?;
    fleet.gateway.metric_reaches(UPSTREAMS, &[], 1).await
}

#[tokio::test]
async fn a_wrong_list_of_servers_leaves_the_last_good_one() -> Result<()> {
    let fleet = Fleet::listing(&[0]).await?;
    fleet.gateway.replace("sluice.yaml", "upstream: [not a URL]")?;
    fleet.gateway.metric_reaches("sluice_config_reloads_total", &[("result", "failure")], 1).await?;
    assert_eq!(shares(&fleet.hold_many(2, POD).await?), [2, 0]);
    Ok(())
}

#[tokio::test]
async fn a_server_given_by_name_is_listed_by_address_and_called_by_name() -> Result<()> {
    let upstream = Upstream::start().await?;
    let host = format!("localhost:{}", upstream.endpoint.port);
    let url = format!("https://{host}");
    let rig = Rig { gateway: launch_before(&upstream)?.args(["--upstream", &url]).start().await?, upstream };

    // The name may also stand for ::1, where the stand-in does not listen.
    let ready = json!([[url, rig.upstream.endpoint.address()]]);
    becomes("the ready servers", ready, async || {
        let rows = rig.gateway.admin("/debug/upstreams").await?.json()?;
        let ready = rows.as_array().into_iter().flatten().filter(|row| row["state"] == "ready");
        Ok(ready.map(|row| json!([row["url"], row["address"]])).collect())
    })
    .await?;
    rig.anonymous().get(POD).send().await?.success()?;
    assert_eq!(rig.upstream.last(POD)?.header("host"), [host]);
    Ok(())
}

//! What comes before authentication: bad tokens, connections and handshakes.

use std::time::Instant;

use anyhow::Result;
use sluice_testbed::upstream::TOKEN_REVIEWS;
use sluice_testbed::{User, eventually, in_time};
use tokio::io::AsyncReadExt as _;
use tokio::net::TcpStream;

use crate::support::{POD, Rig};

#[tokio::test]
async fn a_flood_of_bad_tokens_reaches_the_server_as_a_trickle_beside_good_callers() -> Result<()> {
    let rig = Rig::start().await?;
    rig.alice().get(POD).send().await?.success()?;
    let (flooder, start) = (rig.anonymous(), Instant::now());
    let bad = |number| flooder.get(POD).header("authorization", &format!("Bearer bad-{number}"));
    assert_eq!(bad(0).send().await?.status, 401);
    let _flood: Vec<_> = (1..900).map(|number| bad(number).start()).collect();
    let reviews = || rig.upstream.seen(TOKEN_REVIEWS).len();
    eventually("the flood to be under way", async || {
        anyhow::ensure!(reviews() > 16, "it is not");
        Ok(())
    })
    .await?;

    // A known token is served even on the flood's own connection, and a new one from its address.
    flooder.get(POD).header("authorization", "Bearer token-of-alice").send().await?.success()?;
    rig.by_token(&User::named("newcomer")).get(POD).send().await?.success()?;
    let reviews = reviews() as f64;
    assert!(reviews <= 12.0 + 10.0 * start.elapsed().as_secs_f64(), "{reviews} in {:?}", start.elapsed());
    Ok(())
}

#[tokio::test]
async fn idle_sockets_make_way_for_a_client_that_finishes_its_handshake() -> Result<()> {
    let rig = Rig::with_flags(&["--max-connections", "40", "--threads", "1"]).await?;
    let mut idle = Vec::new();
    for count in 1..=60_usize {
        idle.push(TcpStream::connect(rig.gateway.endpoint.address()).await?);
        if let Some(oldest) = count.checked_sub(21) {
            assert_eq!(in_time("the oldest to be dropped", idle[oldest].read(&mut [0])).await??, 0);
        }
    }
    assert!(rig.gauge("sluice_rejected_connections_total").await? > 0.0);
    rig.alice().get(POD).send().await?.success().map(drop)
}

#[tokio::test]
async fn connections_are_capped() -> Result<()> {
    let rig = Rig::with_flags(&["--max-connections", "3"]).await?;
    let clients = [(); 3].map(|()| rig.alice());
    for client in &clients {
        client.get(POD).send().await?.success()?;
    }
    assert!(rig.alice().get(POD).send().await.is_err());
    drop(clients);
    eventually("a connection to be free", async || rig.alice().get(POD).send().await?.success()).await.map(drop)
}

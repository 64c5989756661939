//! SPDY and WebSocket connections, once upstream has agreed to switch.

use std::sync::atomic::{AtomicU64, Ordering};

use http::Response;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, sleep_until};
use tokio_util::io::InspectReader;

use crate::catch_up::CatchUp;
use crate::downstream::Responder;
use crate::hold::Hold;
use crate::relay::Kind;
use crate::transfer::Inflow;

/// Copies bytes both ways until both directions have closed, and returns how many came from the server.
pub(super) async fn run(mut response: Response<Inflow>, mut responder: Responder, mut hold: Hold, kind: Kind) -> u64 {
    let (Some(client), Ok(())) = (responder.take_upgrade(), hold.open_stream()) else { return 0 };
    let server = hyper::upgrade::on(&mut response);
    responder.send(response.map(drop), true);
    let Ok((client, server)) = tokio::try_join!(client, server) else { return 0 };

    let received = AtomicU64::new(0);
    let count = |bytes: &[u8]| _ = received.fetch_add(bytes.len() as u64, Ordering::Relaxed);
    let (mut client, mut server) = (TokioIo::new(client), InspectReader::new(TokioIo::new(server), count));
    let give_seats_back = async {
        let mut catch_up = (kind == Kind::CatchUp).then(|| CatchUp::new(Instant::now()));
        let goes_on =
            |catch_up: &mut CatchUp| catch_up.goes_on(received.load(Ordering::Relaxed), false, Instant::now());
        while let Some(next) = catch_up.as_mut().and_then(goes_on) {
            sleep_until(next).await;
        }
        hold.complete(Instant::now());
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = give_seats_back => {}
        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
    }
    hold.count_bytes(received.load(Ordering::Relaxed));
    received.load(Ordering::Relaxed)
}

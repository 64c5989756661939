//! SPDY and WebSocket connections, once upstream has agreed to switch.

use http::Response;
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use crate::downstream::Responder;
use crate::hold::Hold;
use crate::transfer::Inflow;

/// Copies bytes both ways until both directions have closed, and returns how many went to the client.
pub(super) async fn run(mut response: Response<Inflow>, mut responder: Responder, mut hold: Hold) -> u64 {
    hold.complete(Instant::now());
    let (Some(client), Ok(())) = (responder.take_upgrade(), hold.open_stream()) else { return 0 };
    let server = hyper::upgrade::on(&mut response);
    responder.send(response.map(drop), true);
    let Ok((client, server)) = tokio::try_join!(client, server) else { return 0 };
    let copied = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
    copied.map_or(0, |(_, to_client)| to_client)
}

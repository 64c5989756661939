//! Makes a gateway's [`Report`] from its ledgers, its queues and its upstreams.

use tokio::time::Instant;

use super::WINDOW_SECONDS;
use super::ledger::{Page, Payer};
use super::report::{self, Level, Report, Upstream, Usage};
use crate::gateway::Gateway;
use crate::queue::Queues;

/// The gateway's [`Report`], as JSON. Making it takes long enough to keep it off the threads that serve.
pub(crate) async fn describe(gateway: &'static Gateway) -> String {
    tokio::task::spawn_blocking(|| report::to_json(&gather(gateway)) + "\n").await.expect("reporting does not panic")
}

fn gather(gateway: &Gateway) -> Report {
    let accounts = &gateway.accounts;
    let (window, age) = accounts.window(Instant::now());
    let seconds = if window == 0 { age.max(1.0) } else { age + WINDOW_SECONDS };
    let mut parts = vec![in_progress(&gateway.queues, seconds)];
    for ledger in &accounts.ledgers {
        parts.extend(ledger.lock().pages_at(window).iter().map(|page| page.report(seconds)));
    }
    let upstreams = gateway.servers().map(|server| Upstream {
        url: server.address.to_string(),
        address: server.sockets.first().map(ToString::to_string),
        state: server.state().as_str().to_owned(),
    });
    let total_seats = accounts.total_seats.lock().iter().copied().collect();
    Report { total_seats, upstreams: upstreams.collect(), ..Report::merge(parts) }
}

/// Requests that wait or run are in no ledger yet, and those that hang are the ones to see.
fn in_progress(queues: &Queues, seconds: f64) -> Report {
    let (levels, requests): (Vec<_>, Vec<_>) = queues.inspect(|scheduler| {
        (scheduler.levels().collect(), scheduler.requests(|entry| entry.request.clone()).collect())
    });
    let (now, mut page) = (queues.now(), Page::default());
    let since = |then| now.saturating_sub(then).as_secs_f64().min(seconds);
    for request in &requests {
        let usage = match request.started {
            Some(started) => Usage { seats: f64::from(request.seats) * since(started), ..Usage::default() },
            None => Usage { waiting: since(request.arrived), ..Usage::default() },
        };
        page.add(&Payer::of(&request.payload), usage);
    }
    let mut report = page.report(seconds);
    report.levels.extend(levels.into_iter().map(|level| {
        let (running, queued): (Vec<_>, Vec<_>) =
            requests.iter().filter(|request| request.level == level.id).partition(|request| request.started.is_some());
        Level {
            name: level.config.name,
            limit: level.current_limit.into(),
            seats_in_use: running.iter().map(|request| u64::from(request.seats)).sum(),
            queued: queued.len() as u64,
            usage: Usage::default(),
        }
    }));
    report
}

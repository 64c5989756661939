//! Waiting for conditions, in place of sleeping.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// How long any one wait may take. It only turns a hang into a failure, so it is far above what a busy machine needs.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Repeats `attempt` until it succeeds. After [`DEADLINE`] it fails with `what` and the last error.
pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() > DEADLINE => return Err(error.context(gave_up(what))),
            Err(_) => {}
        }
        // Backing off keeps long waits from taking the CPU that they are waiting for.
        tokio::time::sleep((start.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(200))).await;
    }
}

/// Waits until `look` gives `expected`.
pub async fn becomes<T: PartialEq + Debug>(
    what: &str,
    expected: T,
    mut look: impl AsyncFnMut() -> Result<T>,
) -> Result<()> {
    eventually(&format!("{what} to be {expected:?}"), async || {
        let found = look().await?;
        ensure!(found == expected, "it is {found:?}");
        Ok(())
    })
    .await
}

/// Awaits `future`, and fails with `what` after [`DEADLINE`].
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(DEADLINE, future).await.with_context(|| gave_up(what))
}

fn gave_up(what: &str) -> String {
    format!("gave up waiting for {what}")
}

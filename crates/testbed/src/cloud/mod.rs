//! Stand-in clouds, each on one loopback port behind a [`Front`] that records calls and injects faults.
//!
//! They run on threads of their own, so they hold nothing of a test's runtime and can be shared in a static.

mod aws;
mod azure;
mod call;
mod fault;
mod front;
mod google;

pub use self::aws::{Aws, Boto, Moto};
pub use self::azure::Azure;
pub use self::call::{Answer, Call, Match};
pub use self::fault::{ALWAYS, Fault, Hold, Injection};
pub use self::front::Front;
pub use self::google::{Fakes, Google};

/// Starts a shared emulator on a runtime of its own, since the one that first needs it may end meanwhile. It blocks.
fn start_apart<T>(start: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(start)
}

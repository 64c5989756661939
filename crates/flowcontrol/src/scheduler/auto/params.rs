//! Every number that `--seats auto` is tuned by, and why. Times are in seconds and loads in seats.

use std::ops::Range;

/// Declares [`Params`] and [`PARAMS`] together, so that each value stands beside its reason.
macro_rules! params {
    ($($(#[$reason:meta])+ $name:ident: $type:ty = $value:expr,)+) => {
        pub(in crate::scheduler) struct Params {
            $($(#[$reason])+ pub(in crate::scheduler) $name: $type,)+
        }

        pub(in crate::scheduler) const PARAMS: Params = Params { $($name: $value,)+ };
    };
}

params! {
    // Baselines

    /// Replies are averaged over this long, so that a burst of them counts as one observation.
    batch_seconds: f64 = 0.1,
    /// A baseline is the median of this many batches, which three stalled ones cannot move far.
    batches: usize = 7,
    /// Replies needed before a baseline is used. The first of a shape often find the server's caches cold.
    min_replies: u32 = 3,
    /// With fewer replies, a baseline may be low by chance and keep a large server idle, so it learns more readily.
    settled_replies: u32 = 80,
    /// Replies smaller than this share a baseline, as their size hardly matters. Above it each doubling has its own.
    size_class_bytes: u64 = 16_384,
    /// This few other seats in use do not hold a reply up, so its time counts towards its baseline. While the
    /// gateway only observes, nothing else teaches one.
    calm_load: f64 = 8.0,
    /// Bounds the memory of the replies that a round keeps for unsettled baselines.
    max_provisional: usize = 256,

    // Lateness

    /// A reply is on time within `tolerance × baseline + slack`. What exceeds 1 is the queue that the server is left
    /// with, which keeps it busy and lets the total grow.
    tolerance: f64 = 1.25,
    /// Jitter exceeds a quarter of a quick request, and is shorter on a quicker server, so the slack is this many
    /// baselines. With too few, a flood of gets leaves a small server partly idle. With six, its neighbours' slowest
    /// replies gain little.
    slack_baselines: f64 = 3.5,
    /// Even the quickest server pauses, and `tolerance` covers the jitter of slow requests.
    slack: Range<f64> = 0.008..0.017,
    /// A wide reply gets this or the slack, not both. With both, two of 50 ms that share a core would be on time.
    wide_tolerance: f64 = 1.33,
    /// No reply counts as later than this. Our own load at most doubles in a round, so what is later has another
    /// cause, and one slow webhook or aggregated API must not outweigh everything that is on time.
    max_lateness: f64 = 4.0,
    /// A 504 that comes sooner is a time-out of the caller's own choosing, and says nothing of the server.
    long_timeout: f64 = 10.0,
    /// A later 504 has no baseline to speak of, and counts as this many times the usual duration: as late as can be.
    timeout_slowdown: f64 = 10.0,

    // Rounds

    /// Shorter rounds would follow the noise of quick requests.
    min_round: f64 = 0.1,
    /// A round lasts until this part of its mean load has finished, or quick gets would vouch for unheard lists.
    turnover_seats: f64 = 0.9,
    /// Likewise for its seat-seconds, which quick requests cannot make up by their number.
    turnover_work: f64 = 0.7,
    /// And until the seats of this many of its widest request have finished, since single lists vary widely.
    samples: f64 = 5.0,
    /// Lateness above this is not noise.
    clear_lateness: f64 = 1.4,
    /// Clear lateness needs fewer samples, and every further one costs the neighbours.
    samples_if_clear: f64 = 3.0,
    /// A round then ends without the narrow requests that still run, which are waiting for something else.
    narrow_timeout: f64 = 1.0,
    /// Wide requests are the load itself, so they are awaited for as long as a huge list may take.
    wide_timeout: f64 = 30.0,
    /// Evidence about no more than this part of a round's work does not speak for the round.
    majority: f64 = 0.5,

    // Steps

    /// What is left of unused seats after a second, so that a flood does not meet the total of a busier time.
    decay: f64 = 0.9,
    /// The most that a round multiplies a narrow load by. `slack` makes quick requests look further within their time
    /// than the server has room for.
    max_growth: f64 = 2.0,
    /// The same for a load with wide requests, so that a second list gets in only by a capacity probe.
    max_wide_growth: f64 = 1.5,
    /// Granted beyond what is earned. That counts for most where few run, so it evens out replicas over time.
    spare_seats: f64 = 1.0,
    /// The same in parts of the widest request. Without it, one of several replicas is left with one list at a time.
    spare_requests: f64 = 0.25,
    /// From three wide requests up, less rounding, one more is a small enough step to take without a capacity probe.
    additive_from: f64 = 2.9,
    /// When most of the load has no baseline, the total returns to its minimum, or a new kind of flood would keep the
    /// total of a busier time. It does so at most this often, so that such a load cannot pin it there.
    reset_interval: f64 = 2.0,

    // Capacity probes

    /// A probe multiplies the load by this. A quarter more than one list is still one list, so without probes a large
    /// server stays idle.
    probe_gain: f64 = 2.0,
    /// The lateness at which a probe is worth its risk. Above it the server is nearly full, and below it narrow
    /// requests double the total by themselves.
    probe_lateness: Range<f64> = 0.5..0.9,
    /// A probe that raises lateness by less than this factor has found room.
    unchanged_lateness: f64 = 1.25,
    /// The pause after a probe that plainly failed. Each failure costs the neighbours a round of delay.
    min_backoff: f64 = 20.0,
    /// Each further failure multiplies the pause by this, since a server seldom grows.
    backoff_growth: f64 = 3.0,
    /// This is how long new cores may go unused by lists, on a server that took only one or two at once.
    max_backoff: f64 = 180.0,
    /// A probe that ends no later than this may have failed by noise.
    noise_lateness: f64 = 1.15,
    /// This much later still, it has plainly failed: a doubling that buys nothing is 1.5 times late.
    failure_span: f64 = 0.3,
    /// The part of the pause that even a doubtful failure takes, so that probes do not run back to back.
    min_certainty: f64 = 0.02,
    /// A probe is aborted once narrow requests have run for `held_up_factor × their usual time + held_up_slack`.
    /// Otherwise a second list waits in the server's own queue for seconds, with the neighbours behind it.
    held_up_factor: f64 = 3.0,
    /// Keeps a quick request's jitter from aborting a probe.
    held_up_slack: f64 = 0.03,
    /// The part of the narrow requests that must be held up, so that one slow request among many aborts nothing.
    held_up_share: f64 = 0.5,
    /// An aborted probe was never measured, so it counts as this much of a failure.
    abort_certainty: f64 = 0.5,

    // Baseline probes

    /// Under a lasting flood, only these probes correct and renew baselines. They begin at multiples of this on the
    /// scheduler's clock, so replicas that run it from the wall clock probe together. Otherwise each takes the others'
    /// load for the server's usual speed, and they bid each other up.
    baseline_period: f64 = 10.0,
    /// The part of the unqueued load that is kept. The estimate rests on the baselines in doubt, so it needs a margin.
    baseline_load: f64 = 0.5,
    /// A probe lasts this long, which is a few batches of quick replies, plus `baseline_requests` usual durations.
    baseline_seconds: f64 = 0.25,
    /// What runs has to drain, and then whole requests have to run at the low load.
    baseline_requests: f64 = 2.5,
    /// A narrow request that takes longer is waiting for something, and a probe need not wait with it.
    max_narrow_seconds: f64 = 0.1,
    /// Probes begin at least this many of their lengths apart, or lists of 2 s lose a sixth of their throughput.
    baseline_spacing: f64 = 5.0,
    /// Another replica keeps its own requests on time, so it cannot make ours later than this. Such lateness enters a
    /// settled baseline only during a probe.
    contended_lateness: Range<f64> = 1.0..2.5,

    // The server's own 429s

    /// A flow or level that the server refused is capped at `its seats × (1 + t³ / cap_recovery)`: slowly at first, so
    /// that few requests find the server's limit again, and double after 1.6 s.
    cap_recovery: f64 = 4.0,
    /// A level is capped once this many of its tenants are refused. Fewer may have a level of their own on the server.
    refused_tenants: usize = 3,
    /// They have to be refused within this time, which is the server's shortest `Retry-After`.
    refusal_window: f64 = 1.0,
}

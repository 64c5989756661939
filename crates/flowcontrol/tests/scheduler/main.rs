//! The scheduler in virtual time: step by step, under random events, and in front of a simulated server.

mod auto;
mod fairness;
mod invariants;
mod server;
mod simulation;
mod steps;

use sluice_flowcontrol::scheduler::Shape;
use sluice_flowcontrol::{LevelConfig, LimitResponse, Queuing, RequestInfo};

fn level(name: &str, shares: u32, lendable_percent: u32) -> LevelConfig {
    let response = LimitResponse::Queue(Queuing { queues: 128, hand_size: 6, queue_length_limit: 50 });
    LevelConfig { name: name.into(), shares, lendable_percent, borrowing_limit_percent: None, response }
}

/// From a request line such as `GET /api/v1/pods`.
fn shape(line: &str) -> Shape {
    let (method, target) = line.split_once(' ').unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    Shape::of(&RequestInfo::parse(method, path, query).unwrap(), b"", b"")
}

//! Black-box tests: the `sluice-controller` binary, between a real API server and stand-in clouds.
//!
//! They are one program so that they link once and share their clusters.

mod contract;
mod gcp;
mod support;
mod leader;
mod story;
mod workloads;
mod bad_input;
mod binding;
mod classes;
mod crashes;
mod creation;
mod deletion;
mod drift;
mod ownership;
mod pacing;
mod restore;
mod secrets;

//! Black-box tests: each starts the `sluice` binary and speaks TLS to it.
//!
//! They are one program so that they link once and share one real cluster.

mod support;
mod wire;

mod admin;
mod capacity;
mod certs;
mod classification;
mod configuration;
mod identity;
mod impersonation;
mod isolation;
mod kubectl;
mod passthrough;
mod policy_commands;
mod pool;
mod refusals;
mod reload;
mod rules;
mod rules_on_cluster;
mod seats;
mod shield;
mod startup;
mod streaming;
mod timeouts;
mod tokens;
mod upgrades;
mod webhook;
mod whoami;

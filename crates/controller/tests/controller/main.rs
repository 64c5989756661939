//! Black-box tests: the `sluice-controller` binary, between a real API server and stand-in clouds.
//!
//! They are one program so that they link once and share their clusters.

mod support;

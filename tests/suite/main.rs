//! Tests of the public API against real servers.

#[macro_use]
mod common;
#[path = "../support/mod.rs"]
mod support;

mod contract;
mod deployments;
mod faults;
mod features;

//! The test harness: real servers, a faulty network and child processes.
#![allow(dead_code, reason = "each target that includes this uses a part of it")]

pub mod child;
pub mod cluster;
pub mod deployment;
pub mod proxy;
pub mod sentinel;
pub mod server;
#[cfg(feature = "tls")]
pub mod tls;
pub mod wait;

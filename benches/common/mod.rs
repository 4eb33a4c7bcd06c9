//! What both benchmarks share: the contenders and the driver that loads them.

pub mod clock;
pub mod contender;
pub mod endpoint;
pub mod histogram;
mod ours;
mod peers;
pub mod workload;

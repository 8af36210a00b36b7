//! The inputs, a module each. Each gives observations, and none may hang the agent.
//!
//! A read that may block runs on a [`background`] thread, or in a [`child`] process if it can reach
//! firmware. Whoever waits for either has a [`deadline`].

pub(crate) mod background;
pub(crate) mod child;
pub mod clock;
pub(crate) mod compression;
pub(crate) mod deadline;
pub(crate) mod device_filter;
pub(crate) mod devices;
pub(crate) mod ethernet;
mod feed;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
pub mod hooks;
pub mod host;
pub mod kmsg;
pub mod logs;
pub(crate) mod neighbours;
pub(crate) mod netlink;
pub mod nfs;
pub(crate) mod nfsd;
pub mod nldev;
pub mod nvme;
pub mod probe;
pub mod process;
pub(crate) mod reader_process;
pub mod recording;
pub mod setup;
pub(crate) mod snapshot;
pub mod sysfs;
pub(crate) mod traffic;

pub use feed::{Closed, Feed, seen};
pub(crate) use feed::{coverage_of, failure_of};

pub use crate::compat::source::*;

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
mod feed;
pub mod hooks;
pub mod host;
pub mod kmsg;
pub mod logs;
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

pub use feed::{Closed, Feed, seen};
pub(crate) use feed::{coverage_of, failure_of};

/// The former name of `devices`.
pub mod survey {
    pub use super::device_filter::DeviceFilter;
    pub use super::devices::{DeviceMonitor as Surveyor, list as snapshot, serve};

    pub mod process {
        pub use crate::source::reader_process::{
            ReaderProcess as Reader, collect as gather, finish, init as become_child, send as tell,
        };
    }
}

/// The former name of `snapshot`.
pub mod forensics {
    pub use super::background::Task as Errand;
    pub use super::snapshot::take as look;
}

impl Feed {
    /// The former name of `send_event`.
    pub fn saw(
        &self,
        subject: crate::model::Subject,
        event: crate::model::Event,
    ) -> Result<(), Closed> {
        self.send_event(subject, event)
    }
}

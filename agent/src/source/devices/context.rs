//! What a job needs to read one device, and where it puts what it finds.

use std::sync::Arc;

use super::stopwatch::Stopwatch;
use crate::model::{Coverage, Event, Observation, Subject};
use crate::source::nldev::Handle;
use crate::source::seen;
use crate::source::sysfs::DeviceFolder;

pub struct Context {
    pub folder: DeviceFolder,
    /// The device is this host's own, and not in a captured tree.
    pub is_live: bool,
    pub stopwatch: Arc<Stopwatch>,
    /// Unknown until netlink has listed the device.
    pub handle: Option<Handle>,
    pub results: Results,
}

/// What one job found. The scheduler writes it out, unless the device has gone meanwhile.
#[derive(Default)]
pub struct Results {
    pub observations: Vec<Observation>,
    /// The ports whose QP 1 should be queried now.
    pub management_due: Vec<u32>,
    /// A counter or a port's state changed.
    pub is_active: bool,
    /// The QPs that the kernel queried for a page of the dump.
    pub page_queries: u32,
    pub netlink_problem: Option<NetlinkProblem>,
}

pub struct NetlinkProblem {
    /// Its name in coverage.
    pub name: String,
    pub coverage: Coverage,
    pub reason: String,
}

impl Context {
    pub fn subject(&self, port: Option<u32>) -> Subject {
        Subject::of_device(&self.folder.name, port)
    }

    pub fn record(&mut self, subject: Subject, event: Event) {
        self.results.observations.push(seen(subject, event));
    }
}

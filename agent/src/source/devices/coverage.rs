//! What the reader process cannot see, reported once for each change.

use std::collections::HashMap;

use crate::model::{Coverage, Event, Loss, Observation, Subject};
use crate::source::{coverage_of, reader_process, seen};

/// The name in coverage of the reader process itself.
pub const PROCESS: &str = "survey";
pub const NETLINK: &str = "nldev";
/// Before the name of a device that does not answer.
pub const DEVICE_PREFIX: &str = "device:";
/// Before the name of a device whose netlink queries fail.
pub const NETLINK_PREFIX: &str = "nldev:";

/// The coverage last reported under each name.
#[derive(Default)]
pub struct Reported(HashMap<String, Coverage>);

impl Reported {
    pub fn set(&mut self, name: &str, coverage: Coverage, reason: Option<String>) {
        if self.0.insert(name.to_owned(), coverage) != Some(coverage) {
            reader_process::send(&coverage_of(name, coverage, reason));
        }
    }

    /// Ends a failure with `coverage`, if one was reported.
    pub fn clear(&mut self, name: &str, coverage: Coverage) {
        if self.0.remove(name).is_some() {
            reader_process::send(&coverage_of(name, coverage, None));
        }
    }
}

pub fn lost_requests(lost: u64) -> Observation {
    seen(Subject::default(), Event::AgentLoss(Loss { source: "survey requests".into(), lost }))
}

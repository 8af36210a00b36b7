//! Devices and ports as sysfs shows them, on this host or in a captured tree.
//!
//! A file that is missing or odd leaves its field unknown. On a live host most reads below a port
//! reach the firmware, so they belong in the reader process.

mod attribute;
mod counters;
mod device;
mod folder;
mod port;

pub use attribute::{number, open, value};
pub(crate) use counters::FetchCounters;
pub use counters::{Pace, PortCounters};
pub use folder::{CLASS, DeviceFolder, devices};
pub use port::PortWatch;

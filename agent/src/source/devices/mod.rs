//! Devices, ports, counters, QPs and rdma_cm ids.
//!
//! A read that reaches sick firmware can sleep for ever, and a process with such a thread cannot
//! exit. So the reader process does the reading. It takes requests on its input and writes
//! observations, both as JSON lines.
//!
//! `monitor` is the parent's side. In the reader process, `scheduler` decides what to read and when,
//! and a thread of the `pool` runs each `job`.

mod budget;
mod context;
mod coverage;
mod device;
mod job;
mod monitor;
mod poller;
mod pool;
mod querier;
mod scheduler;
mod stopwatch;
mod wanted;

pub use monitor::{DeviceMonitor, list};
pub use scheduler::serve;

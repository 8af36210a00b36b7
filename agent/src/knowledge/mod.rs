//! What rdmatrace knows of RDMA, as tables. Every command reads the same ones.

pub mod calls;
pub mod causes;
pub mod cm_events;
mod consequences;
pub mod consumers;
pub mod counters;
pub mod daemons;
pub mod device_events;
pub mod drivers;
pub mod kernel_log;
pub mod log_context;
pub mod log_formats;
pub mod log_rotation;
pub mod log_words;
pub mod remedies;
pub mod software;
pub mod statuses;
pub mod vendor_codes;

#[cfg(test)]
mod tests;

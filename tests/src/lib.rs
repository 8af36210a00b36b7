//! Two QEMU guests on a real Debian kernel, joined by soft-RoCE or by model adapters, and by nothing else.
//!
//! A scenario starts things, causes a fault and asserts on the built binary's JSON. Whatever goes
//! wrong in the lab panics, which prints every job's output and both consoles.

pub mod aarch64;
mod apt;
mod guest;
pub mod host;
mod image;
mod job;
mod kernel;
mod machine;
mod monitoring;
mod mpi;
mod qemu;
mod score;
mod services;
mod simulation;
pub mod tools;
mod vendor;
mod watch;

pub use adapter_model as model;
pub use apt::Apt;
pub use guest::{CLIENT, Guest, Lab, Output, Role, SERVER, turns};
pub use image::prepare;
pub use job::{Job, PATIENCE, wait_until};
pub use kernel::Kernel;
pub use machine::Machine;
pub use monitoring::Monitoring;
pub use score::Score;
pub use simulation::{SimulatedFleet, ask_duckdb};
pub use watch::{Watch, has};

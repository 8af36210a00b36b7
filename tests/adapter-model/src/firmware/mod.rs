//! What the driver takes for firmware: the init segment, the command queue and the commands.

mod capabilities;
mod command_queue;
mod commands;
mod opcode;
mod port_queries;
mod segment;

pub use command_queue::{CommandQueue, Latency, Refusal};
pub use opcode::Opcode;
pub use segment::{HealthSyndrome, InitSegment, Recovery, SegmentWrite};

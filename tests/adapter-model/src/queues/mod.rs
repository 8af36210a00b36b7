//! The queues that the driver and the adapter share in the guest's memory.

mod completions;
mod events;
mod qp;
mod ring;
mod work;

pub use completions::{Completion, CompletionError, CompletionKind, CompletionQueue};
pub use events::{Event, EventQueue, EventType, QpEvent};
pub use qp::{Qp, QpState, Service, Wait};
pub use work::{EthernetQueue, ReceiveWqe, SendWqe, SharedQueue};

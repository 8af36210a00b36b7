//! The active probe, run as a child process so that a hung verbs call cannot hang the agent.

mod child;
mod confirm;
mod error;
mod library;
mod reach;
mod responder;
mod run;
mod target;

pub use confirm::Confirmer;
pub use error::Error;
pub use reach::route_source;
pub use responder::serve;
pub(crate) use run::peers_with;
pub use run::{devices, library_devices, peer, peers};
pub use target::resolve;

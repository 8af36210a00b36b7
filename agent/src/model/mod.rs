//! Observations, findings and codes. Nothing here does I/O.

mod cause;
mod code;
mod event;
pub mod fact;
mod finding;
mod firmware;
mod inventory;
mod line;
pub mod probe;
mod rates;
pub mod recording;
mod request;
mod subject;
mod time;

pub use cause::Cause;
pub use code::*;
pub use event::*;
pub use finding::*;
pub use firmware::*;
pub use inventory::*;
pub use line::*;
pub use rates::*;
pub use request::Request;
pub use subject::*;
pub use time::*;

pub use crate::compat::model::*;

/// For `skip_serializing_if`: a flag appears only when it is set.
pub(crate) fn is_false(flag: &bool) -> bool {
    !flag
}

//! The outputs, a module each.

pub mod addresses;
pub mod bundle;
mod channel;
pub mod checklist;
pub mod html;
pub mod metrics;
pub mod output;
mod rates;
pub mod recorder;
pub(crate) mod redact;
pub mod report;
pub(crate) mod sql;
pub mod tables;
pub mod text;
pub(crate) mod top;

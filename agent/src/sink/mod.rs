//! The outputs, a module each.

pub mod bundle;
mod channel;
pub mod checklist;
pub mod html;
pub mod metrics;
pub mod output;
pub mod recorder;
pub mod report;
pub mod tables;
pub mod text;

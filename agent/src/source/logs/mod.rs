//! Logs and pasted output: bytes become lines, lines are joined into messages, and each message is
//! matched against `knowledge/log_formats`.

mod clean;
mod decode;
mod envelope;
pub(crate) mod files;
mod filter;
pub(crate) mod follow;
mod join;
pub mod kernel;
mod mentions;
pub mod progress;
mod recognise;
mod scan;
mod stamp;
#[cfg(test)]
mod tests;

use std::io::{self, Read};

pub(crate) use self::decode::NOT_A_LOG;
pub(crate) use self::scan::Summary;
pub use crate::compat::source_logs::*;
use crate::model::fact::LogMessage;

/// Reads a log to its end in constant memory, and returns how many lines it had.
/// The messages that came before an error are given all the same.
pub fn read(input: impl Read, found: impl FnMut(LogMessage)) -> io::Result<u64> {
    Ok(read_with_summary(input, found)?.lines)
}

pub(crate) fn read_with_summary(
    input: impl Read,
    found: impl FnMut(LogMessage),
) -> io::Result<Summary> {
    scan::scan(decode::text(input)?, found)
}

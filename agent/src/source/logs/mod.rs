//! Logs and pasted output: bytes become lines, lines become messages, and messages give clues.

mod clean;
mod decode;
mod formats;
pub mod kernel;
mod message;
mod names;
mod notes;
mod pattern;
pub mod progress;
mod recognise;
mod scan;
mod stamp;

use std::io::{self, Read};

pub use crate::compat::source_logs::*;
use crate::model::fact::Clue;

/// Reads a log to its end in constant memory, and returns how many lines it had.
/// The clues that came before an error are given all the same.
pub fn read(input: impl Read, found: impl FnMut(Clue)) -> io::Result<u64> {
    scan::scan(decode::text(input)?, found)
}

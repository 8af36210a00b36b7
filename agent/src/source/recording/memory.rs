//! Keeps a replay within its memory, whatever the input.
//!
//! Many tables grow with the input: one for each host, run, QP and incident. Rather than each having
//! a share, the size of the process is checked as the input is read.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::ensure;

/// So little input cannot take more than a few MiB.
const CHECK_EVERY: usize = 128 * 1024;

#[derive(Default)]
pub struct MemoryLimit {
    bytes: Option<u64>,
    unchecked: AtomicUsize,
}

impl MemoryLimit {
    pub fn new(bytes: Option<u64>) -> Self {
        Self { bytes, unchecked: AtomicUsize::new(0) }
    }

    /// Notes that `more` bytes of input were read, and fails if the process is near its limit.
    pub fn check(&self, more: usize) -> anyhow::Result<()> {
        let Some(limit) = self.bytes else { return Ok(()) };
        if self.unchecked.fetch_add(more, Ordering::Relaxed) + more >= CHECK_EVERY {
            self.unchecked.store(0, Ordering::Relaxed);
            // The last eighth is for the input that has been read and not yet diagnosed.
            ensure!(
                resident_bytes().is_none_or(|used| used < limit / 8 * 7),
                "this input needs more than {} MiB of memory: give fewer files, or raise --max-memory",
                limit >> 20
            );
        }
        Ok(())
    }
}

fn resident_bytes() -> Option<u64> {
    let pages: u64 =
        fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

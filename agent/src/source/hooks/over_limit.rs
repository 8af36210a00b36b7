//! The kernel's counts of records that were over their source's rate limit.

use std::collections::HashMap;

use rdmatrace_records::Source;

use super::programs::{CountMap, Shared};

pub struct OverLimit {
    kernel: CountMap<Source>,
    reported: HashMap<Source, u64>,
}

impl OverLimit {
    pub fn new(kernel: CountMap<Source>) -> Self {
        Self { kernel, reported: HashMap::new() }
    }

    /// How much each count has risen since the last call.
    pub fn read(&mut self) -> Vec<(Source, u64)> {
        let counts: HashMap<Source, u64> =
            self.kernel.iter().flatten().map(|(Shared(source), count)| (source, count)).collect();
        let before = std::mem::take(&mut self.reported);
        let mut rises = Vec::new();
        for (source, count) in counts {
            match count.saturating_sub(before.get(&source).copied().unwrap_or(0)) {
                // Removing a count that still rises would lose part of it.
                0 => _ = self.kernel.remove(&Shared(source)),
                rise => {
                    rises.push((source, rise));
                    self.reported.insert(source, count);
                }
            }
        }
        rises
    }
}

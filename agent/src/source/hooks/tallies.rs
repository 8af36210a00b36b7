//! The counts that `--deep` keeps in the kernel, so that a storm of flushes costs one line a QP.

use std::collections::HashMap;

use rdmatrace_records::TallyKey;

use super::programs::{CountMap, Shared};
use crate::model::{Event, Observation, WcStatus};

/// A count that keeps rising is reported every this many sweeps.
const REPORT_EVERY: u32 = 5;

pub struct Tallies {
    kernel: CountMap<TallyKey>,
    /// One for each of the kernel's counts, whose number is bounded.
    open: HashMap<TallyKey, Count>,
}

struct Count {
    first: Observation,
    last_read: u64,
    reported: u64,
    sweeps: u32,
}

impl Tallies {
    pub fn new(kernel: CountMap<TallyKey>) -> Self {
        Self { kernel, open: HashMap::new() }
    }

    /// Takes the first completion under a key. An error is returned at once; flushes wait to be counted.
    pub fn begin(&mut self, key: TallyKey, first: Observation) -> Option<Observation> {
        let is_error = WcStatus(key.status) != WcStatus::WR_FLUSH_ERR;
        let open =
            Count { first: first.clone(), last_read: 0, reported: is_error.into(), sweeps: 0 };
        self.open.insert(key, open);
        is_error.then_some(first)
    }

    /// The counts that have stopped rising, or all of them at the `end`.
    pub fn sweep(&mut self, end: bool) -> Vec<Observation> {
        let mut counted = Vec::new();
        self.open.retain(|key, open| {
            let count = self.kernel.get(&Shared(*key), 0).unwrap_or(open.last_read);
            let is_over = end || std::mem::replace(&mut open.last_read, count) == count;
            open.sweeps += 1;
            if (is_over || open.sweeps % REPORT_EVERY == 0) && count > open.reported {
                let mut rest = open.first.clone();
                if let Event::CompletionError(completion) = &mut rest.event {
                    completion.count = Some(count - std::mem::replace(&mut open.reported, count));
                }
                counted.push(rest);
            }
            if is_over {
                let _ = self.kernel.remove(&Shared(*key));
            }
            !is_over
        });
        counted.sort_by_key(|observation| observation.at.mono);
        counted
    }
}

//! The counts that `--deep` keeps in the kernel, so that a storm of flushes costs one line a QP.

use std::collections::HashMap;

use rdmatrace_records::TallyKey;

use super::programs::{Shared, TALLY_LIMIT, TallyMap};
use crate::model::{Event, Observation, WcStatus};

/// A count that keeps rising is reported every this many sweeps.
const REPORT_EVERY: u32 = 5;

pub struct Tallies {
    kernel: TallyMap,
    open: HashMap<TallyKey, Count>,
    /// Counts that the kernel's table or this one had no room for.
    pub lost: u64,
}

struct Count {
    first: Observation,
    last_read: u64,
    reported: u64,
    sweeps: u32,
}

impl Tallies {
    pub fn new(kernel: TallyMap) -> Self {
        Self { kernel, open: HashMap::new(), lost: 0 }
    }

    /// Takes the first completion under a key. An error is returned at once; flushes wait to be counted.
    pub fn begin(&mut self, key: TallyKey, first: Observation) -> Option<Observation> {
        if self.open.len() >= TALLY_LIMIT as usize {
            self.lost += 1;
            return Some(first);
        }
        let is_error = WcStatus(key.status) != WcStatus::WR_FLUSH_ERR;
        let open =
            Count { first: first.clone(), last_read: 0, reported: is_error.into(), sweeps: 0 };
        self.lost += u64::from(self.open.insert(key, open).is_some());
        is_error.then_some(first)
    }

    /// The counts that have stopped rising, or all of them at the `end`.
    pub fn sweep(&mut self, end: bool) -> Vec<Observation> {
        let mut counted = Vec::new();
        self.open.retain(|key, open| {
            let count = self.kernel.get(&Shared(*key), 0).unwrap_or_else(|_| {
                self.lost += 1;
                open.last_read.max(1)
            });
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

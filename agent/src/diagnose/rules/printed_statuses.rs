//! Statuses that a program passed to libibverbs to be named. No completion was seen, and a program may
//! name a status for other reasons, such as to fill a table.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Context;
use crate::model::{Entry, Event, Mono, WcStatus};

/// How long a process's first status waits for others.
const WINDOW: Duration = Duration::from_millis(250);
/// One fault gives an error on each side of a QP at most, and flushes.
const MOST_ERRORS: usize = 2;
const PROCESS_LIMIT: usize = 4096;

#[derive(Default)]
pub struct PrintedStatuses(BTreeMap<u32, (Mono, Vec<Entry>)>);

impl PrintedStatuses {
    /// Takes the context's entry if it is such a status. Returns whether it is.
    pub fn hold(&mut self, context: &mut Context) -> bool {
        let entry = context.entry;
        let Event::CompletionError(completion) = entry.event else { return false };
        let is_printed = completion.vendor_err.is_none() && !context.qp_was_seen;
        let Some(pid) = entry.subject.pid().filter(|_| is_printed) else { return false };
        if self.0.len() < PROCESS_LIMIT {
            self.0.entry(pid).or_insert((context.now, Vec::new())).1.push(entry.clone());
        } else {
            context.dropped += 1;
        }
        true
    }

    /// Those that have waited long enough, and can be real failures.
    pub fn take_failures(&mut self, context: &Context) -> Vec<Entry> {
        let Context { state, now, .. } = *context;
        let may_have_qps = |pid: u32| !state.sees_qps || state.qps_of(pid).next().is_some();
        self.0
            .extract_if(.., |_, (since, _)| now.since(*since) >= WINDOW)
            .filter(|(pid, (_, entries))| may_have_qps(*pid) && errors(entries) <= MOST_ERRORS)
            .flat_map(|(_, (_, entries))| entries)
            .collect()
    }
}

/// How many different statuses they have, besides flushes.
fn errors(entries: &[Entry]) -> usize {
    let statuses = entries.iter().filter_map(|entry| match entry.event {
        Event::CompletionError(completion) => Some(completion.status),
        _ => None,
    });
    statuses.filter(|&status| status != WcStatus::WR_FLUSH_ERR).collect::<BTreeSet<_>>().len()
}

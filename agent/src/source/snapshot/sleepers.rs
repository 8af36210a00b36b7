//! Tasks that are stuck, as against those that are only often asleep.

use std::collections::HashMap;

use crate::model::recording::Sleeper;
use crate::source::nfs::blocked::{self, BlockedTask};
use crate::source::process;

/// The tasks that were asleep at the first look, and how often each had been switched out by then.
pub struct SleepingTasks(HashMap<u32, (BlockedTask, String)>);

fn switches(thread: u32) -> Option<String> {
    let status = process::read(format!("/proc/{thread}/status"))?;
    Some(status.lines().filter(|line| line.contains("ctxt_switches")).collect())
}

/// A task that waits for a FUSE daemon sleeps interruptibly, like any idle one.
fn waiting_for_fuse() -> impl Iterator<Item = BlockedTask> {
    process::threads().filter_map(|(_, thread)| {
        let waits_in = process::waits_in(thread)?;
        let awaits_answer = waits_in.starts_with("request_wait_answer");
        awaits_answer.then(|| BlockedTask { thread, owner: process::of_thread(thread), waits_in })
    })
}

impl SleepingTasks {
    pub fn find(has_fuse: bool) -> Self {
        let tasks =
            blocked::all().into_iter().chain(has_fuse.then(waiting_for_fuse).into_iter().flatten());
        Self(
            tasks
                .filter_map(|task| {
                    Some((task.thread, switches(task.thread).map(|count| (task, count))?))
                })
                .collect(),
        )
    }

    /// Those that have not run since.
    pub fn still_asleep(self) -> Vec<Sleeper> {
        let unmoved = self
            .0
            .into_values()
            .filter(|(task, before)| switches(task.thread).as_ref() == Some(before));
        let mut sleepers: Vec<Sleeper> = unmoved
            .map(|(BlockedTask { thread, owner, waits_in }, _)| Sleeper {
                owner,
                waits_in,
                stack: process::read(format!("/proc/{thread}/stack")).unwrap_or_default(),
            })
            .collect();
        sleepers.sort_by(|a, b| a.owner.cmp(&b.owner));
        sleepers
    }
}

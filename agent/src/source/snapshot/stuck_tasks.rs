//! Tasks that are stuck, as against those that are only often asleep.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use crate::model::recording::StuckTask;
use crate::source::nfs::blocked::{self, BlockedTask};
use crate::source::process;

/// How often the thread has been switched out.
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

/// The tasks that are blocked now, and do not run once in the next `watched`.
pub fn find(has_fuse: bool, watched: Duration) -> Vec<StuckTask> {
    let on_fuse = has_fuse.then(waiting_for_fuse).into_iter().flatten();
    let blocked = blocked::all().into_iter().chain(on_fuse);
    let blocked: HashMap<_, _> =
        blocked.filter_map(|task| Some((task.thread, (switches(task.thread)?, task)))).collect();
    thread::sleep(watched);
    let stuck =
        blocked.into_values().filter(|(before, it)| switches(it.thread).as_ref() == Some(before));
    let mut stuck = Vec::from_iter(stuck.map(|(_, BlockedTask { thread, owner, waits_in })| {
        let stack = process::read(format!("/proc/{thread}/stack")).unwrap_or_default();
        StuckTask { owner, waits_in, stack }
    }));
    stuck.sort_by(|a, b| a.owner.cmp(&b.owner));
    stuck
}

//! Locked-memory limits, and fragmentation where allocations have failed.

use super::{logged, of_owner, signal};
use crate::diagnose::problem::setup::{FreePages, MemoryProblem, SetupProblem};
use crate::diagnose::signal::Signal;
use crate::diagnose::state::HostState;
use crate::model::setup::Locking;
use crate::model::{Cause, Hypothesis, Subject};

/// Today's default. It is enough for small programs; the older 64 KiB is enough for almost none.
const USUAL_LIMIT: u64 = 8 << 20;
/// Below this, a limit stops ordinary MPI and NCCL jobs.
const JOB_LIMIT: u64 = 1 << 30;
const MOST_PROCESSES: usize = 10;

pub fn limits(state: &HostState) -> Vec<Signal> {
    let Some(memory) = state.setup.memory.as_ref().filter(|_| !state.devices.is_empty()) else {
        return Vec::new();
    };
    let own = memory.own.as_ref().filter(|own| !own.exempt).and_then(|own| own.limit_bytes);
    let own = own.filter(|&limit| limit < USUAL_LIMIT).map(|limit| {
        let problem = SetupProblem::Memory(MemoryProblem::SessionLimit(limit));
        signal(Subject::default(), Hypothesis::confirmed(Cause::MemlockLimit), problem)
    });
    let others = memory.others.iter().filter_map(|process| of_process(state, process));
    others.take(MOST_PROCESSES).chain(own).map(Signal::warning).collect()
}

fn of_process(state: &HostState, process: &Locking) -> Option<Signal> {
    let (limit, pinned) = (process.limit_bytes?, process.pinned_bytes);
    // Pages are pinned for other reasons too.
    let uses_rdma = !state.setup.live || state.qps_of(process.owner.pid?).next().is_some();
    let problem = if process.starts_jobs && limit < JOB_LIMIT {
        MemoryProblem::JobLimit(limit)
    } else if !process.exempt && pinned >= limit - limit / 10 && uses_rdma {
        MemoryProblem::NearLimit { pinned, limit }
    } else {
        return None;
    };
    let hypothesis = Hypothesis::likely(Cause::MemlockLimit, &[]);
    Some(signal(of_owner(process.owner.clone()), hypothesis, SetupProblem::Memory(problem)))
}

pub fn fragmentation(state: &HostState) -> Vec<Signal> {
    let mut failures: Vec<_> =
        logged::lines(state).filter(|it| it.0.reading.cause == Cause::MemoryPressure).collect();
    let count = failures.len();
    let Some((claim, _, last)) = failures.pop() else { return Vec::new() };
    let free = free_pages(state, &last.message);
    let problem = SetupProblem::Memory(MemoryProblem::FailedAllocations(count, free));
    let signal =
        Signal { evidence: vec![last], ..signal(Subject::default(), claim.reading, problem) };
    let is_over = free.is_some_and(|free| free.large > free.all / 100);
    vec![if is_over { signal.warning() } else { signal }]
}

/// The free pages, for the order of the allocation that failed in `line`.
fn free_pages(state: &HostState, line: &str) -> Option<FreePages> {
    let digits = line.split_once("order:")?.1.split(|c: char| !c.is_ascii_digit()).next()?;
    let order = digits.parse().ok()?;
    let blocks = &state.setup.memory.as_ref()?.free_blocks;
    let from = |least: usize| {
        let pages = blocks.iter().enumerate().map(|(order, free)| free.saturating_mul(1 << order));
        pages.skip(least).fold(0, u64::saturating_add)
    };
    (!blocks.is_empty()).then(|| FreePages { order, large: from(order), all: from(0) })
}

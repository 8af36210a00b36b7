//! Locked-memory limits, and fragmentation where allocations have failed.

use super::{Advice, Summary, logged};
use crate::diagnose::wording::phrases::count_of;
use crate::model::setup::{Locking, Setup};
use crate::model::{Cause, Finding, Hypothesis, Severity, Subject};

/// Today's default. It is enough for small programs; the older 64 KiB is enough for almost none.
const USUAL_LIMIT: u64 = 8 << 20;
/// Below this, a limit stops ordinary MPI and NCCL jobs.
const JOB_LIMIT: u64 = 1 << 30;

fn size(bytes: u64) -> String {
    if bytes < 1 << 20 { format!("{} KiB", bytes >> 10) } else { format!("{} MiB", bytes >> 20) }
}

pub fn limits(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    let memory = setup.memory.as_ref().ok_or("the limits could not be read")?;
    if setup.listing.devices.is_empty() {
        return Err("there is no device to register memory with".into());
    }
    findings.extend(memory.others.iter().filter_map(|process| of_another(setup, process)).take(10));
    let own = memory.own.as_ref().ok_or("proc/self/limits was not captured")?;
    let Some(limit) = own.limit_bytes else { return Ok("unlimited in this session".into()) };
    if own.exempt {
        return Ok(format!(
            "{} in this session, which binds only programs that are not root's",
            size(limit)
        ));
    }
    if limit < USUAL_LIMIT {
        let message = format!(
            "Programs started from this session can register only {} of memory.",
            size(limit)
        );
        let mut finding = Finding::new(
            Severity::Warning,
            Hypothesis::confirmed(Cause::MemlockLimit),
            message,
            Subject::default(),
        );
        finding.verdict.next_steps.splice(..1, ["ulimit -l".to_owned()]);
        findings.push(
            finding
                .citing("limits", format!("RLIMIT_MEMLOCK is {limit} bytes, without CAP_IPC_LOCK")),
        );
    }
    Ok(format!("{} in this session; MPI and NCCL jobs usually need it unlimited", size(limit)))
}

fn of_another(setup: &Setup, process: &Locking) -> Option<Finding> {
    let (owner, limit, pinned) = (&process.owner, process.limit_bytes?, process.pinned_bytes);
    // Pages are pinned for other reasons too.
    let uses_rdma =
        || !setup.live || setup.listing.qps.iter().any(|(subject, _)| subject.pid() == owner.pid);
    let message = if process.starts_jobs && limit < JOB_LIMIT {
        format!("{owner}, limits its jobs to {} of registered memory.", size(limit))
    } else if !process.exempt && pinned >= limit - limit / 10 && uses_rdma() {
        format!("{owner}, has pinned {} of the {} that it may.", size(pinned), size(limit))
    } else {
        return None;
    };
    let subject = Subject { owner: Some(owner.clone()), ..Subject::default() };
    let finding = Finding::new(
        Severity::Warning,
        Hypothesis::likely(Cause::MemlockLimit, &[]),
        message,
        subject,
    );
    Some(
        finding.citing(
            "limits",
            format!("its RLIMIT_MEMLOCK is {limit} bytes, and {pinned} are pinned"),
        ),
    )
}

pub fn fragmentation(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    let failures: Vec<_> = logged(setup, Cause::MemoryPressure).map(|(_, line)| line).collect();
    let Some(last) = failures.last() else {
        return if setup.omissions.is_empty() {
            Ok("no allocation for RDMA has failed".into())
        } else {
            Err("it takes the kernel's log".into())
        };
    };
    let digits = last
        .message
        .split_once("order:")
        .and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next());
    let order = digits.and_then(|digits| digits.parse::<usize>().ok());
    let blocks = setup
        .memory
        .as_ref()
        .map(|memory| &memory.free_blocks[..])
        .filter(|blocks| !blocks.is_empty());
    let sum =
        |blocks: &[u64], from: usize| {
            blocks.iter().enumerate().skip(from).fold(0_u64, |sum, (order, &free)| {
                sum.saturating_add(free.saturating_mul(1 << order))
            })
        };
    let free = order.zip(blocks).map(|(order, blocks)| (order, sum(blocks, order), sum(blocks, 0)));
    let is_fragmented = free.is_some_and(|(_, large, all)| large <= all / 100);
    let message = format!(
        "The kernel's log has {} in RDMA or IPoIB code{}.",
        count_of(failures.len(), "failed allocation"),
        if is_fragmented { ", and memory is still too fragmented for such a block" } else { "" }
    );
    let severity = if is_fragmented { Severity::Error } else { Severity::Warning };
    let mut finding = Finding::new(
        severity,
        Hypothesis::confirmed(Cause::MemoryPressure),
        message,
        Subject::default(),
    );
    finding.verdict.evidence.push(last.clone());
    let state = free.map(|(order, large, all)| {
        format!("of {all} free pages, {large} are in blocks of order {order} or more")
    });
    findings
        .push(state.into_iter().fold(finding, |finding, state| finding.citing("buddyinfo", state)));
    Ok(String::new())
}

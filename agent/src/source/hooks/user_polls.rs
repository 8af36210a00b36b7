//! `--deep` in programs: hooks the function through which each polls its CQs.
//!
//! Attaching waits for the memory locks of other processes, so a thread of its own does it.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use anyhow::{Result, ensure};
use aya::programs::UProbe;
use aya::programs::uprobe::UProbeScope;

use super::programs::{Link, Programs, attach_uprobe};
use super::{provider, seccomp};
use crate::model::{Coverage, CoverageReport, Event, Owner, Subject};
use crate::source::{Closed, Feed};

/// The most processes that `--deep` follows at once.
const PROCESS_LIMIT: usize = 256;

/// One QP of a process to follow.
pub struct ProcessQp {
    pub owner: Owner,
    pub user_handle: u64,
    pub qp_num: u32,
}

/// Hooks the poll function of each process whose QP is sent to it, until the sender is dropped.
pub fn follow_polls(programs: &mut Programs, feed: &Feed) -> Result<SyncSender<ProcessQp>> {
    ensure!(
        !seccomp::uretprobes_can_kill(),
        "programs are not traced, because on this kernel that kills any with a seccomp filter, as in a \
         container: update to Linux 6.12.14, 6.13.3 or later. `--deep kernel` is safe"
    );
    let mut pair = [programs.uprobe("user_polled")?, programs.uprobe("user_poll")?];
    let (sender, qps) = mpsc::sync_channel(4096);
    feed.spawn("deep", move |feed| follow(&mut pair, &qps, feed));
    Ok(sender)
}

#[derive(Default)]
struct Followed {
    /// A process may use devices of several providers.
    functions: HashMap<(String, u64), Vec<Link>>,
    reported_failure: bool,
}

fn follow(pair: &mut [UProbe; 2], qps: &Receiver<ProcessQp>, feed: &Feed) -> Result<(), Closed> {
    let mut followed: HashMap<u32, Followed> = HashMap::new();
    loop {
        let qp = match qps.recv_timeout(Duration::from_secs(2)) {
            Ok(qp) => qp,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => {
                followed.retain(|pid, _| Path::new(&format!("/proc/{pid}")).exists());
                continue;
            }
        };
        let Some(pid) = qp.owner.pid.and_then(NonZeroU32::new) else { continue };
        let has_room = followed.len() < PROCESS_LIMIT || followed.contains_key(&pid.get());
        let process = followed.entry(if has_room { pid.get() } else { 0 }).or_default();
        let mut hook = || -> Result<Option<String>> {
            ensure!(has_room, "--deep follows at most {PROCESS_LIMIT} processes");
            let function = provider::poll_function(pid.get(), qp.user_handle, qp.qp_num)?;
            let place = (function.library.clone(), function.offset);
            if process.functions.contains_key(&place) {
                return Ok(None);
            }
            let each = |program| {
                attach_uprobe(
                    program,
                    function.offset.into(),
                    &function.file,
                    UProbeScope::OneProcess(pid),
                )
            };
            process.functions.insert(place, pair.iter_mut().map(each).collect::<Result<_>>()?);
            Ok(Some(format!("{} polls through {}", qp.owner, function.library)))
        };
        let (coverage, reason) = match hook() {
            Ok(Some(found)) => (Coverage::Attached, found),
            // A QP may be gone before it is looked at; that matters only if none could be followed.
            Err(error)
                if process.functions.is_empty()
                    && !std::mem::replace(&mut process.reported_failure, true) =>
            {
                (Coverage::Failed, format!("{}: {error:#}", qp.owner))
            }
            _ => continue,
        };
        let mut report = CoverageReport::of("provider_poll_cq", coverage, Some(reason));
        report.hooks[0].hot = coverage == Coverage::Attached;
        feed.send_event(
            Subject { owner: Some(qp.owner), ..Subject::default() },
            Event::AgentCoverage(report),
        )?;
    }
}

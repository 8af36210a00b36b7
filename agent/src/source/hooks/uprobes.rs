//! Hooks in programs. Attaching one waits for the memory locks of other processes, so a thread of its
//! own does it.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachLocation, UProbeScope};

use super::programs::{Link, Programs};
use super::provider;
use crate::model::{Coverage, CoverageReport, Event, HookStatus, Owner, Subject};
use crate::source::{Closed, Feed};

const STATUS_FUNCTION: &str = "ibv_wc_status_str";
/// How long the start waits for the first uprobe.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(3);
/// The most processes that `--deep` follows at once.
const PROCESS_LIMIT: usize = 256;

fn attach(
    program: &mut UProbe,
    at: UProbeAttachLocation,
    file: &Path,
    scope: UProbeScope,
) -> Result<Link> {
    let link = program.attach(at, file, scope)?;
    Ok(Box::new(program.take_link(link)?))
}

/// The host's libibverbs, also when the agent runs in a container.
fn library() -> Option<PathBuf> {
    let folders = [
        "usr/lib/x86_64-linux-gnu",
        "usr/lib/aarch64-linux-gnu",
        "usr/lib64",
        "usr/lib",
        "usr/local/lib",
    ];
    let paths = ["/proc/1/root", ""]
        .into_iter()
        .flat_map(|root| folders.map(|folder| format!("{root}/{folder}/libibverbs.so.1")));
    paths.map(PathBuf::from).find(|path| path.exists())
}

/// Attaches the uprobe that reports the completion statuses that programs print.
pub fn watch_statuses(programs: &mut Programs) -> (HookStatus, Option<Link>) {
    let (sender, receiver) = mpsc::channel();
    let mut try_attach = || -> Result<Option<Link>> {
        let mut program = programs.uprobe("user_status_named")?;
        let sender = sender.clone();
        std::thread::Builder::new().spawn(move || {
            let attach = |file: PathBuf| {
                attach(&mut program, STATUS_FUNCTION.into(), &file, UProbeScope::AllProcesses)
            };
            sender.send(library().map(attach).transpose())
        })?;
        receiver.recv_timeout(ATTACH_TIMEOUT).context("a process that maps libibverbs is stuck")?
    };
    let (coverage, reason, link) = match try_attach() {
        Ok(Some(link)) => (Coverage::Attached, None, Some(link)),
        Ok(None) => (Coverage::Absent, Some("libibverbs is not installed".to_owned()), None),
        Err(error) => (Coverage::Failed, Some(format!("{error:#}")), None),
    };
    (CoverageReport::of(STATUS_FUNCTION, coverage, reason).hooks.remove(0), link)
}

/// One QP of a process to follow.
pub struct ProcessQp {
    pub owner: Owner,
    pub user_handle: u64,
    pub qp_num: u32,
}

/// Hooks the poll function of each process whose QP is sent to it, until the sender is dropped.
pub fn follow_polls(programs: &mut Programs, feed: &Feed) -> Result<SyncSender<ProcessQp>> {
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
            anyhow::ensure!(has_room, "--deep follows at most {PROCESS_LIMIT} processes");
            let function = provider::poll_function(pid.get(), qp.user_handle, qp.qp_num)?;
            let place = (function.library.clone(), function.offset);
            if process.functions.contains_key(&place) {
                return Ok(None);
            }
            let each = |program| {
                attach(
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

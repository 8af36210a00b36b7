//! Keeps a uprobe on the host's libibverbs, through which programs name the statuses that they print.
//!
//! Attaching waits for the memory locks of other processes, so a thread of its own does it.

use std::collections::VecDeque;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, SendError, Sender};
use std::time::Duration;

use aya::programs::UProbe;
use aya::programs::uprobe::UProbeScope;

use super::programs::{Link, Programs, attach_uprobe};
use crate::model::{Coverage, CoverageReport, HookStatus};
use crate::source::Feed;

const FUNCTION: &str = "ibv_wc_status_str";
/// How long the start waits for the uprobe.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(3);
const CHECK_EVERY: Duration = Duration::from_secs(5);
/// Programs that started before an upgrade still use the old file, so this many stay hooked.
const FILE_LIMIT: usize = 4;

/// Attaches the uprobe, and does so again whenever the library changes, until the sender is dropped.
pub fn follow(programs: &mut Programs, feed: &Feed) -> (HookStatus, Option<Sender<()>>) {
    let status =
        |(coverage, reason)| CoverageReport::of(FUNCTION, coverage, reason).hooks.remove(0);
    let mut probe = match programs.uprobe("user_status_named") {
        Ok(program) => Probe { program, links: VecDeque::new() },
        Err(error) => return (status((Coverage::Failed, Some(format!("{error:#}")))), None),
    };
    let (first_sender, first) = mpsc::sync_channel(0);
    let (running, stop) = mpsc::channel();
    feed.spawn("libibverbs", move |feed| {
        let mut library = Library::find();
        if let Err(SendError((coverage, reason))) =
            first_sender.send(probe.attach(library.as_ref()))
        {
            feed.report(FUNCTION, coverage, reason)?;
        }
        while stop.recv_timeout(CHECK_EVERY) == Err(RecvTimeoutError::Timeout) {
            let found = Library::find();
            if found != library {
                library = found;
                let (coverage, reason) = probe.attach(library.as_ref());
                let change = "libibverbs was installed or replaced".to_owned();
                feed.report(FUNCTION, coverage, reason.or(Some(change)))?;
            }
        }
        Ok(())
    });
    let stuck = (Coverage::Failed, Some("a process that maps libibverbs is stuck".to_owned()));
    (status(first.recv_timeout(ATTACH_TIMEOUT).unwrap_or(stuck)), Some(running))
}

/// A device number and an inode number.
type FileId = (u64, u64);

#[derive(PartialEq)]
struct Library {
    path: PathBuf,
    id: FileId,
    /// Its size and when it was written.
    contents: (u64, i64, i64),
}

impl Library {
    /// The host's libibverbs, also when the agent runs in a container.
    fn find() -> Option<Self> {
        let folders = [
            "usr/lib/x86_64-linux-gnu",
            "usr/lib/aarch64-linux-gnu",
            "usr/lib64",
            "usr/lib",
            "usr/local/lib",
        ];
        let mut paths = ["/proc/1/root", ""]
            .into_iter()
            .flat_map(|root| folders.map(|folder| format!("{root}/{folder}/libibverbs.so.1")));
        paths.find_map(|path| Some(Self::new(&fs::metadata(&path).ok()?, path.into())))
    }

    fn new(file: &Metadata, path: PathBuf) -> Self {
        let contents = (file.size(), file.mtime(), file.mtime_nsec());
        Self { path, id: (file.dev(), file.ino()), contents }
    }
}

struct Probe {
    program: UProbe,
    /// The newest first.
    links: VecDeque<(FileId, Link)>,
}

impl Probe {
    fn attach(&mut self, library: Option<&Library>) -> (Coverage, Option<String>) {
        let Some(Library { path, id, .. }) = library else {
            return (Coverage::Absent, Some("libibverbs is not installed".to_owned()));
        };
        // In a file that was overwritten, the old offset may be in the middle of an instruction.
        self.links.retain(|(hooked, _)| hooked != id);
        match attach_uprobe(&mut self.program, FUNCTION.into(), path, UProbeScope::AllProcesses) {
            Ok(link) => {
                self.links.push_front((*id, link));
                self.links.truncate(FILE_LIMIT);
                (Coverage::Attached, None)
            }
            Err(error) => (Coverage::Failed, Some(format!("{error:#}"))),
        }
    }
}

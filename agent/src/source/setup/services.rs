//! nfsd's listeners, waiting NFS requests, what the configuration asks for, and a captured kernel log.

use std::collections::VecDeque;
use std::time::Instant;
use std::{io, thread};

use super::root::Root;
use crate::model::setup::{NFS_STALL, RdmaConfig};
use crate::model::{Event, LogLine, Moment, Observation};
use crate::source::logs::kernel::Faults;
use crate::source::logs::words;
use crate::source::nfs::mounts::{NetworkMount, unescape};
use crate::source::{clock, nfs};

pub const PORTLIST: &str = "proc/fs/nfsd/portlist";

pub fn nfsd_ports(root: &Root) -> Option<Vec<(String, u16)>> {
    let listener = |line: &String| {
        let (transport, port) = line.split_once(char::is_whitespace)?;
        Some((transport.to_ascii_lowercase(), port.trim().parse().ok()?))
    };
    root.has(PORTLIST).then(|| root.settings(PORTLIST).iter().filter_map(listener).collect())
}

/// Reads the queues of the RDMA mounts until no request waits, or one has waited long enough to be a stall.
pub fn nfs_queues(mounts: &[NetworkMount]) -> Vec<Observation> {
    const PAUSES: u32 = 5;
    // `check` has little time beyond the stall, so neither the readings nor the search for tasks may add to it.
    let mut queues = nfs::Queues::new(nfs::TaskSearch::Background);
    let mut readings = queues.poll(mounts, clock::now());
    let began = Instant::now();
    for pause in 1..=PAUSES {
        thread::sleep((NFS_STALL * pause / PAUSES).saturating_sub(began.elapsed()));
        readings = queues.poll(mounts, clock::now());
        if !readings.iter().any(|it| matches!(&it.event, Event::NfsQueue(it) if it.oldest_ms > 0)) {
            break;
        }
    }
    readings.retain(|reading| matches!(reading.event, Event::NfsQueue(_)));
    readings
}

pub fn rdma_config(root: &Root) -> RdmaConfig {
    let mut files = vec!["/etc/nfs.conf".to_owned()];
    let extra =
        root.names("etc/nfs.conf.d").into_iter().flatten().filter(|name| name.ends_with(".conf"));
    files.extend(extra.map(|name| format!("/etc/nfs.conf.d/{name}")));
    // The last file that sets it decides.
    let last =
        files.into_iter().rev().find_map(|file| Some((nfsd_rdma(&root.settings(&file))?, file)));
    let names_rdma = |line: &String| line.split([' ', '\t', '=']).any(|word| word == "rdma");
    RdmaConfig {
        mounts: root.settings("etc/fstab").iter().filter_map(|line| rdma_mount(line)).collect(),
        nfsd: last.and_then(|(wanted, file)| wanted.then_some(file)),
        nvme: root.settings("etc/nvme/discovery.conf").iter().any(names_rdma),
    }
}

/// The mount point of an `fstab` line that asks for NFS over RDMA.
pub fn rdma_mount(line: &str) -> Option<String> {
    let [_, path, "nfs" | "nfs4", options, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let wanted =
        options.split(',').any(|option| matches!(option, "rdma" | "proto=rdma" | "proto=rdma6"));
    wanted.then(|| unescape(path.strip_suffix('/').unwrap_or(path)))
}

/// `rdma` under `[nfsd]` is a flag or, in older releases, a port.
fn nfsd_rdma(settings: &[String]) -> Option<bool> {
    let (mut section, mut wanted) = (String::new(), None);
    for line in settings {
        let line = line
            .split('#')
            .next()
            .unwrap_or_default()
            .replace([' ', '\t', '"'], "")
            .to_ascii_lowercase();
        match line.split_once('=') {
            Some(("rdma", value)) if section == "[nfsd]" => {
                wanted = Some(!matches!(value, "" | "0" | "n" | "no" | "f" | "false" | "off"));
            }
            Some(_) => {}
            None => section = line,
        }
    }
    wanted
}

/// The last lines that show a fault, in the log that a report holds. Their times are unknown.
pub fn captured_log(root: &Root) -> io::Result<Vec<Observation>> {
    const KEPT: usize = 200;
    let places = ["sos_commands/kernel/dmesg", "dmesg", "var/log/dmesg"];
    let log = places
        .iter()
        .find_map(|place| root.text(place))
        .ok_or_else(|| io::Error::other("it was not captured"))?;
    let (mut faults, mut found) = (Faults::default(), VecDeque::new());
    for line in log.lines() {
        let line = line
            .strip_prefix('[')
            .and_then(|rest| rest.split_once("] "))
            .map_or(line, |(_, text)| text);
        let line = &line[..line.floor_char_boundary(1024)];
        let Some(fault) = faults.see(line, &line.to_ascii_lowercase()) else { continue };
        let text = fault
            .heading
            .map_or_else(|| line.to_owned(), |heading| format!("{heading}, in {}", line.trim()));
        let subject = words::subject(&text);
        if found.len() == KEPT {
            found.pop_front();
        }
        found.push_back(Observation {
            at: Moment::default(),
            subject,
            event: Event::KernelLog(LogLine { text, suggests: None }),
        });
    }
    Ok(found.into())
}

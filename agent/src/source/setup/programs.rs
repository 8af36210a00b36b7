//! Processes and their TCP sockets. A descriptor's link is read and never followed, so no mount is touched.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use procfs_core::net::{TcpNetEntries, TcpState};
use procfs_core::{ExplicitSystemInfo, FromBufReadSI};

use crate::model::usage::{Program, Socket};
use crate::source::process;

/// The processes that `wanted` picks by pid and command.
pub fn read(wanted: impl Fn(u32, &str) -> bool) -> Vec<Program> {
    let comm = |pid: u32| process::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    let mut by_namespace = HashMap::new();
    let program = |pid: u32| {
        let sockets = inodes(pid).map(|inodes| {
            let namespace = fs::read_link(format!("/proc/{pid}/ns/net")).ok();
            let table = by_namespace.entry(namespace).or_insert_with(|| table(pid));
            inodes.iter().filter_map(|inode| table.get(inode)).copied().collect()
        });
        Program { owner: process::of_thread(pid), sockets }
    };
    process::ids("/proc")
        .filter(|&pid| wanted(pid, comm(pid).trim_end_matches('\n')))
        .map(program)
        .collect()
}

fn inodes(pid: u32) -> Option<BTreeSet<u64>> {
    let inode = |entry: fs::DirEntry| {
        fs::read_link(entry.path())
            .ok()?
            .to_str()?
            .strip_prefix("socket:[")?
            .strip_suffix(']')?
            .parse()
            .ok()
    };
    Some(fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().filter_map(inode).collect())
}

/// The sockets of a process's network namespace, by inode.
fn table(pid: u32) -> HashMap<u64, Socket> {
    let tables = ["tcp", "tcp6"]
        .map(|file| process::read(format!("/proc/{pid}/net/{file}")).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(socket).collect()
}

pub(super) fn socket(line: &str) -> Option<(u64, Socket)> {
    // Only the byte order is used.
    let system = ExplicitSystemInfo {
        boot_time_secs: 0,
        ticks_per_second: 0,
        page_size: 0,
        is_little_endian: cfg!(target_endian = "little"),
    };
    // The parser skips a heading and fails at any bad line, so each line is a table of its own.
    let table = TcpNetEntries::from_buf_read(format!("\n{line}").as_bytes(), &system);
    let entry = table.ok()?.0.pop()?;
    let peer = (entry.state != TcpState::Listen).then(|| entry.remote_address.into());
    Some((entry.inode, Socket { local: entry.local_address.into(), peer }))
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    #[test]
    fn addresses_of_both_families_are_decoded() {
        let local = |addr: &str| {
            let (_, socket) = socket(&format!("0: {addr} 00000000:0000 0A 0:0 0:0 0 0 0 77"))?;
            Some(socket.local.to_string())
        };
        assert_eq!(local("020200C0:0801").unwrap(), "192.0.2.2:2049");
        assert_eq!(local("B80D0120000000000000000002000000:0016").unwrap(), "[2001:db8::2]:22");
        assert_eq!(local("0200C0:0801"), None);
    }
}

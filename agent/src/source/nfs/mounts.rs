//! Network mounts, from `mountinfo`.

use std::fs::File;
use std::net::IpAddr;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::knowledge::consumers::{self, NFS};
use crate::model::{Event, MountInfo, Observation, Peer, Subject, Transport};
use crate::source::{process, seen};

/// The processes whose mounts are the host's: init, for an agent in a namespace of its own, and the agent.
const VIEWERS: [&str; 2] = ["1", "self"];
const NFS_TCP_PORT: u16 = 2049;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkMount {
    pub path: String,
    /// `major:minor` of its superblock.
    pub superblock: String,
    pub server: Option<Peer>,
    /// The process in whose mount namespace it was seen: a pid, or `self`.
    pub viewer: String,
    pub info: MountInfo,
}

impl NetworkMount {
    pub fn is_nfs(&self) -> bool {
        NFS.file_systems.contains(&self.info.fs_type.as_str())
    }

    pub fn uses_nfs_rdma(&self) -> bool {
        self.is_nfs() && self.info.transport == Some(Transport::Rdma)
    }

    pub fn subject(&self) -> Subject {
        Subject { peer: self.server, mounts: vec![self.path.clone()], ..Subject::default() }
    }

    pub fn added(&self) -> Observation {
        seen(self.subject(), Event::MountAdded(self.info.clone()))
    }
}

/// The host's network mounts, and those of the agent's own namespace that the host lacks.
pub fn all() -> Vec<NetworkMount> {
    let [mut host, mut own] = VIEWERS.map(of_process);
    own.retain(|own| !host.iter().any(|known| known.superblock == own.superblock));
    host.append(&mut own);
    host
}

/// The network mounts that a process sees. `viewer` is a pid, or `self`.
pub fn of_process(viewer: &str) -> Vec<NetworkMount> {
    parse(&process::read(format!("/proc/{viewer}/mountinfo")).unwrap_or_default(), viewer)
}

pub fn parse(mountinfo: &str, viewer: &str) -> Vec<NetworkMount> {
    mountinfo.lines().filter_map(|line| parse_line(line, viewer)).collect()
}

fn parse_line(line: &str, viewer: &str) -> Option<NetworkMount> {
    let mount = procfs_core::process::MountInfo::from_line(line).ok()?;
    let consumer = consumers::of_file_system(&mount.fs_type)?;
    let export = unescape(&mount.mount_source.unwrap_or_default());
    let option = |name: &str| mount.super_options.get(name)?.as_deref();
    let transport = match option("proto").map(|proto| proto.trim_end_matches('6')) {
        Some("rdma") => Some(Transport::Rdma),
        Some("tcp") => Some(Transport::Tcp),
        Some("udp") => Some(Transport::Udp),
        _ => consumer.transport_of(&export, |name| mount.super_options.contains_key(name)),
    };
    let addr = option("addr")
        .or_else(|| export.split(['@', ':']).next())
        .and_then(|addr| addr.split('%').next()?.parse::<IpAddr>().ok());
    let usual_port = match transport {
        Some(Transport::Rdma) => consumer.port,
        _ => (consumer.name == NFS.name).then_some(NFS_TCP_PORT),
    };
    let port = option("port").and_then(|port| port.parse().ok()).filter(|&port| port != 0);
    Some(NetworkMount {
        path: unescape(&mount.mount_point.to_string_lossy()),
        superblock: mount.majmin,
        server: addr.map(|addr| Peer { port: port.or(usual_port), ..addr.into() }),
        viewer: viewer.to_owned(),
        info: MountInfo { fs_type: mount.fs_type, export, transport },
    })
}

/// Undoes the escapes with which the kernel writes a path.
pub fn unescape(text: &str) -> String {
    [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\043", "#"), ("\\134", "\\")]
        .iter()
        .fold(text.to_owned(), |text, (escape, plain)| text.replace(escape, plain))
}

/// `mount.removed` and `mount.added` for what differs.
pub fn changes(before: &[NetworkMount], after: &[NetworkMount]) -> Vec<Observation> {
    fn only_in<'a>(these: &'a [NetworkMount], others: &[NetworkMount]) -> Vec<&'a NetworkMount> {
        let others: std::collections::HashSet<_> =
            others.iter().map(|mount| (&mount.path, &mount.superblock)).collect();
        these.iter().filter(|mount| !others.contains(&(&mount.path, &mount.superblock))).collect()
    }
    let removed =
        only_in(before, after).into_iter().map(|mount| seen(mount.subject(), Event::MountRemoved));
    removed.chain(only_in(after, before).into_iter().map(NetworkMount::added)).collect()
}

/// The mount tables, held open because the kernel wakes their readers at each change.
pub struct Table(Vec<File>);

impl Table {
    pub fn open() -> Self {
        Self(
            VIEWERS
                .iter()
                .filter_map(|viewer| File::open(format!("/proc/{viewer}/mountinfo")).ok())
                .collect(),
        )
    }

    /// Waits for a change, at most for `limit`. Returns whether there was one.
    pub fn wait(&mut self, limit: Option<Duration>) -> bool {
        let mut files: Vec<PollFd> =
            self.0.iter().map(|file| PollFd::new(file, PollFlags::PRI)).collect();
        let changed =
            poll(&mut files, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref())
                != Ok(0);
        if changed {
            // A host that starts containers changes its mounts hundreds of times a second.
            std::thread::sleep(Duration::from_millis(100));
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn network_mounts_name_their_server_and_transport() {
        let mounts = parse(
            "25 1 254:0 / / rw - ext4 /dev/vda rw\n\
             41 25 0:32 / /mnt/my\\040data rw shared:3 - nfs4 s:/data rw,proto=rdma,port=20049,clientaddr=192.0.2.1,addr=192.0.2.2\n\
             not a mount\n\
             42 25 0:33 / /home rw - nfs s:/home rw,mountproto=udp,proto=tcp6,mountaddr=::1,addr=fe80::2%eth0\n\
             43 25 0:34 / /lustre rw - lustre 192.0.2.21@o2ib:/scratch rw,flock\n",
            "self",
        );
        let read: Vec<_> = mounts
            .iter()
            .map(|m| (m.path.as_str(), m.server.unwrap().to_string(), m.info.transport))
            .collect();
        assert_eq!(
            read,
            [
                ("/mnt/my data", "192.0.2.2:20049".to_owned(), Some(Transport::Rdma)),
                ("/home", "[fe80::2]:2049".to_owned(), Some(Transport::Tcp)),
                ("/lustre", "192.0.2.21".to_owned(), Some(Transport::Rdma)),
            ]
        );
    }
}

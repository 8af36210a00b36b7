//! The network mounts of every mount namespace, and what is known of each without touching it.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use crate::model::recording::Mounted;
use crate::model::{MountInfo, Owner, Transport};
use crate::source::nfs::mounts::{self, NetworkMount};
use crate::source::nfs::stats::{self, MountStats};
use crate::source::process;

/// The host's first. A copy of a mount in another namespace, at the same path, is left out.
pub fn everywhere() -> Vec<NetworkMount> {
    let namespace = |viewer: &str| fs::read_link(format!("/proc/{viewer}/ns/mnt")).ok();
    let mut namespaces = HashSet::new();
    let others = process::ids("/proc").map(|pid| pid.to_string());
    let viewers = ["1".to_owned(), "self".to_owned()].into_iter().chain(others).filter(|viewer| {
        // Only root may ask for another user's namespace; anyone may read init's mounts.
        namespace(viewer).map_or(viewer == "1", |namespace| namespaces.insert(namespace))
    });
    let mut known = HashSet::new();
    viewers
        .flat_map(|viewer| mounts::of_process(&viewer))
        .filter(|mount| known.insert((mount.path.clone(), mount.superblock.clone())))
        .collect()
}

/// Stands for a mount that no table lists: one that is being made, or that `umount -l` detached.
pub fn unlisted(server: SocketAddr) -> NetworkMount {
    NetworkMount {
        path: String::new(),
        superblock: String::new(),
        server: Some(server.into()),
        viewer: "self".into(),
        info: MountInfo {
            fs_type: "nfs".into(),
            export: String::new(),
            transport: Some(Transport::Rdma),
        },
    }
}

pub fn is_fuse(mount: &NetworkMount) -> bool {
    mount.info.fs_type.starts_with("fuse")
}

/// By path, with the idle time of the mount's least idle transport.
fn statistics_of(viewer: &str) -> HashMap<String, (MountStats, Option<Duration>)> {
    let of_mount = |text: &str| {
        let idle = |line: &str| {
            line.trim().strip_prefix("xprt:")?.split_ascii_whitespace().nth(5)?.parse().ok()
        };
        let (path, stats) = stats::parse(text).into_iter().next()?;
        Some((path, (stats, text.lines().filter_map(idle).min().map(Duration::from_secs))))
    };
    let table = process::read(format!("/proc/{viewer}/mountstats")).unwrap_or_default();
    table.split("\ndevice ").filter_map(of_mount).collect()
}

pub fn describe(mounts: &[NetworkMount]) -> Vec<Mounted> {
    let mut statistics = HashMap::new();
    let describe = |mount: &NetworkMount| {
        let known = mount.uses_nfs_rdma().then(|| {
            let all = statistics
                .entry(mount.viewer.clone())
                .or_insert_with(|| statistics_of(&mount.viewer));
            all.get(&mount.path).copied()
        });
        let (stats, idle) = known.flatten().unwrap_or_default();
        let waiting = || {
            let connection = mount.superblock.strip_prefix("0:").filter(|_| is_fuse(mount))?;
            process::read(format!("/sys/fs/fuse/connections/{connection}/waiting"))?
                .trim()
                .parse()
                .ok()
        };
        Mounted {
            path: mount.path.clone(),
            info: mount.info.clone(),
            server: mount.server,
            seen_by: mount.viewer.parse().ok().filter(|&pid| pid != 1).map(process::of_thread),
            transports: stats.transports,
            connects: stats.connects,
            timeouts: stats.major_timeouts,
            idle,
            daemons: Vec::new(),
            waiting: waiting(),
        }
    };
    mounts.iter().map(describe).collect()
}

/// The `candidates` that serve FUSE: for each path, those that name it on their command line, or
/// else those that name none of the others. The kernel does not say who serves which.
pub fn daemons(candidates: Vec<Owner>, paths: &[String]) -> Vec<Vec<Owner>> {
    let serving = |owner: Owner| {
        let pid = owner.pid?;
        // Reading such a link, unlike following it, asks nothing of the file system.
        let is_fuse = |fd: fs::DirEntry| {
            fs::read_link(fd.path()).is_ok_and(|file| file == Path::new("/dev/fuse"))
        };
        fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().any(is_fuse).then_some(())?;
        let words = process::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let named = paths
            .iter()
            .position(|path| words.split('\0').any(|word| Path::new(word) == Path::new(path)));
        Some((owner, named))
    };
    let daemons: Vec<(Owner, Option<usize>)> = candidates.into_iter().filter_map(serving).collect();
    let naming = |index: Option<usize>| -> Vec<Owner> {
        daemons
            .iter()
            .filter(|(_, named)| *named == index)
            .map(|(owner, _)| owner.clone())
            .collect()
    };
    (0..paths.len())
        .map(|index| {
            Some(naming(Some(index))).filter(|own| !own.is_empty()).unwrap_or_else(|| naming(None))
        })
        .collect()
}

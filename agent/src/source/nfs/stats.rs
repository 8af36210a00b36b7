//! The RPC statistics in `mountstats`.

use std::collections::HashMap;

use super::mounts::unescape;
use crate::model::{NfsActivity, Operations};
use crate::source::process;

/// One NFS/RDMA mount. The transport's figures are shared by all mounts of its server, and are summed
/// over `nconnect`. Sends minus receives is no count of outstanding requests: retransmissions skew it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MountStats {
    pub transports: u32,
    pub connects: u64,
    /// Since any transport was last used; 0 while one is disconnected.
    pub idle_s: Option<u64>,
    pub sends: u64,
    pub receives: u64,
    /// This mount's own finished operations.
    pub operations: u64,
    pub major_timeouts: u64,
    /// Since it was mounted.
    pub(crate) finished: NfsActivity,
}

/// By mount path, for the mounts that a process sees. `viewer` is a pid, or `self`.
pub fn of_process(viewer: &str) -> HashMap<String, MountStats> {
    parse(&process::read(format!("/proc/{viewer}/mountstats")).unwrap_or_default())
}

pub fn parse(mountstats: &str) -> HashMap<String, MountStats> {
    mountstats.split("\ndevice ").filter_map(parse_mount).collect()
}

fn parse_mount(text: &str) -> Option<(String, MountStats)> {
    let mut lines = text.lines();
    let path = lines.next()?.split_once(" mounted on ")?.1.split(' ').next()?;
    let mut stats = MountStats::default();
    let add = |total: &mut u64, word: Option<&str>| {
        *total = total.saturating_add(word.and_then(|word| word.parse().ok()).unwrap_or(0));
    };
    for line in lines {
        let mut words = line.split_ascii_whitespace();
        match words.next() {
            Some("xprt:") if words.next() == Some("rdma") => {
                stats.transports += 1;
                add(&mut stats.connects, words.nth(2));
                let idle = words.nth(1).and_then(|word| word.parse().ok());
                stats.idle_s = stats.idle_s.into_iter().chain(idle).min();
                add(&mut stats.sends, words.next());
                add(&mut stats.receives, words.next());
            }
            // After the transports comes a line for each operation.
            Some(name) if stats.transports > 0 && name.ends_with(':') => {
                let [operations, sends, timeouts, sent, received, queue_ms, reply_ms] = [(); 7]
                    .map(|()| words.next().and_then(|word| word.parse::<u64>().ok()).unwrap_or(0));
                stats.operations = stats.operations.saturating_add(operations);
                stats.major_timeouts = stats.major_timeouts.saturating_add(timeouts);
                let all = &mut stats.finished;
                all.retransmissions =
                    all.retransmissions.saturating_add(sends.saturating_sub(operations));
                *match name {
                    "READ:" | "READ_PLUS:" => &mut all.reads,
                    "WRITE:" => &mut all.writes,
                    "GETATTR:" | "ACCESS:" | "LOOKUP:" => &mut all.lookups,
                    _ => &mut all.others,
                } += Operations {
                    operations,
                    bytes: sent.saturating_add(received),
                    queue_ms,
                    reply_ms,
                };
            }
            _ => {}
        }
    }
    (stats.transports > 0).then(|| (unescape(path), stats))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transports_are_summed_and_tcp_is_left_out() {
        let stats = parse(
            "device /dev/vda mounted on / with fstype ext4\n\
             device s:/data mounted on /mnt/a\\040b with fstype nfs4 statvers=1.1\n\
             \tbytes:\t0 0 0 8192\n\
             \txprt:\trdma 0 0 1 0 0 26 25 0\n\
             \txprt:\trdma 0 0 2 0 0 4 4 0\n\
             \tper-op statistics\n\
             \t        NULL: 1 1 0 40 24 128 12 144 0\n\
             \t       WRITE: 7 9 2 8372 112 2 29 32 0\n\
             device s:/t mounted on /t with fstype nfs4 statvers=1.1\n\
             \txprt:\ttcp 0 0 1 0 0 26 26 0\n",
        );
        let wanted = MountStats {
            transports: 2,
            connects: 3,
            idle_s: Some(0),
            sends: 30,
            receives: 29,
            operations: 8,
            major_timeouts: 2,
            finished: NfsActivity {
                writes: Operations { operations: 7, bytes: 8484, queue_ms: 2, reply_ms: 29 },
                others: Operations { operations: 1, bytes: 64, queue_ms: 128, reply_ms: 12 },
                retransmissions: 2,
                ..NfsActivity::default()
            },
        };
        assert_eq!(stats, HashMap::from([("/mnt/a b".to_owned(), wanted)]));
    }
}

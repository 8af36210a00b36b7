//! Turns the totals in `mountstats` into `nfs.activity`: what each mount finished, and how long that took.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::mounts::NetworkMount;
use super::stats;
use crate::knowledge::consumers::NFS;
use crate::model::{Event, Moment, Mono, NfsActivity, Observation, Owner, Subject, millis};
use crate::source::process;

/// The kernel writes some 3 KB for each mount, so a reading is put off by this for each.
const COST_OF_A_MOUNT: Duration = Duration::from_millis(20);

pub(crate) struct Activity {
    every: Duration,
    read_at: Option<Mono>,
    /// The NFS client's count of calls, at the last reading.
    calls: Option<u64>,
    /// By superblock.
    totals: HashMap<String, NfsActivity>,
}

impl Activity {
    pub fn new(every: Duration) -> Self {
        Self { every, read_at: None, calls: None, totals: HashMap::new() }
    }

    pub fn interval(&self, mounts: &[NetworkMount]) -> Duration {
        self.every.max(COST_OF_A_MOUNT * mounts.len() as u32)
    }

    /// Takes a reading if one is due. A mount that finished nothing is left out.
    pub fn poll(&mut self, mounts: &[NetworkMount], now: Moment) -> Vec<Observation> {
        let every = self.interval(mounts);
        // The caller's rounds are about a second apart, and must not miss one by a moment.
        let waited = self.read_at.map(|earlier| now.mono.since(earlier));
        if waited.is_some_and(|it| it < every * 9 / 10)
            || !mounts.iter().any(NetworkMount::uses_nfs_rdma)
        {
            return Vec::new();
        }
        self.read_at = Some(now.mono);
        let calls = process::read("/proc/net/rpc/nfs").map(|text| calls_for_work(&text));
        // That count is of this network namespace alone, which has none if the mounts are another's.
        let is_counted = calls > Some(0);
        if std::mem::replace(&mut self.calls, calls) == self.calls && is_counted {
            return Vec::new();
        }
        let mut by_superblock: BTreeMap<&String, Vec<&NetworkMount>> = BTreeMap::new();
        for mount in mounts.iter().filter(|mount| mount.uses_nfs_rdma()) {
            by_superblock.entry(&mount.superblock).or_default().push(mount);
        }
        let (before, mut tables) = (std::mem::take(&mut self.totals), HashMap::new());
        let observe = |(superblock, mounts): (&String, Vec<&NetworkMount>)| {
            let first = mounts.first()?;
            let table = tables
                .entry(first.viewer.clone())
                .or_insert_with(|| stats::of_process(&first.viewer));
            let totals = table.get(&first.path)?.finished;
            self.totals.insert(superblock.clone(), totals);
            let activity = difference(totals, *before.get(superblock)?, millis(waited?));
            let subject = Subject {
                mounts: mounts.iter().map(|mount| mount.path.clone()).collect(),
                owner: Some(Owner::of_module(NFS.module)),
                ..first.subject()
            };
            let event = Event::NfsActivity(activity.into());
            (activity.total().operations > 0).then_some(Observation { at: now, subject, event })
        };
        by_superblock.into_iter().filter_map(observe).collect()
    }
}

/// The calls in `/proc/net/rpc/nfs`, but for those by which an idle NFSv4 client keeps its lease.
fn calls_for_work(text: &str) -> u64 {
    const RENEW: usize = 11;
    const SEQUENCE: usize = 41;
    let counts = |label: &str, left_out: &[usize]| {
        // The first number is how many follow.
        let counts = process::field(text, label).unwrap_or_default().split(' ').skip(1);
        let counts = counts.enumerate().filter(|(procedure, _)| !left_out.contains(procedure));
        counts.filter_map(|(_, count)| count.parse().ok()).fold(0, u64::wrapping_add)
    };
    counts("proc3 ", &[]).wrapping_add(counts("proc4 ", &[RENEW, SEQUENCE]))
}

fn difference(now: NfsActivity, before: NfsActivity, interval_ms: u64) -> NfsActivity {
    NfsActivity {
        interval_ms,
        reads: now.reads.since(before.reads),
        writes: now.writes.since(before.writes),
        lookups: now.lookups.since(before.lookups),
        others: now.others.since(before.others),
        retransmissions: now.retransmissions.saturating_sub(before.retransmissions),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewing_a_lease_is_no_work() {
        let mut v4 = ["0"; 69];
        (v4[2], v4[11], v4[41]) = ("5", "300", "400");
        let text = format!("net 0 0 0 0\nrpc 708 0 708\nproc3 2 1 2\nproc4 69 {}\n", v4.join(" "));
        assert_eq!(calls_for_work(&text), 8);
    }
}

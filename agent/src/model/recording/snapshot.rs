//! The state of a host during the few seconds for which `postmortem` watches it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::model::{CmInfo, Coverage, Event, Moment, MountInfo, Observation, Owner, Peer, Subject};

#[derive(Clone, Default)]
pub struct Snapshot {
    /// As an agent would have made them, in order.
    pub observations: Vec<Observation>,
    /// What the kernel had logged before.
    pub log: Vec<Observation>,
    pub mounts: Vec<Mounted>,
    /// For each NFS server, the procedures of the requests that waited the whole time.
    pub unanswered: BTreeMap<SocketAddr, Vec<String>>,
    pub sleepers: Vec<StuckTask>,
    pub nfsd: Option<Nfsd>,
    /// Addresses for which ARP has had no answer.
    pub silent_neighbours: BTreeSet<IpAddr>,
    /// For each server, the local address by which IP routing reaches it.
    pub routes: BTreeMap<IpAddr, IpAddr>,
    pub watched: Duration,
}

impl Snapshot {
    /// A request that has waited this long is stalled. It is watched a little longer.
    pub(crate) const STALL: Duration = Duration::from_millis(2500);

    pub(crate) fn end(&self) -> Moment {
        self.observations.last().map(|last| last.at).unwrap_or_default()
    }

    pub(crate) fn cm_ids(&self) -> impl Iterator<Item = (&Subject, &CmInfo)> {
        self.observations.iter().filter_map(|observation| match &observation.event {
            Event::CmListed(id) => Some((&observation.subject, id)),
            _ => None,
        })
    }

    /// The sources that could not be read, with the reasons.
    pub(crate) fn unread(&self) -> BTreeMap<&str, &str> {
        let hooks = self.observations.iter().flat_map(|observation| match &observation.event {
            Event::AgentCoverage(report) => &report.hooks[..],
            _ => &[],
        });
        let failed = hooks.filter(|it| matches!(it.coverage, Coverage::Failed | Coverage::Absent));
        failed.map(|hook| (&*hook.name, hook.reason.as_deref().unwrap_or_default())).collect()
    }

    /// Whether a CM id or a device that is not listed is really not there.
    pub(crate) fn is_complete(&self) -> bool {
        self.observations.iter().any(|observation| observation.event == Event::DeviceCensus)
            && self.unread().keys().all(|name| matches!(*name, "kmsg" | "nfs_requests" | "tasks"))
    }
}

/// A network mount, in any mount namespace.
#[derive(Clone, Debug)]
pub struct Mounted {
    pub path: String,
    pub info: MountInfo,
    pub server: Option<Peer>,
    /// A process of the namespace, if that is not the host's.
    pub seen_by: Option<Owner>,
    /// Of NFS over RDMA: its transports, their successful connects, and its major timeouts.
    pub transports: u32,
    pub connects: u64,
    pub timeouts: u64,
    /// For how long no request has finished on its transports.
    pub idle: Option<Duration>,
    /// Of FUSE: the processes that may serve it, and the requests that they have yet to answer.
    pub daemons: Vec<Owner>,
    pub waiting: Option<u32>,
}

/// A task that slept in the kernel the whole time, without waking once.
#[derive(Clone, Debug)]
pub struct StuckTask {
    pub owner: Owner,
    pub waits_in: String,
    /// Its kernel stack, a frame a line. Only root may read it.
    pub stack: String,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Nfsd {
    pub threads: u64,
    pub calls: u64,
    pub bad_calls: u64,
    /// How often a send queue was full.
    pub starved: u64,
}

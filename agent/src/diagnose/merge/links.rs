//! Finds the connections of which both ends were recorded.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use super::Clocks;
use super::host_log::HostLog;
use crate::model::recording::{End, Matched};
use crate::model::{CmEvent, Entry, Event, Origin, Peer, QpState, Severity, Subject, Time};

/// The ends kept for one host. A few would do for the clocks; the rest only add to a count.
const END_LIMIT: usize = 20_000;
const TIME_LIMIT: usize = 16;

/// A connection as one end sees it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    /// The connection manager's two endpoints. One port is random, so these hardly ever repeat.
    Endpoints { local: Peer, remote: Peer },
    /// QP numbers, for programs that connect without it.
    Qps { local: u32, remote: u32, peer: Peer },
}

/// What both ends see at nearly the same moment.
#[derive(Clone, Copy)]
enum Step {
    Up,
    Down,
}

struct Side {
    end: End,
    peer: Option<Peer>,
    /// When it took each `Step`.
    times: [Vec<Time>; 2],
}

struct Host {
    origin: Arc<Origin>,
    first: Time,
    sides: BTreeMap<Key, Side>,
    log: HostLog,
}

#[derive(Default)]
pub struct Links {
    hosts: Vec<Host>,
    host_index: HashMap<String, usize>,
    /// Whose each address, GID and LID is; `None` if several hosts claim it.
    owners: BTreeMap<Peer, Option<usize>>,
}

/// What two hosts have in common, by one kind of key.
#[derive(Default)]
struct HostPair<'a> {
    first: Option<[&'a Side; 2]>,
    connections: u64,
    differences: Vec<i64>,
}

impl Links {
    pub fn note(&mut self, origin: &Arc<Origin>, entry: &Entry) {
        let host = self.index_of(origin, entry.at.time);
        self.hosts[host].log.note(origin, entry);
        let (local, step) = match &entry.event {
            Event::DeviceState(device) => {
                for port in &device.ports {
                    let lid = port
                        .lid
                        .filter(|&lid| lid != 0)
                        .map(|lid| Peer { lid: Some(lid), ..Peer::default() });
                    let gids = port.gids.iter().flat_map(|entry| {
                        [
                            IpAddr::V6(entry.gid).into(),
                            Peer { gid: Some(entry.gid), ..Peer::default() },
                        ]
                    });
                    gids.chain(lid).for_each(|name| self.claim(name, host));
                }
                return;
            }
            Event::CmEvent(notice) => match (notice.event, notice.errno) {
                (CmEvent::ESTABLISHED | CmEvent::CONNECT_RESPONSE, None) => {
                    (notice.local, Some(Step::Up))
                }
                (CmEvent::DISCONNECTED, None) => (notice.local, Some(Step::Down)),
                _ => return,
            },
            Event::CmListed(id) => (id.local, None),
            Event::QpState(change)
                if change.new_state == QpState::RTS && change.errno.is_none() =>
            {
                (None, Some(Step::Up))
            }
            Event::QpListed(_) => (None, None),
            _ => return,
        };
        let Subject { qp, peer: Some(peer), owner, .. } = &entry.subject else { return };
        let endpoint = |of: Peer| Peer { addr: of.addr, port: of.port, ..Peer::default() };
        let key = match (local, qp.and_then(|qp| Some((qp.num, qp.remote_num?)))) {
            (Some(local), _) => Key::Endpoints { local: endpoint(local), remote: endpoint(*peer) },
            (None, Some((local, remote))) => Key::Qps { local, remote, peer: peer.host() },
            (None, None) => return,
        };
        if let Some(local) = local {
            self.claim(local.host(), host);
        }
        let sides = &mut self.hosts[host].sides;
        if sides.len() < END_LIMIT || sides.contains_key(&key) {
            let side = sides.entry(key).or_insert_with(|| Side {
                end: End { host: origin.host.clone(), local, qp: *qp, owner: owner.clone() },
                peer: Some(*peer),
                times: Default::default(),
            });
            side.end.qp = side.end.qp.or(*qp);
            let times = step.map(|step| &mut side.times[step as usize]);
            if let Some(times) = times.filter(|times| times.len() < TIME_LIMIT) {
                times.push(entry.at.time);
            }
        }
    }

    /// Takes in what was noted of a run that began later.
    pub(crate) fn add(&mut self, later: Self) {
        let indices: Vec<usize> =
            later.hosts.iter().map(|host| self.index_of(&host.origin, host.first)).collect();
        for (name, owner) in later.owners {
            match owner {
                Some(host) => self.claim(name, indices[host]),
                None => _ = self.owners.insert(name, None),
            }
        }
        for (host, index) in later.hosts.into_iter().zip(indices) {
            self.hosts[index].log.add(host.log);
            let sides = &mut self.hosts[index].sides;
            for (key, side) in host.sides {
                if let Some(known) = sides.get_mut(&key) {
                    known.times.iter_mut().zip(side.times).for_each(|(own, more)| own.extend(more));
                } else if sides.len() < END_LIMIT {
                    sides.insert(key, side);
                }
            }
        }
    }

    fn index_of(&mut self, origin: &Arc<Origin>, first: Time) -> usize {
        self.host_index.get(&origin.host).copied().unwrap_or_else(|| {
            self.host_index.insert(origin.host.clone(), self.hosts.len());
            let (sides, log) = Default::default();
            self.hosts.push(Host { origin: origin.clone(), first, sides, log });
            self.hosts.len() - 1
        })
    }

    fn claim(&mut self, name: Peer, host: usize) {
        self.owners.entry(name).or_insert(Some(host)).take_if(|owner| *owner != host);
    }

    fn owner(&self, peer: Peer) -> Option<usize> {
        *self.owners.get(&peer.host())?
    }

    /// The recorded host that a peer is.
    pub fn host_of(&self, peer: Peer) -> Option<&str> {
        Some(&self.hosts[self.owner(peer)?].origin.host)
    }

    /// The name of that host, and what it recorded of itself.
    pub(super) fn log_of(&self, peer: Peer) -> Option<(&str, &HostLog)> {
        let host = &self.hosts[self.owner(peer)?];
        Some((&host.origin.host, &host.log))
    }

    /// For each pair of hosts, their connections by endpoints; or by QPs, if those are all they have.
    fn pairs(&self) -> BTreeMap<(usize, usize), HostPair<'_>> {
        // Each end by its host, its peer's host, and the key that is the same from both ends.
        let mut seen = BTreeMap::new();
        let mut pairs: BTreeMap<_, [HostPair; 2]> = BTreeMap::new();
        for (host, recorded) in self.hosts.iter().enumerate() {
            for (key, side) in &recorded.sides {
                let (own, mirrored, peer, kind) = match *key {
                    Key::Endpoints { local, remote } => {
                        (*key, Key::Endpoints { local: remote, remote: local }, remote, 0)
                    }
                    Key::Qps { local, remote, peer } => {
                        let qps = |local, remote| Key::Qps { local, remote, peer: Peer::default() };
                        (qps(local, remote), qps(remote, local), peer, 1)
                    }
                };
                let Some(other) = self.owner(peer).filter(|&other| other != host) else { continue };
                seen.insert((host, other, own), side);
                let Some(&first) = seen.get(&(other, host, mirrored)) else { continue };
                let common = &mut pairs.entry((other, host)).or_default()[kind];
                common.first.get_or_insert([first, side]);
                common.connections += 1;
                // If one end saw it more often, there is no telling which time goes with which.
                for (a, b) in
                    first.times.iter().zip(&side.times).filter(|(a, b)| a.len() == b.len())
                {
                    common
                        .differences
                        .extend(a.iter().zip(b).map(|(a, b)| a.micros() - b.micros()));
                }
            }
        }
        let best = |[by_endpoints, by_qps]: [_; 2]| -> HostPair {
            let usefulness =
                |common: &HostPair| (!common.differences.is_empty(), common.connections > 0);
            if usefulness(&by_qps) > usefulness(&by_endpoints) { by_qps } else { by_endpoints }
        };
        pairs.into_iter().map(|(pair, kinds)| (pair, best(kinds))).collect()
    }

    pub fn clocks(&self) -> Clocks {
        let medians = self.pairs().into_iter().filter_map(|(pair, mut common)| {
            common.differences.sort_unstable();
            Some((pair, *common.differences.get(common.differences.len() / 2)?))
        });
        let names: Vec<&str> = self.hosts.iter().map(|host| host.origin.host.as_str()).collect();
        Clocks::new(&names, &medians.collect())
    }

    /// The lines that open a merged timeline: each host's clock, then who is connected to whom.
    pub fn remarks(&self, clocks: &Clocks) -> Vec<(Arc<Origin>, Entry)> {
        let begins =
            self.hosts.iter().map(|host| clocks.common_time(&host.origin.host, host.first));
        let (Some(time), Some(first)) = (begins.min(), self.hosts.first()) else {
            return Vec::new();
        };
        let of_clocks = self.hosts.iter().filter_map(|Host { origin, .. }| {
            Some((origin.clone(), clocks.line(&origin.host, &first.origin.host, time)?))
        });
        let of_connections = self.pairs().into_iter().filter_map(|((host, _), common)| {
            let [a, b] = common.first?;
            let mut message = format!(
                "{} and {} are the two ends of one connection",
                named(&a.end),
                named(&b.end)
            );
            if common.connections > 1 {
                message += &format!(", of {} between these hosts", common.connections);
            }
            let matched = Matched {
                ends: [a.end.clone(), b.end.clone()].into(),
                connections: common.connections,
            };
            let subject = Subject { peer: a.peer, ..Subject::default() };
            let entry = super::entry(
                time,
                Severity::Info,
                message,
                subject,
                Event::MergeConnection(matched),
            );
            Some((self.hosts[host].origin.clone(), entry))
        });
        of_clocks.chain(of_connections).collect()
    }
}

/// `server (192.0.2.2:20049, QP 18, rpcrdma)`
fn named(End { host, local, qp, owner }: &End) -> String {
    let parts = [
        local.map(|local| local.to_string()),
        qp.map(|qp| format!("QP {}", qp.num)),
        owner.as_ref().map(ToString::to_string),
    ];
    format!("{host} ({})", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

//! Which lines of a stream are wanted.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use ipnet::{IpNet, Ipv6Net};
use serde::{Deserialize, Serialize};

use crate::model::{Entry, Event, Owner, Peer, Severity};

/// A line must pass every condition that is given, by any one of its values.
#[derive(Clone, Default)]
pub struct Filter {
    pub(crate) severity: Option<Severity>,
    /// Types such as `qp.state`, or families such as `qp`.
    pub(crate) types: Vec<String>,
    pub(crate) peers: Vec<PeerPattern>,
    pub(crate) owners: Vec<String>,
    /// The open incidents that were admitted.
    pub(crate) followed: RefCell<HashSet<String>>,
}

impl Filter {
    /// `agent.*` lines always pass. Once a line of an incident has passed, so do its later lines, or
    /// it would seem to stay open. Call this once for each entry, in order.
    pub fn admits(&self, entry: &Entry) -> bool {
        let (Some(id), Some(_)) = (&entry.incident, entry.event.verdict()) else {
            return entry.event.kind().starts_with("agent.") || self.matches(entry);
        };
        let mut followed = self.followed.borrow_mut();
        let admitted = followed.remove(id) || self.matches(entry);
        if admitted && !matches!(entry.event, Event::IncidentResolved(_)) {
            followed.insert(id.clone());
        }
        admitted
    }

    /// Whether `--type` was given, so that text should show even the events that belong to an incident.
    pub fn names_types(&self) -> bool {
        !self.types.is_empty()
    }

    fn matches(&self, entry: &Entry) -> bool {
        fn any<W, T>(wanted: &[W], found: Option<T>, is: impl Fn(&W, &T) -> bool) -> bool {
            wanted.is_empty() || found.is_some_and(|found| wanted.iter().any(|one| is(one, &found)))
        }
        self.severity.is_none_or(|least| entry.severity >= least)
            && any(&self.types, Some(entry.event.kind()), |name, kind| names_type(name, kind))
            && any(&self.peers, entry.subject.peer, PeerPattern::contains)
            && any(&self.owners, entry.subject.owner.as_ref(), |name, owner| {
                names_owner(name, owner)
            })
    }
}

/// Whether `name` is the type `kind` or its family.
pub(crate) fn names_type(name: &str, kind: &str) -> bool {
    kind == name || kind.split('.').next() == Some(name)
}

fn names_owner(name: &str, owner: &Owner) -> bool {
    /// The kernel keeps this much of a command's name.
    const COMM: usize = 15;
    /// Container tools print this much of an id.
    const SHORT_ID: usize = 12;
    let Owner { pid, comm, module, cgroup, container, pod, job, controller } = owner;
    [cgroup, pod, job, controller].into_iter().flatten().any(|own| own == name)
        || job.as_deref().is_some_and(|job| name.strip_prefix("job:") == Some(job))
        || pid.is_some_and(|pid| name.parse() == Ok(pid))
        || module.as_ref().is_some_and(|module| *module == name.replace('-', "_"))
        || comm
            .as_deref()
            .is_some_and(|comm| comm == name || comm.len() == COMM && name.starts_with(comm))
        || container.as_ref().is_some_and(|id| name.len() >= SHORT_ID && id.starts_with(name))
}

/// Peers as a person names them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) enum PeerPattern {
    /// IPv4 is mapped into IPv6, as it is in a GID.
    Network {
        network: Ipv6Net,
        port: Option<u16>,
    },
    Lid(u32),
}

impl PeerPattern {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        Self::read(text.trim()).ok_or("a peer is an IP address, ADDRESS:PORT, ADDRESS/BITS, a GID or lid:N; names are not looked up")
    }

    fn read(text: &str) -> Option<Self> {
        if let Some(lid) = text.strip_prefix("lid:") {
            let number = lid
                .strip_prefix("0x")
                .map_or_else(|| lid.parse(), |hex| u32::from_str_radix(hex, 16));
            return number.ok().map(Self::Lid);
        }
        let (network, port) = match text.parse::<SocketAddr>() {
            Ok(endpoint) => (endpoint.ip().into(), Some(endpoint.port())),
            Err(_) => (text.parse().or(text.parse::<IpAddr>().map(IpNet::from)).ok()?, None),
        };
        let host_bits = network.max_prefix_len() - network.prefix_len();
        let network = Ipv6Net::new(mapped(network.addr()), 128 - host_bits).ok()?;
        Some(Self::Network { network, port })
    }

    pub fn contains(&self, peer: &Peer) -> bool {
        match *self {
            Self::Lid(lid) => peer.lid == Some(lid),
            Self::Network { network, port } => {
                let mut names = peer.addr.map(mapped).into_iter().chain(peer.gid);
                names.any(|name| network.contains(&name)) && (port.is_none() || port == peer.port)
            }
        }
    }
}

impl fmt::Display for PeerPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (network, port) = match *self {
            Self::Lid(lid) => return write!(f, "lid:{lid}"),
            Self::Network { network, port } => (network, port),
        };
        match (network.addr().to_canonical(), network.prefix_len(), port) {
            (addr, _, Some(port)) => SocketAddr::new(addr, port).fmt(f),
            (addr, 128, _) => addr.fmt(f),
            (IpAddr::V4(addr), bits @ 96.., _) => write!(f, "{addr}/{}", bits - 96),
            _ => network.fmt(f),
        }
    }
}

impl TryFrom<String> for PeerPattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text)
    }
}

impl From<PeerPattern> for String {
    fn from(pattern: PeerPattern) -> Self {
        pattern.to_string()
    }
}

fn mapped(addr: IpAddr) -> Ipv6Addr {
    match addr {
        IpAddr::V4(addr) => addr.to_ipv6_mapped(),
        IpAddr::V6(addr) => addr,
    }
}

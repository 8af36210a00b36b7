//! What `rdmatrace` and its child `rdmatrace-verbs` tell each other.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Ends, Stage};
use crate::model::{Counter, Device};

/// The child's one argument.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ChildTask {
    List,
    Loopback(Device),
    Probe(Plan),
    ProbeWith(Plan, ProbeOptions),
    Serve(ServeOptions),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbeOptions {
    pub class: TrafficClass,
    /// For how long to measure the bandwidth.
    pub bandwidth: Option<Duration>,
}

/// The class in which a probe's packets travel, where it is not the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrafficClass {
    pub tos: Option<u8>,
    /// rdma_cm chooses this by itself, so only raw verbs can.
    pub service_level: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// Its port is ignored; a link-local address needs the scope.
    pub peer: SocketAddr,
    /// Without one, the route chooses.
    pub device: Option<Device>,
    pub depth: Depth,
}

impl Plan {
    pub fn peer_at(&self, port: u16) -> SocketAddr {
        let mut address = self.peer;
        address.set_port(port);
        address
    }
}

/// How far a probe goes once the unused port has been tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Depth {
    /// No further.
    Path,
    /// Connects to a service, and calls NFS's NULL procedure if it is that.
    Service { port: u16, nfs: bool },
    /// Moves data, if `rdmatrace serve` has this TCP port.
    Data { port: u16 },
}

/// What `serve` offers, and to whom.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServeOptions {
    pub bind: Option<IpAddr>,
    pub port: u16,
    pub device: Option<Device>,
    /// Everyone, if empty.
    pub allowed: Vec<Network>,
    pub clients: usize,
}

impl ServeOptions {
    pub fn admits(&self, peer: IpAddr) -> bool {
        self.allowed.is_empty() || self.allowed.iter().any(|network| network.holds(peer))
    }
}

/// A line of the child's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    /// What libibverbs lists. Always the first line.
    Devices(Vec<String>),
    /// The stage has no outcome yet, and will have one within the limit.
    Begun(Stage, Duration),
    Ended(Stage),
    Compared(Box<Ends>),
    /// The port's counters that rose during the probe.
    Counted(Vec<Counter>),
    /// `serve` is ready, at the addresses that the text names.
    Listening(String),
    Visit(ClientConnection),
    /// The child cannot go on.
    GaveUp(String),
}

/// A connection to `serve`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClientConnection {
    pub peer: IpAddr,
    pub served: bool,
    pub message: String,
}

/// An address, or a block such as `192.0.2.0/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    base: IpAddr,
    prefix: u32,
}

impl Network {
    fn holds(self, addr: IpAddr) -> bool {
        shared_bits(self.base, addr.to_canonical()).is_some_and(|bits| bits >= self.prefix)
    }
}

/// The length of the prefix that two addresses of one family share.
pub(super) fn shared_bits(one: IpAddr, other: IpAddr) -> Option<u32> {
    match (one, other) {
        (IpAddr::V4(one), IpAddr::V4(other)) => {
            Some((one.to_bits() ^ other.to_bits()).leading_zeros())
        }
        (IpAddr::V6(one), IpAddr::V6(other)) => {
            Some((one.to_bits() ^ other.to_bits()).leading_zeros())
        }
        _ => None,
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.trim().splitn(2, '/');
        let base: IpAddr = parts
            .next()
            .and_then(|base| base.parse().ok())
            .ok_or("it is neither an IP address nor a block such as 192.0.2.0/24")?;
        let base = base.to_canonical();
        let width = if base.is_ipv4() { 32 } else { 128 };
        let prefix = parts.next().map_or(Some(width), |prefix| prefix.parse().ok());
        match prefix {
            Some(prefix) if prefix <= width => Ok(Self { base, prefix }),
            _ => Err(format!("the prefix length must be between 0 and {width}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_holds_its_own_addresses_only() {
        for (network, addr, held) in [
            ("192.0.2.0/24", "192.0.2.255", true),
            ("192.0.2.0/25", "192.0.2.128", false),
            ("192.0.2.1", "::ffff:192.0.2.1", true),
            ("192.0.2.1", "192.0.2.0", false),
            ("0.0.0.0/0", "2001:db8::1", false),
            ("::/0", "192.0.2.1", false),
            ("2001:db8::/64", "2001:db8::1", true),
        ] {
            let parsed: Network = network.parse().unwrap();
            assert_eq!(parsed.holds(addr.parse().unwrap()), held, "{addr} in {network}");
        }
        for bad in ["", "host", "192.0.2.0/33", "192.0.2.0/", "::/129", "192.0.2.0/24/1"] {
            assert!(bad.parse::<Network>().is_err(), "{bad}");
        }
    }
}

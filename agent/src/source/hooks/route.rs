//! Which IP address is behind a RoCE GID, and from which of its own addresses this host reaches it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use crate::source::process;

#[derive(Clone, Copy, Default)]
pub struct Route {
    pub peer: Option<IpAddr>,
    pub from: Option<IpAddr>,
}

pub fn to(gid: Ipv6Addr) -> Route {
    let peer = match gid {
        _ if gid.is_unspecified() || gid.is_multicast() => None,
        _ if gid.is_unicast_link_local() => {
            neighbour(gid, &process::read("/proc/net/arp").unwrap_or_default())
        }
        _ => Some(gid.to_canonical()),
    };
    // The fuzzer's results must not depend on this host's routes.
    Route { peer, from: peer.filter(|_| !cfg!(fuzzing)).and_then(source) }
}

/// A link-local GID holds a MAC address, which the programs' own TCP handshake has left in the ARP table.
pub(super) fn neighbour(gid: Ipv6Addr, arp: &str) -> Option<IpAddr> {
    let [.., a, b, c, 0xff, 0xfe, d, e, f] = gid.octets() else { return None };
    let mac = [a ^ 2, b, c, d, e, f].map(|byte| format!("{byte:02x}")).join(":");
    arp.lines().find(|line| line.contains(&mac))?.split(' ').next()?.parse().ok()
}

/// Connecting a UDP socket looks up the route, and sends nothing.
fn source(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, 4791)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

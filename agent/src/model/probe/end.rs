//! The two ends of a path: which GID each uses, and where they disagree.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv6Addr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::child::shared_bits;
use crate::model::{Device, Gid, Peer};

pub const INFINIBAND: &str = "InfiniBand";
pub const ETHERNET: &str = "Ethernet";
pub const IWARP: &str = "iWARP";
pub const ROCE: &str = "RoCE";
pub const GID_V1: &str = "IB/RoCE v1";
pub const GID_V2: &str = "RoCE v2";

pub const LARGEST_MTU: u32 = 4096;

/// The bit of a P_Key that makes its holder a full member.
const FULL_MEMBER: u16 = 0x8000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct End {
    pub device: Device,
    pub link_layer: String,
    /// `InfiniBand`, `RoCE` or `iWARP`.
    pub transport: String,
    /// The port's active MTU, in bytes.
    pub mtu: u32,
    pub gid: Ipv6Addr,
    pub gid_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lid: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pkey: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Ends {
    pub peer: Peer,
    pub here: End,
    pub there: End,
    pub mismatches: Vec<Aspect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Aspect {
    LinkLayer,
    Transport,
    Mtu,
    GidType,
    Pkey,
    Firmware,
}

impl Aspect {
    pub const ALL: [Self; 6] =
        [Self::LinkLayer, Self::Transport, Self::Mtu, Self::GidType, Self::Pkey, Self::Firmware];

    pub fn label(self) -> &'static str {
        match self {
            Self::LinkLayer => "link layer",
            Self::Transport => "transport",
            Self::Mtu => "MTU",
            Self::GidType => "GID type",
            Self::Pkey => "P_Key",
            Self::Firmware => "firmware",
        }
    }

    pub fn of(self, end: &End) -> Option<String> {
        match self {
            Self::LinkLayer => Some(end.link_layer.clone()),
            Self::Transport => Some(end.transport.clone()),
            Self::Mtu => Some(end.mtu.to_string()),
            Self::GidType => Some(end.gid_type.clone()),
            Self::Pkey => end.pkey.map(|pkey| format!("{pkey:#06x}")),
            Self::Firmware => end.firmware.clone(),
        }
    }

    /// Whether ends that disagree on it can exchange no packet at all.
    pub fn is_vital(self) -> bool {
        !matches!(self, Self::Mtu | Self::Firmware)
    }
}

impl End {
    pub fn mismatches(&self, other: &Self) -> Vec<Aspect> {
        let disagree = |aspect: &Aspect| match (aspect, self.pkey, other.pkey) {
            // One partition, of which at least one is a full member.
            (Aspect::Pkey, Some(own), Some(other)) => {
                (own ^ other) & !FULL_MEMBER != 0 || (own | other) & FULL_MEMBER == 0
            }
            _ => aspect.of(self).zip(aspect.of(other)).is_some_and(|(own, other)| own != other),
        };
        Aspect::ALL.into_iter().filter(disagree).collect()
    }
}

/// The RoCE GID to send from: the one that holds `source`, else the one nearest to `peer` in its
/// family; with neither, the most widely usable. Among equals, one of the type `preferred`.
pub fn choose_gid<'a>(
    gids: &'a [Gid],
    source: Option<IpAddr>,
    peer: Option<IpAddr>,
    preferred: &str,
) -> Option<&'a Gid> {
    let is_link_local = |addr| matches!(addr, IpAddr::V6(addr) if addr.is_unicast_link_local());
    let rank = |entry: &Gid| {
        let addr = entry.gid.to_canonical();
        let nearness = match peer {
            Some(peer) if is_link_local(peer) != is_link_local(addr) => return None,
            Some(peer) => shared_bits(addr, peer)?,
            None => u32::from(addr.is_ipv4()) + u32::from(!is_link_local(addr)),
        };
        let is_preferred = entry.gid_type.as_deref() == Some(preferred);
        Some((Some(addr) == source, nearness, is_preferred, Reverse(entry.index)))
    };
    let ranked = gids.iter().filter_map(|entry| Some((rank(entry)?, entry)));
    ranked.max_by_key(|(rank, _)| *rank).map(|(_, entry)| entry)
}

#[cfg(test)]
impl End {
    pub fn sample() -> Self {
        Self {
            device: Device::new("mlx5_0", Some(1)),
            link_layer: ETHERNET.into(),
            transport: ROCE.into(),
            mtu: 4096,
            gid: std::net::Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped(),
            gid_type: GID_V2.into(),
            lid: None,
            pkey: Some(0xffff),
            firmware: Some("22.39.1002".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each address in both types, as mlx5 lists them.
    fn table(addresses: &[&str]) -> Vec<Gid> {
        let entries = addresses.iter().flat_map(|gid| [(gid, GID_V1), (gid, GID_V2)]);
        let entry = |(index, (gid, kind)): (u32, (&&str, &str))| Gid {
            index,
            gid: gid.parse().unwrap(),
            gid_type: Some(kind.into()),
            netdev: None,
        };
        (0..).zip(entries).map(entry).collect()
    }

    #[test]
    fn the_gid_follows_the_route_and_not_the_order() {
        let gids = table(&["fe80::1", "2001:db8::1", "::ffff:198.51.100.1", "::ffff:192.0.2.1"]);
        let chosen = |gids: &[Gid], source: &str, peer: &str, kind| {
            choose_gid(gids, source.parse().ok(), peer.parse().ok(), kind).map(|gid| gid.index)
        };
        assert_eq!(chosen(&gids, "198.51.100.1", "192.0.2.2", GID_V2), Some(5));
        assert_eq!(chosen(&gids, "198.51.100.1", "192.0.2.2", GID_V1), Some(4));
        assert_eq!(chosen(&gids, "203.0.113.1", "192.0.2.2", GID_V2), Some(7));
        assert_eq!(chosen(&gids, "2001:db8::1", "2001:db8::2", GID_V2), Some(3));
        assert_eq!(chosen(&gids, "fe80::1", "fe80::2", GID_V2), Some(1));
        assert_eq!(chosen(&gids, "", "", GID_V2), Some(5));
        assert_eq!(chosen(&gids[..2], "2001:db8::1", "2001:db8::2", GID_V2), None);
        assert_eq!(chosen(&gids[..4], "192.0.2.1", "192.0.2.2", GID_V2), None);
    }

    #[test]
    fn partitions_match_as_the_adapter_matches_them() {
        let with = |pkey| End { pkey: Some(pkey), ..End::sample() };
        for (own, other, agree) in [
            (0xffff, 0xffff, true),
            (0xffff, 0x7fff, true),
            (0x7fff, 0x7fff, false),
            (0x8001, 0x8002, false),
        ] {
            assert_eq!(with(own).mismatches(&with(other)).is_empty(), agree, "{own:x} {other:x}");
        }
    }

    #[test]
    fn what_one_end_does_not_know_is_no_mismatch() {
        let other = End { firmware: None, pkey: None, mtu: 1024, ..End::sample() };
        assert_eq!(End::sample().mismatches(&other), [Aspect::Mtu]);
    }
}

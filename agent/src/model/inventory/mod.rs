//! What a host has: devices, ports, QPs, CM ids and mounts.

mod listing;
pub mod setup;
pub mod usage;

use std::net::{IpAddr, Ipv6Addr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::listing::Listing;
use super::{CmState, Peer, PhysState, PortState, QpState, QpType, is_false};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceInfo {
    pub name: String,
    /// The driver's short name: `mlx5`, `mlx4`, `bnxt_re`, `irdma`, `efa`, `rxe`, `siw` and so on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    /// `ib`, `roce`, `iw`, `opa` or `usnic`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub board: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_guid: Option<String>,
    /// No adapter is behind it.
    #[serde(rename = "virtual", default, skip_serializing_if = "is_false")]
    pub is_virtual: bool,
    #[serde(default)]
    pub ports: Vec<PortInfo>,
}

impl DeviceInfo {
    /// The first number in a port's `100 Gb/sec (4X EDR)`. A soft device makes its rate up.
    pub(crate) fn gbps(&self, port: &PortInfo) -> Option<f64> {
        port.rate.as_ref().filter(|_| !self.is_virtual)?.split(' ').next()?.parse().ok()
    }

    /// The port of that number, or the only one.
    pub fn port(&self, number: Option<u32>) -> Option<&PortInfo> {
        match (number, self.ports.as_slice()) {
            (None, [only]) => Some(only),
            _ => self.ports.iter().find(|port| Some(port.port) == number),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PortInfo {
    pub port: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<PortState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phys_state: Option<PhysState>,
    /// `InfiniBand` or `Ethernet`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_layer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub netdev: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sm_lid: Option<u32>,
    /// The entries in use.
    #[serde(default)]
    pub gids: Vec<Gid>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pkeys: Vec<u16>,
    /// A list was cut, to keep the line short.
    #[serde(default, skip_serializing_if = "is_false")]
    pub truncated: bool,
}

impl PortInfo {
    pub fn is_ethernet(&self) -> bool {
        self.link_layer.as_deref() == Some("Ethernet")
    }

    pub fn is_active(&self) -> bool {
        self.state == Some(PortState::ACTIVE)
    }

    /// Its physical state in words. mlx5 reports every Ethernet port without a link as DISABLED.
    pub(crate) fn link_condition(&self) -> Option<&'static str> {
        match self.state {
            Some(PortState::DOWN) if self.is_ethernet() => Some("no link"),
            _ => self.phys_state.map(PhysState::meaning),
        }
    }

    pub fn has_address(&self, addr: IpAddr) -> bool {
        self.gids.iter().any(|entry| entry.gid.to_canonical() == addr)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gid {
    pub index: u32,
    pub gid: Ipv6Addr,
    /// `IB/RoCE v1` or `RoCE v2`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gid_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub netdev: Option<String>,
}

/// A QP as netlink lists it. The subject has its device, numbers and owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QpInfo {
    pub qp_type: QpType,
    pub state: QpState,
    /// The sequence number of the next packet that it sends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub send_psn: Option<u32>,
}

/// An rdma_cm id as netlink lists it. The subject has its device, QP, peer and owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CmInfo {
    pub state: CmState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local: Option<Peer>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Rdma,
    Tcp,
    Udp,
}

/// A network mount. The subject has its path, and its server where the mount table names one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MountInfo {
    pub fs_type: String,
    /// What was mounted, such as `server:/export`.
    pub export: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transport: Option<Transport>,
}

/// One of a port's counters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counter {
    pub name: String,
    /// The rise since the reading before, allowing for a wrap.
    pub delta: u64,
    /// It has stopped at its maximum, so it shows no new errors.
    #[serde(default, skip_serializing_if = "is_false")]
    pub saturated: bool,
}

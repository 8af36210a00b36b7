//! Questions about the set-up that several rules ask.

use std::collections::BTreeSet;

use super::HostState;
use crate::knowledge::{consumers, drivers};
use crate::model::setup::{Interface, Pcie, PortDetail};
use crate::model::{DeviceInfo, Listing, PortInfo, QpInfo, QpType, Subject};

/// The headers that the kernel allows for when it fits RoCE's MTU into an interface's.
const ROCE_HEADERS: u32 = 96;

/// The largest RoCE MTU that fits an interface's, or 0.
pub fn roce_mtu(interface_mtu: u32) -> u32 {
    let fits = |mtu: &u32| mtu + ROCE_HEADERS <= interface_mtu;
    [4096, 2048, 1024, 512, 256].into_iter().find(fits).unwrap_or(0)
}

impl HostState {
    pub fn ports(&self) -> impl Iterator<Item = Port<'_>> {
        self.devices.values().flat_map(|device| self.ports_of(device))
    }

    pub fn ports_of<'a>(&'a self, device: &'a DeviceInfo) -> impl Iterator<Item = Port<'a>> {
        device.ports.iter().map(move |info| {
            let is_own = |it: &&PortDetail| it.device == device.name && it.port == info.port;
            Port { state: self, device, info, detail: self.setup.ports.iter().find(is_own) }
        })
    }

    pub fn active_ports(&self) -> impl Iterator<Item = Port<'_>> {
        self.ports().filter(|port| port.info.is_active())
    }

    pub fn pcie(&self, device: &str) -> Option<&Pcie> {
        self.setup.pcie.iter().find(|pcie| pcie.device == device)
    }

    pub fn knows_every_device(&self) -> bool {
        let listing = &self.setup.listing;
        listing.counted && !listing.gaps().any(|gap| gap.name == "sysfs")
    }

    /// Whether sysfs has the device and netlink does not.
    pub fn is_half_removed(&self, device: &str) -> bool {
        let in_netlink = self.setup.verbs.as_ref().and_then(|verbs| verbs.netlink_order.as_ref());
        in_netlink.is_some_and(|names| !names.iter().any(|name| name == device))
    }

    /// Whether the device is neither half removed nor stuck.
    pub fn is_responding(&self, device: &str) -> bool {
        !self.is_half_removed(device) && !self.unresponsive.contains_key(device)
    }

    pub fn is_loaded(&self, module: &str) -> bool {
        let loaded = self.setup.modules.as_ref().and_then(|modules| modules.loaded.as_ref());
        loaded.is_some_and(|loaded| loaded.contains_key(module))
    }

    pub fn runs_nfsd(&self) -> bool {
        self.setup.nfsd_ports.as_ref().is_some_and(|ports| !ports.is_empty())
    }

    pub fn nfsd_rdma_ports(&self) -> BTreeSet<u16> {
        let portlist = self.setup.nfsd_ports.iter().flatten();
        portlist.filter(|(transport, _)| transport == "rdma").map(|&(_, port)| port).collect()
    }
}

impl Listing {
    /// The QPs of programs and kernel consumers, without those that the stack keeps for itself.
    pub fn consumers_qps(&self) -> impl Iterator<Item = &(Subject, QpInfo)> {
        let is_of_the_stack = |module: &str| {
            matches!(module, "ib_core" | "ib_mad")
                || drivers::DRIVERS.iter().any(|row| row.module == module)
        };
        self.qps.iter().filter(move |(subject, qp)| {
            !matches!(qp.qp_type, QpType::SMI | QpType::GSI)
                && !subject.module().is_some_and(is_of_the_stack)
        })
    }
}

/// A port, with all that is known of it.
#[derive(Clone, Copy)]
pub struct Port<'a> {
    state: &'a HostState,
    pub device: &'a DeviceInfo,
    pub info: &'a PortInfo,
    pub detail: Option<&'a PortDetail>,
}

impl<'a> Port<'a> {
    pub fn subject(self) -> Subject {
        let mut subject = Subject::of_device(&self.device.name, Some(self.info.port));
        self.state.complete(&mut subject);
        subject
    }

    /// By the port, since one adapter can have an InfiniBand port and an Ethernet one.
    pub fn is_roce(self) -> bool {
        self.info.is_ethernet() && matches!(self.device.protocol.as_deref(), Some("roce" | "ib"))
    }

    pub fn is_infiniband(self) -> bool {
        self.info.link_layer.as_deref() == Some("InfiniBand")
            && matches!(self.device.protocol.as_deref(), Some("ib" | "opa" | "roce"))
    }

    /// Whether both have one link layer, and are on one adapter or on two of one model.
    pub fn is_equal_to(self, other: Self) -> bool {
        let is_same_model = self.device.board.is_some() && self.device.board == other.device.board;
        self.info.link_layer == other.info.link_layer
            && (is_same_model || self.device.name == other.device.name)
    }

    pub fn has_ip_address(self) -> bool {
        self.is_roce() && self.info.gids.iter().any(|entry| !entry.gid.is_unicast_link_local())
    }

    pub fn gbps(self) -> Option<f64> {
        self.device.gbps(self.info)
    }

    pub fn interfaces(self) -> impl Iterator<Item = &'a Interface> {
        self.detail.into_iter().flat_map(|detail| &detail.interfaces)
    }

    pub fn own_interface(self) -> Option<&'a Interface> {
        self.interfaces().find(|it| self.info.netdev.as_ref() == Some(&it.name))
    }

    /// How many QPs its consumers have. IPoIB has one on every port, used or not.
    pub fn qps(self) -> usize {
        let is_own = |subject: &Subject| {
            let device = subject.device.as_ref();
            device.is_some_and(|it| it.name == self.device.name && it.port == Some(self.info.port))
                && subject.module() != Some(consumers::IPOIB.module)
        };
        self.state.setup.listing.consumers_qps().filter(|(subject, _)| is_own(subject)).count()
    }
}

/// `mlx5_0/1`
impl std::fmt::Display for Port<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.device.name, self.info.port)
    }
}

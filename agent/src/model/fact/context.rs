//! What is known of a failure beyond its subject. The next steps depend on it.

use std::net::IpAddr;

use crate::model::Name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Context {
    pub(crate) software: Option<Software>,
    pub(crate) link_layer: Option<LinkLayer>,
    /// The name of its row in the table of drivers.
    pub(crate) driver: Option<&'static str>,
    pub(crate) pci_address: Option<Name>,
    /// The interface, where no RDMA device is named with it.
    pub(crate) netdev: Option<Name>,
    /// The GUID, port and name of the switch or adapter that a fabric tool reports on.
    pub(crate) guid: Option<Name>,
    pub(crate) guid_port: Option<u32>,
    pub(crate) node_name: Option<Name>,
    /// The host that logged it.
    pub(crate) host: Option<Name>,
    /// An address by which other hosts may name that host.
    pub(crate) own_addr: Option<IpAddr>,
    pub(crate) rank: Option<u32>,
    pub(crate) pid: Option<u32>,
    /// The NVMe controller, such as `nvme0`.
    pub(crate) controller: Option<Name>,
    /// The peer's name, or an address of it that need not be on the RDMA network.
    pub(crate) peer_host: Option<Name>,
    pub(crate) peer_device: Option<Name>,
    /// The device that should have been used.
    pub(crate) better_device: Option<Name>,
}

impl Context {
    /// The hosts and switches that it names, other than by their addresses.
    pub(crate) fn host_names(&self) -> impl Iterator<Item = &str> {
        let names = [&self.host, &self.peer_host, &self.node_name].into_iter().flatten();
        names.map(Name::as_str).filter(|name| name.parse::<IpAddr>().is_err())
    }

    /// Whether both name their hosts, and those differ.
    pub(crate) fn is_of_another_host(&self, other: &Self) -> bool {
        self.host.as_ref().zip(other.host.as_ref()).is_some_and(|(own, other)| own != other)
    }

    /// Takes from `other` what is unknown here of the host and its adapter.
    pub(crate) fn fill_from(&mut self, other: &Self) {
        self.software = self.software.or(other.software);
        self.link_layer = self.link_layer.or(other.link_layer);
        self.driver = self.driver.or(other.driver);
        self.pci_address = self.pci_address.take().or_else(|| other.pci_address.clone());
        self.netdev = self.netdev.take().or_else(|| other.netdev.clone());
        self.node_name = self.node_name.take().or_else(|| other.node_name.clone());
        self.host = self.host.take().or_else(|| other.host.clone());
        self.controller = self.controller.take().or_else(|| other.controller.clone());
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LinkLayer {
    InfiniBand,
    Ethernet,
}

/// Software whose lines or remedies differ from those of the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Software {
    Nfs,
    Nvme,
    Nccl,
    Gluster,
    BeeGfs,
    Lustre,
    Smb,
    Ucx,
    Mpi,
    Psm,
    Nvshmem,
    Mooncake,
    /// perftest, and rdma-core's pingpong examples.
    TestTool,
    OpenSm,
    /// ibnetdiscover, perfquery, sminfo and the like.
    IbDiagnostics,
    Other,
}

//! How a host is set up: the facts that `doctor` judges. `None` means that it could not be seen.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Counter, Listing};
pub use crate::compat::setup::*;
use crate::model::{HookStatus, Owner};

/// The versions of the kernel's verbs interface that libibverbs accepts.
pub(crate) const CORE_ABI: RangeInclusive<u32> = 3..=6;
/// The bit of a P_Key that makes a port a full member of the partition.
pub(crate) const FULL_MEMBER: u16 = 0x8000;
/// An NFS request that waits this long shows a hung mount. `check` must answer within 5 s.
pub(crate) const NFS_STALL: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// It was read from this host, and not from a captured tree.
    pub live: bool,
    /// The devices that were asked for by name.
    pub named: Vec<String>,
    /// Some devices were left out on request.
    pub filtered: bool,
    pub listing: Listing,
    pub expected: Expected,
    pub ports: Vec<PortDetail>,
    pub pcie: Vec<Pcie>,
    pub verbs: Option<Verbs>,
    /// The devices that libibverbs itself listed, in its order.
    pub library_devices: Option<Vec<String>>,
    pub modules: Option<Modules>,
    /// The lines of nfsd's portlist: a transport and a port.
    pub nfsd_ports: Option<Vec<(String, u16)>>,
    pub wishes: RdmaConfig,
    pub memory: Option<Memory>,
    pub hooks: Vec<HookStatus>,
    /// What should have been read and was not, so that silence does not mean health.
    pub failures: Vec<String>,
    /// What was not read for a reason that is no fault, such as privilege.
    pub omissions: Vec<String>,
}

/// What the site says that the host should have.
#[derive(Clone, Debug, Default)]
pub struct Expected {
    /// Active ports.
    pub ports: Option<usize>,
    pub gbps: Option<u32>,
    pub mtu: Option<u32>,
}

/// A device's PCIe function.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pcie {
    pub device: String,
    pub address: Option<String>,
    pub current: Option<PcieLink>,
    pub maximum: Option<PcieLink>,
    pub errors: PcieErrors,
    /// If the host has GPUs.
    pub gpu_path: Option<GpuPath>,
}

/// What makes an adapter's traffic with GPUs go through the CPU.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GpuPath {
    /// The ports of a PCIe switch, between it and a GPU, in which ACS redirects traffic.
    pub redirecting: Vec<String>,
    /// The IOMMU translates its addresses.
    pub is_translated: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PcieLink {
    pub lanes: u32,
    /// A second, on each lane.
    pub gigatransfers: f64,
}

impl PcieLink {
    /// What is left after the line code, which changed with PCIe 3.
    pub(crate) fn gbps(self) -> f64 {
        let efficiency = if self.gigatransfers < 8.0 { 0.8 } else { 128.0 / 130.0 };
        f64::from(self.lanes) * self.gigatransfers * efficiency
    }
}

/// Counts since the host was started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PcieErrors {
    pub corrected: u64,
    pub non_fatal: u64,
    pub fatal: u64,
}

/// What `PortInfo` leaves out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PortDetail {
    pub device: String,
    pub port: u32,
    /// Counts since the last reset.
    pub totals: Vec<Counter>,
    /// What rose between two readings, where there could be two.
    pub risen: Option<Vec<Counter>>,
    /// The files of its link errors hold no number, as on a virtual function.
    pub counters_unreadable: bool,
    /// The table could be read, so an empty one is really empty.
    pub gids_read: bool,
    pub pkeys_read: bool,
    /// The index of the first P_Key with full membership.
    pub first_full_pkey: Option<u32>,
    pub interfaces: Vec<Interface>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub mtu: Option<u32>,
    /// The partition of an IPoIB interface that is up.
    pub pkey: Option<u16>,
    /// It is virtual and has no lower interface, like a dummy.
    pub leads_nowhere: bool,
    /// It is set up, whether or not it has a carrier.
    pub is_up: Option<bool>,
    /// The IPv4 subnets that it is directly on.
    pub subnets: Vec<String>,
    /// It answers ARP for the addresses of other interfaces too.
    pub answers_any_arp: bool,
    pub has_strict_rp_filter: bool,
    /// Of an adapter's own Ethernet interface, on a live host.
    pub flow_control: Option<FlowControl>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FlowControl {
    /// It sends and obeys pause frames for the whole link.
    pub pauses_link: bool,
    /// A bit for each priority that has PFC.
    pub pfc_priorities: u8,
    /// The priority of each DSCP value. With none, it goes by the VLAN tag's.
    pub dscp_priorities: BTreeSet<(u16, u8)>,
    /// Only NVIDIA's own driver says.
    pub has_ecn: Option<bool>,
}

impl FlowControl {
    pub(crate) fn has_priorities_of(&self, other: &Self) -> bool {
        (self.pfc_priorities, &self.dscp_priorities)
            == (other.pfc_priorities, &other.dscp_priorities)
    }
}

/// What libibverbs needs in order to list a device.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verbs {
    /// By device; `None` without `ib_uverbs`.
    pub nodes: Option<BTreeMap<String, Node>>,
    /// The version of the interface that all drivers share.
    pub core_abi: Option<u32>,
    /// `/dev/infiniband/rdma_cm`, if the kernel offers it.
    pub cm_node: Option<Access>,
    pub library: Option<Library>,
    /// The providers that `libibverbs.d` names.
    pub configured: Option<BTreeSet<String>>,
    /// Each installed provider, with the releases of libibverbs' private interface that it is built for.
    pub installed: Option<BTreeMap<String, BTreeSet<u32>>>,
    /// The devices as netlink lists them, which is libibverbs' order.
    pub netlink_order: Option<Vec<String>>,
}

/// A device's `/dev/infiniband/uverbsN`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub number: u32,
    pub abi: Option<u32>,
    pub access: Option<Access>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Granted,
    Denied,
    Missing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Library {
    pub path: String,
    /// The `N` in the `-rdmavN.so` of the providers that it loads.
    pub provider_release: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Modules {
    /// From `/proc/modules`.
    pub loaded: Option<BTreeMap<String, Loaded>>,
    /// The kernel's module index could be read.
    pub indexed: bool,
    /// The modules of interest, by name.
    pub known: BTreeMap<String, Module>,
    /// How the running `ib_core` differs from the one on disk.
    pub stale_core: Option<String>,
    /// The version that a vendor's stack gives itself.
    pub version: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Loaded {
    pub users: Vec<String>,
    pub out_of_tree: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Module {
    pub built_in: bool,
    /// Its file, below the kernel's module folder.
    pub path: Option<String>,
    /// The setting that stops it from loading, and where that is.
    pub block: Option<String>,
    /// What its file shows, if that was read.
    pub fit: Option<Fit>,
}

impl Module {
    /// Whether its file came with the kernel.
    pub fn is_in_tree(&self) -> Option<bool> {
        self.path.as_ref().map(|path| path.starts_with("kernel/"))
    }
}

/// How a module's file fits the RDMA stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fit {
    /// Every symbol's version was compared, and agrees.
    Agrees,
    /// There are no versions to compare.
    Unversioned,
    /// These symbols of the stack have other versions than it was built for, or are gone.
    Disagrees(Vec<String>),
    /// It uses nothing of the stack. This is how it describes itself.
    Dummy(String),
    /// The index names a file that is gone or is no module.
    Broken(String),
}

/// Where the configuration asks for RDMA.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RdmaConfig {
    /// The mount points that `fstab` gives the `rdma` option.
    pub mounts: Vec<String>,
    /// The file that gives nfsd an RDMA port.
    pub nfsd: Option<String>,
    /// `discovery.conf` names an RDMA target.
    pub nvme: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    /// This process, which has the limit of the shell that started it.
    pub own: Option<Locking>,
    /// Processes that have pinned memory, and daemons that pass their limit on to jobs.
    pub others: Vec<Locking>,
    /// The free blocks of each order, in all zones that the kernel normally uses.
    pub free_blocks: Vec<u64>,
}

/// A process's locked memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Locking {
    pub owner: Owner,
    /// `RLIMIT_MEMLOCK`; `None` is unlimited.
    pub limit_bytes: Option<u64>,
    pub pinned_bytes: u64,
    /// It has `CAP_IPC_LOCK`.
    pub exempt: bool,
    pub starts_jobs: bool,
}

/// One line of `doctor`'s list.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub outcome: CheckStatus,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    Failed,
    Skipped,
}

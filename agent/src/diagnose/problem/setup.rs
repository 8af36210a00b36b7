//! What the set-up rules find wrong, as data. `wording/setup/` makes the sentences.

use crate::model::setup::{Fit, FlowControl, PcieErrors, PcieLink};
use crate::model::{Counter, PortInfo};

/// The signal's subject names the device, port, module or process.
#[derive(Clone, Debug)]
pub enum SetupProblem {
    Device(DeviceProblem),
    Port(PortProblem),
    Path(PathProblem),
    /// With the devices that libibverbs lists, if it was asked and left this one out.
    Library(LibraryProblem, Option<Vec<String>>),
    Module(ModuleProblem),
    Memory(MemoryProblem),
    Transport(TransportProblem),
}

#[derive(Clone, Debug)]
pub enum DeviceProblem {
    NoSuchName,
    /// `unloaded` has each network driver that runs without its RDMA module, and that module.
    NoneAtAll {
        nfsd_port: Option<u16>,
        unloaded: Vec<(&'static str, &'static str)>,
    },
    HalfRemoved,
    /// The kernel logged a failure of the adapter at this PCI address, which now has no RDMA device.
    FailedAndGone(String),
    FailedAndRecovered,
    /// The adapters of one board id: firmware version and name, the oldest first.
    OldFirmware(String, Vec<(String, String)>),
    SlowPcie {
        current: PcieLink,
        maximum: PcieLink,
        port_gbps: f64,
    },
    PcieErrors(PcieErrors),
    /// In these ports of a PCIe switch.
    AcsRedirects(Vec<String>),
    IommuTranslates,
    /// It is first in libibverbs' list, and `better` should be.
    BadDefault {
        flaw: DefaultFlaw,
        better: String,
        better_qps: usize,
        order: Option<OrderSource>,
    },
}

/// Why the first device is a worse default than another. The strings are the two protocols.
#[derive(Clone, Debug)]
pub enum DefaultFlaw {
    Virtual,
    NoActivePort,
    Isolated,
    NoAddress,
    OtherProtocol(String, String),
    Unused,
}

/// How the order of libibverbs' list is known.
#[derive(Clone, Copy, Debug)]
pub enum OrderSource {
    Library,
    Netlink,
    NodeNumbers,
}

#[derive(Clone, Debug)]
pub enum PortProblem {
    /// With whether its interface is set up, if that is known.
    NotActive(Box<PortInfo>, Option<bool>, Need),
    /// With its rate.
    Slow(String, Slowness),
    TooFewActive {
        expected: usize,
        active: usize,
        inactive: Vec<String>,
    },
    /// A counter's total, and its rise between two readings.
    CounterRises(Counter, u64),
    CounterSaturated(Counter),
    OldCounts {
        totals: Vec<Counter>,
        read_twice: bool,
    },
}

/// What shows whether a port should be active.
#[derive(Clone, Debug)]
pub enum Need {
    HasQps(usize),
    HasAddress,
    HadTraffic(Counter),
    OnlyPort,
    /// This many equal ports are active, which is most of them.
    EqualPortsActive(usize),
    /// Nothing does, and that other port has a link.
    Unused(String),
}

#[derive(Clone, Debug)]
pub enum Slowness {
    OneLane,
    Sdr,
    /// An equal port, and its rate.
    SlowerThan(String, String),
    BelowExpected(u32),
}

#[derive(Clone, Debug)]
pub enum PathProblem {
    NoGid {
        is_roce: bool,
    },
    /// With an equal port that has an IP address.
    OnlyLinkLocal(Option<String>),
    NoPartition,
    NotInPartition {
        interface: String,
        pkey: u16,
        table: Vec<u16>,
    },
    OnlyLimitedMember(Vec<u16>),
    DefaultPkeyIsLimited {
        full_index: u32,
        table: Vec<u16>,
    },
    /// An interface with one of the port's addresses has a smaller MTU than the port's own.
    MtuTooLarge {
        roce: u32,
        own: u32,
        upper: String,
        upper_mtu: u32,
    },
    MtuTooSmall {
        own: u32,
    },
    MtuBelowExpected {
        mtu: u32,
        expected: u32,
    },
    /// With ECN off, or no sign of it.
    NoFlowControl {
        is_ecn_known: bool,
    },
    /// `other` is an equal port, and its settings.
    PrioritiesDiffer {
        own: FlowControl,
        other: (String, FlowControl),
    },
    SharedSubnet {
        subnet: String,
        interfaces: Vec<String>,
        answers_any_arp: bool,
    },
}

/// Why programs cannot use a device.
#[derive(Clone, Debug)]
pub enum LibraryProblem {
    NoUverbs,
    CoreAbi(u32),
    /// The number is that of `/dev/infiniband/uverbsN`.
    NodeMissing(u32),
    NodeDenied(u32),
    CmNodeMissing,
    NotInstalled,
    NoProvider(&'static str),
    OtherRelease {
        provider: &'static str,
        library: String,
        wanted: u32,
        installed: Vec<u32>,
    },
    NotConfigured(&'static str),
    DriverAbi {
        abi: u32,
        accepted: std::ops::RangeInclusive<u32>,
    },
    NoProviderAccepts,
}

#[derive(Clone, Debug)]
pub enum ModuleProblem {
    /// How the running `ib_core` differs from the one on disk.
    StaleCore(String),
    /// With the configuration file that asks for the module.
    Unusable(ModuleFault, Option<String>),
    Refused,
}

/// The strings are the module's file, unless stated.
#[derive(Clone, Debug)]
pub enum ModuleFault {
    LoadedDummy,
    /// The setting that blocks it.
    Blocked(String),
    BadFile(String, Fit),
    InTreeOnVendorCore(String),
    NotInstalled {
        has_vendor_core: bool,
    },
    UnknownOnVendorCore,
}

#[derive(Clone, Debug)]
pub enum MemoryProblem {
    SessionLimit(u64),
    JobLimit(u64),
    NearLimit { pinned: u64, limit: u64 },
    FailedAllocations(usize, Option<FreePages>),
}

/// How many pages are free, and how many of them are in blocks of `order` or more.
#[derive(Clone, Copy, Debug)]
pub struct FreePages {
    pub order: usize,
    pub large: u64,
    pub all: u64,
}

#[derive(Clone, Debug)]
pub enum TransportProblem {
    /// nfsd's portlist, and the file that asks for RDMA.
    NfsdNotOnRdma(Vec<(String, u16)>, Option<String>),
    NfsdListenerUnbound(u16),
    MountOnTcp {
        fstab_asks_for_rdma: bool,
    },
    StorageQpInError,
    /// With the number of the daemon's TCP sockets.
    TcpByDesign(usize),
    DaemonOnTcp(usize, &'static str),
}

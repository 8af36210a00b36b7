//! What a rule found wrong, as data. `wording/` makes the sentence.

mod mount;
mod probe;
pub mod setup;
mod slow;

use std::net::Ipv6Addr;

pub use self::mount::{MountFault, MountProblem};
pub use self::probe::{ProbeFault, ProbeProblem};
use self::setup::SetupProblem;
pub use self::slow::{LossSite, RequestKind, SlowReason, Slowdown};
use super::state::LogRun;
use crate::model::*;

/// The signal's subject says whose it is; a variant holds only what the sentence needs beyond that.
#[derive(Clone, Debug)]
pub enum Problem {
    /// The signal is only evidence for another.
    None,
    /// A port's counters show the problem, and it is that of one of these.
    OneOf(Box<Problem>, Vec<Owner>),

    // Requests
    Status(WcStatus),
    QpEvent(AsyncEvent),
    PeerStoppedAcknowledging,
    BrokenWithoutDisconnect,
    FirstErrorUnseen,
    RequestFailed,
    EndlessRetries,
    RetriesBesideTraffic,
    PeerHasNoReceive,
    NoReceivePosted,
    ReceiverIsStopped,
    NothingCanBeSent,
    SendsAfterDisconnect,
    /// A program's peer is silent, and the host of that peer answers.
    OnlyProgramIsSilent,
    PacketsRepeated,
    /// So many times in a minute, and each time the peer connected again at once.
    KeepsBreaking(usize),

    // Calls
    QpNotCreated(Errno),
    /// The state is unknown where the transition could not be read.
    QpNotModified(Option<QpState>, Errno),
    AhNotCreated(Errno),
    OverMemlock {
        bytes: u64,
        locked: u64,
        limit: u64,
    },
    NotRegistered {
        bytes: u64,
        errno: Errno,
    },
    /// With the entry that would do, if the port has one.
    BadGid(GidFault, Option<Gid>),
    /// IP routing reaches the peer through that device.
    RoutedThrough(String),

    // Connections
    Rejected(Option<RejectReason>),
    NotConnected(CmEvent, Option<Errno>),
    CallFailed(CmFunction, Errno),
    CannotListen(Peer),
    PeerNoLongerResolves,
    ServiceAcceptsNothing,
    NoDeviceForPeer {
        host_has_none: bool,
    },
    NfsdLacksModule {
        port: u16,
    },
    NfsdLacksDevice {
        port: u16,
    },

    // Mounts and controllers
    OwnPortIsDown,
    HostHasNoDevice,
    ServerAliveAndSilent,
    ServerSilent,
    SilentOnLossyPort,
    NfsdBlocked,
    Slow(Slowdown),
    /// With the requests a second and the threads that are usual.
    NfsdSlow {
        activity: Box<NfsdActivity>,
        usual: f64,
        usual_threads: u32,
    },
    CannotReconnect,
    TargetClosed,
    TargetSilent,
    NoKeepAlive,
    /// The paths of the mounts whose TCP connection it shares.
    SharesTcp(Vec<String>),

    // Ports and devices
    PortNotActive(PortState),
    PortFlaps(usize),
    ManagementQpInError,
    /// The hypothesis says which errors.
    LinkCountersRise,
    DeviceFailed,
    DeviceUnresponsive,
    DeviceRemoved,
    /// What the table of the kernel's lines says of it.
    KernelLine(&'static str),

    /// As an earlier segment of the recording had found it.
    Restored(Box<recording::OpenIncident>),
    /// The text of a `probe.result`.
    Probed(String),
    Probe(Box<ProbeProblem>),
    /// What a post-mortem finds of a mount, a controller or nfsd.
    Mount(MountProblem),
    /// Lines of a log that `explain` reads.
    Logged(Box<LogRun>),
    /// How the host is set up.
    Setup(Box<SetupProblem>),
}

/// What is wrong with the source GID of a RoCE path.
#[derive(Clone, Debug)]
pub enum GidFault {
    NoIndex,
    EmptyIndex(u32),
    EmptyRemote,
    OtherFamily { local: Gid, remote: Ipv6Addr },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidFamily {
    Ipv4,
    LinkLocal,
    Ipv6,
}

impl GidFamily {
    pub fn of(gid: Ipv6Addr) -> Self {
        match gid {
            _ if gid.to_ipv4_mapped().is_some() => Self::Ipv4,
            _ if gid.is_unicast_link_local() => Self::LinkLocal,
            _ => Self::Ipv6,
        }
    }
}

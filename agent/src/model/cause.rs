//! The causes that rdmatrace can name. Their ids are stable: alerts are written against them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! causes {
    ($($variant:ident $id:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum Cause {
            $(#[serde(rename = $id)] $variant,)*
        }

        impl Cause {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn id(self) -> &'static str {
                match self {
                    $(Self::$variant => $id,)*
                }
            }
        }
    };
}

causes! {
    PeerUnreachable "peer-unreachable",
    PeerClosed "peer-closed",
    NoListener "no-listener",
    PeerRejected "peer-rejected",
    ReceiverNotReady "receiver-not-ready",
    ServerNotResponding "server-not-responding",
    ServerSlow "server-slow",
    AddrUnresolved "addr-unresolved",
    RouteUnresolved "route-unresolved",
    PathBlocked "path-blocked",
    MtuMismatch "mtu-mismatch",
    GidMismatch "gid-mismatch",
    PkeyMismatch "pkey-mismatch",
    Congestion "congestion",
    PacketLoss "packet-loss",
    PathSlow "path-slow",
    ClientBacklog "client-backlog",
    RemoteAccess "remote-access",
    RemoteOperation "remote-operation",
    LocalProtection "local-protection",
    MessageTooLong "message-too-long",
    CqOverrun "cq-overrun",
    FlushOnly "flush-only",
    GpuMemoryRegistration "gpu-memory-registration",
    InvalidRequest "invalid-request",
    PortDown "port-down",
    LinkFlapping "link-flapping",
    LinkErrors "link-errors",
    NoSubnetManager "no-subnet-manager",
    DeviceFatal "device-fatal",
    DeviceWarning "device-warning",
    DeviceRemoved "device-removed",
    ManagementQpError "management-qp-error",
    FirmwareMismatch "firmware-mismatch",
    NoDevice "no-device",
    WrongDevice "wrong-device",
    ProviderMissing "provider-missing",
    AbiMismatch "abi-mismatch",
    ModuleMissing "module-missing",
    ModuleMismatch "module-mismatch",
    MemlockLimit "memlock-limit",
    MemoryPressure "memory-pressure",
    ResourceLimit "resource-limit",
    TcpFallback "tcp-fallback",
    GpuDirectSlow "gpu-direct-slow",
    Unknown "unknown",
    Harmless "none",
}

impl std::str::FromStr for Cause {
    type Err = String;

    fn from_str(id: &str) -> Result<Self, String> {
        let found = Self::ALL.iter().copied().find(|cause| cause.id().eq_ignore_ascii_case(id));
        found.ok_or_else(|| {
            let known: Vec<&str> = Self::ALL.iter().map(|cause| cause.id()).collect();
            format!("no cause is called {id:?}; there are {}", known.join(", "))
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.id())
    }
}

//! Which cause explains which.

use crate::model::Cause::{self, *};

const LOST: &[Cause] =
    &[PeerUnreachable, PeerClosed, ServerNotResponding, AddrUnresolved, RouteUnresolved, FlushOnly];
/// What else a port without a link looks like from above.
const CUT_OFF: &[Cause] = &[PathBlocked, GidMismatch, Congestion, PacketLoss];
const UNUSABLE: &[Cause] = &[NoDevice, TcpFallback];
const BROKEN: &[Cause] = &[PeerClosed, ServerNotResponding, FlushOnly];

/// Each cause and what follows from it. A cause comes before all that it explains.
const EXPLAINS: &[(Cause, &[&[Cause]])] = &[
    (
        DeviceFatal,
        &[
            LOST,
            CUT_OFF,
            UNUSABLE,
            &[
                DeviceRemoved,
                DeviceWarning,
                PortDown,
                NoSubnetManager,
                ManagementQpError,
                ResourceLimit,
                InvalidRequest,
            ],
        ],
    ),
    (DeviceRemoved, &[LOST, CUT_OFF, UNUSABLE, &[PortDown]]),
    (ModuleMismatch, &[UNUSABLE, &[ModuleMissing]]),
    (AbiMismatch, &[UNUSABLE, &[ProviderMissing]]),
    (ModuleMissing, &[UNUSABLE]),
    (ProviderMissing, &[UNUSABLE]),
    (LinkFlapping, &[LOST, CUT_OFF, UNUSABLE, &[PortDown]]),
    // A port that is not active counts the packets that it drops as errors.
    (NoSubnetManager, &[LOST, CUT_OFF, UNUSABLE, &[LinkErrors]]),
    (PortDown, &[LOST, CUT_OFF, UNUSABLE]),
    (ManagementQpError, &[LOST, &[PathBlocked]]),
    (PkeyMismatch, &[LOST]),
    (WrongDevice, &[LOST, &[GidMismatch, InvalidRequest]]),
    (GidMismatch, &[LOST, &[InvalidRequest]]),
    (MtuMismatch, &[BROKEN, &[PeerUnreachable, PacketLoss, RemoteOperation]]),
    (PacketLoss, &[BROKEN]),
    (MemoryPressure, &[BROKEN, &[ResourceLimit]]),
    (MemlockLimit, &[&[ResourceLimit, TcpFallback]]),
    (Harmless, &[&[NoDevice]]),
    (TcpFallback, &[&[NoDevice]]),
    (CqOverrun, &[BROKEN, &[InvalidRequest]]),
    (LocalProtection, &[BROKEN, &[RemoteOperation]]),
    (MessageTooLong, &[BROKEN, &[RemoteOperation]]),
    (RemoteAccess, &[BROKEN, &[RemoteOperation]]),
    (RemoteOperation, &[BROKEN]),
    (ReceiverNotReady, &[BROKEN]),
    (NoListener, &[BROKEN]),
    (PeerRejected, &[BROKEN]),
    (PathBlocked, &[LOST]),
    (PeerUnreachable, &[BROKEN, &[AddrUnresolved, RouteUnresolved]]),
    (AddrUnresolved, &[BROKEN]),
    (RouteUnresolved, &[BROKEN]),
    (PeerClosed, &[&[FlushOnly]]),
];

impl Cause {
    /// Whether `other` can be no more than a consequence of this one.
    pub(crate) fn explains(self, other: Self) -> bool {
        let lists =
            EXPLAINS.iter().filter(|(cause, _)| *cause == self).flat_map(|(_, lists)| *lists);
        lists.into_iter().any(|list| list.contains(&other))
    }

    /// Whether it puts the fault at the peer, or on the way there.
    pub(crate) fn blames_the_peer(self) -> bool {
        (self.article().family == "Peer" && self != ServerSlow)
            || matches!(self, AddrUnresolved | RouteUnresolved | PathBlocked)
    }

    /// Whether it is a fault of this host that leaves a port of no use.
    pub(crate) fn cuts_a_port_off(self) -> bool {
        self.article().family == "Device" && self.explains(PeerUnreachable)
    }

    /// Whether it shows that the failures which it explains did no more harm than it did.
    pub(crate) fn bounds_severity(self) -> bool {
        matches!(self, Harmless | TcpFallback)
    }

    /// Sorts a cause before all that it explains.
    pub(crate) fn depth(self) -> usize {
        EXPLAINS.iter().position(|(cause, _)| *cause == self).unwrap_or(EXPLAINS.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_comes_before_all_that_it_explains() {
        for &cause in Cause::ALL {
            for &other in Cause::ALL.iter().filter(|&&other| cause.explains(other)) {
                assert!(cause.depth() < other.depth(), "{cause} explains {other}");
            }
        }
    }
}

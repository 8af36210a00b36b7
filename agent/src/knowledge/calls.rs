//! Failed calls, by their error number: the same whether a hook, a log line or the probe tells of one.

use super::cm_events;
use super::statuses::UNANSWERED;
use crate::model::Cause::*;
use crate::model::fact::Call;
use crate::model::fact::Significance::{self, *};
use crate::model::{CmEvent, CmNotice, Confidence, Errno, Hypothesis};

/// What the failure of `call` means, and whether it names a cause or only shows that something failed.
pub fn meaning(call: Call, errno: Option<Errno>) -> (Significance, Hypothesis) {
    use {Call::*, Errno as E};
    let as_event = |event| {
        let notice = CmNotice { event, errno, reject_reason: None, local: None };
        cm_events::meaning(&notice).unwrap_or(UNANSWERED)
    };
    match (call, errno) {
        (_, Some(E::EMFILE | E::ENFILE)) => (Fault, Hypothesis::confirmed(ResourceLimit)),
        (Open, Some(E::ENOSYS)) => (Fault, Hypothesis::likely(ModuleMissing, &[NoDevice])),
        (Open, Some(E::ENOMEM)) => (Fault, Hypothesis::possible(MemlockLimit, &[ResourceLimit])),
        (Open, _) => (Fault, Hypothesis::likely(NoDevice, &[ModuleMissing, ProviderMissing])),
        (Register, Some(E::ENOMEM | E::EPERM | E::EAGAIN)) => {
            (Fault, Hypothesis::likely(MemlockLimit, &[ResourceLimit, MemoryPressure]))
        }
        (Register, Some(E::EFAULT)) => {
            (Fault, Hypothesis::likely(GpuMemoryRegistration, &[InvalidRequest]))
        }
        // These calls send no packet: it is a firmware command that timed out.
        (Register | CreateQueue | CreateKernelQueue, Some(E::ETIMEDOUT)) => {
            (Fault, Hypothesis::possible(DeviceFatal, &[]))
        }
        (Register, Some(E::EINVAL)) => {
            (Fault, Hypothesis::possible(InvalidRequest, &[GpuMemoryRegistration, ResourceLimit]))
        }
        // No limit gives the other errors.
        (Register, Some(_)) => {
            (Fault, Hypothesis::possible(GpuMemoryRegistration, &[InvalidRequest, ResourceLimit]))
        }
        (Register, None) => (Symptom, Hypothesis::possible(MemlockLimit, &[GpuMemoryRegistration])),
        // A program's queues are pinned in its own memory.
        (CreateQueue, Some(E::ENOMEM)) => {
            (Fault, Hypothesis::possible(MemlockLimit, &[ResourceLimit, MemoryPressure]))
        }
        (CreateKernelQueue, Some(E::ENOMEM)) => {
            (Fault, Hypothesis::possible(ResourceLimit, &[MemoryPressure]))
        }
        (CreateQueue | CreateKernelQueue, Some(E::EINVAL | E::EOPNOTSUPP)) => {
            (Symptom, Hypothesis::likely(InvalidRequest, &[ResourceLimit]))
        }
        (CreateQueue | CreateKernelQueue, _) => {
            (Symptom, Hypothesis::possible(ResourceLimit, &[InvalidRequest, MemlockLimit]))
        }
        // On RoCE the kernel resolves the peer's Ethernet address inside this call.
        (SetPath, Some(E::ETIMEDOUT | E::EHOSTUNREACH)) => {
            (Fault, Hypothesis::likely(AddrUnresolved, &[GidMismatch, PeerUnreachable]))
        }
        (SetPath, Some(E::ENETUNREACH)) => {
            (Fault, Hypothesis::likely(GidMismatch, &[RouteUnresolved]))
        }
        (SetPath, Some(E::ENODEV | E::ENODATA | E::EADDRNOTAVAIL)) => {
            (Fault, Hypothesis::likely(GidMismatch, &[]))
        }
        (FindGid, _) => (Fault, Hypothesis::likely(GidMismatch, &[WrongDevice])),
        (MapKernelMemory, Some(E::ENOMEM | E::EAGAIN)) => {
            (Symptom, Hypothesis::possible(ResourceLimit, &[MemoryPressure]))
        }
        (Transition | MapKernelMemory | Other, _) => {
            let unknown = Hypothesis::possible(InvalidRequest, &[ResourceLimit, DeviceFatal]);
            // What is still in use cannot be released.
            let telling = errno.filter(|&it| call != Other || it != E::EBUSY);
            (Symptom, telling.and_then(of_stated_failure).unwrap_or(unknown))
        }
        (SetPath, _) => {
            (Symptom, Hypothesis::possible(GidMismatch, &[WrongDevice, InvalidRequest]))
        }
        (Bind | StartNfs, Some(E::EADDRINUSE)) => (Fault, Hypothesis::likely(ResourceLimit, &[])),
        (Bind | StartNfs, Some(E::ENODEV | E::EADDRNOTAVAIL)) => {
            (Fault, Hypothesis::likely(NoDevice, &[WrongDevice]))
        }
        (Bind, _) => (Symptom, Hypothesis::possible(NoDevice, &[WrongDevice])),
        // NVMe once named this call for any failure to connect.
        (ResolveAddr | Connect, Some(E::ECONNRESET)) => {
            (Symptom, Hypothesis::possible(PeerRejected, &[NoListener]))
        }
        (ResolveAddr, _) => (Symptom, as_event(CmEvent::ADDR_ERROR)),
        (ResolveRoute, _) => (Symptom, as_event(CmEvent::ROUTE_ERROR)),
        (Post, Some(E::ENOMEM)) => (Fault, Hypothesis::likely(ResourceLimit, &[])),
        (Post, Some(E::EINVAL)) => (Symptom, Hypothesis::possible(InvalidRequest, &[FlushOnly])),
        // A full queue is the usual reason, and a QP in error takes requests and flushes them.
        (Post, None | Some(E::EAGAIN)) => {
            (Symptom, Hypothesis::possible(ResourceLimit, &[InvalidRequest, PeerClosed]))
        }
        (Post, _) => (Symptom, Hypothesis::possible(PeerClosed, &[FlushOnly])),
        (JoinMulticast, Some(E::EINVAL)) => {
            (Fault, Hypothesis::likely(PkeyMismatch, &[MtuMismatch]))
        }
        (JoinMulticast, _) => (Symptom, Hypothesis::likely(NoSubnetManager, &[PortDown])),
        (StartNfs, Some(E::EPROTONOSUPPORT)) => {
            (Fault, Hypothesis::likely(ModuleMissing, &[ModuleMismatch]))
        }
        // These come from this host, before any packet is sent.
        (Connect, Some(E::EINVAL | E::EFAULT)) => {
            (Symptom, Hypothesis::possible(InvalidRequest, &[GidMismatch]))
        }
        (Connect, Some(E::ENOMEM)) => {
            (Symptom, Hypothesis::possible(ResourceLimit, &[MemoryPressure]))
        }
        (Connect | StartNfs, _) => {
            let unknown = Hypothesis::possible(PeerUnreachable, &[NoListener, PeerRejected]);
            (Symptom, errno.and_then(of_connection).unwrap_or(unknown))
        }
    }
}

/// As `of_unknown_call`, with the numbers that also come in normal running and so need a stated failure.
pub fn of_stated_failure(errno: Errno) -> Option<Hypothesis> {
    Some(match errno {
        Errno::EAGAIN | Errno::EBUSY | Errno::ENOBUFS => {
            Hypothesis::possible(ResourceLimit, &[DeviceFatal])
        }
        Errno::EOPNOTSUPP => Hypothesis::possible(InvalidRequest, &[WrongDevice, AbiMismatch]),
        Errno::ENETDOWN => Hypothesis::possible(PortDown, &[NoDevice]),
        _ => return of_unknown_call(errno),
    })
}

/// What an error number suggests when the line names no call that is known.
pub fn of_unknown_call(errno: Errno) -> Option<Hypothesis> {
    Some(match errno {
        Errno::ENOMEM | Errno::ENOSPC => {
            Hypothesis::possible(ResourceLimit, &[MemoryPressure, MemlockLimit])
        }
        Errno::EINVAL | Errno::EIO | Errno::EREMOTEIO => {
            Hypothesis::possible(InvalidRequest, &[ResourceLimit])
        }
        Errno::EPROTONOSUPPORT => Hypothesis::possible(ModuleMissing, &[ModuleMismatch]),
        _ => return of_connection(errno),
    })
}

/// What an error number says of a connection, whichever call returned it.
fn of_connection(errno: Errno) -> Option<Hypothesis> {
    Some(match errno {
        Errno::ETIMEDOUT | Errno::EHOSTUNREACH | Errno::EHOSTDOWN => {
            UNANSWERED.at_most(Confidence::Possible)
        }
        Errno::ECONNREFUSED => Hypothesis::possible(NoListener, &[PeerRejected]),
        Errno::ECONNRESET | Errno::ENOTCONN => Hypothesis::possible(PeerClosed, &[PeerRejected]),
        Errno::ENETUNREACH => Hypothesis::possible(RouteUnresolved, &[PeerUnreachable]),
        Errno::ENODEV => Hypothesis::possible(NoDevice, &[WrongDevice]),
        _ => return None,
    })
}

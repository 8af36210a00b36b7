//! What the connection manager's events and reject reasons mean.

use super::statuses::UNANSWERED;
use crate::model::Cause::*;
use crate::model::{CmEvent, CmNotice, Errno, Hypothesis, RejectReason};

/// `None` for the events of a connection that opens and closes normally.
pub fn meaning(notice: &CmNotice) -> Option<Hypothesis> {
    Some(match (notice.event, notice.errno) {
        (CmEvent::ADDR_ERROR, Some(Errno::ENODEV)) => {
            Hypothesis::likely(AddrUnresolved, &[NoDevice, WrongDevice])
        }
        (CmEvent::ADDR_ERROR, Some(Errno::ETIMEDOUT)) => {
            Hypothesis::likely(AddrUnresolved, &[PeerUnreachable])
        }
        (CmEvent::ADDR_ERROR, _) => Hypothesis::likely(AddrUnresolved, &[RouteUnresolved]),
        // The subnet manager answers that it has no such path. A silent one gives ETIMEDOUT.
        (CmEvent::ROUTE_ERROR, Some(Errno::EINVAL)) => {
            Hypothesis::likely(PeerUnreachable, &[PkeyMismatch, RouteUnresolved])
        }
        (CmEvent::ROUTE_ERROR, _) => {
            Hypothesis::likely(RouteUnresolved, &[NoSubnetManager, PkeyMismatch])
        }
        (CmEvent::UNREACHABLE, _) | (CmEvent::DISCONNECTED, Some(Errno::ETIMEDOUT)) => UNANSWERED,
        (CmEvent::CONNECT_ERROR, _) => {
            Hypothesis::possible(GidMismatch, &[PeerRejected, ResourceLimit])
        }
        (CmEvent::REJECTED, errno) => match (notice.reject_reason, errno) {
            (Some(reason), _) => of_reject(reason),
            // iWARP has no reasons: its TCP connection is reset, or the service says no.
            (_, Some(Errno::ECONNRESET)) => Hypothesis::possible(NoListener, &[PeerRejected]),
            _ => Hypothesis::likely(PeerRejected, &[NoListener]),
        },
        (CmEvent::DEVICE_REMOVAL, _) => Hypothesis::confirmed(DeviceRemoved),
        _ => return None,
    })
}

pub fn of_reject(reason: RejectReason) -> Hypothesis {
    match reason {
        RejectReason::INVALID_SERVICE_ID => Hypothesis::confirmed(NoListener),
        RejectReason::INVALID_GID => Hypothesis::likely(GidMismatch, &[]),
        RejectReason::INVALID_MTU => Hypothesis::likely(MtuMismatch, &[]),
        // The peer refuses nothing: it stopped waiting for this host's next message.
        RejectReason::TIMEOUT => Hypothesis::possible(PeerClosed, &[PathBlocked, Congestion]),
        _ => Hypothesis::confirmed(PeerRejected),
    }
}

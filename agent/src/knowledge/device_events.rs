//! What asynchronous events and port states mean.

use crate::model::Cause::*;
use crate::model::{AsyncEvent, Hypothesis, PortState};

/// A link that goes down this often is flapping.
pub const FLAPS: usize = 3;

/// `None` for routine events.
pub fn meaning(event: AsyncEvent) -> Option<Hypothesis> {
    Some(match event {
        AsyncEvent::CQ_ERR => Hypothesis::likely(CqOverrun, &[]),
        AsyncEvent::QP_ACCESS_ERR => Hypothesis::confirmed(RemoteAccess),
        AsyncEvent::QP_REQ_ERR => Hypothesis::likely(RemoteOperation, &[MtuMismatch]),
        AsyncEvent::QP_FATAL | AsyncEvent::SRQ_ERR | AsyncEvent::WQ_FATAL => {
            Hypothesis::possible(InvalidRequest, &[CqOverrun, DeviceFatal])
        }
        AsyncEvent::DEVICE_FATAL => Hypothesis::confirmed(DeviceFatal),
        AsyncEvent::PORT_ERR => Hypothesis::confirmed(PortDown),
        _ => return None,
    })
}

/// Whether the subnet manager or an administrator changed a port's addresses under its users.
pub fn is_reconfiguration(event: AsyncEvent) -> bool {
    use AsyncEvent as E;
    matches!(
        event,
        E::CLIENT_REREGISTER | E::LID_CHANGE | E::SM_CHANGE | E::PKEY_CHANGE | E::GID_CHANGE
    )
}

/// `None` for a port that carries traffic.
pub fn of_port_state(state: PortState, is_ethernet: bool) -> Option<Hypothesis> {
    match state {
        PortState::DOWN => Some(Hypothesis::confirmed(PortDown)),
        // Ethernet has no subnet manager: there the driver activates the port.
        PortState::INIT | PortState::ARMED if is_ethernet => {
            Some(Hypothesis::possible(PortDown, &[]))
        }
        PortState::INIT | PortState::ARMED => Some(Hypothesis::likely(NoSubnetManager, &[])),
        _ => None,
    }
}

/// Reads of a device's state do not return.
pub const UNRESPONSIVE: Hypothesis = Hypothesis::likely(DeviceFatal, &[DeviceRemoved]);

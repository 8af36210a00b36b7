//! Where a QP's packets go: through a device that cannot reach its peer, or back to the QP itself.

use std::net::IpAddr;

use crate::diagnose::problem::Problem;
use crate::diagnose::state::{HostState, QpRecord};
use crate::model::{Cause, DeviceInfo, Hypothesis, Subject};

/// Asked only of a QP that has failed. `route_from` is the address by which IP routing reaches its peer.
pub fn wrong_device(
    subject: &Subject,
    route_from: Option<IpAddr>,
    state: &HostState,
) -> Option<(Hypothesis, Problem)> {
    let (from, used) = (route_from?, state.devices.get(subject.device_name()?)?);
    let has_it = |device: &&DeviceInfo| device.ports.iter().any(|port| port.has_address(from));
    let routed = state.devices.values().find(has_it).filter(|_| !has_it(&used))?;
    // Each rail of a host follows its own source address, whatever the default route is.
    let is_a_rail = !used.is_virtual && used.driver == routed.driver;
    let hypothesis = Hypothesis::likely(Cause::WrongDevice, &[Cause::PeerUnreachable]);
    (!is_a_rail).then(|| (hypothesis, Problem::RoutedThrough(routed.name.clone())))
}

/// Such a QP cannot lose its peer. Each Open MPI rank on UCX has one.
pub fn is_to_itself(QpRecord { subject, .. }: &QpRecord, state: &HostState) -> bool {
    // Two hosts often give their QPs the same numbers.
    subject.qp.is_some_and(|qp| qp.remote_num == Some(qp.num))
        && state.port(subject).zip(subject.peer).is_some_and(|(port, peer)| {
            peer.addr.is_some_and(|addr| port.has_address(addr))
                || (!port.is_ethernet() && peer.lid.is_some() && peer.lid == port.lid)
        })
}

//! A program that uses a device which cannot reach its peer.

use std::net::IpAddr;

use crate::diagnose::problem::Problem;
use crate::diagnose::state::HostState;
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

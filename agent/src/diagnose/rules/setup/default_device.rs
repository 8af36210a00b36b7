//! The device that a program gets when it names none: the first in libibverbs' list.

use super::devices::of_device;
use super::library;
use crate::diagnose::problem::setup::{DefaultFlaw, DeviceProblem, OrderSource};
use crate::diagnose::signal::Signal;
use crate::diagnose::state::{HostState, Port};
use crate::model::{Cause, DeviceInfo, Hypothesis};

pub fn choice(state: &HostState) -> Vec<Signal> {
    bad_default(state).into_iter().collect()
}

fn bad_default(state: &HostState) -> Option<Signal> {
    let (devices, order) = library_order(state);
    let (first, others) = devices.split_first().filter(|_| !state.setup.filtered)?;
    if order.is_none() && !first.is_virtual {
        return None;
    }
    let better = others.iter().filter_map(|other| Some((other, flaw(state, first, other)?)));
    let (better, flaw) = better.min_by_key(|(it, _)| (qps(state, it) == 0, it.is_virtual))?;
    let hypothesis = if order.is_some() { Hypothesis::likely } else { Hypothesis::possible };
    let (better_qps, better) = (qps(state, better), better.name.clone());
    let problem = DeviceProblem::BadDefault { flaw, better, better_qps, order };
    Some(of_device(&first.name, hypothesis(Cause::WrongDevice, &[]), problem).warning())
}

/// The devices that libibverbs lists. Where their order is unknown, a virtual one is put first.
pub fn library_order(state: &HostState) -> (Vec<&DeviceInfo>, Option<OrderSource>) {
    let mut devices: Vec<_> =
        state.devices.values().filter(|it| library::lists(state, it)).collect();
    let verbs = state.setup.verbs.as_ref();
    let by_library = state.setup.library_devices.as_ref().map(|it| (it, OrderSource::Library));
    let by_netlink = verbs.and_then(|it| Some((it.netlink_order.as_ref()?, OrderSource::Netlink)));
    if let Some((names, source)) = by_library.or(by_netlink) {
        devices
            .sort_by_key(|it| names.iter().position(|name| *name == it.name).unwrap_or(usize::MAX));
        (devices, Some(source))
    } else if let Some(nodes) = verbs.and_then(|it| it.nodes.as_ref()).filter(|it| !it.is_empty()) {
        devices.sort_by_key(|it| nodes.get(&it.name).map_or(u32::MAX, |node| node.number));
        (devices, Some(OrderSource::NodeNumbers))
    } else {
        devices.sort_by_key(|device| !device.is_virtual);
        (devices, None)
    }
}

fn qps(state: &HostState, device: &DeviceInfo) -> usize {
    state.ports_of(device).map(Port::qps).sum()
}

/// How `first` is worse than `other`. Of several equal rails, none is.
fn flaw(state: &HostState, first: &DeviceInfo, other: &DeviceInfo) -> Option<DefaultFlaw> {
    let any = |device, test: fn(Port) -> bool| {
        state.ports_of(device).any(|port| port.info.is_active() && test(port))
    };
    let only_other = |test| !any(first, test) && any(other, test);
    let leads_out = |port: Port| !port.own_interface().is_some_and(|it| it.leads_nowhere);
    let has_address = |it: Port| !it.is_roce() || it.has_ip_address() || it.info.gids.is_empty();
    let is_unused = qps(state, first) == 0 && qps(state, other) > 0;
    let protocols = first.protocol.clone().zip(other.protocol.clone()).filter(|(a, b)| a != b);
    if !any(other, |_| true) || (other.is_virtual && !first.is_virtual) {
        None
    } else if first.is_virtual && !other.is_virtual {
        Some(DefaultFlaw::Virtual)
    } else if !any(first, |_| true) {
        first.ports.iter().any(|port| port.state.is_some()).then_some(DefaultFlaw::NoActivePort)
    } else if first.is_virtual && only_other(leads_out) {
        Some(DefaultFlaw::Isolated)
    } else if only_other(has_address) && (first.is_virtual || protocols.is_some()) {
        Some(DefaultFlaw::NoAddress)
    } else if let Some((own, others)) = protocols.filter(|_| is_unused) {
        Some(DefaultFlaw::OtherProtocol(own, others))
    } else {
        (first.is_virtual && is_unused).then_some(DefaultFlaw::Unused)
    }
}

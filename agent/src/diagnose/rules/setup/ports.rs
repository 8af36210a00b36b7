//! Ports' states, their number and their rates.

use super::signal;
use crate::diagnose::problem::setup::{Need, PortProblem, SetupProblem, Slowness};
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::{HostState, Port, PortId};
use crate::knowledge::{device_events, drivers};
use crate::model::{Cause, Hypothesis, PhysState, PortState, Severity, Subject};

pub(super) fn of_port(port: Port, hypothesis: Hypothesis, problem: PortProblem) -> Signal {
    signal(port.subject(), hypothesis, SetupProblem::Port(problem))
}

/// The live rule knows which ports were up before. Here signs of use must tell.
pub fn states(state: &HostState) -> Vec<Signal> {
    state.ports().filter_map(|port| not_active(state, port)).collect()
}

fn not_active(state: &HostState, port: Port) -> Option<Signal> {
    let hypothesis = device_events::of_port_state(port.info.state?, port.info.is_ethernet())?;
    let is_down = port.info.state == Some(PortState::DOWN);
    // A virtual device is no stand-in for an adapter.
    let mut others = state.ports().filter(|it| port.device.is_virtual || !it.device.is_virtual);
    let spare = others.find(|other| match is_down {
        true => other.info.state.is_some_and(|state| state > PortState::DOWN),
        false => other.info.is_active(),
    });
    let need = sign_of_use(port)
        .or_else(|| equal_ports_active(state, port))
        .unwrap_or_else(|| spare.map_or(Need::OnlyPort, |spare| Need::Unused(spare.to_string())));
    let is_up = port.own_interface().and_then(|interface| interface.is_up);
    let problem = PortProblem::NotActive(Box::new(port.info.clone()), is_up, need.clone());
    let outage = |problem| {
        let id = PortId { device: (&port.device.name).into(), port: port.info.port };
        let (scope, strength) = (Scope::Port(id), Strength::Port);
        Signal { scope, strength, ..of_port(port, hypothesis, problem) }
    };
    Some(match need {
        _ if spare.is_none() => outage(problem),
        Need::HasQps(_) => outage(problem),
        Need::Unused(_) | Need::EqualPortsActive(_) if is_down && !count(state).is_empty() => {
            return None;
        }
        Need::Unused(_) if is_down => {
            of_port(port, Hypothesis::likely(Cause::Harmless, &[Cause::PortDown]), problem)
        }
        Need::EqualPortsActive(_) if is_down => {
            of_port(port, hypothesis, problem).warning().grouped_by(&port.device.board)
        }
        _ => outage(problem).warning(),
    })
}

fn sign_of_use(port: Port) -> Option<Need> {
    let mut traffic = port.detail.into_iter().flat_map(|detail| &detail.totals).filter(|total| {
        let kind = drivers::counter_kind(port.device.driver.as_deref(), &total.name);
        kind.is_some_and(|kind| kind.is_traffic())
    });
    match port.qps() {
        0 if port.has_ip_address() => Some(Need::HasAddress),
        // A port that waits for a subnet manager counts management packets.
        0 if port.info.state != Some(PortState::DOWN) => None,
        0 => traffic.next().cloned().map(Need::HadTraffic),
        qps => Some(Need::HasQps(qps)),
    }
}

/// Many hosts cable one port of each two-port adapter, so it takes more than half.
fn equal_ports_active(state: &HostState, port: Port) -> Option<Need> {
    let is_switched_off = match port.info.is_ethernet() {
        true => port.own_interface().is_some_and(|interface| interface.is_up == Some(false)),
        false => port.info.phys_state == Some(PhysState::DISABLED),
    };
    let equals =
        || state.ports().filter(|it| it.is_equal_to(port) && it.info.port == port.info.port);
    let active = equals().filter(|it| it.info.is_active()).count();
    (!is_switched_off && active * 2 > equals().count()).then_some(Need::EqualPortsActive(active))
}

/// The ports that the site's expectations are about: the adapters', or else the soft devices'.
fn expected_ports(state: &HostState) -> impl Iterator<Item = Port<'_>> {
    let has_adapter = state.devices.values().any(|device| !device.is_virtual);
    state.ports().filter(move |port| !(has_adapter && port.device.is_virtual))
}

/// The active ports that fail an expectation. Where enough others meet it, they are for something else.
pub(super) fn below_expectation<'a>(
    state: &'a HostState,
    fails: impl Fn(Port) -> bool,
) -> Vec<Port<'a>> {
    let active = expected_ports(state).filter(|port| port.info.is_active());
    let (bad, good): (Vec<_>, Vec<_>) = active.partition(|&port| fails(port));
    let has_enough = state.setup.expected.ports.is_some_and(|wanted| good.len() >= wanted);
    if has_enough { Vec::new() } else { bad }
}

pub fn count(state: &HostState) -> Vec<Signal> {
    let (active, inactive): (Vec<_>, Vec<_>) =
        expected_ports(state).partition(|port| port.info.is_active());
    let is_unmet = |&expected: &usize| active.len() < expected && state.knows_every_device();
    let Some(expected) = state.setup.expected.ports.filter(is_unmet) else { return Vec::new() };
    let cause = if inactive.is_empty() { Cause::NoDevice } else { Cause::PortDown };
    let inactive = inactive.iter().map(Port::to_string).collect();
    let problem = PortProblem::TooFewActive { expected, active: active.len(), inactive };
    vec![signal(Subject::default(), Hypothesis::confirmed(cause), SetupProblem::Port(problem))]
}

pub fn rates(state: &HostState) -> Vec<Signal> {
    let slow = |port: Port, hypothesis, slowness| {
        let problem = PortProblem::Slow(port.info.rate.clone().unwrap_or_default(), slowness);
        of_port(port, hypothesis, problem).grouped_by(("rate", port.to_string()))
    };
    let mut signals = Vec::new();
    if let Some(expected) = state.setup.expected.gbps {
        let is_slow = |port: Port| port.gbps().is_some_and(|gbps| gbps < expected.into());
        for port in below_expectation(state, is_slow) {
            let hypothesis = Hypothesis::likely(Cause::LinkErrors, &[]);
            let signal = slow(port, hypothesis, Slowness::BelowExpected(expected));
            signals.push(signal.at_severity(Severity::Error));
        }
    }
    // Ethernet has one lane at many speeds, and its ports are often unequal by design.
    for port in state.active_ports().filter(|port| port.is_infiniband()) {
        signals.extend(slowness(state, port).map(|slowness| match slowness {
            Slowness::SlowerThan(..) => {
                slow(port, Hypothesis::possible(Cause::LinkErrors, &[]), slowness)
            }
            _ => slow(port, Hypothesis::likely(Cause::LinkErrors, &[]), slowness),
        }));
    }
    signals
}

/// From a rate such as `100 Gb/sec (4X EDR)`. Older kernels leave SDR unnamed.
fn slowness(state: &HostState, port: Port) -> Option<Slowness> {
    let gbps = port.gbps()?;
    let inner = port.info.rate.as_ref()?.split_once('(').map(|(_, inner)| inner);
    let (lanes, speed) = inner.and_then(|inner| inner.split_once(['X', 'x'])).unzip();
    let is_sdr = speed.is_some_and(|speed| matches!(speed.trim_matches([' ', ')']), "" | "SDR"));
    if lanes == Some("1") {
        Some(Slowness::OneLane)
    } else if is_sdr && !port.device.known_driver().is_some_and(|row| row.may_run_at_sdr) {
        Some(Slowness::Sdr)
    } else {
        let faster =
            state.active_ports().find(|it| it.is_equal_to(port) && it.gbps() > Some(gbps))?;
        Some(Slowness::SlowerThan(faster.to_string(), faster.info.rate.clone()?))
    }
}

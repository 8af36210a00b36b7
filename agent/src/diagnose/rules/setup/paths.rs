//! What a port needs in order to reach a peer: GIDs, P_Keys, an MTU that fits, and its own ARP replies.

use std::collections::{BTreeMap, BTreeSet};

use super::ports::below_expectation;
use super::signal;
use crate::diagnose::problem::setup::PathProblem::{self, *};
use crate::diagnose::problem::setup::SetupProblem;
use crate::diagnose::signal::Signal;
use crate::diagnose::state::{HostState, Port, roce_mtu};
use crate::model::setup::{FULL_MEMBER, Interface};
use crate::model::{Cause, Hypothesis, Severity, Subject};

fn of_path(port: Port, hypothesis: Hypothesis, problem: PathProblem) -> Signal {
    signal(port.subject(), hypothesis, SetupProblem::Path(problem))
}

pub fn addresses(state: &HostState) -> Vec<Signal> {
    let ports = state.active_ports().filter(|port| port.is_roce() || port.is_infiniband());
    ports.flat_map(|port| [gids(state, port), pkeys(port)]).flatten().collect()
}

fn gids(state: &HostState, port: Port) -> Option<Signal> {
    port.detail.filter(|detail| detail.gids_read)?;
    let found = |problem| of_path(port, Hypothesis::likely(Cause::GidMismatch, &[]), problem);
    let another_is_usable = state
        .active_ports()
        .any(|it| it.has_ip_address() || (it.is_infiniband() && !it.info.gids.is_empty()));
    if port.info.gids.is_empty() {
        let signal = found(NoGid { is_roce: port.is_roce() });
        // In a container, the ports of other containers look like this.
        return Some(if another_is_usable { signal.warning() } else { signal });
    }
    if !port.is_roce() || port.has_ip_address() || port.info.truncated {
        return None;
    }
    match state.active_ports().find(|it| it.is_equal_to(port) && it.has_ip_address()) {
        Some(equal) => Some(found(OnlyLinkLocal(Some(equal.to_string()))).warning()),
        None if another_is_usable => None,
        None => Some(found(OnlyLinkLocal(None)).at_severity(Severity::Info)),
    }
}

fn pkeys(port: Port) -> Option<Signal> {
    let detail = port.detail.filter(|detail| detail.pkeys_read && port.is_infiniband())?;
    let table = port.info.pkeys.clone();
    let is_member = |key: u16| table.iter().any(|own| own | FULL_MEMBER == key | FULL_MEMBER);
    let mut partitions = port.interfaces().filter_map(|it| Some((it.name.clone(), it.pkey?)));
    let broken = |problem| of_path(port, Hypothesis::confirmed(Cause::PkeyMismatch), problem);
    let limited =
        |problem| of_path(port, Hypothesis::possible(Cause::PkeyMismatch, &[]), problem).warning();
    if table.is_empty() {
        Some(broken(NoPartition))
    } else if port.info.truncated {
        None
    } else if let Some((interface, pkey)) = partitions.find(|&(_, key)| !is_member(key)) {
        Some(broken(NotInPartition { interface, pkey, table }))
    } else if table.iter().all(|key| key & FULL_MEMBER == 0) {
        Some(limited(OnlyLimitedMember(table)))
    } else {
        let full_index = detail.first_full_pkey.filter(|&index| index > 0)?;
        Some(limited(DefaultPkeyIsLimited { full_index, table }))
    }
}

pub fn mtu(state: &HostState) -> Vec<Signal> {
    let found = |port, problem| of_path(port, Hypothesis::likely(Cause::MtuMismatch, &[]), problem);
    let mut signals = Vec::new();
    if let Some(expected) = state.setup.expected.mtu {
        // RDMA's MTU is at most 4096, so a larger number is the interface's.
        let mtu_of = |port: Port| {
            let own = port.own_interface().filter(|_| port.is_roce())?.mtu?;
            Some(if expected > 4096 { own } else { roce_mtu(own) })
        };
        for port in below_expectation(state, |port| mtu_of(port).is_some_and(|it| it < expected)) {
            signals.extend(mtu_of(port).map(|mtu| found(port, MtuBelowExpected { mtu, expected })));
        }
    }
    for port in state.active_ports().filter(|port| port.is_roce()) {
        signals.extend(mtu_problem(port).map(|problem| found(port, problem).warning()));
    }
    signals
}

fn mtu_problem(port: Port) -> Option<PathProblem> {
    let own = port.own_interface()?.mtu?;
    let roce = roce_mtu(own);
    let has_gid =
        |it: &&Interface| port.info.gids.iter().any(|gid| gid.netdev.as_ref() == Some(&it.name));
    let mut uppers = port.interfaces().filter(has_gid).filter_map(|it| Some((&it.name, it.mtu?)));
    match uppers.find(|&(_, mtu)| roce_mtu(mtu) < roce) {
        Some((upper, upper_mtu)) => {
            Some(MtuTooLarge { roce, own, upper: upper.clone(), upper_mtu })
        }
        None => (roce < 1024).then_some(MtuTooSmall { own }),
    }
}

/// By default Linux answers ARP for any of its addresses on any interface. An adapter takes RDMA
/// packets only for the addresses of the port that they arrive on.
pub fn shared_subnets(state: &HostState) -> Vec<Signal> {
    let mut subnets = BTreeMap::<&String, Vec<(Port, &Interface)>>::new();
    for port in state.active_ports().filter(|port| !port.device.is_virtual) {
        for interface in port.interfaces() {
            for subnet in &interface.subnets {
                subnets.entry(subnet).or_default().push((port, interface));
            }
        }
    }
    let judge = |(subnet, rails): (&String, Vec<(Port, &Interface)>)| {
        let ports: BTreeSet<String> = rails.iter().map(|(port, _)| port.to_string()).collect();
        let names: BTreeSet<String> = rails.iter().map(|(_, it)| it.name.clone()).collect();
        let answers_any_arp = rails.iter().any(|(_, it)| it.answers_any_arp);
        let is_strict = rails.iter().any(|(_, it)| it.has_strict_rp_filter);
        if ports.len() < 2 || names.len() < 2 || !(answers_any_arp || is_strict) {
            return None;
        }
        let interfaces = names.into_iter().collect();
        let problem = SharedSubnet { subnet: subnet.clone(), interfaces, answers_any_arp };
        // A strict filter is right where each address has a routing table, which no file shows.
        let hypothesis = if is_strict { Hypothesis::possible } else { Hypothesis::likely };
        let severity = if answers_any_arp { Severity::Warning } else { Severity::Info };
        let problem = SetupProblem::Path(problem);
        let signal = signal(Subject::default(), hypothesis(Cause::PathBlocked, &[]), problem);
        Some(signal.at_severity(severity).grouped_by(subnet))
    };
    subnets.into_iter().filter_map(judge).collect()
}

//! What a port needs in order to reach a peer: GIDs, P_Keys and an MTU that its interfaces carry.

use super::{Advice, Port, Summary, active_ports, listing};
use crate::diagnose::wording::phrases::{count_of, list_of};
use crate::model::setup::{Interface, Setup};
use crate::model::{Cause, Finding, Hypothesis, Severity};

const FULL_MEMBER: u16 = 0x8000;
/// The headers that the kernel allows for when it fits RoCE's MTU into an interface's.
const ROCE_HEADERS: u32 = 96;

pub fn addresses(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    let mut seen = Vec::new();
    for port in active_ports(setup).filter(|port| port.is_roce() || port.is_infiniband()) {
        if port.detail.is_some_and(|detail| detail.gids_read) {
            findings.extend(gids(setup, port));
            seen.push(format!("{port} has {}", count_of(port.info.gids.len(), "GID")));
        }
        if port.is_infiniband() && port.detail.is_some_and(|detail| detail.pkeys_read) {
            findings.extend(pkeys(port));
            seen.push(format!("{port} has {}", count_of(port.info.pkeys.len(), "P_Key")));
        }
    }
    listing(seen, "no active port has tables to read")
}

fn gids(setup: &Setup, port: Port) -> Option<Finding> {
    let reading = Hypothesis::likely(Cause::GidMismatch, &[]);
    let elsewhere = active_ports(setup).any(|other| {
        other.has_ip_address() || (other.is_infiniband() && !other.info.gids.is_empty())
    });
    let finding = if port.info.gids.is_empty() {
        // In a container, the ports of other containers look like this.
        let severity = if elsewhere { Severity::Warning } else { Severity::Error };
        Finding::new(
            severity,
            reading,
            format!("{port} is active and has no GID, so no QP can connect through it."),
            port.subject(),
        )
        .citing("sysfs", "every entry of its GID table is zero")
    } else if port.is_roce() && !port.has_ip_address() && !port.info.truncated && !elsewhere {
        let message = format!(
            "{port} has no IP address. Only programs that name a link-local GID can use it; rdma_cm, NFS and NVMe cannot."
        );
        Finding::new(Severity::Info, reading, message, port.subject())
            .citing("sysfs", "all of its GIDs are link-local")
    } else {
        return None;
    };
    Some(if port.is_roce() {
        finding.advising([
            "rdma link show; ip -brief address",
            "Give the port's interface an address. In a container that interface, or a macvlan on it, must be in the container's network namespace.",
        ])
    } else {
        finding.advising([
            "ibstat",
            "Give the port a GUID; for a virtual function: ip link set PF vf N port_guid GUID",
        ])
    })
}

fn pkeys(port: Port) -> Option<Finding> {
    let keys = &port.info.pkeys;
    let is_member = |key: u16| keys.iter().any(|own| own | FULL_MEMBER == key | FULL_MEMBER);
    let mut interfaces =
        interfaces(port).filter_map(|interface| Some((&interface.name, interface.pkey?)));
    let (severity, reading, message) = if keys.is_empty() {
        (
            Severity::Error,
            Hypothesis::confirmed(Cause::PkeyMismatch),
            format!("{port} is a member of no partition."),
        )
    } else if port.info.truncated {
        return None;
    } else if let Some((name, key)) = interfaces.find(|&(_, key)| !is_member(key)) {
        let message =
            format!("{name} uses the partition {key:#06x}, of which {port} is not a member.");
        (Severity::Error, Hypothesis::confirmed(Cause::PkeyMismatch), message)
    } else if keys.iter().all(|key| key & FULL_MEMBER == 0) {
        let message = format!(
            "{port} is only a limited member of its partitions, so it reaches full members and no other host."
        );
        (Severity::Warning, Hypothesis::possible(Cause::PkeyMismatch, &[]), message)
    } else {
        return None;
    };
    let table = if keys.is_empty() {
        "nothing".into()
    } else {
        list_of(keys.iter().map(|key| format!("{key:#06x}")))
    };
    Some(
        Finding::new(severity, reading, message, port.subject())
            .citing("sysfs", format!("its P_Key table holds {table}")),
    )
}

fn interfaces(port: Port<'_>) -> impl Iterator<Item = &Interface> {
    port.detail.into_iter().flat_map(|detail| &detail.interfaces)
}

/// The largest RoCE MTU that fits an interface's, or 0.
fn fitted(interface_mtu: u32) -> u32 {
    [4096, 2048, 1024, 512, 256]
        .into_iter()
        .find(|mtu| mtu + ROCE_HEADERS <= interface_mtu)
        .unwrap_or(0)
}

pub fn mtu(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    let mut seen = Vec::new();
    for port in active_ports(setup).filter(Port::is_roce) {
        let mtu_of =
            |name: &String| interfaces(port).find(|interface| interface.name == *name)?.mtu;
        let Some((name, own)) =
            port.info.netdev.as_ref().and_then(|name| Some((name, mtu_of(name)?)))
        else {
            continue;
        };
        let active = fitted(own);
        seen.push(format!("{port} {active}, from {name}'s {own}"));
        let mut uppers = port
            .info
            .gids
            .iter()
            .filter_map(|entry| entry.netdev.as_ref())
            .filter_map(|name| Some((name, mtu_of(name)?)));
        let (message, evidence) = match uppers.find(|&(_, mtu)| fitted(mtu) < active) {
            Some((upper, mtu)) => (
                format!(
                    "{port} offers programs an MTU of {active}, which does not fit {upper}, where it has an address."
                ),
                format!("{name} has MTU {own}, and {upper} has {mtu}"),
            ),
            None if active < 1024 => (
                format!(
                    "{port} has an MTU below 1024, which peers on ordinary Ethernet use and many programs assume."
                ),
                format!("{name} has MTU {own}, and RoCE's headers take {ROCE_HEADERS} of it"),
            ),
            None => continue,
        };
        let finding = Finding::new(
            Severity::Warning,
            Hypothesis::likely(Cause::MtuMismatch, &[]),
            message,
            port.subject(),
        );
        findings.push(finding.citing("sysfs", evidence));
    }
    listing(seen, "no active RoCE port has a known interface")
}

//! The device that a program gets when it names none: the first in libibverbs' list.

use super::{Advice, Port, Summary, library, ports_of};
use crate::diagnose::wording::phrases::count_of;
use crate::model::setup::Setup;
use crate::model::{Cause, DeviceInfo, Finding, Hypothesis, Severity, Subject};

pub fn check(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    if setup.filtered {
        return Err("not every device was read".into());
    }
    let mut devices: Vec<&DeviceInfo> =
        setup.listing.devices.iter().filter(|device| library::lists(setup, device)).collect();
    let order = order(setup);
    if let Some((names, _)) = &order {
        devices.sort_by_key(|device| {
            names.iter().position(|name| *name == device.name).unwrap_or(usize::MAX)
        });
    } else {
        // Any of them may be first, and a virtual one would do harm there.
        devices.sort_by_key(|device| !device.is_virtual);
    }
    let (first, others) = devices.split_first().ok_or("programs find no device")?;
    if order.is_none() && !others.is_empty() && !first.is_virtual {
        return Err("the order of the devices was not captured".into());
    }
    let mut better: Vec<_> =
        others.iter().filter_map(|other| Some((other, flaw(setup, first, other)?))).collect();
    better.sort_by_key(|(other, _)| (qps(setup, other) == 0, other.is_virtual));
    if let Some((other, flaw)) = better.first() {
        let (verb, reading, source): (_, fn(_, _) -> _, _) = match order {
            Some((_, source)) => ("get", Hypothesis::likely, source),
            None => ("may get", Hypothesis::possible, "the order of the devices was not captured"),
        };
        let message = format!(
            "Programs that name no device {verb} {}, which {flaw}. They probably want {}.",
            first.name, other.name
        );
        let finding = Finding::new(
            Severity::Warning,
            reading(Cause::WrongDevice, &[]),
            message,
            Subject::of_device(&first.name, None),
        );
        let seen =
            format!("{} has an active port, and {}", other.name, count_of(qps(setup, other), "QP"));
        findings.push(
            finding.citing("libibverbs", format!("{}: {source}", first.name)).citing("sysfs", seen),
        );
    }
    Ok(first.name.clone())
}

/// The order, and how it is known.
fn order(setup: &Setup) -> Option<(Vec<String>, &'static str)> {
    if let Some(listed) = &setup.library_devices {
        return Some((listed.clone(), "it is first in ibv_get_device_list"));
    }
    let verbs = setup.verbs.as_ref()?;
    if let Some(names) = &verbs.netlink_order {
        return Some((names.clone(), "it is first in netlink, whose order libibverbs keeps"));
    }
    let mut nodes: Vec<_> =
        verbs.nodes.as_ref().filter(|nodes| !nodes.is_empty())?.iter().collect();
    nodes.sort_by_key(|(_, node)| node.number);
    Some((
        nodes.into_iter().map(|(name, _)| name.clone()).collect(),
        "it has the lowest uverbs number, so it was probably made first",
    ))
}

fn qps(setup: &Setup, device: &DeviceInfo) -> usize {
    ports_of(setup, device).map(|port| port.qps(setup)).sum()
}

/// How `first` is worse than `other`. Of several equal rails, none is.
fn flaw(setup: &Setup, first: &DeviceInfo, other: &DeviceInfo) -> Option<String> {
    let any = |device, test: fn(&Port) -> bool| {
        ports_of(setup, device).any(|port| port.info.is_active() && test(&port))
    };
    let leads_somewhere = |port: &Port| {
        let interfaces = port.detail.into_iter().flat_map(|detail| &detail.interfaces);
        !interfaces
            .into_iter()
            .any(|own| own.leads_nowhere && port.info.netdev.as_ref() == Some(&own.name))
    };
    let is_reachable =
        |port: &Port| !port.is_roce() || port.has_ip_address() || port.info.gids.is_empty();
    let is_bypassed = qps(setup, first) == 0 && qps(setup, other) > 0;
    let differs =
        first.protocol.as_ref().zip(other.protocol.as_ref()).filter(|(own, others)| own != others);
    if !any(other, |_| true) || (other.is_virtual && !first.is_virtual) {
        None
    } else if first.is_virtual && !other.is_virtual {
        Some(format!(
            "is virtual{}",
            differs
                .map(|(own, others)| format!(" and speaks {own}, not {others}"))
                .unwrap_or_default()
        ))
    } else if !any(first, |_| true) {
        first.ports.iter().any(|port| port.state.is_some()).then(|| "has no active port".into())
    } else if first.is_virtual && !any(first, leads_somewhere) && any(other, leads_somewhere) {
        Some("is virtual, on an interface that leads to no other host".into())
    } else if !any(first, is_reachable)
        && any(other, is_reachable)
        && (first.is_virtual || differs.is_some())
    {
        Some("has no IP address".into())
    } else if let Some((own, others)) = differs.filter(|_| is_bypassed) {
        Some(format!("speaks {own}, while the traffic here is {others}"))
    } else {
        (first.is_virtual && is_bypassed)
            .then(|| "is virtual, and carries none of the traffic here".into())
    }
}

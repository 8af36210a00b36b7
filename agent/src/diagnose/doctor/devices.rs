//! Whether there are devices, whether they answer, and their firmware.

use std::collections::{BTreeMap, BTreeSet};

use super::{Advice, Summary, knows_the_devices, listing, logged, services};
use crate::diagnose::wording::phrases::list_of;
use crate::model::setup::Setup;
use crate::model::{Cause, DeviceInfo, Finding, Hypothesis, Listing, Severity, Subject};

/// Network drivers, and the module that gives each one's adapters their RDMA devices.
const HALVES: [(&str, &str); 5] = [
    ("mlx5_core", "mlx5_ib"),
    ("mlx4_core", "mlx4_ib"),
    ("bnxt_en", "bnxt_re"),
    ("ice", "irdma"),
    ("cxgb4", "iw_cxgb4"),
];

pub fn presence(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    let devices = &setup.listing.devices;
    findings.extend(stuck_devices(&setup.listing));
    if !knows_the_devices(setup) {
        return Err("they could not be listed".into());
    }
    let exists = |name: &str| {
        devices.iter().any(|device| device.name == name)
            || setup.listing.stuck().any(|(stuck, _)| stuck == name)
    };
    for name in setup.named.iter().filter(|name| !exists(name)) {
        let message = format!("There is no RDMA device called {name}.");
        let finding = Finding::new(
            Severity::Error,
            Hypothesis::confirmed(Cause::NoDevice),
            message,
            Subject::of_device(name, None),
        );
        findings.push(
            finding
                .citing("sysfs", "it is not in /sys/class/infiniband")
                .advising(["rdmatrace status, which lists the devices"]),
        );
    }
    if devices.is_empty() && findings.is_empty() && !setup.filtered {
        findings.push(none_at_all(setup));
    }
    let in_netlink = setup.verbs.as_ref().and_then(|verbs| verbs.netlink_order.as_ref());
    for device in devices
        .iter()
        .filter(|device| in_netlink.is_some_and(|names| !names.contains(&device.name)))
    {
        let message = format!("{} is half removed: something still holds it.", device.name);
        let reading = Hypothesis::possible(Cause::DeviceRemoved, &[Cause::NoDevice]);
        let finding =
            Finding::new(Severity::Error, reading, message, Subject::of_device(&device.name, None));
        findings.push(finding.citing("sysfs", "sysfs has it and netlink does not; a device of another network namespace looks the same").advising([
            "ps -eo state,pid,wchan:30,comm | grep ^D, for the task that is removing it",
            "End or unmount its users. If the removal stays stuck, reboot.",
        ]));
    }
    if let Some((subject, _)) = logged(setup, Cause::DeviceFatal).last() {
        let message = "An adapter has failed since the host was started; it may have recovered.";
        let mut finding = Finding::new(
            Severity::Warning,
            Hypothesis::likely(Cause::DeviceFatal, &[]),
            message,
            subject.clone(),
        );
        finding.verdict.evidence =
            logged(setup, Cause::DeviceFatal).map(|(_, line)| line).take(3).collect();
        findings.push(finding);
    }
    listing(devices.iter().map(described), "every device was excluded")
}

fn described(device: &DeviceInfo) -> String {
    let facts = [
        device.driver.as_deref(),
        device.protocol.as_deref(),
        device.is_virtual.then_some("virtual"),
    ];
    let facts = Some(facts.into_iter().flatten().collect::<Vec<_>>().join(", "))
        .filter(|facts| !facts.is_empty());
    device.name.clone() + &facts.map(|facts| format!(" ({facts})")).unwrap_or_default()
}

pub fn stuck_devices(listing: &Listing) -> impl Iterator<Item = Finding> {
    listing.stuck().map(|(name, reason)| {
        let reading = Hypothesis::likely(Cause::DeviceFatal, &[Cause::DeviceRemoved]);
        let finding = Finding::new(
            Severity::Critical,
            reading,
            format!("{name} does not answer."),
            Subject::of_device(name, None),
        );
        finding.citing("agent.coverage", reason)
    })
}

fn none_at_all(setup: &Setup) -> Finding {
    let message = match services::rdma_ports(setup).next() {
        Some(port) => format!(
            "This host has no RDMA device, so no client can reach nfsd's RDMA listener on port {port}."
        ),
        None => "This host has no RDMA device.".to_owned(),
    };
    let mut finding = Finding::new(Severity::Error, Hypothesis::confirmed(Cause::NoDevice), message, Subject::default())
        .citing("sysfs", "/sys/class/infiniband lists nothing")
        .advising([
            "lspci -k | grep -A3 -i -E 'infiniband|ethernet', for the adapter and its driver",
            "Load the adapter's RDMA driver. Without an adapter: rdma link add rxe0 type rxe netdev INTERFACE",
        ]);
    for port in services::rdma_ports(setup).take(1) {
        finding = finding.citing(
            "nfsd.listener",
            format!("the portlist has `rdma {port}`, which is accepted even with no device"),
        );
    }
    let loaded = setup.modules.as_ref().and_then(|modules| modules.loaded.as_ref());
    let is_loaded = |name: &str| loaded.is_some_and(|loaded| loaded.contains_key(name));
    for (network, rdma) in
        HALVES.into_iter().filter(|(network, rdma)| is_loaded(network) && !is_loaded(rdma))
    {
        finding = finding
            .citing("module", format!("{network} is loaded, and its RDMA half {rdma} is not"));
        finding.verdict.next_steps.insert(0, format!("modprobe {rdma}"));
    }
    finding
}

pub fn firmware(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    let mut boards = BTreeMap::<&str, Vec<(&str, &str)>>::new();
    for device in &setup.listing.devices {
        if let Some((board, version)) = device.board.as_ref().zip(device.firmware.as_ref()) {
            boards.entry(board).or_default().push((version, &device.name));
        }
    }
    for (board, cards) in &mut boards {
        cards.sort_by_cached_key(|(version, _)| {
            version.split('.').map(|part| part.parse::<u32>().ok()).collect::<Vec<_>>()
        });
        if let [(oldest, device), .., (newest, _)] = cards[..]
            && oldest != newest
        {
            let message =
                format!("{device} has firmware {oldest}, and an equal adapter has {newest}.");
            let finding = Finding::new(
                Severity::Warning,
                Hypothesis::confirmed(Cause::FirmwareMismatch),
                message,
                Subject::of_device(device, None),
            );
            let all = list_of(cards.iter().map(|(version, device)| format!("{device} {version}")));
            findings.push(finding.citing("sysfs", format!("board {board}: {all}")));
        }
    }
    let versions: BTreeSet<_> =
        setup.listing.devices.iter().filter_map(|device| device.firmware.as_ref()).collect();
    listing(versions, "no device has firmware")
}

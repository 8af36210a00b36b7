//! Devices that the kernel has and libibverbs omits, and why.

use std::ops::RangeInclusive;

use super::{Advice, Summary, listing};
use crate::diagnose::wording::phrases::list_of;
use crate::model::setup::{Access, Setup, Verbs};
use crate::model::{Cause, DeviceInfo, Finding, Hypothesis, Severity, Subject};

const CORE_ABI: RangeInclusive<u32> = 3..=6;
const ANY: RangeInclusive<u32> = 0..=u32::MAX;

/// A driver, its providers' names, and the versions of its ABI that rdma-core accepts.
const PROVIDERS: &[(&str, &[&str], RangeInclusive<u32>)] = &[
    ("mlx5", &["mlx5"], 1..=1),
    ("mlx4", &["mlx4"], 2..=4),
    ("mthca", &["mthca"], 0..=1),
    ("bnxt_re", &["bnxt_re"], 1..=1),
    ("irdma", &["irdma", "i40iw"], 0..=5),
    ("efa", &["efa"], 1..=1),
    ("hfi1", &["hfi1verbs"], ANY),
    ("qib", &["ipathverbs"], ANY),
    ("cxgb4", &["cxgb4"], ANY),
    ("qedr", &["qedr"], 8..=8),
    ("hns", &["hns"], ANY),
    ("erdma", &["erdma"], 0..=1),
    ("mana", &["mana"], 1..=1),
    ("ocrdma", &["ocrdma"], 2..=2),
    ("vmw_pvrdma", &["vmw_pvrdma"], 3..=3),
    ("rxe", &["rxe"], 1..=2),
    ("siw", &["siw"], 1..=1),
];

/// Why programs cannot use a device.
#[derive(PartialEq)]
struct Obstacle {
    severity: Severity,
    reading: Hypothesis,
    because: String,
    seen: String,
    steps: &'static [&'static str],
}

fn obstacle(reading: Hypothesis, because: impl Into<String>, seen: impl Into<String>) -> Obstacle {
    Obstacle {
        severity: Severity::Error,
        reading,
        because: because.into(),
        seen: seen.into(),
        steps: &[],
    }
}

pub fn check(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    let verbs = setup.verbs.as_ref().ok_or("its files could not be read")?;
    let mut omitted = Vec::<(Obstacle, Vec<&str>)>::new();
    for device in &setup.listing.devices {
        let Some(found) = obstacle_of(setup, verbs, device) else { continue };
        match omitted.iter_mut().find(|(known, _)| known.because == found.because) {
            Some((_, devices)) => devices.push(&device.name),
            None => omitted.push((found, vec![&device.name])),
        }
    }
    for (Obstacle { severity, reading, because, seen, steps }, devices) in omitted {
        let message = format!(
            "Programs cannot use {}: {because}. Kernel consumers such as NFS are not affected.",
            list_of(&devices)
        );
        let subject = Subject::of_device(devices.first().unwrap_or(&""), None);
        let mut finding =
            Finding::new(severity, reading, message, subject).citing("libibverbs", seen);
        if let Some(listed) = setup
            .library_devices
            .as_ref()
            .filter(|listed| !listed.iter().any(|name| devices.contains(&name.as_str())))
        {
            finding = finding.citing(
                "libibverbs",
                format!(
                    "ibv_get_device_list gives {}",
                    listing(listed, "").unwrap_or("nothing".into())
                ),
            );
        }
        findings.push(if steps.is_empty() {
            finding
        } else {
            finding.advising(steps.iter().copied())
        });
    }
    if verbs.cm_node == Some(Access::Missing)
        && findings.is_empty()
        && !setup.listing.devices.is_empty()
    {
        let message =
            "Programs that connect through librdmacm find no device: its device file is missing.";
        let finding = Finding::new(
            Severity::Warning,
            Hypothesis::confirmed(Cause::NoDevice),
            message,
            Subject::default(),
        );
        findings.push(
            finding
                .citing(
                    "libibverbs",
                    "the kernel offers rdma_cm, and /dev/infiniband/rdma_cm does not exist",
                )
                .advising(PASS_IN.iter().copied()),
        );
    }
    match &setup.library_devices {
        _ if setup.listing.devices.is_empty() => Err("there is no device for it to list".into()),
        _ if !findings.is_empty() => Err("programs cannot use every device; see below".into()),
        Some(listed) => Ok(format!("it lists {}", list_of(listed))),
        None if verbs.nodes.is_none() => Err("sys/class/infiniband_verbs was not captured".into()),
        None if verbs.configured.is_none() => {
            Err("the kernel's side is in order; etc/libibverbs.d was not captured".into())
        }
        None => Ok("by its files, nothing hides a device from it".into()),
    }
}

/// Whether programs would find the device in their list.
pub fn lists(setup: &Setup, device: &DeviceInfo) -> bool {
    match (&setup.library_devices, &setup.verbs) {
        (Some(listed), _) => listed.contains(&device.name),
        (None, Some(verbs)) => obstacle_of(setup, verbs, device).is_none(),
        (None, None) => true,
    }
}

const PASS_IN: &[&str] = &[
    "ls -l /dev/infiniband",
    "Pass the folder into the container: --device /dev/infiniband, or an RDMA device plugin in Kubernetes.",
];

/// The library's own answer settles whether a device is omitted; the files say why.
fn obstacle_of(setup: &Setup, verbs: &Verbs, device: &DeviceInfo) -> Option<Obstacle> {
    let is_listed = setup.library_devices.as_ref().map(|listed| listed.contains(&device.name));
    if is_listed == Some(true) {
        return denied(verbs, device);
    }
    let found = in_the_kernel(setup, verbs, device).or_else(|| in_user_space(setup, verbs, device));
    match (found, is_listed) {
        (Some(found), Some(_)) => {
            Some(Obstacle { reading: Hypothesis::confirmed(found.reading.cause), ..found })
        }
        (None, Some(_)) => Some(obstacle(
            Hypothesis::likely(Cause::ProviderMissing, &[Cause::AbiMismatch]),
            "no provider of libibverbs accepts it",
            format!("its driver is {}", device.driver.as_deref().unwrap_or("unknown")),
        )),
        (found, None) => found.or_else(|| denied(verbs, device)),
    }
}

fn denied(verbs: &Verbs, device: &DeviceInfo) -> Option<Obstacle> {
    let node = verbs
        .nodes
        .as_ref()?
        .get(&device.name)
        .filter(|node| node.access == Some(Access::Denied))?;
    let seen =
        format!("/dev/infiniband/uverbs{} is not readable and writable by this user", node.number);
    Some(Obstacle {
        steps: &[
            "ls -l /dev/infiniband",
            "Install rdma-core's udev rules, which open the files to everyone, or join the group that owns them.",
        ],
        ..obstacle(
            Hypothesis::confirmed(Cause::NoDevice),
            "this user may not open the device file",
            seen,
        )
    })
}

fn in_the_kernel(setup: &Setup, verbs: &Verbs, device: &DeviceInfo) -> Option<Obstacle> {
    let Some(nodes) = &verbs.nodes else {
        let loaded = setup.modules.as_ref().and_then(|modules| modules.loaded.as_ref());
        let is_unloaded = setup.live
            || loaded.is_some_and(|loaded| {
                loaded.contains_key("ib_core") && !loaded.contains_key("ib_uverbs")
            });
        return is_unloaded.then(|| Obstacle {
            // Newer kernels load it when a program first asks.
            severity: Severity::Warning,
            steps: &["modprobe ib_uverbs, on the host"],
            ..obstacle(
                Hypothesis::confirmed(Cause::ModuleMissing),
                "ib_uverbs is not loaded",
                "/sys/class/infiniband_verbs does not exist",
            )
        });
    };
    if let Some(abi) = verbs.core_abi.filter(|abi| !CORE_ABI.contains(abi)) {
        let seen = format!(
            "the kernel's verbs ABI is {abi}; libibverbs accepts {} to {}",
            CORE_ABI.start(),
            CORE_ABI.end()
        );
        return Some(obstacle(
            Hypothesis::likely(Cause::AbiMismatch, &[]),
            "the kernel's verbs interface has another version",
            seen,
        ));
    }
    let node = nodes.get(&device.name).filter(|node| node.access == Some(Access::Missing))?;
    let seen = format!("/dev/infiniband/uverbs{} does not exist", node.number);
    // A container is often given some of the host's devices on purpose.
    let has_another = nodes.values().any(|node| node.access == Some(Access::Granted));
    Some(Obstacle {
        severity: if has_another { Severity::Info } else { Severity::Error },
        steps: PASS_IN,
        ..obstacle(
            Hypothesis::confirmed(Cause::NoDevice),
            "the device file is missing, as in a container that was not given it",
            seen,
        )
    })
}

fn in_user_space(setup: &Setup, verbs: &Verbs, device: &DeviceInfo) -> Option<Obstacle> {
    let missing = |because: String, seen: String| {
        obstacle(Hypothesis::likely(Cause::ProviderMissing, &[]), because, seen)
    };
    if setup.live && verbs.library.is_none() && setup.library_devices.is_none() {
        let serves_the_kernel =
            setup.listing.connections.iter().any(|(subject, _)| subject.module().is_some());
        return Some(Obstacle {
            severity: if serves_the_kernel { Severity::Info } else { Severity::Warning },
            steps: &[
                "ldconfig -p | grep libibverbs",
                "Install libibverbs1 and ibverbs-providers (Debian) or libibverbs (RHEL).",
            ],
            ..missing(
                "libibverbs is not installed".into(),
                "libibverbs.so.1 is in none of the usual folders".into(),
            )
        });
    }
    let (driver, names, accepted) =
        PROVIDERS.iter().find(|(driver, ..)| device.driver.as_deref() == Some(driver))?;
    let name = names.first()?;
    if let Some(installed) = &verbs.installed {
        let wanted = verbs
            .library
            .as_ref()
            .and_then(|library| Some((&library.path, library.provider_release?)));
        match (names.iter().find_map(|name| installed.get(*name)), wanted) {
            (None, _) => {
                return Some(missing(
                    format!("the {name} provider is not installed"),
                    format!("there is no lib{name}-rdmav*.so"),
                ));
            }
            (Some(releases), Some((path, wanted))) if !releases.contains(&wanted) => {
                let seen = format!(
                    "{path} loads lib{name}-rdmav{wanted}.so, and the one installed is for release {}",
                    list_of(releases)
                );
                return Some(missing(
                    format!("the {name} provider is from another rdma-core than the library"),
                    seen,
                ));
            }
            _ => {}
        }
    }
    if verbs
        .configured
        .as_ref()
        .is_some_and(|configured| !names.iter().any(|name| configured.contains(*name)))
    {
        let because = format!("libibverbs is not told to load the {name} provider");
        return Some(Obstacle {
            steps: &[
                "IBV_SHOW_WARNINGS=1 ibv_devices",
                "Restore the provider's file in /etc/libibverbs.d, by installing its package again.",
            ],
            ..missing(because, format!("no file in /etc/libibverbs.d says `driver {name}`"))
        });
    }
    let abi = verbs.nodes.as_ref()?.get(&device.name)?.abi.filter(|abi| !accepted.contains(abi))?;
    let seen = format!(
        "the driver's ABI is {abi}; rdma-core's provider accepts {} to {}",
        accepted.start(),
        accepted.end()
    );
    Some(obstacle(
        Hypothesis::likely(Cause::AbiMismatch, &[]),
        format!("the {driver} driver and its provider speak different versions"),
        seen,
    ))
}

//! Devices that the kernel has and libibverbs omits, and why.

use std::mem::discriminant;

use super::signal;
use crate::diagnose::problem::setup::LibraryProblem::{self, *};
use crate::diagnose::problem::setup::SetupProblem;
use crate::diagnose::signal::Signal;
use crate::diagnose::state::HostState;
use crate::model::setup::{Access, CORE_ABI, Verbs};
use crate::model::{Cause, DeviceInfo, Hypothesis, Severity, Subject};

pub fn omitted_devices(state: &HostState) -> Vec<Signal> {
    let Some(verbs) = &state.setup.verbs else { return Vec::new() };
    // The library also omits a device that is stuck or half removed, which is no fault of the library.
    let devices = state.devices.values().filter(|device| state.is_responding(&device.name));
    let mut signals: Vec<Signal> = devices.filter_map(|it| of_device(state, verbs, it)).collect();
    if verbs.cm_node == Some(Access::Missing) && signals.is_empty() && !state.devices.is_empty() {
        let problem = SetupProblem::Library(CmNodeMissing, None);
        let hypothesis = Hypothesis::confirmed(Cause::NoDevice);
        signals.push(signal(Subject::default(), hypothesis, problem).warning());
    }
    signals
}

/// Whether programs would find the device in their list.
pub(super) fn lists(state: &HostState, device: &DeviceInfo) -> bool {
    match (&state.setup.library_devices, &state.setup.verbs) {
        (Some(listed), _) => listed.contains(&device.name),
        (None, Some(verbs)) => of_device(state, verbs, device).is_none(),
        (None, None) => true,
    }
}

/// The library's own answer settles whether a device is omitted; the files say why.
fn of_device(state: &HostState, verbs: &Verbs, device: &DeviceInfo) -> Option<Signal> {
    let listed = state.setup.library_devices.as_ref();
    let in_files =
        || in_kernel(state, verbs, device).or_else(|| in_user_space(state, verbs, device));
    let node = verbs.nodes.as_ref().and_then(|nodes| nodes.get(&device.name));
    let denied =
        node.filter(|it| it.access == Some(Access::Denied)).map(|it| NodeDenied(it.number));
    let omitted_from = listed.filter(|listed| !listed.contains(&device.name)).cloned();
    let problem = match (listed, &omitted_from) {
        (_, Some(_)) => in_files().unwrap_or(NoProviderAccepts),
        (Some(_), None) => denied?,
        (None, None) => in_files().or(denied)?,
    };
    let from_files = |cause| match omitted_from {
        Some(_) => Hypothesis::confirmed(cause),
        None => Hypothesis::likely(cause, &[]),
    };
    let hypothesis = match problem {
        NoUverbs => Hypothesis::confirmed(Cause::ModuleMissing),
        NodeMissing(_) | NodeDenied(_) | CmNodeMissing => Hypothesis::confirmed(Cause::NoDevice),
        CoreAbi(_) | DriverAbi { .. } => from_files(Cause::AbiMismatch),
        NoProviderAccepts => Hypothesis::likely(Cause::ProviderMissing, &[Cause::AbiMismatch]),
        _ => from_files(Cause::ProviderMissing),
    };
    let mut nodes = verbs.nodes.iter().flat_map(|nodes| nodes.values());
    let mut connections = state.setup.listing.connections.iter();
    let severity = match problem {
        // A container is often given only some of the host's devices.
        NodeMissing(_) if nodes.any(|node| node.access == Some(Access::Granted)) => Severity::Info,
        NotInstalled if connections.any(|(it, _)| it.module().is_some()) => Severity::Info,
        // Newer kernels load ib_uverbs when a program first asks.
        NotInstalled | NoUverbs => Severity::Warning,
        _ => hypothesis.cause.article().severity,
    };
    let group = (discriminant(&problem), &device.driver);
    let problem = SetupProblem::Library(problem, omitted_from);
    let signal = signal(Subject::of_device(&device.name, None), hypothesis, problem);
    Some(signal.at_severity(severity).grouped_by(group))
}

fn in_kernel(state: &HostState, verbs: &Verbs, device: &DeviceInfo) -> Option<LibraryProblem> {
    let Some(nodes) = &verbs.nodes else {
        let is_unloaded = state.is_loaded("ib_core") && !state.is_loaded("ib_uverbs");
        return (state.setup.live || is_unloaded).then_some(NoUverbs);
    };
    let missing = nodes.get(&device.name).filter(|node| node.access == Some(Access::Missing));
    let abi = verbs.core_abi.filter(|abi| !CORE_ABI.contains(abi));
    abi.map(CoreAbi).or(missing.map(|node| NodeMissing(node.number)))
}

fn in_user_space(state: &HostState, verbs: &Verbs, device: &DeviceInfo) -> Option<LibraryProblem> {
    if state.setup.live && verbs.library.is_none() && state.setup.library_devices.is_none() {
        return Some(NotInstalled);
    }
    let driver = device.known_driver()?;
    let &provider = driver.providers.first()?;
    if let Some(installed) = &verbs.installed {
        let Some(releases) = driver.providers.iter().find_map(|name| installed.get(*name)) else {
            return Some(NoProvider(provider));
        };
        if let Some(library) = &verbs.library
            && let Some(wanted) = library.provider_release.filter(|it| !releases.contains(it))
        {
            let (library, installed) = (library.path.clone(), releases.iter().copied().collect());
            return Some(OtherRelease { provider, library, wanted, installed });
        }
    }
    if let Some(configured) = &verbs.configured
        && !driver.providers.iter().any(|name| configured.contains(*name))
    {
        return Some(NotConfigured(provider));
    }
    let abi = verbs.nodes.as_ref()?.get(&device.name)?.abi?;
    (!driver.abi.contains(&abi)).then(|| DriverAbi { abi, accepted: driver.abi.clone() })
}

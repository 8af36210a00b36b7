//! Faults in the kernel's log. Each is judged as `watch` judges it, unless the host shows that it is over.

use super::devices::of_device;
use crate::diagnose::problem::Problem;
use crate::diagnose::problem::setup::{DeviceProblem, SetupProblem};
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::HostState;
use crate::knowledge::kernel_log;
use crate::model::fact::{Claim, Weight};
use crate::model::{Cause, Evidence, Subject};

/// The lines that show a fault, oldest first.
pub(super) fn lines(state: &HostState) -> impl Iterator<Item = (Claim, &Subject, Evidence)> {
    state.setup.listing.log.iter().filter_map(|(time, subject, line)| {
        let claim = kernel_log::meaning(&line.text.to_ascii_lowercase())?;
        Some((claim, subject, Evidence::new(*time, "kernel.log", &line.text)))
    })
}

/// Refused modules and failed allocations have rules of their own.
pub fn faults(state: &HostState) -> Vec<Signal> {
    let signals = lines(state).filter_map(|(claim, subject, line)| {
        let signal = match claim.reading.cause {
            Cause::ModuleMismatch | Cause::MemoryPressure => None,
            _ => fault(state, claim, subject, &line.message),
        }?;
        Some(Signal { evidence: vec![line], ..signal })
    });
    signals.collect()
}

fn fault(state: &HostState, claim: Claim, named: &Subject, text: &str) -> Option<Signal> {
    let address = pci_address(text);
    let mut adapters = state.devices.values().filter(|device| !device.is_virtual);
    let at_address =
        adapters.find(|it| address.is_some() && address_of(state, &it.name) == address);
    let name = at_address.map(|device| &*device.name).or(named.device_name());
    let device = name.filter(|name| state.devices.contains_key(*name));
    if state.setup.filtered && device.is_none() && (address.is_some() || name.is_some()) {
        return None;
    }
    let works = device.filter(|name| state.is_responding(name) && state.has_active_port(name));
    let mut subject = device.map_or_else(|| named.clone(), |name| Subject::of_device(name, None));
    state.complete(&mut subject);
    let as_live =
        Signal::new(subject, claim.reading, Strength::Error, Problem::KernelLine(claim.words))
            .grouped_by((address.or(name), claim.words));
    Some(match (claim.reading.cause, works, device) {
        (Cause::DeviceFatal, Some(name), _) => {
            of_device(name, claim.reading, DeviceProblem::FailedAndRecovered).warning()
        }
        (Cause::DeviceFatal, None, Some(name)) => {
            Signal { scope: Scope::Device(name.to_owned()), strength: Strength::Device, ..as_live }
        }
        (Cause::DeviceFatal, None, None) => {
            let problem = match address.filter(|_| knows_every_address(state)) {
                Some(address) => {
                    let gone = DeviceProblem::FailedAndGone(address.to_owned());
                    Problem::Setup(Box::new(SetupProblem::Device(gone)))
                }
                None => as_live.problem.clone(),
            };
            Signal { problem, ..as_live }.grouped_by(address.or(name))
        }
        (Cause::PortDown, Some(_), _) => return None,
        (Cause::PkeyMismatch, ..) if has_pkey_now(state, text) => return None,
        _ if claim.weight == Weight::Caution => as_live.warning(),
        _ => as_live,
    })
}

/// `0000:3b:00.0`
fn pci_address(text: &str) -> Option<&str> {
    let is_address = |word: &&str| {
        let parts: Vec<&str> = word.split([':', '.']).collect();
        let has_lengths = parts.iter().skip(1).map(|part| part.len()).eq([2, 2, 1]);
        has_lengths && parts.iter().all(|part| u32::from_str_radix(part, 16).is_ok())
    };
    text.split(' ').map(|word| word.trim_end_matches(':')).find(is_address)
}

fn address_of<'a>(state: &'a HostState, device: &str) -> Option<&'a str> {
    state.pcie(device)?.address.as_deref()
}

fn knows_every_address(state: &HostState) -> bool {
    let mut adapters = state.devices.values().filter(|device| !device.is_virtual);
    state.knows_every_device()
        && state.unresponsive.is_empty()
        && adapters.all(|device| address_of(state, &device.name).is_some())
}

/// Whether a port is now in the partition that the line names. The top bit is only the kind of membership.
fn has_pkey_now(state: &HostState, text: &str) -> bool {
    let named = text.split(' ').find_map(|it| u16::from_str_radix(it.strip_prefix("0x")?, 16).ok());
    let mut held = state.ports().flat_map(|port| &port.info.pkeys);
    named.is_some_and(|named| held.any(|key| key << 1 == named << 1))
}

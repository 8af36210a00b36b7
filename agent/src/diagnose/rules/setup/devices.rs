//! Whether there are devices, their firmware, and their PCIe links.

use std::collections::BTreeMap;

use super::signal;
use crate::diagnose::problem::setup::DeviceProblem::{self, *};
use crate::diagnose::problem::setup::SetupProblem;
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::HostState;
use crate::knowledge::drivers::DRIVERS;
use crate::model::{Cause, Hypothesis, Severity, Subject};

/// A healthy PCIe link corrects a few errors over months.
const MANY_CORRECTED: u64 = 1000;

pub(super) fn of_device(name: &str, hypothesis: Hypothesis, problem: DeviceProblem) -> Signal {
    signal(Subject::of_device(name, None), hypothesis, SetupProblem::Device(problem))
}

pub fn presence(state: &HostState) -> Vec<Signal> {
    if !state.knows_every_device() {
        return Vec::new();
    }
    let no_device = Hypothesis::confirmed(Cause::NoDevice);
    let exists = |name| state.devices.contains_key(name) || state.unresponsive.contains_key(name);
    let absent = state.setup.named.iter().filter(|&name| !exists(name));
    let mut signals: Vec<_> = absent.map(|name| of_device(name, no_device, NoSuchName)).collect();
    if state.devices.is_empty() && state.unresponsive.is_empty() && !state.setup.filtered {
        let modules = DRIVERS.iter().filter_map(|row| Some((row.network_module?, row.module)));
        let unloaded =
            modules.filter(|(network, rdma)| state.is_loaded(network) && !state.is_loaded(rdma));
        let nfsd_port = state.nfsd_rdma_ports().pop_first();
        let problem = NoneAtAll { nfsd_port, unloaded: unloaded.collect() };
        signals.push(signal(Subject::default(), no_device, SetupProblem::Device(problem)));
    }
    for name in state.devices.keys().filter(|name| state.is_half_removed(name)) {
        let hypothesis = Hypothesis::possible(Cause::DeviceRemoved, &[Cause::NoDevice]);
        let (scope, strength) = (Scope::Device(name.clone()), Strength::Device);
        signals.push(Signal { scope, strength, ..of_device(name, hypothesis, HalfRemoved) });
    }
    signals
}

pub fn firmware(state: &HostState) -> Vec<Signal> {
    let mut boards = BTreeMap::<&String, Vec<(String, String)>>::new();
    for device in state.devices.values() {
        if let Some((board, version)) = device.board.as_ref().zip(device.firmware.clone()) {
            boards.entry(board).or_default().push((version, device.name.clone()));
        }
    }
    let mismatch = |(board, mut adapters): (&String, Vec<(String, String)>)| {
        adapters.sort_by_cached_key(|(version, _)| {
            version.split('.').map(|part| part.parse::<u32>().ok()).collect::<Vec<_>>()
        });
        let ((oldest, name), (newest, _)) = (adapters.first()?, adapters.last()?);
        let hypothesis = Hypothesis::confirmed(Cause::FirmwareMismatch);
        (oldest != newest)
            .then(|| of_device(name, hypothesis, OldFirmware(board.clone(), adapters.clone())))
    };
    boards.into_iter().filter_map(mismatch).collect()
}

pub fn pcie(state: &HostState) -> Vec<Signal> {
    let mut signals = Vec::new();
    for (name, device) in &state.devices {
        let Some(pcie) = state.pcie(name) else { continue };
        let active = state.ports_of(device).filter(|port| port.info.is_active());
        let port_gbps = active.filter_map(|port| port.gbps()).reduce(f64::max);
        if let (Some(current), Some(maximum), Some(port_gbps)) =
            (pcie.current, pcie.maximum, port_gbps)
            && current.gbps() < maximum.gbps()
        {
            let hypothesis = match current.gbps() < port_gbps {
                true => Hypothesis::likely(Cause::DeviceWarning, &[]),
                false => Hypothesis::likely(Cause::Harmless, &[]),
            };
            let signal = of_device(name, hypothesis, SlowPcie { current, maximum, port_gbps });
            signals.push(signal.grouped_by(("PCIe link", name)));
        }
        let errors = pcie.errors;
        if errors != Default::default() {
            // Firmware and drivers cause non-fatal errors when they probe a healthy device.
            let is_bad = errors.fatal > 0 || errors.corrected >= MANY_CORRECTED;
            let hypothesis = Hypothesis::possible(Cause::DeviceWarning, &[]);
            let signal = of_device(name, hypothesis, PcieErrors(errors));
            signals.push(if is_bad { signal } else { signal.at_severity(Severity::Info) });
        }
    }
    signals
}

/// The peer-memory module shows that GPU Direct is in use. With dma-buf it may be, and works through an IOMMU.
pub fn gpu_direct(state: &HostState) -> Vec<Signal> {
    let uses_peer_memory = ["nvidia_peermem", "nv_peer_mem"].iter().any(|it| state.is_loaded(it));
    let hypothesis = Hypothesis::possible(Cause::GpuDirectSlow, &[]);
    let mut signals = Vec::new();
    for (name, path) in
        state.devices.keys().filter_map(|it| Some((it, state.pcie(it)?.gpu_path.as_ref()?)))
    {
        if !path.redirecting.is_empty() {
            signals.push(
                of_device(name, hypothesis, AcsRedirects(path.redirecting.clone()))
                    .grouped_by("ACS"),
            );
        }
        if path.is_translated {
            let signal = of_device(name, hypothesis, IommuTranslates).grouped_by("IOMMU");
            signals.push(if uses_peer_memory {
                signal
            } else {
                signal.at_severity(Severity::Info)
            });
        }
    }
    signals
}

//! Whether the modules that use RDMA can load against the stack that runs.

use std::collections::BTreeMap;

use super::{logged, of_owner, signal};
use crate::diagnose::problem::setup::ModuleFault::{self, *};
use crate::diagnose::problem::setup::{ModuleProblem, SetupProblem};
use crate::diagnose::signal::Signal;
use crate::diagnose::state::HostState;
use crate::knowledge::consumers::{NFS, NVME};
use crate::model::setup::{Fit, Module, Modules};
use crate::model::{Cause, Evidence, Hypothesis, Owner, Severity};

/// A fault of these is a warning even if nothing asks for them.
const IMPORTANT: [&str; 6] =
    [NFS.module, NVME.module, "ib_core", "rdma_cm", "ib_uverbs", "rdma_ucm"];
const MISMATCH: Hypothesis = Hypothesis::likely(Cause::ModuleMismatch, &[]);

fn of_module(name: &str, hypothesis: Hypothesis, problem: ModuleProblem) -> Signal {
    signal(of_owner(Owner::of_module(name)), hypothesis, SetupProblem::Module(problem))
}

pub fn loadable(state: &HostState) -> Vec<Signal> {
    let Some(modules) = &state.setup.modules else { return Vec::new() };
    let stale = modules.stale_core.clone().map(ModuleProblem::StaleCore);
    let mut signals = Vec::from_iter(stale.map(|it| of_module("ib_core", MISMATCH, it).warning()));
    let mut refused = refusals(state);
    for (name, module) in &modules.known {
        let Some((hypothesis, fault)) = fault(modules, name, module) else { continue };
        let is_absent = module.path.is_none() && module.block.is_none() && !state.is_loaded(name);
        let needed_by = needed_by(state, name);
        let is_needed = needed_by.is_some() || refused.contains_key(name);
        let signal = of_module(name, hypothesis, ModuleProblem::Unusable(fault, needed_by));
        signals.push(match name.as_str() {
            _ if is_needed => {
                Signal { evidence: refused.remove(name).unwrap_or_default(), ..signal }
            }
            name if name == NFS.module && state.runs_nfsd() => signal.warning(),
            _ if is_absent => continue,
            name if IMPORTANT.contains(&name) => signal.warning(),
            _ => signal.at_severity(Severity::Info).grouped_by("optional modules"),
        });
    }
    for (name, evidence) in refused {
        if modules.known.get(&name).is_none_or(|module| module.fit != Some(Fit::Agrees)) {
            signals.push(Signal { evidence, ..of_module(&name, MISMATCH, ModuleProblem::Refused) });
        }
    }
    signals
}

/// The modules that the kernel has refused and that are still not loaded, with its lines.
fn refusals(state: &HostState) -> BTreeMap<String, Vec<Evidence>> {
    let mut refused = BTreeMap::<String, Vec<Evidence>>::new();
    for (.., line) in logged::lines(state).filter(|it| it.0.reading.cause == Cause::ModuleMismatch)
    {
        let name = line.message.split(": ").next().unwrap_or_default();
        if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !state.is_loaded(name) {
            refused.entry(name.to_owned()).or_default().push(line);
        }
    }
    refused
}

/// The configuration file that asks for a module.
fn needed_by(state: &HostState, name: &str) -> Option<String> {
    let config = &state.setup.wishes;
    if name == NFS.module {
        config.nfsd.clone().or(config.mounts.first().map(|_| "/etc/fstab".into()))
    } else {
        (name == NVME.module && config.nvme).then(|| "/etc/nvme/discovery.conf".into())
    }
}

fn fault(modules: &Modules, name: &str, module: &Module) -> Option<(Hypothesis, ModuleFault)> {
    let missing = Hypothesis::confirmed(Cause::ModuleMissing);
    let running = |name: &str| modules.loaded.as_ref()?.get(name);
    if let Some(own) = running(name) {
        let stack = ["ib_core", "rdma_cm"].into_iter().filter_map(running);
        let users: Vec<&str> = stack.flat_map(|it| &it.users).map(String::as_str).collect();
        let is_dummy =
            name != "ib_core" && own.out_of_tree && !users.is_empty() && !users.contains(&name);
        let hypothesis = Hypothesis::likely(Cause::ModuleMissing, &[Cause::ModuleMismatch]);
        return is_dummy.then_some((hypothesis, LoadedDummy));
    }
    let core_is_in_tree = running("ib_core").map(|core| !core.out_of_tree);
    let core_is_in_tree = core_is_in_tree.or_else(|| modules.known.get("ib_core")?.is_in_tree());
    let has_vendor_core = core_is_in_tree == Some(false);
    let path = module.path.clone().unwrap_or_default();
    Some(match (&module.block, &module.fit) {
        _ if module.built_in => return None,
        (Some(setting), _) => (missing, Blocked(setting.clone())),
        (_, Some(Fit::Agrees)) => return None,
        (_, Some(fit @ Fit::Disagrees(_))) => {
            (Hypothesis::confirmed(Cause::ModuleMismatch), BadFile(path, fit.clone()))
        }
        (_, Some(fit @ (Fit::Dummy(_) | Fit::Broken(_)))) => (missing, BadFile(path, fit.clone())),
        _ if has_vendor_core && module.is_in_tree() == Some(true) && name != "ib_core" => {
            (MISMATCH, InTreeOnVendorCore(path))
        }
        _ if modules.indexed && module.path.is_none() => {
            (missing, NotInstalled { has_vendor_core })
        }
        _ if has_vendor_core && !modules.indexed && name == NFS.module => (
            Hypothesis::possible(Cause::ModuleMismatch, &[Cause::ModuleMissing]),
            UnknownOnVendorCore,
        ),
        _ => return None,
    })
}

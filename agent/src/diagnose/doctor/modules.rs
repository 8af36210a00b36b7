//! Whether the modules that use RDMA can load against the stack that runs.

use std::collections::BTreeMap;

use super::{Advice, Summary, logged, services};
use crate::diagnose::wording::phrases::{count_of, list_of};
use crate::model::setup::{Fit, Module, Modules, Setup};
use crate::model::{Cause, Evidence, Finding, Hypothesis, Owner, Severity, Subject};

const FOREMOST: [&str; 2] = ["rpcrdma", "nvme_rdma"];
const BASIC: [&str; 4] = ["ib_core", "rdma_cm", "ib_uverbs", "rdma_ucm"];

/// Why a module will not work.
struct Trouble {
    reading: Hypothesis,
    what: &'static str,
    seen: String,
    remedy: &'static str,
}

const ONE_STACK: &str = "Install the vendor's build of it (MLNX_OFED and DOCA: mlnx-nfsrdma, mlnx-nvme), or remove the vendor's stack.";

pub fn check(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    let modules = setup.modules.as_ref().ok_or("they could not be read")?;
    if let Some(difference) = &modules.stale_core {
        let message = "ib_core on disk is not the one that runs, so a module that is loaded now may be refused.";
        let finding = Finding::new(
            Severity::Warning,
            Hypothesis::likely(Cause::ModuleMismatch, &[]),
            message,
            about("ib_core"),
        );
        findings.push(finding.citing("module", difference).advising([
            "modinfo ib_core | head; cat /sys/module/ib_core/srcversion",
            "Rebuild the initramfs and reboot, or restart the RDMA stack (MLNX_OFED: /etc/init.d/openibd restart).",
        ]));
    }
    let mut minor = Vec::new();
    for (name, module) in &modules.known {
        let Some(trouble) = trouble(modules, name, module) else { continue };
        let is_absent =
            module.path.is_none() && module.block.is_none() && !is_loaded(modules, name);
        let need = need(setup, name);
        let severity = match (&need, name.as_str()) {
            (Some(_), _) => Severity::Error,
            (None, "rpcrdma") if services::runs_nfsd(setup) => Severity::Warning,
            _ if is_absent => continue,
            (None, name) if FOREMOST.contains(&name) || BASIC.contains(&name) => Severity::Warning,
            _ => {
                minor.push((name, trouble));
                continue;
            }
        };
        let effect = match name.as_str() {
            "rpcrdma" => " NFS over RDMA then fails with \"Protocol not supported\".",
            "nvme_rdma" => " NVMe cannot connect over RDMA.",
            _ => "",
        };
        let finding = Finding::new(
            severity,
            trouble.reading,
            format!("{name} {}.{effect}", trouble.what),
            about(name),
        )
        .citing("module", trouble.seen)
        .advising([format!("modprobe -n -v {name}; modinfo {name} | head"), trouble.remedy.into()]);
        findings.push(
            need.into_iter().fold(finding, |finding, need| finding.citing("configuration", need)),
        );
    }
    refusals(setup, modules, findings);
    if let Some((name, trouble)) = minor.first() {
        let message = format!(
            "{} would not work, which matters only if you need that.",
            list_of(minor.iter().map(|(name, _)| name))
        );
        let finding = Finding::new(Severity::Info, trouble.reading, message, about(name))
            .advising([format!("modprobe -n -v {name}")]);
        findings.push(minor.iter().fold(finding, |finding, (name, trouble)| {
            finding.citing("module", format!("{name} {}: {}", trouble.what, trouble.seen))
        }));
    }
    let states = FOREMOST.map(|name| Some(format!("{name} {}", state(modules, name)?)));
    match states.into_iter().flatten().collect::<Vec<_>>() {
        known if known.is_empty() => Err("the running kernel's /lib/modules is not there".into()),
        known => Ok(known.join(", ")),
    }
}

fn about(module: &str) -> Subject {
    Subject { owner: Some(Owner::of_module(module)), ..Subject::default() }
}

fn is_loaded(modules: &Modules, name: &str) -> bool {
    modules.loaded.as_ref().is_some_and(|loaded| loaded.contains_key(name))
}

fn state(modules: &Modules, name: &str) -> Option<&'static str> {
    let module = modules.known.get(name)?;
    Some(match (&module.path, &module.fit) {
        _ if is_loaded(modules, name) => "is loaded",
        _ if module.built_in => "is built in",
        (Some(_), Some(Fit::Agrees)) => "can load (its symbol versions agree)",
        (Some(_), _) => "is installed",
        (None, _) => modules.indexed.then_some("is not installed")?,
    })
}

/// Where the configuration asks for a module.
fn need(setup: &Setup, name: &str) -> Option<String> {
    let wishes = &setup.wishes;
    match name {
        "rpcrdma" => {
            wishes.nfsd.as_ref().map(|file| format!("{file} gives nfsd an RDMA port")).or_else(
                || wishes.mounts.first().map(|path| format!("/etc/fstab mounts {path} over RDMA")),
            )
        }
        "nvme_rdma" => wishes.nvme.then(|| "/etc/nvme/discovery.conf names an RDMA target".into()),
        _ => None,
    }
}

fn trouble(modules: &Modules, name: &str, module: &Module) -> Option<Trouble> {
    let found = |reading, what, seen, remedy| Some(Trouble { reading, what, seen, remedy });
    let (missing, dummy) = (
        Hypothesis::confirmed(Cause::ModuleMissing),
        "is a dummy that stands in for the real module",
    );
    let running = |name: &str| modules.loaded.as_ref()?.get(name);
    if let Some(own) = running(name) {
        let users = || {
            ["ib_core", "rdma_cm"].into_iter().filter_map(running).flat_map(|stack| &stack.users)
        };
        let is_idle = name != "ib_core"
            && own.out_of_tree
            && users().next().is_some()
            && !users().any(|user| user == name);
        let seen = "it is loaded, out of tree, and uses neither ib_core nor rdma_cm".into();
        return found(
            Hypothesis::likely(Cause::ModuleMissing, &[Cause::ModuleMismatch]),
            dummy,
            seen,
            ONE_STACK,
        )
        .filter(|_| is_idle);
    }
    if module.built_in {
        return None;
    }
    if let Some(block) = &module.block {
        return found(
            missing,
            "is kept from loading",
            block.clone(),
            "Remove that setting, then load the module.",
        );
    }
    let core = modules.known.get("ib_core");
    let core_path = core.and_then(|core| core.path.as_deref()).unwrap_or("the running ib_core");
    let vendors_core =
        running("ib_core").map(|core| core.out_of_tree).or_else(|| Some(!core?.is_in_tree()?))
            == Some(true);
    let (path, other_stack) = (
        module.path.as_deref().unwrap_or_default(),
        "was built for another RDMA stack, so the kernel will refuse it",
    );
    match &module.fit {
        Some(Fit::Agrees) => None,
        Some(Fit::Disagrees(symbols)) => {
            let seen = format!(
                "{path} disagrees with {core_path} and its companions on {}: {}",
                count_of(symbols.len(), "symbol"),
                list_of(symbols)
            );
            found(Hypothesis::confirmed(Cause::ModuleMismatch), other_stack, seen, ONE_STACK)
        }
        Some(Fit::Dummy(description)) => found(
            missing,
            dummy,
            format!("{path} uses no RDMA function, and calls itself {description:.80?}"),
            ONE_STACK,
        ),
        Some(Fit::Broken(how)) => found(
            missing,
            "cannot load",
            format!("modules.dep names {path}, which {how}"),
            "Install its package again, then run depmod.",
        ),
        _ if vendors_core && module.is_in_tree() == Some(true) && name != "ib_core" => {
            let seen = format!(
                "{path} came with the kernel, and {core_path} did not; their symbols could not be compared"
            );
            found(Hypothesis::likely(Cause::ModuleMismatch, &[]), other_stack, seen, ONE_STACK)
        }
        _ if modules.indexed && module.path.is_none() => {
            let remedy = if vendors_core {
                ONE_STACK
            } else {
                "Install the package that has it (Ubuntu: linux-modules-extra-$(uname -r))."
            };
            found(
                missing,
                "is not installed",
                "the running kernel's modules.dep does not list it".into(),
                remedy,
            )
        }
        _ if vendors_core && !modules.indexed && name == "rpcrdma" => {
            let seen =
                "ib_core is a vendor's; /lib/modules is not there to show whose rpcrdma is".into();
            found(
                Hypothesis::possible(Cause::ModuleMismatch, &[Cause::ModuleMissing]),
                "is not loaded, and may not fit the vendor's RDMA stack",
                seen,
                ONE_STACK,
            )
        }
        _ => None,
    }
}

/// The modules that the kernel has refused and that are still not loaded.
fn refusals(setup: &Setup, modules: &Modules, findings: &mut Vec<Finding>) {
    let mut refused = BTreeMap::<String, Vec<Evidence>>::new();
    for (_, line) in logged(setup, Cause::ModuleMismatch) {
        let name = line.message.split(": ").next().unwrap_or_default();
        if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !is_loaded(modules, name)
        {
            refused.entry(name.to_owned()).or_default().push(line);
        }
    }
    for (name, mut lines) in refused {
        lines.truncate(3);
        if let Some(known) =
            findings.iter_mut().find(|finding| finding.subject.module() == Some(&name))
        {
            // Somebody has tried to load it, so it is needed.
            known.severity = Severity::Error;
            known.verdict.evidence.append(&mut lines);
        } else if modules.known.get(&name).is_none_or(|module| module.fit != Some(Fit::Agrees)) {
            let message =
                format!("The kernel refused {name}, which was built for another RDMA stack.");
            let mut finding = Finding::new(
                Severity::Error,
                Hypothesis::likely(Cause::ModuleMismatch, &[]),
                message,
                about(&name),
            );
            finding.verdict.evidence = lines;
            finding.verdict.next_steps.insert(0, format!("modinfo -n ib_core {name}"));
            findings.push(finding);
        }
    }
}

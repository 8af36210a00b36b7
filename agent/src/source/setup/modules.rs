//! Whether the modules that use RDMA could load, worked out without loading them.

use std::collections::BTreeMap;

use super::elf::{ModuleFile, SIZE_LIMIT, Symbols, Unreadable};
use super::modprobe::{Blocks, normal};
use super::root::Root;
use crate::knowledge::consumers::{CONSUMERS, FUSE, NFS, NVME};
use crate::knowledge::drivers::DRIVERS;
use crate::model::setup::{Fit, Loaded, Module, Modules};

/// The modules whose symbols the others use.
const STACK: [&str; 4] = ["ib_core", "rdma_cm", "ib_cm", "iw_cm"];
/// What programs need of the core.
const FOR_PROGRAMS: [&str; 3] = ["ib_uverbs", "rdma_ucm", "ib_umad"];
/// The files of the others are read only when they or the stack did not come with the kernel.
const ALWAYS_READ: [&str; 2] = [NFS.module, NVME.module];
/// MLNX_OFED and DOCA give their version in mlx5_core only.
pub const VERSIONS: &str = "sys/module/ib_core/version sys/module/mlx5_core/version";

fn of_interest() -> impl Iterator<Item = &'static str> {
    // A file system's own module may be built without RDMA, and that is no fault.
    let consumers = CONSUMERS
        .iter()
        .filter(|row| row.module != FUSE && !row.file_systems.contains(&row.module));
    // These can be missing while their adapters still work as network cards.
    let drivers = DRIVERS.iter().filter(|row| row.network_module.is_some());
    let rows = consumers.map(|row| row.module).chain(drivers.map(|row| row.module));
    STACK.into_iter().chain(FOR_PROGRAMS).chain(rows)
}

pub fn is_of_interest(name: &str) -> bool {
    of_interest().any(|known| known == name)
}

/// `kernel/drivers/nvme/host/nvme-rdma.ko.xz` is `nvme_rdma`.
pub fn name_of(path: &str) -> String {
    normal(path.rsplit('/').next().and_then(|file| file.split('.').next()).unwrap_or_default())
}

/// The running kernel's module folder.
pub fn folder(root: &Root) -> Option<String> {
    let from_banner = || Some(root.text("proc/version")?.split(' ').nth(2)?.to_owned());
    let release = root.value("proc/sys/kernel/osrelease").or_else(from_banner)?;
    let folders = ["lib", "usr/lib"].map(|lib| format!("{lib}/modules/{release}"));
    folders.into_iter().find(|folder| root.has(&format!("{folder}/modules.dep")))
}

/// Whether a captured host had the RDMA core loaded.
pub fn had_rdma(root: &Root) -> bool {
    root.has("sys/module/ib_core")
        || loaded(root).is_some_and(|loaded| loaded.contains_key("ib_core"))
}

fn loaded(root: &Root) -> Option<BTreeMap<String, Loaded>> {
    let module = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let users = words
            .get(3)?
            .split(',')
            .filter(|name| !matches!(*name, "" | "-"))
            .map(str::to_owned)
            .collect();
        let out_of_tree =
            words.last().is_some_and(|taint| taint.starts_with('(') && taint.contains('O'));
        Some(((*words.first()?).to_owned(), Loaded { users, out_of_tree }))
    };
    Some(root.text("proc/modules")?.lines().filter_map(module).collect())
}

pub fn read(root: &Root) -> Modules {
    let (loaded, folder, blocks) = (loaded(root), folder(root), Blocks::read(root));
    let listed =
        |file: &str| folder.as_ref().and_then(|folder| root.text(&format!("{folder}/{file}")));
    let index = listed("modules.dep");
    let built_in: Vec<String> =
        listed("modules.builtin").unwrap_or_default().lines().map(name_of).collect();
    let lines =
        index.iter().flat_map(|index| index.lines()).filter_map(|line| line.split_once(':'));
    let entries: BTreeMap<String, _> = lines
        .map(|line| (name_of(line.0), line))
        .filter(|(name, _)| is_of_interest(name))
        .collect();
    let is_loaded = |name: &str| loaded.as_ref().is_some_and(|loaded| loaded.contains_key(name));

    let mut known = BTreeMap::new();
    for name in of_interest() {
        let needs: Vec<String> = entries
            .get(name)
            .iter()
            .flat_map(|(_, needs)| needs.split_whitespace())
            .map(name_of)
            .collect();
        let module = Module {
            built_in: built_in.iter().any(|own| own == name),
            path: entries.get(name).map(|(path, _)| (*path).to_owned()),
            block: blocks
                .of(name, needs.iter().map(String::as_str).filter(|name| !is_loaded(name))),
            fit: None,
        };
        known.insert(name.to_owned(), module);
    }

    let file = |module: &Module| -> Option<Result<ModuleFile, Fit>> {
        let path = module.path.as_ref()?;
        let place = if path.starts_with('/') {
            path.clone()
        } else {
            format!("{}/{path}", folder.as_ref()?)
        };
        match root.bytes(&place, SIZE_LIMIT as u64).map(ModuleFile::parse) {
            Some(Ok(file)) => Some(Ok(file)),
            Some(Err(Unreadable::NotAModule)) => {
                Some(Err(Fit::Broken("is not a kernel module".into())))
            }
            None if root.is_live() && root.join(&place).try_exists().is_ok_and(|found| !found) => {
                Some(Err(Fit::Broken("is gone".into())))
            }
            Some(Err(Unreadable::Packed)) | None => None,
        }
    };
    let stack: BTreeMap<&str, ModuleFile> =
        STACK.iter().filter_map(|&name| Some((name, file(known.get(name)?)?.ok()?))).collect();
    let is_whole = STACK.iter().all(|name| stack.contains_key(name));
    let exports: Symbols = stack.values().flat_map(|file| file.exports.clone()).collect();
    let core_in_tree = known.get("ib_core").and_then(Module::is_in_tree);
    for (name, module) in
        known.iter_mut().filter(|(name, _)| *name != "ib_core" && !is_loaded(name))
    {
        if ALWAYS_READ.contains(&name.as_str())
            || core_in_tree == Some(false)
            || module.is_in_tree() == Some(false)
        {
            module.fit = file(module).map(|file| {
                file.map_or_else(|broken| broken, |file| fit(&file, &exports, is_whole))
            });
        }
    }
    let running = loaded.as_ref().and_then(|loaded| loaded.get("ib_core"));
    let stale_core = running
        .zip(stack.get("ib_core"))
        .and_then(|(running, file)| staleness(root, running, file));
    let version = VERSIONS.split(' ').find_map(|file| root.value(file));
    Modules { loaded, indexed: index.is_some(), known, stale_core, version }
}

/// Compares as the kernel does. A symbol can be called gone only if the whole stack was read.
fn fit(module: &ModuleFile, exports: &Symbols, is_whole: bool) -> Fit {
    let is_rdma = |name: &str| {
        ["ib_", "rdma_"].iter().any(|start| name.trim_start_matches('_').starts_with(start))
    };
    if !module.imports.keys().any(|name| is_rdma(name)) {
        return Fit::Dummy(module.info.get("description").cloned().unwrap_or_default());
    }
    // Other modules export such names too, and a module lists those that it needs.
    let needs = module.info.get("depends").map_or("", String::as_str);
    let needs_only_the_stack =
        !needs.split(',').any(|name| is_rdma(name) && !STACK.contains(&name));
    let (mut compared, mut differing) = (false, Vec::new());
    for (name, wanted) in &module.imports {
        let differs = match (exports.get(name), wanted) {
            (Some(Some(offered)), Some(wanted)) => {
                compared = true;
                offered != wanted
            }
            (None, _) => is_whole && needs_only_the_stack && is_rdma(name),
            _ => false,
        };
        differing.extend(differs.then(|| name.clone()));
    }
    match (differing.is_empty(), compared) {
        (false, _) => Fit::Disagrees(differing),
        (true, true) => Fit::Agrees,
        (true, false) => Fit::Unversioned,
    }
}

fn staleness(root: &Root, running: &Loaded, file: &ModuleFile) -> Option<String> {
    let origin = |out_of_tree| if out_of_tree { "a vendor's" } else { "the kernel's own" };
    let out_of_tree = !file.info.contains_key("intree");
    if running.out_of_tree != out_of_tree {
        return Some(format!(
            "the one that runs is {}, and the one on disk is {}",
            origin(running.out_of_tree),
            origin(out_of_tree)
        ));
    }
    let (running, on_disk) =
        (root.value("sys/module/ib_core/srcversion")?, file.info.get("srcversion")?);
    (running != *on_disk)
        .then(|| format!("srcversion is {running} in the one that runs, and {on_disk} on disk"))
}

//! What libibverbs looks for before it lists a device: the kernel's nodes, its configuration and its providers.

use std::collections::{BTreeMap, BTreeSet};

use super::root::Root;
use crate::model::setup::{Access, Library, Node, Verbs};
use crate::source::nldev;

pub const CLASS: &str = "sys/class/infiniband_verbs";
pub const CONFIGURATION: [&str; 3] =
    ["etc/libibverbs.d", "usr/etc/libibverbs.d", "usr/local/etc/libibverbs.d"];
pub const LIBRARIES: [&str; 8] = [
    "usr/local/lib64",
    "usr/local/lib",
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib/powerpc64le-linux-gnu",
    "usr/lib64",
    "lib64",
    "usr/lib",
];

pub fn read(root: &Root) -> Verbs {
    let node = |name: &String| {
        let number = name.strip_prefix("uverbs")?.parse().ok()?;
        let node = Node {
            number,
            abi: root.number(&format!("{CLASS}/{name}/abi_version")),
            access: access(root, name),
        };
        Some((root.value(&format!("{CLASS}/{name}/ibdev"))?, node))
    };
    Verbs {
        nodes: root.names(CLASS).map(|names| names.iter().filter_map(node).collect()),
        core_abi: root.number(&format!("{CLASS}/abi_version")),
        cm_node: root.has("sys/class/misc/rdma_cm").then(|| access(root, "rdma_cm")).flatten(),
        library: LIBRARIES.iter().find_map(|folder| library(root, folder)),
        configured: configured(root),
        installed: installed(root),
        netlink_order: root.is_live().then(|| nldev::device_names().ok()).flatten(),
    }
}

fn access(root: &Root, node: &str) -> Option<Access> {
    let path = root.join(&format!("dev/infiniband/{node}"));
    let wanted = rustix::fs::Access::READ_OK | rustix::fs::Access::WRITE_OK;
    match (root.is_live(), path.exists()) {
        (true, true) if rustix::fs::access(&path, wanted).is_err() => Some(Access::Denied),
        (_, true) => Some(Access::Granted),
        // Most captures leave /dev out.
        (live, false) => {
            (live || root.has("dev/null") || root.has("dev/infiniband")).then_some(Access::Missing)
        }
    }
}

fn library(root: &Root, folder: &str) -> Option<Library> {
    const MARK: &[u8] = b"IBVERBS_PRIVATE_";
    let path = format!("/{folder}/libibverbs.so.1");
    let bytes = root.bytes(&path, 16 << 20)?;
    let release = |at: usize| {
        let digits = bytes.get(at + MARK.len()..)?.split(|byte| !byte.is_ascii_digit()).next()?;
        str::from_utf8(digits).ok()?.parse().ok()
    };
    Some(Library {
        path,
        provider_release: memchr::memmem::find_iter(&bytes, MARK).find_map(release),
    })
}

fn configured(root: &Root) -> Option<BTreeSet<String>> {
    let folders: Vec<_> =
        CONFIGURATION.iter().filter_map(|folder| Some((folder, root.names(folder)?))).collect();
    let files = folders
        .iter()
        .flat_map(|(folder, names)| names.iter().map(move |name| format!("{folder}/{name}")));
    let provider = |line: String| {
        let mut words = line.split_whitespace();
        let name = words.next().filter(|&word| word == "driver").and(words.next())?;
        // It may be a library's path, without the suffix.
        Some(name.rsplit_once("/lib").map_or(name, |(_, name)| name).to_owned())
    };
    let providers = files.flat_map(|file| root.settings(&file)).filter_map(provider).collect();
    (root.is_live() || !folders.is_empty()).then_some(providers)
}

fn installed(root: &Root) -> Option<BTreeMap<String, BTreeSet<u32>>> {
    let mut providers = BTreeMap::<String, BTreeSet<u32>>::new();
    let mut looked = root.is_live();
    for folder in LIBRARIES {
        let own = format!("{folder}/libibverbs");
        looked |= root.has(&own);
        for folder in [&own, folder] {
            for file in root.names(folder).into_iter().flatten() {
                let parts = file
                    .strip_prefix("lib")
                    .and_then(|rest| rest.strip_suffix(".so")?.split_once("-rdmav"));
                // A link may lead nowhere, and an empty file may be mounted over a provider.
                let is_there = || {
                    !root.is_live()
                        || root.bytes(&format!("{folder}/{file}"), 4).as_deref() == Some(b"\x7fELF")
                };
                if let Some((name, Ok(release))) =
                    parts.map(|(name, release)| (name, release.parse()))
                    && is_there()
                {
                    providers.entry(name.to_owned()).or_default().insert(release);
                }
            }
        }
    }
    looked.then_some(providers)
}

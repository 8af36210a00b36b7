//! A copy of the files that `doctor --root` reads, for a bundle.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io, thread};

use serde::{Deserialize, Serialize};

use super::root::Root;
use super::{modprobe, modules, services, verbs};
use crate::source::device_filter::DeviceFilter;
use crate::source::{reader_process, sysfs};

#[derive(Debug, Serialize, Deserialize)]
pub struct Captured {
    /// Relative to `/`. The folders above it are implied.
    pub path: PathBuf,
    pub content: Content,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Content {
    File(String),
    /// Only its text matters.
    Link(PathBuf),
    Dir,
}

// In these, `*` is every name in its folder.
const OF_THE_HOST: &str = "proc/modules proc/buddyinfo proc/self/limits proc/self/status proc/self/uid_map \
    proc/sys/kernel/osrelease proc/sys/kernel/modules_disabled sys/module/ib_core/srcversion \
    sys/class/misc/rdma_cm/dev sys/class/infiniband_verbs/abi_version sys/class/infiniband_verbs/*/ibdev \
    sys/class/infiniband_verbs/*/abi_version etc/nfs.conf etc/nfs.conf.d/* proc/net/route";
const OF_A_DEVICE: &str = "node_type node_guid node_desc fw_ver board_id parent device/net/*/dev_port \
    ports/*/state ports/*/phys_state ports/*/link_layer ports/*/rate ports/*/lid ports/*/sm_lid ports/*/gids/0 \
    ports/*/pkeys/0 ports/*/counters/* ports/*/hw_counters/* device/uevent device/current_link_width \
    device/current_link_speed device/max_link_width device/max_link_speed device/aer_dev_correctable \
    device/aer_dev_nonfatal device/aer_dev_fatal";
const OF_AN_INTERFACE: &str = "mtu flags pkey";
const SYSCTLS: &str = "arp_ignore arp_filter rp_filter";

/// Copies the files, in a child process. The text says why some are missing, if they are.
pub fn capture(filter: &DeviceFilter, deadline: Duration) -> (Vec<Captured>, Option<String>) {
    let mut arguments = filter.arguments();
    arguments.push("--capture".into());
    reader_process::collect(&arguments, deadline)
}

/// The child's side of [`capture`].
pub fn serve_capture(root: &Root, filter: &DeviceFilter) -> io::Result<()> {
    reader_process::init(drop)?;
    send("sys/class", Content::Dir);
    let folders = sysfs::devices(root.path())
        .inspect(|_| send(sysfs::CLASS, Content::Dir))
        .unwrap_or_default();
    thread::scope(|scope| {
        for folder in folders.iter().filter(|folder| filter.admits(&folder.name)) {
            scope.spawn(move || device(root, folder));
        }
        scope.spawn(|| copy(root, "", services::PORTLIST));
        host(root);
    });
    reader_process::finish();
    Ok(())
}

fn host(root: &Root) {
    copy(root, "", OF_THE_HOST);
    copy(root, "", modules::VERSIONS);
    copy(root, "proc/sys/net/ipv4/conf/all", SYSCTLS);
    for folder in verbs::CONFIGURATION.iter().filter(|folder| root.has(folder)) {
        send(folder, Content::Dir);
        copy(root, folder, "*");
    }
    // That these exist is all that matters.
    let providers =
        verbs::LIBRARIES.iter().flat_map(|folder| expand(root, &format!("{folder}/libibverbs/*")));
    for place in providers.chain(expand(root, "dev/infiniband/*")).chain(["dev/null".to_owned()]) {
        send(&place, Content::File(String::new()));
    }
    // Other lines of these may hold a password.
    let rules = modprobe::FOLDERS.iter().flat_map(|folder| expand(root, &format!("{folder}/*")));
    rules.for_each(|file| excerpt(root, &file, '\n', |line| !line.starts_with("options")));
    excerpt(root, "etc/fstab", '\n', |line| services::rdma_mount(line).is_some());
    excerpt(root, "proc/self/mountinfo", '\n', |line| line.contains(" - nfs"));
    excerpt(root, "proc/cmdline", ' ', |word| word.contains("blacklist="));
    if let Some(folder) = modules::folder(root) {
        let of_interest = |line: &str| {
            modules::is_of_interest(&modules::name_of(line.split(':').next().unwrap_or_default()))
        };
        excerpt(root, &format!("{folder}/modules.dep"), '\n', of_interest);
        excerpt(root, &format!("{folder}/modules.builtin"), '\n', of_interest);
    }
}

fn device(root: &Root, folder: &sysfs::DeviceFolder) {
    let place = format!("{}/{}", sysfs::CLASS, folder.name);
    if let Some(driver) = fs::read_link(folder.path.join("device/driver"))
        .ok()
        .and_then(|link| link.file_name().map(PathBuf::from))
    {
        send(&format!("{place}/device/driver"), Content::Link(driver));
    }
    copy(root, &place, OF_A_DEVICE);
    let mut interfaces = std::collections::BTreeSet::from_iter(
        root.names(&format!("{place}/device/net")).unwrap_or_default(),
    );
    for port in folder.read().ports {
        let place = format!("{place}/ports/{}", port.port);
        for entry in port.gids {
            let index = entry.index;
            copy(root, &place, &format!("gid_attrs/types/{index} gid_attrs/ndevs/{index}"));
            if index > 0 {
                copy(root, &place, &format!("gids/{index}"));
            }
            interfaces.extend(entry.netdev);
        }
        // Their indexes are not kept, so they follow the first, which was copied above.
        let first = root.number::<u16>(&format!("{place}/pkeys/0"));
        for (key, index) in port.pkeys.iter().filter(|&&key| Some(key) != first).zip(1..) {
            send(&format!("{place}/pkeys/{index}"), Content::File(format!("{key:#06x}\n")));
        }
        interfaces.extend(port.netdev);
    }
    for name in interfaces {
        copy(root, &format!("sys/class/net/{name}"), OF_AN_INTERFACE);
        copy(root, &format!("proc/sys/net/ipv4/conf/{name}"), SYSCTLS);
    }
}

fn send(place: &str, content: Content) {
    reader_process::send(&Captured { path: place.trim_start_matches('/').into(), content });
}

fn copy(root: &Root, folder: &str, patterns: &str) {
    for place in
        patterns.split(' ').flat_map(|pattern| expand(root, &format!("{folder}/{pattern}")))
    {
        root.text(&place).into_iter().for_each(|text| send(&place, Content::File(text)));
    }
}

fn excerpt(root: &Root, place: &str, separator: char, keep: impl Fn(&str) -> bool) {
    if let Some(text) = root.text(place) {
        send(
            place,
            Content::File(text.split_inclusive(separator).filter(|piece| keep(piece)).collect()),
        );
    }
}

fn expand(root: &Root, pattern: &str) -> Vec<String> {
    let Some((folder, rest)) = pattern.split_once("/*") else { return vec![pattern.to_owned()] };
    let names = root.names(folder).into_iter().flatten().filter(|name| !name.starts_with('*'));
    names.flat_map(|name| expand(root, &format!("{folder}/{name}{rest}"))).collect()
}

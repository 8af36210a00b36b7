//! NVMe-oF controllers that use RDMA, from sysfs.

use std::fs;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use super::{Feed, nfs, process, seen};
use crate::knowledge::consumers::NVME;
use crate::model::{Controller, Event, Observation, Owner, Peer, Subject};

/// The state of a controller that was removed.
pub const GONE: &str = "gone";
const NEW: &str = "new";

/// Each RDMA controller, with its target as the peer and the mounts on its namespaces.
pub fn controllers() -> Vec<Observation> {
    controllers_in(Path::new("/"))
}

/// The same for the host whose `sys/` and `proc/` are in `root`.
pub(crate) fn controllers_in(root: &Path) -> Vec<Observation> {
    let folders = fs::read_dir(root.join("sys/class/nvme")).into_iter().flatten().flatten();
    let mut found: Vec<Observation> =
        folders.filter_map(|folder| controller(root, &folder.path())).collect();
    found.sort_by(|a, b| a.subject.owner.cmp(&b.subject.owner));
    // With multipath, a mount works for as long as one of its controllers does.
    let is_lost = |it: &Observation| matches!(&it.event, Event::NvmeController(it) if it.is_lost());
    let served: Vec<String> =
        found.iter().filter(|it| !is_lost(it)).flat_map(|it| it.subject.mounts.clone()).collect();
    for lost in found.iter_mut().filter(|it| is_lost(it)) {
        lost.subject.mounts.retain(|path| !served.contains(path));
    }
    found
}

fn controller(root: &Path, folder: &Path) -> Option<Observation> {
    let read = |name: &str| process::read(folder.join(name)).map(|text| text.trim().to_owned());
    read("transport").filter(|transport| transport == "rdma")?;
    let address = read("address")?;
    let part = |key: &str| address.split(',').find_map(|part| part.strip_prefix(key));
    let addr = part("traddr=").and_then(|addr| addr.split('%').next()?.parse::<IpAddr>().ok());
    let port = part("trsvcid=").and_then(|port| port.parse().ok()).unwrap_or(4420);
    let name = folder.file_name()?.to_string_lossy().into_owned();
    let subject = Subject {
        peer: addr.map(|addr| Peer { port: Some(port), ..addr.into() }),
        owner: Some(Owner { controller: Some(name), ..Owner::of_module(NVME.module) }),
        mounts: mounts_on(root, folder),
        ..Subject::default()
    };
    let controller = Controller {
        controller_state: read("state")?,
        // The kernel prints this for a name that it does not have yet.
        subsystem: read("subsysnqn").filter(|name| name != "(efault)").unwrap_or_default(),
        // Either may be `off`.
        fails_after_s: ["ctrl_loss_tmo", "fast_io_fail_tmo"]
            .iter()
            .filter_map(|it| read(it)?.parse().ok())
            .min(),
    };
    Some(seen(subject, Event::NvmeController(controller)))
}

/// What is mounted straight from a controller's namespaces or their partitions.
fn mounts_on(root: &Path, folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let disks: Vec<String> = names.filter_map(|name| disk_of(&name)).collect();
    let table = if disks.is_empty() { None } else { process::read(root.join("proc/1/mounts")) };
    let on_a_disk = |line: &str| {
        let mut words = line.split(' ');
        let source = words.next()?;
        let disk = source.rsplit_once('p').map_or(source, |(disk, _)| disk);
        disks.iter().any(|own| own == disk).then(|| words.next().map(nfs::mounts::unescape))?
    };
    table.unwrap_or_default().lines().filter_map(on_a_disk).collect()
}

/// `nvme0n1` is a disk; `nvme0c2n1` is one path to it.
fn disk_of(name: &str) -> Option<String> {
    let (path, namespace) = name.strip_prefix("nvme")?.split_once('n')?;
    Some(format!("/dev/nvme{}n{namespace}", path.split('c').next()?))
}

/// sysfs says `connecting` of a first connection too, which takes seconds with many queues and is no fault.
fn mark_first_connection(now: &mut Observation, known: &[Observation]) {
    let was_past_new = known.iter().any(|old| {
        old.subject.owner == now.subject.owner
            && matches!(&old.event, Event::NvmeController(old) if old.controller_state != NEW)
    });
    if let Event::NvmeController(Controller { controller_state: state, .. }) = &mut now.event
        && state == "connecting"
        && !was_past_new
    {
        NEW.clone_into(state);
    }
}

/// Gives `nvme.controller` at the start and at each change.
pub fn follow(feed: &Feed) {
    feed.spawn("nvme", |feed| {
        let (mut known, mut is_first) = (Vec::<Observation>::new(), true);
        loop {
            let mut current = if Path::new("/sys/module").join(NVME.module).exists() {
                controllers()
            } else {
                Vec::new()
            };
            if !std::mem::take(&mut is_first) {
                current.iter_mut().for_each(|now| mark_first_connection(now, &known));
            }
            for old in known
                .iter()
                .filter(|old| !current.iter().any(|new| new.subject.owner == old.subject.owner))
            {
                if let Event::NvmeController(controller) = &old.event {
                    let gone =
                        Controller { controller_state: GONE.to_owned(), ..controller.clone() };
                    feed.send_event(old.subject.clone(), Event::NvmeController(gone))?;
                }
            }
            let has_changed = |new: &&Observation| {
                !known.iter().any(|old| (&old.subject, &old.event) == (&new.subject, &new.event))
            };
            current.iter().filter(has_changed).try_for_each(|new| feed.send(new.clone()))?;
            std::thread::sleep(Duration::from_secs(if current.is_empty() { 3 } else { 1 }));
            known = current;
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(state: &str) -> Observation {
        let controller = Controller {
            controller_state: state.into(),
            subsystem: String::new(),
            fails_after_s: None,
        };
        seen(Subject::default(), Event::NvmeController(controller))
    }

    #[test]
    fn only_a_controller_that_has_been_up_is_reconnecting() {
        for (before, wanted) in [(None, NEW), (Some(NEW), NEW), (Some("live"), "connecting")] {
            let mut now = state("connecting");
            mark_first_connection(&mut now, &Vec::from_iter(before.map(state)));
            assert_eq!(now.event, state(wanted).event);
        }
    }
}

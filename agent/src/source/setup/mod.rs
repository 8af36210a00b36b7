//! How the host is set up, read from its files or from a captured tree of them.
//!
//! Counters reach the firmware, nfsd's portlist takes a lock, and a library may lie on a hung mount.
//! So the reader process reads each part on a thread of its own, and the parent takes what comes in time.

mod capture;
mod elf;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
mod gpus;
mod memory;
mod modprobe;
mod modules;
mod pcie;
mod ports;
pub mod programs;
mod root;
mod services;
mod verbs;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::thread;
use std::time::Duration;

pub use capture::{Captured, Content, capture, serve_capture};
pub use root::{Root, Tree};
use serde::{Deserialize, Serialize};
pub use services::rdma_config;

use super::device_filter::DeviceFilter;
use super::{devices, hooks, kmsg, nfs, nvme, probe, reader_process, seen, sysfs};
pub use crate::compat::source_setup::*;
use crate::model::setup::{Memory, Modules, Pcie, PortDetail, RdmaConfig, Setup, Verbs};
use crate::model::{Event, Observation, Subject};

/// A line from the child.
#[derive(Serialize, Deserialize)]
enum Part {
    /// A read, by the name that an error would give it.
    Began(String),
    Ended(String),
    Seen(Box<Observation>),
    Port(PortDetail),
    Pcie(Pcie),
    Verbs(Verbs),
    Modules(Modules),
    NfsdPorts(Vec<(String, u16)>),
    Config(RdmaConfig),
    Memory(Memory),
    Failure(String),
    Omission(String),
}

/// Reads this host, or the tree at `captured`.
pub fn read(captured: Option<&Path>, filter: &DeviceFilter, deadline: Duration) -> Setup {
    thread::scope(|scope| {
        let preview = captured.is_none().then(|| scope.spawn(hooks::preview));
        let setup = read_host(captured, filter, deadline);
        Setup { hooks: preview.and_then(|it| it.join().ok()).unwrap_or_default(), ..setup }
    })
}

/// The same, without finding out which hooks `watch` could attach.
pub(crate) fn read_host(
    captured: Option<&Path>,
    filter: &DeviceFilter,
    deadline: Duration,
) -> Setup {
    let mut setup = Setup {
        live: captured.is_none(),
        named: filter
            .device
            .iter()
            .map(|name| name.trim().to_owned())
            .filter(|name| filter.admits(name))
            .collect(),
        filtered: !filter.arguments().is_empty(),
        ..Setup::default()
    };
    let mut arguments: Vec<_> = filter.arguments().into_iter().map(Into::into).collect();
    arguments.push(std::ffi::OsString::from("--setup"));
    arguments.extend(captured.into_iter().flat_map(|root| ["--root".into(), root.into()]));
    let mut observations = Vec::new();
    let (parts, failure) = thread::scope(|scope| {
        if setup.live {
            scope.spawn(|| observations = devices::list(filter, deadline));
            scope.spawn(|| setup.library_devices = library_devices(deadline));
        }
        reader_process::collect(&arguments, deadline)
    });
    let mut unfinished = BTreeSet::new();
    for part in parts {
        match part {
            Part::Began(name) => drop(unfinished.insert(name)),
            Part::Ended(name) => drop(unfinished.remove(&name)),
            Part::Seen(observation) => observations.push(*observation),
            Part::Port(port) => setup.ports.push(port),
            Part::Pcie(pcie) => setup.pcie.push(pcie),
            Part::Verbs(verbs) => setup.verbs = Some(verbs),
            Part::Modules(modules) => setup.modules = Some(modules),
            Part::NfsdPorts(ports) => setup.nfsd_ports = Some(ports),
            Part::Config(config) => setup.wishes = config,
            Part::Memory(memory) => setup.memory = Some(memory),
            Part::Failure(reason) => setup.failures.push(reason),
            Part::Omission(reason) => setup.omissions.push(reason),
        }
    }
    if let Some(failure) = failure {
        let what = if unfinished.is_empty() {
            "the set-up".into()
        } else {
            Vec::from_iter(unfinished).join(", ")
        };
        setup.failures.push(format!("{what}: {failure}"));
    }
    setup.listing = observations.into_iter().collect();
    setup
}

fn library_devices(deadline: Duration) -> Option<Vec<String>> {
    // Asking libibverbs would make the kernel load ib_uverbs.
    Path::new("/").join(verbs::CLASS).exists().then(|| probe::library_devices(deadline).ok())?
}

/// The child's side of [`read`].
pub fn serve(root: &Root, filter: &DeviceFilter) -> io::Result<()> {
    reader_process::init(drop)?;
    let send = |part: Part| reader_process::send(&part);
    let send_seen = |observation: Observation| send(Part::Seen(Box::new(observation)));
    let mut folders = match sysfs::devices(root.path()) {
        Ok(folders) => Some(folders),
        Err(_) if root.is_live() => None,
        Err(error) if error.kind() == io::ErrorKind::NotFound && !modules::had_rdma(root) => {
            Some(Vec::new())
        }
        Err(error) => {
            send(Part::Failure(format!("{} was not captured: {error}", sysfs::CLASS)));
            None
        }
    };
    folders.iter_mut().for_each(|folders| folders.retain(|folder| filter.admits(&folder.name)));
    let gpus = &gpus::find(root);
    thread::scope(|scope| {
        macro_rules! on_a_thread {
            ($name:expr, $reading:expr) => {{
                let name = String::from($name);
                send(Part::Began(name.clone()));
                thread::Builder::new().spawn_scoped(scope, move || {
                    $reading;
                    send(Part::Ended(name));
                })?;
            }};
        }
        // First, since it takes longest when a mount hangs.
        on_a_thread!("the mounts", {
            let mounts = mounts(root);
            mounts.iter().map(nfs::mounts::NetworkMount::added).for_each(send_seen);
            if root.is_live() && mounts.iter().any(nfs::mounts::NetworkMount::uses_nfs_rdma) {
                services::nfs_queues(&mounts).into_iter().for_each(send_seen);
            }
        });
        for folder in folders.iter().flatten() {
            on_a_thread!(format!("the counters of {}", folder.name), {
                send(Part::Pcie(pcie::read(root, &folder.name, gpus)));
                let device = folder.read();
                ports::read(root, folder, &device).into_iter().map(Part::Port).for_each(send);
                if !root.is_live() {
                    send_seen(seen(
                        Subject::of_device(&folder.name, None),
                        Event::DeviceState(device),
                    ));
                }
            });
        }
        on_a_thread!("libibverbs' files", send(Part::Verbs(verbs::read(root))));
        on_a_thread!("the modules", send(Part::Modules(modules::read(root))));
        on_a_thread!("nfsd's portlist", services::nfsd_ports(root).map(Part::NfsdPorts).map(send));
        on_a_thread!("the configuration", send(Part::Config(rdma_config(root))));
        on_a_thread!("the memory limits", send(Part::Memory(memory::read(root))));
        on_a_thread!(
            "the NVMe controllers",
            nvme::controllers_in(root.path()).into_iter().for_each(send_seen)
        );
        on_a_thread!(
            "the kernel's log",
            match if root.is_live() { kmsg::so_far() } else { services::captured_log(root) } {
                Ok(lines) => lines.into_iter().for_each(send_seen),
                Err(error) => send(Part::Omission(format!(
                    "firmware, symbol and allocation failures in the kernel's log: {error}"
                ))),
            }
        );
        io::Result::Ok(())
    })?;
    if folders.is_some() && !root.is_live() {
        send_seen(seen(Subject::default(), Event::DeviceCensus));
    }
    reader_process::finish();
    Ok(())
}

fn mounts(root: &Root) -> Vec<nfs::mounts::NetworkMount> {
    if root.is_live() {
        return nfs::mounts::all();
    }
    let table = root.text("proc/1/mountinfo").or_else(|| root.text("proc/self/mountinfo"));
    nfs::mounts::parse(&table.unwrap_or_default(), "self")
}

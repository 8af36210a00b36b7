//! A snapshot of the host for `postmortem`, which needs no running agent. It touches no mount, sends
//! no packet, and ends in time whatever hangs: each part is read on a background thread.

mod mounts;
mod sleepers;

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use self::sleepers::SleepingTasks;
use super::background::Task;
use super::deadline::Deadline;
use super::device_filter::DeviceFilter;
use super::nfs::mounts::NetworkMount;
use super::nfs::{Queues, tasks};
use super::{clock, devices, failure_of, host, kmsg, nvme, process, seen};
use crate::model::recording::{Nfsd, Scene};
use crate::model::{Event, Owner, Subject};

/// A request that has waited this long is stalled. It is watched a little longer.
const STALL: Duration = Duration::from_millis(2500);
const READINGS: u32 = 4;
const INTERVAL: Duration = Duration::from_millis(700);

/// The name in coverage of the mounts, requests and tasks as a whole.
const NAME: &str = "mounts";

/// Whatever has not answered within `timeout` is reported in coverage.
pub fn take(timeout: Duration) -> Scene {
    let deadline = Deadline::after(timeout);
    let mut observations = vec![seen(Subject::default(), Event::AgentStart(host::start(STALL)))];
    let (watched, log) = (Task::start(observe_mounts), Task::start(kmsg::so_far));
    observations.extend(devices::list(&DeviceFilter::default(), timeout * 8 / 9));
    let mut scene = watched.result(deadline).unwrap_or_else(|| {
        observations.push(failure_of(NAME, "reading /proc took longer than --timeout"));
        Scene::default()
    });
    match log.result(deadline) {
        Some(Ok(log)) => scene.log = log,
        Some(Err(error)) => observations.push(failure_of("kmsg", error)),
        None => observations
            .push(failure_of("kmsg", "reading the kernel's log took longer than --timeout")),
    }
    observations.append(&mut scene.observations);
    observations[1..].sort_by_key(|observation| observation.at.mono);
    scene.observations = observations;
    find_daemons(&mut scene, deadline);
    scene
}

/// Reads the mounts, then follows their requests and blocked tasks for a few seconds.
fn observe_mounts() -> Scene {
    let mounts = mounts::everywhere();
    let observations = mounts.iter().map(NetworkMount::added).chain(nvme::controllers()).collect();
    let mut scene = Scene { observations, nfsd: nfsd(), ..Scene::default() };
    let reader =
        Path::new("/sys/module/rpcrdma").exists().then(|| tasks::Reader::open().0).flatten();
    let requests = || reader.as_ref().map(tasks::Reader::read).unwrap_or_default();
    let before = requests();
    let is_unlisted = |server: &SocketAddr| {
        let serves = |mount: &NetworkMount| {
            mount.uses_nfs_rdma() && mount.subject().addr() == Some(server.ip())
        };
        let has_port = |mount: &NetworkMount| {
            server.port() == 0 || mount.subject().endpoint() == Some(*server)
        };
        !mounts.iter().any(|mount| serves(mount) && has_port(mount))
    };
    let unlisted = before.iter().filter(|(server, queue)| queue.waiting > 0 && is_unlisted(server));
    let polled: Vec<_> =
        unlisted.map(|(server, _)| mounts::unlisted(*server)).chain(mounts.clone()).collect();
    if polled.is_empty() && scene.observations.is_empty() && scene.nfsd.is_none() {
        return scene;
    }
    let (began, mut queues) = (Instant::now(), Queues::default());
    scene.observations.extend(queues.poll(&polled, clock::now()));
    let sleeping = SleepingTasks::find(mounts.iter().any(mounts::is_fuse));
    for reading in 1..=READINGS {
        thread::sleep((INTERVAL * reading).saturating_sub(began.elapsed()));
        scene.observations.extend(queues.poll(&polled, clock::now()));
        scene.observations.push(seen(Subject::default(), Event::Tick));
    }
    scene
        .observations
        .iter_mut()
        .for_each(|seen| seen.subject.mounts.retain(|path| !path.is_empty()));
    for (server, mut now) in requests() {
        let earlier: HashSet<_> =
            before.get(&server).into_iter().flat_map(|then| &then.requests).collect();
        now.requests.retain(|request| earlier.contains(request));
        scene
            .unanswered
            .insert(server, now.requests.into_iter().map(|request| request.procedure).collect());
    }
    let servers: BTreeSet<IpAddr> =
        scene.observations.iter().filter_map(|seen| seen.subject.addr()).collect();
    Scene {
        mounts: mounts::describe(&mounts),
        sleepers: sleeping.still_asleep(),
        silent_neighbours: silent_neighbours(&process::read("/proc/net/arp").unwrap_or_default()),
        routes: servers
            .into_iter()
            .filter_map(|server| Some((server, route_from(server)?)))
            .collect(),
        watched: began.elapsed(),
        ..scene
    }
}

/// A command line can be stuck behind a page fault, so this has a thread too.
fn find_daemons(scene: &mut Scene, deadline: Deadline) {
    let served: Vec<_> =
        scene.mounts.iter_mut().filter(|mount| mount.info.fs_type.starts_with("fuse")).collect();
    if served.is_empty() {
        return;
    }
    let paths: Vec<String> = served.iter().map(|mount| mount.path.clone()).collect();
    let connected =
        scene.observations.iter().filter(|seen| matches!(seen.event, Event::CmListed(_)));
    let candidates: BTreeSet<Owner> =
        connected.filter_map(|seen| seen.subject.owner.clone()).collect();
    let found = Task::start(move || mounts::daemons(candidates.into_iter().collect(), &paths));
    for (mount, daemons) in served.into_iter().zip(found.result(deadline).unwrap_or_default()) {
        mount.daemons = daemons;
    }
}

/// Connecting a UDP socket only looks the route up.
fn route_from(server: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((server, 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// An address may have an entry on several interfaces, and one answer is enough.
fn silent_neighbours(table: &str) -> BTreeSet<IpAddr> {
    let with = |answered: bool| -> BTreeSet<IpAddr> {
        let entry = |line: &str| {
            let mut words = line.split_ascii_whitespace();
            words.next()?.parse().ok().filter(|_| (words.nth(1) != Some("0x0")) == answered)
        };
        table.lines().filter_map(entry).collect()
    };
    &with(false) - &with(true)
}

/// Not from `/proc/fs/nfsd`, whose files wait for a lock that a stuck nfsd may hold.
fn nfsd() -> Option<Nfsd> {
    let table = process::read("/proc/net/rpc/nfsd")?;
    let number = |key: &str, index: usize| {
        let line = table.lines().find_map(|line| line.strip_prefix(key))?;
        line.split_ascii_whitespace().nth(index)?.parse().ok()
    };
    let starved = process::read("/proc/sys/sunrpc/svc_rdma/rdma_stat_sq_starve");
    Some(Nfsd {
        threads: number("th ", 0).filter(|&threads| threads > 0)?,
        calls: number("rpc ", 0)?,
        bad_calls: number("rpc ", 1)?,
        starved: starved.and_then(|count| count.trim().parse().ok()).unwrap_or(0),
    })
}

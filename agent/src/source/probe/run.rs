//! Runs probes of devices and peers, and gathers their reports.

use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use super::child::{STARTING, VerbsProcess};
use super::error::Error;
use super::library::{self, Library};
use super::reach::{self, route_source};
use crate::knowledge::drivers;
use crate::model::probe::{
    ChildTask, Failure, Plan, ProbeOptions, Progress, Report, Stage, StageOutcome, Step,
};
use crate::model::{Device, Name, Peer};
use crate::source::child::Output;
use crate::source::{clock, sysfs};

/// How long the child may be silent outside a stage, or beyond a stage's own limit.
const GRACE: Duration = Duration::from_secs(5);
/// An answer to IP within this time came before the child's last connection request.
const PROMPT: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 16;

/// The devices that libibverbs lists, in its order.
pub fn library_devices(deadline: Duration) -> Result<Vec<String>, Error> {
    Library::ask(deadline).map(|library| library.devices)
}

/// Tests the named device, or every one, in loopback. Each has its own child, and its own report.
pub fn devices(named: Option<&Device>, deadline: Duration) -> Result<Vec<Report>, Error> {
    let library = Library::ask(deadline.min(STARTING))?;
    let devices = match named {
        Some(device) => library.check(device).map(|()| vec![device.clone()])?,
        None => library.known().iter().map(|name| Device::new(name, None)).collect(),
    };
    let absent = |device: Option<&Device>, failure| {
        let stage = Stage::new(Step::Provider, None, device.cloned()).ended(Err(failure));
        Ok(Report { stages: vec![stage], ..Report::default() })
    };
    if devices.is_empty() {
        return absent(None, Failure::NoDevice).map(|report| vec![report]);
    }
    each(&devices, |device| match library.omits(Some(device)) {
        Some(failure) => absent(Some(device), failure),
        None => {
            follow(&ChildTask::Loopback(device.clone()), None, deadline).map(|(report, _)| report)
        }
    })
}

/// Probes several peers, a few at a time. Each has `deadline` to itself.
pub fn peers(plans: &[Plan], deadline: Duration) -> Result<Vec<Report>, Error> {
    peers_with(plans, ProbeOptions::default(), deadline)
}

pub(crate) fn peers_with(
    plans: &[Plan],
    options: ProbeOptions,
    deadline: Duration,
) -> Result<Vec<Report>, Error> {
    let probe = |plan| peer_with(plan, options, deadline);
    // Measurements at the same time would share this host's port.
    if options.bandwidth.is_some() { plans.iter().map(probe).collect() } else { each(plans, probe) }
}

/// Probes one peer. It returns within `deadline`, and a second more if the child cannot be killed.
///
/// IP and RDMA are compared over the same seconds. Otherwise a host that dies or comes back in the
/// middle would look like one behind a firewall.
pub fn peer(plan: &Plan, deadline: Duration) -> Result<Report, Error> {
    peer_with(plan, ProbeOptions::default(), deadline)
}

fn peer_with(plan: &Plan, options: ProbeOptions, deadline: Duration) -> Result<Report, Error> {
    if let Some(reason) = unusable(Path::new("/"), plan.device.as_ref()) {
        return Ok(Report { peer: Some(plan.peer.ip().into()), ..Report::unfinished(reason) });
    }
    let start = Instant::now();
    let left = || deadline.saturating_sub(start.elapsed());
    let only_ip_answers = |report: &Report| {
        let is_silent = |step| report.failure(step).is_some_and(Failure::is_silence);
        report.passed(Step::Ip) && (is_silent(Step::Address) || is_silent(Step::Reject))
    };
    let mut report = attempt(plan, options, deadline)?;
    let ip_took = report.stage(Step::Ip).and_then(|ip| ip.duration_us).map(Duration::from_micros);
    if only_ip_answers(&report) && ip_took > Some(PROMPT) {
        report = attempt(plan, options, left())?;
    }
    if only_ip_answers(&report) && left() > PROMPT {
        let again = reach::stage(plan, left());
        if let (Some(_), Some(ip)) = (&again.failure, report.stages.first_mut()) {
            *ip = again;
        }
    }
    Ok(report)
}

fn attempt(plan: &Plan, options: ProbeOptions, deadline: Duration) -> Result<Report, Error> {
    let peer = Some(Peer::from(plan.peer.ip()));
    let (followed, ip) = thread::scope(|scope| {
        let ip = thread::Builder::new().spawn_scoped(scope, || reach::stage(plan, deadline));
        let followed = follow(&ChildTask::ProbeWith(plan.clone(), options), peer, deadline);
        (followed, ip.ok().and_then(|thread| thread.join().ok()))
    });
    let (mut report, library) = followed?;
    if let Some(library) = library {
        plan.device.as_ref().map_or(Ok(()), |device| library.check(device))?;
        library.explain(plan.device.as_ref(), &mut report);
    }
    let mut ip = ip.unwrap_or_else(|| Stage::new(Step::Ip, peer, None));
    if ip.outcome == StageOutcome::Failed && report.passed(Step::Reject) {
        ip = ip.skipped("ping and TCP get no answer, so they are filtered");
    }
    report.stages.insert(0, ip);
    report.is_this_host = route_source(plan).is_ok_and(|source| source.ip() == plan.peer.ip());
    Ok(report)
}

/// Runs the child to its end, holding it to each stage's limit and to `deadline`.
fn follow(
    task: &ChildTask,
    peer: Option<Peer>,
    deadline: Duration,
) -> Result<(Report, Option<Library>), Error> {
    let end = Instant::now() + deadline;
    let mut child = VerbsProcess::start(task)?;
    let mut report = Report { peer, ..Report::default() };
    let mut devices = None;
    let (mut current, mut limit) = (Stage::new(Step::Provider, peer, None), STARTING - GRACE);
    loop {
        let since = Instant::now();
        let due = since + limit + GRACE;
        match child.next(due.min(end).into()) {
            Output::Line(Progress::Devices(listed)) => devices = Some(listed),
            Output::Line(Progress::Begun(stage, allowed)) => (current, limit) = (stage, allowed),
            Output::Line(Progress::Ended(mut stage)) => {
                stage.device.iter_mut().for_each(|it| it.driver = driver_of(&it.name));
                add_capacity(&mut stage);
                current = Stage::new(Step::Release, peer, stage.device.clone());
                limit = Duration::ZERO;
                report.stages.push(stage);
            }
            Output::Line(Progress::Compared(ends)) => report.ends = Some(*ends),
            Output::Line(Progress::Counted(counters)) => report.counters = counters,
            Output::Line(Progress::GaveUp(why)) => return Err(Error::Failed(why)),
            Output::Line(Progress::Listening(_) | Progress::Visit(_)) => {}
            Output::TimedOut => {
                let failure = match child.kill() {
                    Failure::Overdue if end < due => Failure::untested("time ran out"),
                    failure => failure,
                };
                let stage = current.ended(Err(failure)).timed(clock::now().time, since.elapsed());
                report.unfinished = Some(format!("at stage {}, {}", stage.name, stage.message));
                report.stages.push(stage);
                return Ok((report, None));
            }
            Output::Closed => {
                return match (child.finish(), devices) {
                    (Ok(warnings), Some(devices)) => {
                        Ok((report, Some(Library { devices, warnings })))
                    }
                    (Ok(_), None) => Err(library::mute()),
                    (Err(error), None) => Err(error),
                    (Err(error), Some(_)) => {
                        report.unfinished = Some(format!("at stage {}, {error}", current.name));
                        Ok((report, None))
                    }
                };
            }
        }
    }
}

/// Why the probe cannot work, if the named device, or every one, has no connections.
fn unusable(root: &Path, named: Option<&Device>) -> Option<String> {
    let mut devices = sysfs::devices(root).ok()?;
    devices.retain(|it| named.is_none_or(|named| named.name == it.name));
    let rows =
        devices.iter().map(|it| drivers::named(&it.driver()?).filter(|row| row.is_connectionless));
    let driver = rows.collect::<Option<Vec<_>>>()?.first()?.name;
    Some(format!("it needs reliable connections and rdma_cm, which {driver} devices do not have"))
}

/// libibverbs does not name a device's driver.
fn driver_of(device: &str) -> Option<Name> {
    let folder = sysfs::devices(Path::new("/")).ok()?.into_iter().find(|it| it.name == device)?;
    folder.driver().map(Name::from)
}

/// Puts the port's rate beside a bandwidth. The probe has just used the port, so its firmware answers.
fn add_capacity(stage: &mut Stage) -> Option<()> {
    let own = stage.bandwidth_mbps.and(stage.device.as_ref())?;
    let folder = sysfs::devices(Path::new("/")).ok()?.into_iter().find(|it| it.name == own.name)?;
    let device = folder.read();
    let gbps = device.gbps(device.port(own.port)?)?;
    stage.capacity_mbps = Some((gbps * 1000.0) as u64);
    stage.message += &format!(", of the port's {gbps} Gb/s");
    Some(())
}

/// Does `work` for a few items at a time, and keeps their order.
fn each<'a, T: Sync>(
    items: &'a [T],
    work: impl Fn(&'a T) -> Result<Report, Error> + Sync,
) -> Result<Vec<Report>, Error> {
    let (queue, done) = (Mutex::new(items.iter().enumerate()), Mutex::new(Vec::new()));
    let next = || queue.lock().ok()?.next();
    let worker = || {
        while let Some((place, item)) = next() {
            let result = work(item);
            done.lock().map(|mut done| done.push((place, result))).unwrap_or_default();
        }
    };
    thread::scope(|scope| {
        for _ in 1..items.len().min(AT_ONCE) {
            // With fewer threads it only takes longer.
            let _ = thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    let mut done = done.into_inner().unwrap_or_default();
    done.sort_by_key(|(place, _)| *place);
    done.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn efa_is_named_as_unusable_unless_another_device_may_do() {
        let root = tempfile::tempdir().unwrap();
        let add =
            |name| std::fs::create_dir_all(root.path().join(sysfs::CLASS).join(name)).unwrap();
        add("efa_0");
        assert!(unusable(root.path(), None).unwrap().contains("efa devices"));
        add("mlx5_0");
        assert_eq!(unusable(root.path(), None), None);
        assert!(unusable(root.path(), Some(&Device::new("efa_0", None))).is_some());
    }
}

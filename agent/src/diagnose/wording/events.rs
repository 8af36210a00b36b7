//! Each observation as one sentence, and how severe it is on its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Write};
use std::time::Duration;

use super::phrases::{count_of, list_of, size};
use super::slowness;
use crate::knowledge::counters::CounterKind;
use crate::knowledge::{cm_events, device_events, drivers};
use crate::model::Severity::{Error, Info, Warning};
use crate::model::*;

/// `QP 17 (rpcrdma)`, or as much of that as is known.
fn actor(subject: &Subject) -> impl Display {
    fmt::from_fn(|f| match (subject.qp, &subject.owner, &subject.device) {
        (Some(qp), Some(owner), _) => write!(f, "QP {} ({owner})", qp.num),
        (Some(qp), None, _) => write!(f, "QP {}", qp.num),
        (None, Some(owner), _) => owner.fmt(f),
        (None, None, Some(device)) => device.fmt(f),
        (None, None, None) => f.write_str("The kernel"),
    })
}

/// `format!` for the frequent events, with room for a sentence from the start.
macro_rules! sentence {
    ($($part:tt)*) => {{
        let mut text = String::with_capacity(192);
        let _ = write!(text, $($part)*);
        text
    }};
}

fn failure(errno: Option<Errno>) -> String {
    errno.map(|errno| format!(": {errno} ({})", errno.meaning())).unwrap_or_default()
}

fn warning_if(is: bool) -> Severity {
    if is { Warning } else { Info }
}

/// UCX and NCCL make such calls at every start. If no QP follows, the rules open an incident.
fn tests_for_a_feature(call: VerbsCall, errno: Errno) -> bool {
    use VerbsCall::*;
    matches!(
        (call, errno),
        (CreateQp, Errno::EOPNOTSUPP)
            | (RegisterMemory | RegisterDmabuf, Errno::EBADF | Errno::EOPNOTSUPP)
    )
}

pub fn describe(subject: &Subject, event: &Event) -> (Severity, String) {
    let actor = || actor(subject);
    let peer = || subject.peer.unwrap_or_default();
    let device = || subject.device.as_ref().map(Device::to_string).unwrap_or_default();
    let mounts = || list_of(&subject.mounts);
    match event {
        Event::AgentStart(start) => {
            (Info, format!("rdmatrace {} is watching, on Linux {}", start.version, start.kernel))
        }
        Event::AgentCoverage(report) => coverage(report),
        Event::RecordingIncident(open) => {
            (Info, format!("{} has been open since {}", open.verdict.cause, open.opened))
        }
        Event::AgentLoss(loss) => {
            (Warning, format!("{} lost by {}", count_of(loss.lost, "record"), loss.source))
        }
        Event::AgentStop(stop) => {
            let (time, incidents) = (
                spoken(Duration::from_millis(stop.duration_ms)),
                count_of(stop.incidents, "incident"),
            );
            (
                Info,
                format!(
                    "Stopped after {time}: {incidents}, {} still open; {} observations, {} lost",
                    stop.still_open, stop.observations, stop.lost
                ),
            )
        }
        Event::DeviceState(info) => {
            let state = |port: &PortInfo| {
                format!("port {} {}", port.port, port.state.unwrap_or(PortState::NOP))
            };
            (Info, format!("{}: {}", info.name, list_of(info.ports.iter().map(state))))
        }
        Event::DeviceLeaving => (Warning, format!("{} is being removed", device())),
        Event::DeviceRemoved => (Warning, format!("{} is gone", device())),
        Event::DeviceMoved(DeviceMoved { new_name }) => match new_name {
            Some(name) => (Info, format!("{} was renamed to {name}", device())),
            None => (Info, format!("{} was moved to another network namespace", device())),
        },
        Event::DeviceCensus => (Info, "Every device is listed".to_owned()),
        Event::PortCounters(reading) => counters(subject, reading),
        Event::PortTraffic(traffic) => (Info, slowness::port_traffic(&device(), traffic)),
        Event::NfsActivity(activity) => (Info, slowness::nfs_activity(subject, activity)),
        Event::NfsdActivity(activity) => (Info, slowness::nfsd_activity(activity)),
        Event::Async(Async { event }) => (
            warning_if(device_events::meaning(*event).is_some()),
            format!("{}: {}", actor(), event.explained()),
        ),
        Event::QpCreated(created) => (Info, sentence!("{} created, {}", actor(), created.qp_type)),
        Event::QpDestroyed => (Info, sentence!("{} destroyed", actor())),
        Event::QpListed(info) => (Info, sentence!("{} reads {}", actor(), info.state)),
        Event::QpState(transition) => {
            (warning_if(transition.errno.is_some()), moved(subject, transition))
        }
        Event::CompletionError(completion) => completed(subject, completion),
        Event::VerbsFailure(VerbsFailure { call, errno, bytes, .. }) => {
            let what = match call {
                VerbsCall::CreateQp => "create a QP".to_owned(),
                VerbsCall::ModifyQp => "modify a QP".to_owned(),
                VerbsCall::CreateAh => format!("create an address handle for {}", peer()),
                VerbsCall::RegisterDmabuf => {
                    format!("register a dma-buf of {}", size(bytes.unwrap_or(0)))
                }
                VerbsCall::RegisterMemory => format!("register {}", size(bytes.unwrap_or(0))),
            };
            let severity = warning_if(!tests_for_a_feature(*call, *errno));
            (severity, format!("{} could not {what}{}", actor(), failure(Some(*errno))))
        }
        Event::CallRepeated(Repeats { errno, count }) => {
            let calls = count_of(*count, "more failed call");
            (Warning, format!("{} made {calls}{}", actor(), failure(Some(*errno))))
        }
        Event::FirmwareCommand(command) => firmware_command(command),
        Event::DeviceHealth(HealthReport { reporter, text }) => (
            Warning,
            format!("{} reports a problem (devlink health, {reporter}): {text}", device()),
        ),
        Event::CmEvent(notice) => {
            let detail = match notice.reject_reason {
                Some(reason) => format!(", reason {}", reason.explained()),
                None => format!(", {}{}", notice.event.meaning(), failure(notice.errno)),
            };
            (
                warning_if(cm_events::meaning(notice).is_some()),
                sentence!("{} with {}: {}{detail}", actor(), peer(), notice.event),
            )
        }
        Event::CmCall(CmCall { call, errno, local }) => {
            let address = subject
                .peer
                .or(*local)
                .map(|address| format!(" for {address}"))
                .unwrap_or_default();
            // Services look for a free port by binding to one after another.
            (
                warning_if(errno.is_some_and(|errno| errno != Errno::EADDRINUSE)),
                sentence!("{} called {call}{address}{}", actor(), failure(*errno)),
            )
        }
        Event::CmRefused(Refusal { reject_reason, local }) => {
            let port = local
                .and_then(|local| local.port)
                .map(|port| format!(" to port {port}"))
                .unwrap_or_default();
            (
                Warning,
                format!(
                    "Refused a connection from {}{port}: {}",
                    peer(),
                    reject_reason.explained()
                ),
            )
        }
        Event::CmListed(info) => (Info, format!("{} has a CM id in {}", actor(), info.state)),
        Event::MountAdded(mount) => {
            let over =
                mount.transport.map(|transport| format!(" over {transport}")).unwrap_or_default();
            (Info, format!("{} is mounted from {}{over}", mounts(), mount.export))
        }
        Event::MountRemoved => (Info, format!("{} is unmounted", mounts())),
        Event::NfsQueue(queue) => (Info, waiting(peer(), queue)),
        // Timeouts of TCP mounts pass through the same tracepoint, and are joined to no mount.
        Event::NfsTransport(trace) if trace.tracepoint == "xprt_timer" => {
            match subject.mounts.len() {
                0 => (Info, format!("An RPC request to {} timed out", peer())),
                _ => (
                    Warning,
                    format!("An NFS request to {} timed out, so the client disconnects", peer()),
                ),
            }
        }
        Event::NfsTransport(Trace { tracepoint, errno }) => {
            let to = subject.peer.map(|peer| format!(" to {peer}")).unwrap_or_default();
            (
                warning_if(errno.is_some()),
                format!("NFS transport{to}: {tracepoint}{}", failure(*errno)),
            )
        }
        Event::NfsdError(trace) => {
            (Warning, format!("nfsd with {}: {}{}", peer(), trace.tracepoint, failure(trace.errno)))
        }
        Event::NfsdThreads(NfsdThreads { threads, blocked_ms, waits_in }) => {
            let place = waits_in.as_ref().map(|function| format!(", the first in {function}"));
            let time = spoken(Duration::from_millis(*blocked_ms));
            (
                Info,
                format!(
                    "All {threads} nfsd threads have been blocked for {time}{}",
                    place.unwrap_or_default()
                ),
            )
        }
        Event::NfsdListener(Listener { protocol, local, errno }) => {
            let (verb, port) = (
                if errno.is_some() { "cannot listen" } else { "listens" },
                local.port.unwrap_or_default(),
            );
            let gloss = if *errno == Some(Errno::EADDRNOTAVAIL) {
                "; most often it listens there already"
            } else {
                ""
            };
            // A host without IPv6 refuses the second of nfsd's two listeners.
            (
                warning_if(errno.is_some_and(|errno| errno != Errno::EAFNOSUPPORT)),
                format!("nfsd {verb} on {protocol} port {port}{}{gloss}", failure(*errno)),
            )
        }
        Event::NvmeController(
            controller @ Controller { controller_state: state, subsystem, .. },
        ) => (warning_if(controller.is_lost()), {
            let of = if subsystem.is_empty() { String::new() } else { format!(" of {subsystem}") };
            match controller.is_lost() {
                true => {
                    format!("{}{of} has lost its target at {} (state: {state})", actor(), peer())
                }
                false => format!("{}{of} at {} is {state}", actor(), peer()),
            }
        }),
        Event::ProcessState(ProcessState { process_state }) => {
            let state = match process_state {
                ProcessCondition::Running => "still runs",
                ProcessCondition::Stopped => "is stopped, by a signal or a debugger",
                ProcessCondition::Ended => "has ended",
            };
            (Info, format!("The RDMA process ({}) {state}", actor()))
        }
        Event::KernelLog(line) => {
            let severity = line.suggests.map_or(Info, |cause| cause.article().severity.min(Error));
            (severity, format!("kernel: {}", line.text))
        }
        Event::ProbeResult(result) => (Info, format!("Probe: {}", result.text)),
        _ => (Info, event.kind().to_owned()),
    }
}

fn moved(subject: &Subject, transition: &QpTransition) -> String {
    let mut text = match transition.old_state {
        Some(old) => sentence!("{} {old} -> {}", actor(subject), transition.new_state),
        None => sentence!("{} -> {}", actor(subject), transition.new_state),
    };
    if let (Some(peer), QpState::RTR) = (subject.peer, transition.new_state) {
        let _ = write!(text, ", to {peer}");
    }
    let QpSettings { mtu, timeout, retry_count, rnr_retry, gid_index, .. } = transition.settings;
    let small = |value: Option<u8>| value.map(u32::from);
    for (name, value) in [
        ("GID index", gid_index),
        ("MTU", mtu),
        ("timeout", small(timeout)),
        ("retries", small(retry_count)),
        ("RNR retries", small(rnr_retry)),
    ] {
        value.into_iter().for_each(|value| _ = write!(text, ", {name} {value}"));
    }
    match transition.errno {
        Some(_) => text + ", was refused" + &failure(transition.errno),
        None if transition.new_state == QpState::ERR => {
            text + "; its unfinished requests are now discarded"
        }
        None => text,
    }
}

fn completed(subject: &Subject, completion: &Completion) -> (Severity, String) {
    let mut text = sentence!("{}: ", actor(subject));
    if let Some(count @ 2..) = completion.count {
        let _ = write!(text, "{count} times ");
    }
    let _ = write!(text, "{}", completion.status.explanation());
    if let Some(code @ 1..) = completion.vendor_err {
        let _ = write!(text, "; vendor code {code:#x}");
        if let Some(note) = drivers::vendor_note(subject.driver_name(), code) {
            text.extend([", ", &note]);
        }
    }
    (if completion.status == WcStatus::WR_FLUSH_ERR { Info } else { Error }, text)
}

fn counters(subject: &Subject, reading: &Counters) -> (Severity, String) {
    let device = subject.device.clone().unwrap_or_default();
    let is_error = |counter: &Counter| {
        use CounterKind::*;
        let kind = drivers::counter_kind(device.driver.as_deref(), &counter.name);
        matches!(kind, Some(LinkError | LinkDowned | PartitionViolation))
            || counter.saturated && kind != Some(CreditWait)
    };
    let each = |counter: &Counter| match counter.saturated {
        true => format!("{} is saturated, and shows no new errors", counter.name),
        false => format!("{} +{}", counter.name, counter.delta),
    };
    let rises = reading.counters.iter().map(each).collect::<Vec<_>>().join(", ");
    (
        warning_if(reading.counters.iter().any(is_error)),
        format!("{device} in {}: {rises}", spoken(Duration::from_millis(reading.interval_ms))),
    )
}

fn waiting(server: Peer, queue: &NfsQueue) -> String {
    let link = match queue.connected {
        Some(false) => "not connected",
        _ if queue.answering => "connected and answering",
        _ => "connected",
    };
    match queue.oldest_ms {
        0 => format!("NFS to {server} is {link}"),
        age => format!(
            "NFS to {server} is {link}; {} waiting, the oldest for at least {}",
            count_of(queue.waiting, "request"),
            spoken(Duration::from_millis(age))
        ),
    }
}

fn firmware_command(command: &FirmwareCommand) -> (Severity, String) {
    let opcode = command.opcode;
    let name = format!("{} ({:#x})", opcode.name().unwrap_or("a command"), opcode.0);
    match command.firmware_status.zip(command.syndrome) {
        Some((status, syndrome)) => {
            let why = status.explained();
            (Info, format!("The firmware refused {name}: {why}; syndrome {syndrome:#x}"))
        }
        None => (Warning, format!("The firmware never answered {name}")),
    }
}

fn coverage(report: &CoverageReport) -> (Severity, String) {
    let with = |coverage| report.hooks.iter().filter(move |hook| hook.coverage == coverage);
    let severity = warning_if(with(Coverage::Failed).next().is_some());
    if let [only] = report.hooks.as_slice() {
        let reason = only.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let verb = if only.coverage == Coverage::Failed { "has" } else { "is" };
        return (severity, format!("{} {verb} {}{reason}", only.name, only.coverage));
    }
    let modules = |chosen: &dyn Fn(&&HookStatus) -> bool| {
        let names: BTreeSet<&str> =
            report.hooks.iter().filter(chosen).filter_map(|hook| hook.module.as_deref()).collect();
        names.into_iter().collect::<Vec<_>>().join(", ")
    };
    let hot: Vec<&str> =
        report.hooks.iter().filter(|hook| hook.hot).map(|hook| hook.name.as_str()).collect();
    let awaited: BTreeSet<&str> =
        with(Coverage::Waiting).filter_map(HookStatus::awaited_module).collect();
    let late = report.gap_ms.map(|gap| {
        format!(
            ", {} after their module loaded; the inventory covers that gap",
            spoken(Duration::from_millis(gap))
        )
    });
    let mut parts = vec![format!(
        "{} attached{}",
        count_of(with(Coverage::Attached).count(), "hook"),
        late.unwrap_or_default()
    )];
    for (label, names) in [
        ("on the data path:", hot.join(", ")),
        ("waiting for", Vec::from_iter(awaited).join(", ")),
        ("detached from", modules(&|hook| hook.coverage == Coverage::Released)),
        (
            "these modules cannot be unloaded until the agent gets SIGUSR1:",
            modules(&|hook| hook.pins),
        ),
    ] {
        parts.extend((!names.is_empty()).then(|| format!("{label} {names}")));
    }
    let mut reasons = BTreeMap::<&str, Vec<&str>>::new();
    let others = with(Coverage::Waiting).filter(|hook| hook.awaited_module().is_none());
    for hook in with(Coverage::Failed).chain(with(Coverage::Absent)).chain(others) {
        reasons.entry(hook.reason.as_deref().unwrap_or_default()).or_default().push(&hook.name);
    }
    parts.extend(
        reasons.iter().map(|(reason, names)| format!("without {} ({reason})", list_of(names))),
    );
    (severity, parts.join("; "))
}

//! What the rest of a log makes of a run of lines.

use super::is_virtual;
use crate::diagnose::state::{LogRun, LogRuns};
use crate::knowledge::device_events;
use crate::model::Cause::*;
use crate::model::fact::Significance::*;
use crate::model::fact::{Code, LineMeaning, LinkLayer, Software, Statement};
use crate::model::{Hypothesis, PortState, Severity};

/// A known warning may go on for this many lines, and use the words of a failure in them.
const WARNING_LINES: u64 = 8;

const UNUSED_PORT: LineMeaning = Symptom.of(
    Hypothesis::possible(Harmless, &[PortDown]),
    "A port is down while another has a link. That is no fault if it is unused.",
);
const TOOL_ON_ETHERNET: LineMeaning = Symptom.of(
    Hypothesis::likely(Harmless, &[]),
    "InfiniBand's diagnostic tools fail on an Ethernet port by design: RoCE has no subnet manager. That says nothing against the port.",
);
const VIRTUAL_DEFAULT: LineMeaning = Fault.of(
    Hypothesis::likely(WrongDevice, &[]),
    "The first device in the list is a virtual one, and a program takes the first unless it is given another.",
);

/// The runs that count, the earliest first.
pub fn review(log: &LogRuns) -> Vec<LogRun> {
    // A failed adapter shows that what timed out beside it ran over RDMA.
    let adapter_failed = log.runs.iter().any(|run| run.cause() == DeviceFatal);
    let is_of_rdma = |run: &&LogRun| {
        run.meaning.only_if.is_none_or(|it| {
            log.rdma_users.contains(&it) || (adapter_failed && run.meaning.weight == Symptom)
        })
    };
    let mut runs: Vec<LogRun> = log.runs.iter().filter(is_of_rdma).cloned().collect();
    for run in &mut runs {
        complete(run, log);
        review_ports(run, log);
    }
    // An empty GID makes a call fail, so it does not explain a test that only falls silent.
    if !runs.iter().any(is_failure) {
        runs.retain(|run| run.meaning.weight != Hint || run.cause() != GidMismatch);
    }
    drop_last_resorts(&mut runs);
    review_default_device(&mut runs, log);
    review_counters(&mut runs);
    sort_by_date(&mut runs);
    runs
}

fn is_failure(run: &LogRun) -> bool {
    matches!(run.meaning.weight, Fault | Symptom) && run.cause() != Harmless
}

/// Adds the link layer and the peers' names, which other lines give.
fn complete(run: &mut LogRun, log: &LogRuns) {
    let only_link_layer = log.link_layers.first().filter(|_| log.link_layers.len() == 1);
    let listed = run.is_ethernet.then_some(LinkLayer::Ethernet);
    run.context.link_layer = run.context.link_layer.or(listed).or(only_link_layer.copied());
    // NCCL's line lists devices that have no part in the failure.
    if run.meaning.weight == Hint && run.context.software == Some(Software::Nccl) {
        run.subject.device = None;
        run.reports.clear();
    }
    for report in run.reports.values_mut() {
        let written = report.context.peer_host.as_ref().and_then(|host| host.parse().ok());
        if let Some(name) =
            written.into_iter().chain(report.subject.addr()).find_map(|it| log.hosts.get(&it))
        {
            report.context.peer_host = Some(name.clone());
        }
    }
}

fn review_ports(run: &mut LogRun, log: &LogRuns) {
    let on_ethernet = run.context.link_layer == Some(LinkLayer::Ethernet);
    match run.statement {
        Statement::States(Code::Port(PortState::DOWN)) if log.some_port_is_up => {
            run.meaning = UNUSED_PORT
        }
        Statement::States(Code::Port(state)) => {
            run.meaning.reading =
                device_events::of_port_state(state, run.is_ethernet).unwrap_or(run.meaning.reading);
        }
        _ if run.cause() == PortDown && run.recoveries >= device_events::FLAPS as u64 => {
            run.meaning = Fault.of(Hypothesis::likely(LinkFlapping, &[]), "");
            run.ended = None;
        }
        Statement::Counts(..) => {}
        _ if on_ethernet && run.context.software == Some(Software::IbDiagnostics) => {
            run.meaning = TOOL_ON_ETHERNET
        }
        _ => {}
    }
}

fn drop_last_resorts(runs: &mut Vec<LogRun>) {
    let gives_way = |run: &LogRun, other: &LogRun| {
        let lines =
            other.first.line.saturating_sub(WARNING_LINES)..=other.last.line + WARNING_LINES;
        let is_within = run.first.file == other.first.file
            && lines.contains(&run.first.line)
            && lines.contains(&run.last.line);
        let is_warning = other.meaning.weight == Caution || other.cause() == Harmless;
        match run.cause() {
            _ if is_failure(other) => run.is_near(other),
            Unknown => is_warning && is_within,
            _ => other.cause() == Unknown && run.is_near(other),
        }
    };
    let counts = |run: &LogRun| {
        run.meaning.weight != LastResort
            || (run.ended.is_none() && !runs.iter().any(|other| gives_way(run, other)))
    };
    let mut keep = runs.iter().map(counts).collect::<Vec<_>>().into_iter();
    runs.retain(|_| keep.next() == Some(true));
}

/// A virtual device at the head of the list is at fault if a test failed on it, or on no named device.
fn review_default_device(runs: &mut Vec<LogRun>, log: &LogRuns) {
    let default = log.devices.first().map(|(device, _)| device).filter(|device| is_virtual(device));
    let adapters = log.devices.iter().filter(|(device, _)| !is_virtual(device));
    let better =
        default.and(adapters.min_by_key(|(_, is_active)| !is_active)).map(|(it, _)| &it.name);
    let is_on_default = |run: &LogRun| {
        run.subject.device.as_ref().is_none_or(|it| Some(&it.name) == default.map(|it| &it.name))
    };
    let test_failed = runs.iter().any(|run| {
        (is_failure(run) || run.meaning.weight == LastResort)
            && !run.lists_a_port()
            && matches!(run.context.software, None | Some(Software::TestTool | Software::Mpi))
            && is_on_default(run)
    });
    runs.retain(|run| {
        run.statement != Statement::ListsDevice
            || (test_failed && better.is_some() && is_on_default(run))
    });
    for run in runs.iter_mut().filter(|run| run.cause() == WrongDevice) {
        run.context.better_device = better.cloned();
        if run.statement == Statement::ListsDevice {
            run.meaning = VIRTUAL_DEFAULT;
        }
    }
}

/// A link's errors make it drop packets and go down too. Beside a port that is not active, they are
/// part of that port's finding.
fn review_counters(runs: &mut [LogRun]) {
    let link_errors =
        runs.iter().find(|run| run.cause() == LinkErrors).map(|run| run.meaning.reading);
    let port_is_inactive = runs.iter().any(|run| run.lists_a_port() && run.meaning.weight == Fault);
    for run in runs {
        if !run.counters.is_empty() && matches!(run.cause(), LinkFlapping | Congestion) {
            run.meaning.reading = link_errors.unwrap_or(run.meaning.reading);
        }
        if port_is_inactive && run.cause() == LinkErrors {
            run.meaning.weight = Symptom;
        }
    }
}

/// Also marks the runs that ended long before the latest failure began.
fn sort_by_date(runs: &mut [LogRun]) {
    let Some(base) = runs.iter().map(|run| run.first).find(|it| it.dated_since(*it).is_some())
    else {
        return;
    };
    if runs.iter().all(|run| run.first.dated_since(base).is_some()) {
        runs.sort_by_key(|run| run.first.dated_since(base));
    }
    let is_error =
        |run: &&LogRun| is_failure(run) && run.cause().article().severity >= Severity::Error;
    if let Some(latest) =
        runs.iter().filter(is_error).max_by_key(|run| run.last.dated_since(base)).cloned()
    {
        runs.iter_mut().for_each(|run| run.age = run.long_before(&latest));
    }
}

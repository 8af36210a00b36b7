//! The finding of a log: what its lines state, and the lines themselves as evidence.

use std::collections::{BTreeMap, BTreeSet};

use super::Description;
use super::phrases::{count_of, list_of};
use crate::diagnose::incidents::Incident;
use crate::diagnose::signal::Signal;
use crate::diagnose::state::{Focus, LogRun, Quote};
use crate::knowledge::{drivers, remedies};
use crate::model::fact::{Call, Code, Significance, Software, Statement, place};
use crate::model::{Cause, CmEvent, Evidence, PortState};

const MOST_EVIDENCE: usize = 8;
const DAY_SECONDS: u64 = 86_400;

pub fn describe(root: &LogRun, incident: &Incident) -> Description {
    let runs: Vec<&LogRun> = incident.parts.iter().filter_map(Signal::log_run).collect();
    let focus = Focus::of(root, &runs);
    let counters = counters(&runs);
    let sentences = [
        statement(root, &focus),
        counters.clone(),
        where_logged(&focus),
        peer(&focus),
        other_hosts(&focus),
        flushes(incident),
        recovery(root, &runs),
        root.age.map(|age| {
            let days = count_of(age.div_ceil(DAY_SECONDS), "day");
            format!("This was up to {days} before the latest failure in the input, and is not taken for its cause.")
        }),
    ];
    let mut steps = remedies::next_steps(root.cause(), &focus.subject, &focus.context);
    if counters.is_some() {
        steps.insert(steps.len().saturating_sub(1), "Read the counters again after a minute of traffic: only those that rise show a fault now.".into());
    }
    if root.cause() != Cause::LinkErrors && runs.iter().any(|run| run.cause() == Cause::LinkErrors)
    {
        steps.push(format!("For the link's errors: {}", Cause::LinkErrors.article().remedy));
    }
    let quotes = distinct_quotes(&runs, &focus);
    // What the failure would have meant without a line that is normal by itself remains possible.
    let otherwise = runs.iter().map(|run| run.cause()).find(|&cause| cause != root.cause());
    Description {
        truncated: quotes.len() > MOST_EVIDENCE || runs.iter().any(|run| run.truncated),
        evidence: quotes.into_iter().take(MOST_EVIDENCE).map(evidence).collect(),
        alternative: otherwise.filter(|_| root.meaning.weight == Significance::Hint),
        ..Description::sentence(sentences.into_iter().flatten().collect::<Vec<_>>().join(" "))
            .advising(steps)
    }
}

/// What the run's first line says, with its codes decoded.
fn statement(run: &LogRun, focus: &Focus) -> Option<String> {
    let driver = run.subject.driver_name().or(run.context.driver);
    let decoded = |code: Code| format!("{code}, {}", code.meaning(driver));
    let adapter =
        focus.context.better_device.as_ref().map(|name| format!(" The real adapter is {name}."));
    Some(match (run.statement, run.detail) {
        _ if !run.meaning.words.is_empty() => {
            format!("{}{}", run.meaning.words, adapter.unwrap_or_default())
        }
        _ if run.cause() == Cause::LinkFlapping && run.recoveries > 0 => {
            format!("A link went down and came back {} times.", run.recoveries)
        }
        (Statement::States(Code::Port(state)), _)
            if run.is_ethernet && state != PortState::DOWN =>
        {
            "An Ethernet port has a link, and its driver has not activated it.".into()
        }
        (Statement::States(code), detail) => {
            let label =
                if matches!(detail, Some(Code::Vendor(_))) { "Vendor code" } else { "Reason:" };
            let detail = detail.map(|detail| format!(" {label} {}.", decoded(detail)));
            format!("{}: {}.{}", what_failed(code), decoded(code), detail.unwrap_or_default())
        }
        (Statement::Failed(call), Some(errno)) => {
            format!("{}: {}.", failed_call(call), decoded(errno))
        }
        (Statement::Failed(call), None) => {
            format!("{}, and the line does not say why.", failed_call(call))
        }
        _ => return None,
    })
}

fn counters(runs: &[&LogRun]) -> Option<String> {
    let counters: BTreeMap<_, _> = runs.iter().flat_map(|run| &run.counters).collect();
    let values: Vec<String> =
        counters.iter().map(|(name, value)| format!("{name} is {value}")).collect();
    (!values.is_empty())
        .then(|| format!("A port has counted errors, which may be old: {}.", values.join(", ")))
}

fn where_logged(Focus { context, .. }: &Focus) -> Option<String> {
    let parts = [
        context.rank.map(|rank| format!(" by rank {rank}")),
        context.host.as_ref().map(|host| format!(" on {host}")),
        context
            .pci_address
            .as_ref()
            .map(|address| format!(" for the adapter at PCI address {address}")),
        context.guid_port.map(|port| format!(" for port {port}")),
        context.guid.as_ref().map(|guid| format!(" at GUID {guid}")),
        context.node_name.as_ref().map(|name| format!(" ({name})")),
    ];
    let place: String = parts.into_iter().flatten().collect();
    let controller =
        context.controller.as_ref().map(|name| format!("It hit the NVMe controller {name}."));
    let sentences: Vec<String> = (!place.is_empty())
        .then(|| format!("It was logged{place}."))
        .into_iter()
        .chain(controller)
        .collect();
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn peer(focus: &Focus) -> Option<String> {
    let Focus { subject, context, peers, blamers, reporters, .. } = focus;
    let name = match (&context.peer_host, subject.peer) {
        (Some(host), Some(peer)) if host != peer.host().to_string() => {
            format!("{host} (RDMA address {peer})")
        }
        (Some(host), None) if host.parse::<std::net::IpAddr>().is_ok() => {
            format!("the host {host} (its bootstrap address, which need not be its RDMA address)")
        }
        (Some(host), _) => host.to_string(),
        (None, peer) => peer?.to_string(),
    };
    let device =
        context.peer_device.as_ref().map(|it| format!(", on its device {it}")).unwrap_or_default();
    Some(match (peers, blamers) {
        (_, 2..) => format!(
            "{blamers} of the {reporters} {}s that report a failure name the same peer: {name}{device}.",
            reporter(focus)
        ),
        (2.., _) => format!("The lines name {peers} peers, first {name}{device}."),
        // The finding's heading has the address.
        _ if context.peer_host.is_none() && device.is_empty() => return None,
        _ => format!("The peer is {name}{device}."),
    })
}

fn other_hosts(focus: &Focus) -> Option<String> {
    let victims = count_of(focus.reporters_elsewhere as u64, reporter(focus));
    let hosts = list_of(&focus.other_hosts);
    match focus.other_hosts.len() {
        0 => None,
        _ if reporter(focus) == "rank" => {
            Some(format!("{victims} on other hosts failed too: {hosts}."))
        }
        _ => Some(format!("It also shows in the lines of {hosts}.")),
    }
}

fn reporter(Focus { context, .. }: &Focus) -> &'static str {
    let is_job = matches!(
        context.software,
        Some(Software::Nccl | Software::Mpi | Software::Ucx | Software::Nvshmem)
    );
    if is_job || context.rank.is_some() { "rank" } else { "log" }
}

fn flushes(incident: &Incident) -> Option<String> {
    Some(match (incident.cause(), incident.flushes) {
        (Cause::FlushOnly, _) => {
            "A flush is only the aftermath, and the first error is not among these lines.".into()
        }
        (_, Some(1)) => "One more request was discarded as a result.".into(),
        (_, flushes) => format!("{} more requests were discarded as a result.", flushes?),
    })
}

/// A recovery is no comfort if the fault came back.
fn recovery(root: &LogRun, runs: &[&LogRun]) -> Option<String> {
    let of_its_cause = || runs.iter().filter(|run| run.meaning == root.meaning);
    let recoveries: u64 = of_its_cause().map(|run| run.recoveries).sum();
    let last = of_its_cause()
        .reduce(|last, run| if last.last.is_before(run.last) { run } else { last })?;
    let (file, end) = last.ended.as_ref()?;
    let place = place(file.as_deref(), end.line);
    Some(match recoveries {
        _ if runs.iter().any(|run| run.cause() != Cause::Harmless && end.is_before(run.last)) => {
            format!("More failures follow its recovery at {place}, so it may not be over.")
        }
        2.. => format!(
            "It keeps coming back: it failed and recovered {recoveries} times, last at {place}."
        ),
        _ => format!("It recovered at {place}."),
    })
}

fn what_failed(value: Code) -> &'static str {
    match value {
        Code::Status(_) => "A request failed",
        Code::Vendor(_) => "A request failed with a vendor code",
        Code::Cm(CmEvent::DISCONNECTED) => "A connection ended with requests outstanding",
        Code::Cm(_) => "A connection failed",
        Code::Reject(_) => "The peer rejected a connection",
        Code::Async(_) => "The adapter reported an event",
        Code::Port(_) => "A port is not active",
        Code::Errno(_) => "An RDMA operation failed",
    }
}

fn failed_call(call: Call) -> &'static str {
    match call {
        Call::Open => "An RDMA device could not be opened",
        Call::Register => "Memory could not be registered",
        Call::CreateQueue | Call::CreateKernelQueue => "A queue could not be created",
        Call::SetPath => "A QP could not be given the path to its peer",
        Call::MapKernelMemory => "A request's memory could not be mapped",
        Call::Transition => "A QP could not change its state",
        Call::FindGid => "A GID could not be read from the port's table",
        Call::Other => "An RDMA call failed",
        Call::Bind => "A service could not listen on its RDMA address",
        Call::ResolveAddr => "The peer's address could not be resolved",
        Call::ResolveRoute => "No path to the peer was found",
        Call::Connect => "A connection could not be made",
        Call::Post => "A request could not be posted",
        Call::JoinMulticast => "IPoIB could not join its multicast group",
        Call::StartNfs => "NFS could not start over RDMA",
    }
}

/// A kind of line: its file, its first instance, and how often it came.
type Cited<'a> = (Option<&'a str>, &'a Quote, u64);

/// Each kind of line once: the one in focus first, then in the order of the log.
fn distinct_quotes<'a>(runs: &[&'a LogRun], focus: &Focus<'a>) -> Vec<Cited<'a>> {
    let cited =
        |run: &&'a LogRun| run.quotes.iter().map(|quote| (run.file.as_deref(), quote, quote.count));
    let mut quotes: Vec<Cited> = runs.iter().flat_map(cited).collect();
    if let Some(rest) = quotes.get_mut(1..) {
        rest.sort_by_key(|(_, quote, _)| quote.position.order());
    }
    // One message may be quoted by several runs. Looked-up codes are quoted by none.
    let mut seen = BTreeSet::new();
    quotes
        .retain(|(_, it, _)| it.position.line > 0 && seen.insert((it.position.order(), it.shape)));
    let mut distinct: Vec<Cited> = Vec::new();
    for (file, quote, count) in quotes {
        match distinct.iter_mut().find(|(_, like, _)| like.shape == quote.shape) {
            Some((.., total)) => *total += count,
            None => distinct.push((file, quote, count)),
        }
    }
    if let Some((file, quote)) = focus.quote.filter(|(_, quote)| quote.position.line > 0) {
        let like = distinct.iter().position(|(_, like, _)| like.shape == quote.shape);
        let count = like.map_or(1, |index| distinct.remove(index).2);
        distinct.insert(0, (file, quote, count));
    }
    distinct
}

fn evidence((file, quote, count): Cited) -> Evidence {
    let repeats =
        if count > 1 { format!(" (and {} more like it)", count - 1) } else { String::new() };
    let message = format!("{}: {}{repeats}", place(file, quote.position.line), quote.text);
    Evidence { status: quote.status, ..Evidence::new(None, "log.line", message) }
}

impl Code {
    /// What it means, as a clause. `driver` matters to vendor codes only.
    pub fn meaning(self, driver: Option<&str>) -> String {
        let meaning = match self {
            Self::Status(code) => code.meaning(),
            Self::Cm(code) => code.meaning(),
            Self::Reject(code) => code.meaning(),
            Self::Errno(code) => code.meaning(),
            Self::Async(code) => code.meaning(),
            Self::Port(code) => code.meaning(),
            Self::Vendor(0) => "the driver adds nothing to the status",
            Self::Vendor(code) => match drivers::vendor_note(driver, code) {
                Some(note) => return note,
                None => "no meaning is known: go by the status",
            },
        };
        meaning.to_owned()
    }
}

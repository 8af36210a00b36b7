//! The finding of a log: what its lines state, and the lines themselves as evidence.

use std::collections::BTreeSet;

use super::Description;
use crate::diagnose::incidents::Incident;
use crate::diagnose::signal::Signal;
use crate::diagnose::state::{LogRun, Quote};
use crate::knowledge::drivers;
use crate::model::fact::{Call, Code, Significance, Statement, place};
use crate::model::{Cause, CmEvent, Evidence};

const MOST_EVIDENCE: usize = 8;

pub fn describe(root: &LogRun, incident: &Incident) -> Description {
    let runs: Vec<&LogRun> = incident.parts.iter().filter_map(Signal::log_run).collect();
    let mut text = statement(root);
    match incident.peers.len() {
        0 | 1 => {}
        count if runs.iter().any(|run| run.has_more_peers()) => {
            text += &format!(" The lines name {count} peers or more.")
        }
        count => text += &format!(" The lines name {count} peers."),
    }
    match (incident.cause(), incident.flushes) {
        (Cause::FlushOnly, _) => {
            text += " A flush is only the aftermath, and the first error is not among these lines."
        }
        (_, None) => {}
        (_, Some(1)) => text += " One more request was discarded as a result.",
        (_, Some(flushes)) => {
            text += &format!(" {flushes} more requests were discarded as a result.")
        }
    }
    let of_its_cause = runs.iter().filter(|run| run.meaning.reading.cause == incident.cause());
    if let Some((file, end)) =
        of_its_cause.max_by_key(|run| run.last.order()).and_then(|run| run.ended.as_ref())
    {
        text += &format!(" It recovered at {}.", place(file.as_deref(), end.line));
    }
    let quotes = distinct_quotes(&runs);
    // What the failure would have meant without a line that is normal by itself remains possible.
    let otherwise =
        incident.parts.iter().map(Signal::cause).find(|&cause| cause != incident.cause());
    Description {
        truncated: quotes.len() > MOST_EVIDENCE || runs.iter().any(|run| run.truncated),
        evidence: quotes.into_iter().take(MOST_EVIDENCE).map(evidence).collect(),
        alternative: otherwise.filter(|_| root.meaning.weight == Significance::Hint),
        ..Description::sentence(text)
    }
}

/// What the run's first line says, with its codes decoded.
fn statement(run: &LogRun) -> String {
    let decoded = |value: Code| format!("{value}, {}", value.meaning(run.subject.driver_name()));
    match (run.sign, run.detail) {
        _ if run.meaning.reading.cause == Cause::LinkFlapping && run.recoveries > 0 => {
            format!("A link went down and came back {} times.", run.recoveries)
        }
        _ if run.meaning.reading.cause == Cause::Harmless && run.lists_a_port() => {
            "A port is down while another has a link. That is no fault if it is unused.".into()
        }
        _ if run.is_ethernet
            && run.sign != Statement::States(Code::Port(crate::model::PortState::DOWN)) =>
        {
            "An Ethernet port has a link, and its driver has not activated it.".into()
        }
        (Statement::States(value), detail) => {
            let label =
                if matches!(detail, Some(Code::Vendor(_))) { "Vendor code" } else { "Reason:" };
            let detail = detail.map(|detail| format!(" {label} {}.", decoded(detail)));
            format!("{}: {}.{}", what_failed(value), decoded(value), detail.unwrap_or_default())
        }
        (Statement::Failed(call), Some(errno)) => {
            format!("{}: {}.", failed_call(call), decoded(errno))
        }
        (Statement::Failed(call), None) => {
            format!("{}, and the line does not say why.", failed_call(call))
        }
        _ => run.meaning.words.to_owned(),
    }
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

/// Each kind of line once: the root's first, then in the order of the log.
fn distinct_quotes<'a>(runs: &[&'a LogRun]) -> Vec<Cited<'a>> {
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

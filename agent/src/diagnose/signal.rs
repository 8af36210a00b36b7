//! What a rule makes of what it sees: a sign of one cause, in one place.

use std::net::SocketAddr;
use std::time::Duration;

use super::problem::Problem;
use super::state::{LogRun, PortId, port_of};
use crate::knowledge::causes::Location;
use crate::model::{Cause, Entry, Event, Evidence, Hypothesis, Name, Peer, Severity, Subject};

/// Where a fault lies. Signals with one scope are one incident.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Device(String),
    Port(PortId),
    /// QP 1 of a port.
    Management(PortId),
    /// A fault on a port that leaves the port up, and whose owner is unknown.
    OnPort(PortId, Cause),
    /// A host, whatever is asked of it.
    Peer(Peer),
    Service(SocketAddr),
    /// A job, command or module, or another thing with a name. The ranks of one job are one incident.
    Named(Name, Cause),
    Host(Cause),
}

impl Scope {
    /// The narrowest scope in which `cause` can lie, given what is known of the subject.
    pub fn of(cause: Cause, subject: &Subject) -> Self {
        let placed = match cause.article().lies_in {
            Location::Device => subject.device_name().map(|name| Self::Device(name.to_owned())),
            Location::Service => subject.endpoint().map(Self::Service),
            Location::Peer => subject.peer.map(|peer| Self::Peer(peer.host())),
            Location::Owner => None,
        };
        let by_owner = || {
            let owner = subject.owner.as_ref()?;
            let name = owner.module.as_deref().or(owner.workload()).or(owner.comm.as_deref())?;
            Some(Self::Named(name.into(), cause))
        };
        let by_port = || port_of(subject).map(|port| Self::OnPort(port, cause));
        placed.or_else(by_owner).or_else(by_port).unwrap_or(Self::Host(cause))
    }

    /// Whether nothing can connect through it.
    pub fn is_local_outage(&self) -> bool {
        matches!(self, Self::Device(_) | Self::Port(_) | Self::Management(_))
    }
}

/// How much a signal says. An incident takes the cause of its strongest signal, and of equals the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// It opens no incident, and joins the evidence of one that is open.
    Supporting,
    /// Nothing failed; requests only take longer than usual.
    Slowdown,
    /// Something failed, and the reason was not seen.
    Aftermath,
    /// Nothing failed; something only waits. The latest such signal is the best.
    Stall,
    /// A peer answered no, as it does for a while after any reboot.
    Refusal,
    /// An error that was not seen itself, as from a port's counters.
    Inferred,
    Error,
    /// Several errors that together say more than each.
    Pattern,
    Probe,
    Port,
    Device,
}

#[derive(Clone, Debug)]
pub struct Signal {
    pub hypothesis: Hypothesis,
    pub strength: Strength,
    pub scope: Scope,
    pub severity: Severity,
    pub problem: Problem,
    pub subject: Subject,
    /// The observations that show it. The wording may add the facts in `problem`.
    pub evidence: Vec<Evidence>,
    /// Others that it hits, or may hit.
    pub victims: Vec<Subject>,
    pub events: u64,
    pub flushes: Option<u64>,
    /// It comes again for as long as the fault lasts.
    pub repeats: bool,
    /// How long it may stay away while it repeats.
    pub pause: Duration,
}

impl Signal {
    /// With the scope and the severity that the catalogue gives its cause.
    pub fn new(
        subject: Subject,
        hypothesis: Hypothesis,
        strength: Strength,
        problem: Problem,
    ) -> Self {
        let severity = hypothesis.cause.article().severity;
        let has_storage = !subject.mounts.is_empty() || subject.controller().is_some();
        let breaks_storage = has_storage && strength >= Strength::Inferred;
        Self {
            hypothesis,
            strength,
            scope: Scope::of(hypothesis.cause, &subject),
            severity: match severity {
                Severity::Error if breaks_storage => Severity::Critical,
                _ => severity,
            },
            problem,
            subject,
            evidence: Vec::new(),
            victims: Vec::new(),
            events: 1,
            flushes: None,
            repeats: false,
            pause: Duration::ZERO,
        }
    }

    /// What `entry` shows of its own subject.
    pub fn of(entry: &Entry, hypothesis: Hypothesis, strength: Strength, problem: Problem) -> Self {
        Self::new(entry.subject.clone(), hypothesis, strength, problem).citing(entry)
    }

    /// Evidence for whichever incident concerns the entry's subject.
    pub fn supporting(entry: &Entry) -> Self {
        let hypothesis = Hypothesis::possible(Cause::PeerClosed, &[]);
        let signal = Self::of(entry, hypothesis, Strength::Supporting, Problem::None);
        let host = || Scope::of(Cause::PeerUnreachable, &entry.subject);
        let scope = entry.subject.endpoint().map_or_else(host, Scope::Service);
        Self { scope, severity: Severity::Info, ..signal }
    }

    pub fn citing(mut self, entry: &Entry) -> Self {
        self.evidence.push(evidence(entry));
        self
    }

    /// Nothing is known to have failed yet.
    pub fn warning(self) -> Self {
        Self { severity: self.severity.min(Severity::Warning), ..self }
    }

    pub fn cause(&self) -> Cause {
        self.hypothesis.cause
    }

    /// The lines behind it, if it comes from a log.
    pub fn log_run(&self) -> Option<&LogRun> {
        match &self.problem {
            Problem::Logged(run) => Some(run),
            _ => None,
        }
    }
}

pub fn evidence(entry: &Entry) -> Evidence {
    let status = match entry.event {
        Event::CompletionError(completion) => Some(completion.status),
        _ => None,
    };
    let evidence = Evidence::new(Some(entry.at.time), entry.event.kind(), entry.message.clone());
    Evidence { status, ..evidence }
}

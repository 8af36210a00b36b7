//! One incident: its cause so far, its victims and its evidence.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use foldhash::HashSet;

use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::{PortId, QpId, port_of, qp_of};
use crate::model::*;

const EVIDENCE_LIMIT: usize = 12;
/// Of one type, so that a thousand QPs do not crowd out the one reject.
const ALIKE_LIMIT: usize = 3;
/// QPs, processes and peers. A job that is restarted for days would otherwise grow its incident without end.
const MEMBER_LIMIT: usize = 100_000;
/// A cause that nothing has shown for this long gives way to a refusal that goes on.
const STALE: Duration = Duration::from_secs(90);
/// Totals alone bring an update at most this often.
const UPDATE_PAUSE: Duration = Duration::from_secs(5);

/// What an incident does to the mounts and controllers that it hits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Impact {
    pub is_hung: bool,
    pub blocked_tasks: Option<u32>,
    /// The first few of those tasks.
    pub blocked: Vec<Owner>,
    /// When a controller may give up its target, which fails the I/O that waits.
    pub io_fails_at: Option<Time>,
}

/// A change in an incident's life.
pub enum Change {
    Opened,
    Updated,
    Resolved(Ending),
}

/// How far an incident has come.
pub enum Progress {
    Ongoing,
    /// What failed has worked since then, but a victim still hangs or the fault may come back.
    Repaired(Mono),
    Ended(Ending),
}

impl Progress {
    pub fn repaired(&self) -> Option<Mono> {
        match self {
            Self::Repaired(since) => Some(*since),
            _ => None,
        }
    }
}

pub struct Ending {
    pub resolution: Resolution,
    pub at: Mono,
    pub reason: EndReason,
}

pub enum EndReason {
    /// The id of the incident that proved to be its cause.
    PartOf(String),
    DeviceIsBack,
    DeviceIsUnused,
    DeviceWasRemoved,
    PortIsUp,
    ManagementQpWorks,
    Unmounted,
    PeerAnswers,
    QpsDestroyed,
    RetriesStopped,
    UsualSpeed,
    NoRequests,
    NotRepeated,
}

pub struct Incident {
    pub id: String,
    /// The strongest signal, which gives the cause and the scope. Its evidence and victims are moved out.
    pub lead: Signal,
    /// Every signal, in a one-shot command. A live incident keeps none.
    pub parts: Vec<Signal>,
    /// The place of its first signal among all.
    pub order: u64,
    pub opened: Mono,
    /// The same on the wall clock, once it has been reported.
    pub opened_time: Option<Time>,
    /// When a replay took it over from an earlier segment.
    pub restored: Option<Mono>,
    /// The latest signal that was more than supporting evidence.
    pub last: Mono,
    /// That signal comes again for as long as the fault lasts.
    pub repeats: bool,
    /// See [`Progress::Repaired`].
    pub repaired: Option<Mono>,
    pub severity: Severity,
    pub subject: Subject,
    pub mounts: BTreeSet<String>,
    /// The services of the mounts and controllers that it hits.
    pub services: BTreeSet<SocketAddr>,
    pub qps: HashSet<QpId>,
    pub pids: BTreeSet<u32>,
    pub workloads: BTreeSet<Name>,
    pub modules: BTreeSet<Name>,
    pub peers: BTreeSet<Peer>,
    pub ports: BTreeSet<(PortId, Cause)>,
    pub impact: Impact,
    pub evidence: Vec<Evidence>,
    pub events: u64,
    pub recurrences: u64,
    pub flushes: Option<u64>,
    pub truncated: bool,
    /// Whether its peer has been probed, and if so whether it was only a slowdown then.
    probed_while_slow: Option<bool>,
    /// When a signal last showed the lead's cause.
    supported: Mono,
    reported: Option<(Headline, Totals, Mono)>,
}

/// What is reported at once when it changes.
#[derive(PartialEq)]
struct Headline {
    hypothesis: Hypothesis,
    severity: Severity,
    mounts: usize,
    names_a_qp: bool,
    impact: Impact,
}

/// What is worth an update now and then: QPs, processes, flushes and recurrences.
type Totals = (usize, usize, Option<u64>, u64);

impl Incident {
    /// An incident that is yet to absorb `first`.
    pub fn new(id: String, first: &Signal, now: Mono, order: u64) -> Self {
        let blank = Signal::new(
            Subject::default(),
            first.hypothesis,
            Strength::Supporting,
            first.problem.clone(),
        );
        Self {
            id,
            lead: Signal { scope: first.scope.clone(), ..blank },
            parts: Vec::new(),
            order,
            opened: now,
            opened_time: None,
            restored: None,
            last: now,
            repeats: false,
            repaired: None,
            severity: first.severity,
            subject: Subject::default(),
            mounts: BTreeSet::new(),
            services: BTreeSet::new(),
            qps: HashSet::default(),
            pids: BTreeSet::new(),
            workloads: BTreeSet::new(),
            modules: BTreeSet::new(),
            peers: BTreeSet::new(),
            ports: BTreeSet::new(),
            impact: Impact::default(),
            evidence: Vec::new(),
            events: 0,
            recurrences: 0,
            flushes: None,
            truncated: false,
            probed_while_slow: None,
            supported: now,
            reported: None,
        }
    }

    pub fn cause(&self) -> Cause {
        self.lead.cause()
    }

    /// Whether it has only log lines that are normal by themselves.
    pub fn is_only_hints(&self) -> bool {
        !self.parts.is_empty() && self.parts.iter().all(is_hint)
    }

    /// Whether a signal tells of the same fault and names the peer, which the lead's QP lacked.
    fn gains_peer_from(&self, signal: &Signal) -> bool {
        matches!((&self.lead.scope, &signal.scope), (Scope::Named(..), Scope::Peer(_)))
            && self.lead.hypothesis == signal.hypothesis
    }

    fn yields_to(&self, signal: &Signal, now: Mono) -> bool {
        let lead = &self.lead;
        let is_surer = signal.cause() == lead.cause()
            && signal.hypothesis.confidence > lead.hypothesis.confidence;
        // A probe has explained the very signals that go on.
        let is_settled = lead.strength == Strength::Probe && signal.repeats;
        let is_stale =
            now.since(self.supported) >= STALE && !lead.scope.is_local_outage() && !is_settled;
        match signal.strength.cmp(&lead.strength) {
            // A log's signals come in the order of cause and effect.
            _ if signal.log_run().is_some() => lead.strength == Strength::Supporting,
            Ordering::Greater => true,
            // A slowdown, a wait and a port are states, of which the latest is the true one.
            Ordering::Equal => {
                is_surer
                    || self.gains_peer_from(signal)
                    || matches!(
                        signal.strength,
                        Strength::Slowdown | Strength::Stall | Strength::Port
                    )
            }
            Ordering::Less => is_stale && signal.strength >= Strength::Refusal,
        }
    }

    pub fn absorb(&mut self, mut signal: Signal, now: Mono) {
        let (evidence, victims) =
            (std::mem::take(&mut signal.evidence), std::mem::take(&mut signal.victims));
        let takes_over = self.yields_to(&signal, now);
        let is_decisive = takes_over
            && ((self.lead.strength, self.lead.hypothesis) != (signal.strength, signal.hypothesis)
                || self.gains_peer_from(&signal));
        if takes_over {
            self.lead = signal.clone();
        }
        if is_decisive && signal.strength != Strength::Probe {
            let earlier = std::mem::replace(&mut self.subject, signal.subject.clone());
            self.adopt(&earlier);
        }
        // Supporting evidence may be about a bystander that talks to the same peer.
        if signal.strength > Strength::Supporting {
            (self.last, self.repeats) = (now, signal.repeats);
            let is_back = self.repaired.take_if(|_| !self.lead.scope.is_local_outage()).is_some();
            self.recurrences += u64::from(is_back);
            if takes_over || !self.cause().bounds_severity() {
                self.severity = self.severity.max(signal.severity);
            }
            if signal.cause() == self.cause() {
                self.supported = now;
            }
            self.add_victim(&signal.subject, &signal);
            // A port's counters do not say which of several QPs failed, so none of them is named.
            let are_suspects = signal.strength == Strength::Inferred && victims.len() > 1;
            for victim in &victims {
                match are_suspects {
                    true => self.count_victim(victim, signal.cause()),
                    false => self.add_victim(victim, &signal),
                }
            }
        }
        evidence.into_iter().for_each(|evidence| self.cite(evidence, is_decisive, signal.repeats));
        self.add_counts(signal.events, signal.flushes);
    }

    /// Keeps a signal of a one-shot command, which it has absorbed. `order` is its place among them.
    pub fn keep(&mut self, signal: Signal, order: u64) {
        if !is_hint(&signal) {
            let is_first = self.parts.iter().all(is_hint);
            self.order = if is_first { order } else { self.order.min(order) };
        }
        self.parts.push(signal);
    }

    /// Takes over an incident that proved to be part of this one.
    pub fn merge(&mut self, other: &Self) {
        self.adopt(&other.subject);
        self.parts.extend(other.parts.iter().cloned());
        self.mounts.extend(other.mounts.iter().cloned());
        self.services.extend(&other.services);
        self.qps.extend(other.qps.iter().cloned());
        self.pids.extend(&other.pids);
        self.workloads.extend(other.workloads.iter().cloned());
        self.modules.extend(other.modules.iter().cloned());
        self.peers.extend(&other.peers);
        self.ports.extend(other.ports.iter().cloned());
        other.evidence.iter().for_each(|evidence| self.cite(evidence.clone(), false, false));
        self.add_counts(other.events, other.flushes);
        self.severity = self.severity.max(other.severity);
    }

    /// Fills the gaps in the subject, never giving one owner another's QP.
    fn adopt(&mut self, victim: &Subject) {
        let name = |subject: &Subject| {
            subject.owner.as_ref().map(|owner| (owner.pid, owner.module.clone()))
        };
        let is_placeholder = self.subject.owner.as_ref().is_none_or(Owner::is_connection_manager);
        if is_placeholder || name(&self.subject) == name(victim) {
            self.subject.fill_from(victim);
        }
    }

    fn add_victim(&mut self, victim: &Subject, signal: &Signal) {
        let is_alike = victim.peer == self.subject.peer && victim.owner == self.subject.owner;
        if is_alike || self.lead.strength >= Strength::Error || signal.log_run().is_some() {
            self.adopt(victim);
        }
        self.count_victim(victim, signal.cause());
    }

    fn count_victim(&mut self, victim: &Subject, cause: Cause) {
        self.mounts.extend(victim.mounts.iter().cloned());
        if self.qps.len().max(self.pids.len()).max(self.peers.len()) >= MEMBER_LIMIT {
            self.truncated = true;
        } else {
            self.qps.extend(qp_of(victim));
            self.pids.extend(victim.pid());
            self.workloads.extend(victim.owner.as_ref().and_then(Owner::workload).map(Name::from));
            self.peers.extend(victim.peer.map(Peer::host));
            self.ports.extend(port_of(victim).map(|port| (port, cause)));
        }
        let consumer = victim.owner.as_ref().filter(|owner| !owner.is_connection_manager());
        self.modules.extend(consumer.and_then(|owner| owner.module.clone()));
        if !victim.mounts.is_empty() || victim.controller().is_some() {
            self.services.extend(victim.endpoint());
        }
    }

    fn add_counts(&mut self, events: u64, flushes: Option<u64>) {
        self.events = self.events.saturating_add(events);
        if let Some(more) = flushes {
            self.flushes = Some(self.flushes.unwrap_or(0).saturating_add(more));
        }
    }

    fn cite(&mut self, evidence: Evidence, is_decisive: bool, repeats: bool) {
        let is_alike =
            |known: &&Evidence| (&known.kind, known.status) == (&evidence.kind, evidence.status);
        let alike = self.evidence.iter().filter(is_alike).count();
        if self.evidence.iter().any(|known| known.message == evidence.message)
            || (repeats && alike > 0 && !is_decisive)
        {
            return;
        }
        let is_full = self.evidence.len() >= EVIDENCE_LIMIT;
        self.truncated |= is_full || alike >= ALIKE_LIMIT;
        if is_decisive && is_full {
            self.evidence.pop();
        }
        if is_decisive || !(is_full || alike >= ALIKE_LIMIT) {
            self.evidence.push(evidence);
        }
    }

    /// The request to probe its peer, if a probe could settle its cause: one for a slowdown, and one for an outage.
    pub fn probe_request(&mut self) -> Option<Request> {
        let can_settle = match self.lead.strength {
            Strength::Slowdown => self.lead.hypothesis.alternatives.contains(&Cause::PathSlow),
            _ => matches!(self.cause(), Cause::PeerUnreachable | Cause::ServerNotResponding),
        };
        let probed_for = Some(self.lead.strength == Strength::Slowdown);
        let peer =
            self.subject.addr().filter(|_| can_settle && self.probed_while_slow != probed_for)?;
        self.probed_while_slow = probed_for;
        let device = self.subject.device_name().map(str::to_owned);
        Some(Request::Probe { incident: self.id.clone(), device, peer })
    }

    /// Reports it if it is new, or if its verdict or its impact has changed.
    pub fn report(&mut self, impact: Impact, now: Mono, report: &mut dyn FnMut(&Self, Change)) {
        // That nothing hangs any more is reported by its end.
        if impact.is_hung && self.lead.strength != Strength::Slowdown {
            self.impact = impact;
        }
        let headline = Headline {
            hypothesis: self.lead.hypothesis,
            severity: self.severity,
            mounts: self.mounts.len(),
            names_a_qp: self.subject.qp.is_some() && self.subject.owner.is_some(),
            impact: self.impact.clone(),
        };
        let change = match &self.reported {
            None => Change::Opened,
            Some((reported, ..)) if *reported != headline => Change::Updated,
            Some(_) => return,
        };
        self.reported = Some((headline, self.totals(), now));
        report(self, change);
    }

    /// As [`Self::report`], and now and then for its totals alone.
    pub fn report_with_totals(
        &mut self,
        impact: Impact,
        now: Mono,
        report: &mut dyn FnMut(&Self, Change),
    ) {
        self.report(impact, now, report);
        let totals = self.totals();
        if let Some((_, reported, when)) = &mut self.reported
            && *reported != totals
            && now.since(*when) >= UPDATE_PAUSE
        {
            (*reported, *when) = (totals, now);
            report(self, Change::Updated);
        }
    }

    fn totals(&self) -> Totals {
        (self.qps.len(), self.pids.len(), self.flushes, self.recurrences)
    }
}

fn is_hint(signal: &Signal) -> bool {
    signal.log_run().is_some_and(|run| run.meaning.weight == fact::Significance::Hint)
}

//! A path that loses some packets looks like a slow server, or like a peer that keeps dying. These rules
//! open nothing: they correct the signals of the others.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashMap;

use super::Context;
use super::counters::rise;
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Scope, Signal, Strength, evidence};
use crate::diagnose::state::{CONNECTION_LIMIT, HostState, PortId, port_of};
use crate::knowledge::counters::CounterKind::{self, *};
use crate::model::Cause::*;
use crate::model::{CmEvent, CmNotice, Confidence, Event, Evidence, Hypothesis, Mono, Subject};

/// A port loses packets if it repeats one in this many, in several readings that are close together.
const ONE_IN: u64 = 1000;
const LOSSY_READINGS: u32 = 3;
const READING_GAP: Duration = Duration::from_secs(15);
/// A peer that connects again this soon after a break did not die. An NFS client may wait 5 s before it tries.
const AT_ONCE: Duration = Duration::from_secs(12);
/// So many breaks within the window are no accident.
const BREAKS: usize = 2;
const BREAK_WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct LossyPaths {
    ports: HashMap<PortId, Repeats>,
    hosts: HashMap<IpAddr, Breaks>,
}

/// A run of readings in which packets were sent again while others arrived.
struct Repeats {
    readings: u32,
    last: Mono,
    evidence: Evidence,
}

/// A kernel consumer's connections with one host that ended without this host asking.
#[derive(Default)]
struct Breaks {
    latest: Option<Mono>,
    /// When each was followed at once by a new connection.
    reconnected: VecDeque<Mono>,
}

impl LossyPaths {
    pub fn apply(&mut self, context: &mut Context) {
        self.follow(context);
        for signal in &mut context.signals {
            self.correct(signal, context.state, context.now);
        }
    }

    /// Whether a connection with the host has just broken, and come back at once.
    pub fn came_back_at_once(&self, host: IpAddr) -> bool {
        self.hosts.get(&host).is_some_and(|breaks| !breaks.reconnected.is_empty())
    }

    /// Whether the port has lost packets while a stalled request waited. One reading is too few to blame
    /// the path, and enough to doubt that the server is at fault.
    pub fn has_just_lost(&self, subject: &Subject, state: &HostState, now: Mono) -> bool {
        self.repeats(subject).is_some_and(|run| now.since(run.last) <= state.stall_after())
    }

    fn repeats(&self, subject: &Subject) -> Option<&Repeats> {
        self.ports.get(&port_of(subject)?)
    }

    fn follow(&mut self, context: &Context) {
        let (entry, now) = (context.entry, context.now);
        let was_in_use = || context.state.qp(&entry.subject).is_some_and(|qp| qp.drained.is_none());
        let host = entry.subject.addr().filter(|_| entry.subject.pid().is_none());
        let has_broken = match &entry.event {
            Event::CmEvent(notice) => notice.event == CmEvent::DISCONNECTED && was_in_use(),
            Event::CompletionError(completion) => !completion.draining,
            _ => false,
        };
        match (&entry.event, host) {
            (_, Some(host)) if has_broken && self.hosts.len() < CONNECTION_LIMIT => {
                self.hosts.entry(host).or_default().latest = Some(now)
            }
            (Event::CmEvent(notice), Some(host)) if notice.event == CmEvent::ESTABLISHED => {
                let Some(breaks) = self.hosts.get_mut(&host) else { return };
                // The connections of one mount break together, and count once.
                if breaks.latest.take().is_some_and(|broke| now.since(broke) <= AT_ONCE) {
                    breaks.reconnected.push_back(now);
                }
            }
            // The peer or its service was away.
            (
                Event::CmEvent(CmNotice { event: CmEvent::REJECTED | CmEvent::ADDR_ERROR, .. }),
                Some(host),
            ) => {
                self.hosts.entry(host).and_modify(|breaks| breaks.latest = None);
            }
            (Event::PortCounters(_), _) => self.read_counters(context),
            (Event::Tick, _) => self.hosts.retain(|_, breaks| {
                breaks.reconnected.retain(|&when| now.since(when) < BREAK_WINDOW);
                !breaks.reconnected.is_empty()
                    || breaks.latest.is_some_and(|it| now.since(it) <= AT_ONCE)
            }),
            _ => {}
        }
    }

    fn read_counters(&mut self, Context { entry, now, .. }: &Context) {
        let total = |kinds: &[_]| {
            kinds.iter().fold(0, |sum: u64, &kind| sum.saturating_add(rise(entry, kind)))
        };
        let repeated = total(CounterKind::REPEATS);
        let is_lossy =
            repeated > 0 && total(&[Received]) > 0 && repeated >= total(&[Received, Sent]) / ONE_IN;
        let Some(port) = port_of(&entry.subject).filter(|_| is_lossy) else { return };
        let earlier = self.ports.get(&port).filter(|run| now.since(run.last) <= READING_GAP);
        let readings = earlier.map_or(1, |run| run.readings.saturating_add(1));
        self.ports.insert(port, Repeats { readings, last: *now, evidence: evidence(entry) });
    }

    fn correct(&self, signal: &mut Signal, state: &HostState, now: Mono) {
        let is_stall = signal.cause() == ServerNotResponding && signal.strength == Strength::Stall;
        let is_unanswered = matches!(
            signal.problem,
            Problem::PeerStoppedAcknowledging
                | Problem::BrokenWithoutDisconnect
                | Problem::EndlessRetries
        );
        let Some(host) = signal.subject.addr().filter(|_| is_stall || is_unanswered) else {
            return;
        };
        let repeats = self.repeats(&signal.subject);
        let run = repeats
            .filter(|run| run.readings >= LOSSY_READINGS && now.since(run.last) <= READING_GAP);
        let is_too_sure = signal.hypothesis.confidence > Confidence::Possible
            && self.has_just_lost(&signal.subject, state, now);
        let breaks = self.hosts.get(&host).map_or(0, |breaks| breaks.reconnected.len());
        let loss = Hypothesis::likely(PacketLoss, &[MtuMismatch]);
        (signal.hypothesis, signal.strength, signal.problem) = match run {
            _ if breaks >= BREAKS && (is_unanswered || run.is_some()) => {
                (loss, Strength::Pattern, Problem::KeepsBreaking(breaks))
            }
            // The server may close it for reasons of its own.
            _ if breaks >= BREAKS => {
                let hypothesis = Hypothesis::possible(PeerClosed, &[MtuMismatch, PacketLoss]);
                (hypothesis, Strength::Refusal, Problem::KeepsBreaking(breaks))
            }
            Some(_) if is_stall && state.is_only_peer(&signal.subject) => {
                (loss, Strength::Inferred, Problem::PacketsRepeated)
            }
            _ if is_stall && (run.is_some() || is_too_sure) => {
                let hypothesis =
                    Hypothesis::possible(ServerNotResponding, &[PacketLoss, MtuMismatch]);
                (hypothesis, Strength::Stall, Problem::SilentOnLossyPort)
            }
            Some(_) if signal.subject.pid().is_none() && state.is_only_peer(&signal.subject) => {
                let hypothesis = Hypothesis::possible(PeerUnreachable, &[PacketLoss, MtuMismatch]);
                (hypothesis, signal.strength, signal.problem.clone())
            }
            _ => return,
        };
        if signal.cause() == PacketLoss {
            signal.scope = Scope::Peer(host.into());
        }
        let cited = run.or(repeats.filter(|_| is_too_sure));
        signal.evidence.extend(cited.map(|run| run.evidence.clone()));
    }
}

//! The open incidents. Each signal joins the one that explains it, so that there is one incident per cause.

mod fold;
mod incident;
mod restore;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use self::fold::Key;
pub use self::incident::{Change, EndReason, Ending, Impact, Incident, Progress};
use super::signal::{Scope, Signal, Strength};
use super::state::qp_of;
use crate::model::{Mono, Resolution, Severity, Subject};

const INCIDENT_LIMIT: usize = 4096;
/// Room past the limit that only outages and hung storage may take, so that no flood keeps them out.
const RESERVE: usize = 1024;

/// Is told of each change in an incident's life.
pub type Notify<'a> = dyn FnMut(&Incident, Change) + 'a;

pub struct IncidentTracker {
    run: String,
    /// By number, which is the order of opening.
    open: BTreeMap<u64, Box<Incident>>,
    index: HashMap<Key, u64>,
    /// Until a device or port has failed, no signal need look for an outage that explains it.
    has_had_outage: bool,
    /// How many signals have been filed.
    filed: u64,
    pub opened: u64,
    /// Incidents that found no room, and are not yet reported.
    pub dropped: u64,
}

impl IncidentTracker {
    pub fn new(run: &str) -> Self {
        let (open, index) = Default::default();
        Self {
            run: run.to_owned(),
            open,
            index,
            has_had_outage: false,
            filed: 0,
            opened: 0,
            dropped: 0,
        }
    }

    pub fn open(&self) -> impl Iterator<Item = &Incident> {
        self.open.values().map(Box::as_ref)
    }

    /// The most severe first; of those, a named cause before a bare failure, and then the earliest.
    pub fn ranked(&self) -> Vec<&Incident> {
        let mut open: Vec<&Incident> = self.open().filter(|it| !it.is_only_hints()).collect();
        open.sort_by_key(|it| {
            (Reverse(it.severity), it.lead.strength <= Strength::Aftermath, it.order)
        });
        open
    }

    fn find(&self, key: &Key) -> Option<(u64, &Incident)> {
        let number = *self.index.get(key)?;
        Some((number, self.open.get(&number)?))
    }

    pub fn in_scope(&self, scope: Scope) -> Option<&Incident> {
        Some(self.find(&Key::Scope(scope))?.1)
    }

    /// The incident that last had a signal about the mount.
    pub fn of_mount(&self, path: &str) -> Option<&Incident> {
        Some(self.find(&Key::Mount(path.to_owned()))?.1)
    }

    pub fn holds_qp(&self, subject: &Subject) -> bool {
        qp_of(subject).is_some_and(|qp| self.index.contains_key(&Key::Qp(qp)))
    }

    /// Its number now belongs to another QP, which has no part in the old one's incident.
    pub fn forget_qp(&mut self, subject: &Subject) {
        if let Some(qp) = qp_of(subject) {
            self.index.remove(&Key::Qp(qp));
        }
    }

    /// Files a signal, and returns its incident if it has one.
    pub fn file(
        &mut self,
        signal: Signal,
        now: Mono,
        report: &mut Notify,
    ) -> Option<&mut Incident> {
        self.filed += 1;
        self.has_had_outage |= signal.scope.is_local_outage();
        let home = self.explaining(&signal, now);
        let is_stronger = home.is_none_or(|(_, home)| signal.strength > home.lead.strength);
        let effects = if is_stronger { self.explained_by(&signal, now) } else { Vec::new() };
        // An effect that was seen first becomes the incident, rather than one being opened beside it.
        let number = match home.map(|(number, _)| number).or(effects.first().copied()) {
            Some(number) => number,
            None if signal.strength == Strength::Supporting => return None,
            None => self.begin(&signal, now)?,
        };
        for effect in effects.into_iter().filter(|&effect| effect != number) {
            self.merge(effect, number, now, report);
        }
        let members = Key::of_signal(&signal);
        let incident = self.open.get_mut(&number)?;
        let before = Key::Scope(incident.lead.scope.clone());
        incident.absorb(signal, now);
        let members = members.into_iter().filter(|key| key.belongs_to(incident));
        self.index.extend(members.map(|key| (key, number)));
        let after = Key::Scope(incident.lead.scope.clone());
        if before != after && self.index.get(&before) == Some(&number) {
            self.index.remove(&before);
        }
        self.index.insert(after, number);
        Some(incident)
    }

    /// Files the signals of a one-shot command. All are known at once, so causes go in before their effects.
    pub fn file_all(&mut self, signals: Vec<Signal>, now: Mono) {
        let mut signals: Vec<(u64, Signal)> = (self.filed + 1..).zip(signals).collect();
        signals.sort_by_key(|(_, signal)| fold::precedence(signal));
        for (order, signal) in signals {
            if let Some(incident) = self.file(signal.clone(), now, &mut |_, _| {}) {
                incident.keep(signal, order);
            }
        }
    }

    fn begin(&mut self, signal: &Signal, now: Mono) -> Option<u64> {
        let is_grave = signal.scope.is_local_outage()
            || signal.severity == Severity::Critical
            || !signal.subject.mounts.is_empty();
        if self.open.len() >= INCIDENT_LIMIT + if is_grave { RESERVE } else { 0 } {
            self.dropped += 1;
            return None;
        }
        self.opened += 1;
        // The time of its first observation is the same in a replay, whichever segment that starts from.
        let after_latest = self.open.last_key_value().map(|(latest, _)| latest.saturating_add(1));
        let number = now.0.max(after_latest.unwrap_or(0));
        let id = format!("{}-{number:x}", self.run);
        self.open.insert(number, Box::new(Incident::new(id, signal, now, self.filed)));
        Some(number)
    }

    fn merge(&mut self, effect: u64, into: u64, now: Mono, report: &mut Notify) {
        let Some((effect, cause)) = self.remove(effect).zip(self.open.get_mut(&into)) else {
            return;
        };
        cause.merge(&effect);
        let members = Key::of_incident(&effect).filter(|key| !matches!(key, Key::Scope(_)));
        self.index.extend(members.map(|key| (key, into)));
        let reason = EndReason::PartOf(cause.id.clone());
        report(
            &effect,
            Change::Resolved(Ending { resolution: Resolution::Merged, at: now, reason }),
        );
    }

    fn remove(&mut self, number: u64) -> Option<Box<Incident>> {
        let incident = self.open.remove(&number)?;
        for key in Key::of_incident(&incident) {
            if self.index.get(&key) == Some(&number) {
                self.index.remove(&key);
            }
        }
        Some(incident)
    }

    /// Ends the incidents that `judge` says are over, and brings the others up to date.
    pub fn review(
        &mut self,
        now: Mono,
        judge: impl Fn(&Incident, &Self) -> (Impact, Progress),
        report: &mut Notify,
    ) {
        let judged: Vec<_> =
            self.open.iter().map(|(&number, incident)| (number, judge(incident, self))).collect();
        for (number, (impact, progress)) in judged {
            if let Progress::Ended(ending) = progress {
                let Some(incident) = self.remove(number) else { continue };
                report(&incident, Change::Resolved(ending));
            } else if let Some(incident) = self.open.get_mut(&number) {
                incident.repaired = progress.repaired();
                incident.report_with_totals(impact, now, report);
            }
        }
    }
}

//! The one diagnosis behind every command. It does no I/O and reads no clock: time is an argument.
//!
//! An observation updates the [`state`], the [`rules`] give signals, the [`incidents`] fold and rank
//! them, and the [`wording`] makes sentences of the result.

pub mod doctor;
mod incidents;
mod listed;
pub mod logs;
pub mod merge;
pub mod postmortem;
pub mod probe;
mod problem;
mod rules;
mod signal;
mod state;
#[cfg(test)]
mod tests;
pub mod usage;
mod wording;

use self::incidents::{Change, Incident, IncidentTracker};
use self::rules::{Context, Rules, ending};
use self::signal::Signal;
use self::state::HostState;
pub use self::wording::describe;
pub use crate::compat::diagnose::*;
use crate::model::recording::OpenIncident;
use crate::model::*;

/// What follows from one observation.
#[derive(Debug, Default)]
pub struct Reaction {
    /// The observation, joined and put into words (unless it is a tick), then what became of incidents.
    pub entries: Vec<Entry>,
    pub requests: Vec<Request>,
}

/// The diagnosis of one run of the agent, or of one command's input.
pub struct Diagnosis {
    state: HostState,
    rules: Rules,
    incidents: IncidentTracker,
    /// The latest moment seen. Sources are read in turn, so an observation may be a little older.
    now: Moment,
    /// Empty between observations; kept so that each one need not allocate.
    signals: Vec<Signal>,
    /// Nobody reads routine entries, so the most frequent get no message.
    hides_routine: bool,
}

impl Diagnosis {
    /// Incident ids are derived from `run`.
    pub fn new(run: &str) -> Self {
        Self {
            state: HostState::default(),
            rules: Rules::default(),
            incidents: IncidentTracker::new(run),
            now: Moment::default(),
            signals: Vec::new(),
            hides_routine: false,
        }
    }

    pub fn observe(&mut self, Observation { at, subject, event }: Observation) -> Reaction {
        let (severity, message) = (Severity::Info, String::new());
        let mut entry = Entry { at, severity, message, incident: None, subject, event };
        let mut reaction = self.interpret(&mut entry);
        if entry.event != Event::Tick {
            reaction.entries.insert(0, entry);
        }
        reaction
    }

    /// Takes an entry as an observation, and joins and words it in place. It is not in the reaction.
    fn interpret(&mut self, entry: &mut Entry) -> Reaction {
        if entry.at.mono >= self.now.mono {
            self.now = entry.at;
        }
        if let Event::ProbeResult(result) = &mut entry.event {
            probe::complete(result);
        }
        let qp_was_seen = entry.subject.qp.is_some();
        self.state.join(entry);
        let is_unworded = self.hides_routine && wording::is_healthy_qp_step(entry);
        if is_unworded {
            entry.severity = Severity::Info;
            entry.message.clear();
        } else {
            wording::word(entry, &self.state);
        }
        entry.incident = None;
        if self.state.is_of_a_new_qp(entry) {
            self.incidents.forget_qp(&entry.subject);
        }
        let mut context = Context {
            entry,
            state: &self.state,
            incidents: &self.incidents,
            now: self.now.mono,
            signals: std::mem::take(&mut self.signals),
            requests: Vec::new(),
            dropped: 0,
            qp_was_seen,
        };
        self.rules.apply(&mut context);
        let Context { mut signals, requests, dropped, .. } = context;
        self.state.dropped += dropped;
        self.state.update(entry);

        let mut reaction = Reaction { entries: Vec::new(), requests };
        for signal in signals.drain(..) {
            // A reading that comes again every second stays routine.
            let repeats = signal.repeats;
            let incident = self.file(signal, &mut reaction);
            entry.incident = incident.filter(|_| !repeats).or(entry.incident.take());
        }
        if is_unworded && !entry.is_routine() {
            wording::word(entry, &self.state);
        }
        signals.shrink_to(4);
        self.signals = signals;
        match &entry.event {
            Event::Tick => self.review(&mut reaction),
            Event::RecordingIncident(saved) => self.restore(saved, &entry.subject, &mut reaction),
            _ => {}
        }
        reaction
    }

    /// Returns the id of the signal's incident.
    fn file(&mut self, signal: Signal, reaction: &mut Reaction) -> Option<String> {
        let now = self.now;
        let mut report = |incident: &Incident, change: Change| {
            reaction.entries.push(wording::incident_line(incident, change, now))
        };
        let incident = self.incidents.file(signal, now.mono, &mut report)?;
        incident.report(self.rules.services.impact_on(&incident.services), now.mono, &mut report);
        incident.opened_time.get_or_insert(now.time);
        reaction.requests.extend(incident.probe_request());
        Some(incident.id.clone())
    }

    /// Reports a saved incident as opening when it first did.
    fn restore(&mut self, saved: &OpenIncident, subject: &Subject, reaction: &mut Reaction) {
        let Some(incident) = self.incidents.restore(saved, subject, self.now.mono) else { return };
        let opened = Moment { time: saved.opened, mono: saved.opened_mono_us };
        incident.report(Default::default(), self.now.mono, &mut |incident, change| {
            reaction.entries.push(wording::incident_line(incident, change, opened))
        });
    }

    fn review(&mut self, reaction: &mut Reaction) {
        reaction.requests.extend(self.state.verify_qps(self.now.mono));
        let (state, rules, now) = (&self.state, &self.rules, self.now);
        let judge = |incident: &Incident, tracker: &IncidentTracker| {
            let impact = rules.services.impact_on(&incident.services);
            (impact, ending::progress(incident, tracker, state, rules, now.mono))
        };
        self.incidents.review(now.mono, judge, &mut |incident, change| {
            reaction.entries.push(wording::incident_line(incident, change, now))
        });
        for (table, dropped) in [
            ("the table of QPs and connections", &mut self.state.dropped),
            ("the table of incidents", &mut self.incidents.dropped),
        ] {
            if *dropped > 0 {
                let loss = Loss { source: table.to_owned(), lost: std::mem::take(dropped) };
                let (subject, event) = (Subject::default(), Event::AgentLoss(loss));
                reaction.entries.push(describe(Observation { at: now, subject, event }));
            }
        }
    }

    /// Ends the input of a one-shot command: runs the rules that need all of it, and gives the findings.
    pub(crate) fn conclude(&mut self) -> Vec<Finding> {
        let signals = self.rules.conclude(&self.state);
        self.incidents.file_all(signals, self.now.mono);
        self.findings()
    }

    /// Observations from which a new diagnosis learns all that this one knows of the host and its open incidents, `agent.start` first.
    pub fn inventory(&self, at: Moment) -> Vec<Observation> {
        let mut inventory = self.state.inventory(at);
        inventory.extend(self.incidents.open().map(|open| wording::saved_incident(open, at)));
        inventory
    }

    /// Forgets the host before a new inventory, which lists what is there and not what has gone.
    fn forget_host(&mut self) {
        let start = std::mem::take(&mut self.state).start;
        self.state.start = start;
    }

    /// The open incidents, the root cause first.
    pub fn findings(&self) -> Vec<Finding> {
        self.incidents.ranked().into_iter().map(wording::finding).collect()
    }

    /// How many incidents there have been, and how many of them are open.
    pub fn incident_counts(&self) -> (u64, u64) {
        (self.incidents.opened, self.incidents.open().count() as u64)
    }
}

//! The diagnosis of one look at a host, which `doctor`, `check` and `status` share.

use std::time::Duration;

use super::incidents::{Incident, IncidentTracker, Progress};
use super::rules::Context;
use super::signal::Signal;
use super::{Diagnosis, describe, wording};
use crate::model::setup::{NFS_STALL, Setup};
use crate::model::*;

/// Longer than any live rule waits for a state to pass by itself.
const SETTLED: Duration = Duration::from_secs(20);

impl Diagnosis {
    /// Takes the set-up into the state, and gives the signals of the live rules for what was listed.
    pub(super) fn of_setup(setup: Setup) -> (Self, Vec<Signal>) {
        let mut diagnosis = Self::new("setup");
        let (version, kernel) = Default::default();
        let stall_after_ms = millis(NFS_STALL);
        diagnosis.state.start = Some(AgentStart { version, kernel, boot_id: None, stall_after_ms });
        let mut signals = Vec::new();
        for (subject, event) in setup.listing.events() {
            signals.extend(diagnosis.signals_of(subject, event));
        }
        // One look cannot tell how long a state has lasted, so each counts as lasting.
        diagnosis.now.mono = Mono(millis(SETTLED) * 1000);
        signals.extend(diagnosis.signals_of(Subject::default(), Event::Tick));
        diagnosis.state.setup = setup;
        // The listing keeps no times.
        signals.iter_mut().flat_map(|it| &mut it.evidence).for_each(|it| it.time = None);
        (diagnosis, signals)
    }

    fn signals_of(&mut self, subject: Subject, event: Event) -> Vec<Signal> {
        let mut entry = describe(Observation { at: self.now, subject, event });
        self.state.join(&mut entry);
        wording::word(&mut entry, &self.state);
        let mut context = Context {
            entry: &entry,
            state: &self.state,
            incidents: &self.incidents,
            now: self.now.mono,
            signals: Vec::new(),
            requests: Vec::new(),
            dropped: 0,
            qp_was_seen: true,
        };
        self.rules.apply(&mut context);
        let signals = context.signals;
        self.state.update(&entry);
        signals
    }

    /// Folds and ranks the signals.
    pub(super) fn findings_of(&mut self, signals: Vec<Signal>) -> Vec<Finding> {
        self.incidents.file_all(signals, self.now.mono);
        let impact = |incident: &Incident, _: &IncidentTracker| {
            (self.rules.services.impact_on(&incident.services), Progress::Ongoing)
        };
        self.incidents.review(self.now.mono, impact, &mut |_, _| {});
        self.findings()
    }
}

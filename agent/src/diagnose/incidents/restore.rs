//! Carries open incidents from one segment of a recording to the next.

use super::fold::Key;
use super::{Incident, IncidentTracker};
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::port_of;
use crate::model::recording::OpenIncident;
use crate::model::{Hypothesis, Mono, Subject, Verdict};

/// These names are part of the recording's format.
const STRENGTHS: [(Strength, &str); 10] = [
    (Strength::Slowdown, "slowdown"),
    (Strength::Aftermath, "aftermath"),
    (Strength::Stall, "stall"),
    (Strength::Refusal, "refusal"),
    (Strength::Inferred, "inferred"),
    (Strength::Error, "error"),
    (Strength::Pattern, "pattern"),
    (Strength::Probe, "probe"),
    (Strength::Port, "port"),
    (Strength::Device, "device"),
];

impl Incident {
    /// `problem` and `verdict` are as it is worded now.
    pub fn saved(&self, problem: String, verdict: Verdict) -> OpenIncident {
        let strength = STRENGTHS.iter().find(|(strength, _)| *strength == self.lead.strength);
        let outage = match self.lead.scope {
            Scope::Device(_) => Some("device"),
            Scope::Port(_) => Some("port"),
            Scope::Management(_) => Some("management-qp"),
            _ => None,
        };
        OpenIncident {
            incident_id: self.id.clone(),
            incident_severity: self.severity,
            opened: self.opened_time.unwrap_or_default(),
            opened_mono_us: self.opened,
            last_mono_us: self.last,
            problem,
            outage: outage.map(str::to_owned),
            strength: strength.map_or("error", |(_, name)| name).to_owned(),
            repeats: self.repeats,
            services: self.services.iter().copied().collect(),
            verdict,
        }
    }
}

impl IncidentTracker {
    /// Opens a saved incident again, unless it is open already.
    pub fn restore(
        &mut self,
        saved: &OpenIncident,
        subject: &Subject,
        now: Mono,
    ) -> Option<&mut Incident> {
        let number = u64::from_str_radix(saved.incident_id.rsplit('-').next()?, 16).ok()?;
        let signal = signal_of(saved, subject);
        self.has_had_outage |= signal.scope.is_local_outage();
        if self.open.contains_key(&number) || self.in_scope(signal.scope.clone()).is_some() {
            return None;
        }
        let id = saved.incident_id.clone();
        let mut incident = Incident::new(id, &signal, saved.opened_mono_us, self.filed);
        incident.absorb(signal, saved.last_mono_us);
        incident.evidence.clone_from(&saved.verdict.evidence);
        incident.truncated = saved.verdict.truncated;
        incident.services.extend(&saved.services);
        (incident.opened_time, incident.restored) = (Some(saved.opened), Some(now));
        self.opened += 1;
        self.index.extend(Key::of_incident(&incident).map(|key| (key, number)));
        Some(self.open.entry(number).or_insert(Box::new(incident)))
    }
}

fn signal_of(saved: &OpenIncident, subject: &Subject) -> Signal {
    let Verdict { cause, confidence, counts, .. } = saved.verdict;
    let strength = STRENGTHS.iter().find(|(_, name)| *name == saved.strength);
    let signal = Signal::new(
        subject.clone(),
        Hypothesis { cause, confidence, alternatives: &[] },
        strength.map_or(Strength::Error, |(strength, _)| *strength),
        Problem::Restored(Box::new(saved.clone())),
    );
    let outage = match saved.outage.as_deref() {
        Some("device") => subject.device_name().map(|name| Scope::Device(name.to_owned())),
        Some("port") => port_of(subject).map(Scope::Port),
        Some("management-qp") => port_of(subject).map(Scope::Management),
        _ => None,
    };
    Signal {
        scope: outage.unwrap_or(signal.scope),
        severity: saved.incident_severity,
        events: counts.events.unwrap_or(1),
        flushes: counts.flushes,
        repeats: saved.repeats,
        ..signal
    }
}

//! The last step: observations, problems and incidents as sentences. Nothing reads them back.

pub mod chains;
mod events;
mod incidents;
mod logs;
mod mounts;
pub mod phrases;
pub mod probes;
mod problems;
pub mod setup;
mod slowness;

pub use self::incidents::{finding, incident_line, saved_incident};
use super::state::HostState;
use crate::model::{Cause, Entry, Event, Evidence, Observation, QpState, Severity};

/// A problem in words.
#[derive(Default)]
struct Description {
    text: String,
    /// The text is a clause, which the incident's victims and counts are put around.
    is_clause: bool,
    /// Facts that the problem holds, beside the observations that the incident cites.
    evidence: Vec<Evidence>,
    truncated: bool,
    /// Where the problem counts them itself.
    blocked_tasks: Option<u64>,
    /// A cause to list beside the hypothesis's own alternatives.
    alternative: Option<Cause>,
    /// In place of the catalogue's, where those would mislead.
    next_steps: Option<Vec<String>>,
}

impl Description {
    fn clause(text: impl Into<String>) -> Self {
        Self { is_clause: true, ..Self::sentence(text) }
    }

    fn sentence(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    fn citing(mut self, kind: &str, fact: impl Into<String>) -> Self {
        self.evidence.push(Evidence::new(None, kind, fact));
        self
    }

    fn advising<S: Into<String>>(self, steps: impl IntoIterator<Item = S>) -> Self {
        Self { next_steps: Some(steps.into_iter().map(Into::into).collect()), ..self }
    }
}

/// Puts an observation into words as it is, joined to nothing.
pub fn describe(Observation { at, subject, event }: Observation) -> Entry {
    let (severity, message) = events::describe(&subject, &event);
    Entry { at, severity, message, incident: None, subject, event }
}

/// Whether it is a step in the life of a healthy QP, whose severity is always `Info` and which no rule cites.
pub fn is_healthy_qp_step(entry: &Entry) -> bool {
    match &entry.event {
        // The end of QP 1 is evidence that its device is going.
        _ if entry.subject.qp.is_none_or(|qp| qp.num <= 1) => false,
        Event::QpCreated(_) | Event::QpDestroyed => true,
        Event::QpState(step) => step.errno.is_none() && step.new_state != QpState::ERR,
        _ => false,
    }
}

/// Gives an entry its severity and its message.
pub fn word(entry: &mut Entry, state: &HostState) {
    (entry.severity, entry.message) = match entry.event {
        Event::DeviceCensus if state.devices.is_empty() && state.unresponsive.is_empty() => {
            (Severity::Warning, "There is no RDMA device here; waiting for one".to_owned())
        }
        _ => events::describe(&entry.subject, &entry.event),
    };
    if entry.is_of_a_probe() {
        entry.severity = Severity::Info;
    }
}

//! A summary of a stream: the runs that it covers, and the latest state of each incident.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::LoadHistory;
use crate::model::{Cause, Confidence, Entry, Event, Finding, Origin, Resolution, Time, spoken};

/// Past this many, incidents are only counted.
const INCIDENT_LIMIT: usize = 20_000;
/// Of all hosts together. Past this, only the mounts of incidents are added.
const MOUNT_LIMIT: usize = 16;
/// Of one incident. Past this, the latest takes the place of the one before.
const PHASE_LIMIT: usize = 8;

pub struct Run {
    pub origin: Arc<Origin>,
    pub first: Time,
    pub last: Time,
    /// It ends with `agent.stop`. Otherwise the agent still runs, was killed or lost power.
    pub stopped: bool,
    pub incidents: u64,
    pub still_open: u64,
    pub(crate) boot_id: Option<String>,
}

pub struct Incident {
    /// Its index in [`IncidentHistory::runs`].
    run: usize,
    pub opened: Time,
    /// When and how it ended, and in what words.
    pub resolved: Option<(Time, Resolution, String)>,
    /// As its `incident.resolved` gives it.
    pub(crate) duration: Option<Duration>,
    /// When its peer was probed, and what that found.
    pub(crate) probe: Option<(Time, String)>,
    /// Each cause that it has had, from when, and the last confidence in it.
    phases: Vec<(Time, Cause, Confidence)>,
    pub finding: Finding,
}

impl Incident {
    /// Whether it became part of another incident.
    pub fn is_merged(&self) -> bool {
        matches!(self.resolved, Some((_, Resolution::Merged, _)))
    }

    pub(crate) fn has_healed(&self) -> bool {
        matches!(self.resolved, Some((_, Resolution::Recovered, _)))
    }

    /// A sentence with a space before it, if it has had more than one cause.
    pub(crate) fn phases_in_words(&self) -> String {
        let [(_, cause, confidence), later @ ..] = &self.phases[..] else { return String::new() };
        let phase = |(time, cause, confidence): &(Time, Cause, Confidence)| {
            format!(", then after {} {cause} ({confidence})", spoken(time.since(self.opened)))
        };
        match String::from_iter(later.iter().map(phase)) {
            later if later.is_empty() => later,
            later => format!(" At first the verdict was {cause} ({confidence}){later}."),
        }
    }

    fn note_phase(&mut self, time: Time, cause: Cause, confidence: Confidence) {
        let began = self.phases.pop_if(|last| last.1 == cause).map_or(time, |last| last.0);
        self.phases.truncate(PHASE_LIMIT - 1);
        self.phases.push((began, cause, confidence));
    }
}

#[derive(Default)]
pub struct IncidentHistory {
    pub runs: Vec<Run>,
    /// In the order they opened.
    pub incidents: Vec<Incident>,
    /// By host and path.
    pub(crate) loads: BTreeMap<(String, String), LoadHistory>,
    run_index: HashMap<Arc<Origin>, usize>,
    latest_run: usize,
    open: HashMap<(usize, String), usize>,
}

impl IncidentHistory {
    pub fn note(&mut self, origin: &Arc<Origin>, entry: &Entry) {
        let time = entry.at.time;
        if self.runs.get(self.latest_run).is_none_or(|run| run.origin != *origin) {
            self.latest_run = *self.run_index.entry(origin.clone()).or_insert_with(|| {
                let (origin, stopped) = (origin.clone(), false);
                let run = Run {
                    origin,
                    first: time,
                    last: time,
                    stopped,
                    incidents: 0,
                    still_open: 0,
                    boot_id: None,
                };
                self.runs.push(run);
                self.runs.len() - 1
            });
        }
        let run = &mut self.runs[self.latest_run];
        // The kernel's log reaches back to before the run began.
        if !matches!(entry.event, Event::KernelLog(_)) {
            run.first = run.first.min(time);
        }
        run.last = run.last.max(time);
        match &entry.event {
            Event::AgentStart(start) => run.boot_id.clone_from(&start.boot_id),
            Event::AgentStop(_) => run.stopped = true,
            Event::IncidentOpened(_) => {
                (run.incidents, run.still_open) = (run.incidents + 1, run.still_open + 1);
            }
            Event::IncidentResolved(_) => run.still_open = run.still_open.saturating_sub(1),
            _ => {}
        }
        self.note_load(origin, entry);
        self.note_incident(entry);
    }

    fn note_load(&mut self, origin: &Origin, entry: &Entry) {
        let Some(path) = entry.subject.mounts.first() else { return };
        let key = || (origin.host.clone(), path.clone());
        match &entry.event {
            Event::IncidentOpened(_) if self.loads.len() < 4 * MOUNT_LIMIT => {
                _ = self.loads.entry(key()).or_default()
            }
            Event::NfsActivity(activity)
                if self.loads.len() < MOUNT_LIMIT || self.loads.contains_key(&key()) =>
            {
                self.loads.entry(key()).or_default().note(entry.at.time, activity)
            }
            _ => {}
        }
    }

    /// The requests of the incident's first mount that has any, over time.
    pub(crate) fn load_of(&self, incident: &Incident) -> Option<&LoadHistory> {
        let host = &self.run_of(incident).origin.host;
        incident
            .finding
            .subject
            .mounts
            .iter()
            .find_map(|path| self.loads.get(&(host.clone(), path.clone())))
    }

    fn note_incident(&mut self, entry: &Entry) {
        if let Event::ProbeResult(result) = &entry.event
            && let Some(&index) = self.open.get(&(self.latest_run, result.asked_for.clone()))
        {
            self.incidents[index].probe = Some((entry.at.time, result.text.clone()));
        }
        let Some(finding) = entry.finding() else { return };
        let key = (self.latest_run, entry.incident.clone().unwrap_or_default());
        let index = match self.open.remove(&key) {
            Some(index) => index,
            None if self.incidents.len() == INCIDENT_LIMIT => return,
            None => {
                let (opened, finding) = (entry.at.time, finding.clone());
                self.incidents.push(Incident {
                    run: key.0,
                    opened,
                    resolved: None,
                    duration: None,
                    probe: None,
                    phases: Vec::new(),
                    finding,
                });
                self.incidents.len() - 1
            }
        };
        let incident = &mut self.incidents[index];
        incident.note_phase(entry.at.time, finding.verdict.cause, finding.verdict.confidence);
        if let Event::IncidentResolved(end) = &entry.event {
            incident.finding.verdict = finding.verdict;
            incident.duration = Some(Duration::from_millis(end.duration_ms));
            incident.resolved = Some((entry.at.time, end.resolution, finding.message));
        } else {
            incident.finding = finding;
            self.open.insert(key, index);
        }
    }

    pub fn run_of(&self, incident: &Incident) -> &Run {
        &self.runs[incident.run]
    }

    /// When it was resolved, or else the last that is known of it.
    pub fn end_of(&self, incident: &Incident) -> Time {
        incident.resolved.as_ref().map_or(self.run_of(incident).last, |(time, ..)| *time)
    }
}

//! What a host's own recording says of it, for comparing with what others say.

use std::collections::BTreeMap;

use crate::model::{Cause, Entry, Event, Origin, ProcessCondition, Subject, Time};

/// Of faults, and of processes. The latest are kept.
const LIMIT: usize = 2000;

#[derive(Default)]
pub struct HostLog {
    /// By the id of the run.
    pub runs: BTreeMap<String, Run>,
    /// By the id of the incident.
    pub faults: BTreeMap<String, Fault>,
    /// Processes that ended or were stopped.
    pub processes: BTreeMap<(Time, Option<u32>), (Subject, ProcessCondition)>,
}

#[derive(Clone)]
pub struct Run {
    pub first: Time,
    pub last: Time,
    pub boot_id: Option<String>,
    /// It has a line each second, so its end is when the agent fell silent. A saved stream has not.
    pub has_ticks: bool,
    pub was_stopped: bool,
}

pub struct Fault {
    pub began: Time,
    pub ended: Option<Time>,
    pub cause: Cause,
    pub subject: Subject,
    pub message: String,
}

impl HostLog {
    pub fn note(&mut self, origin: &Origin, entry: &Entry) {
        let time = entry.at.time;
        match (&entry.event, &entry.incident) {
            (Event::AgentStart(start), _) => self.run(origin, time).boot_id = start.boot_id.clone(),
            (Event::AgentStop(_), _) => self.run(origin, time).was_stopped = true,
            (Event::Tick, _) => self.run(origin, time).has_ticks = true,
            (Event::ProcessState(state), _) if state.process_state != ProcessCondition::Running => {
                let process = (entry.subject.clone(), state.process_state);
                self.processes.insert((time, entry.subject.pid()), process);
            }
            (Event::IncidentOpened(verdict) | Event::IncidentUpdated(verdict), Some(id)) => {
                let began = self.faults.get(id).map_or(time, |known| known.began);
                let (subject, message) = (entry.subject.clone(), entry.message.clone());
                let fault = Fault { began, ended: None, cause: verdict.cause, subject, message };
                self.faults.insert(id.clone(), fault);
            }
            (Event::IncidentResolved(_), Some(id)) => {
                self.faults.entry(id.clone()).and_modify(|fault| fault.ended = Some(time));
            }
            _ => return,
        }
        self.trim();
    }

    /// Takes in what was noted of other runs.
    pub fn add(&mut self, mut other: Self) {
        self.runs.append(&mut other.runs);
        self.faults.append(&mut other.faults);
        self.processes.append(&mut other.processes);
        self.trim();
    }

    fn run(&mut self, origin: &Origin, time: Time) -> &mut Run {
        let new =
            Run { first: time, last: time, boot_id: None, has_ticks: false, was_stopped: false };
        let run = self.runs.entry(origin.run.clone()).or_insert(new);
        run.last = run.last.max(time);
        run
    }

    fn trim(&mut self) {
        while self.faults.len() > LIMIT {
            self.faults.pop_first();
        }
        while self.processes.len() > LIMIT {
            self.processes.pop_first();
        }
    }
}

//! A post-mortem as a saved stream, so that `replay` and the timeline show it like any other.

use std::time::Duration;

use crate::diagnose::describe;
use crate::model::recording::Snapshot;
use crate::model::{AgentStop, Entry, Event, Finding, Observation, Subject, millis};

/// Older lines of the kernel's log would only stretch the timeline.
const LOG_AGE: Duration = Duration::from_secs(3600);

pub fn stream(snapshot: &Snapshot, findings: &[Finding]) -> Vec<Entry> {
    let (Some((start, seen)), Some(last)) =
        (snapshot.observations.split_first(), snapshot.observations.last())
    else {
        return Vec::new();
    };
    let log = snapshot.log.iter().filter(|line| start.at.mono.since(line.at.mono) < LOG_AGE);
    let seen = seen.iter().filter(|observation| observation.event != Event::Tick);
    let opened = findings.iter().zip(1..).map(|(finding, number)| Entry {
        at: start.at,
        event: Event::IncidentOpened(finding.verdict.clone()),
        severity: finding.severity,
        message: finding.message.clone(),
        incident: Some(format!("postmortem-{:x}-{number}", start.at.time.micros())),
        subject: finding.subject.clone(),
    });
    let stop = AgentStop {
        duration_ms: millis(last.at.mono.since(start.at.mono)),
        observations: snapshot.observations.len() as u64,
        incidents: findings.len() as u64,
        still_open: findings.len() as u64,
        ..AgentStop::default()
    };
    let stop =
        Observation { at: last.at, subject: Subject::default(), event: Event::AgentStop(stop) };
    let told = [start].into_iter().chain(log).chain(seen).cloned().map(describe);
    told.chain(opened).chain([describe(stop)]).collect()
}

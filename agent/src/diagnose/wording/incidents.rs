//! An incident as a finding, and as a line of the stream.

use std::fmt::Write;

use super::phrases::{count_of, list_of};
use super::problems;
use crate::diagnose::incidents::{Change, EndReason, Ending, Incident};
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::Strength;
use crate::model::*;

pub fn finding(incident: &Incident) -> Finding {
    let lead = &incident.lead;
    let description = problems::describe(&lead.problem, lead, incident);
    let message =
        if description.is_clause { message(incident, &description.text) } else { description.text };
    let mounts = incident.mounts.iter().cloned().collect();
    let subject = Subject { mounts, ..incident.subject.clone() };
    let mut finding = Finding::new(incident.severity, lead.hypothesis, message, subject);
    let verdict = &mut finding.verdict;
    verdict.evidence = incident.evidence.iter().cloned().chain(description.evidence).collect();
    verdict.truncated = incident.truncated || description.truncated;
    verdict
        .alternatives
        .extend(description.alternative.filter(|it| !lead.hypothesis.alternatives.contains(it)));
    if let Problem::Restored(saved) = &lead.problem {
        verdict.alternatives.clone_from(&saved.verdict.alternatives);
    }
    if let Some(steps) = description.next_steps {
        verdict.next_steps = steps;
    }
    let some = |count: usize| (count > 0).then_some(count as u64);
    verdict.counts = Counts {
        events: Some(incident.events),
        qps: some(incident.qps.len()),
        owners: some(owners(incident)),
        affected_mounts: some(incident.mounts.len()),
        flushes: incident.flushes,
        recurrences: Some(incident.recurrences).filter(|&count| count > 0),
        blocked_tasks: description.blocked_tasks.or(incident.impact.blocked_tasks.map(u64::from)),
    };
    finding
}

/// The line with which a recording's next segment takes the incident over.
pub fn saved_incident(incident: &Incident, at: Moment) -> Observation {
    let problem = problems::describe(&incident.lead.problem, &incident.lead, incident).text;
    let Finding { verdict, subject, .. } = finding(incident);
    Observation {
        at,
        subject,
        event: Event::RecordingIncident(incident.saved(problem, verdict).into()),
    }
}

fn owners(incident: &Incident) -> usize {
    incident.pids.len() + incident.modules.len()
}

/// Who is hit, by what, and how much.
fn message(incident: &Incident, clause: &str) -> String {
    let Incident { mounts, impact, qps, peers, .. } = incident;
    let state = match incident.lead.strength {
        Strength::Slowdown => "slow",
        _ if impact.is_hung => "hung",
        _ => "affected",
    };
    let mut text = match (&incident.subject.owner, mounts.len()) {
        (None, 0) => format!("{clause}."),
        (Some(owner), 0) => format!("{owner}: {clause}."),
        (_, 1) => format!("{} is {state}: {clause}.", list_of(mounts)),
        _ => format!("{} are {state}: {clause}.", list_of(mounts)),
    };
    if let Some(count @ 1..) = impact.blocked_tasks {
        let names: Vec<String> = impact.blocked.iter().map(Owner::to_string).collect();
        let _ = write!(text, " {} blocked in NFS ({}).", count_of(count, "task"), names.join("; "));
    }
    if let Some(time) = impact.io_fails_at {
        let time = time.0.strftime("%T UTC");
        let _ = write!(
            text,
            " If the target stays away, I/O will fail with errors, at {time} or a little later."
        );
    }
    if qps.len() > 1 && mounts.is_empty() {
        let _ = write!(text, " {} QPs, {}.", qps.len(), count_of(owners(incident), "owner"));
    }
    if peers.len() > 1
        && incident.cause() == Cause::PeerUnreachable
        && incident.subject.peer.is_some()
    {
        let _ = write!(
            text,
            " It lost these addresses, which may be rails of one host: {}.",
            list_of(peers)
        );
    }
    if incident.recurrences > 0 {
        let _ = write!(text, " It has come back {}.", count_of(incident.recurrences, "time"));
    }
    if let Some(flushes) = incident.flushes {
        let _ = write!(text, " {} flushed.", count_of(flushes, "request"));
    }
    text
}

pub fn incident_line(incident: &Incident, change: Change, at: Moment) -> Entry {
    let Finding { severity, message, verdict, subject } = finding(incident);
    let (severity, message, event) = match change {
        Change::Opened => (severity, message, Event::IncidentOpened(verdict)),
        Change::Updated => (severity, message, Event::IncidentUpdated(verdict)),
        Change::Resolved(Ending { resolution, at, reason }) => {
            let duration = at.since(incident.opened);
            let message = format!(
                "{} after {}: {}",
                verdict.cause,
                spoken(duration),
                because(&reason, incident)
            );
            let merged_into = match reason {
                EndReason::PartOf(id) => Some(id),
                _ => None,
            };
            let resolved =
                Resolved { verdict, duration_ms: millis(duration), resolution, merged_into };
            (Severity::Info, message, Event::IncidentResolved(resolved))
        }
    };
    Entry { at, event, severity, message, incident: Some(incident.id.clone()), subject }
}

fn because(reason: &EndReason, incident: &Incident) -> String {
    let reason = match reason {
        EndReason::PartOf(id) => return format!("it is part of incident {id}"),
        EndReason::PeerAnswers if !incident.mounts.is_empty() => {
            return format!("the server of {} answers again", list_of(&incident.mounts));
        }
        EndReason::PeerAnswers => "the peer accepts connections again",
        EndReason::UsualSpeed => "it is as fast as usual again",
        EndReason::NoRequests => "there have been no requests for a minute by which to tell",
        EndReason::DeviceIsBack => "the device is back",
        EndReason::DeviceIsUnused => "the device is still not back, and nothing waits for it",
        EndReason::DeviceWasRemoved => "its device was removed",
        EndReason::PortIsUp => "the port is up",
        EndReason::ManagementQpWorks => "QP 1 works again",
        EndReason::Unmounted => "what it hit was unmounted or removed",
        EndReason::QpsDestroyed => "its QPs were destroyed",
        EndReason::RetriesStopped if incident.cause() == Cause::ServerNotResponding => {
            "nfsd takes requests again"
        }
        EndReason::RetriesStopped => "the retries have stopped",
        EndReason::NotRepeated => "it has not happened again for a minute",
    };
    reason.to_owned()
}

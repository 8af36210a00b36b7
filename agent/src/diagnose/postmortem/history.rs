//! What a host's recordings add to a post-mortem, and the report on a time that is over.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Target, is_same_client};
use crate::diagnose::wording::phrases::list_of;
use crate::model::recording::{Chain, Health, Incident, IncidentHistory, Layer, Postmortem};
use crate::model::{Evidence, Finding, Resolution, Subject, Time, Verdict, load_in_words, spoken};

/// An agent whose recording is this fresh still runs.
const FRESH: Duration = Duration::from_secs(15);
const NOTHING_RECORDED: &str = "Nothing was recorded in that time. Recordings come from `watch --record DIR`; name DIR with --recordings.";

/// As the agent measured it, or else until the last that is known of it.
fn duration(past: &IncidentHistory, incident: &Incident) -> Duration {
    incident.duration.unwrap_or_else(|| past.end_of(incident).since(incident.opened))
}

pub fn last_incident<'a>(past: &'a IncidentHistory, client: &Subject) -> Option<&'a Incident> {
    past.incidents.iter().rfind(|it| !it.is_merged() && is_same_client(&it.finding.subject, client))
}

/// Whether an agent that still runs has it open.
pub fn is_current(past: &IncidentHistory, incident: &Incident, now: Time) -> bool {
    incident.resolved.is_none() && now.since(past.end_of(incident)) < FRESH
}

pub fn add_links(chain: &mut Chain, past: &IncidentHistory, incident: &Incident, now: Time) {
    let (verdict, end) = (&incident.finding.verdict, past.end_of(incident));
    let outcome = match &incident.resolved {
        Some((_, how, _)) => format!("{how} after {}", spoken(duration(past, incident))),
        None if is_current(past, incident, now) => "still open".into(),
        None => format!("open when the recording ended {} ago", spoken(now.since(end))),
    };
    let age = spoken(now.since(incident.opened));
    let text = format!("{} ({}) began {age} ago; {outcome}", verdict.cause, verdict.confidence);
    chain.add(Layer::History, Health::Note, text);
    if let Some(first) = verdict.evidence.first() {
        chain.add(Layer::History, Health::Note, format!("its first sign: {}", first.message));
    }
    loads(past, incident).for_each(|text| chain.add(Layer::History, Health::Note, text));
}

/// The latency and throughput of its mount before, during and after it.
fn loads(past: &IncidentHistory, incident: &Incident) -> impl Iterator<Item = String> {
    // A slowdown is an incident some 20 s after it began.
    let (began, ended) = (
        incident.opened.plus_seconds(-20),
        incident.opened.plus_seconds(duration(past, incident).as_secs() as i64 + 1),
    );
    let spans = [
        ("before", began.plus_seconds(-300)..began),
        ("during", incident.opened.plus_seconds(-10)..ended),
        ("after", ended.plus_seconds(5)..ended.plus_seconds(300)),
    ];
    spans.into_iter().filter_map(move |(when, span)| {
        let load = past.load_of(incident)?.during(span)?;
        Some(format!("{when} it: {}", load_in_words(load.requests, load.interval_ms)))
    })
}

/// Fails, saying why, if the recordings know nothing of the target. `known` are their mounts and controllers.
pub(crate) fn check_target(
    past: &IncidentHistory,
    known: &[Subject],
    target: Target,
) -> Result<(), String> {
    let hit = past.incidents.iter().map(|incident| &incident.finding.subject);
    if past.runs.is_empty() || known.iter().chain(hit).any(|it| target.fit(it).is_some()) {
        return Ok(());
    }
    Err(target.unknown("the recordings have", BTreeSet::from_iter(known.iter().flat_map(names))))
}

fn names(subject: &Subject) -> impl Iterator<Item = String> {
    subject.controller().map(str::to_owned).into_iter().chain(subject.mounts.iter().cloned())
}

/// The post-mortem of a time that is over, from the recordings of it. The earliest incident comes first.
pub fn recall(past: &IncidentHistory, target: Option<Target>) -> Postmortem {
    let is_wanted = |incident: &&Incident| {
        let fits = |target: &Target| target.fit(&incident.finding.subject).is_some();
        !incident.is_merged() && target.as_ref().is_none_or(fits)
    };
    let mut incidents: Vec<&Incident> = past.incidents.iter().filter(is_wanted).collect();
    incidents.sort_by_key(|incident| incident.opened);
    let findings: Vec<Finding> = incidents.into_iter().map(|it| recalled(past, it)).collect();
    let first = past.runs.iter().map(|run| run.first).min();
    let last = past.runs.iter().map(|run| run.last).max();
    let summary = match (findings.first(), first.zip(last)) {
        (Some(earliest), _) => earliest.message.clone(),
        (None, Some((first, last))) => {
            let of = target.map(|it| format!(" of {}", it.0)).unwrap_or_default();
            format!("No incident{of} was recorded from {:.0} to {:.0}.", first.0, last.0)
        }
        (None, None) => NOTHING_RECORDED.into(),
    };
    Postmortem { findings, summary, is_unsure: past.runs.is_empty(), ..Postmortem::default() }
}

fn recalled(past: &IncidentHistory, incident: &Incident) -> Finding {
    let mut finding = incident.finding.clone();
    let (lasted, run) = (duration(past, incident), past.run_of(incident));
    let end = Time(incident.opened.0.saturating_add(lasted).unwrap_or(incident.opened.0));
    let resolution = incident.resolved.as_ref().map(|(_, resolution, _)| *resolution);
    let (kind, outcome) = match resolution {
        Some(Resolution::Recovered) => ("incident.resolved", "it recovered"),
        Some(Resolution::Gone) => ("incident.resolved", "what it affected went away"),
        Some(_) => ("incident.resolved", "it did not happen again"),
        None if run.stopped => ("agent.stop", "it was still open when the agent stopped"),
        None => ("agent.tick", "it was still open at the end of what was read of the recording"),
    };
    let victims = list_of(names(&finding.subject));
    let affected = if victims.is_empty() { victims } else { format!(" and affected {victims}") };
    finding.message = format!(
        "On {}, it began at {:.0}{affected}; after {} {outcome}.{} The agent last reported: \"{}\"",
        run.origin.host,
        incident.opened.0,
        spoken(lasted),
        incident.phases_in_words(),
        finding.message
    );
    let Verdict { evidence, next_steps, .. } = &mut finding.verdict;
    if let Some((time, result)) = &incident.probe {
        // A later verdict, or a full list of evidence, may have replaced it.
        evidence.retain(|it| it.kind != "probe.result");
        evidence.push(Evidence::new(Some(*time), "probe.result", format!("Probe: {result}")));
    }
    evidence.push(Evidence::new(Some(end), kind, outcome));
    evidence.sort_by_key(|it| it.time);
    evidence.extend(loads(past, incident).map(|text| Evidence::new(None, "nfs.activity", text)));
    if incident.has_healed() {
        next_steps.clear();
    }
    finding
}

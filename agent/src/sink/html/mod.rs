//! One self-contained page: the verdict, a timeline, the counters, and the evidence behind a click.
//!
//! The markup is in `agent/templates`. The page has no script and loads nothing, and its policy
//! forbids both.

mod axis;
mod lanes;
mod timeline;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use askama::Template;
use askama::filters::{Escaper, Html};

use self::lanes::Host;
use self::timeline::Timeline;
use super::text::{Style, plain};
use crate::model::recording::{Chain, Incident, IncidentHistory, Postmortem};
use crate::model::{Entry, Event, Finding, Severity, Time, spoken};

const CARD_LIMIT: usize = 8;
const NOTE_LIMIT: usize = 12;

/// Escapes control characters as well as HTML. `askama.toml` applies it to every value.
#[derive(Clone, Copy)]
struct PlainHtml;

impl Escaper for PlainHtml {
    fn write_escaped_str<W: Write>(&self, page: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(page, &plain(text))
    }
}

#[derive(Default)]
pub struct Page {
    hosts: BTreeMap<String, Host>,
    /// The `merge.*` lines.
    notes: Vec<(Severity, String)>,
}

#[derive(Template)]
#[template(path = "page.html")]
struct Document<'a> {
    style: &'a Style,
    history: &'a IncidentHistory,
    title: &'a str,
    hosts: String,
    period: Option<(Time, Time)>,
    cards: Vec<Card<'a>>,
    without_cards: &'a str,
    notes: Vec<(Severity, String)>,
    chains: &'a [Chain],
    timeline: Timeline<'a>,
}

impl Page {
    pub fn note(&mut self, host: &str, entry: &Entry) {
        match entry.event {
            Event::Tick | Event::DeviceCensus => {}
            _ if entry.event.kind().starts_with("merge.") => {
                self.notes.push((entry.severity, entry.message.clone()));
            }
            _ => match self.hosts.get_mut(host) {
                Some(lanes) => lanes.note(entry),
                None => self.hosts.entry(host.to_owned()).or_default().note(entry),
            },
        }
    }

    /// `gaps` says what could not be read or checked.
    pub fn render(
        &self,
        history: &IncidentHistory,
        postmortem: Option<&Postmortem>,
        gaps: &[String],
    ) -> String {
        let style = &Style::for_stdout();
        let mut notes = self.notes.clone();
        notes.extend(gaps.iter().map(|gap| (Severity::Warning, gap.clone())));
        notes.sort_by_key(|&(severity, _)| Reverse(severity));
        let hosts = match self.hosts.len() {
            ..=4 => self.hosts.keys().cloned().collect::<Vec<_>>().join(", "),
            many => format!("{many} hosts"),
        };
        let first = history.runs.iter().map(|run| run.first).min();
        let undated = |finding| Card { finding, period: String::new(), has_healed: false };
        let document = Document {
            style,
            history,
            title: postmortem.map_or("replay", |_| "post-mortem"),
            hosts,
            period: first.zip(history.runs.iter().map(|run| run.last).max()),
            cards: match postmortem {
                Some(found) => found.findings.iter().map(undated).collect(),
                None => cards(style, history),
            },
            without_cards: postmortem
                .map_or("No incident in the time that was recorded.", |found| &found.summary),
            notes,
            chains: postmortem.map_or(&[], |found| &found.chains),
            timeline: Timeline::new(&self.hosts, history, style),
        };
        document.to_string()
    }
}

struct Card<'a> {
    finding: &'a Finding,
    /// When the incident began and how it ended, as a sentence.
    period: String,
    has_healed: bool,
}

impl<'a> Card<'a> {
    fn of(style: &Style, history: &IncidentHistory, incident: &'a Incident) -> Self {
        let run = history.run_of(incident);
        let began = format!("On {} from {}", run.origin.host, style.time(incident.opened, "%F %T"));
        let period = match &incident.resolved {
            Some((.., how)) if incident.is_merged() => format!("{began}. Merged: {how}."),
            Some((.., how)) => format!("{began}. Resolved: {}.", how.trim_end_matches('.')),
            None => {
                let open = spoken(run.last.since(incident.opened));
                format!("{began}. Still open when its recording ends, {open} later.")
            }
        };
        let period = period + &incident.phases_in_words();
        Self { finding: &incident.finding, period, has_healed: incident.has_healed() }
    }
}

/// One card for each cause and location, however often and on however many hosts. The worst is first.
fn cards<'a>(style: &Style, history: &'a IncidentHistory) -> Vec<Card<'a>> {
    let host_of = |incident: &Incident| &history.run_of(incident).origin.host;
    let mut groups: BTreeMap<_, Vec<&Incident>> = BTreeMap::new();
    for incident in history.incidents.iter().filter(|incident| !incident.is_merged()) {
        let Finding { verdict, subject, .. } = &incident.finding;
        let peer = subject.peer.map(|peer| peer.host());
        let local = peer.is_none().then(|| (host_of(incident), subject.device_name()));
        groups.entry((verdict.cause, peer, local)).or_default().push(incident);
    }
    let worst_first = |incident: &&Incident| (Reverse(incident.finding.severity), incident.opened);
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.iter_mut().for_each(|group| group.sort_by_key(worst_first));
    groups.sort_by_key(|group| worst_first(&group[0]));
    let card = |group: Vec<&'a Incident>| {
        let mut card = Card::of(style, history, group[0]);
        let hosts: BTreeSet<_> = group.iter().copied().map(host_of).collect();
        card.period += &match (group.len(), hosts.len()) {
            (1, _) => String::new(),
            (times, 1) => format!(" It happened {times} times."),
            (times, hosts) => format!(" {hosts} hosts say the same, in {times} incidents."),
        };
        card
    };
    groups.into_iter().map(card).collect()
}

//! Findings and streams as text for people.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::io::IsTerminal;

use jiff::tz::TimeZone;

pub use crate::compat::sink_text::*;
use crate::model::{
    Coverage, CoverageReport, Entry, Event, Evidence, Finding, Resolution, Severity, Subject, Time,
    Verdict,
};

/// Whether a character could control a terminal, start a new line or reorder the text around it.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape_unsafe(text: &str, escape: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { escape(c) } else { c.to_string() }).collect()
}

/// Text from outside, with its control characters escaped.
pub fn plain(text: &str) -> Cow<'_, str> {
    escape_unsafe(text, |c| c.escape_default().to_string())
}

/// One line of JSON with the same meaning, and no control character. serde escapes only those of ASCII.
pub(crate) fn plain_json(json: &str) -> Cow<'_, str> {
    escape_unsafe(json, |c| format!("\\u{:04x}", u32::from(c)))
}

/// `192.0.2.2:20049 via rxe0/1`, or as much of that as is known.
pub(crate) fn location(subject: &Subject) -> String {
    let peer = subject.peer.iter().map(ToString::to_string);
    peer.chain(subject.device.iter().map(ToString::to_string)).collect::<Vec<_>>().join(" via ")
}

/// How to write: with colour or without, and in which time zone.
#[derive(Clone)]
pub struct Style {
    colour: bool,
    zone: TimeZone,
}

impl Style {
    /// Follows the terminal and `NO_COLOR`.
    pub fn for_stdout() -> Self {
        let wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { colour: wanted && std::io::stdout().is_terminal(), zone: TimeZone::system() }
    }

    /// No colour, and UTC.
    pub fn bare() -> Self {
        Self { colour: false, zone: TimeZone::UTC }
    }

    pub(crate) fn has_colour(&self) -> bool {
        self.colour
    }

    pub(crate) fn without_colour(&self) -> Self {
        Self { colour: false, ..self.clone() }
    }

    /// `text` in the colour of `severity`; green for `Info`.
    pub fn paint(&self, severity: Severity, text: &str) -> String {
        let code = match severity {
            Severity::Info => "32",
            Severity::Warning => "33",
            Severity::Error => "31",
            Severity::Critical => "1;31",
        };
        if self.colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
    }

    /// A local time, in a `strftime` format.
    pub fn time(&self, time: Time, format: &str) -> String {
        time.0.to_zoned_datetime(self.zone.clone()).strftime(format).to_string()
    }

    /// A finding in full.
    pub fn finding(&self, finding: &Finding) -> String {
        let Finding { severity, message, verdict, subject } = finding;
        self.heading(*severity, verdict, subject)
            + "\n"
            + &self.body(message, verdict, &verdict.evidence, true)
    }

    fn label(&self, severity: Severity) -> String {
        self.paint(severity, &format!("{:8}", severity.to_string().to_uppercase()))
    }

    fn heading(&self, severity: Severity, verdict: &Verdict, subject: &Subject) -> String {
        let Verdict { cause, confidence, .. } = verdict;
        let (label, location) = (self.label(severity), location(subject));
        format!("{label}  {cause} ({confidence})  {}", plain(&location)).trim_end().to_owned()
    }

    fn body(
        &self,
        message: &str,
        verdict: &Verdict,
        evidence: &[Evidence],
        advise: bool,
    ) -> String {
        let mut text = format!("  {}\n", plain(message));
        for seen in evidence {
            let time = seen.time.map(|time| self.time(time, "%H:%M:%S%.3f  ")).unwrap_or_default();
            let _ = writeln!(text, "    {time}{}", plain(&seen.message));
        }
        if advise {
            let others: Vec<&str> = verdict.alternatives.iter().map(|cause| cause.id()).collect();
            if !others.is_empty() {
                let _ = writeln!(text, "  Could also be: {}.", others.join(", "));
            }
            for (index, step) in verdict.next_steps.iter().enumerate() {
                let _ = writeln!(
                    text,
                    "  {} {}",
                    if index == 0 { "Next:" } else { "     " },
                    plain(step)
                );
            }
        }
        text
    }
}

/// A stream as text. It remembers each open incident, so that an update shows only what is new.
pub struct StreamText {
    style: Style,
    /// Whether events that belong to an incident get lines of their own.
    verbose: bool,
    /// What was shown of each open incident, or `None` while it is muted.
    shown: HashMap<String, Option<Shown>>,
    /// The hooks and sources that were last said not to be attached.
    not_attached: HashSet<String>,
}

struct Shown {
    /// As it was last shown in full.
    verdict: Verdict,
    /// As they were last shown at all.
    severity: Severity,
    message: String,
}

impl StreamText {
    pub fn new(style: Style, verbose: bool) -> Self {
        Self { style, verbose, shown: HashMap::new(), not_attached: HashSet::new() }
    }

    /// What works is shown only if it did not work before. A hook that waits for its module misses nothing.
    fn is_worth_showing(&mut self, report: &CoverageReport) -> bool {
        let mut is_worth_showing = false;
        for hook in &report.hooks {
            is_worth_showing |= match hook.coverage {
                Coverage::Attached => {
                    self.not_attached.remove(&hook.name) || hook.reason.is_some() || hook.hot
                }
                Coverage::Waiting if hook.module.is_none() || hook.awaited_module().is_some() => {
                    false
                }
                _ => {
                    self.not_attached.insert(hook.name.clone());
                    true
                }
            };
        }
        is_worth_showing
    }

    /// The lines for `entry`, which may be none. `host` is for streams of several hosts.
    pub(crate) fn format(
        &mut self,
        host: Option<&str>,
        entry: &Entry,
        muted_until: Option<Time>,
    ) -> String {
        if let Event::AgentCoverage(report) = &entry.event
            && !self.verbose
            && !self.is_worth_showing(report)
        {
            return String::new();
        }
        let style = &self.style;
        let host = host.map(|host| format!("{}  ", plain(host))).unwrap_or_default();
        let start = style.time(entry.at.time, "%H:%M:%S  ") + &host;
        let message = plain(&entry.message);
        match &entry.event {
            Event::IncidentOpened(verdict) | Event::IncidentUpdated(verdict) => self
                .incident(entry, verdict, muted_until)
                .map(|text| start + &text)
                .unwrap_or_default(),
            Event::IncidentResolved(end) => {
                self.shown.remove(entry.incident.as_deref().unwrap_or_default());
                let is_merged = end.resolution == Resolution::Merged;
                let label = if is_merged {
                    "MERGED  ".into()
                } else {
                    style.paint(Severity::Info, "RESOLVED")
                };
                format!("{start}{label}  {message}\n")
            }
            Event::AgentAddresses(_) if !self.verbose => String::new(),
            _ if muted_until.is_some() && !self.verbose => String::new(),
            _ if entry.incident.is_some() && !self.verbose => String::new(),
            _ if entry.severity == Severity::Info => format!("{start}{message}\n"),
            _ => format!("{start}{}  {message}\n", style.label(entry.severity)),
        }
    }

    /// An incident is shown in full when it opens, and when its cause or confidence changes.
    fn incident(
        &mut self,
        entry: &Entry,
        verdict: &Verdict,
        muted_until: Option<Time>,
    ) -> Option<String> {
        let Self { style, shown, .. } = self;
        let id = entry.incident.clone().unwrap_or_default();
        let (cause, message) = (verdict.cause, plain(&entry.message));
        if let Some(until) = muted_until {
            let until = style.time(until, "%F %T");
            let is_known = matches!(shown.insert(id, None), Some(None));
            return (!is_known).then(|| format!("MUTED     {cause}, until {until}: {message}\n"));
        }
        if let Some(Some(old)) = shown.get_mut(&id)
            && (old.verdict.cause, old.verdict.confidence) == (cause, verdict.confidence)
        {
            let is_new = (old.severity, &old.message) != (entry.severity, &entry.message);
            (old.severity, old.message) = (entry.severity, entry.message.clone());
            let label = style.paint(entry.severity, "UPDATE  ");
            return is_new.then(|| format!("{label}  {cause} ({}): {message}\n", entry.severity));
        }
        let before = shown.get(&id).and_then(|old| Some(&old.as_ref()?.verdict));
        let mut evidence = verdict.evidence.clone();
        evidence.retain(|seen| before.is_none_or(|old| !old.evidence.contains(seen)));
        let advise = before.is_none_or(|old| old.cause != cause);
        let heading = style.heading(entry.severity, verdict, &entry.subject);
        let again = if before.is_some() { "  [new verdict]" } else { "" };
        let (severity, message) = (entry.severity, entry.message.clone());
        shown.insert(id, Some(Shown { verdict: verdict.clone(), severity, message }));
        Some(format!(
            "{heading}{again}\n{}",
            style.body(&entry.message, verdict, &evidence, advise)
        ))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Observation;
    use crate::sink::output::samples::entry;

    #[test]
    fn a_source_that_works_is_mentioned_only_after_it_did_not() {
        let mut text = StreamText::new(Style::bare(), false);
        let shown = [Coverage::Attached, Coverage::Failed, Coverage::Attached].map(|coverage| {
            let event = Event::AgentCoverage(CoverageReport::of("kmsg", coverage, None));
            let seen = Observation { at: Default::default(), subject: Subject::default(), event };
            text.format(None, &crate::diagnose::describe(seen), None)
        });
        assert_eq!(
            shown,
            ["", "00:00:00  WARNING   kmsg has failed\n", "00:00:00  kmsg is attached\n"]
        );
    }

    #[test]
    fn an_update_is_one_line_unless_the_verdict_changed_and_a_merge_is_not_a_resolution() {
        let mut text = StreamText::new(Style::bare(), false);
        let mut show = |kind, fields| text.format(None, &entry(kind, fields), None);
        let evidence = json!([{"type": "cm.event", "message": "rejected"}]);
        assert_eq!(show("incident.opened", json!({})).lines().count(), 2);
        assert_eq!(
            show("incident.updated", json!({"evidence": evidence, "message": "more"})),
            "03:04:05  UPDATE    peer-unreachable (critical): more\n"
        );
        assert_eq!(show("incident.updated", json!({"message": "more"})), "");
        assert_eq!(
            show("incident.updated", json!({"evidence": evidence, "cause": "no-listener"})),
            "03:04:05  CRITICAL  no-listener (likely)  [new verdict]\n  something\n    rejected\n"
        );
        assert_eq!(
            show("incident.resolved", json!({"resolution": "merged"})),
            "03:04:05  MERGED    something\n"
        );
    }

    #[test]
    fn a_muted_incident_is_one_line_and_is_shown_in_full_when_the_mute_ends() {
        let mut text = StreamText::new(Style::bare(), false);
        let mut show = |kind, until| text.format(None, &entry(kind, json!({})), until);
        let until = Some(Time::default());
        assert_eq!(
            show("incident.opened", until),
            "03:04:05  MUTED     peer-unreachable, until 1970-01-01 00:00:00: something\n"
        );
        assert_eq!(show("incident.updated", until), "");
        assert!(show("incident.updated", None).contains("CRITICAL  peer-unreachable (likely)\n"));
    }

    #[test]
    fn outside_text_cannot_control_a_terminal() {
        assert_eq!(plain("a\x1b[2Jb\nc\u{202e}é"), "a\\u{1b}[2Jb\\nc\\u{202e}é");
    }
}

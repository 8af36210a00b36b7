//! `explain`'s view of the diagnosis: it feeds in a log's messages, and lists the codes that they state.

use super::signal::Signal;
use super::state::Focus;
use super::{Diagnosis, rules};
use crate::model::fact::{Code, Fact, LogMessage, Mention, Statement};
use crate::model::{Cause, Finding, Subject};

const MOST_FACTS: usize = 256;

pub struct LogDiagnosis {
    diagnosis: Diagnosis,
    facts: Vec<Fact>,
    truncated: bool,
}

pub struct Explanation {
    /// The root cause first.
    pub findings: Vec<Finding>,
    /// In the order in which they first came.
    pub facts: Vec<Fact>,
    /// There were more kinds of fact than are listed.
    pub truncated: bool,
}

impl Default for LogDiagnosis {
    fn default() -> Self {
        Self { diagnosis: Diagnosis::new("explain"), facts: Vec::new(), truncated: false }
    }
}

impl LogDiagnosis {
    /// What codes mean together, as if one line stated them.
    pub fn look_up(values: &[Code], subject: Subject) -> Explanation {
        let mention = |&value| Mention { line: 0, span: 0..0, sign: Statement::States(value) };
        let mut diagnosis = Self::default();
        let mentions = values.iter().map(mention).collect();
        diagnosis.observe(&LogMessage { subject, mentions, ..LogMessage::default() });
        diagnosis.finish()
    }

    /// The messages that follow are of another file. The only file needs no name.
    pub fn begin(&mut self, name: Option<String>) {
        self.diagnosis.state.log.begin_file(name);
    }

    pub fn observe(&mut self, message: &LogMessage) {
        // A message often says one thing twice, by number and by name.
        let mut mentions: Vec<&Mention> = Vec::new();
        for mention in &message.mentions {
            if mentions.iter().all(|earlier| earlier.sign != mention.sign) {
                mentions.push(mention);
                self.count(message, mention);
            }
        }
        self.diagnosis.state.log.add(message, &rules::logged::meanings(message, &mentions));
    }

    fn count(&mut self, message: &LogMessage, mention: &Mention) {
        let line = Some(mention.line).filter(|&line| line > 0);
        let Some(value) = mention.sign.value().filter(|it| !it.is_success() || line.is_none())
        else {
            return;
        };
        // Values with names are few, so only those without are bounded.
        let has_room = self.facts.len() < MOST_FACTS || value.parts().2.is_some();
        if let Some(fact) = self.facts.iter_mut().find(|fact| fact.value == value) {
            fact.count += 1;
        } else if has_room {
            let file = self.diagnosis.state.log.file.as_deref().map(str::to_owned);
            let meaning = value.meaning(message.subject.driver_name().or(message.context.driver));
            self.facts.push(Fact { value, meaning, file, line, count: 1 });
        } else {
            self.truncated = true;
        }
    }

    pub fn finish(mut self) -> Explanation {
        let mut findings = self.diagnosis.conclude();
        // An incident gathers its subject from all its signals, and a log's may be of several hosts.
        for (finding, incident) in findings.iter_mut().zip(self.diagnosis.incidents.ranked()) {
            let runs: Vec<_> = incident.parts.iter().filter_map(Signal::log_run).collect();
            if let Some(root) = incident.lead.log_run() {
                finding.subject = Focus::of(root, &runs).subject;
            }
        }
        if findings.iter().any(|finding| finding.verdict.cause != Cause::Harmless) {
            findings.retain(|finding| finding.verdict.cause != Cause::Harmless);
        }
        Explanation { findings, facts: self.facts, truncated: self.truncated }
    }
}

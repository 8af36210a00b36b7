//! Finds what a message states and shows: by its format, and by the standard names in it.

use super::join::JoinedLines;
use super::kernel::Faults;
use super::mentions::{MOST_MENTIONS, Mentions};
use crate::knowledge::log_formats::pattern::{self, Match};
use crate::knowledge::log_formats::{RowKind, Section};
use crate::knowledge::{log_context, log_words as words};
use crate::model::fact::{Code, LogMessage, Statement};
use crate::model::*;

#[derive(Default)]
pub struct Recogniser {
    /// The sections that a heading opened, each with how many more lines it may have.
    sections: Vec<(Section, u64)>,
    /// The device and port that the open listing is about.
    listed: Subject,
    listed_port: Option<u32>,
    faults: Faults,
}

impl Recogniser {
    /// Whether the next line matters even if it has no keyword.
    pub fn needs_next_line(&self) -> bool {
        self.faults.is_in_stack() || self.sections.iter().any(|&(_, left)| left > 0)
    }

    pub fn read(&mut self, message: JoinedLines) -> Option<LogMessage> {
        self.sections.retain(|&(_, left)| left > 0);
        for (_, left) in &mut self.sections {
            *left = left.saturating_sub(message.line_count() as u64);
        }
        let mut mentions = Mentions::new(&message);
        let (mut calls, mut steps) = (Vec::new(), Vec::new());
        for pattern in pattern::candidates(&message.lower) {
            if pattern.format.under.is_some_and(|section| !self.is_in(section)) {
                continue;
            }
            for found in pattern.find(&message.lower).take(MOST_MENTIONS) {
                let needs_rdma_word = pattern.format.needs_rdma_word;
                if needs_rdma_word && !words::surely_speaks_of_rdma(message.around(found.span.end))
                {
                    continue;
                }
                match pattern.format.kind {
                    RowKind::States(Statement::Failed(call)) if needs_rdma_word => {
                        steps.push((found.span.clone(), call))
                    }
                    RowKind::Opens(section) => self.open(section, &found, &message),
                    RowKind::Function(call) => calls.push((found.span.clone(), call)),
                    RowKind::States(Statement::Failed(call)) => {
                        mentions.add_failure(found.span.clone(), call)
                    }
                    RowKind::States(sign) => mentions.add(found.span.clone(), sign),
                    RowKind::Codes => {}
                }
                mentions.fill(&found);
            }
        }
        let fault = self.faults.see(&message.text, &message.lower);
        if let Some(fault) = &fault {
            mentions.add(0..message.text.len(), Statement::Shows(fault.meaning));
        }
        for (span, code) in std::mem::take(&mut mentions.named) {
            mentions.add(span, Statement::States(code));
        }
        for (span, call) in calls {
            if mentions.has_failed(&span) {
                mentions.add_failure(span, call);
            }
        }
        // Plain words say less than a function's name or a known format.
        if mentions.failures().next().is_none() {
            steps.into_iter().for_each(|(span, call)| mentions.add_failure(span, call));
        }
        let Mentions { mentions, mut subject, .. } = mentions.finish()?;
        let (named, mut context) = log_context::of_message(&message.text, &message.lower);
        subject.fill_from(&named);
        // A job's lines may be gathered on one host, so the program's own word for its host comes first.
        context.host = context.host.or(message.envelope.host);
        let is_of_a_port =
            |sign| matches!(sign, Statement::States(Code::Port(_)) | Statement::EthernetPort);
        let lists_port = mentions.iter().any(|it| is_of_a_port(it.sign));
        if lists_port && self.is_in(Section::Ports) {
            subject.fill_from(&self.listed);
            subject.device.iter_mut().for_each(|it| it.port = it.port.or(self.listed_port));
        }
        let text = match fault.and_then(|fault| fault.heading) {
            Some(heading) if heading != message.text => {
                format!("{}, after {heading}", message.text)
            }
            _ => message.text,
        };
        Some(LogMessage { text, clock: message.envelope.clock, subject, context, mentions })
    }

    fn is_in(&self, section: Section) -> bool {
        self.sections.iter().any(|&(open, _)| open == section)
    }

    fn open(&mut self, section: Section, found: &Match, message: &JoinedLines) {
        if section == Section::Ports {
            if let Some(name) = found.slot("device", &message.text) {
                self.listed.device = Some(words::device_named(name, None));
            } else if !self.is_in(section) {
                self.listed.device = None;
            }
            self.listed_port = found.slot("port", &message.text).and_then(|port| port.parse().ok());
        }
        self.sections.retain(|&(open, _)| open != section);
        self.sections.push((section, section.lines()));
    }
}

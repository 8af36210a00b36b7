//! Finds what a message states and shows: by its format, and by the standard names in it.

use super::formats::{Says, Section};
use super::kernel::Faults;
use super::message::Message;
use super::names;
use super::notes::{MOST_MENTIONS, Notes};
use super::pattern::{self, Found};
use crate::knowledge::log_words as words;
use crate::model::fact::{Clue, Sign, Value};
use crate::model::*;

#[derive(Default)]
pub struct Recogniser {
    /// The sections that a heading opened, each with its last line.
    sections: Vec<(Section, u64)>,
    /// The device and port that the open listing is about.
    listed: Subject,
    listed_port: Option<u32>,
    faults: Faults,
}

impl Recogniser {
    /// Whether this line matters even if it has no keyword.
    pub fn awaits(&self, line: u64) -> bool {
        self.faults.is_in_stack() || self.sections.iter().any(|&(_, last)| line <= last)
    }

    pub fn read(&mut self, message: Message) -> Option<Clue> {
        let line = message.line_at(0);
        self.sections.retain(|&(_, last)| line <= last);
        let mut notes =
            Notes { message: &message, mentions: Vec::new(), subject: Subject::default() };
        let (mut calls, mut steps) = (Vec::new(), Vec::new());
        for pattern in pattern::cued(&message.lower) {
            if pattern.format.under.is_some_and(|section| !self.is_in(section)) {
                continue;
            }
            for found in pattern.find(&message.lower).take(MOST_MENTIONS) {
                let is_common = pattern.format.is_common;
                if is_common && !words::surely_speaks_of_rdma(message.around(found.span.end)) {
                    continue;
                }
                match pattern.format.says {
                    Says::Sign(Sign::Failed(call)) if is_common => {
                        steps.push((found.span.clone(), call))
                    }
                    Says::Opens(section) => self.open(section, &found, &message),
                    Says::Names(call) => calls.push((found.span.clone(), call)),
                    Says::Sign(Sign::Failed(call)) => notes.add_failure(found.span.clone(), call),
                    Says::Sign(sign) => notes.add(found.span.clone(), sign),
                    Says::Values => {}
                }
                notes.fill(&found);
            }
        }
        let fault = self.faults.see(&message.text, &message.lower);
        if let Some(fault) = &fault {
            notes.add(0..message.text.len(), Sign::Shows(fault.claim));
        }
        names::named(&message).for_each(|(span, value)| notes.add(span, Sign::States(value)));
        for (span, call) in calls {
            if notes.has_failed(&span) {
                notes.add_failure(span, call);
            }
        }
        // Plain words say less than a function's name or a known format.
        if notes.failures().next().is_none() {
            steps.into_iter().for_each(|(span, call)| notes.add_failure(span, call));
        }
        let Notes { mentions, mut subject, .. } = notes.finish()?;
        subject.fill_from(&words::subject(&message.text));
        let is_of_a_port = |sign| matches!(sign, Sign::States(Value::Port(_)) | Sign::EthernetPort);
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
        Some(Clue { text, clock: message.clock, subject, mentions })
    }

    fn is_in(&self, section: Section) -> bool {
        self.sections.iter().any(|&(open, _)| open == section)
    }

    fn open(&mut self, section: Section, found: &Found, message: &Message) {
        if section == Section::Ports {
            if let Some(name) = found.slot("device", &message.text) {
                self.listed.device = Some(words::device_named(name, None));
            } else if !self.is_in(section) {
                self.listed.device = None;
            }
            self.listed_port = found.slot("port", &message.text).and_then(|port| port.parse().ok());
        }
        self.sections.retain(|&(open, _)| open != section);
        self.sections.push((section, message.line_at(found.span.end) + section.lines()));
    }
}

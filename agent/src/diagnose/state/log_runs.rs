//! A log in constant memory: runs of lines that are close together and show the same.

mod focus;
mod position;
mod run;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

pub use self::focus::Focus;
use self::position::Position;
pub use self::run::{LogRun, Quote};
use crate::model::fact::{
    Code, Context, LineMeaning, LinkLayer, LogMessage, Mention, Software, Statement,
};
use crate::model::{AsyncEvent, Cause, Device, Name, Peer, PortState, Subject};

/// Past this many, a line joins the last run of its kind, however far away that is.
const MOST_RUNS: usize = 1024;
/// Of all runs together.
const MOST_REPORTS: usize = 16_384;
/// Of each kind: hosts' addresses, controllers and listed devices.
const MOST_NAMES: usize = 16_384;
const MOST_DEVICES: usize = 256;
/// A heading is taken for that of the lines within this many after it.
const HEADING_LINES: u64 = 60;

#[derive(Default)]
pub struct LogRuns {
    /// In the order of their first lines.
    pub runs: Vec<LogRun>,
    /// The software that the log shows to run over RDMA.
    pub rdma_users: Vec<Software>,
    pub link_layers: BTreeSet<LinkLayer>,
    /// Whose each address is.
    pub hosts: BTreeMap<IpAddr, Name>,
    /// The devices of a listing in its order, each with whether a port of it is active.
    pub devices: Vec<(Device, bool)>,
    /// A listing shows a port that has a link.
    pub some_port_is_up: bool,
    /// The only file needs no name.
    pub file: Option<Arc<str>>,
    files: usize,
    reports: usize,
    /// The target of each NVMe controller.
    targets: BTreeMap<Name, Peer>,
    heading: Option<(u64, Subject, Context)>,
}

impl LogRuns {
    /// The lines that follow are of another file.
    pub fn begin_file(&mut self, name: Option<String>) {
        (self.files, self.file, self.heading) = (self.files + 1, name.map(Arc::from), None);
    }

    /// Takes in a message: each of its mentions once, with what that one shows.
    pub fn add(&mut self, message: &LogMessage, mentions: &[(&Mention, Option<LineMeaning>)]) {
        self.learn_names(message);
        let mut joined = Vec::new();
        for &(mention, meaning) in mentions {
            let position = Position { file: self.files, line: mention.line, clock: message.clock };
            self.note(message, mention.sign, position);
            let Some(meaning) = meaning else { continue };
            let message = &self.completed(message, mention.line);
            let index = self.run_for(meaning, message, mention, position);
            let run = &mut self.runs[index];
            run.note_counter(mention.sign);
            if !joined.contains(&index) {
                let start = Position { line: message.mentions[0].line, ..position };
                run.add(message, mention, start, joined.is_empty());
                if self.reports < MOST_REPORTS {
                    self.reports += usize::from(run.add_report(message, mention, start));
                }
                joined.push(index);
            }
        }
    }

    fn learn_names(&mut self, LogMessage { subject, context, .. }: &LogMessage) {
        self.link_layers.extend(context.link_layer);
        if self.hosts.len() < MOST_NAMES {
            self.hosts.extend(context.own_addr.zip(context.host.clone()));
        }
        if self.targets.len() < MOST_NAMES {
            self.targets.extend(context.controller.clone().zip(subject.peer));
        }
    }

    /// The message, with what earlier lines tell of whose it is.
    fn completed(&self, message: &LogMessage, line: u64) -> LogMessage {
        let mut message = message.clone();
        let LogMessage { subject, context, .. } = &mut message;
        let target = context.controller.as_ref().and_then(|name| self.targets.get(name));
        subject.peer = subject.peer.or(target.copied());
        if let Some((start, heading_subject, heading)) = &self.heading {
            let is_under = match context.software {
                Some(software) => heading.software == Some(software),
                None => line.saturating_sub(*start) <= HEADING_LINES,
            };
            if is_under && !context.is_of_another_host(heading) {
                subject.fill_from(heading_subject);
                context.fill_from(heading);
            }
        }
        message
    }

    /// Takes in what a mention says other than a fault.
    fn note(&mut self, message: &LogMessage, statement: Statement, position: Position) {
        match statement {
            Statement::Uses(software) if !self.rdma_users.contains(&software) => {
                self.rdma_users.push(software)
            }
            Statement::Heading => {
                self.heading =
                    Some((position.line, message.subject.clone(), message.context.clone()))
            }
            Statement::ListsDevice if self.devices.len() < MOST_DEVICES => {
                self.devices.extend(message.subject.device.clone().map(|device| (device, false)))
            }
            Statement::Over(cause) => self.end(cause, message, position),
            Statement::States(Code::Async(AsyncEvent::PORT_ACTIVE)) => {
                self.end(Cause::PortDown, message, position)
            }
            Statement::States(Code::Port(state)) => {
                self.some_port_is_up |= state.0 > PortState::DOWN.0;
                if let Some((_, is_active)) = self.devices.last_mut() {
                    *is_active |= state == PortState::ACTIVE;
                }
            }
            // A listing gives the link layer after the state.
            Statement::EthernetPort => {
                if let Some(run) = self.runs.last_mut().filter(|run| run.lists_a_port()) {
                    run.is_ethernet |= run.subject.device == message.subject.device;
                }
            }
            _ => {}
        }
    }

    fn end(&mut self, cause: Cause, message: &LogMessage, position: Position) {
        let is_ended = |run: &&mut LogRun| {
            let peers = run.subject.addr().zip(message.subject.addr());
            // An archive may hold a log's rotations in any order.
            let is_later = run.last.file == position.file || !position.is_before(run.last);
            run.cause() == cause
                && run.is_of_same_link(message)
                && peers.is_none_or(|(own, other)| own == other)
                && is_later
        };
        if let Some(run) = self.runs.iter_mut().rev().find(is_ended) {
            run.recoveries += u64::from(run.ended.is_none());
            run.ended.get_or_insert((self.file.clone(), position));
        }
    }

    fn run_for(
        &mut self,
        meaning: LineMeaning,
        message: &LogMessage,
        mention: &Mention,
        position: Position,
    ) -> usize {
        let is_full = self.runs.len() >= MOST_RUNS;
        let is_alike = |run: &LogRun| {
            run.meaning == meaning
                && is_same_kind(run.statement, mention.sign)
                && (is_full || run.is_of_same_link(message))
        };
        let continues = |&index: &usize| {
            let last = self.runs[index].last;
            is_full || (last.file == position.file && last.is_near(position))
        };
        self.runs.iter().rposition(is_alike).filter(continues).unwrap_or_else(|| {
            self.runs.push(LogRun::new(meaning, message, mention, self.file.clone(), position));
            self.runs.len() - 1
        })
    }
}

fn is_same_kind(a: Statement, b: Statement) -> bool {
    match (a, b) {
        (Statement::States(a), Statement::States(b)) => {
            std::mem::discriminant(&a) == std::mem::discriminant(&b)
        }
        (Statement::Counts(..), Statement::Counts(..)) => true,
        _ => a == b,
    }
}

//! A log in constant memory: runs of lines that are close together and show the same.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use crate::model::fact::{Clock, Code, LineMeaning, LogMessage, Mention, Software, Statement};
use crate::model::{AsyncEvent, Cause, Peer, PortState, Subject, WcStatus};

/// Lines belong together within this time, or within this many lines if they bear no time.
const NEAR_SECONDS: u64 = 600;
const NEAR_LINES: u64 = 2000;
/// One host's lines are pasted within this many of another's.
const PASTED_LINES: u64 = 20;
/// Past this many, a line joins the last run of its kind, however far away that is.
const MOST_RUNS: usize = 1024;
const MOST_QUOTES: usize = 4;
const MOST_PEERS: usize = 100;

/// Where a line is.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub file: usize,
    /// From 1; 0 for a code that was looked up.
    pub line: u64,
    pub clock: Option<Clock>,
}

impl Position {
    pub fn order(self) -> (usize, u64) {
        (self.file, self.line)
    }

    fn is_near(self, other: Self) -> bool {
        let seconds = self.clock.zip(other.clock).and_then(|(own, other)| own.apart(other));
        seconds.map_or(self.line.abs_diff(other.line) <= NEAR_LINES, |apart| apart <= NEAR_SECONDS)
    }

    /// Whether the time since boot steps back soon after, as it may where another host's lines begin.
    fn is_pasted_before(self, next: Self) -> bool {
        matches!((self.clock, next.clock), (Some(Clock::Running(own)), Some(Clock::Running(other))) if other < own)
            && self.line.abs_diff(next.line) <= PASTED_LINES
    }
}

/// A line, which stands for all that differ from it only in their times, addresses and the like.
#[derive(Clone, Debug)]
pub struct Quote {
    pub position: Position,
    pub text: String,
    pub status: Option<WcStatus>,
    pub shape: u64,
    pub count: u64,
}

/// Lines of one file, close together, that show the same.
#[derive(Clone, Debug)]
pub struct LogRun {
    pub meaning: LineMeaning,
    /// What the first line stated, and the error number, reason or vendor code beside it.
    pub sign: Statement,
    pub detail: Option<Code>,
    pub subject: Subject,
    /// The only file needs no name.
    pub file: Option<Arc<str>>,
    pub first: Position,
    pub last: Position,
    pub quotes: Vec<Quote>,
    /// Some line is like none of the quotes.
    pub truncated: bool,
    pub messages: u64,
    pub flushes: u64,
    pub peers: BTreeSet<Peer>,
    /// Where it ended, unless it began again.
    pub ended: Option<(Option<Arc<str>>, Position)>,
    pub recoveries: u64,
    /// It lists a port, and that is an Ethernet port.
    pub is_ethernet: bool,
}

#[derive(Default)]
pub struct LogRuns {
    /// In the order of their first lines.
    pub runs: Vec<LogRun>,
    /// The software that the log shows to run over RDMA.
    pub consumers: Vec<Software>,
    /// A listing shows a port that has a link.
    pub some_port_is_up: bool,
    files: usize,
    pub file: Option<Arc<str>>,
}

impl LogRuns {
    /// The lines that follow are of another file.
    pub fn begin_file(&mut self, name: Option<String>) {
        (self.files, self.file) = (self.files + 1, name.map(Arc::from));
    }

    /// Takes in a message: each of its mentions once, with what that one shows.
    pub fn add<'a>(
        &mut self,
        message: &LogMessage,
        mentions: impl Iterator<Item = (&'a Mention, Option<LineMeaning>)>,
    ) {
        let mut joined = Vec::new();
        for (mention, meaning) in mentions {
            let position = Position { file: self.files, line: mention.line, clock: message.clock };
            self.note(message, mention.sign, position);
            let Some(meaning) = meaning else { continue };
            let index = self.run_for(meaning, message, mention, position);
            if !joined.contains(&index) {
                let start = Position { line: message.mentions[0].line, ..position };
                self.runs[index].add(message, mention, start, joined.is_empty());
                joined.push(index);
            }
        }
    }

    /// Takes in what a mention says other than a fault.
    fn note(&mut self, message: &LogMessage, sign: Statement, position: Position) {
        match sign {
            Statement::Uses(consumer) if !self.consumers.contains(&consumer) => {
                self.consumers.push(consumer)
            }
            Statement::Over(cause) => self.end(cause, message, position),
            Statement::States(Code::Async(AsyncEvent::PORT_ACTIVE)) => {
                self.end(Cause::PortDown, message, position)
            }
            Statement::States(Code::Port(state)) => {
                self.some_port_is_up |= state.0 > PortState::DOWN.0
            }
            // A listing gives the link layer after the state.
            Statement::EthernetPort => {
                let is_listed = |run: &&mut LogRun| {
                    run.lists_a_port() && run.subject.device == message.subject.device
                };
                self.runs
                    .last_mut()
                    .filter(is_listed)
                    .into_iter()
                    .for_each(|run| run.is_ethernet = true);
            }
            _ => {}
        }
    }

    fn end(&mut self, cause: Cause, message: &LogMessage, position: Position) {
        let is_ended = |run: &&mut LogRun| {
            let is_same_peer = run
                .subject
                .addr()
                .zip(message.subject.addr())
                .is_none_or(|(own, other)| own == other);
            run.meaning.reading.cause == cause && run.is_of_same_link(message) && is_same_peer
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
                && is_same_kind(run.sign, mention.sign)
                && (is_full || run.is_of_same_link(message))
        };
        let continues = |&index: &usize| {
            let last = self.runs[index].last;
            is_full || (last.file == position.file && last.is_near(position))
        };
        self.runs.iter().rposition(is_alike).filter(continues).unwrap_or_else(|| {
            self.runs.push(LogRun {
                meaning,
                sign: mention.sign,
                detail: detail(message, mention),
                subject: Subject::default(),
                file: self.file.clone(),
                first: position,
                last: position,
                quotes: Vec::new(),
                truncated: false,
                messages: 0,
                flushes: 0,
                peers: BTreeSet::new(),
                ended: None,
                recoveries: 0,
                is_ethernet: false,
            });
            self.runs.len() - 1
        })
    }
}

impl LogRun {
    /// Adds a message, which no other run may count if this one `counts` it.
    fn add(&mut self, message: &LogMessage, mention: &Mention, position: Position, counts: bool) {
        let status = match mention.sign {
            Statement::States(Code::Status(status)) => Some(status),
            _ => None,
        };
        (self.last, self.ended) = (position, None);
        self.messages += u64::from(counts);
        self.flushes += u64::from(status == Some(WcStatus::WR_FLUSH_ERR));
        self.subject.fill_from(&message.subject);
        self.peers
            .extend(message.subject.peer.map(Peer::host).filter(|_| self.peers.len() < MOST_PEERS));
        let shape = shape(message);
        if let Some(quote) = self.quotes.iter_mut().find(|quote| quote.shape == shape) {
            quote.count += 1;
        } else if self.quotes.len() < MOST_QUOTES {
            self.quotes.push(Quote {
                position,
                text: message.quote(mention),
                status,
                shape,
                count: 1,
            });
        } else {
            self.truncated = true;
        }
    }

    /// Whether it comes from a listing of ports, and not from an event.
    pub fn lists_a_port(&self) -> bool {
        matches!(self.sign, Statement::States(Code::Port(_)))
    }

    /// Whether it names as many peers as are kept.
    pub fn has_more_peers(&self) -> bool {
        self.peers.len() >= MOST_PEERS
    }

    /// Files that are given together are taken to tell of one time, whatever their hosts' clocks say.
    pub fn is_near(&self, other: &Self) -> bool {
        let (early, late) =
            if self.first.line <= other.first.line { (self, other) } else { (other, self) };
        self.first.file != other.first.file
            || late.first.line <= early.last.line
            || early.last.is_near(late.first)
            || early.last.is_pasted_before(late.first)
    }

    pub fn ended_before(&self, other: &Self) -> bool {
        self.ended.as_ref().is_some_and(|(_, end)| end.order() < other.first.order())
    }

    /// Each link goes down and up by itself; other causes are not told apart by device.
    fn is_of_same_link(&self, message: &LogMessage) -> bool {
        let devices = self.subject.device.as_ref().zip(message.subject.device.as_ref());
        (self.meaning.reading.cause != Cause::PortDown && !self.lists_a_port())
            || devices.is_none_or(|(own, other)| own.name == other.name && own.port == other.port)
    }
}

fn is_same_kind(a: Statement, b: Statement) -> bool {
    match (a, b) {
        (Statement::States(a), Statement::States(b)) => {
            std::mem::discriminant(&a) == std::mem::discriminant(&b)
        }
        _ => a == b,
    }
}

/// The value that goes with a mention's own.
fn detail(message: &LogMessage, mention: &Mention) -> Option<Code> {
    message.values_near(mention).find(|value| match mention.sign {
        Statement::States(Code::Status(_)) => matches!(value, Code::Vendor(1..)),
        Statement::States(Code::Cm(_)) => matches!(value, Code::Reject(_) | Code::Errno(_)),
        Statement::Failed(_) => matches!(value, Code::Errno(_)),
        _ => false,
    })
}

/// A hash of the codes that a message states, and of its words that have no digit.
fn shape(message: &LogMessage) -> u64 {
    let mut hasher = DefaultHasher::new();
    for value in message.mentions.iter().filter_map(|mention| mention.sign.value()) {
        hasher.write_u32(value.parts().1);
    }
    let words = message.text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    words.filter(|word| !word.iter().any(u8::is_ascii_digit)).for_each(|word| hasher.write(word));
    hasher.finish()
}

//! Lines of one file, close together, that show the same.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use super::position::{NEAR_SECONDS, Position};
use crate::knowledge::log_rotation::Rotated;
use crate::model::fact::{Code, Context, LineMeaning, LogMessage, Mention, Statement};
use crate::model::{Cause, Name, Peer, Subject, WcStatus};

const MOST_QUOTES: usize = 4;
/// Two logs may give one moment in zones that are this many seconds apart.
const ZONES_APART: i64 = 14 * 3600;

/// A line, which stands for all that differ from it only in their times, addresses and the like.
#[derive(Clone, Debug)]
pub struct Quote {
    pub position: Position,
    pub text: String,
    pub status: Option<WcStatus>,
    pub shape: u64,
    pub count: u64,
}

/// A rank or process, or else a host, or else a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reporter {
    pub host: Option<Name>,
    process: Option<u32>,
    file: Option<usize>,
}

/// The first line in which one reporter names one peer, or none.
#[derive(Clone, Debug)]
pub struct Report {
    pub subject: Subject,
    pub context: Context,
    pub quote: Quote,
}

#[derive(Clone, Debug)]
pub struct LogRun {
    pub meaning: LineMeaning,
    /// What the first line stated, and the error number, reason or vendor code beside it.
    pub statement: Statement,
    pub detail: Option<Code>,
    /// From the lines of the first host.
    pub subject: Subject,
    pub context: Context,
    /// The only file needs no name.
    pub file: Option<Arc<str>>,
    pub first: Position,
    pub last: Position,
    pub quotes: Vec<Quote>,
    /// Some line is like none of the quotes.
    pub truncated: bool,
    pub messages: u64,
    pub flushes: u64,
    pub reports: BTreeMap<(Reporter, Option<Name>, Option<Peer>), Report>,
    /// The highest value of each counter.
    pub counters: BTreeMap<&'static str, u64>,
    /// Where it ended, unless it began again.
    pub ended: Option<(Option<Arc<str>>, Position)>,
    pub recoveries: u64,
    /// It lists a port, and that is an Ethernet port.
    pub is_ethernet: bool,
    /// How many seconds before the input's latest failure it ended, if that is too many to be part of it.
    pub age: Option<u64>,
}

impl LogRun {
    pub(super) fn new(
        meaning: LineMeaning,
        message: &LogMessage,
        mention: &Mention,
        file: Option<Arc<str>>,
        position: Position,
    ) -> Self {
        Self {
            meaning,
            statement: mention.sign,
            detail: detail(message, mention),
            subject: message.subject.clone(),
            context: message.context.clone(),
            file,
            first: position,
            last: position,
            quotes: Vec::new(),
            truncated: false,
            messages: 0,
            flushes: 0,
            reports: BTreeMap::new(),
            counters: BTreeMap::new(),
            ended: None,
            recoveries: 0,
            is_ethernet: false,
            age: None,
        }
    }

    /// Adds a message, which no other run may count if this one `counts` it.
    pub(super) fn add(
        &mut self,
        message: &LogMessage,
        mention: &Mention,
        position: Position,
        counts: bool,
    ) {
        let quote = quote(message, mention, position);
        (self.last, self.ended) = (position, None);
        self.messages += u64::from(counts);
        self.flushes += u64::from(quote.status == Some(WcStatus::WR_FLUSH_ERR));
        if !self.context.is_of_another_host(&message.context) {
            self.subject.fill_from(&message.subject);
            self.context.fill_from(&message.context);
        }
        if let Some(like) = self.quotes.iter_mut().find(|like| like.shape == quote.shape) {
            like.count += 1;
        } else if self.quotes.len() < MOST_QUOTES {
            self.quotes.push(quote);
        } else {
            self.truncated = true;
        }
    }

    /// Returns whether the report is new.
    pub(super) fn add_report(
        &mut self,
        message: &LogMessage,
        mention: &Mention,
        position: Position,
    ) -> bool {
        let LogMessage { subject, context, .. } = message;
        let process = context.pid.or(context.rank);
        let is_named = context.host.is_some() || process.is_some();
        let reporter = Reporter {
            host: context.host.clone(),
            process,
            file: (!is_named).then_some(position.file),
        };
        let before = self.reports.len();
        self.reports
            .entry((reporter, context.peer_host.clone(), subject.peer.map(Peer::host)))
            .or_insert_with(|| Report {
                subject: subject.clone(),
                context: context.clone(),
                quote: quote(message, mention, position),
            });
        self.reports.len() > before
    }

    pub(super) fn note_counter(&mut self, statement: Statement) {
        if let Statement::Counts(name, value) = statement {
            let highest = self.counters.entry(name).or_default();
            *highest = value.max(*highest);
        }
    }

    pub fn cause(&self) -> Cause {
        self.meaning.reading.cause
    }

    /// Whether it comes from a listing of ports, and not from an event.
    pub fn lists_a_port(&self) -> bool {
        matches!(self.statement, Statement::States(Code::Port(_)))
    }

    /// Files without dates are taken to tell of one time.
    pub fn is_near(&self, other: &Self) -> bool {
        let gaps = self.first.dated_since(other.last).zip(other.first.dated_since(self.last));
        if let Some((after, before)) = gaps {
            let [own, others] =
                [self, other].map(|run| run.file.as_deref().map(|it| Rotated::of(it).base));
            let has_one_zone = own == others && !self.context.is_of_another_host(&other.context);
            return after.max(before)
                <= if has_one_zone { NEAR_SECONDS as i64 } else { ZONES_APART };
        }
        let (early, late) =
            if self.first.line <= other.first.line { (self, other) } else { (other, self) };
        self.first.file != other.first.file
            || late.first.line <= early.last.line
            || early.last.is_near(late.first)
            || early.last.is_pasted_before(late.first)
    }

    /// How many seconds lie between its end and the start of `later`, if no zone can account for them.
    pub fn long_before(&self, later: &Self) -> Option<u64> {
        later
            .first
            .dated_since(self.last)
            .filter(|&seconds| seconds > ZONES_APART)
            .map(i64::unsigned_abs)
    }

    pub fn ended_before(&self, other: &Self) -> bool {
        self.ended.as_ref().is_some_and(|(_, end)| end.is_before(other.first))
    }

    /// Each link goes down and up by itself; other causes are not told apart by device.
    pub(super) fn is_of_same_link(&self, message: &LogMessage) -> bool {
        let devices = self.subject.device.as_ref().zip(message.subject.device.as_ref());
        (self.cause() != Cause::PortDown && !self.lists_a_port())
            || (devices.is_none_or(|(own, other)| own.name == other.name && own.port == other.port)
                && !self.context.is_of_another_host(&message.context))
    }
}

fn quote(message: &LogMessage, mention: &Mention, position: Position) -> Quote {
    let status = match mention.sign {
        Statement::States(Code::Status(status)) => Some(status),
        _ => None,
    };
    Quote { position, text: message.quote(mention), status, shape: shape(message), count: 1 }
}

/// The code that goes with a mention's own.
fn detail(message: &LogMessage, mention: &Mention) -> Option<Code> {
    message.values_near(mention).find(|code| match mention.sign {
        Statement::States(Code::Status(_)) => matches!(code, Code::Vendor(1..)),
        Statement::States(Code::Cm(_)) => matches!(code, Code::Reject(_) | Code::Errno(_)),
        Statement::Failed(_) => matches!(code, Code::Errno(_)),
        _ => false,
    })
}

/// A hash of the codes that a message states, and of its words that have no digit.
fn shape(message: &LogMessage) -> u64 {
    let mut hasher = DefaultHasher::new();
    for code in message.mentions.iter().filter_map(|mention| mention.sign.value()) {
        hasher.write_u32(code.parts().1);
    }
    let words = message.text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    words.filter(|word| !word.iter().any(u8::is_ascii_digit)).for_each(|word| hasher.write(word));
    hasher.finish()
}

//! Reads the numbers in a message, and decides which of them are RDMA's.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::join::JoinedLines;
use crate::knowledge::log_formats::pattern::{self, Match};
use crate::knowledge::log_formats::{code_names, counters};
use crate::knowledge::log_words as words;
use crate::knowledge::vendor_codes;
use crate::model::fact::{Call, Code, Mention, Significance, Statement};
use crate::model::*;

/// Of one message.
pub const MOST_MENTIONS: usize = 128;

/// What has been found in one message so far.
pub struct Mentions<'a> {
    pub message: &'a JoinedLines,
    pub mentions: Vec<Mention>,
    pub subject: Subject,
    /// The codes that the message names, less those whose words a pattern has read.
    pub named: Vec<(Range<usize>, Code)>,
}

impl<'a> Mentions<'a> {
    pub fn new(message: &'a JoinedLines) -> Self {
        let is_of_rdma = |offset| words::speaks_of_rdma(message.around(offset));
        let named = code_names::find(&message.text, &message.lower, is_of_rdma);
        Self { message, mentions: Vec::new(), subject: Subject::default(), named }
    }

    pub fn add(&mut self, span: Range<usize>, sign: Statement) {
        if self.mentions.len() < MOST_MENTIONS {
            self.mentions.push(Mention { line: self.message.line_at(span.start), span, sign });
        }
    }

    /// Notes a failed call. The first pattern to read its words decides which call it is.
    pub fn add_failure(&mut self, span: Range<usize>, call: Call) {
        let has_read = |it: &Mention| match it.sign {
            Statement::Failed(_) => true,
            Statement::Shows(meaning) => meaning.reading.cause == Cause::Harmless,
            _ => false,
        };
        if self
            .mentions
            .iter()
            .any(|it| has_read(it) && it.span.start < span.end && span.start < it.span.end)
        {
            return;
        }
        let in_kernel = || words::is_of_kernel_consumer(&self.message.lower);
        let call = match call {
            Call::CreateQueue if in_kernel() => Call::CreateKernelQueue,
            Call::Register if in_kernel() => Call::MapKernelMemory,
            call => call,
        };
        self.add(span, Statement::Failed(call));
    }

    /// The places of the failed calls.
    pub fn failures(&self) -> impl Iterator<Item = &Range<usize>> {
        self.mentions.iter().filter(|it| matches!(it.sign, Statement::Failed(_))).map(|it| &it.span)
    }

    /// Takes the values in a pattern's slots. The first pattern to read a number decides what it is.
    pub fn fill(&mut self, found: &Match) {
        let JoinedLines { text, lower, .. } = self.message;
        for (name, span) in &found.slots {
            if matches!(*name, "ignored" | "syndrome_name") {
                self.named.retain(|(own, _)| !span.contains(&own.start));
            }
            let taken =
                self.mentions.iter().any(|it| it.span.end == span.end && it.sign.value().is_some());
            let digits = lower.get(span.clone()).filter(|_| !taken);
            if let Some(value) = digits.and_then(|digits| self.value(name, digits)) {
                self.add(span.clone(), Statement::States(value));
            }
        }
        let counter = found.slot("counter", lower).and_then(counters::named);
        if let Some((name, value)) =
            counter.zip(found.slot("count", lower).and_then(|it| it.parse().ok()))
        {
            self.add(found.span.clone(), Statement::Counts(name, value));
        }
        let netdev = found.slot("netdev", text);
        if let Some(name) = found.slot("device", text).or(netdev) {
            let port = found.slot("port", text).and_then(|port| port.parse().ok());
            let device =
                Device { netdev: netdev.map(Into::into), ..words::device_named(name, port) };
            self.subject.fill_from(&Subject { device: Some(device), ..Subject::default() });
        }
    }

    fn value(&self, slot: &str, text: &str) -> Option<Code> {
        let hex = || u32::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let number = || {
            if text.starts_with("0x") { hex() } else { text.trim_start_matches('-').parse().ok() }
        };
        Some(match slot {
            "status" => Code::Status(WcStatus(number()?)),
            "status_hex" => Code::Status(WcStatus(hex()?)),
            "syndrome" => Code::Status(vendor_codes::status_of_syndrome(hex()?)?),
            "syndrome_name" => {
                Code::Status(vendor_codes::status_of_syndrome(code_names::status_called(text)?.0)?)
            }
            "vendor_hex" => Code::Vendor(hex()?),
            "vendor" => {
                Code::Vendor(self.vendor_code(number(), hex().filter(|_| text.len() <= 2))?)
            }
            "cm" => Code::Cm(CmEvent(number()?)),
            "async" => Code::Async(AsyncEvent(number()?)),
            // C functions return -1 whatever went wrong.
            "errno" | "reason" if text == "-1" => return None,
            "reason" if text.starts_with("0xffffff") => Code::Errno(Errno(hex()?.wrapping_neg())),
            "reason" if !text.starts_with('-') => Code::Reject(RejectReason(number()?)),
            "errno" | "reason" => Code::Errno(Errno(number()?)),
            "state" if text == "up" => Code::Port(PortState::ACTIVE),
            "state" => Code::Port(PortState::named(text).unwrap_or(PortState::INIT)),
            _ => return None,
        })
    }

    /// A code of unknown base is decimal, unless only its hex reading goes with the status beside it.
    fn vendor_code(&self, decimal: Option<u32>, hex: Option<u32>) -> Option<u32> {
        let fits = |code: &u32| {
            vendor_codes::usual_status(*code).map(Code::Status).is_some_and(|usual| {
                let stated = self.mentions.iter().filter_map(|it| it.sign.value());
                stated.chain(self.named.iter().map(|&(_, code)| code)).any(|it| it == usual)
            })
        };
        decimal.filter(fits).or(hex.filter(fits)).or(decimal).or(hex)
    }

    /// Whether the function named at `span` is said to have failed.
    pub fn has_failed(&self, span: &Range<usize>) -> bool {
        const BEFORE: &str = r"(?:fail\w*|error|unable|couldn't|could not|cannot|can't)(?:[ :]+(?:to|in|on|from|call|calling|at|during|\d+))*[ :'`]+\w*$|(?:check failed|assertion)[ :!(`']+(?:\w+ ==? )?\(*$";
        const AFTER: &str = r"^\w*(?: ?\(.{0,400}?\))?'?(?:[ :,]+[^ ]+){0,5}?[ :,]+(?:fail|err(?:or|no)?\b|timeout\b|timed out|returned (?:-?[1-9]|null|error))";
        static AROUND: LazyLock<Option<(Regex, Regex)>> =
            LazyLock::new(|| pattern::compile(BEFORE).ok().zip(pattern::compile(AFTER).ok()));
        let (before, after) = self.message.lower.as_bytes().split_at(span.end);
        let before = &before[span.start.saturating_sub(48)..span.start];
        // As `perror` writes it.
        let blamed = self.mentions.iter().any(|it| {
            matches!(it.sign, Statement::States(Code::Errno(_)))
                && (span.end..span.end + 12).contains(&it.span.start)
        });
        let in_stack = after.iter().take(24).take_while(|&&b| b != b' ').any(|&b| b == b'+');
        !in_stack
            && (blamed
                || AROUND
                    .as_ref()
                    .is_some_and(|(lead, tail)| lead.is_match(before) || tail.is_match(after)))
    }

    /// Adds the error numbers: those that are negative or called `errno`, and what a failed call returned.
    fn add_error_numbers(&mut self) {
        const RETURNED: &str = r"^.{0,40}?(?:failed(?: with|:)|\b(?:error|err|ret|rc|retval|returned)(?: code)?)[ :=(]+(\d{1,3})(?:$|[ ,;)]|\.(?: |$))";
        const NUMBERED: &str = r"(?:\b(?:err|error|errcode|code|ret|rc|status|failed|returned|with)[ :=]+|: |\(|\bfail\w*(?: [a-z_]+){1,5} )(-\d{1,3})(?:$|[ ,;)\]]|\.(?: |$))|\berrno[ :=(]+(-?\d{1,3})\b";
        static PATTERNS: LazyLock<Option<(Regex, Regex)>> =
            LazyLock::new(|| pattern::compile(NUMBERED).ok().zip(pattern::compile(RETURNED).ok()));
        let lower = self.message.lower.as_bytes();
        let Some((numbered, returned)) = &*PATTERNS else { return };
        let anywhere =
            numbered.captures_iter(lower).filter_map(|it| Some(it.get(1).or(it.get(2))?.range()));
        let results = self.failures().filter_map(|span| {
            let number = returned.captures(&lower[span.end..])?.get(1)?;
            Some(span.end + number.start()..span.end + number.end())
        });
        let slots =
            anywhere.chain(results).take(MOST_MENTIONS).map(|span| ("errno", span)).collect();
        self.fill(&Match { span: 0..0, slots });
    }

    /// Some drivers call the syndrome `status`, which shows when only that reading fits the vendor code.
    fn correct_syndromes(&mut self) {
        let usual = self.mentions.iter().find_map(|it| match it.sign {
            Statement::States(Code::Vendor(code)) => vendor_codes::usual_status(code),
            _ => None,
        });
        for mention in &mut self.mentions {
            if let (Statement::States(Code::Status(status)), Some(usual)) =
                (&mut mention.sign, usual)
                && vendor_codes::status_of_syndrome(status.0) == Some(usual)
            {
                *status = usual;
            }
        }
    }

    /// Drops the numbers that are not RDMA's, and puts the rest in order.
    pub fn finish(mut self) -> Option<Self> {
        let message = self.message;
        if self.mentions.is_empty()
            && !(message.lower.contains('-') || message.lower.contains("errno"))
        {
            return None;
        }
        self.add_error_numbers();
        self.mentions.retain(|it| {
            let before = message.lower.get(..it.span.start).unwrap_or_default();
            let is_try = match it.sign {
                Statement::Shows(meaning) => meaning.weight == Significance::LastResort,
                sign => matches!(sign, Statement::Failed(_) | Statement::States(Code::Errno(_))),
            };
            !(is_try && words::ends_in_debugging(before))
        });
        self.correct_syndromes();
        // A known line's own error number counts even if the line is the same over TCP.
        let holds_errno = |it: &Mention| {
            let is_within =
                |errno: &Mention| errno.sign.needs_context() && it.span.contains(&errno.span.start);
            matches!(it.sign, Statement::Shows(meaning) if meaning.only_if.is_some())
                && self.mentions.iter().any(is_within)
        };
        let anchors =
            self.mentions.iter().filter(|it| it.sign.is_rdma_failure() || holds_errno(it));
        let reach: Vec<_> =
            anchors.map(|it| it.span.start.saturating_sub(120)..it.span.end + 400).collect();
        let failed = !reach.is_empty();
        self.mentions.retain(|it| match it.sign {
            Statement::States(Code::Errno(Errno(0 | 134..))) => false,
            Statement::States(Code::Vendor(0)) => failed,
            _ if !it.sign.needs_context() => true,
            _ => {
                reach.iter().any(|reach| reach.contains(&it.span.start))
                    || words::speaks_of_rdma(message.around(it.span.start))
            }
        });
        self.mentions.sort_by_key(|it| it.span.start);
        (!self.mentions.is_empty()).then_some(self)
    }
}

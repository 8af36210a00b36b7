//! Finds the lines that are worth reading. The first block is read line by line, which spares a paste
//! the building of the keyword filter. After it, only lines near a keyword are.

use std::io::{self, Read};

use memchr::{memchr, memchr_iter, memrchr};

use super::envelope::{Envelope, Unwrapper};
use super::join::{JoinedLines, may_continue};
use super::recognise::Recogniser;
use super::{clean, decode, filter};
use crate::knowledge::log_words::speaks_of_rdma;
use crate::model::fact::LogMessage;

/// Small for the fuzzer, so that its short inputs reach the keyword filter.
pub const BLOCK: usize = if cfg!(fuzzing) { 256 } else { 256 * 1024 };
/// A longer line is read in pieces of this size.
const LONGEST_MESSAGE: usize = 8 * 1024;
/// How many lines before and after a keyword's may be parts of its message.
const CONTEXT: usize = 6;

/// What a whole log held.
#[derive(Default)]
pub(crate) struct Summary {
    pub lines: u64,
    /// Some line is not blank.
    pub has_text: bool,
    pub speaks_of_rdma: bool,
}

/// Gives the recognised messages of a text.
pub fn scan(mut input: impl Read, found: impl FnMut(LogMessage)) -> io::Result<Summary> {
    let reader = Reader {
        pending: None,
        recogniser: Recogniser::default(),
        summary: Summary::default(),
        found,
    };
    let mut scanner =
        Scanner { unwrapper: Unwrapper::default(), reader, line: 1, newline: b'\n', trailing: 0 };
    let (mut block, mut first, mut unended) = (Vec::with_capacity(BLOCK), true, false);
    loop {
        let room = BLOCK - block.len();
        let read = input.by_ref().take(room as u64).read_to_end(&mut block);
        if first {
            decode::refuse_binary(&block)?;
            if memchr(b'\n', &block).is_none() && block.contains(&b'\r') {
                scanner.newline = b'\r';
            }
        }
        let more = read.as_ref().is_ok_and(|&length| length == room);
        let whole =
            memrchr(scanner.newline, &block).filter(|_| more).map_or(block.len(), |end| end + 1);
        scanner.reader.summary.has_text |= !is_blank(&block);
        scanner.block(&block[..whole], first);
        unended = block.last().map_or(unended, |&last| last != scanner.newline);
        if !more {
            let Scanner { mut unwrapper, mut reader, line, .. } = scanner;
            unwrapper.finish(&mut |number, text, envelope| reader.line(number, text, envelope));
            reader.flush();
            return read
                .map(|_| Summary { lines: line - 1 + u64::from(unended), ..reader.summary });
        }
        block.drain(..whole);
        first = false;
    }
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == 0 || byte.is_ascii_whitespace())
}

struct Scanner<F> {
    unwrapper: Unwrapper,
    reader: Reader<F>,
    /// The number of the next line.
    line: u64,
    newline: u8,
    /// How many more lines may belong to the message with the last keyword.
    trailing: usize,
}

impl<F: FnMut(LogMessage)> Scanner<F> {
    fn block(&mut self, block: &[u8], is_first: bool) {
        let every_line = is_first || self.unwrapper.needs_every_line;
        let keywords = if every_line { None } else { filter::keyword_ends(block) };
        let (mut at, mut due) = (0, 0);
        while at < block.len() {
            let end = memchr(self.newline, &block[at..]).map_or(block.len(), |length| at + length);
            let line = &block[at..end];
            if let Some(keywords) = &keywords {
                // The block's last message counts as one with a keyword: the next block may bring it.
                let next = keywords.get(keywords.partition_point(|&keyword| keyword < at));
                let next = next.copied().unwrap_or(block.len() - 1);
                if next <= end {
                    self.trailing = CONTEXT;
                } else if at >= due && !self.is_wanted(line) {
                    let start = at + self.start_of_message(&block[at..next]);
                    self.line += memchr_iter(self.newline, &block[at..start]).count() as u64;
                    (at, due) = (start, next);
                    continue;
                }
            }
            let reader = &mut self.reader;
            self.unwrapper.line(self.line, line, &mut |number, text, envelope| {
                reader.line(number, text, envelope)
            });
            self.line += u64::from(end < block.len());
            at = end + 1;
        }
        // The next block's first lines may belong to this one's last message.
        self.trailing = CONTEXT;
    }

    /// Whether a line without a keyword goes with those before it.
    fn is_wanted(&mut self, line: &[u8]) -> bool {
        self.trailing = if self.trailing > 0 && may_continue(line) { self.trailing - 1 } else { 0 };
        if self.trailing == 0 {
            self.reader.flush();
        }
        self.trailing > 0 || self.reader.recogniser.needs_next_line()
    }

    /// Where the message may begin that `lines` ends in the middle of.
    fn start_of_message(&self, lines: &[u8]) -> usize {
        let start_before =
            |end| memrchr(self.newline, &lines[..end]).map_or(0, |newline| newline + 1);
        let mut start = start_before(lines.len());
        let mut end = lines.len();
        for _ in 0..CONTEXT {
            if start == 0 || (start < end && !may_continue(&lines[start..end])) {
                break;
            }
            end = start - 1;
            start = start_before(end);
        }
        start
    }
}

/// Cleans lines, joins them into messages, and passes on what those show.
struct Reader<F> {
    pending: Option<JoinedLines>,
    recogniser: Recogniser,
    summary: Summary,
    found: F,
}

impl<F: FnMut(LogMessage)> Reader<F> {
    fn line(&mut self, number: u64, raw: &[u8], envelope: &Envelope) {
        let text = clean::strip_markup(raw);
        if is_blank(raw) {
            self.flush();
        }
        for mut rest in text.split(['\n', '\r']).map(clean::unquote) {
            while !rest.is_empty() {
                let piece;
                (piece, rest) = rest.split_at(end_of_piece(rest));
                match &mut self.pending {
                    Some(message) if message.is_continued_by(piece) => message.push(number, piece),
                    _ => {
                        self.flush();
                        self.pending = Some(JoinedLines::new(number, piece, envelope));
                    }
                }
            }
        }
    }

    fn flush(&mut self) {
        let Some(lines) = self.pending.take() else { return };
        self.summary.speaks_of_rdma = self.summary.speaks_of_rdma || speaks_of_rdma(&lines.lower);
        if let Some(message) = self.recogniser.read(lines) {
            (self.found)(message);
        }
    }
}

fn end_of_piece(text: &str) -> usize {
    let end = text.floor_char_boundary(LONGEST_MESSAGE);
    let space = || text[..end].rfind(' ').filter(|&space| space > end / 2);
    if end == text.len() { end } else { space().unwrap_or(end) }
}

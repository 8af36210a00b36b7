//! Finds the lines that are worth reading. The first block is read line by line, which covers
//! whatever people paste. After it, only lines near a keyword are.

use std::io::{self, Read};
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::{memchr, memchr_iter, memrchr};

use super::clean;
use super::join::{JoinedLines, may_continue};
use super::recognise::Recogniser;
use crate::model::fact::{Clock, LogMessage};

pub const BLOCK: usize = 256 * 1024;
/// A longer line is read in pieces of this size.
const LONGEST_MESSAGE: usize = 8 * 1024;
/// How many lines before and after a keyword's may be parts of its message.
const CONTEXT: usize = 6;

/// In lower case, with a space for every sign. The vectorised search takes 64 at most.
#[rustfmt::skip]
const KEYWORDS: [&str; 64] = [
    "rdma", "ibv ", "verbs", "mlx4", "mlx5", "niband", " ib ", "ib0 ", "ib1 ", " rej ", "create ah", "o2ib", "iser",
    "on ca ", " srp", "smbd ", " cqe", " cq ", " qp ", " wc ", " mr ", " hca", " efa ", "bnxt", "peermem", " hfi",
    "ibwarn", "scif", "nccl warn", "network socket", "ucx  ", "openib", "openfab", "vendor err", "vend err",
    "syndrom", "retry count", "retry exc", "flush err", "flushed", "protection err", "remote acc", "remote op",
    "remote inv", "length err", "completion", "work request", "async event", "cm event", "physical state",
    "port state", "allocation fail", "nfs  server", "nvme", "gid  ", "symbolerr", "usable nics",
    "fallback route", "memlock", "locked mem", "succeeded tr", "register mem", "remote address", "catastrophic",
];

/// Gives the recognised messages of a text, and returns how many lines it had.
pub fn scan(mut input: impl Read, found: impl FnMut(LogMessage)) -> io::Result<u64> {
    let reader = Reader { pending: None, recogniser: Recogniser::default(), found };
    let mut scanner = Scanner { reader, line: 1, newline: b'\n', trailing: 0, folded: Vec::new() };
    let (mut block, mut first, mut unended) = (Vec::with_capacity(BLOCK), true, false);
    loop {
        let room = BLOCK - block.len();
        let read = input.by_ref().take(room as u64).read_to_end(&mut block);
        if first && memchr(b'\n', &block).is_none() && block.contains(&b'\r') {
            scanner.newline = b'\r';
        }
        let more = read.as_ref().is_ok_and(|&length| length == room);
        let whole =
            memrchr(scanner.newline, &block).filter(|_| more).map_or(block.len(), |end| end + 1);
        scanner.block(&block[..whole], first);
        unended = block.last().map_or(unended, |&last| last != scanner.newline);
        if !more {
            scanner.reader.flush();
            return read.map(|_| scanner.line - 1 + u64::from(unended));
        }
        block.drain(..whole);
        first = false;
    }
}

struct Scanner<F> {
    reader: Reader<F>,
    /// The number of the next line.
    line: u64,
    newline: u8,
    /// How many more lines may belong to the message with the last keyword.
    trailing: usize,
    folded: Vec<u8>,
}

impl<F: FnMut(LogMessage)> Scanner<F> {
    fn block(&mut self, block: &[u8], every_line: bool) {
        self.fold(if every_line { &[] } else { block });
        let (mut at, mut keyword, mut due) = (0, None, 0);
        while at < block.len() {
            let end = memchr(self.newline, &block[at..]).map_or(block.len(), |length| at + length);
            let line = &block[at..end];
            if !every_line {
                // The block's last message counts as one with a keyword: the next block may bring it.
                let next = keyword.filter(|&keyword| keyword >= at);
                let next = *keyword
                    .insert(next.or_else(|| self.keyword_from(at)).unwrap_or(block.len() - 1));
                if next <= end {
                    self.trailing = CONTEXT;
                } else if at >= due && !self.is_wanted(line) {
                    let start = at + self.start_of_message(&block[at..next]);
                    self.line += memchr_iter(self.newline, &block[at..start]).count() as u64;
                    (at, due) = (start, next);
                    continue;
                }
            }
            self.reader.line(self.line, line);
            self.line += u64::from(end < block.len());
            at = end + 1;
        }
    }

    /// Writes the block as the keywords are written, after one space.
    fn fold(&mut self, block: &[u8]) {
        self.folded.clear();
        self.folded.push(b' ');
        self.folded.extend(block.iter().map(|&b| {
            let keep = (b | 0x20).wrapping_sub(b'a') < 26 || b.wrapping_sub(b'0') < 10;
            if keep { b | 0x20 } else { b' ' }
        }));
    }

    /// The offset of a byte of the next keyword.
    fn keyword_from(&self, at: usize) -> Option<usize> {
        static SEARCH: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
            AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(KEYWORDS).ok()
        });
        Some(at + SEARCH.as_ref()?.find(&self.folded[at..])?.start())
    }

    /// Whether a line without a keyword goes with those before it.
    fn is_wanted(&mut self, line: &[u8]) -> bool {
        self.trailing = if self.trailing > 0 && may_continue(line) { self.trailing - 1 } else { 0 };
        if self.trailing == 0 {
            self.reader.flush();
        }
        self.trailing > 0 || self.reader.recogniser.awaits(self.line)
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
    found: F,
}

impl<F: FnMut(LogMessage)> Reader<F> {
    fn line(&mut self, number: u64, raw: &[u8]) {
        match clean::journal(raw) {
            Some((message, clock)) => {
                self.flush();
                self.text(number, &message, clock);
                self.flush();
            }
            None => self.text(number, raw, None),
        }
    }

    fn text(&mut self, number: u64, raw: &[u8], clock: Option<Clock>) {
        let text = clean::strip_markup(raw);
        if text.trim().is_empty() && raw.iter().all(|byte| *byte == 0 || byte.is_ascii_whitespace())
        {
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
                        self.pending = Some(JoinedLines::new(number, piece, clock));
                    }
                }
            }
        }
    }

    fn flush(&mut self) {
        if let Some(message) = self.pending.take().and_then(|message| self.recogniser.read(message))
        {
            (self.found)(message);
        }
    }
}

fn end_of_piece(text: &str) -> usize {
    let end = text.floor_char_boundary(LONGEST_MESSAGE);
    let space = || text[..end].rfind(' ').filter(|&space| space > end / 2);
    if end == text.len() { end } else { space().unwrap_or(end) }
}

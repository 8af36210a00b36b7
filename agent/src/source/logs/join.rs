//! Puts the lines of a wrapped message together again. In doubt it joins, since every pattern is
//! still found in two messages that were joined by mistake.

use super::envelope::Envelope;
use super::stamp::{has_stamp, stamp};

/// Nothing wraps lines narrower or wider than this.
const WIDTHS: std::ops::RangeInclusive<usize> = 30..=132;
const MOST_LINES: usize = 32;
/// The spaces that a line break may have replaced.
const GAP: usize = 2;

/// One message, with single spaces between its words.
pub struct JoinedLines {
    pub text: String,
    /// The text in lower case and without syslog's host name. Offsets are the same in both.
    pub lower: String,
    /// The time and host of its stamp, or else of its envelope.
    pub envelope: Envelope,
    is_stamped: bool,
    parts: Vec<Part>,
    /// The width of the last line.
    width: usize,
    widest: usize,
}

struct Part {
    at: usize,
    line: u64,
    /// It begins like `program: `, so it may well be another message.
    tagged: bool,
}

impl JoinedLines {
    pub fn new(line: u64, text: &str, envelope: &Envelope) -> Self {
        let mut message = Self {
            text: String::new(),
            lower: String::new(),
            envelope: envelope.clone(),
            is_stamped: false,
            parts: Vec::new(),
            width: 0,
            widest: 0,
        };
        message.push(line, text);
        if let Some(stamp) = stamp(message.text.as_bytes()) {
            message.is_stamped = true;
            message.envelope.clock = Some(stamp.clock);
            if let Some(host) = message.text.get(stamp.host.clone()).filter(|it| !it.is_empty()) {
                message.envelope.host = Some(host.into());
            }
            message.lower.replace_range(stamp.host.clone(), &" ".repeat(stamp.host.len()));
        }
        message
    }

    /// Whether `text` reads like the rest of this message.
    pub fn is_continued_by(&self, text: &str) -> bool {
        if self.parts.len() >= MOST_LINES || !may_continue(text.as_bytes()) {
            return false;
        }
        let first = text.split(' ').next().unwrap_or_default();
        let joined = self.width_with(text);
        // Had the first word fitted on the line before, it would be there.
        let was_full =
            joined > *WIDTHS.start() && (joined > text.len().max(self.widest) || self.is_stamped);
        let is_table = text.contains("   ") || text.contains('\t');
        let repeats = self.text.split(' ').next() == Some(first);
        let is_source = first.contains(".c:") || first.contains(".cc:");
        // `State: Down` is a port's only if this follows.
        let is_second_row = text.starts_with("Physical state:") || text.starts_with("phys state:");
        self.is_soft_broken()
            || is_second_row
            || (was_full && self.width <= *WIDTHS.end() && !is_table && !repeats && !is_source)
    }

    /// How wide the last line would be with the first word of `text`.
    fn width_with(&self, text: &str) -> usize {
        self.width + GAP + text.find(' ').unwrap_or(text.len())
    }

    /// Quoted-printable mail breaks a line anywhere, with a `=` in about column 76.
    fn is_soft_broken(&self) -> bool {
        (62..=76).contains(&self.width) && self.text.ends_with('=')
    }

    /// Whether the last `=` stands between a name and the number that `text` begins with.
    fn assigns(&self, text: &str) -> bool {
        let word = self.text.strip_suffix(" =").and_then(|it| it.rsplit(' ').next());
        let is_dump = word.is_some_and(|it| it.bytes().all(|b| b.is_ascii_hexdigit()));
        !is_dump && text.starts_with(|c: char| c.is_ascii_digit() || c == '-')
    }

    pub fn push(&mut self, line: u64, text: &str) {
        let hyphenated = matches!(self.lower.as_bytes(), [.., b'a'..=b'z', b'-']);
        if self.is_soft_broken() && !self.assigns(text) {
            self.text.pop();
            self.lower.pop();
        } else if !self.text.is_empty() && !hyphenated {
            self.text.push(' ');
            self.lower.push(' ');
        }
        let at = self.text.len();
        for word in text.split_ascii_whitespace() {
            if self.text.len() > at {
                self.text.push(' ');
            }
            self.text.push_str(word);
        }
        self.lower.push_str(&self.text[at..]);
        self.lower[at..].make_ascii_lowercase();
        let is_tag =
            |word: &str| word.ends_with(':') && !word.contains("fail") && !word.contains("err");
        let was_wrapped = self.is_stamped && self.width_with(text) > self.widest;
        let tagged = !was_wrapped && self.lower[at..].split(' ').take(2).any(is_tag);
        self.parts.push(Part { at, line, tagged });
        // One long word says nothing of the width.
        let breakable = if text.contains(' ') { text.len() } else { 0 };
        (self.width, self.widest) = (text.len(), self.widest.max(breakable));
    }

    pub fn line_count(&self) -> usize {
        self.parts.len()
    }

    /// The number of the line that holds this offset.
    pub fn line_at(&self, offset: usize) -> u64 {
        self.parts.iter().rfind(|part| part.at <= offset).map_or(0, |part| part.line)
    }

    /// The lower-case text around `offset` that is surely of the same message.
    pub fn around(&self, offset: usize) -> &str {
        let start = self.parts.iter().rfind(|part| part.tagged && part.at <= offset);
        let start = start.map_or(0, |part| part.at).max(offset.saturating_sub(300));
        let end = self.parts.iter().find(|part| part.at > offset);
        let end = end.map_or(usize::MAX, |part| part.at).min(offset + 120);
        &self.lower[self.lower.floor_char_boundary(start)..self.lower.floor_char_boundary(end)]
    }
}

/// Whether a line, cleaned or not, could be a later part of a wrapped message.
pub fn may_continue(line: &[u8]) -> bool {
    !line.is_empty() && line.len() <= *WIDTHS.end() && !line.starts_with(b"{\"") && !has_stamp(line)
}

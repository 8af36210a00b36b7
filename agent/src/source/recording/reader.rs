//! The lines of one file, compressed or not, and what in it could not be read.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use anyhow::bail;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::gzip::{Members, Piece};
use super::memory::MemoryLimit;
use super::parse::{ParseError, Parser};
use crate::model::recording::{Recorded, segment_number};
use crate::source::compression::{Compression, decompressed};

/// Far more than any line of ours.
const LINE_BYTES: usize = 1 << 20;
/// A file that starts with this much else is not one of ours.
const PREFACE_BYTES: usize = 4 << 20;
/// Small, since a thousand hosts' files may be open at once.
const BUFFER_BYTES: usize = 16 * 1024;

type Bytes = Box<dyn Read + Send>;

enum Input {
    Text(Bytes),
    /// Read member by member, so that damage loses only one.
    Gzip(Box<Members<BufReader<Bytes>>>),
}

pub fn is_segment(name: &str) -> bool {
    name.rsplit('/').next().and_then(segment_number).is_some()
}

pub struct Reader {
    name: String,
    input: Input,
    memory: Arc<MemoryLimit>,
    parser: Parser,
    text: Vec<u8>,
    /// Where in `text` the next line starts, and how far it is known to hold no line end.
    start: usize,
    searched: usize,
    is_drained: bool,
    /// The line before ended in a carriage return, so a line feed may still belong to it.
    after_return: bool,
    number: u64,
    /// The bytes before the first good line, until there is one.
    preface: Option<usize>,
    skipped: u64,
    first_skipped: Option<String>,
    damage: Option<String>,
}

impl Reader {
    pub fn new(name: &str, input: Bytes, memory: &Arc<MemoryLimit>) -> io::Result<Self> {
        let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
        let start = input.fill_buf()?;
        // The first bytes of a segment may be the damaged ones.
        let is_gzip = matches!(Compression::of(start), Ok(Compression::Gzip))
            || is_segment(name) && !matches!(start, [] | [b'{', b'"', ..]);
        let input = if is_gzip {
            Input::Gzip(Box::new(Members::new(input)))
        } else {
            let text = decompressed(input)?;
            Input::Text(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(text)))
        };
        Ok(Self {
            name: name.to_owned(),
            input,
            memory: Arc::clone(memory),
            parser: Parser::default(),
            text: Vec::new(),
            start: 0,
            searched: 0,
            is_drained: false,
            after_return: false,
            number: 0,
            preface: Some(0),
            skipped: 0,
            first_skipped: None,
            damage: None,
        })
    }

    /// The next good line. A later release's format and the memory limit are errors; a bad line is not.
    pub fn line(&mut self) -> anyhow::Result<Option<Recorded>> {
        while self.preface.is_none_or(|bytes| bytes < PREFACE_BYTES)
            && let Some(range) = self.next_range()?
        {
            self.preface = self.preface.map(|bytes| bytes + range.len());
            let line = &self.text[range];
            self.number += u64::from(!(self.after_return && line == b"\n"));
            self.after_return = line.ends_with(b"\r");
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            if line.trim_ascii().is_empty() {
                continue;
            }
            // A logger's prefix may come first.
            let object = &line[memchr::memchr(b'{', line).unwrap_or(0)..];
            let parsed = match str::from_utf8(object) {
                Ok(text) => self.parser.line(text),
                Err(_) => self.parser.line(&String::from_utf8_lossy(object)),
            };
            match parsed {
                Ok(line) => {
                    self.preface = None;
                    return Ok(Some(line));
                }
                Err(ParseError::Newer { what, found, known }) => bail!(
                    "{} has {what} {found}, and this rdmatrace reads up to {known}: use a newer release",
                    self.name
                ),
                Err(ParseError::Malformed(why)) => {
                    let why = match line {
                        [.., last] if !b"\r\n".contains(last) && self.is_drained => {
                            "it is cut short"
                        }
                        _ if !line.contains(&b'{') => "it is not a JSON object",
                        _ => why.split(" at line ").next().unwrap_or_default(),
                    };
                    self.skipped += 1;
                    let number = self.number;
                    self.first_skipped.get_or_insert_with(|| format!("line {number}: {why:.120}"));
                }
            }
        }
        Ok(None)
    }

    /// What was wrong with the file so far.
    pub fn flaws(&self) -> impl Iterator<Item = String> {
        let skipped = self.first_skipped.as_ref().map(|first| match self.skipped {
            1 => format!("skipped {first}"),
            count => format!("skipped {count} lines, first {first}"),
        });
        self.damage.clone().into_iter().chain(skipped).map(|flaw| format!("{}: {flaw}", self.name))
    }

    fn next_range(&mut self) -> anyhow::Result<Option<Range<usize>>> {
        loop {
            let end = match memchr::memchr2(b'\n', b'\r', &self.text[self.searched..]) {
                Some(at) => self.searched + at + 1,
                None if self.is_drained || self.text.len() - self.start > LINE_BYTES => {
                    self.text.len()
                }
                None => {
                    self.text.drain(..self.start);
                    (self.start, self.searched) = (0, self.text.len());
                    self.fill();
                    self.memory.check(self.text.len())?;
                    continue;
                }
            };
            self.searched = end;
            let line = std::mem::replace(&mut self.start, end)..end;
            return Ok(Some(line).filter(|line| !line.is_empty()));
        }
    }

    fn fill(&mut self) {
        let piece = match &mut self.input {
            Input::Gzip(members) => members.read(&mut self.text),
            Input::Text(input) => {
                let before = self.text.len();
                self.text.resize(before + BUFFER_BYTES, 0);
                input.read(&mut self.text[before..]).map(|length| {
                    self.text.truncate(before + length);
                    if length == 0 { Piece::End } else { Piece::Text }
                })
            }
        };
        self.is_drained = matches!(piece, Ok(Piece::End) | Err(_));
        let damage = match piece {
            Ok(Piece::Text | Piece::End) => return,
            Ok(Piece::Truncated) => "torn: it ends in the middle of a write".to_owned(),
            Ok(Piece::Damaged) => "damaged: a part fails its checksum and is left out".to_owned(),
            Err(error) => format!("unreadable: {error}"),
        };
        self.damage.get_or_insert_with(|| format!("{damage}, after line {}", self.number));
        self.text.clear();
        self.searched = 0;
    }
}

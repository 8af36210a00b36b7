//! The patterns of the formats. Each is compiled when a message first holds one of its keywords.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::AhoCorasick;
use regex::bytes::{Regex, RegexBuilder};

use super::{Format, counters, keywords};

/// What a `{name}` in a pattern matches.
const SLOTS: &[(&str, &str)] = &[
    ("status", r"0x[0-9a-f]{1,2}\b|\d{1,3}\b"),
    ("status_hex", r"[0-9a-f]{1,2}\b"),
    ("syndrome", r"[0-9a-f]{1,2}"),
    ("syndrome_name", r"[a-z ]+"),
    ("vendor", r"0x[0-9a-f]{1,8}\b|[0-9a-f]{1,8}\b"),
    ("vendor_hex", r"(?:0x)?[0-9a-f]{1,8}"),
    ("cm", r"\d{1,2}\b"),
    ("async", r"\d{1,2}\b"),
    ("reason", r"0x(?:ffffff)?[0-9a-f]{1,2}\b|-?\d{1,3}\b"),
    ("errno", r"-?\d{1,3}\b"),
    ("state", r"down\b|init(?:ializing|ialize)?\b|armed\b|active\b|up\b"),
    ("device", r"[a-z][\w.-]*"),
    ("netdev", r"[a-z][\w.-]*"),
    ("count", r"\d{1,19}\b"),
    ("port", r"\d{1,3}\b"),
];

/// What `{cannot}` matches.
const CANNOT: &str =
    "failed to|fail to|failure to|couldn't|could not|unable to|cannot|can not|can't";

pub struct Pattern {
    pub format: &'static Format,
    source: &'static str,
    keywords: Vec<String>,
    regex: OnceLock<Option<Regex>>,
}

pub struct Match {
    pub span: Range<usize>,
    /// The name and place of each slot that took part.
    pub slots: Vec<(&'static str, Range<usize>)>,
}

impl Match {
    /// What `text`, the message in either case, has in a slot.
    pub fn slot<'a>(&self, name: &str, text: &'a str) -> Option<&'a str> {
        text.get(self.slots.iter().find(|(own, _)| *own == name)?.1.clone())
    }
}

impl Pattern {
    pub fn find(&'static self, lower: &str) -> impl Iterator<Item = Match> {
        let regex = self.regex.get_or_init(|| compile(self.source).ok());
        regex.iter().flat_map(move |regex| {
            regex.captures_iter(lower.as_bytes()).map(|captures| {
                let named = regex.capture_names().zip(captures.iter());
                let slots =
                    named.filter_map(|(name, found)| Some((name?, found?.range()))).collect();
                Match { span: captures.get_match().range(), slots }
            })
        })
    }
}

pub fn compile(source: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(&expanded(source)).unicode(false).build()
}

/// The pattern as a plain regular expression.
fn expanded(source: &str) -> String {
    static COUNTERS: LazyLock<String> =
        LazyLock::new(|| format!("(?P<counter>{})", counters::names().join("|")));
    let source = source
        .replace("{cannot}", &format!("(?:{CANNOT})"))
        .replace("{counter}", &COUNTERS)
        .replace('…', ".{0,120}?");
    SLOTS.iter().filter(|(name, _)| source.contains(name)).fold(
        source.clone(),
        |pattern, (name, shape)| {
            pattern.replace(&format!("{{{name}}}"), &format!("(?P<{name}>{shape})"))
        },
    )
}

static PATTERNS: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    let rows =
        super::all().flat_map(|format| format.lines.iter().map(move |line| (format, line.0)));
    rows.map(|(format, source)| {
        let keywords = keywords::of_pattern(&expanded(source));
        Pattern { format, source, keywords, regex: OnceLock::new() }
    })
    .collect()
});

/// The keywords of the patterns that need neither a heading nor a word of RDMA's beside them.
pub fn keywords() -> impl Iterator<Item = String> {
    let stand_alone =
        PATTERNS.iter().filter(|it| it.format.under.is_none() && !it.format.needs_rdma_word);
    stand_alone.flat_map(|pattern| pattern.keywords.clone())
}

/// The patterns that have a keyword in the text, in the order of the tables.
pub fn candidates(text: &str) -> impl Iterator<Item = &'static Pattern> {
    // With the search comes the pattern that each keyword is of.
    static SEARCH: LazyLock<Option<(AhoCorasick, Vec<usize>)>> = LazyLock::new(|| {
        let patterns = PATTERNS.iter().enumerate();
        let (texts, owners): (Vec<&String>, _) = patterns
            .flat_map(|(index, it)| it.keywords.iter().map(move |text| (text, index)))
            .unzip();
        Some((AhoCorasick::new(texts).ok()?, owners))
    });
    let folded = keywords::fold(&format!(" {text} "));
    let found = SEARCH.iter().flat_map(|(search, owners)| {
        search.find_overlapping_iter(&folded).filter_map(|it| owners.get(it.pattern().as_usize()))
    });
    let indices: BTreeSet<usize> = found.copied().collect();
    indices.into_iter().filter_map(|index| PATTERNS.get(index))
}

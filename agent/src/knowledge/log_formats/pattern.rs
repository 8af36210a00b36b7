//! The patterns of the formats. Each is compiled when a line first holds its cue, which is its
//! longest run of plain text.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::AhoCorasick;
use regex::bytes::{Regex, RegexBuilder};

use super::Format;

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
    ("port", r"\d{1,3}\b"),
];

/// What `{cannot}` matches.
const CANNOT: &str =
    "failed to|fail to|failure to|couldn't|could not|unable to|cannot|can not|can't";

pub struct Pattern {
    pub format: &'static Format,
    source: &'static str,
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
    let source = spelled_out(source).replace('…', ".{0,120}?");
    let expanded = SLOTS.iter().fold(source, |pattern, (name, shape)| {
        pattern.replace(&format!("{{{name}}}"), &format!("(?P<{name}>{shape})"))
    });
    RegexBuilder::new(&expanded).unicode(false).build()
}

/// Texts of which every match of the pattern holds one: its cue, or the choices that it begins with.
pub fn cues(source: &str) -> Vec<String> {
    let source = spelled_out(source);
    let cue = cue(&source);
    let group =
        source.trim_start_matches(r"\b").strip_prefix("(?:").and_then(|it| it.split_once(')'));
    let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_lowercase() || " '|".contains(c));
    match group {
        Some((choices, rest))
            if cue.len() < 4 && is_plain(choices) && !rest.starts_with(['?', '*', '{']) =>
        {
            choices.split('|').map(str::to_owned).collect()
        }
        _ => vec![cue],
    }
}

fn spelled_out(source: &str) -> String {
    source.replace("{cannot}", &format!("(?:{CANNOT})"))
}

/// The longest text that every match of the pattern holds. It may be empty.
fn cue(source: &str) -> String {
    let (mut runs, mut run, mut depth) = (Vec::new(), String::new(), 0);
    let mut chars = source.chars().peekable();
    while let Some(c) = chars.next() {
        depth += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
        let plain = match c {
            '\\' => chars.next().filter(char::is_ascii_punctuation),
            _ => Some(c).filter(|&c| !"()[]{}.?*+^$…".contains(c)),
        };
        let mut ahead = chars.clone();
        let optional = match ahead.next() {
            Some('{') => ahead.next().is_some_and(|c| c.is_ascii_digit()),
            next => matches!(next, Some('?' | '*')),
        };
        match plain.filter(|_| depth == 0 && !optional) {
            Some(c) => run.push(c),
            None => runs.push(std::mem::take(&mut run)),
        }
    }
    runs.into_iter().chain([run]).max_by_key(String::len).unwrap_or_default()
}

static PATTERNS: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    super::all()
        .flat_map(|format| {
            format.lines.iter().map(move |(source, _)| Pattern {
                format,
                source,
                regex: OnceLock::new(),
            })
        })
        .collect()
});

/// The patterns whose cue is in a lower-case line, in the order of the tables.
pub fn candidates(lower: &str) -> impl Iterator<Item = &'static Pattern> {
    // With the search comes the pattern that each cue is of.
    static CUES: LazyLock<Option<(AhoCorasick, Vec<usize>)>> = LazyLock::new(|| {
        let patterns = PATTERNS.iter().enumerate();
        let (texts, owners): (Vec<String>, _) = patterns
            .flat_map(|(index, it)| cues(it.source).into_iter().map(move |cue| (cue, index)))
            .unzip();
        Some((AhoCorasick::new(texts).ok()?, owners))
    });
    let found = CUES.iter().flat_map(|(search, owners)| {
        search
            .find_overlapping_iter(lower)
            .filter_map(|found| owners.get(found.pattern().as_usize()))
    });
    let mut indices: Vec<usize> = found.copied().collect();
    indices.sort_unstable();
    indices.dedup();
    indices.into_iter().filter_map(|index| PATTERNS.get(index))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cue_is_text_that_every_match_holds() {
        assert_eq!(cue(r"(?:a very long choice|b) wc\.status = {status}"), " wc.status = ");
        assert_eq!(cue(r"\bno devices? found…[a-z long class]{2}"), "no device");
        assert_eq!(cue(r"ab\dcde0{8}"), "cde");
        assert_eq!(cues(r"\b(?:creat|alloc)\w* qp"), ["creat", "alloc"]);
        assert_eq!(cues(r"(?:creat|alloc)? qp"), [" qp"]);
    }
}

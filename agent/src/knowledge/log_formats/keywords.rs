//! Derives from a pattern the keywords of which each of its matches holds one.
//!
//! Keywords are folded: lower-case letters and digits, with one space for any run of other characters.
//! So a line break or a mail's `> ` between two words hides none.

use std::cmp::Reverse;

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

/// A part of a pattern that has more spellings than this is not spelled out.
const MOST_SPELLINGS: usize = 32;
/// A keyword with this many characters of uncommon words is rare enough.
const RARE_ENOUGH: usize = 12;
/// This many characters of common words are as rare as one of another word.
const COMMON_PER_RARE: usize = 8;
/// Any program's log is full of these.
#[rustfmt::skip]
const COMMON_WORDS: &[&str] = &[
    "0x", "a", "address", "alloc", "allocate", "an", "available", "can", "cannot", "change",
    "connect", "connection", "cookie", "could", "couldn", "creat", "create", "dc", "detected",
    "device", "devices", "err", "error", "event", "fail", "failed", "failure", "fatal", "for",
    "found", "from", "get", "in", "init", "install", "is", "message", "modify", "modifying",
    "module", "mount", "move", "no", "not", "on", "open", "out", "port", "post", "rc", "receive",
    "receives", "register", "rejected", "seconds", "send", "sending", "sends", "set", "start",
    "state", "status", "t", "the", "timed", "timeout", "to", "ud", "unable", "unreachable",
    "version", "waiting", "with",
];

pub fn fold(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_ascii_alphanumeric() {
            folded.push(c.to_ascii_lowercase());
        } else if !folded.ends_with(' ') {
            folded.push(' ');
        }
    }
    folded
}

/// The rarest keywords of a regular expression. One with no fixed text gives the empty keyword.
pub fn of_pattern(pattern: &str) -> Vec<String> {
    let parsed = ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern);
    parsed.map_or(nothing(), |hir| required(&hir))
}

/// The rarest part of a phrase in which `…` skips some text.
pub fn of_phrase(phrase: &str) -> String {
    phrase.split('…').map(fold).max_by_key(|part| rarity(part)).unwrap_or_default()
}

fn nothing() -> Vec<String> {
    vec![String::new()]
}

fn required(hir: &Hir) -> Vec<String> {
    match hir.kind() {
        HirKind::Capture(group) => required(&group.sub),
        HirKind::Repetition(repeated) if repeated.min > 0 => required(&repeated.sub),
        HirKind::Alternation(choices) => choices.iter().flat_map(required).collect(),
        HirKind::Concat(parts) => {
            let (mut candidates, mut run) = (Vec::new(), nothing());
            for part in parts {
                let edge =
                    vec![if run.iter().all(|it| it.ends_with(' ')) { " " } else { "" }.to_owned()];
                run = match spellings(part) {
                    Some(next) => {
                        product(&run, &next).or_else(|| product(&edge, &next)).unwrap_or(next)
                    }
                    None if is_whole_words(part) => edge,
                    None => nothing(),
                };
                candidates.extend([run.clone(), required(part)]);
            }
            let worth =
                |set: &Vec<String>| (set.iter().map(|it| rarity(it)).min(), Reverse(set.len()));
            candidates.into_iter().max_by_key(worth).unwrap_or_else(nothing)
        }
        _ => spellings(hir).unwrap_or_else(nothing),
    }
}

/// Whether it matches nothing or ends in a space, as `(?:\w+ )*` does.
fn is_whole_words(hir: &Hir) -> bool {
    match hir.kind() {
        HirKind::Repetition(repeated) => is_whole_words(&repeated.sub),
        HirKind::Concat(parts) => parts.last().and_then(spellings).is_some_and(|it| it == [" "]),
        _ => false,
    }
}

/// Every folded text that it matches, if those are few.
fn spellings(hir: &Hir) -> Option<Vec<String>> {
    let folded = |bytes: &[u8]| fold(&String::from_utf8_lossy(bytes));
    few(match hir.kind() {
        HirKind::Empty => nothing(),
        // A word's or the message's edge.
        HirKind::Look(_) => vec![" ".into()],
        HirKind::Literal(text) => vec![folded(&text.0)],
        HirKind::Class(Class::Bytes(class)) if class.iter().all(|it| it.len() <= 10) => {
            class.iter().flat_map(|it| it.start()..=it.end()).map(|it| folded(&[it])).collect()
        }
        HirKind::Class(_) => return None,
        HirKind::Capture(group) => spellings(&group.sub)?,
        HirKind::Repetition(repeated) => {
            let once =
                spellings(&repeated.sub).filter(|it| repeated.max == Some(1) || *it == [" "])?;
            once.into_iter().chain((repeated.min == 0).then(String::new)).collect()
        }
        HirKind::Concat(parts) => {
            parts.iter().try_fold(nothing(), |run, part| product(&run, &spellings(part)?))?
        }
        HirKind::Alternation(choices) => {
            choices.iter().map(spellings).collect::<Option<Vec<_>>>()?.concat()
        }
    })
}

fn product(starts: &[String], ends: &[String]) -> Option<Vec<String>> {
    let joined = |start: &String, end: &String| {
        let end = if start.ends_with(' ') { end.trim_start() } else { end };
        [start.as_str(), end].concat()
    };
    few(starts.iter().flat_map(|start| ends.iter().map(move |end| joined(start, end))).collect())
}

fn few(mut texts: Vec<String>) -> Option<Vec<String>> {
    texts.sort_unstable();
    texts.dedup();
    (texts.len() <= MOST_SPELLINGS).then_some(texts)
}

/// A word's edge counts as one more character.
fn rarity(keyword: &str) -> usize {
    let is_telling = |word: &&str| {
        word.contains(|c: char| c.is_ascii_lowercase()) && !COMMON_WORDS.contains(word)
    };
    match keyword.split(' ').filter(is_telling).map(str::len).sum() {
        0 if keyword == " " => 0,
        0 => keyword.len().min(3 * COMMON_PER_RARE - 1),
        letters => COMMON_PER_RARE * RARE_ENOUGH.min(letters + keyword.matches(' ').count()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_match_holds_a_keyword_and_rare_ones_are_chosen() {
        assert_eq!(of_pattern(r"failed to connect .*\bqp[ :=]+\d+"), [" qp "]);
        assert_eq!(of_pattern(r"\bno hcas?\b"), [" no hca ", " no hcas "]);
        assert_eq!(of_pattern(r"(?:p_key \w+|gid-\d+)? x"), [" x"]);
        assert_eq!(of_pattern(r"(?:p_key \w+|gid-\d+) .*"), ["p key ", "gid "]);
        assert_eq!(of_phrase("ib…: P_Key 0x… is not found"), " p key 0x");
    }
}

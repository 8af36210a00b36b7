//! Finds the keywords of every known line in a block of a large log.
//!
//! There are too many for a vectorised search, and a plain automaton waits for memory at each byte. So
//! its table is copied into a compact form that folds the text as it goes, and several parts of the
//! block are searched side by side.

use std::borrow::Cow;
use std::sync::LazyLock;

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;
use regex::bytes::Regex;

use crate::knowledge::log_formats::all_keywords;

const LANES: usize = 4;
/// The parts overlap by more than a keyword's length, with the indentation inside it.
const OVERLAP: usize = 256;
/// The folded characters, by column. The one after them is for NUL, which is passed over.
const ALPHABET: &[u8] = b" 0123456789abcdefghijklmnopqrstuvwxyz";
const COLUMNS: usize = ALPHABET.len() + 1;
/// The state in which a keyword has just ended.
const FOUND: u16 = 0;

/// Markup that may stand inside a word, then that between words, then a journal's message as numbers.
const MARKUP: &str = concat!(
    r"(?-u)((?:\x1b|\^\[|#033|\\u001[bB]|\\x1b)\[[0-9;?]*[A-Za-z]|<wbr>)",
    r"|(&(?:nbsp|gt|lt|quot|#39);|<br>|#012|\\u00..|\\[nt])",
    r#"|"MESSAGE":\["#,
);

struct Table {
    column_of: [u8; 256],
    next: Vec<[u16; COLUMNS]>,
}

impl Table {
    fn new() -> Option<Self> {
        let search = DFA::new(all_keywords()).ok()?;
        let step = |state, byte| search.next_state(Anchored::No, state, byte);
        // After a keyword, and at the start, the search goes on as after a space.
        let start = step(search.start_state(Anchored::No).ok()?, b' ');
        let mut states = vec![(start, true); 2];
        let mut numbers = foldhash::HashMap::default();
        numbers.insert((start, true), 1);
        let mut next = Vec::new();
        while let Some(&(state, after_space)) = states.get(next.len()) {
            let mut row = [u16::try_from(next.len().max(1)).ok()?; COLUMNS];
            for (cell, &byte) in row.iter_mut().zip(ALPHABET).skip(usize::from(after_space)) {
                let target = (step(state, byte), byte == b' ');
                if search.is_match(target.0) {
                    *cell = FOUND;
                    continue;
                }
                let number = numbers.entry(target).or_insert_with(|| {
                    states.push(target);
                    states.len() - 1
                });
                *cell = u16::try_from(*number).ok()?;
            }
            next.push(row);
        }
        let column_of = std::array::from_fn(|byte| match (byte as u8).to_ascii_lowercase() {
            0 => ALPHABET.len() as u8,
            byte => ALPHABET.iter().position(|&own| own == byte).unwrap_or(0) as u8,
        });
        Some(Self { column_of, next })
    }

    fn search(&self, text: &[u8], ends: &mut Vec<usize>) {
        let share = text.len().div_ceil(LANES);
        let length = text.len().min(share + OVERLAP);
        let starts: [usize; LANES] =
            std::array::from_fn(|lane| (lane * share).min(text.len() - length));
        let [a, b, c, d] = starts.map(|start| &text[start..][..length]);
        let step = |state: u16, byte: u8| {
            self.next[usize::from(state)][usize::from(self.column_of[usize::from(byte)])]
        };
        let mut states = [FOUND; LANES];
        for (at, (((&a, &b), &c), &d)) in a.iter().zip(b).zip(c).zip(d).enumerate() {
            states =
                [step(states[0], a), step(states[1], b), step(states[2], c), step(states[3], d)];
            if matches!(states, [FOUND, ..] | [_, FOUND, ..] | [.., FOUND, _] | [.., FOUND]) {
                let found = states.into_iter().zip(starts).filter(|&(state, _)| state == FOUND);
                ends.extend(found.map(|(_, start)| start + at));
            }
        }
    }
}

/// The offsets at which keywords end, in order. `None` if every line must be read.
pub fn keyword_ends(block: &[u8]) -> Option<Vec<usize>> {
    static SEARCH: LazyLock<Option<(Table, Regex)>> =
        LazyLock::new(|| Table::new().zip(Regex::new(MARKUP).ok()));
    let (table, markup) = SEARCH.as_ref()?;
    let (mut text, mut ends) = (Cow::Borrowed(block), Vec::new());
    for found in markup.captures_iter(block) {
        match (found.get(1), found.get(2)) {
            (Some(inside), _) => text.to_mut()[inside.range()].fill(0),
            (_, Some(between)) => text.to_mut()[between.range()].fill(b' '),
            _ => ends.push(found.get_match().start()),
        }
    }
    table.search(&text, &mut ends);
    ends.sort_unstable();
    Some(ends)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_keyword_is_found_in_any_case_and_with_any_signs_between_its_words() {
        for keyword in all_keywords() {
            let text = format!("x {} x", keyword.to_uppercase().replace(' ', ":\n> "));
            assert!(!keyword_ends(text.as_bytes()).unwrap().is_empty(), "{keyword}");
        }
    }

    #[test]
    fn ordinary_lines_have_no_keyword() {
        for line in [
            "app[7]: connect() failed (111: Connection refused) while connecting to upstream 3, will retry",
            "systemd[1]: job.service: Main process exited, code=exited, status=1/FAILURE",
            "kubelet[9]: E0304 Error syncing pod, skipping: failed to create container: not found",
            "db[5]: fatal error: could not open file, unable to allocate buffer, request timed out",
            "udevd[4]: /usr/lib/udev: device sda not found, setting version 0x3 in 5 seconds",
            "sshd[3]: Accepted publickey for deploy from 192.0.2.7 port 51234 ssh2",
        ] {
            assert_eq!(keyword_ends(line.as_bytes()), Some(vec![]), "{line}");
        }
    }
}

//! What each software prints. A line of a table is a pattern and a sample, which a test reads.
//!
//! A pattern is a regular expression, without `|` outside parentheses, for a message in lower case with
//! single spaces. `…` skips some text, `{cannot}` is any way to say `failed to`, and `{status}`,
//! `{errno}` and the other slots take values.

mod common;
mod compute;
mod kernel;
mod phrases;
mod storage;
mod tools;

use crate::model::Hypothesis;
use crate::model::fact::{Call, Claim, Consumer, Sign, Weight};

type Lines = &'static [(&'static str, &'static str)];

/// Lines that say the same.
pub struct Format {
    pub says: Says,
    /// They mean this only below such a heading.
    pub under: Option<Section>,
    /// Other software says the same, so they count only beside a word of RDMA's.
    pub is_common: bool,
    pub lines: Lines,
}

#[derive(Clone, Copy)]
pub enum Says {
    /// Only the values in the slots.
    Values,
    Sign(Sign),
    /// A function's name, which counts if the words around it say that it failed.
    Names(Call),
    Opens(Section),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// A dump of an mlx5 CQE.
    Cqe,
    /// A listing of a device's ports.
    Ports,
    /// The answer to a command that asks NFS for RDMA.
    NfsCommand,
    /// The answer to `nvme connect -t rdma`.
    NvmeCommand,
    /// The answer to `ibv_devinfo`.
    Devinfo,
}

impl Section {
    /// How many lines it may have.
    pub fn lines(self) -> u64 {
        match self {
            Self::Cqe => 12,
            Self::Ports => 24,
            Self::NfsCommand | Self::NvmeCommand | Self::Devinfo => 8,
        }
    }
}

/// Headings come before what is under them, and exact formats before those of any software.
pub fn all() -> impl Iterator<Item = &'static Format> {
    [
        tools::FORMATS,
        kernel::FORMATS,
        storage::FORMATS,
        compute::FORMATS,
        common::FORMATS,
        phrases::FORMATS,
    ]
    .into_iter()
    .flatten()
}

const fn says(says: Says, lines: Lines) -> Format {
    Format { says, under: None, is_common: false, lines }
}

const fn values(lines: Lines) -> Format {
    says(Says::Values, lines)
}

const fn sign(sign: Sign, lines: Lines) -> Format {
    says(Says::Sign(sign), lines)
}

const fn failed(call: Call, lines: Lines) -> Format {
    sign(Sign::Failed(call), lines)
}

const fn shows(weight: Weight, reading: Hypothesis, words: &'static str, lines: Lines) -> Format {
    sign(Sign::Shows(weight.claim(reading, words)), lines)
}

impl Format {
    const fn under(self, section: Section) -> Self {
        Self { under: Some(section), ..self }
    }

    const fn if_rdma(self) -> Self {
        Self { is_common: true, ..self }
    }

    const fn only_if(self, consumer: Consumer) -> Self {
        let Says::Sign(Sign::Shows(claim)) = self.says else { return self };
        Self { says: Says::Sign(Sign::Shows(Claim { only_if: Some(consumer), ..claim })), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{pattern, read, scan::BLOCK};
    use super::*;

    fn signs(log: &str) -> Vec<Sign> {
        let mut signs = Vec::new();
        read(log.as_bytes(), |clue| signs.extend(clue.mentions.iter().map(|it| it.sign))).unwrap();
        signs
    }

    /// Each sample below the heading that it needs.
    fn samples() -> impl Iterator<Item = (&'static Format, &'static str, String)> {
        all().flat_map(|format| {
            let opens = |it: &&Format| matches!(it.says, Says::Opens(section) if Some(section) == format.under);
            let heading = all().find(opens).map(|it| format!("{}\n\n", it.lines[0].1)).unwrap_or_default();
            format.lines.iter().map(move |(source, sample)| (format, *source, format!("{heading}{sample}\n")))
        })
    }

    #[test]
    fn every_sample_matches_its_pattern_and_gives_its_sign() {
        let wrong = samples().filter(|(format, source, sample)| {
            let lower = sample.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
            let cues = pattern::cues(source);
            let signs = signs(sample);
            let gives = match format.says {
                Says::Values => signs.iter().any(|sign| sign.value().is_some()),
                Says::Sign(sign) => signs.contains(&sign),
                Says::Names(call) => signs.contains(&Sign::Failed(call)),
                Says::Opens(_) => true,
            };
            !(gives
                && cues.iter().all(|cue| cue.len() >= 2)
                && cues.iter().any(|cue| lower.contains(cue))
                && pattern::compile(source).unwrap().is_match(lower.as_bytes()))
        });
        assert_eq!(wrong.map(|(_, source, _)| source).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn every_sample_has_a_keyword_by_which_a_large_log_finds_it() {
        let gap = format!("[    1.000000] {}\n", "x".repeat(200)).repeat(30);
        let mut log = gap.repeat(BLOCK / gap.len() + 1);
        let mut expected = Vec::new();
        for (_, source, sample) in samples() {
            log += &format!("{gap}{sample}");
            expected.push((source, log.lines().count() as u64, signs(&sample)));
        }
        let mut found = vec![Vec::new(); expected.len()];
        let mut file =
            |line, sign| found[expected.partition_point(|(_, last, _)| *last < line)].push(sign);
        read((log + &gap).as_bytes(), |clue| {
            clue.mentions.iter().for_each(|it| file(it.line, it.sign))
        })
        .unwrap();
        let missed = expected.iter().zip(found).filter(|((.., signs), found)| signs != found);
        assert_eq!(missed.map(|((source, ..), _)| *source).collect::<Vec<_>>(), [""; 0]);
    }
}

//! What each software prints. A line of a table is a pattern and a sample, which a test reads.
//!
//! A pattern is a regular expression, without `|` outside parentheses, for a message in lower case with
//! single spaces. `…` skips some text, `{cannot}` is any way to say `failed to`, and `{status}`,
//! `{errno}` and the other slots take values. A code's name in the group `ignored` is not that code.

pub mod code_names;
mod common;
mod compute;
pub mod counters;
mod kernel;
pub mod keywords;
pub mod pattern;
mod phrases;
mod storage;
mod tools;

use super::{kernel_log, log_words};
use crate::model::Hypothesis;
use crate::model::fact::{Call, LineMeaning, Significance, Software, Statement};

type Lines = &'static [(&'static str, &'static str)];

/// Lines that say the same.
pub struct Format {
    pub kind: RowKind,
    /// They mean this only below such a heading.
    pub under: Option<Section>,
    /// Other software says the same, so they count only beside a word of RDMA's.
    pub needs_rdma_word: bool,
    pub lines: Lines,
}

#[derive(Clone, Copy)]
pub enum RowKind {
    /// Only the codes in the slots.
    Codes,
    States(Statement),
    /// A function's name, which counts if the words around it say that it failed.
    Function(Call),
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
    /// The table that perftest prints.
    Results,
}

impl Section {
    /// How many lines it may have.
    pub fn lines(self) -> u64 {
        match self {
            Self::Cqe | Self::Results => 12,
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

/// Folded texts, of which every message that is recognised outside a section holds one.
pub fn all_keywords() -> Vec<String> {
    let phrases =
        kernel_log::phrases().map(|(phrase, _)| phrase).chain([kernel_log::FAILED_ALLOCATION]);
    let plain = code_names::keywords().chain(log_words::keywords()).map(|it| keywords::fold(&it));
    pattern::keywords().chain(phrases.map(keywords::of_phrase)).chain(plain).collect()
}

const fn row(kind: RowKind, lines: Lines) -> Format {
    Format { kind, under: None, needs_rdma_word: false, lines }
}

const fn codes(lines: Lines) -> Format {
    row(RowKind::Codes, lines)
}

const fn states(sign: Statement, lines: Lines) -> Format {
    row(RowKind::States(sign), lines)
}

const fn failed(call: Call, lines: Lines) -> Format {
    states(Statement::Failed(call), lines)
}

const fn shows(
    weight: Significance,
    reading: Hypothesis,
    words: &'static str,
    lines: Lines,
) -> Format {
    states(Statement::Shows(weight.of(reading, words)), lines)
}

impl Format {
    const fn under(self, section: Section) -> Self {
        Self { under: Some(section), ..self }
    }

    const fn if_rdma(self) -> Self {
        Self { needs_rdma_word: true, ..self }
    }

    const fn only_if(self, consumer: Software) -> Self {
        let RowKind::States(Statement::Shows(meaning)) = self.kind else { return self };
        Self {
            kind: RowKind::States(Statement::Shows(LineMeaning {
                only_if: Some(consumer),
                ..meaning
            })),
            ..self
        }
    }
}

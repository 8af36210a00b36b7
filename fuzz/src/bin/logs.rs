//! Any bytes as a log, both where every line is read and where only those near a keyword are.
#![no_main]

use std::io::Read;

use rdmatrace::diagnose::logs::LogDiagnosis;
use rdmatrace::sink::text::Style;
use rdmatrace::source::logs;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // One input in eight lies across the end of the first block, after a line that costs little.
    let padding =
        if bytes.len().is_multiple_of(8) { (256 << 10) - bytes.len().min(4096) / 2 } else { 0 };
    let input = std::io::repeat(b' ').take(padding as u64).chain(bytes);
    let mut diagnosis = LogDiagnosis::default();
    let mut last_line = 0;
    let read = logs::read(input, |clue| {
        last_line = clue.mentions.iter().map(|mention| mention.line).fold(last_line, u64::max);
        diagnosis.observe(&clue);
    });
    assert!(read.ok().is_none_or(|lines| last_line <= lines));
    for finding in diagnosis.finish().findings {
        assert!(!finding.verdict.evidence.is_empty());
        assert!(!Style::bare().finding(&finding).contains(|c: char| c.is_control() && c != '\n'));
    }
});

//! Any bytes as a log, both where every line is read and where only those near a keyword are.
#![no_main]

use rdmatrace::diagnose::logs::LogDiagnosis;
use rdmatrace::sink::text::Style;
use rdmatrace::source::logs;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut diagnosis = LogDiagnosis::default();
    let mut last_line = 0;
    let read = logs::read(bytes, |clue| {
        last_line = clue.mentions.iter().map(|mention| mention.line).fold(last_line, u64::max);
        diagnosis.observe(&clue);
    });
    assert!(read.ok().is_none_or(|lines| last_line <= lines));
    for finding in diagnosis.finish().findings {
        assert!(!finding.verdict.evidence.is_empty());
        assert!(!Style::bare().finding(&finding).contains(|c: char| c.is_control() && c != '\n'));
    }
});

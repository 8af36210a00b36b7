//! Every sample of the format tables is read as its row says.

use super::{read, scan::BLOCK};
use crate::knowledge::log_formats::{Format, RowKind, all, pattern};
use crate::model::fact::*;

fn signs(log: &str) -> Vec<Statement> {
    let mut signs = Vec::new();
    read(log.as_bytes(), |message| signs.extend(message.mentions.iter().map(|it| it.sign)))
        .unwrap();
    signs
}

/// Each sample below the heading that it needs.
fn samples() -> impl Iterator<Item = (&'static Format, &'static str, String)> {
    all().flat_map(|format| {
            let opens = |it: &&Format| matches!(it.kind, RowKind::Opens(section) if Some(section) == format.under);
            let heading = all().find(opens).map(|it| format!("{}\n\n", it.lines[0].1)).unwrap_or_default();
            format.lines.iter().map(move |(source, sample)| (format, *source, format!("{heading}{sample}\n")))
        })
}

#[test]
fn every_sample_matches_its_pattern_and_gives_its_sign() {
    let wrong = samples().filter(|(format, source, sample)| {
        let lower = sample.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        let signs = signs(sample);
        let gives = match format.kind {
            RowKind::Codes => signs
                .iter()
                .any(|sign| matches!(sign, Statement::States(_) | Statement::Counts(..))),
            RowKind::States(sign) => signs.contains(&sign),
            RowKind::Function(call) => signs.contains(&Statement::Failed(call)),
            RowKind::Opens(_) => true,
        };
        !(gives && pattern::compile(source).unwrap().is_match(lower.as_bytes()))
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
    read((log + &gap).as_bytes(), |message| {
        message.mentions.iter().for_each(|it| file(it.line, it.sign))
    })
    .unwrap();
    let missed = expected.iter().zip(found).filter(|((.., signs), found)| signs != found);
    assert_eq!(missed.map(|((source, ..), _)| *source).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_row_can_overrule_the_name_of_a_code() {
    use crate::model::WcStatus;
    let syndrome = signs("mlx5_0/1: QP 77 error: fatal error (0x88 0x0 0x0)");
    let codes: Vec<Code> = syndrome.into_iter().filter_map(Statement::value).collect();
    assert_eq!(codes, [Code::Status(WcStatus::REM_ACCESS_ERR), Code::Vendor(0x88)]);
    let spdk = signs("rdma event: CQ error on CQ 0x61, Request 0x13 (12): x");
    let codes: Vec<Code> = spdk.into_iter().filter_map(Statement::value).collect();
    assert_eq!(codes, [Code::Status(WcStatus::RETRY_EXC_ERR)]);
}

#[test]
fn the_kernel_s_phrases_and_the_names_of_codes_are_found_deep_in_a_large_log() {
    let phrases =
        crate::knowledge::kernel_log::phrases().map(|(it, _)| it.replace('…', "2 ") + "1");
    let others = [
        "ib2: P_Key 0x8002 is not found",
        "x: bad response error (7)",
        "\x1b[1mib\x1b[0m7: failed, err -12",
    ];
    let lines: String = phrases
        .chain(others.map(Into::into))
        .map(|it| format!("[1.000000] {it}\n[1.000000] x\n"))
        .collect();
    let before = format!("{}\n", " ".repeat(BLOCK - 1));
    let shallow = signs(&lines);
    assert!(shallow.len() >= lines.lines().count() / 2);
    assert_eq!(signs(&format!("{before}{lines}")), shallow);
}

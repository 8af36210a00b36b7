//! `rdmatrace explain`, run as its users run it.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rdmatrace::diagnose::logs::{Explanation, LogDiagnosis};
use rdmatrace::model::Cause;
use rdmatrace::source::logs;
use serde_json::{Value, json};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn run(arguments: &[&str], input: &[u8]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rdmatrace"));
    command.arg("explain").args(arguments);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

fn report(arguments: &[&str], input: &[u8]) -> (Value, i32) {
    let output = run(&[arguments, &["--json"]].concat(), input);
    (serde_json::from_slice(&output.stdout).unwrap(), output.status.code().unwrap())
}

fn explain(log: impl AsRef<[u8]>) -> Explanation {
    let mut diagnosis = LogDiagnosis::default();
    logs::read(log.as_ref(), |clue| diagnosis.observe(&clue)).unwrap();
    diagnosis.finish()
}

fn causes(log: impl AsRef<[u8]>) -> Vec<Cause> {
    explain(log).findings.iter().map(|finding| finding.verdict.cause).collect()
}

/// Each fixture's name, log and label.
fn cases() -> Vec<(String, String, Value)> {
    let folders =
        fs::read_dir(root().join("tests/fixtures/logs")).unwrap().map(|it| it.unwrap().path());
    let case = |folder: PathBuf| {
        let read = |name| fs::read_to_string(folder.join(name)).unwrap();
        let name = folder.file_name().unwrap().to_string_lossy().into_owned();
        (name, read("input.log"), serde_json::from_str(&read("expect.json")).unwrap())
    };
    let cases: Vec<_> = folders.filter(|path| path.is_dir()).map(case).collect();
    assert!(cases.len() >= 40);
    cases
}

#[test]
fn every_labelled_log_gives_its_one_cause_and_exactly_its_facts() {
    let mut wrong = Vec::new();
    for (name, log, label) in cases() {
        let Explanation { findings, facts, .. } = explain(log);
        let causes: Vec<Cause> = findings.iter().map(|finding| finding.verdict.cause).collect();
        let (facts, labelled) = (json!(facts), label["facts"].as_array().unwrap());
        let is_stated = |fact: &Value| {
            let agrees = |found: &Value| {
                fact.as_object().unwrap().iter().all(|(key, value)| found[key] == *value)
            };
            facts.as_array().unwrap().iter().any(agrees)
        };
        let same_facts =
            labelled.iter().all(is_stated) && labelled.len() == facts.as_array().unwrap().len();
        if json!(causes) != json!([label["cause"]]) || !same_facts {
            wrong.push(format!("{name}: {causes:?} {facts}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn wrap(log: &str, width: usize, prefix: &str) -> String {
    let mut wrapped = String::new();
    for mut line in log.lines() {
        while line.len() > width {
            let indent = line.len() - line.trim_start().len();
            let last = line[..=width].rfind(' ').filter(|&at| at > indent);
            let Some(at) = last.or_else(|| Some(width + line[width..].find(' ')?)) else { break };
            wrapped += &format!("{prefix}{}\n", line[..at].trim_end());
            line = line[at..].trim_start();
        }
        wrapped += &format!("{prefix}{line}\n");
    }
    wrapped
}

fn html(log: &str, line_end: &str) -> String {
    let word = |word: &str| {
        let pieces = word.as_bytes().chunks(7).map(|piece| {
            let piece = String::from_utf8_lossy(piece).replace('&', "&amp;").replace('<', "&lt;");
            piece.replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
        });
        pieces.collect::<Vec<_>>().join("<wbr>")
    };
    let line = |line: &str| {
        line.split(' ').map(word).collect::<Vec<_>>().join(" ").replace("  ", "&nbsp; ")
    };
    format!(
        "<div dir=\"ltr\">{}</div>",
        log.lines().map(|it| line(it) + line_end).collect::<String>()
    )
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The log as mail, terminals, editors and journals leave it.
fn forms(log: &str) -> Vec<(String, Vec<u8>)> {
    let each = |dress: &dyn Fn(&str) -> String| {
        log.lines().map(|line| dress(line) + "\n").collect::<String>().into_bytes()
    };
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    let windows = format!("\u{feff}{}", log.replace('\n', "\r\n"));
    let forms = [
        ("html", html(log, "<br>\n").into()),
        ("html on one line", html(log, "<br>").into()),
        ("wrapped html", html(&wrap(log, 72, "> "), "<br>\n").into()),
        ("crlf", windows.clone().into()),
        ("cr", log.replace('\n', "\r").into()),
        ("utf-16", utf16(&windows, u16::to_le_bytes)),
        ("utf-16 without a mark", utf16(log, u16::to_be_bytes)),
        ("gzip", gzip(log.as_bytes())),
        ("gzip of utf-16", gzip(&utf16(&windows, u16::to_le_bytes))),
        (
            "invalid utf-8",
            log.lines().flat_map(|it| [it.as_bytes(), b" \xff\xe9\n"].concat()).collect(),
        ),
        (
            "colour",
            each(&|line| {
                format!("\x1b[32m{}\x1b[0m", line.replace(": ", "\x1b[m\x1b[K: \x1b[1;31m"))
            }),
        ),
        ("indented", each(&|line| format!("    {line}"))),
        ("blank lines", each(&|line| format!("{line}\n"))),
        (
            "syslog",
            each(&|line| {
                if line.starts_with("Mar ") {
                    line.into()
                } else {
                    format!("Mar  4 10:12:07 node-a app[7]: {line}")
                }
            }),
        ),
        ("journal", each(&|line| json!({"_PID": "1", "MESSAGE": line}).to_string())),
        ("journal bytes", each(&|line| json!({"MESSAGE": line.as_bytes()}).to_string())),
        (
            "in a letter",
            format!("Hello,\n\nwe see this since Monday:\n\n{log}\nAny idea?\n").into(),
        ),
    ];
    let wrapped = (40..=100).step_by(4).map(|width| {
        (format!("wrapped at {width}"), wrap(log, width, ["", "> ", "> > "][width % 3]).into())
    });
    forms.into_iter().map(|(name, bytes)| (name.to_owned(), bytes)).chain(wrapped).collect()
}

fn answer(log: &[u8]) -> (Vec<Cause>, Vec<String>) {
    let Explanation { findings, facts, .. } = explain(log);
    (
        findings.iter().map(|it| it.verdict.cause).collect(),
        facts.iter().map(|it| it.value.to_string()).collect(),
    )
}

#[test]
fn every_form_of_a_log_gives_the_same_answer() {
    let mut wrong = Vec::new();
    for (name, log, _) in cases() {
        let clean = answer(log.as_bytes());
        for (form, bytes) in forms(&log).into_iter().filter(|(_, bytes)| answer(bytes) != clean) {
            wrong.push(format!("{name}, {form}: {:?}, not {clean:?}", answer(&bytes)));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn noise(bytes: usize) -> String {
    let line = "[    1.000000] usb 1-1: new high-speed USB device number 2 using xhci_hcd\n";
    line.repeat(bytes / line.len())
}

#[test]
fn a_wrapped_message_is_found_wherever_a_block_ends() {
    let message = "poll of the queue gave\na result, for which the work completion status =\n12, after a while\n";
    for shift in (0..message.len()).step_by(9) {
        let mut log = noise(2 * 256 * 1024 - 200);
        log += &format!("{}\n", "x".repeat(2 * 256 * 1024 - log.len() - shift - 40));
        let first = log.lines().count() as u64 + 1;
        let facts = explain(log + message + &noise(1000)).facts;
        assert_eq!(
            facts.iter().map(|it| (it.value.parts().1, it.line)).collect::<Vec<_>>(),
            [(12, Some(first + 2))]
        );
    }
}

#[test]
fn every_labelled_log_gives_the_same_answer_deep_in_a_large_one() {
    let before = format!("{}\n", "x".repeat(1000)).repeat(270) + &noise(2000);
    for (name, log, _) in cases() {
        assert_eq!(
            answer(format!("{before}{log}{}", noise(2000)).as_bytes()),
            answer(log.as_bytes()),
            "{name}"
        );
    }
}

#[test]
fn logs_without_an_rdma_fault_give_nothing() {
    let log = fs::read_to_string(root().join("tests/fixtures/logs/no-fault.log")).unwrap();
    for (form, bytes) in forms(&log) {
        assert_eq!(answer(&bytes), (vec![], vec![]), "{form}");
    }
    let lines = log.lines().count();
    assert_eq!(
        report(&[], log.as_bytes()),
        (json!({"schema": 1, "findings": [], "facts": [], "lines": lines}), 0)
    );
}

const FLUSH: &str = "app: wc.status = 5, wc.vendor_err = 249\n";

#[test]
fn the_root_cause_takes_in_flushes_before_and_after_it() {
    let log = format!("{FLUSH}app: wc.status = 10 on mlx5_1 to 192.0.2.9\n{}", FLUSH.repeat(500));
    let (report, exit) = report(&[], log.as_bytes());
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!((&finding["cause"], exit), (&json!("remote-access"), 2));
    assert_eq!(finding["counts"], json!({"events": 502, "flushes": 501}));
    assert_eq!(
        (&finding["device"]["name"], &finding["peer"]["addr"]),
        (&json!("mlx5_1"), &json!("192.0.2.9"))
    );
    assert!(finding["evidence"][0]["message"].as_str().unwrap().starts_with("line 2: "));
    assert!(
        finding["evidence"][1]["message"].as_str().unwrap().ends_with("249 (and 500 more like it)")
    );
    assert_eq!(report["facts"][0]["count"], 501);
}

#[test]
fn a_fault_explains_only_what_is_near_it_and_on_its_device() {
    let log = |time, device| {
        format!(
            "[  100.000000] mlx5_0: async event port error (10)\n[ {time}.000000] {device}: wc.status = 12\n"
        )
    };
    assert_eq!(causes(log(101, "mlx5_0")), [Cause::PortDown]);
    assert_eq!(causes(log(9000, "mlx5_0")), [Cause::PortDown, Cause::PeerUnreachable]);
    assert_eq!(causes(log(101, "mlx5_1")), [Cause::PortDown, Cause::PeerUnreachable]);
}

#[test]
fn the_lines_of_two_hosts_in_one_paste_tell_of_one_failure() {
    let log = "[80296.000000] app: wc.status = 9\n\nand on its peer:\n\n[  108.000000] app: wc.status = 1\n";
    assert_eq!(causes(log), [Cause::MessageTooLong]);
}

#[test]
fn quoted_printable_mail_may_break_a_line_after_a_space() {
    let log = "[561889.100000] infiniband mlx5_0: dump_cqe:272:(pid 709): dump error cqe=0A=\n\
               [561889.100001] 00000030: 00 00 00 00 00 00 88 13 08 00 01 23 00 17 =\n\
               60 d2\n";
    assert_eq!(causes(log), [Cause::RemoteAccess]);
}

#[test]
fn a_link_counts_only_while_it_is_down_or_if_it_flaps() {
    let [down, up] =
        ["down", "up"].map(|state| format!("mlx5_core 0000:3b:00.0 eth2: Link {state}\n"));
    let failure = "app: wc.status = 12\n";
    assert_eq!(causes(format!("{down}{failure}{up}")), [Cause::PortDown]);
    assert_eq!(causes(format!("{down}{up}{failure}")), [Cause::PeerUnreachable]);
    assert_eq!(causes(format!("{down}{up}").repeat(3)), [Cause::LinkFlapping]);
    let boot = ["eth2", "eth3", "eth4"].map(|name| format!("{down}{up}").replace("eth2", name));
    assert_eq!(causes(boot.concat()), []);
}

#[test]
fn an_unused_second_port_is_harmless() {
    let ibstat =
        |first| format!("CA 'mlx4_0'\n\tPort 1:\n\t\tState: {first}\n\tPort 2:\n\t\tState: Down\n");
    assert_eq!(causes(ibstat("Active")), [Cause::Harmless]);
    assert_eq!(causes(ibstat("Down")), [Cause::PortDown]);
    assert_eq!(
        explain(ibstat("Active")).findings[0].subject.device.as_ref().unwrap().to_string(),
        "mlx4_0/2"
    );
}

#[test]
fn files_are_read_together_and_one_that_fails_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let [client, server, missing] =
        ["client", "server", "missing"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&client, FLUSH).unwrap();
    fs::write(&server, "app: IBV_WC_LOC_LEN_ERR\n").unwrap();
    let (both, _) = report(&[&client, &server], b"");
    assert_eq!(both["findings"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&both["findings"][0]["cause"], &both["facts"][2]["file"]),
        (&json!("message-too-long"), &json!(server))
    );
    let output = run(&[&client, &missing], b"");
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&output.stderr).contains("missing: No such file"));
    assert!(String::from_utf8_lossy(&output.stdout).contains("flush-only"));
}

#[test]
fn what_is_not_text_is_refused_with_the_reason() {
    let cut = gzip(noise(100_000).as_bytes());
    for (input, reason) in [
        (&b"\xfd7zXZ\0\0\0"[..], "xz -dc"),
        (b"LPKSHHRH", "journalctl"),
        (&cut[..cut.len() / 2], "cannot read -"),
    ] {
        let output = run(&[], input);
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b""[..]));
        assert!(String::from_utf8_lossy(&output.stderr).contains(reason), "{output:?}");
    }
}

#[test]
fn lists_are_bounded_and_say_so() {
    let letters =
        |n: u32| n.to_string().bytes().map(|digit| char::from(digit + 49)).collect::<String>();
    let log: String = (1..400)
        .map(|n| format!("app: {} wc.status = 12 vendor_err {n:#x}\n", letters(n)))
        .collect();
    let (report, _) = report(&[], (log + "app: wc.status = 13\n").as_bytes());
    assert_eq!(
        (&report["truncated"], &report["findings"][0]["truncated"]),
        (&json!(true), &json!(true))
    );
    assert_eq!(report["facts"].as_array().unwrap().len(), 257);
    assert_eq!(report["facts"][256]["name"], "RNR_RETRY_EXC_ERR");
}

#[test]
fn a_log_cannot_steer_the_terminal() {
    let output = run(&[], "wc.status = 12 \x1b]0;title\x07 &#27;[2J \u{202e}\n".as_bytes());
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        text.contains("peer-unreachable") && !text.contains(['\x1b', '\x07', '\u{202e}']),
        "{text}"
    );
}

#[test]
fn codes_and_causes_are_looked_up() {
    let (found, exit) = report(&["--code", "status=12", "--code", "vendor=0x81"], b"");
    assert_eq!((&found["findings"][0]["cause"], exit), (&json!("peer-unreachable"), 0));
    assert_eq!(
        found["facts"][1]["meaning"],
        "on mlx4 and mlx5, usually seen with RETRY_EXC_ERR (12)"
    );
    assert_eq!(report(&["--code", "reject=8"], b"").0["findings"][0]["cause"], "no-listener");
    assert_eq!(report(&["--code", "status=99"], b"").0["facts"][0]["code"], 99);
    let failed_adapter = ["--code", "status=5", "--code", "vendor=5", "--driver", "mlx5"];
    assert_eq!(report(&failed_adapter, b"").0["findings"][0]["cause"], "device-fatal");
    let article = run(&["--cause", "flush-only"], b"");
    assert!(
        article.status.success() && String::from_utf8_lossy(&article.stdout).contains("aftermath")
    );
    for wrong in [&["--code", "12"][..], &["--cause", "gremlins"], &["--cause", "none", "file"]] {
        assert_eq!(run(wrong, b"").status.code(), Some(3));
    }
}

#[test]
fn the_page_of_causes_is_the_catalogue() {
    let command = "RDMATRACE_REWRITE=1 cargo test -p rdmatrace --test explain causes";
    let mut page = format!(
        "# Causes\n\nEvery finding names one of these ids. They are stable, so alerts can be written against them.\n\
         `rdmatrace explain --cause ID` prints one entry. In a finding, the words in capitals are filled in.\n\n\
         This page is generated from `agent/src/knowledge/causes.rs`. To rewrite it:\n\n    {command}\n"
    );
    let mut family = "";
    for cause in Cause::ALL {
        let article = cause.article();
        if std::mem::replace(&mut family, article.family) != article.family {
            page += &format!("\n## {family}\n");
        }
        page += &format!(
            "\n### {cause}\n\n{}\n\nUsual reasons: {}\n\n",
            article.meaning, article.reasons
        );
        let checks = &cause.next_steps(&Default::default())[..article.checks.len()];
        if !checks.is_empty() {
            page += &format!("Check:\n\n    {}\n\n", checks.join("\n    "));
        }
        page += &format!("Remedy: {}\n", article.remedy);
    }
    let path = root().join("docs/causes.md");
    if std::env::var_os("RDMATRACE_REWRITE").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == page,
        "docs/causes.md is out of date; run: {command}"
    );
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_log_gives_facts_only_on_lines_that_it_has(
        case in any::<prop::sample::Index>(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), "[\n\r :=<>&;é😀-]|[0-9]{1,24}|\\PC"), 1..12),
    ) {
        static CASES: std::sync::LazyLock<Vec<(String, String, Value)>> = std::sync::LazyLock::new(cases);
        let mut log = case.get(&CASES).1.clone();
        for (at, text) in damage {
            log.insert_str(log.floor_char_boundary(at.index(log.len())), &text);
        }
        let lines = 1..=log.lines().count() as u64;
        prop_assert!(explain(&log).facts.iter().all(|fact| fact.line.is_some_and(|line| lines.contains(&line))));
    }
}

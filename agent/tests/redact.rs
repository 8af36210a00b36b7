//! `--redact` leaves no name or address, and changes no verdict.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use flate2::read::MultiGzDecoder;
use serde_json::Value;

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(path)
}

fn rdmatrace(arguments: &str, paths: &[&Path]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rdmatrace"));
    let output = command.args(arguments.split(' ')).args(paths).output().unwrap();
    assert!(!output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// A recording that was never closed ends in the middle.
fn unzip(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    let _ = MultiGzDecoder::new(bytes).read_to_end(&mut plain);
    plain
}

fn verdict(finding: &Value) -> String {
    ["type", "cause", "confidence", "severity", "resolution"]
        .map(|key| finding[key].to_string())
        .join(" ")
}

fn verdicts_of_stream(stream: &str) -> Vec<String> {
    let lines = stream.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["cause"].is_string()).map(|line| verdict(&line)).collect()
}

#[track_caller]
fn assert_hidden(what: &str, text: &str, secrets: &[&str]) {
    for secret in secrets {
        let line = text.lines().find(|line| line.contains(secret));
        assert_eq!(line, None, "{what} shows {secret}");
    }
}

#[test]
fn a_bundle_holds_no_original_value_and_replays_to_the_same_verdicts() {
    let own_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut secrets = vec![
        "ironwood",
        "192.0.2.",
        "2001:db8:",
        "fe00:1",
        "fe00:0001",
        "projects",
        "apollo",
        "1dc6d167",
    ];
    // A short or common name is in the product's own words too.
    secrets.extend(Some(own_name.as_str()).filter(|name| name.len() > 9));
    let recorded =
        fs::read(fixture("lab/nfs_client.server_killed_under_writes.client.6.12.jsonl.gz"))
            .unwrap();
    let recording = String::from_utf8(unzip(&recorded)).unwrap();
    let recording = recording
        .replace(r#""host":"client""#, r#""host":"ironwood-17""#)
        .replace("/mnt/data", "/projects/apollo");
    let folder = tempfile::tempdir().unwrap();
    let [original, bundle, page] =
        ["recording.jsonl", "ticket.tgz", "page.html"].map(|name| folder.path().join(name));
    fs::write(&original, recording).unwrap();

    let flags = format!("--recordings {} --html {} --bundle", original.display(), page.display());
    let report =
        rdmatrace(&format!("postmortem --redact --since 2026-01-01T00:00:00Z {flags}"), &[&bundle]);
    assert!(report.contains("peer-unreachable"), "{report}");
    assert_hidden("the report", &report, &secrets);
    assert_hidden("the page", &fs::read_to_string(page).unwrap(), &secrets);
    let archive = unzip(&fs::read(&bundle).unwrap());
    for file in tar::Archive::new(&archive[..]).entries().unwrap() {
        let (mut file, mut bytes) = (file.unwrap(), Vec::new());
        let name = file.path().unwrap().display().to_string();
        file.read_to_end(&mut bytes).unwrap();
        let bytes = if name.ends_with(".gz") { unzip(&bytes) } else { bytes };
        assert_hidden(&name, &format!("{name}\n{}", String::from_utf8_lossy(&bytes)), &secrets);
    }
    assert_hidden("the bundle's name for itself", &rdmatrace("replay --all", &[&bundle]), &secrets);
    let verdicts = verdicts_of_stream(&rdmatrace("replay --json", &[&original]));
    assert!(!verdicts.is_empty());
    assert_eq!(verdicts_of_stream(&rdmatrace("replay --json", &[&bundle])), verdicts);
}

#[test]
fn recordings_keep_their_verdicts() {
    let folder = tempfile::tempdir().unwrap();
    let files = fs::read_dir(fixture("lab")).unwrap();
    let small = files.map(Result::unwrap).filter(|file| file.metadata().unwrap().len() < 8000);
    for path in
        small.map(|file| file.path()).filter(|path| path.extension().is_some_and(|it| it == "gz"))
    {
        let bundle = folder.path().join(path.file_name().unwrap());
        let flags = format!("--recordings {} --bundle", path.display());
        rdmatrace(
            &format!("postmortem --redact --json --since 2000-01-01T00:00:00Z {flags}"),
            &[&bundle],
        );
        let [before, after] =
            [&path, &bundle].map(|file| rdmatrace("replay --json --all", &[file]));
        assert_hidden(&path.display().to_string(), &after, &["192.0.2.", "198.51.100.", "/mnt/"]);
        assert_eq!(verdicts_of_stream(&after), verdicts_of_stream(&before), "{path:?}");
    }
}

#[test]
fn explain_hides_what_logs_name_and_keeps_its_verdicts() {
    let secrets = ["192.0.2.", "198.51.100.", "203.0.113.", "node-a", "node-b", "node-c", "/home/"];
    for case in fs::read_dir(fixture("logs")).unwrap() {
        let log = case.unwrap().path().join("input.log");
        if !log.exists() {
            continue;
        }
        let [plain, redacted] =
            ["explain --json", "explain --json --redact"].map(|it| rdmatrace(it, &[&log]));
        let verdicts = |report: &str| {
            let report: Value = serde_json::from_str(report).unwrap();
            Vec::from_iter(report["findings"].as_array().unwrap().iter().map(verdict))
        };
        assert_eq!(verdicts(&redacted), verdicts(&plain));
        assert_hidden(&log.display().to_string(), &redacted, &secrets);
        assert_hidden(
            &log.display().to_string(),
            &rdmatrace("explain --redact", &[&log]),
            &secrets,
        );
    }
}

//! `rdmatrace replay` on inputs that are compressed, very large, or from many hosts.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output};

use flate2::Compression;
use flate2::write::GzEncoder;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};

fn replay(folder: &Path, arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rdmatrace"));
    command.arg("replay").args(arguments.split(' ')).current_dir(folder).output().unwrap()
}

#[track_caller]
fn stdout(output: Output) -> String {
    assert_eq!(
        (output.status.code(), String::from_utf8_lossy(&output.stderr)),
        (Some(0), "".into())
    );
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn refusal(output: Output) -> String {
    assert_eq!(output.status.code(), Some(3));
    String::from_utf8(output.stderr).unwrap()
}

/// A recording whose lines are a second apart.
fn recording(host: &str, events: impl IntoIterator<Item = Value>) -> String {
    let segment = json!({"type": "recording.segment", "format": 1});
    let line = |(seq, mut line): (i64, Value)| {
        let time = jiff::Timestamp::from_second(1_800_000_000 + seq).unwrap().to_string();
        let common = json!({"schema": 1, "seq": seq, "run": host, "host": host, "time": time, "mono_us": seq * 1_000_000});
        line.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        format!("{line}\n")
    };
    (0..).zip([segment].into_iter().chain(events)).map(line).collect()
}

fn timeout() -> Value {
    json!({
        "type": "completion.error", "status": {"code": 12}, "device": {"name": "mlx5_0", "port": 1},
        "qp": {"num": 17}, "peer": {"addr": "192.0.2.2", "port": 20049},
    })
}

fn tar(name: &str, content: &[u8]) -> Vec<u8> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(content.len() as u64);
    archive.append_data(&mut header, name, content).unwrap();
    archive.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    compress_to_vec(bytes, CompressionLevel::Fastest)
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    Command::new("xz").arg("-c").arg(file.path()).output().expect("xz on the PATH").stdout
}

#[test]
fn xz_and_zstd_read_like_plain_files_and_other_formats_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let text = recording("a", [timeout()]).into_bytes();
    let run = |bytes: &[u8]| {
        fs::write(folder.path().join("input"), bytes).unwrap();
        replay(folder.path(), "input")
    };
    let expected = stdout(run(&text));
    assert!(expected.contains("peer-unreachable"), "{expected}");
    for compress in [xz, zstd] {
        assert_eq!(stdout(run(&compress(&text))), expected);
        assert_eq!(stdout(run(&compress(&tar("b/a.jsonl", &text)))), expected);
        assert_eq!(stdout(run(&tar("b/a.jsonl.z", &compress(&text)))), expected);
    }
    assert!(refusal(run(b"BZh11AY&SY\0\0")).contains("compressed with bzip2"));
}

#[test]
fn a_bundle_may_unpack_to_more_than_the_memory_limit() {
    let folder = tempfile::tempdir().unwrap();
    let (text, blank) = (recording("a", [timeout()]), gzip(&[b' '; 1 << 20]));
    // A tar header, then 100 MiB that compress to almost nothing.
    let mut header = tar::Header::new_gnu();
    header.set_path("b/a.jsonl").unwrap();
    header.set_size(100 << 20);
    header.set_cksum();
    let first = format!("{text}{}", " ".repeat((1 << 20) - text.len()));
    let bundle = [gzip(header.as_bytes()), gzip(first.as_bytes()), blank.repeat(99)].concat();
    fs::write(folder.path().join("bundle"), bundle).unwrap();
    assert!(stdout(replay(folder.path(), "bundle --max-memory 80M")).contains("peer-unreachable"));
}

#[test]
fn an_input_that_would_fill_the_memory_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let run = |number: u32| {
        let mount = json!({"type": "mount.added", "fs_type": "nfs", "export": "x".repeat(4000), "mounts": ["/a", "/b", "/c"]});
        recording(&number.to_string(), [mount])
    };
    fs::write(folder.path().join("runs"), (0..5000).map(run).collect::<String>()).unwrap();
    let refusal = refusal(replay(folder.path(), "runs --max-memory 64M"));
    assert!(refusal.contains("more than 64 MiB of memory"), "{refusal}");
}

#[test]
fn hosts_that_are_read_once_give_the_same_lines_as_hosts_that_are_read_twice() {
    let folder = tempfile::tempdir().unwrap();
    for (host, quiet) in [("a", 5), ("b", 3), ("c", 400)] {
        let ticks = |count| std::iter::repeat_n(json!({"type": "agent.tick"}), count);
        let text = recording(host, ticks(quiet).chain([timeout()]).chain(ticks(100)));
        fs::write(folder.path().join(format!("{host}.jsonl")), text).unwrap();
    }
    // Too many lines to keep in half of 96 MiB, all of them after `--until`.
    let late = json!({"type": "agent.loss", "source": "ring", "lost": 1});
    let ticks = std::iter::repeat_n(json!({"type": "agent.tick"}), 600);
    let text = recording("d", ticks.chain(std::iter::repeat_n(late, 70_000)));
    fs::write(folder.path().join("d.jsonl"), text).unwrap();
    let window = ". --since 2027-01-15T08:00:02Z --until 2027-01-15T08:09:00Z";
    let once = stdout(replay(folder.path(), window));
    assert!(once.contains("2 hosts blame 192.0.2.2"), "{once}");
    assert_eq!(stdout(replay(folder.path(), &format!("{window} --max-memory 96M"))), once);
}

#[test]
fn a_filter_sees_every_mount_of_an_incident() {
    let folder = tempfile::tempdir().unwrap();
    let mount = |number: u32| {
        json!({
            "type": "mount.added", "fs_type": "nfs", "export": "s:/", "transport": "rdma",
            "mounts": [format!("/mnt/{number:03}")], "peer": {"addr": "192.0.2.2", "port": 20049},
        })
    };
    fs::write(folder.path().join("a"), recording("a", (0..100).map(mount).chain([timeout()])))
        .unwrap();
    let opened = |mount: &str| {
        let text = stdout(replay(folder.path(), &format!("a --json --mount {mount}")));
        let mut lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.find(|line| line["type"] == "incident.opened")
    };
    let incident = opened("/mnt/099").expect("the incident");
    assert_eq!(incident["mounts"].as_array().unwrap().len(), 16);
    assert_eq!(
        (&incident["counts"]["affected_mounts"], &incident["truncated"]),
        (&json!(100), &json!(true))
    );
    assert_eq!(opened("/mnt/100"), None);
}

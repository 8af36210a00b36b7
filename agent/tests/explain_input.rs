//! What `explain` reads, and what it refuses.

use std::fs;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

const FAULT: &str = "app: wc.status = 12\n";
// `printf 'app: wc.status = 12\n'` piped through each tool.
const XZ: &[u8] = b"\xfd7zXZ\x00\x00\x01i\x22\xde6\x02\x00!\x01\x0c\x00\x00\x00\x8f\x98A\x9c\x01\x00\x13app: wc.status = 12\x0a\x00]l\xde\xad\x00\x01(\x14\xfc\xcf\x01g\x90B\x99\x0d\x01\x00\x00\x00\x00\x01YZ";
const ZSTD: &[u8] = b"(\xb5/\xfd\x04X\xa1\x00\x00app: wc.status = 12\x0ai\xbf\xaf\xab";
const PZSTD: &[u8] = b"P*M\x18\x04\x00\x00\x00!\x00\x00\x00(\xb5/\xfd\x04X\xa1\x00\x00app: wc.status = 12\x0ai\xbf\xaf\xab";
const BZIP2: &[u8] = b"BZh11AY&SY\xc4\xf6\x18l\x00\x00\x04\xd9\x80\x00\x10@\x010\x12(\x00N\x80 \x001\x00\x00\x0a1=52z@\xa9\xf04\xc6\xd4}+pp]\xc9\x14\xe1BC\x13\xd8a\xb0";
const LZMA: &[u8] = b"]\x00\x00\x80\x00\xff\xff\xff\xff\xff\xff\xff\xff\x000\x9c,t =\x99]u\x8a\xb45\x09\xd8\xca\x07\xc9`\x1d+\xd5\xb2nI\xff\xff\xedF\x00\x00";

fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rdmatrace"));
    command.args(["explain", "--json"]);
    command
}

/// The exit code, the report and stderr for a folder of these files, or for the one file.
fn explain(files: &[(&str, &[u8])]) -> (i32, Value, String) {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let path = if let [(name, _)] = files { name } else { "." };
    let output = command().current_dir(&folder).arg(path).output().unwrap();
    let report = serde_json::from_slice(&output.stdout).unwrap_or_default();
    (output.status.code().unwrap(), report, String::from_utf8(output.stderr).unwrap())
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

fn random(length: usize) -> Vec<u8> {
    let mut generator = fastrand::Rng::with_seed(1);
    (0..length).map(|_| generator.u8(..)).collect()
}

#[test]
fn what_cannot_be_read_is_never_healthy() {
    let cut = &tar(&[("log", "quiet\n".repeat(200).as_bytes())])[..1000];
    for (bytes, cause) in [
        (&b""[..], "is empty"),
        (&[0; 4096], "is empty"),
        (&gzip(""), "is empty"),
        (&random(200), "binary data"),
        (&random(1 << 20), "binary data"),
        (BZIP2, "bzip2"),
        (LZMA, "lzma"),
        (&tar(&[("a.bz2", BZIP2)]), "log/a.bz2: it is compressed with bzip2"),
        (cut, "EOF"),
    ] {
        let (exit, _, stderr) = explain(&[("log", bytes)]);
        assert!(exit == 3 && stderr.contains(cause), "{cause}: {exit} {stderr}");
    }
}

#[test]
fn compressed_files_and_archives_are_read() {
    let archive =
        tar(&[("core", &random(600)), ("empty", b""), ("var/log/messages.1.gz", &gzip(FAULT))]);
    for bytes in [XZ, ZSTD, PZSTD, &archive] {
        let (exit, report, _) = explain(&[("log", bytes)]);
        assert_eq!((exit, &report["findings"][0]["cause"]), (2, &json!("peer-unreachable")));
    }
    assert_eq!(explain(&[("log", &archive)]).1["facts"][0]["file"], "log/var/log/messages.1.gz");
}

#[test]
fn text_without_an_rdma_line_says_so() {
    let (exit, report, _) = explain(&[("log", b"caf\xe9: out of beans\n")]);
    assert_eq!((exit, &report["no_rdma_lines"]), (0, &json!(true)));
    let (exit, report, _) = explain(&[("log", b"RPC: Registered rdma transport module.\n")]);
    assert_eq!((exit, report.get("no_rdma_lines")), (0, None));
}

#[test]
fn last_month_s_fault_is_not_the_cause_of_today_s() {
    let old = gzip(
        "Feb  4 10:12:07 node-a app[7]: mlx5_0: async event port error (10)\nFeb  4 10:12:08 node-a app[7]: wc.status = 12 to 192.0.2.1\n",
    );
    let new = b"Mar  4 10:12:09 node-a app[7]: wc.status = 12 to 192.0.2.2\n";
    let files = [("messages", &new[..]), ("messages.4.gz", &old)];
    for (_, report, _) in [explain(&files), explain(&[("logs.tar", &tar(&files))])] {
        let [today, earlier] = &report["findings"].as_array().unwrap()[..] else {
            panic!("{report}")
        };
        assert_eq!(
            (&today["cause"], &today["peer"]["addr"]),
            (&json!("peer-unreachable"), &json!("192.0.2.2"))
        );
        assert_eq!(
            (&earlier["cause"], &earlier["severity"]),
            (&json!("port-down"), &json!("warning"))
        );
    }
    assert_eq!(explain(&files).1["facts"][0]["file"], "./messages.4.gz");
}

#[test]
fn wrapped_lines_give_the_verdict_of_the_plain_text() {
    // Only the program's name says that the first is about RDMA, and only the times part the others.
    let lines = [
        (0, "rping", "connection failed: Connection refused"),
        (2000, "app", "\x1b[31mmlx5_0: async event port error (10)\x1b[0m"),
        (4000, "app", "wc->status = 12 <on> mlx5_0"),
    ];
    let forms = lines.map(|(seconds, program, text)| {
        let time = jiff::Timestamp::from_second(1_709_547_127 + seconds).unwrap();
        let micros = time.as_microsecond().to_string();
        let plain = format!("{} node-a {program}: {text}", time.strftime("%b %e %T"));
        let entry = json!({"__REALTIME_TIMESTAMP": micros, "_HOSTNAME": "node-a", "SYSLOG_IDENTIFIER": program,
            "_CMDLINE": "echo no IB devices found", "MESSAGE": text.as_bytes()});
        let export = format!("__REALTIME_TIMESTAMP={micros}\n_HOSTNAME=node-a\nSYSLOG_IDENTIFIER={program}\n_CMDLINE=echo no IB devices found\nMESSAGE\n");
        let docker = json!({"log": format!("{plain}\n"), "stream": "stderr"}).to_string().replace('>', "\\u003e");
        [
            plain.clone().into_bytes(),
            entry.to_string().into_bytes(),
            format!("{entry:#}").into_bytes(),
            [export.as_bytes(), &(text.len() as u64).to_le_bytes(), text.as_bytes(), b"\n"].concat(),
            json!({"message": docker, "kubernetes": {"pod_name": "no IB devices found"}}).to_string().into_bytes(),
            docker.into_bytes(),
            format!("{time} stdout F {plain}").into_bytes(),
        ]
    });
    for form in 0..forms[0].len() {
        let log = forms.each_ref().map(|line| &line[form][..]).join(&b'\n');
        let findings = explain(&[("log", &log)]).1["findings"].take();
        let findings = findings.as_array().unwrap();
        let causes: Vec<_> = findings.iter().map(|it| it["cause"].as_str().unwrap()).collect();
        assert_eq!(causes, ["port-down", "peer-unreachable", "no-listener"], "form {form}");
        assert!(findings[0]["message"].as_str().unwrap().contains("on node-a"), "form {form}");
    }
}

#[test]
fn ctrl_c_prints_what_was_found_so_far() {
    let mut child = command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    // This is more than a pipe holds, so the write returns only once the program reads.
    let log = format!("{FAULT}{}", format!("{}\n", " ".repeat(999)).repeat(100));
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(log.as_bytes()).unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let mut report = String::new();
    child.stdout.take().unwrap().read_to_string(&mut report).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(2));
    assert!(report.contains("peer-unreachable"), "{report}");
}

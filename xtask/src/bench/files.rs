//! `replay` and `explain` on this machine, beside `jq` and ripgrep.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use lab::host;
use serde_json::{Value, json};

use super::{heading, log, row, spread};

const ONE_CORE: [&str; 3] = ["taskset", "-c", "0"];

pub fn measure(rounds: usize) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (file, report) = (scratch.path().join("input.jsonl"), scratch.path().join("time"));
    let rdmatrace = host::target().join("release/rdmatrace").display().to_string();
    let time_on = |command: &[&str], input: &Path| -> Result<(Vec<f64>, String)> {
        let runs =
            (0..rounds).map(|_| timed(command, input, &report)).collect::<Result<Vec<_>>>()?;
        let peak = runs.iter().map(|run| run.1).fold(0.0, f64::max);
        Ok((runs.into_iter().map(|run| run.0).collect(), format!("{:.0}", peak / 1024.0)))
    };

    let time = |command: &[&str]| time_on(command, &file);
    let replay = [&rdmatrace, "replay", "--json"];
    let replay_on_one_core = [&ONE_CORE[..], &replay].concat();
    let rate = |events: u64, seconds: Vec<f64>| {
        spread(seconds.iter().map(|seconds| events as f64 / seconds / 1000.0).collect(), 0)
    };

    heading(&[
        "Generated recording",
        "Events",
        "`replay`, thousands a second",
        "On one core",
        "Peak MiB",
        "`jq`",
    ]);
    for (qps, hosts, fails) in [(10_000, 100, true), (100_000, 1000, true), (100_000, 1000, false)]
    {
        let events = storm(&file, qps, hosts, fails)?;
        let fate = if fails { "which all die" } else { "closed in good order" };
        let (own, peak) = time(&replay)?;
        let (alone, _) = time(&replay_on_one_core)?;
        let (jq, _) = time(&["jq", "-c", "select(.severity == \"error\")"])?;
        row(
            &format!("{qps} QPs to {hosts} hosts, {fate}"),
            [events.to_string(), rate(events, own), rate(events, alone), peak, rate(events, jq)],
        );
    }
    for hosts in [100, 1000] {
        let folder = tempfile::tempdir()?;
        let record = |host| storm(&folder.path().join(format!("host{host}.jsonl")), 100, 1, true);
        let events = (0..hosts).map(record).sum::<Result<u64>>()?;
        let (own, peak) = time_on(&replay, folder.path())?;
        let (alone, _) = time_on(&replay_on_one_core, folder.path())?;
        row(
            &format!("{hosts} hosts' recordings merged, 100 QPs each, whose one peer dies"),
            [events.to_string(), rate(events, own), rate(events, alone), peak, String::new()],
        );
    }

    heading(&["A 1 GB log", "Seconds", "Peak MiB"]);
    log::write(&file, 1_000_000_000)?;
    let words = "rdma|infiniband|mlx[45]|ibv_|wc.status|vendor.err|o2ib|nvme";
    for (name, command) in [
        ("`explain`", &[&rdmatrace, "explain", "--json"][..]),
        ("ripgrep, for eight of its keywords", &["rg", "-ic", "--no-mmap", words]),
    ] {
        let (seconds, peak) = time(&[&ONE_CORE[..], command].concat())?;
        row(name, [spread(seconds, 2), peak]);
    }
    Ok(())
}

/// Seconds, and peak KiB.
fn timed(command: &[&str], input: &Path, report: &Path) -> Result<(f64, f64)> {
    let mut time = Command::new("/usr/bin/time");
    time.args(["-q", "-f", "%e %M", "-o"]).arg(report).args(command).arg(input);
    let output = time.stdout(Stdio::null()).output()?;
    // `explain` exits with 2 for the fault that it finds.
    ensure!(matches!(output.status.code(), Some(0 | 2)), "{command:?}: {output:?}");
    let text = fs::read_to_string(report)?;
    let (seconds, peak) = text.trim().split_once(' ').context("time printed no figures")?;
    Ok((seconds.parse()?, peak.parse()?))
}

/// Writes a recording in which every QP connects, perhaps fails and is flushed, and is destroyed.
/// The file's name is its host's. Returns its length.
pub fn storm(path: &Path, qps: u32, hosts: u32, fails: bool) -> Result<u64> {
    let (mut file, mut seq) = (BufWriter::new(File::create(path)?), 0u64);
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let mut write = |mut line: Value| -> Result<()> {
        seq += 1;
        let envelope = json!({"schema": 1, "seq": seq, "run": name, "host": name, "time": "2026-01-01T00:00:00Z",
            "mono_us": seq * 100, "severity": "info", "message": "generated"});
        line.as_object_mut()
            .context("an object")?
            .extend(envelope.as_object().cloned().unwrap_or_default());
        Ok(writeln!(file, "{line}")?)
    };
    write(json!({"type": "recording.segment", "format": 1, "inventory_lines": 0, "lost": 0}))?;
    for step in (0..5).filter(|step| fails || !matches!(step, 2 | 3)) {
        for qp in 0..qps {
            let (owner, host) = (json!({"pid": 1000 + qp % 64, "comm": "train"}), qp % hosts);
            let mut line = match step {
                0 => json!({"type": "qp.created", "qp_type": {"code": 2}}),
                1 => {
                    json!({"type": "qp.state", "new_state": {"code": 3}, "asked_by": owner, "peer": {"lid": host + 1}})
                }
                2 => {
                    json!({"type": "completion.error", "status": {"code": 12}, "vendor_err": 129, "count": 1})
                }
                3 => {
                    json!({"type": "completion.error", "status": {"code": 5}, "vendor_err": 249, "count": 127})
                }
                _ => json!({"type": "qp.destroyed"}),
            };
            (line["device"], line["qp"], line["owner"]) =
                (json!({"name": "mlx5_0", "port": 1}), json!({"num": qp + 2}), owner);
            write(line)?;
            if qp % 10_000 == 0 {
                write(json!({"type": "agent.tick"}))?;
            }
        }
    }
    file.flush()?;
    Ok(seq)
}

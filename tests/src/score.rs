//! How well a fault was named. Each scenario leaves its scores for `cargo xtask bench scoreboard`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Guest, host};

#[derive(Debug, Serialize, Deserialize)]
pub struct Score {
    pub fault: String,
    pub kernel: String,
    pub cause: String,
    /// From the fault to the first line with that cause. `None` if it was never named.
    pub seconds: Option<f64>,
    /// Other causes that were given for it, each with its confidence.
    pub detours: Vec<(String, String)>,
    /// Whether `explain` finds the cause in what the kernel logged meanwhile.
    pub in_dmesg: bool,
}

impl Score {
    pub fn folder() -> PathBuf {
        host::target().join("scores")
    }

    fn save(&self) {
        let name = host::digest(format!("{} {}", self.fault, self.kernel).as_bytes());
        fs::create_dir_all(Self::folder()).expect("a writable folder");
        fs::write(Self::folder().join(name), serde_json::to_vec(self).expect("JSON"))
            .expect("a writable folder");
    }
}

/// A fault that a scenario has caused.
pub(crate) struct Fault {
    name: String,
    cause: String,
    /// Its line in the guest's kernel log.
    marker: String,
    began_us: f64,
    /// The driver gives no signal of the cause, so the run is a miss.
    pub is_unseen: bool,
}

impl Fault {
    pub fn begin(guest: &Guest, name: &str, cause: &str) -> Self {
        let marker = format!("lab mark {}.", guest.lab.next_job());
        let uptime =
            guest.sh(&format!("echo {marker} >/dev/kmsg; read -r up _ </proc/uptime; echo $up"));
        let began_us = uptime.parse::<f64>().expect("seconds") * 1e6;
        Self { name: name.to_owned(), cause: cause.to_owned(), marker, began_us, is_unseen: false }
    }

    /// The verdicts up to the right one, and then those of its incident. Also how long that took.
    fn verdicts<'a>(&self, lines: &[&'a Value]) -> (Option<f64>, Vec<&'a Value>) {
        let seconds =
            |line: &Value| (line["mono_us"].as_f64().unwrap_or(0.0) - self.began_us) / 1e6;
        let since: Vec<&Value> =
            lines.iter().copied().filter(|line| seconds(line) >= 0.0).collect();
        let right = since.iter().position(|line| self.is_unseen || line["cause"] == *self.cause);
        let right = right.unwrap_or_else(|| panic!("{} was never {}", self.name, self.cause));
        let later =
            since[right..].iter().filter(|line| line["incident"] == since[right]["incident"]);
        let named = Some(seconds(since[right])).filter(|_| since[right]["cause"] == *self.cause);
        (named, since[..right].iter().chain(later).copied().collect())
    }

    fn is_in(&self, guest: &Guest, dmesg: &str) -> bool {
        let after = dmesg.split_once(&self.marker).map_or(dmesg, |(_, after)| after);
        let logged = after.split("lab mark").next().unwrap_or_default();
        // `explain` refuses an empty input.
        if logged.trim().is_empty() {
            return false;
        }
        let file = guest.lab.share().join("dmesg");
        fs::write(&file, logged).expect("a writable share");
        let mut explain = Command::new(host::guest_programs().join("rdmatrace"));
        let output = explain.args(["explain", "--json"]).arg(file).output().expect("rdmatrace");
        let report: Value = serde_json::from_slice(&output.stdout).expect("a report");
        report["findings"][0]["cause"] == *self.cause
    }
}

/// Scores the faults by the agent's stream. No wrong cause may have been called likely, unless the
/// scenario has declared the run a miss.
pub(crate) fn keep(faults: &[Fault], guest: &Guest, stream: &[Value]) {
    let dmesg = if faults.is_empty() { return } else { guest.sh("dmesg") };
    let is_verdict =
        |line: &&Value| line["type"] == "incident.opened" || line["type"] == "incident.updated";
    let mut lines: Vec<&Value> = stream.iter().filter(is_verdict).collect();
    for fault in faults {
        let (seconds, verdicts) = fault.verdicts(&lines);
        // What is said later of this fault's incidents is not about the next fault.
        lines.retain(|line| verdicts.iter().all(|own| own["incident"] != line["incident"]));
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut detours: Vec<(String, String)> = (verdicts.iter())
            .filter(|line| line["cause"] != *fault.cause)
            .map(|line| (text(&line["cause"]), text(&line["confidence"])))
            .collect();
        detours.dedup();
        let score = Score {
            fault: fault.name.clone(),
            kernel: guest.lab.kernel.to_string(),
            cause: fault.cause.clone(),
            seconds,
            detours,
            in_dmesg: fault.is_in(guest, &dmesg),
        };
        score.save();
        let are_hedged = score.detours.iter().all(|(_, confidence)| confidence == "possible");
        assert!(are_hedged || fault.is_unseen, "{score:#?}");
    }
}

//! `rdmatrace watch` in a guest, and assertions on its stream.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use serde_json::{Value, json};

use crate::score::{self, Fault};
use crate::{Guest, Job, Kernel, host, wait_until};

/// Whether `value` holds all of `pattern`: its keys, and a match for each of its array items.
pub fn has(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (Value::Object(value), Value::Object(pattern)) => {
            pattern.iter().all(|(key, wanted)| has(value.get(key).unwrap_or(&Value::Null), wanted))
        }
        (Value::Array(items), Value::Array(pattern)) => {
            pattern.iter().all(|wanted| items.iter().any(|item| has(item, wanted)))
        }
        _ => value == pattern,
    }
}

/// A running `rdmatrace watch --json`.
pub struct Watch<'a> {
    pub job: Job<'a>,
    /// The folder of its recording, below the share.
    recording: Option<PathBuf>,
    faults: RefCell<Vec<Fault>>,
}

impl Guest {
    /// Starts the agent, and waits until its hooks are attached.
    pub fn watch(&self, flags: &str) -> Watch<'_> {
        if self.lab.kernel != Kernel::VENDOR {
            return self.start_watch("", flags);
        }
        let watch = self.watch_learning(flags);
        watch.learn_from_a_connection();
        watch
    }

    /// Starts an agent that logs each offset as it becomes known. Hooks that need one may still wait.
    pub fn watch_learning(&self, flags: &str) -> Watch<'_> {
        self.start_watch("RDMATRACE_LOG=debug ", flags)
    }

    fn start_watch(&self, variables: &str, flags: &str) -> Watch<'_> {
        let command = format!("{variables}rdmatrace watch --json");
        if flags.contains("--record") {
            return Watch::of(self.spawn(&format!("{command} {flags}")));
        }
        let folder = format!("recording-{}", self.lab.next_job());
        let watch = Watch::of(self.spawn(&format!("{command} --record /share/{folder} {flags}")));
        Watch { recording: Some(self.lab.share().join(folder)), ..watch }
    }
}

impl<'a> Watch<'a> {
    /// Follows a job that prints the agent's JSON stream.
    pub fn of(job: Job<'a>) -> Self {
        let watch = Self { job, recording: None, faults: RefCell::default() };
        watch.wait_for(json!({"type": "agent.start"}));
        watch
    }

    /// Says that a fault comes next, which must be named as `cause`. It goes on the scoreboard.
    pub fn expect(&self, fault: &str, cause: &str) {
        self.faults.borrow_mut().push(Fault::begin(self.job.guest, fault, cause));
    }

    /// The same for a fault whose cause this kernel's driver does not show. It is scored as a miss.
    pub fn expect_miss(&self, fault: &str, cause: &str) {
        let mut fault = Fault::begin(self.job.guest, fault, cause);
        fault.is_unseen = true;
        self.faults.borrow_mut().push(fault);
    }

    /// Every whole line so far.
    pub fn lines(&self) -> Vec<Value> {
        let text = self.job.stdout();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole
            .map(|line| {
                serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))
            })
            .collect()
    }

    /// The lines so far that hold `pattern`.
    pub fn matching(&self, pattern: Value) -> Vec<Value> {
        self.lines().into_iter().filter(|line| has(line, &pattern)).collect()
    }

    /// Waits for a line that holds `pattern`.
    #[track_caller]
    pub fn wait_for(&self, pattern: Value) -> Value {
        wait_until(&pattern.to_string(), || {
            let ended = self.job.code().is_some();
            let found = self.lines().into_iter().find(|line| has(line, &pattern));
            assert!(found.is_some() || !ended, "the agent ended without printing {pattern}");
            found
        })
    }

    /// Waits until a hook, or a source, is in `state`.
    #[track_caller]
    pub fn wait_for_hook(&self, name: &str, state: &str) {
        wait_until(&format!("{name} to be {state}"), || {
            let reports = self.matching(json!({"type": "agent.coverage"}));
            let hooks = reports.iter().flat_map(|report| report["hooks"].as_array()).flatten();
            hooks
                .rev()
                .find(|hook| hook["name"] == name)
                .filter(|hook| hook["coverage"] == state)
                .map(|_| ())
        });
    }

    /// The latest line of each incident, in the order they opened.
    pub fn incidents(&self) -> Vec<Value> {
        let mut latest: Vec<Value> = Vec::new();
        for line in self.lines() {
            if line["type"] == "incident.opened" {
                latest.push(line);
            } else if line["type"].as_str().is_some_and(|kind| kind.starts_with("incident.")) {
                let known = latest.iter_mut().find(|known| known["incident"] == line["incident"]);
                *known.expect("an incident opens before it changes") = line;
            }
        }
        latest
    }

    /// Lets the agent run on for `span`, for what must *not* happen in that time.
    pub fn linger(&self, span: Duration) {
        thread::sleep(span);
    }

    /// Ends the agent, checks the whole stream against the schema and against its replay, and returns the incidents.
    #[track_caller]
    pub fn stop(&self) -> Vec<Value> {
        if self.job.code().is_none() {
            self.job.signal("TERM");
        }
        assert_eq!(self.job.wait(), 0, "the agent's exit code");
        let lines = self.lines();
        assert_eq!(lines[0]["type"], "agent.start");
        assert_eq!(lines[lines.len() - 1]["type"], "agent.stop");
        let mut schemas = boon::Schemas::new();
        let path = host::workspace().join("docs/schema.json");
        let schema = boon::Compiler::new()
            .compile(&path.to_string_lossy(), &mut schemas)
            .expect("the schema");
        for (line, next) in lines.iter().zip(&lines[1..]) {
            assert_eq!(
                line["seq"].as_u64().map(|seq| seq + 1),
                next["seq"].as_u64(),
                "a gap after {line}"
            );
        }
        for line in &lines {
            schemas.validate(line, schema).unwrap_or_else(|error| panic!("{error:#} in {line}"));
            assert!(line.to_string().len() < 16 * 1024, "a line is too long: {line}");
        }
        if let Some(recording) = &self.recording {
            self.check_replay(recording);
            keep(recording, &lines[0]);
        }
        score::keep(&self.faults.take(), self.job.guest, &lines);
        self.incidents()
    }

    /// Ends the agent, which must have opened exactly one incident that ended up holding `pattern`.
    #[track_caller]
    pub fn stop_with_one(&self, pattern: Value) -> Value {
        let mut incidents = self.stop();
        assert!(
            incidents.len() == 1 && has(&incidents[0], &pattern),
            "wanted one {pattern}, got {incidents:#?}"
        );
        incidents.remove(0)
    }

    /// Ends the agent, which must have opened no incident, not even one that waits for more evidence.
    #[track_caller]
    pub fn stop_silent(&self) {
        self.linger(Duration::from_secs(3));
        assert_eq!(self.stop(), Vec::<Value>::new());
    }

    /// The recording must give the incidents that the live run gave.
    fn check_replay(&self, recording: &Path) {
        let mut replay = Command::new(host::guest_programs().join("rdmatrace"));
        let replayed =
            host::read(replay.args(["replay", "--json"]).arg(recording)).expect("a replay");
        let incidents = |stream: &str| -> Vec<Value> {
            let lines = stream.lines().filter(|line| line.contains(r#""type":"incident."#));
            let mut lines: Vec<Value> =
                lines.map(|line| serde_json::from_str(line).expect("JSON")).collect();
            lines.iter_mut().for_each(|line| line["seq"] = Value::Null);
            lines
        };
        assert_eq!(
            incidents(&replayed),
            incidents(&self.job.stdout()),
            "the replay differs from the live run"
        );
    }
}

/// Saves the recording under the scenario's name, if asked to: fixtures are made this way.
fn keep(recording: &Path, first: &Value) {
    let Some(folder) = env::var_os("RDMATRACE_LAB_KEEP") else { return };
    fs::create_dir_all(&folder).expect("a writable folder");
    let scenario = thread::current().name().unwrap_or("scenario").replace("::", ".");
    let name = format!(
        "{scenario}.{}.{}.jsonl.gz",
        first["host"].as_str().unwrap_or_default(),
        Kernel::chosen()
    );
    let files = fs::read_dir(recording).expect("a recording").flatten().map(|file| file.path());
    for segment in files.filter(|file| file.extension().is_some_and(|kind| kind == "gz")) {
        fs::copy(segment, Path::new(&folder).join(&name)).expect("a writable folder");
    }
}

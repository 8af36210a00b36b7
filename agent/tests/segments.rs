//! A later segment of a recording, read alone or after a gap.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rdmatrace::diagnose::Diagnosis;
use rdmatrace::model::{Event, Observation, Origin, Request};
use rdmatrace::sink::recorder::{RecordArgs, Recorder};
use serde_json::{Value, json};

const START: i64 = 1_800_000_000;

/// A diagnosis and a recorder, joined as in `watch`. A segment lasts 100 s.
struct Agent {
    folder: tempfile::TempDir,
    recorder: Recorder,
    diagnosis: Diagnosis,
    second: i64,
    incidents: Vec<Value>,
    requests: Vec<Request>,
}

impl Agent {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let record = Some(folder.path().to_owned());
        let args =
            RecordArgs { record, record_size: 1 << 24, record_age: Duration::from_secs(800) };
        let origin = Origin { run: "r".into(), host: "h".into() };
        let recorder = Recorder::open(&args, &origin).unwrap().unwrap();
        let diagnosis = Diagnosis::new("r");
        let mut agent =
            Self { folder, recorder, diagnosis, second: 0, incidents: vec![], requests: vec![] };
        let hook = json!({"name": "_ib_modify_qp", "coverage": "attached"});
        agent.see(json!({"type": "agent.coverage", "hooks": [hook]}));
        agent.see(port(4));
        agent
    }

    fn see(&mut self, mut line: Value) {
        line["time"] = time(self.second).into();
        line["mono_us"] = ((self.second + 1) * 1_000_000).into();
        let seen: Observation = serde_json::from_value(line).unwrap();
        self.recorder.record(&seen, || self.diagnosis.inventory(seen.at));
        let reaction = self.diagnosis.observe(seen);
        let steps = reaction.entries.iter().filter(|entry| entry.event.verdict().is_some());
        self.incidents.extend(steps.map(|entry| json!(entry)));
        self.requests.extend(reaction.requests);
    }

    /// Lets time pass, and sees each of `lines` once a second.
    fn until(&mut self, second: i64, lines: &[Value]) {
        while self.second < second {
            self.second += 1;
            self.see(json!({"type": "agent.tick"}));
            lines.iter().for_each(|line| self.see(line.clone()));
        }
    }

    /// The folder without the segments of these numbers, and the incidents as they were seen live.
    fn stop_and_delete(self, numbers: &[usize]) -> (tempfile::TempDir, Vec<Value>) {
        self.recorder.finish();
        let mut files: Vec<PathBuf> =
            fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        numbers.iter().for_each(|&number| fs::remove_file(&files[number]).unwrap());
        (self.folder, self.incidents)
    }
}

fn time(second: i64) -> String {
    jiff::Timestamp::from_second(START + second).unwrap().to_string()
}

fn port(state: u32) -> Value {
    let ports = json!([{"port": 1, "state": {"code": state}}]);
    json!({"type": "device.state", "name": "mlx5_0", "ports": ports, "device": {"name": "mlx5_0"}})
}

fn of_qp(num: u32, mut line: Value) -> Value {
    (line["device"], line["qp"]) = (json!({"name": "mlx5_0", "port": 1}), json!({"num": num}));
    line
}

fn listed(num: u32) -> Value {
    of_qp(num, json!({"type": "qp.listed", "qp_type": {"code": 2}, "state": {"code": 3}}))
}

fn rdmatrace(folder: &Path, arguments: &str) -> Vec<Value> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rdmatrace"));
    let output = command.arg("--json").args(arguments.split(' ')).current_dir(folder).output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// What must be the same of an incident's opening and its end, live and replayed.
fn story(lines: &[Value]) -> Vec<Value> {
    let is_end =
        |line: &&Value| line["type"] == "incident.opened" || line["type"] == "incident.resolved";
    let keys = [
        "type",
        "incident",
        "time",
        "cause",
        "confidence",
        "alternatives",
        "mounts",
        "duration_ms",
        "resolution",
    ];
    lines
        .iter()
        .filter(is_end)
        .map(|line| keys.iter().map(|key| line[key].clone()).collect())
        .collect()
}

#[test]
fn a_postmortem_finds_an_outage_that_began_long_before_its_window() {
    let mut agent = Agent::start();
    agent.until(10, &[]);
    agent.see(port(1));
    agent.until(650, &[]);
    let (folder, live) = agent.stop_and_delete(&[]);
    let report =
        rdmatrace(folder.path(), &format!("postmortem --recordings . --since {}", time(620)));
    assert_eq!(report[0]["findings"][0]["cause"], "port-down", "{report:?}");
    assert_eq!(story(&rdmatrace(folder.path(), "replay .")), story(&live));
}

#[test]
fn a_hung_mount_keeps_its_id_start_and_cause_when_the_first_segments_are_gone() {
    let mut agent = Agent::start();
    let server = json!({"addr": "192.0.2.2", "port": 20049});
    let queue = |waiting, ms| json!({"type": "nfs.queue", "waiting": waiting, "oldest_ms": ms, "connects": 1, "connected": true, "peer": server, "mounts": ["/m"]});
    agent.see(json!({"type": "mount.added", "mounts": ["/m"], "peer": server, "fs_type": "nfs", "export": "s:/", "transport": "rdma"}));
    agent.until(10, &[]);
    agent.see(of_qp(
        17,
        json!({"type": "completion.error", "status": {"code": 12}, "peer": server}),
    ));
    agent.until(350, &[queue(1, 9000)]);
    agent.until(351, &[queue(0, 0)]);
    agent.until(390, &[]);
    let (folder, live) = agent.stop_and_delete(&[0, 1, 2]);
    assert_eq!((story(&live).len(), &live[0]["cause"]), (2, &json!("peer-unreachable")));
    assert_eq!(story(&rdmatrace(folder.path(), "replay .")), story(&live));
}

#[test]
fn a_failed_device_is_not_taken_to_be_back_because_the_inventory_lists_it() {
    let mut agent = Agent::start();
    agent.until(90, &[]);
    agent.see(json!({"type": "async.event", "event": {"code": 8}, "device": {"name": "mlx5_0"}}));
    agent.until(130, &[]);
    let (folder, live) = agent.stop_and_delete(&[0]);
    assert_eq!((story(&live).len(), &live[0]["cause"]), (1, &json!("device-fatal")));
    assert_eq!(story(&rdmatrace(folder.path(), "replay .")), story(&live));
}

#[test]
fn a_qp_that_was_destroyed_during_a_gap_is_no_victim_after_it() {
    let mut agent = Agent::start();
    let mut qp = listed(17);
    qp["peer"] = json!({"addr": "192.0.2.2"});
    agent.see(qp);
    agent.until(150, &[]);
    agent.see(of_qp(17, json!({"type": "qp.destroyed"})));
    agent.until(250, &[]);
    agent.see(port(1));
    let (folder, _) = agent.stop_and_delete(&[1]);
    let lines = rdmatrace(folder.path(), "replay . --type incident");
    let opened = lines.iter().find(|line| line["type"] == "incident.opened").unwrap();
    assert_eq!((&opened["cause"], &opened["counts"]["qps"]), (&json!("port-down"), &Value::Null));
}

#[test]
fn a_qp_whose_destruction_may_have_been_missed_is_queried_and_leaves_the_inventory() {
    let queried = |agent: &mut Agent| -> Vec<u32> {
        agent.until(agent.second + 70, &[]);
        let qps = |request| if let Request::QueryQps { qps, .. } = request { qps } else { vec![] };
        agent.requests.drain(..).flat_map(qps).collect()
    };
    let mut agent = Agent::start();
    [17, 18].into_iter().for_each(|num| agent.see(listed(num)));
    assert_eq!(queried(&mut agent), [0; 0]);

    agent.see(json!({"type": "agent.loss", "source": "ring", "lost": 1}));
    agent.see(listed(18));
    assert_eq!(queried(&mut agent), [17]);
    agent.see(of_qp(17, json!({"type": "qp.destroyed"})));

    // A listing that was read before the destruction, and arrives after it.
    agent.see(of_qp(18, json!({"type": "qp.destroyed"})));
    agent.see(listed(18));
    assert_eq!(queried(&mut agent), [18]);
    agent.see(of_qp(18, json!({"type": "qp.destroyed"})));
    let inventory = agent.diagnosis.inventory(Default::default());
    assert!(!inventory.iter().any(|line| matches!(line.event, Event::QpListed(_))));
}

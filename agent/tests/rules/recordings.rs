//! The labelled recordings of hosts with adapters, through the built binary.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::host::has;

const FOLDER: &str = "../tests/fixtures/adapters";

#[test]
fn each_recording_gives_its_right_answer() {
    let labels: BTreeMap<String, Value> =
        serde_json::from_slice(&fs::read(format!("{FOLDER}/expect.json")).unwrap()).unwrap();
    assert_eq!(labels.len() + 2, fs::read_dir(FOLDER).unwrap().count(), "each is labelled");
    let mut wrong = Vec::new();
    for (name, label) in labels {
        let mut replay = Command::new(env!("CARGO_BIN_EXE_rdmatrace"));
        let output = replay
            .args(["replay", "--json", &format!("{FOLDER}/{name}.jsonl.gz")])
            .output()
            .unwrap();
        assert!(output.status.success(), "{name}: {output:?}");
        let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        let steps: Vec<Value> =
            lines.map(Result::unwrap).filter(|line| line["cause"].is_string()).collect();
        let mut last = BTreeMap::new();
        for mut step in steps.iter().cloned() {
            step["open"] = json!(step["type"] != "incident.resolved");
            last.insert(step["incident"].to_string(), step);
        }
        let is_right = label.get("some").is_none_or(|some| last.values().any(|it| has(it, some)))
            && label.get("no").is_none_or(|no| !steps.iter().any(|it| has(it, no)))
            && label.get("silent").is_none_or(|_| steps.iter().all(|it| it["severity"] == "info"));
        if !is_right {
            wrong.push(format!(
                "{name}: {:?}",
                steps.iter().map(|it| it["message"].to_string()).collect::<Vec<_>>()
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

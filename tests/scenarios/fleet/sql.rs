//! The shipped SQL, on the real DuckDB and the simulated fleet's logs.

use std::fs::{self, File};
use std::io::Write;

use lab::{SimulatedFleet, ask_duckdb, has};
use serde_json::{Value, json};

#[test]
fn logs_with_skewed_clocks_say_who_failed_first() {
    let mut fleet = SimulatedFleet::start(100).unwrap();
    fleet.write_history().unwrap();
    // A rotated file, and a line that was cut off when its host died.
    let log = |host: &str| fleet.logs().join(host).join("events.jsonl");
    fs::rename(log("node12"), log("node12").with_extension("jsonl.1")).unwrap();
    File::options()
        .append(true)
        .open(log("node13"))
        .unwrap()
        .write_all(br#"{"schema":1,"se"#)
        .unwrap();

    let [read, failed, blamed, jobs, links] = &ask_duckdb(&fleet.logs()).unwrap()[..] else {
        panic!("five answers")
    };
    let column = |rows: &[Value], name: &str| {
        Vec::from_iter(rows.iter().map(|row| row[name].as_str().unwrap().to_owned()))
    };
    assert_eq!(read[..], [json!({"hosts_read": 100, "unreadable_lines": 1})]);
    let order = ["node13", "server0", "node33", "node23", "server2", "server1", "node43"];
    assert_eq!(column(failed, "failed"), order, "{failed:#?}");
    assert_eq!(column(blamed, "blamed")[..2], ["server0", "server2"], "{blamed:#?}");
    assert_eq!(column(jobs, "job"), ["7002", "7003", "7001"], "{jobs:#?}");
    assert_eq!(column(jobs, "culprit"), ["node23", "node33", "node13"]);
    assert!(
        matches!(&links[..], [link] if has(link, &json!({"host": "node43", "rail": "mlx5_7/1", "times": 2}))),
        "{links:#?}"
    );
}

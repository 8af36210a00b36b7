//! Programs on libmlx5, whose completions the kernel never sees. None of them prints a status.

use lab::{Lab, Machine, SERVER, has};
use serde_json::json;

use super::GID_INDEX;
use crate::programs::{connect, incident_of};

#[test]
fn bad_requests_and_a_dead_peer() {
    let (client, server) = Lab::of(Machine::MLX5_ROCE).both();
    let start = |port: u16, fault: &str| {
        connect(&client, &server, port, &format!("-i {GID_INDEX} {fault}"))
    };
    let (sender, receiver) = (client.watch(""), server.watch(""));

    sender.expect("mlx5: wrong rkey", "remote-access");
    let (near, far) = start(18000, "wrong-rkey");
    near.wait_for_text("failed 10");
    incident_of(&sender, &near, "remote-access");
    incident_of(&receiver, &far, "remote-access");
    receiver.stop_with_one(json!({"cause": "remote-access"}));

    sender.expect("mlx5: no receive posted", "receiver-not-ready");
    let (near, _far) = start(18001, "no-receive");
    near.wait_for_text("failed 13");
    incident_of(&sender, &near, "receiver-not-ready");

    let (near, _far) = start(18002, "none");
    near.wait_for_text("sending");
    sender.expect("mlx5: program's peer dies", "peer-unreachable");
    server.kill();
    near.wait_for_text("failed 12");
    let incident = incident_of(&sender, &near, "peer-unreachable");
    assert!(has(&incident, &json!({"peer": {"addr": SERVER}})), "{incident:#}");

    let causes: Vec<_> = sender.stop().iter().map(|incident| incident["cause"].clone()).collect();
    assert_eq!(causes, ["remote-access", "receiver-not-ready", "peer-unreachable"]);
}

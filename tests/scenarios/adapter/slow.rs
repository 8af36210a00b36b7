//! Rates and congestion, which soft-RoCE does not count.

use lab::model::LinkCounter;
use lab::{Lab, Machine, has, wait_until};
use serde_json::json;

use crate::slow::{load, readings};

/// The model delays nothing, so a slow disk stands for the delay that congestion would cause.
#[test]
fn pause_frames_beside_slow_writes_are_congestion() {
    let (client, server) = Lab::of(Machine::MLX5_ROCE).both();
    server.start_nfs_on_a_slow_disk(10);
    client.mount_export("other", "vers=4.2,rdma,port=20049");
    let watch = client.watch("--all");
    let _load = load(&client, "/mnt/other", 1, "8k");
    let status = client.run("rdmatrace status --json --timeout 60").json();
    let port =
        status["rates"].as_array().unwrap().iter().find(|it| it["type"] == "port.traffic").unwrap();
    assert!(
        port["octets"]["sent"].as_u64() > Some(0) && port["capacity_mbps"].as_u64() > Some(0),
        "{status:#}"
    );
    let doctor = client.run("rdmatrace doctor --json --timeout 60").json();
    // The model has neither pauses nor PFC on, and the in-tree driver does not say whether ECN is.
    assert!(
        has(&doctor["findings"], &json!([{"cause": "congestion", "severity": "info"}])),
        "{doctor:#}"
    );
    readings(&watch, 4);

    watch.expect("mlx5: pause frames beside slow writes", "congestion");
    // Under emulation a healthy write takes up to 100 ms.
    server.set_disk_delay(900);
    wait_until("an incident", || {
        client.adapter(0).add_to_link_counter(LinkCounter::PausesReceived, 10_000);
        watch.incidents().pop()
    });
    let incident = watch.stop_with_one(
        json!({"cause": "congestion", "severity": "warning", "mounts": ["/mnt/other"]}),
    );
    assert!(
        incident["message"].as_str().unwrap().contains("gets many pause frames"),
        "{incident:#}"
    );
}

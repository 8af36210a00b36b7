//! Hosts with two soft-RoCE devices, each in a subnet of its own.

use lab::{Lab, SERVER};
use serde_json::json;

#[test]
fn only_the_rail_that_is_cut_is_named() {
    let (client, server) = Lab::pair();
    client.add_second_rail();
    server.add_second_rail();
    let watch = client.watch("");
    let pingpong = |device: &str| format!("ibv_rc_pingpong -e -g 1 -n 20 -d {device}");
    client.run_pair(&server, &pingpong("rxe1"), false);

    server.drop_packets("iifname rail1 udp dport 4791");
    client.run_pair(&server, &pingpong("rxe0"), false);
    let _far = server.listen(&pingpong("rxe1"), 18515);
    watch.expect("Second rail is cut", "peer-unreachable");
    let near = client.spawn(&format!("{} {SERVER}", pingpong("rxe1")));
    watch.wait_for(json!({"cause": "peer-unreachable"}));
    watch.stop_with_one(json!({
        "cause": "peer-unreachable",
        "device": {"name": "rxe1"},
        "peer": {"addr": "198.51.100.2"},
        "owner": {"pid": near.pid},
    }));
}

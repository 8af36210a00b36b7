//! Cables and subnet managers.

use std::time::Duration;

use lab::model::CableError;
use lab::{Lab, Machine};
use serde_json::json;

use super::{cites, mounted};

#[test]
fn roce_cable_is_pulled_under_a_mount() {
    let (client, _server) = mounted();
    let watch = client.watch("");
    let _writer = client.keep_writing("/mnt/data");
    watch.expect("mlx5: cable pulled under a mount", "port-down");
    client.adapter(0).pull_cable();
    watch.wait_for(json!({"cause": "port-down"}));
    watch.wait_for(json!({"type": "completion.error", "status": {"code": 12}}));
    client.adapter(0).plug_cable();
    watch.wait_for(json!({"type": "incident.resolved"}));
    watch.stop_with_one(json!({
        "cause": "port-down",
        "resolution": "recovered",
        "mounts": ["/mnt/data"],
        "device": {"name": "mlx5_0", "port": 1},
    }));
}

#[test]
fn infiniband_port_loses_its_cable_and_its_subnet_manager() {
    let (client, server) = Lab::of(Machine::MLX5_INFINIBAND).both();
    let adapter = client.adapter(0);
    let watch = client.watch("");
    client.run_pair(&server, "ibv_rc_pingpong -e -n 50", false);

    // A port waits for a moment in INIT even if there is a subnet manager.
    watch.expect("mlx5: cable fails", "port-down");
    adapter.fail_cable(CableError::BadCable);
    watch.wait_for(json!({"cause": "port-down"}));
    adapter.plug_cable();
    watch.linger(Duration::from_secs(2));
    adapter.activate_port();
    watch.wait_for(json!({"type": "incident.resolved", "resolution": "recovered"}));
    let incident = watch.stop_with_one(json!({"cause": "port-down"}));
    assert!(cites(&incident, "Bad or shorted cable"), "{incident:#}");

    let watch = client.watch("");
    adapter.pull_cable();
    watch.wait_for(json!({"cause": "port-down"}));
    adapter.plug_cable();
    watch.wait_for(json!({"cause": "no-subnet-manager"}));
    adapter.activate_port();
    watch.wait_for(json!({"type": "incident.resolved"}));
    watch.stop_with_one(json!({"cause": "no-subnet-manager", "resolution": "recovered"}));
}

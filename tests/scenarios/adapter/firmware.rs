//! Firmware that warns, hangs or crashes.

use std::time::Duration;

use lab::model::{HealthSyndrome, Latency, Link, Recovery};
use lab::{Lab, Machine, has};
use serde_json::{Value, json};

use super::cites;

const THREE_RAILS: Machine = Machine { adapters: &[Link::InfiniBand; 3], ..Machine::SOFT_ROCE };

fn on(device: &str, cause: &str) -> Value {
    json!({"cause": cause, "device": {"name": device}})
}

#[test]
fn overheating_is_a_warning() {
    let client = Lab::of(Machine::MLX5_INFINIBAND).client();
    let watch = client.watch("");
    watch.expect("mlx5: adapter overheats", "device-warning");
    client.adapter(0).warn_of_heat();
    watch.wait_for(json!({"type": "incident.opened"}));
    let heat = watch.stop_with_one(on("mlx5_0", "device-warning"));
    assert!(heat["severity"] == "warning" && cites(&heat, "High temperature"), "{heat:#}");
}

#[test]
fn a_hang_and_two_crashes() {
    let client = Lab::of(THREE_RAILS).client();
    let watch = client.watch("");

    watch.expect("mlx5: firmware answers no command", "device-fatal");
    client.adapter(2).set_latency(Latency::Hung);
    watch.wait_for(on("mlx5_2", "device-fatal"));

    // The other adapters are still watched.
    watch.expect("mlx5: firmware crash", "device-fatal");
    client.adapter(0).crash(HealthSyndrome::FirmwareInternalError, Recovery::Succeeds);
    let crash = watch.wait_for(on("mlx5_0", "device-fatal"));
    client.adapter(2).set_latency(Latency::None);
    let end = watch.wait_for(json!({"type": "incident.resolved", "incident": crash["incident"]}));
    assert!(has(&end, &json!({"cause": "device-fatal", "resolution": "recovered"})), "{end:#}");

    client.adapter(1).crash(HealthSyndrome::HardwareFatalError, Recovery::Fails);
    client.until("dmesg | grep -q 'health recovery failed'");
    watch.wait_for(json!({"type": "device.removed", "device": {"name": "mlx5_1"}}));
    watch.linger(Duration::from_secs(2));

    let incidents = watch.stop();
    let failed: Vec<_> = incidents.iter().map(|incident| &incident["device"]["name"]).collect();
    assert_eq!(failed, ["mlx5_2", "mlx5_0", "mlx5_1"], "{incidents:#?}");
    let last = &incidents[2];
    assert!(last["cause"] == "device-fatal" && last["resolution"] != "recovered", "{last:#}");
}

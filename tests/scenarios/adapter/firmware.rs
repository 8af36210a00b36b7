//! Firmware that warns, refuses, hangs or crashes.

use lab::model::{HealthSyndrome, Recovery};
use lab::{Lab, Machine};
use serde_json::json;

#[test]
fn crash_and_recovery() {
    let client = Lab::of(Machine::MLX5_ROCE).client();
    let watch = client.watch("");
    watch.expect("mlx5: firmware crash", "device-fatal");
    client.adapter(0).crash(HealthSyndrome::FirmwareInternalError, Recovery::Succeeds);
    watch.wait_for(json!({"cause": "device-fatal"}));
    client.until("dmesg | grep -q 'health recovery succeeded'");
    watch.wait_for(json!({"type": "incident.resolved"}));
    let device = json!({"name": "mlx5_0"});
    watch.stop_with_one(
        json!({"cause": "device-fatal", "resolution": "recovered", "device": device}),
    );
}

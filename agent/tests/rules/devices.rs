//! What the reader of devices reports, and what is asked of it.

use rdmatrace::model::Request;
use serde_json::{Value, json};

use crate::host::*;

#[test]
fn a_port_event_refreshes_only_its_device() {
    let mut host = Host::with("mlx5", "InfiniBand", 8);
    host.rail = 5;
    host.event(10);
    assert_eq!(host.requests, [Request::RefreshDevice { device: "mlx5_5".into() }]);
}

#[test]
fn a_device_that_is_renamed_or_moved_is_not_removed() {
    let mut renamed = Host::infiniband();
    renamed.mount_nfs();
    renamed.on_device(json!({"type": "device.moved", "new_name": "ibp1s0"}));
    renamed.wait(20);
    renamed.assert_silent();

    let after_losing_qp1 = |then: &str| {
        let mut host = Host::infiniband();
        host.destroy(1);
        host.wait(1);
        host.on_device(json!({"type": then}));
        host.wait(20);
        host
    };
    after_losing_qp1("device.moved").assert_silent();
    after_losing_qp1("device.removed").assert_one(json!({"cause": "device-removed"}));
}

#[test]
fn retries_are_a_stall_only_if_packets_are_counted() {
    let retrying = |packets: Value| {
        let mut host = Host::infiniband();
        host.connect(&process(7), 100, json!({"lid": 9}));
        for _ in 0..10 {
            let counters = [json!({"name": "local_ack_timeout_err", "delta": 3})];
            host.on_port(json!({"type": "port.counters", "counters": counters, "interval_ms": 1000, "packets": packets}));
            host.wait(1);
        }
        host
    };
    retrying(json!({"received": 0, "sent": 0})).assert_one(json!({"cause": "peer-unreachable"}));
    retrying(json!({"sent": 0})).assert_silent();
}

#[test]
fn a_reading_that_an_event_has_overtaken_is_no_flap() {
    let mut host = Host::infiniband();
    for _ in 0..2 {
        host.event(10);
        host.event(9);
        host.port(DOWN);
        host.port(ACTIVE);
        host.wait(1);
    }
    assert_eq!(host.verdicts(), ["port-down confirmed"]);

    // With no later word, the reading was true.
    host.port(DOWN);
    host.wait(3);
    assert_eq!(host.verdicts(), ["link-flapping confirmed"]);
}

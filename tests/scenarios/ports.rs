//! Links that flap, and ports and devices that must be left alone.

use lab::{Kernel, Lab, has};
use serde_json::json;

#[test]
fn a_link_flaps() {
    let client = Lab::single();
    let watch = client.watch("--all");
    let is_qp1_broken = || client.sh("rdma resource show qp link rxe0/1 lqpn 1").contains("ERR");
    for flap in 1..=3 {
        if flap == 3 {
            watch.expect("Link down for the third time", "link-flapping");
        }
        for (state, event) in [("down", "PORT_ERR"), ("up", "PORT_ACTIVE")] {
            client.sh(&format!("ip link set eth0 {state}"));
            lab::wait_until(event, || {
                (watch.matching(json!({"event": {"name": event}})).len() >= flap).then_some(())
            });
        }
        // On 6.12 rxe leaves QP 1 in ERR after a flap, which is a fault of its own.
        if is_qp1_broken() {
            watch.wait_for(json!({"cause": "management-qp-error"}));
        }
    }
    let flapping =
        watch.wait_for(json!({"cause": "link-flapping", "device": {"name": "rxe0", "port": 1}}));
    let cleared =
        watch.wait_for(json!({"type": "incident.resolved", "incident": flapping["incident"]}));
    assert!(
        has(&cleared, &json!({"cause": "link-flapping", "resolution": "recovered"})),
        "{cleared}"
    );
    assert!(
        cleared["mono_us"].as_u64().unwrap() - flapping["mono_us"].as_u64().unwrap() >= 60_000_000,
        "it is held for a minute"
    );

    let is_broken = is_qp1_broken();
    assert!(is_broken || client.lab.kernel != Kernel::V6_12);
    let causes: Vec<_> =
        watch.stop().iter().map(|incident| incident["cause"].to_string()).collect();
    assert_eq!(causes.contains(&"\"management-qp-error\"".to_owned()), is_broken, "{causes:?}");
}

#[test]
fn unused_and_excluded_devices_raise_nothing() {
    let client = Lab::single();
    client.sh("modprobe dummy numdummies=0; ip link add dummy0 type dummy; rdma link add spare0 type rxe netdev dummy0");
    let watch = client.watch("--all --exclude-device rxe0");
    watch.wait_for(
        json!({"type": "device.state", "name": "spare0", "ports": [{"state": {"name": "DOWN"}}]}),
    );
    client.sh("ip link set eth0 down");
    watch.stop_silent();
    assert!(!watch.job.stdout().contains("rxe0"));
}

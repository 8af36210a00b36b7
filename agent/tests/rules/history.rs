//! Incidents over time: nothing is caused by what came after it, and nothing grave is kept out.

use serde_json::json;

use crate::host::*;

#[test]
fn deleting_a_device_is_not_the_cause_of_the_flaps_before_it() {
    let mut host = Host::with("rxe", "Ethernet", 1);
    host.mount_nfs();
    for _ in 0..4 {
        host.event(10);
        host.wait(1);
        host.event(9);
        host.wait(1);
    }
    host.on_device(json!({"type": "device.removed"}));
    host.wait(2);
    assert_eq!(host.verdicts(), ["link-flapping confirmed gone", "device-removed confirmed"]);
}

#[test]
fn a_later_outage_is_not_the_cause_of_a_long_stall() {
    let mut host = Host::infiniband();
    host.mount_nfs();
    host.nfs_hangs(1..40, true);
    host.event(10);
    assert_eq!(host.verdicts(), ["server-not-responding possible", "port-down confirmed"]);
}

#[test]
fn a_repaired_port_does_not_explain_a_server_that_stays_away() {
    let mut host = Host::infiniband();
    host.mount_nfs();
    host.event(10);
    host.nfs_hangs(1..10, false);
    host.event(9);
    host.nfs_hangs(10..130, false);
    host.on_port(json!({"type": "cm.event", "event": {"code": 7}, "owner": {"module": "rpcrdma"}, "peer": nfs_server()}));
    host.nfs_hangs(130..133, false);
    assert_eq!(host.verdicts(), ["port-down confirmed recovered", "peer-unreachable likely"]);
}

#[test]
fn a_hung_mount_gets_into_a_full_table_of_incidents() {
    let mut host = Host::infiniband();
    host.mount_nfs();
    for lid in 0..4100 {
        host.on_port(json!({"type": "completion.error", "peer": {"lid": lid}, "status": {"code": RETRY_EXC_ERR}}));
    }
    host.nfs_hangs(5..6, true);
    assert_eq!((host.incidents.len(), &host.incidents[4096]["mounts"]), (4097, &json!(["/data"])));
}

#[test]
fn a_program_that_had_ended_is_no_victim_of_a_port_that_goes_down() {
    let mut host = Host::infiniband();
    host.connect(&process(7), 100, json!({"lid": 7}));
    host.destroy(100);
    host.wait(1);
    host.event(10);
    host.assert_one(json!({"cause": "port-down", "owner": null}));
}

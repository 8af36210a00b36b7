//! Statuses that programs print, failed calls, and what a driver reports about its firmware.

use rdmatrace::diagnose::Diagnosis;
use serde_json::{Value, json};

use crate::host::{Host, RETRY_EXC_ERR, process};

fn print_statuses(host: &mut Host, pid: u32, statuses: impl IntoIterator<Item = u32>) {
    for status in statuses {
        host.see(
            json!({"type": "completion.error", "status": {"code": status}, "owner": process(pid)}),
        );
    }
    host.wait(5);
}

fn fail_call(host: &mut Host, call: &str, errno: u32) {
    host.on_port(json!({"type": "verbs.failure", "call": call, "errno": {"code": errno}, "bytes": 4096, "owner": process(7)}));
    host.wait(5);
}

fn refused_command(pid: u32) -> Value {
    json!({"type": "firmware.command", "opcode": {"code": 0x500}, "op_mod": 0, "firmware_status": {"code": 8}, "syndrome": 0x1234, "owner": process(pid)})
}

#[test]
fn a_printed_status_is_a_fault_only_if_it_can_be_one() {
    let mut host = Host::infiniband();
    host.connect(&process(7), 100, json!({"lid": 7}));
    print_statuses(&mut host, 7, 1..=21);
    print_statuses(&mut host, 8, [RETRY_EXC_ERR]);
    print_statuses(&mut host, 8, [5]);
    host.assert_silent();
    print_statuses(&mut host, 7, [RETRY_EXC_ERR, 5]);
    host.assert_one(json!({"cause": "peer-unreachable", "owner": {"pid": 7}}));
}

#[test]
fn a_refused_command_is_evidence_only_for_its_own_call() {
    let cites_it = |pid, seconds_before| {
        let mut host = Host::infiniband();
        host.on_device(refused_command(pid));
        host.wait(seconds_before);
        host.assert_silent();
        fail_call(&mut host, "create_qp", 12);
        host.assert_one(json!({"owner": {"pid": 7}}));
        host.incidents[0]["evidence"].to_string().contains("syndrome 0x1234")
    };
    assert_eq!([cites_it(7, 0), cites_it(8, 0), cites_it(7, 5)], [true, false, false]);
}

#[test]
fn a_dma_buf_is_not_blamed_on_the_memlock_limit() {
    let mut host = Host::infiniband();
    fail_call(&mut host, "register_dmabuf", 9);
    host.assert_silent();
    fail_call(&mut host, "register_dmabuf", 12);
    host.assert_one(json!({"cause": "gpu-memory-registration", "severity": "warning"}));
}

#[test]
fn a_test_for_a_feature_is_routine_but_a_qp_that_never_comes_is_an_incident() {
    let severity = |call: &str, errno: u32| {
        let line = json!({"time": "2026-01-01T00:00:00Z", "mono_us": 1, "type": "verbs.failure", "call": call, "errno": {"code": errno}});
        let reaction = Diagnosis::new("run").observe(serde_json::from_value(line).unwrap());
        json!(reaction.entries[0])["severity"].clone()
    };
    assert_eq!([severity("create_qp", 95), severity("register_dmabuf", 9)], ["info", "info"]);
    assert_eq!([severity("create_qp", 12), severity("modify_qp", 95)], ["warning", "warning"]);

    let mut host = Host::infiniband();
    fail_call(&mut host, "create_qp", 95);
    host.assert_one(json!({"cause": "invalid-request"}));
}

#[test]
fn an_address_handle_fails_as_a_path_does() {
    let mut host = Host::with("mlx5", "Ethernet", 1);
    fail_call(&mut host, "create_ah", 110);
    host.assert_one(json!({"cause": "addr-unresolved"}));
    let mut host = Host::infiniband();
    fail_call(&mut host, "create_ah", 22);
    host.assert_one(json!({"cause": "invalid-request"}));
}

#[test]
fn only_the_firmwares_health_reports_open_incidents() {
    for (reporter, causes) in
        [("tx", &[][..]), ("fw", &["device-warning"]), ("fw_fatal", &["device-fatal"])]
    {
        let mut host = Host::infiniband();
        host.on_device(json!({"type": "device.health", "reporter": reporter, "text": "reported"}));
        host.wait(2);
        assert_eq!(host.incidents.iter().map(|it| &it["cause"]).collect::<Vec<_>>(), causes);
    }
}

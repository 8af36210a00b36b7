//! An NVMe target whose hosts stop sending keep-alives.

use serde_json::{Value, json};

use crate::host::{DOWN, ERR, Host};

const HOSTS: [u32; 3] = [1, 2, 3];

fn peer(host: u32) -> Value {
    json!({"addr": format!("192.0.2.{host}")})
}

fn qps(host: u32) -> std::ops::Range<u32> {
    100 * host..100 * host + 64
}

fn target() -> Host {
    let mut target = Host::with("mlx5", "Ethernet", 1);
    for host in HOSTS {
        qps(host).for_each(|qp| target.connect(&json!({"module": "nvmet_rdma"}), qp, peer(host)));
    }
    target.wait(10);
    target
}

fn log_expiry(target: &mut Host) {
    let text = "nvmet: ctrl 1 keep-alive timer (5 seconds) expired!";
    target.see(json!({"type": "kernel.log", "text": text}));
}

fn close(target: &mut Host, host: u32) {
    for qp in qps(host) {
        target.on_port(json!({"type": "qp.state", "new_state": {"code": ERR}, "asked_by": {"module": "kernel"}, "qp": {"num": qp}}));
        target.destroy(qp);
    }
}

fn disconnect(target: &mut Host, host: u32) {
    for qp in qps(host) {
        target.on_port(json!({"type": "cm.event", "event": {"code": 10}, "qp": {"num": qp}, "peer": peer(host)}));
    }
    close(target, host);
}

#[test]
fn the_host_that_was_dropped_is_named_and_not_one_that_left() {
    let orders: [[fn(&mut Host); 2]; 3] = [
        [log_expiry, |it| close(it, 2)],
        [|it| close(it, 2), log_expiry],
        // Without the hook on state changes.
        [log_expiry, |it| qps(2).for_each(|qp| it.destroy(qp))],
    ];
    for [first, second] in orders {
        let mut target = target();
        first(&mut target);
        disconnect(&mut target, 1);
        target.wait(1);
        second(&mut target);
        target.wait(10);
        target.assert_one(json!({"cause": "peer-unreachable", "confidence": "possible", "peer": peer(2), "counts": {"qps": 64}}));
        assert_eq!(target.incidents[0]["evidence"].to_string().matches("keep-alive").count(), 1);
    }
}

#[test]
fn a_host_on_tcp_and_a_later_shutdown_of_the_target_are_no_fault() {
    let mut target = target();
    log_expiry(&mut target);
    target.wait(5);
    HOSTS.into_iter().for_each(|host| close(&mut target, host));
    target.wait(10);
    target.assert_silent();
}

#[test]
fn hosts_are_not_blamed_while_the_targets_own_port_is_down() {
    let mut target = target();
    target.port(DOWN);
    target.wait(5);
    log_expiry(&mut target);
    HOSTS.into_iter().for_each(|host| close(&mut target, host));
    target.wait(10);
    target.assert_one(json!({"cause": "port-down"}));
}

#[test]
fn each_of_two_dropped_hosts_is_named() {
    let mut target = target();
    log_expiry(&mut target);
    [1, 3].into_iter().for_each(|host| close(&mut target, host));
    target.wait(10);
    assert_eq!(
        Vec::from_iter(target.incidents.iter().map(|it| it["peer"].clone())),
        [1, 3].map(peer)
    );
}

//! The neighbours of the labelled recordings: another status, port, driver, interval or size.

use rdmatrace::model::Request;
use serde_json::{Value, json};

use crate::host::*;

/// A job of one rank for each of 8 rails, with 1,500 QPs each to 100 hosts.
fn big_job() -> Host {
    let mut host = Host::with("mlx5", "InfiniBand", 8);
    for rail in 0..8 {
        host.rail = rail;
        let rank = json!({"pid": 100 + rail, "comm": "python", "container": "c0ffee"});
        (0..1500).for_each(|n| host.connect(&rank, 100 + n, json!({"lid": 1000 * rail + n / 15})));
    }
    host
}

const RETRIES_EXCEEDED: &[(&str, u64)] =
    &[("req_transport_retries_exceeded", 1), ("req_cqe_error", 9), ("req_cqe_flush_error", 8)];

#[test]
fn a_job_that_loses_a_peer_on_eight_rails_and_exits_is_one_incident() {
    for is_queried_in_time in [true, false] {
        let mut host = big_job();
        for rail in 0..8 {
            host.rail = rail;
            host.counters(RETRIES_EXCEEDED);
            if is_queried_in_time {
                host.listed(100 + 15 * 7, ERR);
            }
        }
        host.wait(1);
        for rail in 0..8 {
            host.rail = rail;
            (100..1600).for_each(|qp| host.destroy(qp));
        }
        host.wait(12);
        let peer = if is_queried_in_time { json!({"lid": 7}) } else { Value::Null };
        host.assert_one(json!({"cause": "peer-unreachable", "confidence": "likely", "peer": peer,
            "owner": {"container": "c0ffee"}, "device": {"name": "mlx5_0"}, "counts": {"owners": 8}}));
    }
}

/// A rank with a datagram QP, QP 101 to `local_peer` on its own port, and QP 102 to another host.
fn mpi_rank(local_peer: u32) -> Host {
    let mut host = Host::with("mlx5", "Ethernet", 1);
    let owner = process(7);
    host.on_port(
        json!({"type": "qp.created", "qp_type": {"code": 4}, "qp": {"num": 100}, "owner": owner}),
    );
    host.connect(&owner, 100, Value::Null);
    for (num, remote_num, addr) in [(101, local_peer, "198.51.100.1"), (102, 102, "198.51.100.2")] {
        host.on_port(json!({"type": "qp.state", "new_state": {"code": RTS}, "asked_by": owner, "owner": owner,
            "qp": {"num": num, "remote_num": remote_num}, "peer": {"addr": addr}}));
    }
    host
}

#[test]
fn a_lost_peer_is_not_blamed_on_a_datagram_qp_or_a_qp_to_itself() {
    let aborts = |mut host: Host| {
        host.counters(RETRIES_EXCEEDED);
        (100..103).for_each(|qp| host.destroy(qp));
        host.wait(12);
        host
    };
    let retries = |mut host: Host| {
        for _ in 0..7 {
            host.wait(1);
            host.counters(&[("local_ack_timeout_err", 1), ("port_xmit_packets", 1)]);
        }
        host
    };
    for fails in [aborts, retries] {
        fails(mpi_rank(101))
            .assert_one(json!({"qp": {"num": 102}, "peer": {"addr": "198.51.100.2"}}));
        // Another rank on this host may be the one that died.
        fails(mpi_rank(555)).assert_one(json!({"cause": "peer-unreachable", "peer": null}));
    }
}

#[test]
fn one_qp_to_each_peer_is_queried_before_a_second_to_any() {
    let mut host = big_job();
    host.counters(RETRIES_EXCEEDED);
    let [Request::QueryQps { qps, .. }] = &host.requests[..] else { panic!("{:?}", host.requests) };
    assert_eq!(qps[..100], (100..1600).step_by(15).collect::<Vec<_>>());
    assert_eq!(qps.len(), 1500);
}

#[test]
fn a_qp_whose_connection_no_hook_saw_is_queried_last_and_named() {
    const QP_INIT: u32 = 1;
    let named_after = |answer: &dyn Fn(&mut Host)| {
        let mut host = Host::infiniband();
        // Linux 5.10 does not show a program's QP being created, so its type is unknown.
        host.on_port(json!({"type": "qp.state", "new_state": {"code": QP_INIT}, "asked_by": process(7), "owner": process(7), "qp": {"num": 100}}));
        host.connect(&process(8), 101, json!({"lid": 5}));
        host.counters(RETRIES_EXCEEDED);
        let query = Request::QueryQps { device: host.device(), qps: vec![101, 100] };
        assert!(host.requests.contains(&query), "{:?}", host.requests);
        host.listed(101, RTS);
        answer(&mut host);
        host.wait(12);
        let of_it = host.incidents.iter().find(|it| it["owner"]["pid"] == 7);
        of_it.map(|it| it["cause"].clone())
    };
    let has_failed = |host: &mut Host| {
        host.on_port(json!({"type": "qp.listed", "qp": {"num": 100, "remote_num": 9}, "qp_type": {"code": 2}, "state": {"code": ERR}}));
    };
    assert_eq!(named_after(&has_failed), Some(json!("peer-unreachable")));
    let answers_slowly = |host: &mut Host| {
        host.connect(&process(9), 102, json!({"lid": 6}));
        host.listed(102, ERR);
        host.wait(10);
        has_failed(host);
    };
    assert_eq!(named_after(&answers_slowly), Some(json!("peer-unreachable")));

    assert_eq!(named_after(&|host| host.listed(100, QP_INIT)), None);
    // With no remote number it was never connected.
    assert_eq!(named_after(&|host| host.listed(100, ERR)), None);
    let was_drained = |host: &mut Host| {
        host.on_port(json!({"type": "qp.state", "new_state": {"code": ERR}, "asked_by": process(7), "qp": {"num": 100}}));
        has_failed(host);
    };
    assert_eq!(named_after(&was_drained), None);
}

#[test]
fn a_qp_that_is_listed_as_failed_just_before_the_counter_is_read_is_named() {
    let counted_after = |seconds: u64| {
        let mut host = Host::infiniband();
        host.connect(&process(7), 100, json!({"lid": 5}));
        host.listed(100, ERR);
        host.wait(seconds);
        host.counters(RETRIES_EXCEEDED);
        host.wait(12);
        host
    };
    counted_after(2)
        .assert_one(json!({"cause": "peer-unreachable", "owner": {"pid": 7}, "peer": {"lid": 5}}));
    assert!(!counted_after(10).incidents.iter().any(|it| it["owner"]["pid"] == 7));
}

#[test]
fn an_incident_that_a_qp_with_an_unknown_peer_opens_takes_the_first_known_peer() {
    let mut host = Host::infiniband();
    host.on_port(json!({"type": "qp.created", "qp_type": {"code": 2}, "qp": {"num": 100}, "owner": process(7)}));
    for (pid, qp, lid) in [(7, 101, 5), (7, 102, 6), (8, 103, 5)] {
        host.connect(&process(pid), qp, json!({"lid": lid}));
    }
    host.counters(&[("req_transport_retries_exceeded", 4), ("req_cqe_error", 4)]);
    host.on_port(json!({"type": "qp.listed", "qp": {"num": 100, "remote_num": 9}, "qp_type": {"code": 2}, "state": {"code": ERR}}));
    (101..=103).for_each(|qp| host.listed(qp, ERR));
    host.wait(12);
    // QP 100 is not given a peer that may be another's, and the other process that lost it joins.
    host.assert_one(json!({"cause": "peer-unreachable", "peer": {"lid": 5}, "qp": {"num": 101},
        "counts": {"qps": 4, "owners": 2}}));
}

#[test]
fn a_job_that_exits_while_another_is_being_queried_is_only_a_suspect() {
    let mut host = big_job();
    host.connect(&process(7), 5000, json!({"lid": 9}));
    host.counters(RETRIES_EXCEEDED);
    host.destroy(5000);
    host.wait(9);
    host.assert_one(
        json!({"cause": "peer-unreachable", "confidence": "possible", "owner": {"pid": 7}}),
    );
}

#[test]
fn timeouts_make_a_failed_send_a_lost_peer_unless_a_counter_says_otherwise() {
    let failed_send = [("req_cqe_error", 3), ("req_cqe_flush_error", 2)];
    for (timeouts, last, verdict) in [
        (7, &failed_send[..], "peer-unreachable likely"),
        (100, &failed_send, "peer-unreachable possible"),
        (0, &failed_send, "flush-only likely"),
        (7, &[("resp_cqe_error", 1)], "flush-only likely"),
        (7, &[("req_cqe_error", 1), ("req_remote_access_errors", 1)], "remote-access likely"),
    ] {
        let mut host = Host::infiniband();
        host.connect(&process(7), 100, json!({"lid": 7}));
        for _ in 0..timeouts {
            host.counters(&[("local_ack_timeout_err", 1), ("port_rcv_packets", 90_000)]);
            host.wait(4);
        }
        host.counters(last);
        host.listed(100, ERR);
        host.wait(3);
        assert_eq!(host.verdicts(), [verdict], "{timeouts} {last:?}");
    }
}

#[test]
fn rnr_naks_explain_a_failed_send_only_if_they_have_just_begun() {
    for (seconds, verdict) in [(1, "receiver-not-ready possible"), (30, "flush-only likely")] {
        let mut host = Host::infiniband();
        host.connect(&process(7), 100, json!({"lid": 7}));
        for _ in 0..seconds {
            host.counters(&[("rnr_nak_retry_err", 3), ("port_rcv_packets", 90_000)]);
            host.wait(1);
        }
        host.counters(&[("req_cqe_error", 3), ("req_cqe_flush_error", 2)]);
        host.listed(100, ERR);
        host.wait(3);
        assert_eq!(host.verdicts(), [verdict], "{seconds}");
    }
}

#[test]
fn a_counted_status_explains_its_own_failure_and_not_the_next_jobs() {
    let (status, failure) = (("req_remote_access_errors", 1), ("req_cqe_error", 1));
    let timeout = ("local_ack_timeout_err", 1);
    for readings in [
        &[&[status, failure][..]][..],
        &[&[status], &[failure]],
        &[&[failure], &[status]],
        &[&[status], &[failure, timeout]],
    ] {
        let mut host = Host::infiniband();
        host.connect(&process(7), 100, json!({"lid": 7}));
        readings.iter().for_each(|reading| host.counters(reading));
        host.listed(100, ERR);
        host.wait(1);
        host.connect(&process(8), 101, json!({"lid": 8}));
        host.counters(&[("resp_cqe_error", 1)]);
        host.listed(101, ERR);
        host.wait(3);
        assert_eq!(host.verdicts(), ["remote-access likely", "flush-only likely"], "{readings:?}");
    }
}

const REMOTE_ACCESS: &[(&str, u64)] = &[("req_remote_access_errors", 1), ("req_cqe_error", 1)];
const NO_STATUS: &[(&str, u64)] = &[("resp_cqe_error", 1)];

/// Two small jobs, with QPs 5000 and 5001, beside a big one whose queries take half a minute.
fn three_jobs() -> Host {
    let mut host = big_job();
    host.connect(&process(7), 5000, json!({"lid": 9007}));
    host.connect(&process(8), 5001, json!({"lid": 9008}));
    host
}

#[test]
fn an_error_whose_qp_is_found_leaves_the_next_its_own_cause_while_queries_go_on() {
    for (next, verdict) in
        [(NO_STATUS, "flush-only likely"), (RETRIES_EXCEEDED, "peer-unreachable likely")]
    {
        let mut host = three_jobs();
        host.counters(REMOTE_ACCESS);
        host.listed(5000, ERR);
        host.wait(5);
        host.counters(next);
        host.listed(5001, ERR);
        host.wait(3);
        assert_eq!(host.verdicts(), ["remote-access likely", verdict]);
    }
}

#[test]
fn a_cause_is_only_possible_if_another_error_is_counted_before_its_qp_is_found() {
    for (readings, verdict) in [
        (&[REMOTE_ACCESS, NO_STATUS][..], "remote-access possible"),
        (&[NO_STATUS, REMOTE_ACCESS], "remote-access possible"),
        (&[REMOTE_ACCESS, RETRIES_EXCEEDED], "peer-unreachable possible"),
        (&[REMOTE_ACCESS, RETRIES_EXCEEDED, RETRIES_EXCEEDED], "peer-unreachable possible"),
        (&[RETRIES_EXCEEDED, RETRIES_EXCEEDED], "peer-unreachable likely"),
    ] {
        let mut host = three_jobs();
        for reading in readings {
            host.counters(reading);
            host.wait(1);
        }
        host.listed(5001, ERR);
        host.wait(3);
        assert_eq!(host.verdicts(), [verdict], "{readings:?}");
    }
}

#[test]
fn slow_timeouts_with_no_answer_are_one_stall_on_any_driver() {
    for (driver, counter, apart) in [
        ("mlx5", "local_ack_timeout_err", 4),
        ("mlx5", "local_ack_timeout_err", 17),
        ("mlx4", "sq_num_to", 8),
        ("irdma", "tcpRetransSegs", 8),
    ] {
        let mut host = Host::with(driver, "Ethernet", 1);
        host.connect(&process(7), 100, json!({"addr": "192.0.2.9"}));
        for _ in 0..7 {
            host.counters(&[(counter, 1)]);
            host.wait(apart);
        }
        assert_eq!(host.verdicts(), ["peer-unreachable likely"], "{driver} {apart}");
    }
}

#[test]
fn a_drain_is_silent_whichever_counter_is_read_first() {
    for order in
        [["req_cqe_error", "req_cqe_flush_error"], ["req_cqe_flush_error", "req_cqe_error"]]
    {
        let mut host = Host::infiniband();
        host.connect(&process(7), 100, json!({"lid": 7}));
        for counter in order {
            host.counters(&[(counter, 500)]);
            host.wait(1);
        }
        host.destroy(100);
        host.wait(20);
        host.assert_silent();
    }
}

#[test]
fn an_access_error_counts_only_if_its_program_stays() {
    for (seconds, verdicts) in [(0, &[][..]), (1, &["remote-access confirmed"])] {
        let mut host = Host::infiniband();
        host.connect(&process(7), 100, json!({"lid": 7}));
        host.on_port(json!({"type": "async.event", "event": {"code": 3}, "qp": {"num": 100}, "owner": process(7)}));
        host.wait(seconds);
        host.destroy(100);
        host.counters(&[("resp_remote_access_errors", 1)]);
        host.wait(20);
        assert_eq!(host.verdicts(), verdicts);
    }
}

#[test]
fn an_address_that_keeps_timing_out_is_named_while_the_job_still_tries() {
    let mut host = Host::with("mlx5", "Ethernet", 2);
    for _ in 0..7 {
        host.on_port(json!({"type": "qp.state", "new_state": {"code": 2}, "errno": {"code": 110}, "gid_index": 3, "route_from": "198.51.100.2",
            "asked_by": process(7), "owner": process(7), "qp": {"num": 100}, "peer": {"addr": "192.0.2.9"}}));
        host.wait(1);
    }
    assert_eq!(host.verdicts(), ["addr-unresolved likely"]);
}

#[test]
fn a_replugged_cable_is_a_port_that_was_down_and_no_missing_subnet_manager() {
    let mut host = Host::infiniband();
    host.event(10);
    host.port(DOWN);
    host.wait(5);
    host.event(10);
    host.port(INIT);
    host.wait(4);
    host.event(9);
    host.port(ACTIVE);
    host.wait(6);
    assert_eq!(host.verdicts(), ["port-down confirmed recovered"]);
}

#[test]
fn a_peer_that_asks_for_time_is_busy_only_if_it_alone_was_being_asked() {
    let event = |code: u32, last: u32| json!({"type": "cm.event", "event": {"code": code}, "owner": process(last), "peer": {"addr": format!("192.0.2.{last}"), "port": 7000}});
    for (asked, verdict) in [(1, "server-not-responding likely"), (2, "peer-unreachable likely")] {
        let mut host = Host::infiniband();
        (1..=asked).for_each(|last| host.on_port(event(2, last)));
        host.counters(&[("cm_rx_msgs/mra", 1)]);
        host.wait(100);
        host.on_port(event(7, 1));
        assert_eq!(host.verdicts(), [verdict]);
    }
}

#[test]
fn a_client_that_gives_up_is_no_fault_of_its_server() {
    let mut host = Host::infiniband();
    let peer = json!({"addr": "192.0.2.9", "port": 40000});
    host.on_port(json!({"type": "cm.event", "event": {"code": 4}, "peer": peer}));
    host.wait(60);
    host.on_port(json!({"type": "cm.event", "event": {"code": 8}, "reject_reason": {"code": 4}, "peer": peer}));
    host.assert_silent();
}

#[test]
fn each_port_has_a_management_qp_of_its_own() {
    for broken in [1, 2] {
        let mut host = Host::with("mlx4", "InfiniBand", 1);
        let ports = [1, 2].map(|port| json!({"port": port, "state": {"code": ACTIVE}}));
        host.on_device(json!({"type": "device.state", "name": "mlx4_0", "ports": ports}));
        for port in [1, 2] {
            let state = if port == broken { ERR } else { RTS };
            host.see(json!({"type": "qp.listed", "device": {"name": "mlx4_0", "port": port}, "qp": {"num": 1}, "qp_type": {"code": 1}, "state": {"code": state}}));
        }
        host.wait(70);
        host.assert_one(
            json!({"cause": "management-qp-error", "device": {"port": broken}, "resolution": null}),
        );
    }
}

#[test]
fn firmware_that_hangs_is_one_incident_until_it_answers() {
    let coverage = |state| json!({"type": "agent.coverage", "hooks": [{"name": "device:mlx5_0", "coverage": state}]});
    let mut host = Host::infiniband();
    host.see(coverage("failed"));
    host.wait(5);
    host.see(coverage("attached"));
    host.wait(30);
    host.assert_silent();

    host.see(coverage("failed"));
    host.wait(60);
    host.log("mlx5_core 0000:3b:00.0: wait_func:1132:(pid 9): QUERY_Q_COUNTER(0x773) timeout. Will cause a leak of a command resource");
    host.wait(200);
    host.assert_one(json!({"cause": "device-fatal", "severity": "critical", "resolution": null}));
    host.see(coverage("attached"));
    host.wait(91);
    host.assert_one(json!({"resolution": "expired", "evidence": [{"type": "kernel.log"}]}));
}

#[test]
fn a_change_of_the_fabric_is_evidence_for_a_peer_that_is_lost_soon_after() {
    let mut host = Host::infiniband();
    host.connect(&process(7), 100, json!({"lid": 7}));
    host.event(11);
    host.wait(30);
    host.assert_silent();
    host.fail(100, RETRY_EXC_ERR);
    host.assert_one(json!({"cause": "peer-unreachable", "evidence": [{"type": "async.event"}]}));
}

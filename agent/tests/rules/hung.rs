//! Mounts and programs that hang with no error, and what is blamed for it.

use rdmatrace::model::Request;
use serde_json::json;

use crate::host::*;

const LOSSY: &[(&str, u64)] =
    &[("duplicate_request", 9), ("port_rcv_packets", 900), ("port_xmit_packets", 900)];
const BUSY: &[(&str, u64)] = &[("roce_adp_retrans", 40), ("port_rcv_packets", 10_000_000)];

#[test]
fn a_stall_is_put_down_to_loss_only_if_the_loss_is_real_and_of_that_server() {
    for (counters, has_job, verdict) in [
        (
            LOSSY,
            false,
            json!({"cause": "packet-loss", "confidence": "likely", "alternatives": ["mtu-mismatch"]}),
        ),
        (
            LOSSY,
            true,
            json!({"cause": "server-not-responding", "confidence": "possible", "alternatives": ["packet-loss"]}),
        ),
        (
            BUSY,
            false,
            json!({"cause": "server-not-responding", "alternatives": ["peer-unreachable"]}),
        ),
    ] {
        let mut host = Host::infiniband();
        host.mount_nfs();
        if has_job {
            host.connect(&process(7), 100, json!({"lid": 7}));
        }
        for second in 1..8 {
            host.counters(counters);
            host.nfs_hangs(second..second + 1, true);
        }
        host.assert_one(verdict);
    }
}

#[test]
fn a_live_server_is_only_a_suspect_while_its_port_has_just_repeated_packets() {
    let is_answering = |host: &mut Host| {
        host.see(json!({"type": "nfs.queue", "waiting": 24, "oldest_ms": 6000, "connected": true, "connects": 1,
            "answering": true, "peer": nfs_server(), "owner": {"module": "rpcrdma"}, "mounts": ["/data"]}));
    };
    let answers_a_probe = |host: &mut Host| {
        host.nfs_hangs(6..7, true);
        host.see(json!({"type": "probe.result", "asked_for": host.incidents[0]["incident"], "found": "none", "text": ""}));
    };
    for show_life in [&is_answering as &dyn Fn(&mut Host), &answers_a_probe] {
        for (counters, seconds_ago, confidence) in
            [(LOSSY, 1, "possible"), (LOSSY, 7, "likely"), (BUSY, 1, "likely")]
        {
            let mut host = Host::infiniband();
            host.mount_nfs();
            host.counters(counters);
            host.wait(seconds_ago);
            show_life(&mut host);
            host.assert_one(json!({"cause": "server-not-responding", "confidence": confidence}));
        }
    }
}

#[test]
fn loss_that_hangs_nothing_is_silent() {
    let mut host = Host::infiniband();
    host.mount_nfs();
    for _ in 0..60 {
        host.counters(LOSSY);
        host.wait(1);
    }
    host.assert_silent();
}

#[test]
fn a_connection_that_keeps_breaking_is_one_incident_with_a_count() {
    let mut host = Host::infiniband();
    let (owner, client) = (json!({"module": "rpcrdma"}), json!({"addr": "192.0.2.9", "port": 700}));
    for qp in 100..106 {
        host.connect(&owner, qp, client.clone());
        host.on_port(json!({"type": "cm.event", "event": {"code": 9}, "owner": owner, "qp": {"num": qp}, "peer": client}));
        host.wait(4);
        host.fail(qp, RETRY_EXC_ERR);
        host.wait(1);
    }
    host.wait(5);
    host.assert_one(
        json!({"cause": "packet-loss", "counts": {"recurrences": 5}, "resolution": null}),
    );
}

#[test]
fn endless_retries_beside_light_traffic_name_the_programs_and_not_the_mount() {
    for (received, verdicts) in [(40, &["peer-unreachable possible"][..]), (90_000, &[])] {
        let mut host = Host::infiniband();
        host.mount_nfs();
        host.connect(&process(7), 100, json!({"lid": 7}));
        for _ in 0..20 {
            host.counters(&[("local_ack_timeout_err", 15), ("port_rcv_packets", received)]);
            host.wait(1);
        }
        assert_eq!(host.verdicts(), verdicts);
        assert!(
            host.incidents.iter().all(|it| has(it, &json!({"owner": {"pid": 7}, "mounts": null})))
        );
    }
}

/// A mount that hangs for so many seconds beside an idle program, while their port only retries.
fn retries_beside_a_hung_mount(seconds: u64) -> Host {
    let mut host = Host::infiniband();
    host.mount_nfs();
    host.connect(&process(7), 100, json!({"lid": 7}));
    for second in 1..=seconds {
        host.counters(&[("local_ack_timeout_err", 1), ("port_rcv_packets", 0)]);
        host.nfs_hangs(second..second + 1, true);
    }
    host
}

#[test]
fn the_retries_of_a_mount_to_its_dead_server_make_no_suspect_of_an_idle_program() {
    let mut host = retries_beside_a_hung_mount(17);
    host.fail(50, RETRY_EXC_ERR);
    host.nfs_hangs(18..30, false);
    host.assert_one(
        json!({"cause": "peer-unreachable", "confidence": "likely", "mounts": ["/data"]}),
    );
}

#[test]
fn retries_that_outlast_a_mounts_own_are_reported_beside_its_stall() {
    let verdicts = retries_beside_a_hung_mount(45).verdicts();
    assert_eq!(verdicts, ["server-not-responding possible", "peer-unreachable possible"]);
}

#[test]
fn nfsd_that_is_blocked_for_a_moment_is_silent() {
    let mut host = Host::infiniband();
    let block = |host: &mut Host, seconds: u64| {
        for second in 1..=seconds {
            host.see(json!({"type": "nfsd.threads", "threads": 8, "blocked_ms": second * 1000, "owner": {"module": "nfsd"}}));
            host.wait(1);
        }
        host.wait(10);
    };
    block(&mut host, 4);
    host.assert_silent();
    block(&mut host, 120);
    host.assert_one(json!({"cause": "server-not-responding", "severity": "critical", "resolution": "recovered"}));
}

#[test]
fn nfsd_that_waits_for_a_clients_data_is_not_blamed() {
    let mut host = Host::infiniband();
    for second in 1..=20 {
        host.see(json!({"type": "nfsd.threads", "threads": 8, "blocked_ms": second * 1000,
            "waits_in": "svc_rdma_process_read_list", "owner": {"module": "nfsd"}}));
        host.wait(1);
    }
    host.assert_silent();
}

#[test]
fn retries_that_stop_because_the_qp_failed_are_no_recovery() {
    let mut host = Host::infiniband();
    host.connect(&process(7), 100, json!({"lid": 7}));
    host.fail(100, RETRY_EXC_ERR);
    for _ in 0..7 {
        host.counters(&[("local_ack_timeout_err", 9)]);
        host.wait(1);
    }
    host.wait(20);
    assert_eq!(host.verdicts(), ["peer-unreachable likely"]);
}

#[test]
fn a_server_that_asks_for_time_is_alive_even_if_the_attempt_is_older_than_the_agent() {
    let mut host = Host::infiniband();
    host.mount_nfs();
    host.nfs_hangs(1..7, false);
    host.counters(&[("cm_rx_msgs/mra", 1)]);
    host.nfs_hangs(7..8, false);
    assert_eq!(host.verdicts(), ["server-not-responding likely"]);
}

#[test]
fn failed_qps_are_counted_though_their_queries_come_far_apart() {
    let mut host = Host::infiniband();
    (100..110).for_each(|qp| host.connect(&process(7), qp, json!({"lid": 7})));
    host.counters(&[("req_transport_retries_exceeded", 10)]);
    for qp in 100..110 {
        host.listed(qp, ERR);
        host.wait(12);
    }
    host.assert_one(json!({"cause": "peer-unreachable", "counts": {"qps": 10}}));
}

#[test]
fn a_client_that_waits_before_it_reconnects_is_still_one_incident() {
    let mut host = Host::infiniband();
    let (owner, client) = (json!({"module": "rpcrdma"}), json!({"addr": "192.0.2.9", "port": 700}));
    for qp in 100..104 {
        host.connect(&owner, qp, client.clone());
        host.on_port(json!({"type": "cm.event", "event": {"code": 9}, "owner": owner, "qp": {"num": qp}, "peer": client}));
        host.wait(6);
        host.fail(qp, RETRY_EXC_ERR);
        host.wait(6);
    }
    host.assert_one(json!({"cause": "packet-loss", "resolution": null}));
}

#[test]
fn of_two_programs_the_one_whose_sequence_number_stands_still_is_named() {
    let mut host = Host::infiniband();
    host.connect(&process(7), 100, json!({"lid": 7}));
    host.connect(&process(8), 101, json!({"lid": 8}));
    for second in 0..20_u32 {
        host.counters(&[("local_ack_timeout_err", 15), ("port_rcv_packets", 40)]);
        if host.requests.drain(..).any(|it| matches!(it, Request::QueryQps { .. })) {
            // The first wraps, and the second goes back and forth.
            for (qp, psn) in [(100, (0xff_ff00 + second * 30) & 0xff_ffff), (101, 500 + second % 2)]
            {
                host.on_port(json!({"type": "qp.listed", "qp": {"num": qp}, "qp_type": {"code": 2}, "state": {"code": RTS}, "send_psn": psn}));
            }
        }
        host.wait(1);
    }
    host.assert_one(json!({"cause": "peer-unreachable", "owner": {"pid": 8}, "peer": {"lid": 8}}));
}

#[test]
fn a_server_that_stops_answering_arp_is_unreachable_and_one_unresolved_moment_is_not() {
    for (readings, verdict) in
        [(1, "server-not-responding possible"), (2, "peer-unreachable likely")]
    {
        let mut host = Host::infiniband();
        host.mount_nfs();
        host.nfs_hangs(1..7, true);
        for _ in 0..readings {
            host.see(json!({"type": "nfs.queue", "waiting": 1, "oldest_ms": 7000, "connected": true, "connects": 1,
                "neighbour_silent": true, "peer": nfs_server(), "mounts": ["/data"]}));
        }
        host.nfs_hangs(8..10, true);
        assert_eq!(host.verdicts(), [verdict]);
    }
}

#[test]
fn a_peer_that_a_probe_reaches_is_not_to_be_brought_back() {
    let mut host = Host::infiniband();
    host.connect(&process(7), 100, json!({"addr": "192.0.2.2"}));
    for second in 0..120 {
        host.counters(&[("local_ack_timeout_err", 9)]);
        host.wait(1);
        if second == 10 {
            host.see(json!({"type": "probe.result", "asked_for": host.incidents[0]["incident"], "found": "none", "text": ""}));
        }
    }
    host.assert_one(json!({"cause": "peer-closed", "confidence": "likely"}));
    assert!(!host.incidents[0]["next_steps"].to_string().contains("back"));
}

#[test]
fn answers_on_a_new_connection_do_not_show_that_the_server_ignores_an_older_request() {
    for (answering_for, verdict) in
        [(2, "server-not-responding possible"), (7, "server-not-responding likely")]
    {
        let mut host = Host::infiniband();
        host.mount_nfs();
        host.nfs_hangs(1..7, true);
        for second in 0..20 {
            host.see(json!({"type": "nfs.queue", "waiting": 1, "oldest_ms": (7 + second) * 1000, "connected": true,
                "connects": 2, "answering": second < answering_for, "peer": nfs_server(), "mounts": ["/data"]}));
            host.wait(1);
        }
        assert_eq!(host.verdicts(), [verdict]);
    }
}

#[test]
fn endless_retries_name_a_qp_only_if_no_other_can_be_the_one() {
    for (qps, named) in [(100..101, json!({"num": 100})), (100..103, json!(null))] {
        let mut host = Host::infiniband();
        qps.for_each(|qp| host.connect(&process(7), qp, json!({"lid": 7})));
        for _ in 0..10 {
            host.counters(&[("local_ack_timeout_err", 15), ("port_rcv_packets", 0)]);
            host.wait(1);
        }
        host.assert_one(json!({"cause": "peer-unreachable", "owner": {"pid": 7}, "peer": {"lid": 7}, "qp": named}));
    }
}

//! Mounts that work, and are slow.

use serde_json::{Value, json};

use crate::host::*;

/// Writes in one reading of 5 s: how many, their size, and the milliseconds of each in the queue and to its reply.
#[derive(Clone, Copy)]
struct Writes(u64, u64, u64, u64);

const USUAL: Writes = Writes(2500, 8192, 0, 2);
const SLOW: Writes = Writes(120, 8192, 0, 41);
const NONE: Writes = Writes(0, 0, 0, 0);

fn sums(Writes(count, size, queue_ms, reply_ms): Writes) -> Value {
    json!({"operations": count, "bytes": count * size, "queue_ms": count * queue_ms, "reply_ms": count * reply_ms})
}

impl Host {
    fn work(&mut self, readings: u32, writes: Writes, lookups: Writes, counters: &[(&str, u64)]) {
        for _ in 0..readings {
            self.counters(
                &[&[("port_rcv_packets", 5000), ("port_xmit_packets", 5000)], counters].concat(),
            );
            self.on_port(json!({"type": "nfs.activity", "interval_ms": 5000, "reads": sums(NONE), "writes": sums(writes),
                "lookups": sums(lookups), "others": sums(NONE), "retransmissions": 0,
                "peer": nfs_server(), "owner": {"module": "rpcrdma"}, "mounts": ["/data"]}));
            self.wait(5);
        }
    }

    fn serve(&mut self, readings: u32, operations: u64, threads: u32) {
        for _ in 0..readings {
            self.on_port(
                json!({"type": "nfsd.activity", "interval_ms": 5000, "operations": operations,
                "bytes": operations * 8192, "threads": threads, "busy_percent": 100}),
            );
            self.wait(5);
        }
    }

    fn write(&mut self, readings: u32, writes: Writes) {
        self.work(readings, writes, NONE, &[]);
    }
}

const LOOKUPS: Writes = Writes(50, 200, 0, 1);

fn busy_host() -> Host {
    let mut host = Host::with("mlx5", "Ethernet", 1);
    host.mount_nfs();
    host.work(6, USUAL, LOOKUPS, &[]);
    host
}

#[test]
fn each_cause_is_told_by_its_own_sign_and_resolves() {
    type Case<'a> = (Writes, Writes, &'a [(&'a str, u64)], &'a str, &'a str);
    let cases: [Case; 6] = [
        (SLOW, NONE, &[], "server-slow possible", "cannot tell a slow server from a slow network"),
        (SLOW, LOOKUPS, &[], "server-slow likely", "the network is not slow"),
        (
            Writes(120, 8192, 39, 2),
            NONE,
            &[],
            "client-backlog likely",
            "wait here before they are sent",
        ),
        (SLOW, NONE, &[("packet_seq_err", 100)], "packet-loss likely", "1.0% of the packets"),
        (SLOW, NONE, &[("rp_cnp_handled", 900)], "congestion possible", "holds its packets back"),
        (SLOW, NONE, &[("np_cnp_sent", 900)], "congestion possible", "more arrives than"),
    ];
    for (writes, lookups, counters, verdict, words) in cases {
        let mut host = busy_host();
        host.work(4, writes, lookups, counters);
        assert_eq!(host.verdicts(), [verdict]);
        host.assert_one(
            json!({"severity": "warning", "mounts": ["/data"], "peer": {"addr": "192.0.2.2"}}),
        );
        let message = host.incidents[0]["message"].as_str().unwrap();
        assert!(
            message.contains("take 41") && message.contains("usually 2") && message.contains(words),
            "{message}"
        );
        host.write(5, USUAL);
        assert_eq!(host.verdicts(), [format!("{verdict} recovered")]);
    }
}

#[test]
fn a_sign_that_comes_late_replaces_the_guess_and_stays() {
    let mut host = busy_host();
    host.write(4, SLOW);
    assert_eq!(host.verdicts(), ["server-slow possible"]);
    host.on_port(json!({"type": "port.traffic", "interval_ms": 1000, "pauses": {"received": 50_000, "sent": 0}}));
    for readings in [1, 12] {
        host.write(readings, SLOW);
        assert_eq!(host.verdicts(), ["congestion possible"]);
    }
}

#[test]
fn a_slowdown_that_follows_a_resolved_one_has_its_own_cause() {
    for idle_seconds in 1..20 {
        let mut host = busy_host();
        host.work(4, SLOW, NONE, &[("packet_seq_err", 100)]);
        host.write(2, USUAL);
        host.wait(idle_seconds);
        host.write(1, SLOW);
        assert_eq!(host.verdicts(), ["packet-loss likely recovered"], "{idle_seconds}");
        host.write(3, SLOW);
        assert_eq!(host.verdicts(), ["packet-loss likely recovered", "server-slow possible"]);
    }
}

#[test]
fn more_or_other_work_is_no_slowdown() {
    let full_load = Writes(10_000, 8192, 30, 2);
    let deeper_queue = Writes(2500, 8192, 0, 64);
    let larger = Writes(100, 1 << 20, 0, 50);
    let few_requests = Writes(10, 8192, 0, 41);
    for writes in [full_load, deeper_queue, larger, few_requests] {
        let mut host = busy_host();
        host.write(20, writes);
        host.wait(120);
        host.write(4, USUAL);
        host.assert_silent();
    }
    let mut host = busy_host();
    for _ in 0..5 {
        host.write(2, SLOW);
        host.write(1, USUAL);
    }
    host.assert_silent();
}

#[test]
fn a_milder_slowdown_counts_only_beside_loss_that_is_new() {
    let (mild, loss) = (Writes(700, 8192, 0, 7), &[("packet_seq_err", 100)]);
    let mut host = busy_host();
    host.work(2, USUAL, NONE, loss);
    host.work(6, Writes(1600, 8192, 0, 3), NONE, loss);
    host.assert_silent();
    host.work(3, mild, NONE, loss);
    assert_eq!(host.verdicts(), ["packet-loss likely"]);

    let mut lossless = busy_host();
    lossless.write(10, mild);
    lossless.assert_silent();

    let mut always_lossy = Host::with("mlx5", "Ethernet", 1);
    always_lossy.mount_nfs();
    always_lossy.work(6, USUAL, NONE, loss);
    always_lossy.work(10, mild, NONE, loss);
    always_lossy.assert_silent();
}

#[test]
fn the_beginning_of_a_slowdown_is_not_learnt_as_usual_unless_it_lasts() {
    for (mild_readings, verdicts) in [(6, &["server-slow possible"][..]), (60, &[])] {
        let mut host = busy_host();
        host.write(mild_readings, Writes(700, 8192, 0, 7));
        host.write(3, Writes(400, 8192, 0, 12));
        assert_eq!(host.verdicts(), verdicts);

        let mut server = Host::with("mlx5", "Ethernet", 1);
        for (readings, operations) in [(6, 3000), (mild_readings, 1500), (3, 900)] {
            server.serve(readings, operations, 8);
        }
        assert_eq!(server.verdicts().len(), verdicts.len());
    }
}

#[test]
fn a_slow_server_says_how_many_threads_it_had() {
    let mut server = Host::with("mlx5", "Ethernet", 1);
    for (readings, operations, threads) in [(6, 3000, 24), (1, 2900, 21), (1, 1900, 1), (3, 150, 1)]
    {
        server.serve(readings, operations, threads);
    }
    let message = server.incidents[0]["message"].as_str().unwrap();
    assert!(message.contains("It had 24 threads"), "{message}");
}

#[test]
fn a_server_whose_threads_wait_for_clients_is_not_slow_itself() {
    for (waits_in, incidents) in [("svc_rdma_process_read_list", 0), ("folio_wait_bit", 1)] {
        let mut server = Host::with("mlx5", "Ethernet", 1);
        server.serve(6, 3000, 8);
        for _ in 0..4 {
            server.on_port(json!({"type": "nfsd.activity", "interval_ms": 5000, "operations": 150,
                "bytes": 8192, "threads": 8, "busy_percent": 100, "waits_in": waits_in}));
            server.wait(5);
        }
        assert_eq!(server.verdicts().len(), incidents);
    }
}

#[test]
fn timeouts_alone_may_be_loss_or_delay_until_a_probe_is_slow() {
    let timeouts = &[("local_ack_timeout_err", 100)];
    for (trip_ms, verdict) in [(20, "path-slow likely"), (1, "packet-loss possible")] {
        let mut host = busy_host();
        host.work(4, SLOW, NONE, timeouts);
        host.assert_one(
            json!({"cause": "packet-loss", "confidence": "possible", "alternatives": ["path-slow"]}),
        );
        let trip = trip_ms * 1_000_000;
        let latency =
            json!({"samples": 3, "p50_ns": trip, "p90_ns": trip, "p99_ns": trip, "max_ns": trip});
        let stage = json!({"name": "reject", "outcome": "ok", "message": "", "latency": latency});
        host.on_port(json!({"type": "probe.result", "asked_for": host.incidents[0]["incident"], "found": "none",
            "text": "", "stages": [stage], "peer": {"addr": "192.0.2.2"}}));
        host.work(2, SLOW, NONE, timeouts);
        assert_eq!(host.verdicts(), [verdict]);
    }
}

#[test]
fn congestion_marks_that_were_there_before_are_not_the_cause() {
    let mut host = Host::with("mlx5", "Ethernet", 1);
    host.mount_nfs();
    host.work(12, USUAL, NONE, &[("rp_cnp_handled", 900)]);
    host.work(4, SLOW, NONE, &[("rp_cnp_handled", 900)]);
    assert_eq!(host.verdicts(), ["server-slow possible"]);
}

#[test]
fn a_slowdown_does_not_flap_and_becomes_the_outage_that_follows() {
    let mut host = busy_host();
    for _ in 0..5 {
        host.write(3, SLOW);
        host.write(1, USUAL);
    }
    assert_eq!(host.verdicts(), ["server-slow possible"]);
    host.write(1, SLOW);
    host.fail(50, RETRY_EXC_ERR);
    host.nfs_hangs(1..10, false);
    let open = host.verdicts().into_iter().filter(|verdict| !verdict.ends_with("merged"));
    assert_eq!(Vec::from_iter(open), ["peer-unreachable likely"]);
}

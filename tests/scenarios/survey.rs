//! The process that reads devices, alone and under the agent.

use std::collections::BTreeSet;

use lab::{CLIENT, Guest, Job, Lab, Machine, has, wait_until};
use serde_json::{Value, json};

const MANY_DEVICES: usize = 40;

fn lines(job: &Job) -> Vec<Value> {
    job.stdout().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// Waits for a line like `pattern` after line number `after`, and returns its number.
#[track_caller]
fn expect(job: &Job, after: usize, pattern: Value) -> usize {
    wait_until(&pattern.to_string(), || {
        lines(job)
            .iter()
            .enumerate()
            .skip(after + 1)
            .find(|(_, line)| has(line, &pattern))
            .map(|(at, _)| at)
    })
}

fn ask(guest: &Guest, request: Value) {
    guest.sh(&format!("echo '{request}' >/run/requests"));
}

#[test]
fn the_survey_lists_and_follows_a_device() {
    let host = Lab::single();
    let server = host.listen_rdma("rping -s -p 7000", 7000);
    let client = host.spawn(&format!("rping -c -a {CLIENT} -p 7000"));
    host.until("test $(rdma resource show qp | grep -c 'RC.*RTS') = 2");
    client.signal("STOP");
    host.sh("mkfifo /run/requests");
    let survey = host.spawn("exec rdmatrace survey <>/run/requests");

    let port = |state: &str| {
        json!({"type": "device.state", "driver": "rxe", "protocol": "roce", "virtual": true,
        "ports": [{"port": 1, "netdev": "eth0", "state": {"name": state}}]})
    };
    let at = expect(&survey, 0, port("ACTIVE"));
    assert_eq!(lines(&survey)[at]["ports"][0]["gids"][1]["gid"], format!("::ffff:{CLIENT}"));

    let at = expect(
        &survey,
        at,
        json!({"type": "cm.listed", "state": {"name": "LISTEN"}, "local": {"port": 7000},
        "owner": {"pid": server.pid}}),
    );
    let connected = json!({"type": "qp.listed", "state": {"name": "RTS"}, "peer": {"addr": CLIENT, "port": 7000},
        "owner": {"pid": client.pid, "comm": "rping"}, "device": {"name": "rxe0", "port": 1}});
    let at = expect(&survey, at, connected);
    expect(&survey, at, json!({"type": "device.census"}));
    let qp = lines(&survey)[at]["qp"].clone();

    ask(&host, json!({"QueryQps": {"device": "rxe0", "qps": [1, qp["num"], 9999]}}));
    let at = expect(
        &survey,
        at,
        json!({"type": "qp.listed", "qp": {"num": 1}, "qp_type": {"name": "GSI"}}),
    );
    let at = expect(&survey, at, json!({"type": "qp.listed", "qp": qp}));
    let at = expect(&survey, at, json!({"type": "qp.destroyed", "qp": {"num": 9999}}));

    // Some kernels warn at each query of a port whose speed is unknown, as this one's is.
    let warnings = "dmesg | grep -c 'speed is unknown' || true";
    host.until(&format!("before=$({warnings}); sleep 2.5; test $({warnings}) = $before"));

    client.signal("KILL");
    host.sh("ip link set eth0 down");
    let at = expect(&survey, at, port("DOWN"));
    host.sh("ip link set eth0 up");
    let at = expect(&survey, at, port("ACTIVE"));

    survey.signal("STOP");
    host.sh(
        "pkill -x rping || true; rdma link delete rxe0; rdma link add rxe0 type rxe netdev eth0",
    );
    survey.signal("CONT");
    let at = expect(&survey, at, json!({"type": "device.removed", "device": {"name": "rxe0"}}));
    let at = expect(&survey, at, port("ACTIVE"));
    expect(&survey, at, json!({"type": "qp.listed", "qp": {"num": 1}}));
    assert!(!survey.stdout().contains("\"failed\""), "{}", survey.stdout());

    // Many devices share a few threads.
    host.sh(&format!(
        "modprobe dummy numdummies=0
        for n in $(seq {MANY_DEVICES}); do
            ip link add d$n type dummy; rdma link add many$n type rxe netdev d$n
        done"
    ));
    let announced = json!({"type": "device.state"});
    wait_until("every device", || {
        let names = lines(&survey).into_iter().filter(|line| has(line, &announced));
        let names = BTreeSet::from_iter(names.map(|line| line["name"].to_string()));
        (names.len() == MANY_DEVICES + 1).then_some(())
    });
    let threads: usize = host.sh(&format!("ls /proc/{}/task | wc -l", survey.pid)).parse().unwrap();
    assert!(threads <= 34, "{threads} threads");
}

/// The moments, in microseconds, of the lines like `pattern`.
fn moments(job: &Job, pattern: &Value) -> Vec<u64> {
    lines(job)
        .iter()
        .filter(|line| has(line, pattern))
        .filter_map(|line| line["mono_us"].as_u64())
        .collect()
}

#[test]
fn a_dump_keeps_to_the_budget_and_errors_show_in_the_counters() {
    const QPS: usize = 300;
    let host = Lab::single();
    let command = format!("ib_write_bw -x 1 -q {} -t 1 -Q 1 -s 64 -u 20 --run_infinitely", QPS / 2);
    let server = host.listen(&command, 18515);
    let client = host.spawn(&format!("{command} {CLIENT}"));
    host.until(&format!("test $(rdma resource show qp | grep -c 'RC.*RT[RS]') = {QPS}"));
    // Stopped before its first send, the client would only fail to finish its handshake.
    host.until("test $(cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts) -gt 0");
    server.signal("STOP");
    client.signal("STOP");
    host.sh("mkfifo /run/requests");
    let survey = host.spawn("exec rdmatrace survey <>/run/requests");
    let listed = json!({"type": "qp.listed", "qp_type": {"name": "RC"}});
    let times = wait_until("every QP", || {
        Some(moments(&survey, &listed)).filter(|times| times.len() == QPS)
    });
    // The last page is paid for after it is read. A slow host only makes this longer.
    assert!(times[QPS - 1] - times[0] >= (QPS as u64 - 60) * 20_000, "{times:?}");
    assert_eq!(moments(&survey, &json!({"type": "port.counters"})).len(), 0);

    // Its peer's QPs go, so its sends are never acknowledged.
    server.signal("KILL");
    client.signal("CONT");
    expect(
        &survey,
        0,
        json!({"type": "port.counters", "device": {"name": "rxe0", "port": 1},
        "counters": [{"name": "completer_retry_err"}, {"name": "sent_pkts"}]}),
    );
    let readings = lines(&survey).into_iter().filter(|line| line["type"] == "port.counters");
    assert!(readings.into_iter().all(|line| line["packets"]["received"].is_u64()));
}

#[test]
fn the_agent_outlives_its_survey_and_the_survey_does_not_outlive_the_agent() {
    let host = Lab::single();
    let watch = host.watch("--all");
    watch.wait_for(json!({"type": "device.census"}));
    let stopped = host.sh("pgrep -x rdmatrace-scan");
    host.sh(&format!("kill -STOP {stopped}"));
    let failed = json!({"hooks": [{"name": "survey", "coverage": "failed"}]});
    let report = watch.wait_for(failed.clone());
    assert!(report.to_string().contains("was silent"), "{report}");
    watch.wait_for_hook("survey", "attached");
    host.until(&format!("! test -e /proc/{stopped} && pgrep -x rdmatrace-scan"));

    // A new name is no removal.
    wait_until("the new process's first reading", || {
        (watch.matching(json!({"type": "device.state"})).len() > 1).then_some(())
    });
    host.sh("rdma dev set rxe0 name renamed0");
    watch.wait_for(
        json!({"type": "device.moved", "device": {"name": "rxe0"}, "new_name": "renamed0"}),
    );
    watch.wait_for(json!({"type": "device.state", "name": "renamed0"}));
    assert_eq!(watch.matching(json!({"type": "incident.opened"})), [] as [Value; 0]);

    let child = host.sh("pgrep -x rdmatrace-scan");
    host.sh(&format!("for signal in INT TERM HUP USR1; do kill -$signal {child}; done"));
    host.sh(&format!("kill -STOP {child}; rdma link delete renamed0; kill -KILL {child}"));
    let report =
        wait_until("the second failure", || watch.matching(failed.clone()).into_iter().nth(1));
    assert!(report.to_string().contains("SIGKILL"), "{report}");
    watch.wait_for(json!({"type": "device.removed", "device": {"name": "renamed0"}}));
    assert_eq!(watch.matching(json!({"type": "device.census"})).len(), 1);

    watch.job.signal("KILL");
    host.until("! ps -o state= -C rdmatrace-scan | grep -v Z");
}

/// The kernel does not let a soft device change its namespace.
#[test]
fn an_adapter_that_moves_to_another_namespace_is_not_removed() {
    let host = Lab::of(Machine::MLX5_ROCE).client();
    host.sh("rdma system set netns exclusive; ip netns add pod");
    let watch = host.watch("--all");
    host.sh("rdma dev set mlx5_0 netns pod");
    watch.wait_for(json!({"type": "device.moved", "device": {"name": "mlx5_0"}}));
    watch.stop_silent();
}

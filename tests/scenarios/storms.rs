//! Many faults at once, and an agent that cannot keep up.

use lab::{Guest, Job, Lab, Machine, SERVER, has};
use serde_json::{Value, json};

use super::programs::{LIMITED_USER, connect, hooked};

/// The agent's peak resident memory stays under 64 MiB.
pub fn check_memory(guest: &Guest, agent: &Job) {
    let peak: u64 = guest
        .sh(&format!("grep -oP 'VmHWM:\\s*\\K\\d+' /proc/{}/status", agent.pid))
        .parse()
        .unwrap();
    assert!(peak < 64 * 1024, "{peak} KiB");
}

/// Checks that records read plus records reported lost are the records submitted. Returns the loss.
pub fn check_accounts(stream: &[Value]) -> u64 {
    let number = |line: &Value, key: &str| line[key].as_u64().unwrap();
    let stop = stream.iter().find(|line| line["type"] == "agent.stop").unwrap();
    let lost = stream
        .iter()
        .filter(|line| has(line, &json!({"type": "agent.loss", "source": "ring"})))
        .map(|line| number(line, "lost"))
        .sum();
    assert_eq!(number(stop, "records") + lost, number(stop, "submitted"), "{stop}");
    lost
}

#[test]
fn a_thousand_qps_lose_their_peer() {
    let (client, server) = Lab::pair();
    client.widen_send_queue();
    let (plain, deep) = (client.watch("--ring-size 512"), client.watch("--deep comm:faulty"));
    // Its ring overflows, so it sees every QP created and few of them connect.
    plain.job.signal("STOP");
    let (near, _far) = connect(&client, &server, 18000, "-q 1000 -r 1 -g /share/go none");
    plain.job.signal("CONT");
    plain.wait_for(json!({"type": "agent.loss", "source": "ring"}));
    hooked(&deep, &near);
    server.kill();
    client.sh("touch /share/go");
    near.wait_for_text("drained 12000");
    deep.wait_for(
        json!({"counts": {"qps": 1000, "flushes": 11000}, "evidence": [{"status": {"code": 12}}]}),
    );
    plain.wait_for(json!({"counts": {"qps": 1000}}));
    for watch in [plain, deep] {
        check_memory(&client, &watch.job);
        watch.stop_with_one(json!({"cause": "peer-unreachable", "owner": {"pid": near.pid}, "peer": {"addr": SERVER}}));
        check_accounts(&watch.lines());
    }
}

#[test]
fn a_tiny_ring_a_stopped_agent_and_a_stepping_clock() {
    let (client, server) = Lab::pair();
    let watch = client.watch("--ring-size 4");
    watch.job.signal("STOP");
    client.run(&format!("for i in $(seq 30); do rping -c -a {SERVER} -p 7000 -C 1 || true; done"));
    client.sh("date -s '-1 hour'");
    watch.job.signal("CONT");
    watch.wait_for(json!({"type": "agent.loss", "source": "ring"}));
    let listener = server.listen_rdma("rping -s -p 7000 -C 1", 7000);
    client.sh(&format!("rping -c -a {SERVER} -p 7000 -C 1"));
    listener.wait();
    let resolved = watch.wait_for(json!({"type": "incident.resolved", "resolution": "recovered"}));
    assert!(resolved["duration_ms"].as_u64() < Some(600_000), "{resolved}");
    watch.stop_with_one(json!({"cause": "no-listener"}));
    assert!(check_accounts(&watch.lines()) > 0);
}

#[test]
fn an_error_survives_among_connections_that_churn() {
    let (client, server) = Lab::of(Machine::FOUR_CPUS).both();
    let (watch, far_watch) = (client.watch(""), server.watch(""));
    let _far = server.listen_rdma("cm-churn", 7471);
    let churn = client.spawn(&format!("cm-churn 400 {SERVER}"));
    churn.wait_for_text("\n100\n");
    let refused = client.spawn(&format!("rping -c -a {SERVER} -p 7000 -C 1"));
    watch.wait_for(json!({"type": "incident.opened"}));
    assert_eq!(churn.wait(), 0);

    check_memory(&client, &watch.job);
    check_memory(&server, &far_watch.job);
    far_watch.stop_silent();
    watch.stop_with_one(
        json!({"cause": "no-listener", "owner": {"pid": refused.pid}, "counts": {"owners": 1}}),
    );
    check_accounts(&watch.lines());
    check_accounts(&far_watch.lines());
    floods_crowd_out_nothing(&client);
}

/// The agent is stopped meanwhile, so the flood would fill its ring.
fn floods_crowd_out_nothing(client: &Guest) {
    const FAILURES_PER_CPU: u64 = 1500;
    let watch = client.watch("--ring-size 128");
    watch.job.signal("STOP");
    let cpus: u64 = client.sh("nproc").parse().unwrap();
    let flood = format!("{LIMITED_USER} verbs-call register {FAILURES_PER_CPU}");
    let floods: Vec<Job> = (0..cpus).map(|_| client.spawn(&flood)).collect();
    floods.iter().for_each(|flood| assert_eq!(flood.wait(), 0));
    // Half of the real faults come through the flooded hook.
    let faults: Vec<(Job, &str)> = (0..5)
        .flat_map(|index| {
            let register = format!(
                "cp /opt/lab/verbs-call /tmp/job{index}; {LIMITED_USER} /tmp/job{index} register 1"
            );
            let rping = format!("rping -c -a {SERVER} -p 710{index} -C 1");
            [(client.spawn(&register), "memlock-limit"), (client.spawn(&rping), "no-listener")]
        })
        .collect();
    faults.iter().for_each(|(job, _)| _ = job.wait());
    watch.job.signal("CONT");
    for (job, cause) in &faults {
        watch.wait_for(json!({"cause": cause, "owner": {"pid": job.pid}}));
    }
    watch.stop();

    assert_eq!(check_accounts(&watch.lines()), 0, "nothing was lost");
    for flood in floods {
        let lines_of = |kind| watch.matching(json!({"type": kind, "owner": {"pid": flood.pid}}));
        let listed = lines_of("verbs.failure").len() as u64;
        let counted: u64 =
            lines_of("call.repeated").iter().map(|line| line["count"].as_u64().unwrap()).sum();
        assert_eq!(listed + counted, FAILURES_PER_CPU);
        // Only these reach the recorder: a burst of 32, then one for each second that a scenario may take.
        assert!(listed < 32 + lab::PATIENCE.as_secs(), "{listed}");
    }
}

#[test]
fn a_device_comes_and_goes_twenty_times() {
    let client = Lab::single();
    let watch = client.watch("");
    client.sh("for i in $(seq 20); do rdma link delete rxe0; rdma link add rxe0 type rxe netdev eth0; done");
    watch.wait_for(json!({"type": "incident.opened"}));
    lab::wait_until("the end", || {
        watch.incidents().iter().all(|incident| incident["resolution"] == "recovered").then_some(())
    });
    check_memory(&client, &watch.job);
    watch.stop_with_one(json!({"cause": "device-removed"}));
    check_accounts(&watch.lines());
}

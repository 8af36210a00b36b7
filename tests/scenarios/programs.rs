//! Faults of programs that use verbs. The agent sees no more of them than it would on a real adapter.

use lab::{CLIENT, Guest, Job, Kernel, Lab, SERVER, Watch, has};
use serde_json::{Value, json};

/// Runs the command that follows as a user who may lock 64 KiB.
pub const LIMITED_USER: &str =
    "ulimit -l 64; exec setpriv --reuid 65534 --regid 65534 --clear-groups";

/// Starts both ends of `faulty`, and returns the client's and the server's.
pub fn connect<'a>(
    client: &'a Guest,
    server: &'a Guest,
    port: u16,
    options: &str,
) -> (Job<'a>, Job<'a>) {
    let far = server.listen(&format!("faulty -p {port} {options}"), port);
    let near = client.spawn(&format!("faulty -p {port} {options} {SERVER}"));
    near.wait_for_text("connected");
    (near, far)
}

pub fn incident_of(watch: &Watch, job: &Job, cause: &str) -> Value {
    watch.wait_for(json!({"cause": cause, "owner": {"pid": job.pid}}))
}

/// Waits until `--deep` has hooked the job's poll function.
pub fn hooked(watch: &Watch, job: &Job) {
    watch.wait_for(json!({"owner": {"pid": job.pid}, "hooks": [{"name": "provider_poll_cq", "coverage": "attached"}]}));
}

#[test]
fn peer_reboots_beside_healthy_traffic() {
    let (client, server) = Lab::pair();
    client.sh("mkdir -p /sys/fs/cgroup/slurm/job_4211/step_0");
    let watch = client.watch("");
    let _local_server = client.listen("faulty -p 18001 none", 18001);
    let healthy = client.spawn("faulty -p 18001 none 192.0.2.1");
    healthy.wait_for_text("sending");
    let _far = server.listen("faulty none", 18000);
    let near = client.spawn(&format!(
        "echo $$ >/sys/fs/cgroup/slurm/job_4211/step_0/cgroup.procs; exec faulty none {SERVER}"
    ));
    near.wait_for_text("sending");
    watch.expect("Program's peer reboots", "peer-unreachable");
    server.reboot();
    incident_of(&watch, &near, "peer-unreachable");
    let owner = json!({"pid": near.pid, "comm": "faulty", "cgroup": "/slurm/job_4211/step_0", "job": "4211"});
    let incident = watch
        .stop_with_one(json!({"owner": owner, "peer": {"addr": SERVER}, "confidence": "likely"}));
    assert_eq!(incident["counts"]["owners"], 1, "the healthy process is not blamed");
}

#[test]
fn deep_gives_the_first_error_and_one_count_of_flushes() {
    let (client, server) = Lab::pair();
    // A stripped copy of the provider in a mount namespace of its own, as a container has.
    let provider = "/usr/lib/x86_64-linux-gnu/libibverbs/librxe-rdmav34.so";
    let _far = server.listen("faulty none", 18000);
    // And a seccomp filter that kills the process at the `uretprobe` system call (335).
    client.sh(r"printf '\x20\0\0\0\0\0\0\0\x15\0\0\x01\x4f\x01\0\0' >/tmp/filter
        printf '\x06\0\0\0\0\0\0\x80\x06\0\0\0\0\0\xff\x7f' >>/tmp/filter");
    client.sh("touch /tmp/send");
    let near = client.spawn(&format!(
        "cp -L {provider} /tmp/own.so; exec unshare -m sh -c 'mount --bind /tmp/own.so {provider}; exec setpriv --seccomp-filter /tmp/filter faulty -g /tmp/send none {SERVER}'"
    ));
    near.wait_for_text("sending");
    let watch = client.watch(&format!("--deep pid:{} --deep-for 20s", near.pid));
    hooked(&watch, &near);
    // The peer dies between two bursts: within one, it may leave nothing to flush.
    client.sh("rm /tmp/send");
    near.wait_for_text("paused");
    watch.expect("Program's peer dies, `--deep`", "peer-unreachable");
    server.kill();
    client.sh("touch /tmp/send");
    near.wait_for_text("drained 12");
    watch.wait_for(json!({"counts": {"flushes": 11}}));
    let completions = watch.matching(json!({"type": "completion.error", "status": {"code": 12}}));
    assert!(
        completions.len() == 1
            && has(
                &completions[0],
                &json!({"count": 1, "vendor_err": 0, "device": {"name": "rxe0"}})
            ),
        "{completions:#?}"
    );
    watch.wait_for_hook("deep", "released");
    watch.stop_with_one(json!({"cause": "peer-unreachable", "owner": {"pid": near.pid}}));
}

#[test]
fn deep_names_each_bad_request() {
    let (client, server) = Lab::pair();
    let kernel = client.lab.kernel;
    let watch = client.watch("--deep comm:faulty");
    // Where rxe gives another status than an adapter would, that status is all that can be asserted.
    let lkey = match kernel {
        Kernel::V5_10 => None,
        Kernel::V6_1 => Some("LOC_QP_OP_ERR"),
        _ => Some("WR_FLUSH_ERR"),
    };
    let rkey = (kernel == Kernel::V5_10).then_some("RETRY_EXC_ERR");
    let faults = [
        ("no-receive", "receiver-not-ready", None),
        ("wrong-rkey", "remote-access", rkey),
        ("wrong-lkey", "local-protection", lkey),
        ("short-buffer", "remote-operation", None),
    ];
    for (port, (fault, cause, other_status)) in (18000..).zip(faults) {
        let (near, _far) = connect(&client, &server, port, &format!("-g /share/{fault} {fault}"));
        hooked(&watch, &near);
        let expect = if other_status.is_some() { Watch::expect_miss } else { Watch::expect };
        expect(&watch, &format!("Program: {fault}, `--deep`"), cause);
        client.sh(&format!("touch /share/{fault}"));
        match other_status {
            Some(name) => watch.wait_for(
                json!({"owner": {"pid": near.pid}, "evidence": [{"status": {"name": name}}]}),
            ),
            None => incident_of(&watch, &near, cause),
        };
    }
    assert_eq!(watch.stop().len(), faults.len());
}

#[test]
fn default_mode_names_bad_requests() {
    let (client, server) = Lab::pair();
    let (sender, receiver) = (client.watch(""), server.watch(""));
    // Only a counter shows this one, and the program is gone before that is read.
    sender.expect("Program: no-receive", "receiver-not-ready");
    let (near, _far) = connect(&client, &server, 18000, "-x no-receive");
    incident_of(&sender, &near, "receiver-not-ready");
    // No counter of rxe shows these, but the programs print their status.
    sender.expect("Program: short-buffer, which prints its status", "remote-operation");
    let (near, far) = connect(&client, &server, 18001, "-s short-buffer");
    incident_of(&sender, &near, "remote-operation");
    incident_of(&receiver, &far, "message-too-long");
    if client.lab.kernel != Kernel::V5_10 {
        sender.expect("Program: wrong-rkey, which prints its status", "remote-access");
        let (near, _far) = connect(&client, &server, 18002, "-s wrong-rkey");
        assert!(has(
            &incident_of(&sender, &near, "remote-access"),
            &json!({"peer": {"addr": SERVER}})
        ));
    }
    // The receiver of the wrong key prints a bare flush, whose incident must not be scored for the next fault.
    receiver.stop();
    let receiver = server.watch("");
    receiver.expect("Program: small-cq", "cq-overrun");
    let (_near, far) = connect(&client, &server, 18003, "small-cq");
    incident_of(&receiver, &far, "cq-overrun");
    sender.stop();
    receiver.stop();
}

#[test]
fn endless_rnr_retries_are_named_on_both_ends() {
    let (client, server) = Lab::pair();
    let (sender, receiver) = (client.watch(""), server.watch(""));
    sender.expect("Program: no-receive, endless retries", "receiver-not-ready");
    let (near, far) = connect(&client, &server, 18000, "-n 7 no-receive");
    incident_of(&sender, &near, "receiver-not-ready");
    incident_of(&receiver, &far, "receiver-not-ready");
    near.signal("KILL");
    sender.wait_for(json!({"type": "incident.resolved", "resolution": "gone"}));
    sender.stop_with_one(json!({"cause": "receiver-not-ready"}));
    receiver.stop_with_one(json!({"cause": "receiver-not-ready"}));
}

#[test]
fn refused_calls_get_their_reason() {
    let (client, server) = Lab::pair();
    let watch = server.watch("");
    watch.expect("Program: memlock limit", "memlock-limit");
    let limited = server.spawn(&format!("{LIMITED_USER} ibv_rc_pingpong -g 1 -s 1048576"));
    let message = incident_of(&watch, &limited, "memlock-limit")["message"].to_string();
    assert!(message.contains("1024 KiB") && message.contains("limit of 64 KiB"), "{message}");

    let mismatched = server.listen("ibv_rc_pingpong -g 0", 18515);
    watch.expect("Program: wrong GID index", "gid-mismatch");
    client.run(&format!("ibv_rc_pingpong -g 1 {SERVER}"));
    let message = incident_of(&watch, &mismatched, "gid-mismatch")["message"].to_string();
    assert!(
        message.contains("GID index 0") && message.contains("index 1 holds 192.0.2.2"),
        "{message}"
    );

    // More scatter entries than the device allows.
    watch.expect("Program: huge-qp", "invalid-request");
    incident_of(&watch, &server.spawn("faulty huge-qp"), "invalid-request");

    // As UCX does for each peer.
    server.sh(&format!("verbs-call ah {CLIENT}"));
    watch.expect("Program: address handle for a host that is off", "addr-unresolved");
    let incident =
        incident_of(&watch, &server.spawn("verbs-call ah 192.0.2.77"), "addr-unresolved");
    assert_eq!(incident["peer"]["addr"], "192.0.2.77");
    assert_eq!(watch.stop().len(), 4);
}

#[test]
fn srq_pingpong_hangs_behind_a_firewall() {
    let (client, server) = Lab::pair();
    let watch = client.watch("");
    server.drop_packets("udp dport 4791");
    let _far = server.listen("ibv_srq_pingpong -e -g 1", 18515);
    watch.expect("UDP 4791 dropped, endless retries", "peer-unreachable");
    let near = client.spawn(&format!("ibv_srq_pingpong -e -g 1 {SERVER}"));
    let incident = incident_of(&watch, &near, "peer-unreachable");
    assert!(
        has(&incident, &json!({"alternatives": ["path-blocked"], "counts": {"qps": 16}})),
        "{incident:#}"
    );
    watch.stop_with_one(json!({"owner": {"comm": "ibv_srq_pingpon"}}));
}

#[test]
fn finite_retries_behind_a_firewall_beside_healthy_traffic() {
    let (client, server) = Lab::pair();
    let watch = client.watch("");
    let _local_server = client.listen("faulty -p 18001 none", 18001);
    client.spawn("faulty -p 18001 none 192.0.2.1").wait_for_text("sending");
    server.drop_packets("udp dport 4791");
    watch.expect("UDP 4791 dropped, beside healthy traffic", "peer-unreachable");
    let (near, _far) = connect(&client, &server, 18000, "-q 16 none");
    watch.wait_for(json!({"cause": "peer-unreachable", "counts": {"qps": 16}}));
    watch.stop_with_one(json!({"owner": {"pid": near.pid}, "counts": {"owners": 1}}));
}

#[test]
fn the_default_device_does_not_reach_the_peer() {
    let (client, server) = Lab::pair();
    client.sh("modprobe dummy numdummies=0; ip link add dummy0 up type dummy; ip address add 192.0.2.101/32 dev dummy0
        rdma link delete rxe0; rdma link add virt0 type rxe netdev dummy0; rdma link add rxe0 type rxe netdev eth0");
    let watch = client.watch("");
    let _far = server.listen("ibv_rc_pingpong -e -g 1", 18515);
    watch.expect("Program: wrong default device", "wrong-device");
    let near = client.spawn(&format!("ibv_rc_pingpong -e -g 1 {SERVER}"));
    let incident = incident_of(&watch, &near, "wrong-device");
    assert!(incident["message"].as_str().unwrap().contains("through rxe0"), "{incident:#}");
    watch.stop_with_one(json!({"cause": "wrong-device", "device": {"name": "virt0"}}));
}

#[test]
fn healthy_programs_are_silent() {
    let (client, server) = Lab::pair();
    client.widen_send_queue();
    server.widen_send_queue();
    let watches = [client.watch(""), server.watch("")];
    for (command, over_rdma_cm) in [
        ("ibv_rc_pingpong -e -g 1 -n 50", false),
        ("ibv_srq_pingpong -e -g 1 -n 50", false),
        ("ib_send_bw -x 1 -e -s 1024 -n 200", false),
        ("ib_read_bw -z -x 1 -s 1024 -n 200", true),
        ("ib_write_bw -x 1 -q 1000 -t 16 -Q 1 -s 64 -u 20 -n 20", false),
    ] {
        client.run_pair(&server, command, over_rdma_cm);
    }
    client.sh("verbs-call statuses");
    watches[0].linger(std::time::Duration::from_secs(3));
    watches.iter().for_each(Watch::stop_silent);
}

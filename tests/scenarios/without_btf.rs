//! The kernel's own RDMA modules with their BTF hidden, so that what the agent learns can be compared with it.

use std::collections::BTreeMap;

use lab::{CLIENT, Guest, Kernel, Lab, Machine, SERVER, Watch, has};
use serde_json::json;

use super::programs::{connect, incident_of};

/// With no layout of rpcrdma, its QP is found through its CQ.
const NEVER_LEARNT: [&str; 3] = ["XprtEndpoint", "EndpointId", "IdQp"];
/// The last of each kind of object to be learnt.
const OF_A_MOUNT: [&str; 4] = ["QpNum", "WcSize", "IdRemote", "IdQpNum"];

fn offsets_in_btf(guest: &Guest) -> BTreeMap<String, u32> {
    guest.sh("modprobe rpcrdma");
    let watch = guest.watch_learning("--duration 0");
    watch.job.wait();
    watch.offsets()
}

/// Every field of `btf` must come to be learnt, and none may differ.
fn compare(watch: &Watch, mut btf: BTreeMap<String, u32>) {
    btf.retain(|field, _| !NEVER_LEARNT.contains(&field.as_str()));
    assert!(btf.len() > 45, "{btf:#?}");
    watch.wait_for_offsets(&Vec::from_iter(btf.keys().map(String::as_str)));
    let mut learnt = watch.offsets();
    learnt.retain(|field, _| btf.contains_key(field));
    assert_eq!(learnt, btf);
    assert!(!watch.job.stderr().contains("failed its check"));
}

/// An idle program, whose QP has an SRQ.
fn with_an_srq(gid_index: u32) -> String {
    format!("-S -i {gid_index} -g /never none")
}

#[test]
fn every_learnt_offset_agrees_with_btf_and_a_dead_server_has_its_status() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    let btf = offsets_in_btf(&client);
    client.hide_btf();
    let watch = client.watch_learning("--all");
    // QP 1 alone does not show which of its ones is its number.
    watch.wait_for_hook("_ib_modify_qp", "waiting");
    watch.wait_for_hook("ib_dispatch_event", "attached");
    client.mount_nfs();
    watch.wait_for_offsets(&OF_A_MOUNT);
    let (program, _far) = connect(&client, &server, 18000, &with_an_srq(1));
    compare(&watch, btf);
    program.signal("KILL");
    program.wait();
    let is_amiss = |hook| !watch.matching(json!({"hooks": [hook]})).is_empty();
    assert!(!is_amiss(json!({"hot": true})) && !is_amiss(json!({"coverage": "failed"})));

    // The agent goes on with a mount of its own.
    let nfs_reports = || watch.matching(json!({"hooks": [{"name": "nfs_requests"}]})).len();
    watch.wait_for_hook("nfs_requests", "attached");
    client.until("umount -R /sys/kernel/debug");
    lab::wait_until("a report on debugfs", || (nfs_reports() > 1).then_some(()));
    watch.wait_for_hook("nfs_requests", "attached");

    let _writer = client.keep_writing_inline("/mnt/data");
    let qp: u64 = client.sh("rdma resource show cm_id | grep -oP 'lqpn \\K\\d+'").parse().unwrap();
    watch.expect("NFS server killed, without BTF", "peer-unreachable");
    server.kill();
    watch.wait_for(json!({"type": "completion.error", "status": {"code": 12}, "qp": {"num": qp}}));
    let hung = json!({"cause": "peer-unreachable", "confidence": "likely", "mounts": ["/mnt/data"],
        "peer": {"addr": SERVER}, "owner": {"module": "rpcrdma"}});
    watch.wait_for(hung.clone());
    watch.stop_with_one(hung);
}

#[test]
fn mlx5_teaches_the_same_offsets() {
    let (client, server) = Lab::of(Machine::MLX5_ROCE).both();
    server.start_nfs();
    client.mount_nfs();
    let btf = offsets_in_btf(&client);
    client.hide_btf();
    let watch = client.watch_learning("");
    watch.wait_for(json!({"hooks": [{"name": "_ib_modify_qp", "coverage": "attached"}]}));
    connect(&client, &server, 18000, &with_an_srq(super::adapter::GID_INDEX));
    compare(&watch, btf);
    watch.stop_silent();
}

#[test]
fn before_the_first_connection_nothing_is_guessed_and_faults_are_still_named() {
    let (client, server) = Lab::pair();
    server.hide_btf();
    if server.lab.kernel != Kernel::V5_10 {
        let informed = server.watch("--btf-dir /tmp/btf");
        informed.wait_for_hook("xprt_force_disconnect", "attached");
        informed.stop();
    }
    let watch = server.watch_learning("--all");
    let mismatched = server.listen("ibv_rc_pingpong -g 0", 18515);
    watch.expect("Program: wrong GID index, layout not yet learnt", "gid-mismatch");
    client.run(&format!("ibv_rc_pingpong -g 1 {SERVER}"));
    incident_of(&watch, &mismatched, "gid-mismatch");
    watch.wait_for_hook("_ib_modify_qp", "waiting");

    watch.learn_from_a_connection();
    watch.expect("Program: small-cq, without BTF", "cq-overrun");
    let (_near, far) = connect(&client, &server, 18000, "small-cq");
    incident_of(&watch, &far, "cq-overrun");

    let _listener = server.listen_rdma(&format!("rping -s -a {SERVER} -p 7174"), 7174);
    watch.wait_for_offsets(&["IdRemote", "IdLocal"]);
    let rejecting = server.listen_rdma("verbs-call reject 7000", 7000);
    client.run(&format!("rping -c -a {SERVER} -p 7000 -C 1"));
    let refusal = watch.wait_for(json!({"type": "cm.refused"}));
    let expected = json!({"reject_reason": {"code": 28}, "owner": {"pid": rejecting.pid},
        "qp": null, "device": {"name": "rxe0"}, "peer": {"addr": CLIENT}});
    assert!(has(&refusal, &expected), "{refusal:#}");
    assert_eq!(watch.stop().len(), 2);
}

//! A mount's server dies, stalls or is cut off.

use std::time::Duration;

use lab::{Guest, Lab, Role, SERVER, has, wait_until};
use serde_json::{Value, json};

fn mounted() -> (Guest, Guest) {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_nfs();
    (client, server)
}

fn dead_server() -> Value {
    json!({
        "cause": "peer-unreachable",
        "mounts": ["/mnt/data"],
        "peer": {"addr": SERVER, "port": 20049},
        "device": {"name": "rxe0", "port": 1, "driver": "rxe", "netdev": "eth0"},
        "owner": {"module": "rpcrdma"},
    })
}

fn kill_and_revive(client: &Guest, server: &Guest, watch: &lab::Watch) {
    let _writer = client.keep_writing_inline("/mnt/data");
    let qp: u64 = client.sh("rdma resource show cm_id | grep -oP 'lqpn \\K\\d+'").parse().unwrap();
    watch.expect("NFS server killed under writes", "peer-unreachable");
    server.kill();
    let status = json!({"code": 12, "name": "RETRY_EXC_ERR"});
    watch.wait_for(
        json!({"type": "completion.error", "status": status, "vendor_err": 0, "qp": {"num": qp}}),
    );
    watch.wait_for(json!({"cause": "peer-unreachable", "severity": "critical"}));

    server.reboot();
    watch.wait_for(json!({"type": "cm.event", "reject_reason": {"code": 8}}));
    server.start_nfs();
    watch.wait_for(json!({"type": "incident.resolved"}));
    let incident = watch.stop_with_one(dead_server());
    assert!(
        has(
            &incident,
            &json!({"resolution": "recovered", "qp": {"num": qp}, "evidence": [{"status": status}]})
        ),
        "{incident:#}"
    );
    assert!(incident["duration_ms"].as_u64() > Some(0));
}

#[test]
fn server_killed_under_writes() {
    let (client, server) = Lab::pair();
    let watch = client.watch("");
    watch.wait_for_hook("xprtrdma_connect", "waiting");
    server.start_nfs();
    client.mount_nfs();
    watch.wait_for_hook("xprtrdma_connect", "attached");
    assert!(watch.lines().iter().any(|line| line["gap_ms"].is_u64()), "the gap is reported");
    kill_and_revive(&client, &server, &watch);
}

#[test]
fn agent_started_after_the_mount() {
    let (client, server) = mounted();
    kill_and_revive(&client, &server, &client.watch(""));
}

#[test]
fn agent_started_after_the_hang() {
    let (client, server) = mounted();
    let _writer = client.keep_writing_inline("/mnt/data");
    server.kill();
    client.until("rdma resource show qp | grep -q 'RC state ERR'");
    let watch = client.watch("");
    watch.wait_for(json!({"cause": "peer-unreachable", "mounts": ["/mnt/data"]}));

    // The writer still hangs when the mount has left the table.
    wait_until("the blocked writer", || {
        let is_counted = |line: &Value| line["counts"]["blocked_tasks"].as_u64() > Some(0);
        watch.lines().iter().any(is_counted).then_some(())
    });
    client.sh("umount --lazy --no-canonicalize --internal-only /mnt/data");
    watch.linger(Duration::from_secs(5));
    assert_eq!(watch.matching(json!({"type": "incident.resolved"})), [] as [Value; 0]);
    watch.stop_with_one(
        json!({"cause": "peer-unreachable", "mounts": ["/mnt/data"], "peer": {"addr": SERVER}}),
    );
}

const SERVER_V6: &str = "2001:db8::2";

/// NFSv3 has no lease to renew, so the client sends nothing but the scenario's own requests.
fn mounted_over_ipv6() -> (Guest, Guest) {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.sh(&format!(
        "mkdir -p /mnt/data
        mount -t nfs -o vers=3,nolock,proto=rdma6,port=20049,nconnect=2 [{SERVER_V6}]:/srv/data /mnt/data"
    ));
    (client, server)
}

fn over_ipv6(cause: &str) -> Value {
    json!({"cause": cause, "mounts": ["/mnt/data"], "peer": {"addr": SERVER_V6}})
}

/// Leaves the client waiting for a request that was acknowledged, so that it has nothing to retry.
fn kill_with_a_request_acknowledged(
    client: &Guest,
    server: &Guest,
    watch: &lab::Watch,
    fault: &str,
) {
    server.freeze_nfsd();
    watch.expect(fault, "peer-unreachable");
    client.spawn("stat -f /mnt/data");
    wait_until("a waiting request", || {
        watch.lines().iter().any(|line| line["oldest_ms"].as_u64() > Some(0)).then_some(())
    });
    server.kill();
}

#[test]
fn ipv6_server_killed_under_writes() {
    let (client, server) = mounted_over_ipv6();
    let watch = client.watch("");
    let _writer = client.keep_writing("/mnt/data");
    watch.expect("NFSv3 server killed, IPv6, two connections", "peer-unreachable");
    server.kill();
    watch.wait_for(json!({"cause": "peer-unreachable", "confidence": "likely"}));
    watch.stop_with_one(over_ipv6("peer-unreachable"));
}

#[test]
fn ipv6_server_killed_with_nothing_to_retry() {
    let (client, server) = mounted_over_ipv6();
    let watch = client.watch("--all");
    kill_with_a_request_acknowledged(
        &client,
        &server,
        &watch,
        "NFS server killed, nothing to retry",
    );
    watch.wait_for(json!({"cause": "peer-unreachable", "confidence": "likely"}));
    watch.stop_with_one(over_ipv6("peer-unreachable"));
}

#[test]
fn ipv6_stall_is_probed_and_the_server_is_dead() {
    let (client, server) = mounted_over_ipv6();
    let watch = client.watch("--all --confirm");
    watch.wait_for_hook("probe", "attached");
    let fault = "NFS server killed, nothing to retry, `--confirm`";
    kill_with_a_request_acknowledged(&client, &server, &watch, fault);
    watch.wait_for(json!({"type": "probe.result"}));
    watch.wait_for(json!({"cause": "peer-unreachable", "confidence": "confirmed"}));
    watch.stop_with_one(over_ipv6("peer-unreachable"));
}

#[test]
fn ipv6_frozen_nfsd_is_never_called_unreachable() {
    let (client, server) = mounted_over_ipv6();
    let watches = [client.watch("--all"), client.watch("--confirm")];
    let [passive, probing] = &watches;
    probing.wait_for_hook("probe", "attached");
    let _writer = client.keep_writing("/mnt/data");
    passive.expect("nfsd stalls, IPv6, two connections", "server-not-responding");
    server.freeze_nfsd();
    probing.wait_for(json!({"type": "probe.result"}));
    probing.wait_for(json!({"cause": "server-not-responding", "confidence": "likely"}));
    // Past the mount's timeout and the reconnect, which is where a dead server shows.
    wait_until("a long stall", || {
        passive.lines().iter().any(|line| line["oldest_ms"].as_u64() > Some(75_000)).then_some(())
    });
    for watch in &watches {
        watch.stop_with_one(over_ipv6("server-not-responding"));
        assert_eq!(watch.matching(json!({"cause": "peer-unreachable"})), [] as [Value; 0]);
    }
}

#[test]
fn nfsd_stalls_while_rdma_is_healthy() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_export("data", "vers=4.2,rdma,port=20049,timeo=120");
    let (watch, far) = (client.watch("--all --stall-after 2s"), server.watch("--stall-after 2s"));
    let _writer = client.keep_writing("/mnt/data");
    watch.expect("nfsd stalls", "server-not-responding");
    server.freeze_nfsd();
    let stalled = json!({"cause": "server-not-responding", "mounts": ["/mnt/data"], "peer": {"addr": SERVER}});
    let opened = watch.wait_for(json!({"type": "incident.opened"}));
    assert!(has(&opened, &stalled) && opened["severity"] == "warning", "{opened:#}");
    assert!(!client.sh("dmesg").contains("not responding"));

    watch.wait_for(json!({"type": "nfs.queue", "connected": false}));
    let critical = watch.wait_for(json!({"type": "incident.updated", "severity": "critical"}));
    assert!(
        has(&critical, &stalled) && critical["counts"]["blocked_tasks"].as_u64() > Some(0),
        "{critical:#}"
    );
    server.thaw_nfsd();
    watch.wait_for(json!({"type": "incident.resolved", "resolution": "recovered"}));
    watch.stop_with_one(stalled);
    // The freezer of 5.10 leaves idle threads asleep, so there they are not all blocked.
    if client.lab.kernel != lab::Kernel::V5_10 {
        far.wait_for(json!({"type": "incident.resolved", "resolution": "recovered"}));
        far.stop_with_one(json!({"cause": "server-not-responding", "confidence": "confirmed", "owner": {"module": "nfsd"}}));
    }
}

#[test]
fn one_export_is_frozen_beside_a_working_one() {
    let (client, server) = mounted();
    client.mount_export("other", "vers=4.2,rdma,port=20049");
    let watch = client.watch("");
    let _working = client.keep_writing("/mnt/data");
    let _frozen = client.keep_writing("/mnt/other");
    watch.expect("NFS export frozen beside a working one", "server-not-responding");
    server.sh("fsfreeze --freeze /srv/other");
    watch.wait_for(json!({"type": "incident.opened"}));
    server.sh("fsfreeze --unfreeze /srv/other");
    watch.wait_for(json!({"type": "incident.resolved", "resolution": "recovered"}));
    let incident = watch.stop_with_one(json!({"cause": "server-not-responding"}));
    assert_eq!(incident["mounts"], json!(["/mnt/other"]));
}

#[test]
fn link_goes_down_under_a_mount() {
    let (client, _server) = mounted();
    let watch = client.watch("--all");
    let _writer = client.keep_writing("/mnt/data");
    watch.expect("Link down under a mount", "port-down");
    client.sh("ip link set eth0 down");
    // Long enough for the stall to have opened an incident of its own, if it were going to.
    wait_until("a long stall", || {
        watch.lines().iter().any(|line| line["oldest_ms"].as_u64() > Some(6000)).then_some(())
    });
    watch.stop_with_one(json!({"cause": "port-down", "severity": "critical", "mounts": ["/mnt/data"], "device": {"name": "rxe0", "port": 1}}));
}

#[test]
fn device_is_deleted_under_a_mount() {
    let (client, _server) = mounted();
    let watch = client.watch("");
    let _writer = client.keep_writing("/mnt/data");
    watch.expect("Device deleted under a mount", "device-removed");
    client.sh("rdma link delete rxe0");
    watch.wait_for(json!({"type": "cm.event", "errno": {"name": "ENODEV"}}));
    client.add_device();
    watch.wait_for(json!({"type": "incident.resolved", "resolution": "recovered"}));
    watch.stop_with_one(
        json!({"cause": "device-removed", "mounts": ["/mnt/data"], "device": {"name": "rxe0"}}),
    );
}

#[test]
fn rdma_mount_shares_a_tcp_connection() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    let watch = client.watch("");
    client.mount_export("other", "vers=4.2,tcp");
    watch.expect("NFS mount shares a TCP connection", "tcp-fallback");
    client.mount_nfs();
    assert!(client.sh("grep /mnt/data /proc/mounts").contains("proto=tcp"));
    watch.wait_for(json!({"type": "incident.opened"}));
    client.sh("umount /mnt/data");
    watch.wait_for(json!({"type": "incident.resolved", "resolution": "gone"}));
    assert_eq!(
        watch.stop_with_one(json!({"cause": "tcp-fallback"}))["mounts"],
        json!(["/mnt/data"])
    );
}

#[test]
fn healthy_work_is_silent() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    let watches = [client.watch("--all"), server.watch("")];
    client.mount_nfs();
    client.sh("dd if=/dev/zero of=/mnt/data/big bs=1M count=4 oflag=direct; dd if=/mnt/data/big of=/dev/null bs=1M iflag=direct");
    client.sh("umount /mnt/data");

    // A timeout makes the client reconnect, after which its sends outnumber its receives for good.
    client.mount_export("data", "vers=3,nolock,rdma,port=20049,timeo=20");
    let writer = client.keep_writing("/mnt/data");
    for _ in 0..3 {
        server.freeze_nfsd();
        watches[0].linger(Duration::from_secs(3));
        let written = writer.stdout().len();
        server.thaw_nfsd();
        wait_until("writes to go on", || (writer.stdout().len() > written + 12).then_some(()));
    }
    writer.signal("TERM");
    assert!(
        watches[0].lines().iter().any(|line| line["connects"].as_u64() > Some(1)),
        "it has reconnected"
    );
    for _ in 0..2 {
        let listener = server.listen_rdma("rping -s -p 7174 -C 3", 7174);
        client.sh(&format!("rping -c -a {SERVER} -p 7174 -C 3"));
        listener.wait();
    }
    watches[0].linger(Duration::from_secs(5));
    watches.iter().for_each(lab::Watch::stop_silent);
}

#[test]
fn without_privilege_a_stall_is_still_found() {
    let (client, server) = mounted();
    let nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let watch =
        lab::Watch::of(client.spawn(&format!("{nobody} rdmatrace watch --json --stall-after 2s")));
    let report = watch.wait_for(json!({"hooks": [{"name": "ebpf", "coverage": "failed"}]}));
    assert!(report["message"].as_str().unwrap().contains("run as root"), "{report}");
    let _writer = client.keep_writing("/mnt/data");
    server.freeze_nfsd();
    if client.lab.kernel == lab::Kernel::V5_10 {
        // It has no sunrpc in sysfs, and debugfs is root's: the agent must say that it is blind.
        return watch.wait_for_hook("nfs_requests", "failed");
    }
    watch.wait_for(json!({"type": "incident.opened"}));
    watch.stop_with_one(json!({"cause": "server-not-responding", "mounts": ["/mnt/data"], "device": {"name": "rxe0"}}));
}

#[test]
fn with_no_device_it_waits_and_in_text_it_ends_with_a_summary() {
    let client = Lab::new().bare(Role::Client);
    let agent = client.spawn("rdmatrace watch --all");
    agent.wait_for_text("no RDMA device");
    client.add_device();
    agent.wait_for_text("rxe0: port 1 ACTIVE");
    agent.wait_for_text("after their module loaded");
    agent.signal("INT");
    assert_eq!(agent.wait(), 0);
    assert!(agent.stdout().lines().last().unwrap().contains("0 incidents"));
    assert!(client.sh("rdmatrace watch --duration 1").contains("Stopped after"));
}

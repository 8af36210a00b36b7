//! `postmortem` on hosts where no agent ever ran.

use lab::{Guest, Lab, SERVER, has};
use serde_json::{Value, json};

/// Runs it, and checks its exit code and that its findings have exactly these causes.
#[track_caller]
fn postmortem(guest: &Guest, arguments: &str, code: i32, causes: &[&str]) -> Value {
    let output = guest.run(&format!("rdmatrace postmortem --timeout 60 --json {arguments}"));
    let report = output.json();
    let found: Vec<&Value> =
        report["findings"].as_array().unwrap().iter().map(|it| &it["cause"]).collect();
    assert!(output.code == code && found == causes, "exit code {} with {report:#}", output.code);
    report
}

/// The messages of all links of that layer and health.
fn messages<'a>(report: &'a Value, layer: &str, health: &str) -> Vec<&'a str> {
    let chains = report["chains"].as_array().unwrap();
    let links = chains.iter().flat_map(|chain| chain["links"].as_array().unwrap());
    let wanted = links.filter(|link| has(link, &json!({"layer": layer, "health": health})));
    wanted.map(|link| link["message"].as_str().unwrap()).collect()
}

/// Some chain has a link of that layer and health, with those words.
#[track_caller]
fn assert_link(report: &Value, layer: &str, health: &str, words: &str) {
    let found = messages(report, layer, health).iter().any(|message| message.contains(words));
    assert!(found, "no {health} {layer} with {words:?} in {report:#}");
}

/// Tasks are listed by the place where they wait, and a busy thread freezes in another place than an idle one.
fn count_blocked_tasks(report: &Value) -> u32 {
    let count = |message: &str| message.split_once(' ').unwrap().0.parse::<u32>().unwrap();
    messages(report, "tasks", "bad").into_iter().map(count).sum()
}

#[track_caller]
fn assert_finding(report: &Value, pattern: Value) {
    assert!(has(&report["findings"][0], &pattern), "wanted {pattern} in {report:#}");
}

#[test]
fn a_stalled_server_from_both_ends() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_export("data", "vers=3,rdma,port=20049,nconnect=2,nolock");
    let _container = client.spawn(&format!(
        "exec unshare -m sh -c 'mkdir -p /mnt/other; mount -o vers=3,rdma,port=20049,nconnect=2,nolock \
         {SERVER}:/srv/other /mnt/other; until test -e /run/go; do sleep 0.2; done; \
         exec dd if=/dev/zero of=/mnt/other/file bs=8k count=1 oflag=direct'"
    ));
    client.until("grep -q /mnt/other /proc/[0-9]*/mounts");
    let _writer = client.keep_writing("/mnt/data");
    let healthy = postmortem(&client, "--confirm", 0, &[]);
    assert_link(
        &healthy,
        "mount",
        "ok",
        "/mnt/other is 192.0.2.2:/srv/other (nfs), in the mount namespace of sh",
    );
    assert_link(&healthy, "transport", "ok", "2 RDMA transports, connected; 0 reconnects");
    assert_link(&healthy, "probe", "ok", "NFS answers");

    server.sh("fsfreeze -f /srv/other");
    client.sh("touch /run/go");
    server.until("ps -o stat= -C nfsd | grep -q D");
    let one_export = postmortem(&client, "", 2, &["server-not-responding"]);
    assert_eq!(one_export["findings"][0]["mounts"], json!(["/mnt/other"]), "{one_export:#}");
    assert_link(&one_export, "requests", "bad", "others are answered");

    server.sh("fsfreeze -u /srv/other");
    server.freeze_nfsd();
    client.until("ps -o stat= -C dd | grep -q D");
    // Were the mount touched, this would never end.
    let stalled = postmortem(&client, "/mnt/other/../data/file", 2, &["server-not-responding"]);
    assert_finding(
        &stalled,
        json!({"mounts": ["/mnt/data"], "peer": {"addr": SERVER}, "device": {"name": "rxe0"}}),
    );
    assert_link(&stalled, "tasks", "bad", "(dd, pid");
    assert_link(&stalled, "requests", "bad", "unanswered for");
    assert_link(&stalled, "connection", "ok", "in RTS");
    assert_link(&stalled, "port", "ok", "rxe0/1: ACTIVE");

    // The freezer of 5.10 leaves idle threads asleep, so that only some are blocked: a warning.
    let (code, blocked) = match server.lab.kernel {
        lab::Kernel::V5_10 => (1, 1..=3),
        _ => (2, 4..=4),
    };
    let own_side = postmortem(&server, "", code, &["server-not-responding"]);
    assert_link(&own_side, "tasks", "bad", " blocked in ");
    assert!(blocked.contains(&count_blocked_tasks(&own_side)), "{own_side:#}");
    assert_link(&own_side, "listeners", "ok", "RDMA port 20049, on rxe0");
    assert_link(&own_side, "clients", "ok", "of 1 client: 192.0.2.1");
    let confirmed = postmortem(&client, "--confirm /mnt/data", 2, &["server-not-responding"]);
    assert_finding(&confirmed, json!({"evidence": [{"type": "postmortem.probe"}]}));
    assert_eq!(confirmed["findings"][0]["alternatives"], json!([]));
}

#[test]
fn a_dead_server_a_missing_listener_and_a_blocked_path() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    server.start_nvme_target();
    client.mount_nfs();
    client.connect_nvme();
    let _writer = client.keep_writing("/mnt/data");
    server.kill();
    // The old answer would be believed for half a minute more.
    client.sh("ip neighbour flush all");
    // If the server had acknowledged every request, the transport stays connected (state bit 1) for a while.
    client.until(
        "((($(grep -l 20049 /sys/kernel/debug/sunrpc/rpc_xprt/*/info | xargs sed -n 's/^state: *//p') & 2) == 0))",
    );
    client.until("grep -q connecting /sys/class/nvme/nvme0/state && grep -q '192.0.2.2 .* 0x0 ' /proc/net/arp");
    let dead = postmortem(
        &client,
        "--bundle /tmp/ticket.tgz --html /share/dead.html",
        2,
        &["peer-unreachable"],
    );
    assert_finding(
        &dead,
        json!({"confidence": "likely", "mounts": ["/mnt/data"], "peer": {"addr": SERVER}}),
    );
    assert_link(&dead, "transport", "bad", "not connected");
    assert_link(&dead, "controller", "bad", "nvme0 has lost its target, and is connecting");
    assert_link(&dead, "log", "note", "nvme0:");
    assert!(
        has(&dead["bundle"], &json!([{"name": "timeline.html"}, {"name": "look.jsonl"}])),
        "{dead:#}"
    );
    assert!(
        client.sh("tar -xzOf /tmp/ticket.tgz --wildcards '*/CONTENTS.txt'").contains("look.jsonl")
    );
    assert!(client.sh("rdmatrace replay /tmp/ticket.tgz").contains("/mnt/data, nvme0 are hung"));

    assert!(
        client
            .sh("rdmatrace doctor --json --root /tmp/ticket.tgz || test $? -lt 3")
            .contains("rxe0")
    );

    server.reboot();
    server.start_nfs_over_tcp();
    postmortem(&server, "", 1, &["no-listener"]);
    postmortem(&client, "--confirm /mnt/data", 2, &["no-listener"]);
    client.until("dmesg | grep -q 'Connect rejected'");
    postmortem(&client, "/dev/nvme0n1", 2, &["no-listener"]);
    server.drop_packets("udp dport 4791");
    let _mounting = client.spawn(&format!(
        "mkdir /mnt/new; mount -o vers=4.2,rdma,port=20050 {SERVER}:/data /mnt/new"
    ));
    client.until("grep -qs 20050 /sys/kernel/debug/sunrpc/rpc_xprt/*/info");
    let blocked = postmortem(&client, "--confirm", 2, &["path-blocked"]);
    let titles = json!([
    {"title": "A mount that is being made or was detached: NFS over RDMA from 192.0.2.2:20050"},
    {"title": "nvme0: NVMe over RDMA from 192.0.2.2:4420"},
    ]);
    assert!(has(&blocked["chains"], &titles), "{blocked:#}");
    assert_link(&blocked, "tasks", "bad", "(mount.nfs, pid");
}

#[test]
fn a_fuse_mount_and_faults_of_this_host() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_nfs();
    let _service = server.listen_rdma("rping -s -p 7000", 7000);
    client.sh("modprobe fuse; mount -t fusectl fuse /sys/fs/fuse/connections; mkdir /mnt/volume");
    let daemon = client.spawn(&format!("fuse-stub /mnt/volume rping -c -a {SERVER} -p 7000"));
    client.until("rdma resource show qp | grep -q 'RTS.*rping'");
    daemon.signal("STOP");
    let reader = client.spawn("stat /mnt/volume/file");
    client.until(&format!("grep -q request_wait_answer /proc/{}/stack", reader.pid));
    let fuse = postmortem(&client, "/mnt/volume", 2, &["server-not-responding"]);
    assert_finding(
        &fuse,
        json!({"owner": {"pid": daemon.pid}, "peer": {"addr": SERVER, "port": 7000}}),
    );
    assert_link(&fuse, "tasks", "bad", "(stat, pid");
    daemon.signal("KILL");
    reader.wait();

    let _writer = client.keep_writing("/mnt/data");
    client.sh("ip link set eth0 down");
    client.until("ps -o stat= -C dd | grep -q D");
    let down = postmortem(&client, "/mnt/data", 2, &["port-down"]);
    assert_finding(&down, json!({"mounts": ["/mnt/data"], "device": {"name": "rxe0"}}));

    // Whether QP 1 survives the flap differs between kernels, and the verdict must follow it.
    client.sh("ip link set eth0 up");
    client.until("rdma link | grep -q ACTIVE");
    let has_failed = client.sh("rdma resource show qp link rxe0/1 lqpn 1").contains("state ERR");
    let after = client.run("rdmatrace postmortem --timeout 60 --json /mnt/data").json();
    let blames_it = has(
        &after["findings"],
        &json!([{"cause": "management-qp-error", "mounts": ["/mnt/data"]}]),
    );
    assert_eq!(blames_it, has_failed, "{after:#}");
}

//! `probe`, `serve` and `watch --confirm`.

use lab::{CLIENT, Guest, Job, Lab, SERVER, has, wait_until};
use serde_json::{Value, json};

/// A user with the locked-memory limit that Linux gives since 5.16, and one with the limit before.
const NOBODY: &str = "prlimit --memlock=8388608 setpriv --reuid 65534 --regid 65534 --clear-groups";
const CRAMPED: &str = "prlimit --memlock=65536 setpriv --reuid 65534 --regid 65534 --clear-groups";
const DATA: &str = "handshake cm-connect cm-send cm-write cm-read verbs-connect verbs-send \
    verbs-write verbs-read sweep srq latency";

/// Runs a script that ends in a probe. It must find exactly `cause`, with its exit code.
#[track_caller]
fn finds(guest: &Guest, script: &str, cause: &str) -> Value {
    let output = guest.run(&format!("{script} --json"));
    let report = output.json();
    assert_eq!((causes(&report), output.code), (vec![cause], 2), "{report:#}");
    report
}

#[track_caller]
fn healthy(guest: &Guest, script: &str, stages: &str) -> Value {
    let output = guest.run(&format!("{script} --json"));
    let report = output.json();
    assert_eq!((causes(&report), output.code), (vec![], 0), "{report:#}");
    assert_stages(&report, "ok", stages);
    report
}

fn causes(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().expect("findings");
    findings.iter().filter_map(|finding| finding["cause"].as_str()).collect()
}

#[track_caller]
fn stage<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut stages = report["stages"].as_array().into_iter().flatten();
    stages.find(|stage| stage["name"] == name).unwrap_or_else(|| panic!("no {name} in {report:#}"))
}

#[track_caller]
fn assert_stages(report: &Value, outcome: &str, names: &str) {
    for name in names.split_whitespace() {
        assert_eq!(stage(report, name)["outcome"], outcome, "{name} in {report:#}");
    }
}

fn serve<'a>(guest: &'a Guest, flags: &str) -> Job<'a> {
    let job = guest.spawn(&format!("{NOBODY} rdmatrace serve {flags}"));
    job.wait_for_text("listening");
    job
}

/// The counts of QPs, regions, ids and the rest, and of the responder's descriptors and threads.
fn holdings(guest: &Guest) -> String {
    guest.sh("rdma resource show
        for pid in $(pgrep -x rdmatrace-verbs); do ls /proc/$pid/fd /proc/$pid/task | wc -l; done")
}

#[test]
fn this_host_alone() {
    let guest = Lab::single();
    let all = "provider open port gid memory loopback-send loopback-write loopback-read";
    healthy(&guest, &format!("{NOBODY} rdmatrace probe"), all);
    for arguments in ["--device rxe0/1", CLIENT] {
        let text = guest.sh(&format!("rdmatrace probe {arguments}"));
        assert!(text.contains("proves nothing about the path"), "{text}");
    }

    for (device, words) in [("mlx5_9", "this host has rxe0"), ("rxe0/2", "has no port 2")] {
        for peer in ["", CLIENT] {
            let output = guest.run(&format!("rdmatrace probe --device {device} {peer}"));
            assert!(output.code == 3 && output.stderr.contains(words), "{output:#?}");
        }
    }

    let report = finds(&guest, &format!("{CRAMPED} rdmatrace probe"), "memlock-limit");
    assert_eq!(stage(&report, "memory")["failure"]["limit_bytes"], 65536);
    assert_stages(&report, "skipped", "loopback-send");

    guest.sh("mv /etc/libibverbs.d/rxe.driver /tmp");
    finds(&guest, "rdmatrace probe", "provider-missing");
    finds(&guest, &format!("rdmatrace probe {CLIENT}"), "provider-missing");
    guest.sh("mv /tmp/rxe.driver /etc/libibverbs.d");

    let hidden = guest.run(
        "mkdir /tmp/lib; mv /usr/lib/*/libibverbs.so.1* /tmp/lib; rdmatrace probe || echo $?
        mv /tmp/lib/* /usr/lib/$(uname -m)-linux-gnu",
    );
    assert!(hidden.stdout == "3\n" && hidden.stderr.contains("needs libibverbs"), "{hidden:#?}");

    finds(&guest, "rdmatrace probe 198.51.100.1", "route-unresolved");
    guest.sh(
        "modprobe dummy; ip link add other up type dummy; ip address add 198.51.100.2/24 dev other",
    );
    finds(&guest, "rdmatrace probe 198.51.100.2", "addr-unresolved");

    guest.sh("chmod o= /dev/infiniband/uverbs0");
    finds(&guest, &format!("{NOBODY} rdmatrace probe {CLIENT}"), "no-device");
    guest.sh("rmmod rdma_ucm");
    finds(&guest, &format!("rdmatrace probe {CLIENT}"), "module-missing");
    guest.sh("rdmatrace probe; ! grep -q ^rdma_ucm /proc/modules");

    guest.sh("ip link set eth0 down");
    finds(&guest, "rdmatrace probe", "port-down");
    finds(&guest, &format!("rdmatrace probe {SERVER}"), "port-down");
    guest.sh("rdma link delete rxe0");
    finds(&guest, "rdmatrace probe", "no-device");
}

#[test]
fn a_child_that_cannot_be_killed_is_left_behind() {
    let guest = Lab::single();
    // A frozen task is as deaf to SIGKILL as one in a hung driver. The child freezes itself, since
    // it might end before anything else could. `cat` ends only if no pipe is held.
    let output = guest.run(&format!(
        "mkdir /run/freezer; mount -t cgroup -o freezer freezer /run/freezer; mkdir /run/freezer/probe
        echo FROZEN >/run/freezer/probe/freezer.state
        cp $(command -v rdmatrace) /tmp
        printf '#!/bin/sh\\necho $$ >/run/freezer/probe/cgroup.procs' >/tmp/rdmatrace-verbs; chmod +x /tmp/rdmatrace-verbs
        /tmp/rdmatrace probe {SERVER} --json 2>&1 | cat
        kill -0 $(cat /run/freezer/probe/cgroup.procs)"
    ));
    let stuck = json!({"stages": [{"failure": {"kind": "stuck"}}], "findings": [{"cause": "device-fatal"}]});
    assert!(output.code == 0 && has(&output.json(), &stuck), "{output:#?}");
}

#[test]
fn a_healthy_peer_with_and_without_serve() {
    let (client, server) = Lab::pair();
    let probe = format!("{NOBODY} rdmatrace probe");
    let idle = holdings(&client);
    let report = healthy(&client, &format!("{probe} {SERVER}"), "ip address route reject");
    assert_stages(&report, "skipped", "handshake");

    let responder = serve(&server, "--json");
    // librdmacm keeps a device open once it has used it.
    healthy(&client, &format!("{probe} {SERVER}"), DATA);
    server.until("! rdma resource show qp | grep -q rdmatrace-verbs && ! ss -Htn | grep -q 18512");
    let waiting = holdings(&server);
    let link_local = server.sh("ip -6 -brief address show eth0 scope link | grep -o 'fe80[^/]*'");
    let scoped = format!("{link_local}%eth0");
    for (peer, gid) in [("2001:db8::2", "2001:db8::2"), (&scoped, &link_local)] {
        let report = healthy(&client, &format!("{probe} {peer}"), DATA);
        let ends =
            json!([{"there": {"gid": gid, "transport": "RoCE", "mtu": 1024, "pkey": 65535}}]);
        assert!(has(&report["ends"], &ends), "{report:#}");
        let latency = &stage(&report, "latency")["latency"];
        assert!(latency["p50_ns"].as_u64() > Some(0));
        assert!(latency["p50_ns"].as_u64() <= latency["p99_ns"].as_u64());
    }

    // Garbage, a frame that never ends, a stranger through rdma_cm, and a client that vanishes.
    client.sh(&format!(
        "echo 'GET / HTTP/1.0' >/dev/tcp/{SERVER}/18512
        printf 'rdmatrace\\1\\377\\377' >/dev/tcp/{SERVER}/18512
        exec 5<>/dev/tcp/{SERVER}/18512; printf 'rdmatrace\\1\\1\\0{{' >&5; cat <&5 >/dev/null
        rdmatrace probe {SERVER} --port 18513
        rdmatrace probe {SERVER} &
        until rdma resource show qp | grep -q 'RTS.*rdmatrace-verbs'; do kill -0 $!; done; kill -KILL $!"
    ));
    for words in ["not rdmatrace", "longer than", "refused: no answer", "not in its protocol"] {
        responder.wait_for_text(words);
    }
    let table = client.run(&format!("rdmatrace probe {SERVER} 192.0.2.9"));
    let has_row = |peer, verdict| {
        table.stdout.lines().any(|row| row.starts_with(peer) && row.ends_with(verdict))
    };
    assert!(has_row(SERVER, "healthy") && has_row("192.0.2.9", "peer-unreachable"), "{table:#?}");
    assert_eq!(table.code, 2);
    wait_until("the responder to release everything", || {
        (holdings(&server) == waiting).then_some(())
    });
    assert_eq!(holdings(&client), idle);

    responder.signal("TERM");
    assert_eq!(responder.wait(), 0);
    let tally: Value = serde_json::from_str(&responder.stdout()).expect("one object");
    assert!(
        tally["served"].as_u64() >= Some(24) && tally["refused"].as_u64() >= Some(4),
        "{tally}"
    );
}

#[test]
fn bandwidth_is_measured_on_request_and_in_the_asked_class() {
    let (client, server) = Lab::pair();
    let _responder = serve(&server, "");
    let plain = healthy(&client, &format!("rdmatrace probe {SERVER}"), DATA);
    assert!(!has(&plain["stages"], &json!([{"name": "bandwidth"}])), "{plain:#}");

    // Only the connection manager's messages to QP 1 may be outside the class.
    server.drop_packets("udp dport 4791 ip dscp != 26 @th,104,24 != 1");
    let report = healthy(
        &client,
        &format!("rdmatrace probe {SERVER} --tos 106 --sl 3 --bandwidth=1s"),
        &format!("{DATA} bandwidth"),
    );
    assert!(stage(&report, "bandwidth")["bandwidth_mbps"].as_f64() > Some(0.0), "{report:#}");
    assert_eq!(client.run(&format!("rdmatrace probe {SERVER}")).code, 2);
}

#[test]
fn serve_keeps_to_its_limits() {
    let (client, server) = Lab::pair();
    let refusal = |script: &str| {
        let output = client.run(&format!("{script} --json"));
        assert_eq!(
            (causes(&output.json()), output.code),
            (vec!["peer-rejected"], 1),
            "{output:#?}"
        );
        output.json()
    };
    let probe = format!("rdmatrace probe {SERVER}");
    let responder = serve(&server, "--allow 192.0.2.8/29,2001:db8::1 --max-clients 2");
    assert_eq!(stage(&refusal(&probe), "handshake")["failure"]["refusal"], "not-allowed");
    // Each of these holds its place for 3 s, and is then replaced.
    let holders = client.spawn(
        "for holder in 1 2 3 4 5 6; do
            while exec 5<>/dev/tcp/2001:db8::2/18512; do cat <&5 >/dev/null; sleep 0.2; done &
        done; wait",
    );
    responder.wait_for_text("as many clients as it admits");
    client.sh(&format!("kill -- -{}", holders.pid));
    // With TCP blocked, rdma_cm is still tried, and still checks who asks.
    server.drop_packets("tcp dport 18512");
    assert_eq!(stage(&refusal(&probe), "cm-connect")["failure"]["refusal"], "not-allowed");
    responder.signal("INT");
    assert_eq!(responder.wait(), 0);

    let _responder = serve(&server, &format!("--bind {SERVER}"));
    healthy(&client, &probe, "cm-read sweep latency");
    server.accept_packets();
    assert_stages(
        &healthy(&client, "rdmatrace probe 2001:db8::2", "reject"),
        "skipped",
        "handshake",
    );
    let cramped = server.spawn(&format!("{CRAMPED} rdmatrace serve --port 9100"));
    cramped.wait_for_text("listening");
    let report = finds(&client, &format!("{probe} --serve-port 9100"), "memlock-limit");
    assert!(report["findings"][0]["next_steps"].to_string().contains("On the peer"), "{report:#}");
    let taken = server.run("rdmatrace serve");
    assert!(taken.code == 3 && taken.stderr.contains("cannot listen"), "{taken:#?}");
    assert_eq!(
        server.sh("rdmatrace serve --port 9000 --duration 1s"),
        "Connections: 0 served, 0 refused."
    );
}

#[test]
fn faults_of_the_path() {
    let (client, server) = Lab::pair();
    let probe = format!("rdmatrace probe {SERVER}");

    // The first device in the list is now one that leads nowhere.
    client.sh(
        "modprobe dummy; ip link add other up type dummy; ip address add 198.51.100.1/24 dev other
        rdma link delete rxe0; rdma link add aaa0 type rxe netdev other",
    );
    client.add_device();
    assert_eq!(stage(&healthy(&client, &probe, "reject"), "reject")["device"]["name"], "rxe0");
    let report = finds(&client, &format!("{probe} --device aaa0"), "wrong-device");
    assert_eq!(report["findings"][0]["confidence"], "confirmed");

    // With TCP dropped too, only the ping shows that the host is there.
    server.drop_packets("meta l4proto { tcp, udp }");
    let report = finds(&client, &probe, "path-blocked");
    assert_eq!(stage(&report, "ip")["message"], "the host answers a ping");
    server.accept_packets();

    let _responder = serve(&server, "");
    server.drop_packets("udp dport 4791");
    let report = finds(&client, &format!("{NOBODY} {probe}"), "path-blocked");
    assert_stages(&report, "ok", "ip own-reject handshake");
    assert_stages(&report, "failed", "reject verbs-send");
    server.accept_packets();

    // On 6.12 a flap leaves soft-RoCE's QP 1 in error, which raw verbs do not need.
    if client.lab.kernel.series == "6.12" {
        client.sh("ip link set eth0 down");
        client.until("rdma link show rxe0/1 | grep -q 'state DOWN'");
        client.sh("ip link set eth0 up");
        client.until(&format!("ping -c1 -W1 {SERVER}"));
        assert_stages(&finds(&client, &probe, "management-qp-error"), "ok", "verbs-read sweep");
    }

    server.kill();
    finds(&client, &probe, "peer-unreachable");
    client.sh("ip neighbour flush dev eth0");
    assert_stages(&finds(&client, &probe, "peer-unreachable"), "failed", "ip address");
}

#[test]
fn large_packets_vanish_and_then_the_responder_does() {
    let (client, server) = Lab::pair();
    let probe = format!("rdmatrace probe {SERVER}");
    let responder = serve(&server, "");
    // 900 bytes, less IP, UDP, BTH and ICRC (44), and a write's RETH (16) or a read reply's AETH (4).
    for (guest, passes, inbound) in [(&server, 840, false), (&client, 852, true)] {
        guest.drop_packets("meta length gt 900");
        let report = finds(&client, &probe, "mtu-mismatch");
        let failure =
            json!({"passes_bytes": passes, "fails_bytes": passes + 4, "inbound": inbound});
        assert!(has(&stage(&report, "sweep")["failure"], &failure), "{report:#}");
        assert_stages(&report, "ok", "cm-read verbs-read srq latency");
        guest.accept_packets();
    }

    // Retries hide a loss of 5% from every stage.
    server.drop_packets("meta length gt 900 meta random lt 214748364");
    let output = client.run(&format!("{probe} --json"));
    assert_eq!((causes(&output.json()), output.code), (vec!["packet-loss"], 1), "{output:#?}");
    server.accept_packets();

    server.sh("ip link set eth0 mtu 4200");
    let output = client.run(&probe);
    assert!(output.code == 1 && output.stdout.contains("MTU is 1024 here and 4096"), "{output:#?}");
    server.sh("ip link set eth0 mtu 1500");

    // The first dropped packet shows that the probe is in its sweep.
    server.drop_packets("meta length gt 900 counter");
    let _killer = server.spawn(&format!(
        "until nft list ruleset | grep -q 'packets [1-9]'; do sleep 0.1; done; kill -KILL {}",
        responder.pid
    ));
    assert_stages(&finds(&client, &probe, "peer-closed"), "failed", "sweep recheck");
    server.until("! pgrep -x rdmatrace-verbs -r RSD");
}

#[test]
fn a_service_that_is_absent_healthy_or_stalled() {
    let (client, server) = Lab::pair();
    let probe = format!("rdmatrace probe {SERVER} --port 20049");
    assert_stages(&finds(&client, &probe, "no-listener"), "ok", "reject");

    server.start_nfs();
    client.mount_nfs();
    let writer = client.keep_writing("/mnt/data");
    let connects = || client.sh("awk '/xprt:.*rdma/ { print $5 }' /proc/self/mountstats");
    let before = connects();
    let report = healthy(&client, &probe, "service nfs-null");
    assert_eq!(stage(&report, "nfs-null")["message"], "the NFS server answered a NULL call");

    server.freeze_nfsd();
    assert_stages(&finds(&client, &probe, "server-not-responding"), "ok", "reject");
    server.thaw_nfsd();
    healthy(&client, &probe, "nfs-null");
    let written = writer.stdout().len();
    wait_until("another write", || (writer.stdout().len() > written).then_some(()));
    assert_eq!(connects(), before, "the mount kept its connection");

    server.start_nvme_target();
    let report = healthy(&client, &format!("rdmatrace probe {SERVER} --port 4420"), "service");
    assert!(stage(&report, "service")["message"].to_string().contains("declined"), "{report:#}");
}

#[test]
fn confirm_turns_an_unreachable_peer_into_a_blocked_path() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_nfs();
    // Some kernels retry for longer than a stall takes, which would then be what is probed.
    let (here, there) = (client.watch("--confirm --stall-after 10m"), server.watch(""));
    here.wait_for_hook("probe", "attached");
    let responder = serve(&server, "");
    healthy(&client, &format!("rdmatrace probe {SERVER}"), DATA);
    responder.signal("TERM");
    there.stop_silent();
    assert_eq!(here.incidents(), Vec::<Value>::new(), "a probe is no incident");

    server.drop_packets("tcp flags syn tcp dport != 18514 counter");
    server.drop_packets("udp dport 4791");
    // Only now: a server whose reply is cut off gives up first, and the client sees a mere disconnect.
    let _request = client.spawn("stat -f /mnt/data");
    let blocked =
        json!({"cause": "path-blocked", "confidence": "confirmed", "mounts": ["/mnt/data"]});
    here.wait_for(json!({"type": "incident.opened", "cause": "peer-unreachable"}));
    here.wait_for(blocked.clone());
    here.stop_with_one(blocked);
    assert!(server.sh("nft list ruleset").contains("packets 0 "), "no service was connected to");
}

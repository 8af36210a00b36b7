//! What a reader is told of messy incidents: in order, once, and with remedies that work.

use lab::{Guest, Kernel, Lab, SERVER, has, wait_until};
use serde_json::{Value, json};

use crate::programs::connect;

/// The places of `texts` in `report`, which must rise.
#[track_caller]
fn assert_in_order(report: &str, texts: &[&str]) {
    let places = Vec::from_iter(texts.iter().map(|text| report.find(text)));
    assert!(places[0].is_some() && places.is_sorted(), "wanted {texts:?} in:\n{report}");
}

/// Runs the first command that a finding advises which begins with `start`.
#[track_caller]
fn follow(guest: &Guest, finding: &Value, start: &str) {
    let steps = finding["next_steps"].as_array().unwrap().iter().filter_map(Value::as_str);
    let command = steps.filter_map(|step| step.get(step.find(start)?..)).next();
    let command = command.unwrap_or_else(|| panic!("no {start} in {finding:#}"));
    guest.sh(command
        .split([',', ';', '('])
        .next()
        .unwrap()
        .split(". ")
        .next()
        .unwrap()
        .trim_end_matches('.'));
}

#[test]
fn a_repair_is_not_the_cause_of_what_came_before() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_nfs();
    let watch = client.watch("--all --record /var/lib/rdmatrace");
    let _writer = client.keep_writing("/mnt/data");
    for flap in 1..=4 {
        for (state, event) in [("down", "PORT_ERR"), ("up", "PORT_ACTIVE")] {
            client.sh(&format!("ip link set eth0 {state}"));
            wait_until(event, || {
                (watch.matching(json!({"event": {"name": event}})).len() >= flap).then_some(())
            });
        }
    }
    watch.wait_for(json!({"cause": "link-flapping"}));
    // It may hang beside a hung mount, as the remedy warns.
    client.spawn("rdma link delete rxe0");
    watch.wait_for(json!({"cause": "device-removed"}));
    watch.stop();

    let report = client.run("rdmatrace postmortem --since 20m --html /share/page.html").stdout;
    let phases = ["the verdict was port-down", " s link-flapping", "device-removed"];
    assert_in_order(&report, &phases);
    let page = std::fs::read_to_string(client.lab.share().join("page.html")).unwrap();
    assert_in_order(&page, &phases);
    let typo = client.run("rdmatrace postmortem /mnt/typo --since 20m");
    assert!(
        typo.code == 3 && (typo.stdout.clone() + &typo.stderr).contains("/mnt/data"),
        "{typo:#?}"
    );
}

#[test]
fn a_brief_stop_of_nfsd_is_said_once() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_nfs();
    let agent = client.spawn("rdmatrace watch --record /var/lib/rdmatrace");
    agent.wait_for_text("is watching");
    let _writer = client.keep_writing("/mnt/data");
    // A kernel that lacks some hooks gets a second line, which names them.
    let lacks_hooks = [Kernel::V5_10, Kernel::V6_1].contains(&client.lab.kernel);
    if lacks_hooks {
        agent.wait_for_text("this kernel does not have it");
    }
    assert_eq!(agent.stdout().lines().count(), 1 + usize::from(lacks_hooks), "{}", agent.stdout());

    server.sh("rpc.nfsd 0");
    agent.wait_for_text("no-listener");
    server.sh("rpc.nfsd -G 10 -L 10 4; echo rdma 20049 >/proc/fs/nfsd/portlist");
    agent.wait_for_text("RESOLVED");
    agent.signal("INT");
    assert_eq!(agent.wait(), 0);
    let text = agent.stdout();
    assert!(
        text.matches("Next:").count() <= 2
            && text.matches("RESOLVED").count() == 1
            && text.contains(": 1 incident"),
        "{text}"
    );

    let past = client.run("rdmatrace postmortem --since 20m").stdout;
    assert!(
        past.contains("no-listener") && !past.contains("Next:") && past.contains("it recovered"),
        "{past}"
    );
}

#[test]
fn a_killed_peer_is_found_beside_nfs_traffic_and_on_its_own_host() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_nfs();
    let [near, far] = [&client, &server]
        .map(|it| it.watch(&format!("--confirm --record /share/both/{}", it.name())));
    let _writer = client.keep_writing("/mnt/data");
    let (program, peer) = connect(&client, &server, 18000, "-r 7 none");
    program.wait_for_text("sending");
    near.expect("Program's peer is killed beside NFS traffic, `--confirm`", "peer-closed");
    peer.signal("KILL");
    let incident = near.wait_for(json!({"cause": "peer-closed"}));
    assert!(!incident["next_steps"].to_string().contains("back"), "{incident:#}");
    let incident =
        near.stop_with_one(json!({"owner": {"pid": program.pid}, "peer": {"addr": SERVER}}));
    assert!(incident["mounts"].is_null(), "{incident:#}");
    far.stop();

    let conclusion = client.sh("rdmatrace replay /share/both | grep Conclusion");
    assert!(conclusion.contains(&format!("faulty, pid {}", peer.pid)), "{conclusion}");
}

#[test]
fn two_hosts_recordings_say_that_the_server_rebooted() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    let [near, _far] =
        [&client, &server].map(|it| it.watch(&format!("--record /share/both/{}", it.name())));
    client.mount_nfs();
    let _writer = client.keep_writing_inline("/mnt/data");
    server.kill();
    near.wait_for(json!({"cause": "peer-unreachable"}));
    server.reboot();
    let far = server.watch("--record /share/both/server");
    server.start_nfs();
    near.wait_for(json!({"type": "incident.resolved"}));
    near.stop_with_one(json!({"cause": "peer-unreachable"}));
    far.stop();
    let conclusions = client.sh("rdmatrace replay /share/both | grep Conclusion");
    assert!(conclusions.lines().count() == 1 && conclusions.contains("rebooted"), "{conclusions}");
}

#[test]
fn an_nvme_target_drops_its_port_under_a_mount() {
    let (client, server) = Lab::pair();
    server.start_nvme_target();
    client.connect_nvme();
    client.sh(
        "busybox mke2fs -F /dev/nvme0n1; mkdir /mnt/disk; mount -t ext4 /dev/nvme0n1 /mnt/disk",
    );
    // With the kernel's default, the incident opens long before a reconnect is refused.
    client.sh("echo 10 >/sys/class/nvme/nvme0/reconnect_delay");
    let watch = client.watch("--metrics");
    let _writer = client.keep_writing("/mnt/disk");
    watch.expect("NVMe target's port is unlinked under a mount", "no-listener");
    let link = "/sys/kernel/config/nvmet/ports/1/subsystems/lab";
    server.sh(&format!("rm {link}"));
    watch.wait_for(
        json!({"cause": "peer-closed", "confidence": "possible", "alternatives": ["no-listener"]}),
    );
    let hung = json!({"cause": "no-listener", "severity": "critical", "mounts": ["/mnt/disk"]});
    let incident = watch.wait_for(hung.clone());
    let advice = incident["next_steps"].to_string();
    assert!(advice.contains("nvmet") && !advice.contains("nfsd"), "{incident:#}");
    assert!(incident["message"].as_str().unwrap().contains("I/O"), "{incident:#}");
    client.until(r#"busybox wget -qO- 127.0.0.1:9754/metrics | grep -qx 'rdmatrace_mount_hung{mount="/mnt/disk"} 1'"#);
    let status = client.run("rdmatrace status --json --timeout 60").json();
    assert!(
        has(
            &status["users"],
            &json!([{"owner": {"controller": "nvme0"}, "mounts": ["/mnt/disk"]}])
        ),
        "{status:#}"
    );

    server.sh(&format!("ln -s /sys/kernel/config/nvmet/subsystems/lab {link}"));
    watch.wait_for(json!({"type": "incident.resolved", "resolution": "recovered"}));
    watch.stop_with_one(json!({"cause": "no-listener", "mounts": ["/mnt/disk"]}));
}

#[test]
fn the_advised_commands_heal() {
    let (client, server) = Lab::pair();
    server.start_nfs_over_tcp();
    let watch = client.watch("");
    let mounting = client.spawn(&format!("mkdir /mnt/data; until mount -t nfs -o vers=4.2,rdma,port=20049,retry=0 {SERVER}:/data /mnt/data; do sleep 1; done"));
    let refused = watch.wait_for(json!({"cause": "no-listener"}));
    follow(&server, &refused, "echo ");
    assert_eq!(mounting.wait(), 0);
    watch.wait_for(json!({"type": "incident.resolved", "incident": refused["incident"], "resolution": "recovered"}));
    client.sh("umount /mnt/data; ip link set eth0 down");

    let down = watch.wait_for(json!({"cause": "port-down"}));
    follow(&client, &down, "ip link set");
    watch.wait_for(json!({"type": "incident.resolved", "incident": down["incident"]}));
    if client.sh("rdma resource show qp link rxe0/1 lqpn 1").contains("ERR") {
        let broken = watch.wait_for(json!({"cause": "management-qp-error"}));
        follow(&client, &broken, "rdma link delete");
        watch.wait_for(json!({"type": "incident.resolved", "incident": broken["incident"]}));
    }
    client.mount_nfs();
    watch.stop();
}

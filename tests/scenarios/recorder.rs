//! The flight recorder through what it is for: a power cut, a kill, a full disk, and two hosts' clocks.

use std::time::Duration;

use lab::{Guest, Lab, SERVER, has, wait_until};
use serde_json::{Value, json};

fn replay(guest: &Guest, arguments: &str) -> Vec<Value> {
    let text = guest.sh(&format!("rdmatrace replay --json {arguments}"));
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The lines of incidents, without their place in the stream.
fn incidents(mut lines: Vec<Value>) -> Vec<Value> {
    lines.retain(|line| line["type"].as_str().unwrap().starts_with("incident."));
    lines.iter_mut().for_each(|line| line["seq"] = Value::Null);
    lines
}

#[test]
fn an_announced_incident_outlives_a_power_cut() {
    let (client, server) = Lab::pair();
    // A file system whose blocks are on the host, and whose page cache dies with the guest.
    let mount_disk = "modprobe loop; mkdir -p /var/lib/rdmatrace; mount -t ext4 -o loop /share/disk /var/lib/rdmatrace";
    client.sh(&format!(
        "truncate -s 16M /share/disk; busybox mke2fs -F /share/disk; {mount_disk}; sync"
    ));
    server.start_nfs();
    client.mount_nfs();
    let watch = client.watch("--record /var/lib/rdmatrace");
    let _writer = client.keep_writing("/mnt/data");
    server.kill();
    watch.wait_for(json!({"cause": "peer-unreachable"}));
    let announced = incidents(watch.lines());
    // The live output does not wait for the sync, which directly follows the write.
    wait_until("the recorder's write", || {
        incidents(replay(&client, "/var/lib/rdmatrace")).starts_with(&announced).then_some(())
    });
    client.kill();

    client.reboot();
    client.sh(mount_disk);
    let replayed = incidents(replay(&client, "/var/lib/rdmatrace"));
    assert!(replayed.starts_with(&announced), "announced {announced:#?}, replayed {replayed:#?}");
    let hung = json!({"findings": [{"cause": "peer-unreachable", "mounts": ["/mnt/data"]}]});
    for arguments in ["/mnt/data", "--since 10m --bundle /tmp/ticket.tgz"] {
        let output = client.run(&format!("rdmatrace postmortem --timeout 60 --json {arguments}"));
        assert!(output.code == 2 && has(&output.json(), &hung), "{output:#?}");
    }
    assert_eq!(incidents(replay(&client, "/tmp/ticket.tgz")), replayed);
    assert_eq!(client.run("rdmatrace postmortem --until 1h").code, 3);
    let doctor = client.run("rdmatrace doctor --json --root /tmp/ticket.tgz");
    assert!(doctor.code < 3 && doctor.stdout.contains("rxe0"), "{doctor:#?}");
}

#[test]
fn two_hosts_merge_though_their_clocks_are_30_s_apart() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    server.sh("date -s '+30 seconds'");
    let [before, there, after] =
        [&client, &server, &client].map(|guest| guest.sh("date +%s%3N").parse::<i64>().unwrap());
    let near = client.watch("--record /share/both/client --record-age 160s");
    let far = server.watch("--record /share/both/server");
    client.mount_nfs();
    let writer = client.keep_writing("/mnt/data");
    server.drop_packets("udp dport 4791");
    near.wait_for(json!({"cause": "peer-unreachable"}));
    let now = client
        .run("rdmatrace postmortem --timeout 60 --json --recordings /share/both/client")
        .json();
    assert!(has(&now["chains"], &json!([{"links": [{"layer": "history"}]}])), "{now:#}");
    server.accept_packets();
    near.wait_for(json!({"type": "incident.resolved", "resolution": "recovered"}));
    writer.signal("TERM");
    client.until("test $(ls /share/both/client | wc -l) -gt 1");
    near.stop();
    far.stop();

    let merged = replay(&client, "/share/both");
    let clock =
        merged.iter().find(|line| line["type"] == "merge.clock").expect("a word on the clocks");
    let ahead =
        clock["ahead_ms"].as_i64().unwrap() * if clock["host"] == "server" { 1 } else { -1 };
    assert!((there - after - 2000..there - before + 2000).contains(&ahead), "{clock}");
    let ends = json!({"ends": [{"host": "client"}, {"host": "server", "local": {"addr": SERVER, "port": 20049}}]});
    assert!(merged.iter().any(|line| has(line, &ends)), "{merged:#?}");
    let mut of_client = incidents(merged);
    of_client.retain(|line| line["host"] == "client");
    assert_eq!(of_client, incidents(near.lines()));
    let alone = replay(&client, "--all $(ls /share/both/client/* | tail -1)");
    assert!(
        alone
            .iter()
            .any(|line| has(line, &json!({"type": "mount.added", "mounts": ["/mnt/data"]})))
    );
    // This is how tests/fixtures/format-1 was made.
    if let Some(folder) = std::env::var_os("RDMATRACE_LAB_KEEP") {
        std::process::Command::new("cp")
            .arg("-r")
            .arg(client.lab.share().join("both"))
            .arg(folder)
            .status()
            .unwrap();
    }
}

#[test]
fn a_full_or_frozen_disk_stops_nothing_and_a_kill_loses_nothing() {
    let guest = Lab::single();
    guest.sh("truncate -s 2M /tmp/disk; busybox mke2fs -F -m 0 /tmp/disk; modprobe loop
        mkdir -p /mnt/disk; mount -t ext4 -o loop /tmp/disk /mnt/disk");
    let watch = guest.watch("--record /mnt/disk/recordings --all");
    let second = guest.run("rdmatrace watch --record /mnt/disk/recordings");
    assert!(second.code == 3 && second.stderr.contains("another agent"), "{second:#?}");

    guest.sh("dd if=/dev/zero of=/mnt/disk/filler bs=1k oflag=sync || true");
    watch.wait_for_hook("recorder", "failed");
    guest.sh("ip link set eth0 down");
    watch.wait_for(json!({"type": "incident.opened", "cause": "port-down"}));
    guest.sh("rm /mnt/disk/filler");
    watch.wait_for_hook("recorder", "attached");
    watch.wait_for(json!({"type": "agent.loss", "source": "recorder"}));

    guest.sh("fsfreeze -f /mnt/disk; ip link set eth0 up");
    watch.wait_for(json!({"type": "incident.resolved", "cause": "port-down"}));
    watch.wait_for_hook("recorder", "failed");
    guest.sh("fsfreeze -u /mnt/disk");
    watch.wait_for_hook("recorder", "attached");

    let last = json!({"type": "device.state", "name": "last"});
    guest.sh(
        "modprobe dummy; ip link add spare up type dummy; rdma link add last type rxe netdev spare",
    );
    watch.wait_for(last.clone());
    watch.linger(Duration::from_secs(1));
    watch.job.signal("KILL");
    let lines = replay(&guest, "--all /mnt/disk/recordings");
    for pattern in [last, json!({"type": "agent.loss", "source": "recorder"})] {
        assert!(lines.iter().any(|line| has(line, &pattern)), "no {pattern} in {lines:#?}");
    }
    guest.sh("gzip -t /mnt/disk/recordings/*");
}

#[test]
fn a_muted_incident_is_marked_and_recorded_and_announced_when_the_mute_ends() {
    let guest = Lab::single();
    guest.sh("rdmatrace mute --cause port-down --for 1h");
    let watch = guest.watch("--cause port-down --record /tmp/recordings");
    guest.sh("ip link set eth0 down");
    let opened = watch.wait_for(json!({"type": "incident.opened", "cause": "port-down"}));
    assert!(opened["muted_until"].is_string(), "{opened}");
    guest.sh("rdmatrace mute --clear");
    wait_until("an update without the mark", || {
        let updates = watch.matching(json!({"type": "incident.updated"}));
        updates.into_iter().find(|line| line["muted_until"].is_null())
    });
    guest.until("rdmatrace replay /tmp/recordings | grep port-down");
}

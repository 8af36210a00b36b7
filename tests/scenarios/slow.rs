//! Mounts that work, and are slow.

use std::time::Duration;

use lab::{Guest, Job, Lab, SERVER, Watch, has, wait_until};
use serde_json::{Value, json};

/// So many writers, each of which always has one write of that size under way.
pub fn load<'a>(client: &'a Guest, mount: &str, writers: u32, size: &str) -> Job<'a> {
    client.spawn(&format!(
        "trap 'kill 0' TERM; for n in $(seq {writers}); do
            while true; do dd if=/dev/zero of={mount}/$n bs={size} count=1M oflag=direct,dsync conv=notrunc iflag=count_bytes status=none; done &
        done; wait"
    ))
}

/// Waits for so many more readings of the mount, 5 s apart. It needs `--all`.
pub fn readings(watch: &Watch, more: usize) {
    let count = || watch.matching(json!({"type": "nfs.activity"})).len();
    let wanted = count() + more;
    wait_until("readings of the mount", || (count() >= wanted).then_some(()));
}

fn wait_for_the_end(watch: &Watch, incident: &Value) -> Value {
    let ended =
        watch.wait_for(json!({"type": "incident.resolved", "incident": incident["incident"]}));
    assert!(
        has(&ended, &json!({"cause": incident["cause"], "resolution": "recovered"})),
        "{ended:#}"
    );
    ended
}

fn says(finding: &Value, words: &str) -> bool {
    finding["message"].as_str().is_some_and(|message| message.contains(words))
}

#[test]
fn a_lossy_path_and_then_a_slow_one() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_nfs();
    // Packets are dropped while a queue is replaced, which fails rxe's QPs.
    client.sh("tc qdisc replace dev eth0 root netem");
    let impair = |how: &str| client.sh(&format!("tc qdisc change dev eth0 root netem {how}"));
    let watch = client.watch("--all --confirm --record /var/lib/rdmatrace");
    let _load = load(&client, "/mnt/data", 1, "32k");
    readings(&watch, 4);

    watch.expect("1% of packets lost under NFS writes", "packet-loss");
    impair("loss 1%");
    let loss = watch.wait_for(json!({"cause": "packet-loss", "mounts": ["/mnt/data"]}));
    impair("loss 0% delay 0ms");
    wait_for_the_end(&watch, &loss);

    watch.expect("100 ms of delay under NFS writes, `--confirm`", "path-slow");
    impair("delay 100ms");
    let slow = watch
        .wait_for(json!({"cause": "path-slow", "confidence": "likely", "severity": "warning"}));
    assert!(
        has(&slow, &json!({"mounts": ["/mnt/data"], "peer": {"addr": SERVER}}))
            && says(&slow, "usually"),
        "{slow:#}"
    );
    let now = client.run("rdmatrace postmortem --timeout 60 --json /mnt/data");
    assert!(now.code == 1 && now.json()["findings"][0]["cause"] == "path-slow", "{now:#?}");
    impair("loss 0% delay 0ms");
    wait_for_the_end(&watch, &slow);
    assert_eq!(watch.stop().len(), 2);

    let past = client.run("rdmatrace postmortem --since 1h --html /tmp/page.html").stdout;
    assert!(past.contains("path-slow") && past.contains("requests/s"), "{past}");
    client.sh("grep -q 'requests/s' /tmp/page.html");
}

/// Loads a server that has a thread for each writer, until `switch` makes it slow. `reason` is in its own verdict.
fn a_slow_server_is_named_on_both_hosts(
    fault: &str,
    (writers, disk_ms): (u32, u32),
    switch: impl Fn(&Guest, bool),
    reason: &str,
) {
    let (client, server) = Lab::pair();
    server.start_nfs_on_a_slow_disk(disk_ms);
    server.sh(&format!("rpc.nfsd {writers}"));
    client.mount_export("other", "vers=4.2,rdma,port=20049");
    let _load = load(&client, "/mnt/other", writers, "4k");
    server.until(&format!("sleep 1; test -s /srv/other/{writers}"));
    // Under emulation a write must take seconds to stand out, which is no stall here.
    let (watch, far) =
        (client.watch("--all --confirm --stall-after 30s"), server.watch("--stall-after 30s"));
    readings(&watch, 5);

    watch.expect(&format!("{fault} under NFS writes, `--confirm`"), "server-slow");
    switch(&server, true);
    let likely = json!({"cause": "server-slow", "confidence": "likely", "severity": "warning"});
    let (near, own) = (watch.wait_for(likely.clone()), far.wait_for(likely));
    assert!(near["mounts"] == json!(["/mnt/other"]) && says(&own, reason), "{near:#} {own:#}");
    switch(&server, false);
    wait_for_the_end(&watch, &near);
    wait_for_the_end(&far, &own);
    assert_eq!([watch.stop().len(), far.stop().len()], [1, 1]);
}

#[test]
fn slow_storage() {
    let switch = |server: &Guest, on| server.set_disk_delay(if on { 700 } else { 10 });
    a_slow_server_is_named_on_both_hosts("Slow storage", (4, 10), switch, "They wait in");
}

#[test]
fn too_few_nfsd_threads() {
    let switch =
        |server: &Guest, on| drop(server.sh(if on { "rpc.nfsd 1" } else { "rpc.nfsd 24" }));
    a_slow_server_is_named_on_both_hosts(
        "Too few nfsd threads",
        (24, 100),
        switch,
        "It had 24 threads",
    );
}

#[test]
fn full_load_larger_writes_and_an_idle_spell_are_silent() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_nfs();
    let watches = [client.watch("--all"), server.watch("")];
    for (writers, size) in [(1, "8k"), (16, "8k"), (1, "512k")] {
        let load = load(&client, "/mnt/data", writers, size);
        readings(&watches[0], 4);
        load.signal("TERM");
    }
    watches[0].linger(Duration::from_secs(10));
    let _burst = load(&client, "/mnt/data", 16, "8k");
    readings(&watches[0], 2);
    watches.iter().for_each(Watch::stop_silent);
}

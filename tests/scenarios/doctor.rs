//! `doctor` and `status` on hosts that are set up wrongly.

use std::fs;

use lab::{CLIENT, Guest, Lab, Role, SERVER, has};
use serde_json::{Value, json};

const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

/// Runs `doctor` after `prefix`. Its findings above `info` must have exactly these causes.
#[track_caller]
fn doctor(guest: &Guest, prefix: &str, code: i32, causes: &[&str]) -> Value {
    let output = guest.run(&format!("{prefix} rdmatrace doctor --json --timeout 60"));
    let report = output.json();
    let faults = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["severity"] != "info");
    let found: Vec<&str> = faults.map(|finding| finding["cause"].as_str().unwrap()).collect();
    assert_eq!((output.code, &found[..]), (code, causes), "{report:#}");
    report
}

#[track_caller]
fn status(guest: &Guest, flags: &str, pattern: Value) -> Value {
    let output = guest.run(&format!("rdmatrace status --json --timeout 60 {flags}"));
    assert!(
        output.code == 0 && has(&output.json(), &pattern),
        "no {pattern} in {:#}",
        output.json()
    );
    output.json()
}

#[track_caller]
fn mentions(report: &Value, text: &str) {
    assert!(report.to_string().contains(text), "no {text:?} in {report:#}");
}

/// Writes the files that a bundle would hold of the guest to its `/share/captured`.
fn capture(guest: &Guest) {
    let lines = guest.sh("mkfifo /run/open; rdmatrace survey --capture <>/run/open");
    for line in lines.lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        let path = guest.lab.share().join("captured").join(entry["path"].as_str().unwrap());
        if let Some(text) = entry["content"]["File"].as_str() {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
    }
}

/// Debian's 7.3 keeps no symbol versions.
fn has_versions(guest: &Guest) -> bool {
    guest.sh("modinfo -F vermagic rpcrdma").contains("modversions")
}

/// Runs what follows in a mount namespace of its own, after `changes`.
fn after(changes: &str) -> String {
    format!("unshare -m sh -ec '{changes}; exec \"$@\"' -")
}

#[test]
fn devices_that_programs_miss_or_mistake() {
    let host = Lab::single();
    let healthy = doctor(&host, "", 0, &[]);
    mentions(&healthy, "it lists rxe0");
    mentions(&healthy, "rxe0/1 RTS");
    let hooks = json!({"checks": [{"name": "watch", "outcome": "ok"}], "hooks": [{"coverage": "attached"}]});
    assert!(has(&healthy, &hooks), "{healthy:#}");
    let fit =
        if has_versions(&host) { "can load (its symbol versions agree)" } else { "is installed" };
    mentions(&healthy, &format!("rpcrdma {fit}"));
    mentions(&doctor(&host, &format!("ulimit -l 8192; {NOBODY}"), 0, &[]), "CAP_SYSLOG");
    doctor(&host, &format!("ulimit -l 64; {NOBODY}"), 1, &["memlock-limit"]);

    capture(&host);
    let copy = host.run("tar -C /share -czf /tmp/copy.tar.gz captured; rdmatrace doctor --json --timeout 60 --root /tmp/copy.tar.gz");
    assert_eq!((copy.code, &copy.json()["devices"]), (0, &healthy["devices"]), "{copy:?}");

    let unconfigured = "mount -t tmpfs none /etc/libibverbs.d";
    let report = doctor(&host, &after(unconfigured), 2, &["provider-missing"]);
    assert_eq!(report["findings"][0]["confidence"], "confirmed");
    mentions(&report, "`driver rxe`");
    let hidden = after("mount -t tmpfs none /usr/lib/*/libibverbs");
    mentions(&doctor(&host, &hidden, 2, &["provider-missing"]), "no librxe-rdmav");
    let without_the_child =
        after(&format!("{unconfigured}; mount --bind /dev/null /opt/lab/rdmatrace-verbs"));
    assert_eq!(
        doctor(&host, &without_the_child, 2, &["provider-missing"])["findings"][0]["confidence"],
        "likely"
    );
    mentions(
        &doctor(&host, &after("mount -t tmpfs none /dev/infiniband"), 2, &["no-device"]),
        "container",
    );

    host.sh(
        "modprobe dummy; ip link add spare up type dummy; ip address add 198.51.100.1/24 dev spare
        rdma link add rxe1 type rxe netdev spare",
    );
    doctor(&host, "", 0, &[]);
    host.sh("rdma link delete rxe0; rdma link add rxe0 type rxe netdev eth0");
    let report = doctor(&host, "", 1, &["wrong-device"]);
    assert_eq!(report["findings"][0]["device"]["name"], "rxe1");
    mentions(&report, "want rxe0");

    host.sh("rdma link delete rxe1; ip link set eth0 down");
    doctor(&host, "", 2, &["port-down"]);
}

#[test]
fn nfsd_without_a_device_or_a_module() {
    let host = Lab::new().bare(Role::Server);
    doctor(&host, "", 2, &["no-device"]);
    status(&host, "", json!({"devices": [], "users": []}));
    assert_eq!(host.sh("grep -c ib_ /proc/modules || true"), "0", "looking must load no module");

    host.start_nfs_over_tcp();
    host.add_device();
    host.sh(
        "mkdir -p /etc/modprobe.d; echo 'install rpcrdma /bin/false' >/etc/modprobe.d/lab.conf",
    );
    let refusal = host.run("echo rdma 20049 >/proc/fs/nfsd/portlist");
    assert!(refusal.stderr.contains("Protocol not supported"), "{refusal:?}");
    mentions(&doctor(&host, "", 1, &["module-missing", "no-listener"]), "/etc/modprobe.d/lab.conf");

    // An unsigned copy that was built for another ib_map_mr_sg: another version, which lies before the
    // name, or else another name.
    let (damage, symbol, complaint) = match has_versions(&host) {
        true => (
            "name=$(grep -aboP '(?<=\\x00{4})ib_map_mr_sg\\x00{40}' /tmp/rpcrdma.ko | cut -d: -f1 | head -1)
            printf odd! | dd of=/tmp/rpcrdma.ko bs=1 seek=$((name - 8)) conv=notrunc",
            "1 symbol: ib_map_mr_sg",
            "disagrees about version",
        ),
        false => (
            "sed -i s/ib_map_mr_sg/ib_map_mr_xx/g /tmp/rpcrdma.ko",
            "1 symbol: ib_map_mr_xx",
            "Unknown symbol",
        ),
    };
    host.sh(&format!(
        "rm /etc/modprobe.d/lab.conf
        head -c -28 $(modinfo -n rpcrdma) >/tmp/rpcrdma.ko
        {damage}
        mount --bind /tmp/rpcrdma.ko $(modinfo -n rpcrdma)"
    ));
    mentions(&doctor(&host, "", 1, &["module-mismatch", "no-listener"]), symbol);
    assert_ne!(host.run("modprobe rpcrdma").code, 0, "the kernel must agree with the prediction");
    mentions(&doctor(&host, "", 2, &["module-mismatch", "no-listener"]), complaint);

    host.sh("umount $(modinfo -n rpcrdma); echo rdma 20049 >/proc/fs/nfsd/portlist");
    mentions(&doctor(&host, "", 0, &[]), "nfsd listens on RDMA port 20049");
    host.sh("rdma link delete rxe0");
    mentions(&doctor(&host, "", 2, &["no-device"])["findings"], "listener on port 20049");
}

#[test]
fn users_of_both_transports_and_a_hung_mount() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_nfs();
    client.mount_export("other", "vers=3,tcp,nolock");
    let pingpong = server.listen("ib_send_bw -x 1 -q 3 -s 64 -t 1 --run_infinitely", 18515);
    let sender =
        client.spawn(&format!("ib_send_bw -x 1 -q 3 -s 64 -t 1 --run_infinitely {SERVER}"));
    client.until("test $(rdma resource show qp | grep -c 'RTS.*ib_send_bw') = 3");
    sender.signal("STOP");
    pingpong.signal("STOP");

    let mounts = json!({"users": [
        {"mounts": ["/mnt/data"], "transport": "rdma", "owner": {"module": "rpcrdma"}, "peer": {"addr": SERVER},
            "device": {"name": "rxe0"}, "qps": 1, "qp_states": {"RTS": 1}},
        {"mounts": ["/mnt/other"], "transport": "tcp", "peer": {"addr": SERVER}},
    ]});
    assert_eq!(status(&client, "", mounts.clone())["users"].as_array().unwrap().len(), 3);
    let both = json!({"users": [
        {"owner": {"pid": sender.pid}, "transport": "rdma", "qps": 3},
        {"owner": {"pid": sender.pid}, "transport": "tcp", "peer": {"addr": SERVER, "port": 18515}},
    ]});
    for flags in ["--comm ib_send".to_owned(), format!("--pid {}", sender.pid)] {
        assert_eq!(status(&client, &flags, both.clone())["users"].as_array().unwrap().len(), 2);
    }
    status(
        &server,
        "",
        json!({"users": [
            {"owner": {"module": "rpcrdma"}, "listening": true, "local": {"port": 20049}},
            {"owner": {"module": "rpcrdma"}, "peer": {"addr": CLIENT}, "local": {"port": 20049}, "qps": 1},
        ]}),
    );
    let text = client.sh("rdmatrace status; rdmatrace doctor; rdmatrace status --comm ib_send");
    assert!(
        text.lines().any(|line| line.starts_with("tcp") && line.ends_with("/mnt/other")),
        "{text}"
    );
    doctor(&server, "", 0, &[]);

    client.sh(&format!("echo '{SERVER}:/srv/other /mnt/other nfs rdma' >/etc/fstab"));
    doctor(&client, "", 1, &["tcp-fallback"]);
    client.sh("rm /etc/fstab");

    let writer = client.spawn("cd /mnt/data; exec 3>held; while dd if=/dev/zero of=file bs=8k count=1 oflag=direct; do sleep 0.3; done");
    writer.wait_for_text("copied");
    server.freeze_nfsd();
    client.until("grep -q '^State:.D' /proc/$(pgrep -x dd)/status");
    mentions(&doctor(&client, "", 1, &["server-not-responding"]), "/mnt/data is hung");
    // `check` says "unknown" after 5 s, which an emulated guest on a busy machine can exceed.
    let check = |flags: &str| {
        let mut answers = (0..5).map(|_| client.run(&format!("rdmatrace check {flags}")));
        answers.find(|answer| answer.code != 3).expect("an answer in 5 tries")
    };
    let required = check("--require-mount /mnt/data");
    assert!(required.code == 2 && required.stdout.contains("/mnt/data is hung"), "{required:?}");
    let own = check("");
    assert_eq!((own.code, own.stdout.trim()), (0, "OK: 1 active port"));
    status(&client, "", mounts);
    status(&client, "--comm dd", json!({"notes": []}));
    let explained = client.run("dmesg | rdmatrace explain --json");
    assert!(explained.code != 3 && explained.json()["findings"].is_array(), "{explained:?}");

    // A device whose reads never return, beside one that answers.
    client.sh("mkdir -p /tmp/root/sys/class/infiniband; cd /tmp/root/sys/class/infiniband
        ln -s /sys/class/infiniband/rxe0; ln -s /mnt/data/device stuck0");
    let output = client.run("rdmatrace doctor --root /tmp/root --timeout 5 --json | cat");
    assert!(
        has(
            &output.json(),
            &json!({"devices": [{"name": "rxe0"}], "checks": [{"name": "not read"}]})
        ),
        "{output:?}"
    );
    mentions(&output.json(), "the counters of stuck0");
    client.sh("mkfifo /run/requests");
    let survey = client.spawn("exec rdmatrace survey --root /tmp/root <>/run/requests");
    survey.wait_for_text(r#""name":"device:stuck0","coverage":"failed""#);
    survey.wait_for_text("device.census");
    survey.wait_for_text("qp.listed");
    server.thaw_nfsd();
    survey.wait_for_text(r#""name":"device:stuck0","coverage":"attached""#);
}

//! The other ways to install: the tarball in a container, `cargo install`, and the .rpm.

use std::process::Command;

use lab::{Lab, SERVER, Watch, has, host};
use serde_json::{Value, json};

use super::{failed_hooks, package, share};

/// What the DaemonSet gives: the host's processes and network, and a root of its own. That root
/// holds no library and none of the host's mounts.
const CONTAINER: &str = "mkdir /tmp/root; mount -t tmpfs root /tmp/root; cd /tmp/root
    mkdir proc sys dev old
    cp /tmp/rdmatrace-*/usr/bin/rdmatrace /usr/bin/busybox .
    mount -t proc proc proc; mount -t sysfs -o ro sys sys; mount --bind /dev dev
    for folder in tracing debug; do mount --bind -o ro /sys/kernel/$folder sys/kernel/$folder; done
    pivot_root . old; /busybox umount -l /old; /busybox mount -o remount,ro /
    exec /rdmatrace watch --json";

#[test]
fn the_tarball_in_a_container_and_a_cargo_install_name_the_hosts_hung_mount() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.sh(&format!("tar -C /tmp -xf {}", share(&client, &package(".tar.gz"))));
    let installed = share(&client, &host::target().join("installed/bin/rdmatrace"));
    let agents = [
        Watch::of(client.spawn(&format!("exec unshare --mount sh -ec '{CONTAINER}'"))),
        Watch::of(
            client
                .spawn(&format!("cp {installed} /tmp/installed; exec /tmp/installed watch --json")),
        ),
    ];
    client.mount_nfs();
    let _writer = client.keep_writing("/mnt/data");
    assert!(
        !client.sh(&format!("cat /proc/{}/mountinfo", agents[0].job.pid)).contains("/mnt/data")
    );
    for agent in &agents {
        agent.wait_for_hook("nfs_requests", "attached");
    }

    server.kill();
    let fault =
        json!({"cause": "peer-unreachable", "mounts": ["/mnt/data"], "peer": {"addr": SERVER}});
    for agent in &agents {
        agent.wait_for(fault.clone());
        assert!(agent.stop().iter().any(|incident| has(incident, &fault)));
        assert_eq!(failed_hooks(&agent.lines()), [&Value::Null; 0]);
    }
}

#[test]
fn the_rpm_installs_starts_and_goes_cleanly() {
    let client = Lab::single();
    client.boot_systemd();
    // Debian's rpm does not know that the guest has a shell.
    client.sh(&format!(
        "rpm --install --nodeps {}; systemctl enable --now rdmatrace",
        share(&client, &package(".rpm"))
    ));
    assert_ne!(client.sh("ps -o uid= -p $(systemctl show -P MainPID rdmatrace)"), "0");
    client.sh("ip link set eth0 down");
    client.until("sleep 1; journalctl -q RDMATRACE_CAUSE=port-down | grep -q .");
    client.sh("rpm --erase rdmatrace; test ! -e /usr/bin/rdmatrace");
    assert_eq!(client.run("systemctl is-active rdmatrace").stdout.trim(), "inactive");
}

#[test]
fn the_rpm_and_the_deb_hold_the_same_files() {
    let files = |script: &str, ending: &str| {
        let list =
            host::read(Command::new("sh").args(["-c", script]).arg(package(ending))).unwrap();
        let mut files: Vec<String> = list
            .lines()
            .filter(|line| line.starts_with('-'))
            .map(|line| {
                let path = line.rsplit(' ').next().unwrap().trim_start_matches('.');
                format!("{} {}", &line[..10], path.replace("site-functions", "vendor-completions"))
            })
            .collect();
        files.sort();
        files
    };
    let deb = files("dpkg-deb --contents \"$0\"", ".deb");
    assert_eq!(files("rpm -qlvp \"$0\"", ".rpm"), deb);
    for wanted in [
        "-rwxr-xr-x /usr/bin/rdmatrace-verbs",
        "-rw-r--r-- /usr/share/man/man1/rdmatrace-watch.1.gz",
        "-rw-r--r-- /usr/share/bash-completion/completions/rdmatrace",
    ] {
        assert!(deb.iter().any(|file| file == wanted), "no {wanted} in {deb:#?}");
    }
}

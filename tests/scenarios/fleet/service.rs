//! The .deb's service under real systemd, read through journald and watched by Prometheus.

use std::fs::{self, File};

use lab::{CLIENT, Guest, Lab, Monitoring, SERVER, Watch, has, host, tools, wait_until};
use serde_json::{Value, json};

use super::{failed_hooks, json_lines, package, packaging, share};

#[test]
fn the_packaged_service_reports_a_hung_mount() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.boot_systemd();
    let install = format!("dpkg -i {}", share(&client, &package(".deb")));
    client.sh(&format!(
        "{install}
        echo 'metrics = \"{CLIENT}:9754\"' >>/etc/rdmatrace/rdmatrace.toml
        systemctl enable --now rdmatrace"
    ));
    assert_ne!(client.sh("ps -o uid= -p $(systemctl show -P MainPID rdmatrace)"), "0");

    // Uncached, and with a mount below it, it would hang any unit that has systemd walk the mounts.
    // The long timeout keeps its connection up however slowly this runs.
    client.mount_export("data", "vers=4.2,rdma,port=20049,actimeo=0,timeo=6000");
    let _shown_on_failure = client.spawn("journalctl --follow --unit rdmatrace --output cat");
    client.sh("mkdir /mnt/data/below; mount -t tmpfs below /mnt/data/below");
    let _writer = client.keep_writing("/mnt/data");
    let _relay = server.relay_metrics(CLIENT);
    // Before the first page, Prometheus would take the agent for down.
    server.until("sleep 1; test -e /share/server");
    let monitoring = Monitoring::start(&client.lab.share(), &["server"], "2s").unwrap();
    wait_until("a scrape", || {
        (monitoring.query("rdmatrace_port_state==4").len() == 1).then_some(())
    });
    assert_eq!(monitoring.query("ALERTS"), [Value::Null; 0]);
    assert_eq!(journal(&client, "RDMATRACE_TYPE=incident.opened"), [Value::Null; 0]);

    server.freeze_nfsd();
    let first = hang_in_the_journal(&client);
    let firing = json!({"metric": {"alertname": "RdmaMountHung", "alertstate": "firing", "mount": "/mnt/data"}});
    wait_until("the alert", || {
        monitoring.query("ALERTS").iter().any(|alert| has(alert, &firing)).then_some(())
    });
    assert_eq!(
        client.sh("systemctl show -P StatusText rdmatrace"),
        "1 open: server-not-responding"
    );
    let mut promtool = tools::unpacked(&tools::monitoring().unwrap(), "promtool");
    let page = File::open(client.lab.share().join("server")).unwrap();
    host::run(promtool.args(["check", "metrics"]).stdin(page)).unwrap();
    let naming_the_server =
        monitoring.query(&format!("{{peer='{SERVER}', __name__=~'rdmatrace.*'}}"));
    assert!(
        matches!(&naming_the_server[..], [only] if only["metric"]["__name__"] == "rdmatrace_peer_blamed"),
        "{naming_the_server:#?}"
    );

    // The service must stop and start beside the hung mount, and find it again.
    client.sh("systemctl reload rdmatrace; systemctl restart rdmatrace");
    assert_ne!(hang_in_the_journal(&client)["run"], first["run"]);
    server.thaw_nfsd();
    wait_until("the alert to end", || monitoring.query("rdmatrace_hung_mounts==0").pop());

    client.sh("systemctl stop rdmatrace");
    assert_eq!(
        client.sh("systemctl show -P Result -P NRestarts rdmatrace | sort | xargs"),
        "0 success"
    );
    wait_until("both last lines", || {
        (journal(&client, "RDMATRACE_TYPE=agent.stop").len() == 2).then_some(())
    });
    assert_eq!(failed_hooks(&journal(&client, "RDMATRACE_TYPE=agent.coverage")), [&Value::Null; 0]);
    let replayed = json_lines(&client.sh("/usr/bin/rdmatrace replay --json /var/lib/rdmatrace"));
    assert!(replayed.iter().any(|line| line["incident"] == first["incident"]), "{replayed:#?}");

    the_watchdog_spares_a_live_agent_and_replaces_a_stuck_one(&client);
    client.sh("dpkg --purge rdmatrace; test ! -e /var/lib/rdmatrace; test ! -e /etc/rdmatrace");
    assert_eq!(client.run("systemctl is-active rdmatrace").stdout.trim(), "inactive");
}

#[test]
fn each_capability_of_the_unit_is_needed() {
    let unit = fs::read_to_string(packaging("rdmatrace.service")).unwrap();
    let granted = unit.lines().find_map(|line| line.strip_prefix("AmbientCapabilities=")).unwrap();
    let granted: Vec<String> =
        granted.split(' ').map(|name| name.replace("CAP_", "+").to_lowercase()).collect();
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_nfs();
    let _writer = client.keep_writing("/mnt/data");
    server.freeze_nfsd();

    let is_5_10 = client.lab.kernel == lab::Kernel::V5_10;
    // What an agent with these capabilities fails to attach, and whether it names the blocked writer.
    let sight = |capabilities: String| {
        let agent = Watch::of(client.spawn(&format!(
            "ulimit -l 262144; exec setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps {capabilities} --ambient-caps {capabilities} \
             /tmp/rdmatrace watch --json --all"
        )));
        let stalled =
            |line: &Value| line["type"] == "nfs.queue" && line["blocked_tasks"].is_number();
        // Without debugfs, 5.10 has no list of requests at all.
        let blind = json!({"hooks": [{"name": "nfs_requests", "coverage": "failed"}]});
        let is_last = |line: &Value| stalled(line) || is_5_10 && has(line, &blind);
        let queue = wait_until("a stall", || agent.lines().into_iter().find(is_last));
        agent.stop();
        let failed = failed_hooks(&agent.lines())
            .iter()
            .map(|hook| hook["name"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>();
        (failed, has(&queue, &json!({"blocked": [{"comm": "dd"}]})))
    };
    let without = |name: &str| {
        let rest: Vec<&str> =
            granted.iter().map(String::as_str).filter(|own| *own != name).collect();
        assert_eq!(rest.len(), 3, "the unit has {granted:?}");
        rest.join(",")
    };
    client.sh("install -m 755 /opt/lab/rdmatrace /tmp");
    assert!(sight(without("+sys_admin")).0.contains(&"ebpf".to_owned()));
    assert!(sight(without("+dac_read_search")).0.contains(&"nfs_requests".to_owned()));
    assert_eq!(sight(without("+sys_ptrace")), (vec![], false));
    // Older kernels let CAP_SYS_ADMIN read the log too.
    let is_lenient = is_5_10 || client.lab.kernel == lab::Kernel::V6_1;
    let lost = if is_lenient { vec![] } else { vec!["kmsg".to_owned()] };
    assert_eq!(sight(without("+syslog")), (lost, true));

    client.sh("sysctl kernel.perf_event_paranoid=2");
    let narrower = without("+sys_admin") + ",+bpf,+perfmon";
    // 5.10 names a task's wait only in its stack, which takes CAP_SYS_ADMIN.
    assert_eq!(sight(narrower), (vec!["ibv_wc_status_str".to_owned()], !is_5_10));
}

/// Waits until the running service has named the hang and its victim, and finds that by journal fields.
fn hang_in_the_journal(client: &Guest) -> Value {
    let invocation = client.sh("systemctl show -P InvocationID rdmatrace");
    let fields = format!(
        "_SYSTEMD_INVOCATION_ID={invocation} PRIORITY=4 RDMATRACE_CAUSE=server-not-responding \
         RDMATRACE_PEER_ADDR={SERVER} RDMATRACE_MOUNTS=/mnt/data RDMATRACE_COUNTS_BLOCKED_TASKS=1"
    );
    wait_until(&fields, || journal(client, &fields).pop())
}

fn the_watchdog_spares_a_live_agent_and_replaces_a_stuck_one(client: &Guest) {
    client.sh("mkdir /run/systemd/system/rdmatrace.service.d
        printf '[Service]\\nWatchdogSec=12\\nWatchdogSignal=KILL\\nRestartSec=0\\n' >/run/systemd/system/rdmatrace.service.d/short.conf
        systemctl daemon-reload; systemctl start rdmatrace");
    let show = |property: &str| client.sh(&format!("systemctl show -P {property} rdmatrace"));
    let started = show("WatchdogTimestampMonotonic");
    wait_until("the watchdog to be fed", || {
        (show("WatchdogTimestampMonotonic") != started).then_some(())
    });
    assert_eq!(show("NRestarts"), "0");
    client.sh(&format!("kill -STOP {}", show("MainPID")));
    client.until("journalctl -q -u rdmatrace -o cat | grep \"Failed with result 'watchdog'\"");
    // systemd counts a restart when it begins, and the new agent has yet to attach its hooks.
    wait_until("a restart", || (show("NRestarts") != "0").then_some(()));
    wait_until("the new agent to be ready", || (show("ActiveState") == "active").then_some(()));
}

/// The stream's lines among the journal's entries that have these fields.
fn journal(guest: &Guest, fields: &str) -> Vec<Value> {
    json_lines(
        &guest.sh(&format!("journalctl -q --all -o cat --output-fields=RDMATRACE_JSON {fields}")),
    )
}

//! What has no peer to stand beside: how soon rdmatrace speaks, and what `--deep` costs.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use lab::{Guest, SERVER, Watch, host, wait_until};
use serde_json::{Value, json};

use super::guests::{number, seconds};
use super::{files, heading, row, spread};

/// Longer than the slowest of the agent's polls.
const HEALTHY: Duration = Duration::from_secs(65);

pub fn measure(client: &Guest, server: &Guest, rounds: usize) -> Result<()> {
    heading(&["rdmatrace alone", "Result"]);
    row("Slowdown of emulation, on `replay`", [format!("{:.0}", slowdown(client)?)]);
    row("QP dumps in 65 s of healthy work", [format!("{:.0}", dumps(client))]);
    let (plain, deep) = poll_cost(client);
    row("An empty poll, emulated µs", [format!("{plain:.2}")]);
    row("The same under `--deep`", [format!("{deep:.0}")]);
    row("Kernel signal to the incident's line, ms", [spread(signal_delays(client, rounds), 0)]);
    row("Silent stall to incident, s", [spread(stall_delays(client, server, rounds), 1)]);
    Ok(())
}

/// How many times longer the same work takes in a guest than on this machine.
fn slowdown(client: &Guest) -> Result<f64> {
    let file = client.lab.share().join("storm.jsonl");
    files::storm(&file, 10_000, 100, true)?;
    client.sh("cp /share/storm.jsonl /tmp");
    let mut replay = Command::new(host::guest_programs().join("rdmatrace"));
    let native = seconds(|| _ = replay.arg("replay").arg(&file).output());
    Ok(seconds(|| _ = client.sh("rdmatrace replay /tmp/storm.jsonl >/dev/null")) / native)
}

/// Calls of the kernel function that serves a netlink dump of QPs.
fn dumps(client: &Guest) -> f64 {
    let watch = client.watch("--all");
    watch.wait_for(json!({"type": "qp.listed", "owner": {"module": "rpcrdma"}}));
    let writer = client.keep_writing("/mnt/data");
    client.sh("cd /sys/kernel/tracing; echo p:dump nldev_res_get_qp_dumpit >kprobe_events; echo 1 >events/kprobes/enable");
    sleep(HEALTHY);
    let count =
        || number(client, "awk '$1 == \"dump\" { print $2 }' /sys/kernel/tracing/kprobe_profile");
    let dumps = count();
    client.sh("rdma resource show qp");
    assert!(count() > dumps, "the probe sees a dump");
    writer.signal("TERM");
    watch.stop();
    dumps
}

/// Microseconds for an empty poll, without and with `--deep`, from a program that spins on one.
fn poll_cost(client: &Guest) -> (f64, f64) {
    let watch = client.watch("--deep comm:spin");
    let spin = client.spawn("spin /share/spin");
    watch.wait_for_hook("provider_poll_cq", "attached");
    client.sh("touch /share/spin");
    spin.wait();
    watch.stop();
    (number(client, "spin /share/spin"), spin.stdout().trim().parse().expect("a number"))
}

/// From the kernel's own stamp on a reject to when a reader of the stream has the incident.
fn signal_delays(client: &Guest, rounds: usize) -> Vec<f64> {
    let watch = Watch::of(client.spawn(
        r#"rdmatrace watch --json --duration 5m | grep --line-buffered -e agent.start -e incident.opened |
        while read -r line; do echo "${line%\}},\"read_at\":$EPOCHREALTIME}"; done"#,
    ));
    let delay = |port: usize| {
        client.run(&format!("rping -c -a {SERVER} -p {port} -C 1"));
        let line = watch.wait_for(json!({"peer": {"port": port}}));
        let signal = number(client, &format!("date -d {} +%s.%N", line["evidence"][0]["time"]));
        (line["read_at"].as_f64().expect("a time") - signal) * 1000.0
    };
    let delays = (7000..).take(rounds).map(delay).collect();
    client.sh(&format!("kill -- -{}", watch.job.pid));
    delays
}

fn stall_delays(client: &Guest, server: &Guest, rounds: usize) -> Vec<f64> {
    let watch = client.watch("");
    let _writer = client.keep_writing("/mnt/data");
    let await_line = |pattern: Value, round: usize| {
        wait_until("the next line", || watch.matching(pattern.clone()).get(round).cloned())
    };
    let delay = |round| {
        server.freeze_nfsd();
        let delay = seconds(|| _ = await_line(json!({"type": "incident.opened"}), round));
        server.thaw_nfsd();
        await_line(json!({"type": "incident.resolved"}), round);
        delay
    };
    (0..rounds).map(delay).collect()
}

//! What each tracer costs a guest.

use std::fmt::Display;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::{Guest, Job, SERVER};

use super::{heading, row, spread};

const SCRIPTS: [(&str, &str); 2] = [
    ("few.bt", include_str!("few.bt")),
    ("same.bt", concat!(include_str!("few.bt"), include_str!("rest.bt"))),
];
const FTRACE: &str = "cd /sys/kernel/tracing; set_all() { for system in rpcrdma rdma_cma rdma_core; do echo $1 >events/$system/enable; done; }
    trap 'set_all 0; exit' INT; echo >trace; set_all 1; echo agent.start; sleep infinity & wait";
const TRACERS: [(&str, &str); 5] = [
    ("None", "echo agent.start; exec sleep infinity"),
    ("rdmatrace", "rdmatrace watch --json"),
    ("bpftrace, same events", "bpftrace /share/same.bt"),
    ("bpftrace, 5 probes", "bpftrace /share/few.bt"),
    ("ftrace", FTRACE),
];
const RPCS: u32 = 2000;
const MESSAGES: u32 = 5000;
const IDLE: Duration = Duration::from_secs(20);
/// rdmatrace remembers a QP for 15 s, and returns memory every 10 s.
const AFTERWARDS: Duration = Duration::from_secs(27);

#[derive(Default)]
struct Costs {
    start: Vec<f64>,
    exit: Vec<f64>,
    runs_per_rpc: Vec<f64>,
    rpcs: Vec<f64>,
    messages: Vec<f64>,
    memory: Vec<f64>,
    memory_with_qps: Vec<f64>,
    memory_after: Vec<f64>,
    wake_ups: Vec<f64>,
    idle_cpu: Vec<f64>,
}

pub fn number(guest: &Guest, script: &str) -> f64 {
    guest.sh(script).parse().expect("a number")
}

/// Sums a field of a file in `/proc/PID`, over a process and its children.
fn total(guest: &Guest, pid: &impl Display, files: &str, line: &str, column: u32) -> f64 {
    let each = format!(
        "for pid in {pid} $(pgrep -P {pid}); do cat /proc/$pid/{files} 2>/dev/null || true; done"
    );
    number(
        guest,
        &format!("{each} | awk '/{line}/ {{ sum += ${column} }} END {{ printf \"%.0f\", sum }}'"),
    )
}

/// MiB: its share of resident pages, and its BPF maps and programs.
pub fn memory(guest: &Guest, job: &Job) -> f64 {
    memory_of(guest, &job.pid)
}

pub fn memory_of(guest: &Guest, pid: &impl Display) -> f64 {
    (total(guest, pid, "smaps_rollup", "^Pss:", 2)
        + total(guest, pid, "fdinfo/*", "^memlock:", 2) / 1024.0)
        / 1024.0
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// Messages a second, by perftest's own account.
fn message_rate(client: &Guest, server: &Guest) -> f64 {
    let command = format!("ib_write_bw -x 1 -s 1024 -n {MESSAGES} --output message_rate");
    let far = server.listen(&command, 18515);
    let rate = number(client, &format!("{command} {SERVER} | tail -n 1")) * 1e6;
    far.wait();
    rate
}

fn one_round(client: &Guest, server: &Guest, command: &str, in_full: bool, costs: &mut Costs) {
    let began = Instant::now();
    let job = client.spawn(command);
    job.wait_for_text("agent.start");
    costs.start.push(began.elapsed().as_secs_f64());
    let events = "awk '/^(entries|overrun):/ { sum += $2 } END { print sum }' /sys/kernel/tracing/per_cpu/cpu0/stats";
    let runs = || total(client, &job.pid, "fdinfo/*", "^run_cnt:", 2) + number(client, events);
    let before = runs();
    let writing = seconds(|| {
        _ = client.sh(&format!(
            "dd if=/dev/zero of=/mnt/data/file bs=8k count={RPCS} oflag=direct conv=notrunc"
        ))
    });
    costs.runs_per_rpc.push((runs() - before) / f64::from(RPCS));
    costs.rpcs.push(f64::from(RPCS) / writing);
    costs.messages.push(message_rate(client, server));
    costs.memory.push(memory(client, &job));
    if in_full {
        let activity = || {
            (
                total(client, &job.pid, "task/*/schedstat", "", 1),
                total(client, &job.pid, "task/*/status", "^voluntary_ctxt", 2),
            )
        };
        let before = activity();
        sleep(IDLE);
        let after = activity();
        costs.idle_cpu.push((after.0 - before.0) / IDLE.as_nanos() as f64 * 100.0);
        costs.wake_ups.push((after.1 - before.1) / IDLE.as_secs_f64());

        let far = server.listen("faulty -q 1000 -g /never none", 18000);
        let near = client.spawn(&format!("faulty -q 1000 -g /never none {SERVER}"));
        near.wait_for_text("connected");
        costs.memory_with_qps.push(memory(client, &job));
        for end in [near, far] {
            end.signal("KILL");
            end.wait();
        }
        sleep(AFTERWARDS);
        costs.memory_after.push(memory(client, &job));
    }
    costs.exit.push(seconds(|| {
        job.signal("INT");
        job.wait();
    }));
}

pub fn measure(client: &Guest, server: &Guest, rounds: usize) {
    for (name, text) in SCRIPTS {
        std::fs::write(client.lab.share().join(name), text).expect("a writable share");
    }
    client.sh("echo 1 >/proc/sys/kernel/bpf_stats_enabled; cat /opt/lab/rdmatrace $(ldd /usr/bin/bpftrace | grep -o '/\\S*') >/dev/null");
    let mut all: [Costs; TRACERS.len()] = Default::default();
    for round in 0..rounds {
        for ((name, command), costs) in TRACERS.iter().zip(&mut all) {
            one_round(
                client,
                server,
                command,
                round == 0 && (*name == "rdmatrace" || name.starts_with("bpftrace")),
                costs,
            );
        }
    }
    heading(&[&["Measure"], &TRACERS.map(|(name, _)| name)[..]].concat());
    let show = |name: &str, decimals: usize, pick: fn(&Costs) -> &Vec<f64>| {
        row(name, all.iter().map(|costs| spread(pick(costs).clone(), decimals)))
    };
    show("BPF runs, or trace events, per healthy RPC", 3, |costs| &costs.runs_per_rpc);
    show("8 KiB NFS writes a second", 0, |costs| &costs.rpcs);
    show("`ib_write_bw` messages a second", 0, |costs| &costs.messages);
    show("Memory with BPF maps, MiB", 1, |costs| &costs.memory);
    show("The same with 1,000 QPs", 1, |costs| &costs.memory_with_qps);
    show("After they are gone", 1, |costs| &costs.memory_after);
    show("Start, s", 1, |costs| &costs.start);
    show("Signal to exit, s", 1, |costs| &costs.exit);
    show("Idle wake-ups a second", 1, |costs| &costs.wake_ups);
    show("Idle CPU, % of the emulated core", 2, |costs| &costs.idle_cpu);
}

//! UCX and Open MPI on libmlx5. They poll completions with their own code, and try calls that fail.

use std::fs;

use lab::{Guest, Job, Lab, Machine, SERVER, Watch};
use serde_json::{Value, json};

const UCX: &str = "UCX_TLS=rc,self UCX_NET_DEVICES=mlx5_0:1";
/// More rounds than a scenario has time for.
const ENDLESS: u32 = 100_000_000;

fn hosts() -> (Guest, Guest) {
    let (client, server) = Lab::of(Machine::MLX5_ROCE).both();
    client.add_ucx_and_mpi();
    server.add_ucx_and_mpi();
    (client, server)
}

/// Starts both ends of `ucx_perftest`. The client reads the server's memory.
fn perftest<'a>(client: &'a Guest, server: &'a Guest, rounds: u32) -> [Job<'a>; 2] {
    // It takes itself for a rank of an MPI job unless its input is a terminal.
    let program = format!("{UCX} exec ucx_perftest </dev/ptmx");
    let far = server.listen(&program, 13337);
    let options = format!("-t ucp_get -s 4096 -n {rounds} -w 10 -O 1 -I -E sleep");
    [client.spawn(&format!("{program} {SERVER} {options}")), far]
}

/// Starts `mpirun` on the client and its daemon on the server, for two ranks that answer each other.
fn mpirun<'a>(client: &'a Guest, server: &'a Guest, rounds: u32) -> [Job<'a>; 2] {
    // In place of ssh, a script leaves the daemon's command on the share.
    let daemon = client.lab.share().join("daemon");
    client.sh(r#"cd /share; rm -f daemon
        printf '%s\n' '#!/bin/bash' 'echo "${*:2}" >/share/draft; mv /share/draft /share/daemon' >launch
        chmod +x launch"#);
    let near = client.spawn(&format!(
        "{UCX} exec mpirun.openmpi --allow-run-as-root --leave-session-attached --host client,server \
         --prtemca plm_ssh_agent /share/launch --mca pml ucx --mca btl self --mca osc ^ucx \
         --mca mpi_yield_when_idle 1 -x UCX_TLS -x UCX_NET_DEVICES \
         NPopenmpi -l 8 -u 8 -p 0 -n {rounds} -o /dev/null"
    ));
    let command = lab::wait_until("the daemon's command", || fs::read_to_string(&daemon).ok());
    [near, server.spawn(&command)]
}

/// Neither host's agent has anything to say of what has run so far. The server's is stopped.
fn check_silent(near: &Watch, far: &Watch) {
    far.stop_silent();
    assert_eq!(near.incidents(), [] as [Value; 0]);
    for watch in [near, far] {
        let mut lines = watch.lines();
        lines.retain(|line| line["severity"] != "info");
        assert_eq!(lines, [] as [Value; 0]);
    }
}

fn check_dead_peer(watch: &Watch, pid: u32, comm: &str) -> Value {
    let dead = json!({
        "cause": "peer-unreachable",
        "confidence": "likely",
        "owner": {"pid": pid, "comm": comm},
        "peer": {"addr": SERVER},
        "device": {"name": "mlx5_0"},
    });
    watch.wait_for(dead.clone());
    watch.stop_with_one(dead)
}

#[test]
fn ucx_is_silent_until_its_peer_is_killed() {
    let (client, server) = hosts();
    let (watch, far) = (client.watch(""), server.watch(""));
    for end in perftest(&client, &server, 20) {
        assert_eq!(end.wait(), 0);
    }

    let interrupted = perftest(&client, &server, ENDLESS);
    interrupted[0].wait_for_text("[thread 0]");
    for end in interrupted {
        end.signal("INT");
        assert_eq!(end.wait(), 128 + libc::SIGINT);
    }

    let [reader, _target] = perftest(&client, &server, ENDLESS);
    reader.wait_for_text("[thread 0]");
    check_silent(&watch, &far);
    watch.expect("mlx5: UCX's peer dies", "peer-unreachable");
    server.kill();
    assert_ne!(reader.wait(), 0);
    check_dead_peer(&watch, reader.pid, "ucx_perftest");
}

#[test]
fn open_mpi_is_silent_until_a_host_is_killed() {
    const RUNNING: &str = "Now starting the main loop";
    let (client, server) = hosts();
    let (watch, far) = (client.watch(""), server.watch(""));
    let [clean, daemon] = mpirun(&client, &server, 20);
    assert_eq!(clean.wait(), 0);
    assert!(clean.stderr().contains("Mbps"), "{}", clean.stderr());
    daemon.wait();

    let [interrupted, daemon] = mpirun(&client, &server, ENDLESS);
    interrupted.wait_for_text(RUNNING);
    interrupted.signal("INT");
    assert_ne!(interrupted.wait(), 0);
    daemon.wait();
    for guest in [&client, &server] {
        guest.until("! pgrep -x NPopenmpi");
    }

    let [job, _daemon] = mpirun(&client, &server, ENDLESS);
    job.wait_for_text(RUNNING);
    check_silent(&watch, &far);
    // A rank that only waits for a dead peer gets no error. So the client's rank is held until the
    // server's has had the processor to answer, which makes the next send the client's.
    let rank: u32 = client.sh("pgrep -x NPopenmpi").parse().unwrap();
    client.sh(&format!("kill -STOP {rank}"));
    let ticks = "$(($(cut -d ' ' -f 14,15 --output-delimiter + /proc/$(pgrep -x NPopenmpi)/stat)))";
    let before = server.sh(&format!("echo {ticks}"));
    server.until(&format!("(({ticks} > {before} + 50))"));
    watch.expect("mlx5: Open MPI's other host dies", "peer-unreachable");
    server.kill();
    client.sh(&format!("kill -CONT {rank}"));
    client.until("! pgrep -x NPopenmpi");
    let incident = check_dead_peer(&watch, rank, "NPopenmpi");
    // UCX prints the QP that failed, in hex.
    let failed = format!("RC QP {:#x} ", incident["qp"]["num"].as_u64().unwrap());
    job.wait_for_text(&failed);
}

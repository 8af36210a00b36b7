//! The shipped health check and epilog, under a real Slurm.

use lab::{Guest, Lab, SERVER};

use super::{packaging, share};

/// A cluster of this one node.
fn start_slurm(guest: &Guest) {
    let [health_check, epilog] =
        ["slurm/health-check", "slurm/epilog"].map(|file| share(guest, &packaging(file)));
    guest.sh(&format!(
        "install {health_check} {epilog} /opt/lab/rdmatrace /usr/local/bin
        echo '127.0.0.1 client' >>/etc/hosts
        mkdir -p /run/munge /sys/fs/cgroup/system.slice
        munged --force
        printf '%s\\n' CgroupPlugin=cgroup/v2 IgnoreSystemd=yes >/etc/slurm/cgroup.conf
        printf '%s\\n' ClusterName=lab SlurmctldHost=client SlurmUser=root ProctrackType=proctrack/cgroup \\
            StateSaveLocation=/tmp/slurmctld SlurmdSpoolDir=/tmp/slurmd MessageTimeout=100 BatchStartTimeout=100 \\
            MpiDefault=none SchedulerParameters=batch_sched_delay=0 \\
            HealthCheckProgram=/usr/local/bin/health-check HealthCheckInterval=10 Epilog=/usr/local/bin/epilog \\
            NodeName=client 'PartitionName=all Nodes=ALL Default=YES' >/etc/slurm/slurm.conf"
    ));
    guest.spawn("slurmctld -D");
    guest.spawn("slurmd -D");
    guest.until("sleep 1; [[ $(sinfo -h -o %T) == idle ]]");
}

#[test]
fn a_job_gets_its_incidents_and_a_node_with_a_dead_port_is_drained() {
    let (client, _server) = Lab::pair();
    let watch = client.watch("--record /var/lib/rdmatrace");
    start_slurm(&client);
    let submit = |command: &str| {
        client.sh(&format!("install -d -o nobody /tmp/work; sbatch --parsable --uid nobody --gid nogroup -D /tmp/work --wrap '{command}'"))
    };
    let healthy = submit("true");
    let failed = submit(&format!("rping -c -a {SERVER} -p 7999 -C 1"));
    let report = format!("/tmp/work/rdmatrace-{failed}-client.txt");
    client.until(&format!("sleep 1; grep -q no-listener {report}"));
    assert_eq!(client.sh(&format!("stat -c %U {report}")), "nobody");
    assert_eq!(client.sh("ls /tmp/work/rdmatrace-*"), report, "job {healthy} had no incident");
    assert_eq!(client.sh("sinfo -h -o %T"), "idle", "a job's fault is not the node's");

    client.sh("ip link set eth0 down");
    client.until("sleep 1; [[ $(sinfo -h -o %T) == drained ]]");
    let reason = client.sh("sinfo -h -o %E");
    assert!(reason.starts_with("FAULT: port-down: ") && reason.contains("rxe0"), "{reason}");
    watch.stop();
}

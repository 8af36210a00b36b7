//! The packaged service on a host with one device, and then with many devices, mounts and threads.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use lab::{CLIENT, Guest, Job, Lab, Machine, SERVER};

use super::guests::{memory_of, number, seconds};
use super::{heading, row};

const DEVICES: u32 = 128;
const MOUNTS: u32 = 500;
const THREADS: u32 = 10_000;
/// Long enough to hold what the agent does only now and then.
const SPAN: Duration = Duration::from_secs(60);
/// For the agent's first readings to end.
const SETTLE: Duration = Duration::from_secs(20);
const CGROUP: &str = "/sys/fs/cgroup/system.slice/rdmatrace.service";

pub fn measure(package: &Path) -> Result<()> {
    let (client, server) = Lab::of(Machine::FOUR_CPUS).both();
    server.start_nfs();
    client.boot_systemd();
    fs::copy(package, client.lab.share().join("rdmatrace.deb"))?;
    client.sh("dpkg -i /share/rdmatrace.deb");
    // The long timeout keeps the connection up while nfsd is frozen.
    client.mount_export("data", "vers=4.2,rdma,port=20049,timeo=6000");

    heading(&["The packaged service", "Idle CPU, % of an emulated core", "MiB", "Threads"]);
    let small = idle(&client, "One device and one mount");
    client.sh("systemctl stop rdmatrace");
    let _sleepers = grow(&client);
    let big = idle(&client, &format!("{DEVICES} devices, {MOUNTS} mounts and {THREADS} threads"));

    heading(&["On the big host", "Result"]);
    row("Idle CPU, as a multiple of the small host's", [format!("{:.1}", big / small)]);
    let causes = client.spawn("journalctl -f -u rdmatrace -o cat --output-fields=RDMATRACE_CAUSE");
    let named_after = |cause: &str| format!("{:.1}", seconds(|| causes.wait_for_text(cause)));
    let _writer = client.keep_writing("/mnt/data");
    server.freeze_nfsd();
    row("nfsd stalls: seconds until it is named", [named_after("server-not-responding")]);
    server.thaw_nfsd();
    client.sh("ip link set eth0 down");
    row("A link goes down: seconds until it is named", [named_after("port-down")]);
    Ok(())
}

/// Adds the devices, mounts and threads. The threads last as long as the job.
fn grow(guest: &Guest) -> Job<'_> {
    guest.sh(&format!(
        "modprobe dummy numdummies=0
        seq 2 {DEVICES} | sed 's/.*/link add spare& up type dummy/' | ip -batch -
        seq 2 {DEVICES} | sed 's/.*/link add rxe& type rxe netdev spare&/' | rdma -b -"
    ));
    // Without `nosharecache` they would be one superblock, with one RPC client.
    let options = format!(
        "vers=4.2,rdma,port=20049,timeo=6000,nosharecache,addr={SERVER},clientaddr={CLIENT}"
    );
    guest.sh(&format!(
        "mkdir $(seq -f /mnt/%g 2 {MOUNTS})
        seq -f '{SERVER}:/data /mnt/%g nfs {options}' 2 {MOUNTS} >/tmp/fstab"
    ));
    assert_eq!(guest.spawn("mount --internal-only --all --fstab /tmp/fstab").wait(), 0);
    guest.sh("sysctl kernel.threads-max=30000; systemctl set-property lab TasksMax=infinity");
    let sleepers = guest.spawn(&format!("sleepers {THREADS}"));
    sleepers.wait_for_text("asleep");
    assert_eq!(number(guest, "ls /sys/class/infiniband | wc -l"), f64::from(DEVICES));
    assert_eq!(number(guest, "grep -c proto=rdma /proc/mounts"), f64::from(MOUNTS));
    sleepers
}

/// Runs the service, prints its row, and returns its share of a CPU. That includes children that have ended.
fn idle(guest: &Guest, name: &str) -> f64 {
    guest.sh("systemctl start rdmatrace");
    sleep(SETTLE);
    let used_us =
        || number(guest, &format!("awk '/^usage_usec/ {{ print $2 }}' {CGROUP}/cpu.stat"));
    let before = used_us();
    sleep(SPAN);
    let percent = (used_us() - before) / SPAN.as_micros() as f64 * 100.0;
    let memory = memory_of(guest, &guest.sh("systemctl show -P MainPID rdmatrace"));
    let threads = guest.sh(&format!("cat {CGROUP}/pids.current"));
    row(name, [format!("{percent:.2}"), format!("{memory:.1}"), threads]);
    percent
}

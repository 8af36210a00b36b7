//! The outputs, read by real consumers and by one that has stopped reading.

use lab::{Lab, has};
use serde_json::{Value, json};

use super::{json_lines, packaging, share};

const LOG: &str = "/var/log/rdmatrace/events.jsonl";

fn assert_whole(lines: &[Value]) {
    let numbers: Vec<u64> = lines.iter().filter_map(|line| line["seq"].as_u64()).collect();
    assert!(numbers.iter().copied().eq(1..=lines.len() as u64), "{numbers:?}");
    assert_eq!([&lines[0]["type"], &lines[lines.len() - 1]["type"]], ["agent.start", "agent.stop"]);
}

#[test]
fn rsyslog_follows_the_file_across_rotations() {
    let guest = Lab::single();
    let settings = share(&guest, &packaging("rsyslog.conf"));
    guest.sh(&format!("mkdir /var/log/rdmatrace; {{ echo 'global(workDirectory=\"/tmp\")'; cat {settings}; }} >/tmp/rsyslog.conf"));
    let _rsyslog = guest.spawn("rsyslogd -n -f /tmp/rsyslog.conf");
    let agent = guest
        .spawn(&format!("rdmatrace watch --all --output {LOG} --rotate-size 40K --rotate-keep 99"));
    let copy = "/var/log/rdmatrace-copy.jsonl";
    guest.until(&format!("grep -q agent.start {copy}"));

    // A follower by name cannot see a file that came and went while it was not looking, so each
    // burst is smaller than a file, and the next waits for it.
    // 5.10 shows no QP being made, so it takes twice as many bursts to fill a file.
    for burst in 1..=if guest.lab.kernel == lab::Kernel::V5_10 { 24 } else { 12 } {
        if burst == 6 {
            guest.sh(&format!("mv {LOG} {LOG}.moved"));
            agent.signal("HUP");
        }
        guest.sh("qp-churn 25");
        guest.until(&format!("(( $(grep -c 'qp.destroyed' {copy}) >= {} ))", burst * 25));
    }
    agent.signal("TERM");
    assert_eq!(agent.wait(), 0);
    guest.until(&format!("grep -q agent.stop {copy}"));

    let copied = json_lines(&guest.sh(&format!("cat {copy}")));
    let mut written = json_lines(&guest.sh(&format!("test -e {LOG}.3; cat {LOG}*")));
    written.sort_by_key(|line| line["seq"].as_u64());
    assert_whole(&copied);
    assert_eq!(copied, written);
    assert_eq!(agent.stdout(), "");
}

#[test]
fn a_stalled_reader_loses_only_routine_lines_and_delays_nothing() {
    let guest = Lab::single();
    guest.sh("mkfifo /tmp/pipe");
    let reader = guest.spawn("exec cat /tmp/pipe >/tmp/read");
    let agent = guest.spawn(&format!("mkdir /var/log/rdmatrace; exec rdmatrace watch --json --all --stdout --output {LOG} --metrics >/tmp/pipe"));
    guest.until("grep -q agent.start /tmp/read");
    assert_eq!(guest.sh("ss -Hltn | awk '{print $4}'"), "127.0.0.1:9754");
    reader.signal("STOP");

    let shedding =
        "busybox wget -qO- http://127.0.0.1:9754/metrics | grep -q 'output.stdout\"} [1-9]'";
    // A long cgroup path makes long lines, so that fewer of them fill the queue.
    let cgroup = format!("/sys/fs/cgroup/{0}/{0}", "c".repeat(250));
    let churn = format!("mkdir -p {cgroup}; echo 0 >{cgroup}/cgroup.procs; qp-churn 100");
    for round in 0.. {
        assert!(round < 50, "nothing was shed: {}", guest.sh(&format!("wc {LOG}; tail -3 {LOG}")));
        if guest.run(&format!("{churn}; {shedding}")).code == 0 {
            break;
        }
    }
    guest.sh("ip link set eth0 down");
    guest.until(&format!("grep -q 'incident.opened.*port-down' {LOG}"));
    guest.sh(&churn);
    crate::storms::check_memory(&guest, &agent);
    reader.signal("CONT");
    guest.until("grep -q incident.opened /tmp/read");
    agent.signal("TERM");
    assert_eq!((agent.wait(), reader.wait()), (0, 0));

    guest.sh(&format!("cp /tmp/read {LOG} /share"));
    let lines = |name| json_lines(&std::fs::read_to_string(guest.lab.share().join(name)).unwrap());
    let (read, written) = (lines("read"), lines("events.jsonl"));
    assert_whole(&read);
    assert_whole(&written);
    crate::storms::check_accounts(&written);
    let losses: Vec<&Value> =
        read.iter().filter(|line| has(line, &json!({"source": "output.stdout"}))).collect();
    let lost: u64 = losses.iter().filter_map(|line| line["lost"].as_u64()).sum();
    assert!(lost > 0);
    assert_eq!(read.len() - losses.len() + lost as usize, written.len());
    let notable = |lines: &[Value]| lines.iter().filter(|line| line["severity"] != "info").count();
    assert_eq!(notable(&read) - losses.len(), notable(&written));

    // A reader that never comes back cannot keep the agent from ending, and one that leaves ends it.
    guest.sh("exec 4<>/tmp/pipe; busybox timeout 1 cat /dev/zero >&4 || true; rdmatrace watch --duration 1 >/tmp/pipe 2>&1");
    guest.sh("set -o pipefail; rdmatrace watch | head -1");
}

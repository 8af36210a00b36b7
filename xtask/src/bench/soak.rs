//! Mixed healthy work, for a long time, on which the agents must stay silent.

use std::time::{Duration, Instant};

use lab::{Guest, Lab, SERVER};

use super::guests::memory;
use super::{heading, row};

/// Each server, and its client's way to it: by rdma_cm or by TCP.
const PROGRAMS: [(&str, bool); 5] = [
    ("ibv_rc_pingpong -e -g 1 -n 50", false),
    ("ibv_srq_pingpong -e -g 1 -n 50", false),
    ("ib_send_bw -x 1 -e -s 1024 -n 200", false),
    ("ib_read_bw -z -x 1 -s 1024 -n 200", true),
    ("ib_write_bw -z -x 1 -q 8 -s 1024 -n 50", true),
];
/// Idle connections must not look stalled either.
const REST: Duration = Duration::from_secs(20);

pub fn measure(span: Duration) {
    let (client, server) = Lab::pair();
    server.start_nfs();
    server.start_nvme_target();
    client.mount_export("other", "vers=3,nolock,rdma,port=20049");
    let watches = [(&client, client.watch("--all")), (&server, server.watch("--all"))];
    let size =
        || watches.each_ref().map(|(guest, watch)| format!("{:.1}", memory(guest, &watch.job)));
    let began = Instant::now();
    round(&client, &server);
    let early = size();
    while began.elapsed() < span {
        round(&client, &server);
    }
    let late = size();
    let incidents = watches.each_ref().map(|(_, watch)| watch.stop());

    heading(&[&format!("{} minutes of healthy work", span.as_secs() / 60), "Client", "Server"]);
    let made =
        |(_, watch): &(_, lab::Watch)| watch.matching(serde_json::json!({"type": "qp.created"}));
    row("QPs made and destroyed", watches.iter().map(|end| made(end).len().to_string()));
    row("Incidents", incidents.iter().map(|all| all.len().to_string()));
    row("Memory after the first round, MiB", early);
    row("Memory at the end, MiB", late);
    incidents.iter().flatten().for_each(|incident| eprintln!("A false incident: {incident}"));
}

fn round(client: &Guest, server: &Guest) {
    client.mount_nfs();
    client.connect_nvme();
    client.sh("for file in /mnt/data/file /mnt/other/file /dev/nvme0n1; do
            dd if=/dev/zero of=$file bs=256k count=4 oflag=direct; dd if=$file of=/dev/null bs=64k count=16 iflag=direct
        done");
    for (command, over_rdma_cm) in PROGRAMS {
        client.run_pair(server, command, over_rdma_cm);
    }
    std::thread::sleep(REST);
    let listener = server.listen_rdma("rping -s -p 7174 -C 3", 7174);
    client.sh(&format!(
        "rping -c -a {SERVER} -p 7174 -C 3; umount /mnt/data; nvme disconnect -n lab"
    ));
    listener.wait();
}

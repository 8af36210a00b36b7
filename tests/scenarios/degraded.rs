//! Faults that leave a path or a program half working, and that are easily blamed on the wrong thing.

use lab::{CLIENT, Lab, SERVER, wait_until};
use serde_json::json;

const LARGE_WRITES: &str = "for n in 1 2 3 4; do
    while true; do dd if=/dev/zero of=/mnt/data/$n bs=1M count=2 oflag=direct status=none; done &
    done; wait";

#[test]
fn random_loss_is_not_blamed_on_the_server() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_nfs();
    let watch = client.watch("");
    watch.expect("5% of data packets lost under NFS writes", "packet-loss");
    // The client's own requests are spared. When rxe on 6.1 repeats one that registers memory, its QP
    // can hang with no error and no retry, which is another fault.
    client.widen_send_queue();
    server.drop_packets("meta length gt 900 numgen random mod 100 lt 5");
    let _writers = client.spawn(LARGE_WRITES);
    watch.wait_for(json!({"cause": "packet-loss"}));
    watch.stop_with_one(
        json!({"cause": "packet-loss", "mounts": ["/mnt/data"], "peer": {"addr": SERVER}}),
    );
}

#[test]
fn loss_of_large_packets_is_one_incident_on_each_host() {
    let (client, server) = Lab::pair();
    for guest in [&client, &server] {
        guest.sh("rdma link delete rxe0; ip link set eth0 mtu 9000");
        guest.add_device();
    }
    server.start_nfs();
    client.mount_nfs();
    let watches = [(client.watch(""), SERVER), (server.watch(""), CLIENT)];
    watches[0].0.expect("Large packets dropped under NFS writes", "packet-loss");
    server.drop_packets("meta length gt 1500");
    let _writer = client.spawn("dd if=/dev/zero of=/mnt/data/file bs=1M count=2 oflag=direct");
    for (watch, peer) in &watches {
        let loss = json!({"cause": "packet-loss", "alternatives": ["mtu-mismatch"], "peer": {"addr": peer}});
        watch.wait_for(loss.clone());
        watch.stop_with_one(loss);
    }
}

#[test]
fn a_program_hangs_after_its_peer_is_stopped() {
    let (client, server) = Lab::pair();
    let command = "ib_write_bw -R -D 100 -s 1024 -t 4";
    // perftest connects twice, and fails if its server does not yet listen the second time.
    let (watch, near, far) = wait_until("perftest to connect", || {
        let watch = client.watch("");
        let far = server.listen_rdma(command, 18515);
        let near = client.spawn(&format!("{command} {SERVER}"));
        let has_traffic = "rdma statistic show link rxe0/1 | grep -qP 'sent_pkts \\d{4}'";
        wait_until("traffic, or the end of perftest", || {
            (near.code().is_some() || client.run(has_traffic).code == 0).then_some(())
        });
        if near.code().is_none() {
            return Some((watch, near, far));
        }
        assert!(near.stderr().contains("REJECTED; error: 8"), "{}", near.stderr());
        watch.stop_with_one(json!({"cause": "no-listener"}));
        server.run(&format!("kill -KILL {}", far.pid));
        far.wait();
        None
    });
    watch.expect("Program's peer is stopped, endless retries", "peer-closed");
    far.signal("TERM");
    watch.wait_for(json!({"type": "incident.opened"}));
    watch.stop_with_one(
        json!({"cause": "peer-closed", "owner": {"pid": near.pid}, "peer": {"addr": SERVER}}),
    );
}

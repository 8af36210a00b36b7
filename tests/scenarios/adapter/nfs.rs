//! NFS over RoCE.

use lab::{SERVER, Watch};
use serde_json::json;

use super::{GID_INDEX, check_no_kernel_warning, mounted};

#[test]
fn healthy_work_is_silent() {
    let (client, server) = mounted();
    let watches = [client.watch(""), server.watch("")];
    client.sh("head -c 3M /dev/urandom >/tmp/sent
        dd if=/tmp/sent of=/mnt/data/file bs=256k oflag=direct
        dd if=/mnt/data/file bs=256k iflag=direct | cmp - /tmp/sent
        umount /mnt/data");
    client.run_pair(&server, &format!("ibv_rc_pingpong -e -g {GID_INDEX} -n 50"), false);
    client.run_pair(&server, &format!("ibv_srq_pingpong -e -g {GID_INDEX} -n 50"), false);
    client.run_pair(&server, &format!("ib_read_bw -z -x {GID_INDEX} -s 1024 -n 200"), true);
    let listener = server.listen_rdma("rping -s -p 7174 -C 3", 7174);
    client.sh(&format!("rping -c -a {SERVER} -p 7174 -C 3"));
    listener.wait();
    watches.iter().for_each(Watch::stop_silent);
    check_no_kernel_warning(&client);
    check_no_kernel_warning(&server);
}

#[test]
fn server_killed_under_writes() {
    let (client, server) = mounted();
    let watch = client.watch("");
    let _writer = client.keep_writing("/mnt/data");
    watch.expect("mlx5: NFS server killed under writes", "peer-unreachable");
    server.kill();
    watch.wait_for(json!({"type": "completion.error", "status": {"code": 12}, "vendor_err": 0x81}));
    watch.wait_for(json!({"cause": "peer-unreachable", "severity": "critical"}));
    server.reboot();
    server.start_nfs();
    watch.wait_for(json!({"type": "incident.resolved"}));
    watch.stop_with_one(json!({
        "cause": "peer-unreachable",
        "resolution": "recovered",
        "mounts": ["/mnt/data"],
        "peer": {"addr": SERVER, "port": 20049},
        "device": {"name": "mlx5_0", "port": 1, "netdev": "eth1"},
        "owner": {"module": "rpcrdma"},
    }));
}

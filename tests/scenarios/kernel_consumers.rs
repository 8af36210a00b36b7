//! NVMe-oF, `--deep kernel`, and the kernel's log.

use lab::{Lab, SERVER};
use serde_json::json;

const WRITE: &str = "while true; do dd if=/dev/zero of=/dev/nvme0n1 bs=8k count=1 oflag=direct status=none && echo wrote; sleep 0.3; done";

#[test]
fn nvme_is_silent_until_its_target_crashes() {
    let (client, server) = Lab::pair();
    server.start_nvme_target();
    let (watch, target) = (client.watch(""), server.watch(""));
    client.connect_nvme();
    client
        .sh("dd if=/dev/nvme0n1 of=/dev/null bs=64k count=16 iflag=direct; nvme disconnect -n lab");
    target.stop_silent();
    assert_eq!(watch.incidents(), Vec::<serde_json::Value>::new());

    client.connect_nvme();
    client.spawn(WRITE).wait_for_text("wrote");
    watch.expect("NVMe target crashes", "peer-unreachable");
    server.kill();
    watch.wait_for(json!({"type": "nvme.controller", "controller_state": "connecting"}));
    watch.wait_for(json!({"cause": "peer-unreachable"}));
    server.reboot();
    server.start_nvme_target();
    watch.wait_for(json!({"type": "incident.resolved", "resolution": "recovered"}));
    let owner = json!({"module": "nvme_rdma", "controller": "nvme0"});
    watch.stop_with_one(json!({"cause": "peer-unreachable", "owner": owner, "peer": {"addr": SERVER, "port": 4420}}));
}

#[test]
fn nvme_target_names_the_host_that_died() {
    let (client, server) = Lab::pair();
    server.start_nvme_target();
    let watch = server.watch("");
    client.connect_nvme();
    client.drop_packets("udp dport 4791 meta length gt 900");
    watch.expect("NVMe host dies, seen on the target", "peer-unreachable");
    client.spawn("dd if=/dev/nvme0n1 of=/dev/null bs=64k count=1 iflag=direct");
    server.until("rdma statistic show link rxe0/1 | grep -qP 'completer_retry_err [1-9]'");
    client.kill();
    watch.wait_for(json!({"type": "incident.opened"}));
    watch.stop_with_one(json!({"cause": "peer-unreachable", "peer": {"addr": lab::CLIENT}, "owner": {"module": "nvmet_rdma"}}));
}

#[test]
fn nvme_target_names_an_idle_host_whose_keep_alives_stop() {
    let (client, server) = Lab::pair();
    server.start_nvme_target();
    client.connect_nvme();
    let watch = server.watch("");
    watch.expect("Idle NVMe host dies, seen on the target", "peer-unreachable");
    client.kill();
    watch.wait_for(json!({"type": "incident.opened"}));
    watch.stop_with_one(json!({"cause": "peer-unreachable", "peer": {"addr": lab::CLIENT}, "owner": {"module": "nvmet_rdma"}}));
}

#[test]
fn deep_counts_a_kernel_consumers_flushes() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_nfs();
    let watch = client.watch("--deep kernel");
    watch
        .wait_for(json!({"hooks": [{"name": "rxe_poll_cq", "coverage": "attached", "hot": true}]}));
    server.kill();
    client.spawn("stat -f /mnt/data");
    watch.wait_for(json!({"type": "completion.error", "status": {"code": 12}, "count": 1, "owner": {"module": "rpcrdma"}}));
    lab::wait_until("the flushes", || {
        (watch.incidents().first()?["counts"]["flushes"].as_u64()? > 1).then_some(())
    });
    watch.stop_with_one(json!({"cause": "peer-unreachable", "mounts": ["/mnt/data"]}));
}

/// The lab has no adapter to fail, so the line is written into the real log by hand.
#[test]
fn a_log_line_names_a_module_built_for_another_stack() {
    let client = Lab::single();
    let watch = client.watch("");
    client.sh("echo 'eth0: nothing about it' >/dev/kmsg; echo 'beegfs: disagrees about version of symbol rdma_resolve_addr' >/dev/kmsg");
    watch.wait_for(json!({"type": "incident.opened"}));
    watch.stop_with_one(json!({"cause": "module-mismatch", "evidence": [{"type": "kernel.log"}]}));
}

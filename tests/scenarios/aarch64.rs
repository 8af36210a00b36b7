//! The agent and its hooks on aarch64. `cargo xtask` builds for it only when asked to.

use lab::{Lab, Role, SERVER};
use serde_json::json;

#[test]
fn a_hung_mount_is_named() {
    let lab = Lab::new();
    let server = lab.bare(Role::Server);
    server.add_device();
    server.start_nfs();
    let client = lab.aarch64_client();
    assert_eq!(client.sh("uname -m"), "aarch64");
    client.mount_nfs();
    let watch = client.watch("");
    let _writer = client.keep_writing_inline("/mnt/data");
    server.kill();
    // Only a hook sees the status.
    watch.wait_for(json!({"type": "completion.error", "status": {"code": 12}}));
    watch.wait_for(json!({"cause": "peer-unreachable", "severity": "critical"}));
    watch.stop_with_one(json!({
        "cause": "peer-unreachable",
        "mounts": ["/mnt/data"],
        "peer": {"addr": SERVER, "port": 20049},
        "owner": {"module": "rpcrdma"},
    }));
    assert!(watch.matching(json!({"hooks": [{"coverage": "failed"}]})).is_empty());
}

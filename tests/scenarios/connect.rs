//! Connections that cannot be made.

use lab::{CLIENT, Lab, SERVER};
use serde_json::json;

#[test]
fn mount_to_a_closed_port() {
    let (client, server) = Lab::pair();
    server.start_nfs_over_tcp();
    let (watch, refuser) = (client.watch(""), server.watch(""));
    watch.expect("NFS mount to a closed port", "no-listener");
    let mount = client
        .run(&format!("mount -t nfs -o vers=4.2,rdma,port=20049,retry=0 {SERVER}:/data /mnt"));
    assert!(mount.stderr.contains("refused"), "{mount:?}");
    watch.wait_for(
        json!({"type": "cm.event", "reject_reason": {"code": 8, "name": "INVALID_SERVICE_ID"}}),
    );
    watch.stop_with_one(json!({"cause": "no-listener", "peer": {"addr": SERVER, "port": 20049}}));

    let refusal = refuser.wait_for(json!({"type": "cm.refused", "reject_reason": {"code": 8}}));
    let ends = json!({"peer": {"addr": CLIENT}, "local": {"port": 20049}});
    assert!(lab::has(&refusal, &ends), "{refusal}");
    refuser.stop_silent();
}

#[test]
fn rping_to_a_closed_port_and_to_nobody() {
    let (client, _server) = Lab::pair();
    let watch = client.watch("");
    watch.expect("`rping` to a closed port", "no-listener");
    let refused = client.spawn(&format!("rping -c -a {SERVER} -p 7000 -C 1"));
    watch.wait_for(json!({"cause": "no-listener", "owner": {"pid": refused.pid, "comm": "rping"}, "peer": {"port": 7000}}));
    watch.expect("`rping` to an address that nobody has", "addr-unresolved");
    let lost = client.spawn("rping -c -a 192.0.2.99 -C 1");
    watch.wait_for(json!({"cause": "addr-unresolved", "owner": {"pid": lost.pid}, "peer": {"addr": "192.0.2.99"}}));
    assert_eq!(watch.stop().len(), 2);
}

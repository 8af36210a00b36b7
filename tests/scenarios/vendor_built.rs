//! What only modules that were really built outside the kernel's tree can show. `--all-kernels` runs
//! other scenarios on them too.

use lab::{CLIENT, Guest, Kernel, Lab, SERVER, Watch, has};
use serde_json::json;

use super::programs::incident_of;

/// As `openibd restart` does. `before_load` runs while no RDMA module is loaded.
fn restart_the_stack(guest: &Guest, watch: &Watch, before_load: &str) {
    watch.job.signal("USR1");
    watch.wait_for_hook("cm_event_handler", "released");
    guest.sh("rdma link delete rxe0; rmmod rdma_ucm rdma_cm iw_cm ib_cm rdma_rxe ib_uverbs");
    guest.until("rmmod ib_core");
    watch.wait_for_hook("ib_dispatch_event", "waiting");
    guest.sh(before_load);
    guest.add_device();
    watch.wait_for(json!({"type": "incident.resolved", "cause": "device-removed"}));
}

#[test]
fn doctor_names_the_stack_and_its_structures_really_differ() {
    let offsets = |kernel| {
        let guest = Lab::on(kernel).client();
        let watch = guest.watch_learning("");
        watch.learn_from_a_connection();
        (guest.run("rdmatrace doctor --json").json()["checks"].take(), watch.offsets())
    };
    let ((own_checks, own), (checks, learnt)) = (offsets(Kernel::V6_12), offsets(Kernel::VENDOR));
    for field in
        ["DeviceName", "QpDevice", "QpNum", "QpPort", "QpResource", "ResourceTask", "CqResource"]
    {
        assert_ne!(learnt[field], own[field], "{field}");
    }
    assert!(has(&own_checks, &json!([{"name": "stack", "message": "the kernel's own"}])));
    let stack = json!([{"name": "stack", "message": "a vendor's, version 1.0-lab"}]);
    assert!(has(&checks, &stack), "{checks:#}");
    assert!(checks.to_string().contains("once a connection has shown"), "{checks:#}");
}

#[test]
fn a_restart_is_learnt_anew_and_a_layout_that_does_not_fit_is_given_up() {
    let (client, _server) = Lab::on(Kernel::VENDOR).both();
    let watch = client.watch("--all");
    restart_the_stack(
        &client,
        &watch,
        "modprobe -a ib_cm iw_cm; insmod /lib/modules/*/updates/rdma_cm.odd",
    );
    watch.wait_for_hook("ib_destroy_qp_user", "waiting");
    watch.learn_from_a_connection();

    // A listener teaches offsets that are all wrong by the same distance, and its next use shows that.
    let _listener = client.listen_rdma(&format!("rping -s -a {CLIENT} -p 7174"), 7174);
    watch.wait_for_offsets(&["IdRemote"]);
    let refused = client.spawn(&format!("rping -c -a {SERVER} -p 7000 -C 1"));
    watch.job.wait_for_text("IdEmptyList failed its check");
    refused.wait();
    watch.wait_for_hook("layout:rdma_cm", "failed");

    let refused = client.spawn(&format!("rping -c -a {SERVER} -p 7001 -C 1"));
    let incident = incident_of(&watch, &refused, "no-listener");
    assert!(has(&incident, &json!({"peer": {"addr": SERVER, "port": 7001}})), "{incident:#}");
    for line in [json!({"type": "cm.call"}), json!({"type": "cm.event"})]
        .map(|it| watch.matching(it))
        .concat()
    {
        let created = json!({"type": "qp.created", "qp": line["qp"], "owner": line["owner"]});
        assert!(line["qp"].is_null() || !watch.matching(created).is_empty(), "{line}");
        assert!(line["peer"].is_null() || line["peer"]["addr"] == SERVER, "{line}");
    }
    watch.stop();
}

//! Hardware drivers with no card, and reloading the whole stack.

use lab::model::{HealthSyndrome, Opcode, Refusal};
use lab::{Guest, Kernel, Lab, Machine, Role, SERVER, Watch};
use serde_json::json;

use super::programs::{LIMITED_USER, incident_of};

#[test]
fn hooks_attach_to_hardware_drivers() {
    let client = Lab::single();
    let wanted = [
        ("mlx5_ib", "mlx5_ib_poll_cq"),
        ("mlx4_ib", "mlx4_ib_poll_cq"),
        ("irdma", "irdma_poll_cq"),
        ("bnxt_re", "bnxt_re_poll_cq"),
        ("rdmavt", "rvt_poll_cq"),
        ("iw_cxgb4", "c4iw_poll_cq"),
        ("qedr", "qedr_poll_cq"),
    ];
    // Each kernel ships its own choice of drivers.
    let loaded: Vec<_> = wanted
        .iter()
        .filter(|(module, _)| client.run(&format!("modprobe {module}")).code == 0)
        .collect();
    assert!(loaded.starts_with(&[&wanted[0], &wanted[1]]), "{loaded:?}");
    client.sh("modprobe rpcrdma");
    let watch = client.watch("--deep kernel");
    loaded.iter().for_each(|(_, hook)| watch.wait_for_hook(hook, "attached"));
    let report = watch.wait_for(json!({"type": "agent.coverage"}));
    for hook in report["hooks"].as_array().unwrap() {
        let lacks_a_field =
            hook["reason"].as_str().is_some_and(|reason| reason.contains(" has no "));
        assert!(hook["coverage"] != "failed" && !lacks_a_field, "{hook}");
    }
    watch.wait_for_hook("mlx5_cmd_exec", "attached");
    watch.wait_for_hook("devlink_health_report", "attached");
    client.sh("rmmod mlx5_ib mlx4_ib mlx5_core");
    watch.wait_for_hook("mlx5_cmd_exec", "waiting");
    watch.stop_silent();
}

#[test]
fn mlx5_says_why_its_firmware_refused() {
    let client = Lab::of(Machine::MLX5_ROCE).client();
    let watch = client.watch("--all");
    // NCCL's test for dma-buf is meant to fail, and standard input is no dma-buf.
    let nccl_test = client.run("verbs-call dmabuf -1");
    let has_dmabuf = nccl_test.stderr.contains("Bad file descriptor");
    assert_eq!(has_dmabuf, client.lab.kernel != Kernel::V5_10, "{nccl_test:?}");
    let no_dmabuf = client.spawn("verbs-call dmabuf 0");
    no_dmabuf.wait();
    incident_of(
        &watch,
        &client.spawn(&format!("{LIMITED_USER} verbs-call register 1")),
        "memlock-limit",
    );
    let owners = watch
        .matching(json!({"call": "register_dmabuf"}))
        .into_iter()
        .map(|line| line["owner"]["pid"].clone());
    assert_eq!(Vec::from_iter(owners), Vec::from_iter(has_dmabuf.then(|| json!(no_dmabuf.pid))));

    let refusal = Refusal { status: Refusal::BAD_PARAMETER, syndrome: 0x12_3456 };
    client.adapter(0).refuse_next(Opcode::CREATE_QP, refusal);
    let refused = client.spawn("qp-churn 1");
    let incident = incident_of(&watch, &refused, "invalid-request");
    assert!(incident["evidence"].to_string().contains("syndrome 0x123456"), "{incident:#}");
    watch.wait_for(
        json!({"opcode": {"name": "CREATE_QP"}, "firmware_status": {"code": 3}, "device": {"name": "mlx5_0"}}),
    );

    client.adapter(0).set_health(Some(HealthSyndrome::FirmwareInternalError));
    watch
        .wait_for(json!({"type": "device.health", "reporter": "fw", "device": {"name": "mlx5_0"}}));
    watch.wait_for(json!({"cause": "device-warning"}));
    assert_eq!(watch.stop().len(), 3 + usize::from(has_dmabuf));
}

#[test]
fn the_stack_is_reloaded_under_a_running_agent() {
    let (client, _server) = Lab::pair();
    client.sh("modprobe rpcrdma");
    let watch = client.watch("");
    watch.wait_for(json!({"hooks": [{"module": "rdma_cm", "pins": true}, {"module": "rpcrdma", "pins": true}]}));
    assert!(client.run("rmmod rpcrdma").stderr.contains("in use"));
    watch.job.signal("USR1");
    watch.wait_for_hook("cm_event_handler", "released");
    client
        .sh("rdma link delete rxe0; rmmod rpcrdma rdma_ucm rdma_cm iw_cm ib_cm rdma_rxe ib_uverbs");
    // Newer kernels have split a module off ib_uverbs.
    client.run("rmmod ib_uverbs_support");
    client.until("rmmod ib_core");
    watch.wait_for_hook("_ib_modify_qp", "waiting");

    client.add_device();
    for hook in ["_ib_modify_qp", "cm_event_handler", "rdma_resolve_addr"] {
        watch.wait_for_hook(hook, "attached");
    }
    watch.wait_for(
        json!({"type": "incident.resolved", "cause": "device-removed", "resolution": "recovered"}),
    );
    hooks_report_their_loss_and_recover(&client, &watch);
    let rping = client.spawn(&format!("rping -c -a {SERVER} -p 7000 -C 1"));
    watch.wait_for(json!({"cause": "no-listener", "owner": {"pid": rping.pid}}));
    assert_eq!(watch.stop().len(), 2);
}

/// Switches kprobes off, unmounts tracefs and replaces libibverbs, all at once.
fn hooks_report_their_loss_and_recover(guest: &Guest, watch: &Watch) {
    guest.sh("echo 0 >/sys/kernel/debug/kprobes/enabled
        umount /sys/kernel/tracing; mount -t tmpfs none /sys/kernel/debug; modprobe rpcrdma
        library=$(realpath /usr/lib/x86_64-linux-gnu/libibverbs.so.1)
        cp $library $library.new; mv $library.new $library");
    watch.wait_for_hook("_ib_modify_qp", "failed");
    watch.wait_for_hook("xprtrdma_connect", "failed");
    let replaced =
        json!({"coverage": "attached", "reason": "libibverbs was installed or replaced"});
    watch.wait_for(json!({"hooks": [replaced]}));
    let program = guest.spawn("verbs-call statuses");
    watch.wait_for(json!({"type": "completion.error", "owner": {"pid": program.pid}}));

    guest.sh("umount /sys/kernel/debug; mount -t tracefs trace /sys/kernel/tracing
        echo 1 >/sys/kernel/debug/kprobes/enabled");
    watch.wait_for_hook("_ib_modify_qp", "attached");
    watch.wait_for_hook("xprtrdma_connect", "attached");
}

#[test]
fn doctor_foresees_what_watch_attaches() {
    let host = Lab::new().bare(Role::Client);
    let compare = || {
        let mut foreseen = host.run("rdmatrace doctor --json").json()["hooks"].take();
        let watch = host.watch("");
        let mut found = watch.wait_for(json!({"type": "agent.coverage"}))["hooks"].take();
        // The uprobe on libibverbs is not the kernel's to have or lack.
        found.as_array_mut().unwrap().retain(|hook| hook["name"] != "ibv_wc_status_str");
        for hook in foreseen.as_array_mut().unwrap() {
            if hook["coverage"] == "attached" {
                hook.as_object_mut().unwrap().shift_remove("reason");
            }
        }
        assert_eq!(foreseen, found);
        watch.stop_silent();
    };
    assert_ne!(host.run("test -e /sys/module/ib_core").code, 0);
    compare();
    host.add_device();
    // Where a module has no BTF, its layout is learnt from this connection.
    let server = host.lab.bare(Role::Server);
    server.add_device();
    server.start_nfs();
    host.mount_nfs();
    compare();
    host.hide_btf();
    compare();
}

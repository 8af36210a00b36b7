//! `top` on a pseudo-terminal, and the same rates in `status` and the metrics.

use lab::{Guest, Lab, has, wait_until};
use serde_json::json;

use crate::programs::connect;
use crate::slow::load;

/// Presses keys in tmux, and waits until its screen holds every one of `texts`.
#[track_caller]
fn press(guest: &Guest, keys: &str, texts: &[&str]) -> String {
    guest.sh(&format!("tmux send-keys {keys}"));
    wait_until(&format!("{texts:?} on the screen"), || {
        let screen = guest.sh("sleep 0.3; tmux -u capture-pane -p | tee /share/screen.out");
        texts.iter().all(|text| screen.contains(text)).then_some(screen)
    })
}

#[test]
fn it_shows_rates_and_a_hang_and_restores_the_terminal() {
    let (client, server) = Lab::pair();
    server.start_nfs();
    client.mount_nfs();
    let (program, _far) = connect(&client, &server, 18000, "none");
    let _load = load(&client, "/mnt/data", 1, "8k");
    let status = client.run("rdmatrace status --json --timeout 60").json();
    let rates = json!([{"type": "port.traffic", "device": {"name": "rxe0"}}, {"type": "nfs.activity", "mounts": ["/mnt/data"]}]);
    assert!(
        has(
            &status,
            &json!({"rates": rates, "users": [{"owner": {"pid": program.pid}, "user": "root"}]})
        ),
        "{status:#}"
    );
    assert!(
        status["users"]
            .as_array()
            .unwrap()
            .iter()
            .any(|user| user["pinned_bytes"].as_u64() > Some(0)),
        "{status:#}"
    );
    let agent = client.watch("--metrics");
    client.until("sleep 1; (( $(busybox wget -qO- 127.0.0.1:9754/metrics | grep -cE '^rdmatrace_(nfs_requests|port_packets)_total.* [1-9]') == 3 ))");
    agent.stop_silent();

    client.sh("LANG=C.UTF-8 tmux -u new-session -d -x 80 -y 24 'bash --norc'");
    let run = |command: &str| {
        format!(
            "'clear; stty -g >/tmp/before; {command}; echo ended $?; stty -g | cmp - /tmp/before && echo same settings' Enter"
        )
    };
    let restored = ["ended 0", "same settings\n"];
    press(
        &client,
        &run("rdmatrace top"),
        &["No incident is open", "rxe0/1", "/mnt/data", "faulty, pid", "rpcrdma", "█"],
    );
    press(&client, "'?'", &["Sort by load"]);
    press(&client, "Space s", &["sorted by name"]);
    assert!(
        !press(&client, "/ faulty Enter", &["Only \"faulty\"", "faulty, pid"]).contains("rpcrdma")
    );
    press(&client, "Escape", &["rpcrdma"]);
    server.freeze_nfsd();
    press(&client, "''", &["server-not-responding", "/mnt/data is hung"]);
    press(&client, "Enter", &["Next:"]);
    assert!(!press(&client, "q", &restored).contains("INCIDENT"));

    let nobody = "NO_COLOR=1 setpriv --reuid 65534 --regid 65534 --clear-groups rdmatrace top";
    // Without root, 5.10 shows no requests.
    let hang = if client.lab.kernel == lab::Kernel::V5_10 {
        "nfs_requests"
    } else {
        "server-not-responding"
    };
    press(&client, &run(nobody), &["Working without", "rxe0/1", "/mnt/data", hang]);
    client.sh("! tmux capture-pane -p -e | grep -P '\\e\\[(\\d+;)*3[0-8]'; pkill -TERM -f '^rdmatrace top'");
    press(&client, "''", &restored);
}

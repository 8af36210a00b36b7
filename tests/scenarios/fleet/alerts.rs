//! The shipped rules, on real Prometheus and Alertmanager processes.

use std::fs;

use lab::{Lab, Monitoring, SimulatedFleet, host, tools, wait_until};
use serde_json::Value;

use super::packaging;

/// Each notification as `alertname host rail kind victims`, in order of name.
fn culprits(monitoring: &Monitoring) -> Vec<String> {
    let words = |notification: &Value| {
        let labels =
            ["alertname", "host", "rail", "kind"].map(|name| &notification["commonLabels"][name]);
        let words = labels.into_iter().chain([&notification["commonAnnotations"]["victims"]]);
        Vec::from_iter(words.filter_map(Value::as_str)).join(" ")
    };
    let mut all = Vec::from_iter(monitoring.notifications().iter().map(words));
    all.sort();
    all
}

#[test]
fn the_alert_rules_pass_their_promtool_tests() {
    let mut promtool = tools::unpacked(&tools::monitoring().unwrap(), "promtool");
    let tests = ["alerts.test.yml", "fleet.test.yml"];
    host::run(promtool.args(["test", "rules"]).args(tests).current_dir(packaging("prometheus")))
        .unwrap();
}

#[test]
fn a_dead_guest_is_one_notification() {
    let (client, server) = Lab::pair();
    let monitoring = Monitoring::start(&client.lab.share(), &["client", "server"], "2s").unwrap();
    server.start_nfs();
    let _agents = [&client, &server]
        .map(|guest| (guest.watch("--metrics"), guest.relay_metrics("127.0.0.1")));
    client.mount_nfs();
    let _writer = client.keep_writing_inline("/mnt/data");
    wait_until("both hosts' addresses", || {
        (monitoring.query("group by (host) (rdma:address)").len() == 2).then_some(())
    });
    server.kill();
    let _ = fs::remove_file(client.lab.share().join("server"));
    drop(_agents);

    // By then the client's own alert would have been sent.
    wait_until("the mount's alert to be old", || {
        monitoring.query("time() - ALERTS_FOR_STATE{alertname='RdmaMountHung'} > 50").pop()
    });
    wait_until("a notification", || monitoring.notifications().pop());
    assert_eq!(culprits(&monitoring), ["RdmaCulprit server host-down 1"]);
}

#[test]
fn a_thousand_hosts_give_one_notification_for_each_fault() {
    let mut fleet = SimulatedFleet::start(1000).unwrap();
    let monitoring = fleet.monitor().unwrap();
    // A tenth of the agents is away at a time.
    (0..10).for_each(|digit| fleet.step_in_real_time(&format!("restart={digit}")).unwrap());
    fleet.step_in_real_time("").unwrap();
    assert_eq!(
        monitoring.query("max_over_time(ALERTS{alertstate='firing'}[10m])"),
        [Value::Null; 0]
    );
    assert_eq!(monitoring.query("max_over_time(rdma:culprit[10m])"), [Value::Null; 0]);

    fleet.step_in_real_time(&SimulatedFleet::FAULTS.join(" ")).unwrap();
    // The victims' slowest alerts fire after a minute, and would be sent half a minute later.
    wait_until("the victims' own alerts to be old", || {
        fleet.step_in_real_time("").unwrap();
        monitoring.query("time() - min(ALERTS_FOR_STATE{alertname='RdmaSharedCause'}) > 95").pop()
    });
    monitoring.rule_groups();
    let expected = [
        "RdmaCulprit node13 host-down 2",
        "RdmaCulprit node23 cut-off 3",
        "RdmaCulprit node33 mlx5_5/1 port-fault 3",
        "RdmaCulprit server0 mlx5_0/1 fails-all 332",
        "RdmaCulprit server1 mlx5_0/1 fails-some 1",
        "RdmaCulprit server2 host-down 331",
    ];
    assert_eq!(culprits(&monitoring), expected, "{:#?}", monitoring.query("rdma:culprit"));
}

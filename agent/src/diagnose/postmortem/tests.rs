//! Snapshots that the lab's kernels cannot make. They are written here, not recorded.

use serde_json::{Value, json};

use std::net::SocketAddr;

use super::*;
use crate::model::probe::{Stage, Step};
use crate::model::recording::{Layer, Mounted, StuckTask};
use crate::model::{Cause, Confidence, MountInfo, Origin, Owner, Severity, Time};

fn seen(kind: &str, mut fields: Value) -> Observation {
    (fields["type"], fields["time"]) = (kind.into(), "2026-03-01T03:00:00Z".into());
    serde_json::from_value(fields).unwrap()
}

fn mount(path: &str, fs_type: &str, transport: Option<Transport>) -> Mounted {
    Mounted {
        path: path.into(),
        info: MountInfo { fs_type: fs_type.into(), export: "server:/export".into(), transport },
        server: Some(SocketAddr::from(([192, 0, 2, 2], 20049)).into()),
        seen_by: None,
        transports: 1,
        connects: 1,
        timeouts: 0,
        idle: None,
        daemons: Vec::new(),
        waiting: None,
    }
}

const RTS: u32 = 3;
const ERR: u32 = 6;

/// A host with an active port, and a connection of `module` whose QP is in `state`.
fn snapshot(mounts: Vec<Mounted>, module: &str, state: u32, management: u32) -> Snapshot {
    let on_port = |mut fields: Value, qp: u32| {
        (fields["device"], fields["qp"]) =
            (json!({"name": "mlx5_0", "port": 1}), json!({"num": qp}));
        fields
    };
    let id = json!({"state": {"code": 5}, "peer": {"addr": "192.0.2.2", "port": 20049}, "owner": {"module": module}});
    let observations = vec![
        seen("agent.start", json!({"version": "", "kernel": "", "stall_after_ms": 2500})),
        seen(
            "device.state",
            json!({"name": "mlx5_0", "ports": [{"port": 1, "state": {"code": 4}}]}),
        ),
        seen("device.census", json!({})),
        seen("cm.listed", on_port(id, 17)),
        seen(
            "qp.listed",
            on_port(json!({"qp_type": {"code": 1}, "state": {"code": management}}), 1),
        ),
        seen("qp.listed", on_port(json!({"qp_type": {"code": 2}, "state": {"code": state}}), 17)),
    ];
    Snapshot { observations, mounts, ..Snapshot::default() }
}

fn nfs(state: u32, management: u32, oldest_ms: u64) -> Snapshot {
    let mounts = vec![
        mount("/data", "nfs4", Some(Transport::Rdma)),
        mount("/data/tcp", "nfs", Some(Transport::Tcp)),
    ];
    let mut snapshot = snapshot(mounts, "rpcrdma", state, management);
    let queue = json!({
        "waiting": 1, "oldest_ms": oldest_ms, "connected": state == RTS, "connects": 1,
        "mounts": ["/data"], "peer": {"addr": "192.0.2.2", "port": 20049},
    });
    snapshot.observations.push(seen("nfs.queue", queue));
    snapshot
}

fn conclude(snapshot: &Snapshot) -> Postmortem {
    PostmortemDiagnosis::open(snapshot, None).unwrap().conclude(&[], &IncidentHistory::default())
}

fn causes(snapshot: &Snapshot) -> Vec<Cause> {
    conclude(snapshot).findings.iter().map(|finding| finding.verdict.cause).collect()
}

#[test]
fn qp_1_explains_a_connection_that_is_down_and_not_one_that_is_up() {
    assert_eq!(causes(&nfs(ERR, ERR, 2800)), [Cause::ManagementQpError]);
    assert_eq!(causes(&nfs(ERR, RTS, 2800)), [Cause::PeerUnreachable]);
    assert_eq!(causes(&nfs(RTS, ERR, 2800))[0], Cause::ServerNotResponding);
    assert_eq!(causes(&nfs(RTS, RTS, 700)), []);
}

#[test]
fn lustre_and_beegfs_are_followed_through_their_modules() {
    for (fs_type, module) in [("lustre", "ko2iblnd"), ("beegfs", "beegfs")] {
        for (state, cause) in [(RTS, Cause::ServerNotResponding), (ERR, Cause::PeerUnreachable)] {
            let mut snapshot = snapshot(vec![mount("/scratch", fs_type, None)], module, state, RTS);
            assert!(
                conclude(&snapshot)
                    .findings
                    .iter()
                    .all(|finding| finding.subject.mounts.is_empty())
            );
            let stack = format!("[<0>] wait+0x1/0x2 [{fs_type}]\n");
            snapshot.sleepers.push(StuckTask {
                owner: Owner::of_process(7, "ls"),
                waits_in: "wait".into(),
                stack,
            });
            let finding = conclude(&snapshot).findings.remove(0);
            assert_eq!((finding.verdict.cause, finding.subject.module()), (cause, Some(module)));
            assert_eq!(finding.subject.mounts, ["/scratch"]);
        }
    }
}

#[test]
fn nfsd_is_blamed_only_if_its_threads_wait_for_more_than_clients() {
    for (waits_in, cause) in [
        ("folio_wait_bit", Cause::ServerNotResponding),
        ("svc_rdma_process_read_list", Cause::PeerUnreachable),
    ] {
        let mut snapshot = snapshot(Vec::new(), "rpcrdma", RTS, RTS);
        snapshot.nfsd =
            Some(crate::model::recording::Nfsd { threads: 1, calls: 9, bad_calls: 0, starved: 0 });
        let owner = Owner::of_process(7, "nfsd");
        snapshot.sleepers.push(StuckTask {
            owner,
            waits_in: waits_in.into(),
            stack: String::new(),
        });
        assert_eq!(causes(&snapshot), [cause]);
    }
}

#[test]
fn requests_that_cannot_be_read_are_not_called_healthy() {
    let mut snapshot = nfs(RTS, RTS, 0);
    assert!(!conclude(&snapshot).is_unsure);
    snapshot.observations.pop();
    assert!(conclude(&snapshot).is_unsure);
}

#[test]
fn a_mount_that_has_not_waited_long_is_not_called_healthy_on_a_dead_port() {
    let mut snapshot = nfs(ERR, RTS, 700);
    assert!(conclude(&snapshot).is_unsure);
    snapshot.observations[1] = seen(
        "device.state",
        json!({"name": "mlx5_0", "ports": [{"port": 1, "state": {"code": 1}}]}),
    );
    let finding = conclude(&snapshot).findings.remove(0);
    assert_eq!((finding.verdict.cause, finding.severity), (Cause::PortDown, Severity::Error));
    assert_eq!(finding.subject.mounts, ["/data"]);
}

#[test]
fn a_path_belongs_to_the_deepest_mount_above_it() {
    let snapshot = nfs(RTS, RTS, 0);
    let refusal =
        |path| PostmortemDiagnosis::open(&snapshot, Some(Target(path))).err().unwrap_or_default();
    assert_eq!(refusal("/data/file"), "");
    assert_eq!(refusal("/data/tcp/file"), "/data/tcp is nfs over tcp, and does not use RDMA");
    assert!(refusal("/database").contains("is no RDMA mount"));
}

fn health(postmortem: &Postmortem, layer: Layer) -> Health {
    postmortem.chains[0].links.iter().find(|link| link.layer == layer).unwrap().health
}

#[test]
fn a_transport_that_has_reconnected_is_not_ok() {
    let mut snapshot = nfs(RTS, RTS, 0);
    assert_eq!(health(&conclude(&snapshot), Layer::Transport), Health::Ok);
    snapshot.mounts[0].connects = 9;
    assert_eq!(health(&conclude(&snapshot), Layer::Transport), Health::Note);
}

#[test]
fn a_small_probe_that_passes_leaves_loss_and_large_packets_open() {
    let mut snapshot = nfs(RTS, RTS, 2800);
    snapshot.mounts[0].connects = 9;
    let diagnosis = PostmortemDiagnosis::open(&snapshot, None).unwrap();
    let passed = |step| Stage::new(step, None, None).ended(Ok(String::new()));
    let stages = [Step::Reject, Step::Service, Step::NfsNull].map(passed).into();
    let probes = [(diagnosis.plans().remove(0), Report { stages, ..Report::default() })];
    let verdict =
        diagnosis.conclude(&probes, &IncidentHistory::default()).findings.remove(0).verdict;
    assert_eq!(verdict.confidence, Confidence::Possible);
    assert_eq!(verdict.alternatives, [Cause::PacketLoss, Cause::MtuMismatch]);
}

#[test]
fn a_lost_controller_is_explained_by_its_last_attempt_to_connect() {
    let rejected = "nvme nvme0: Connect rejected: status 8 (invalid service ID).";
    let timed_out = "nvme nvme0: rdma connection establishment failed (-110)";
    for (lines, cause) in [
        ([timed_out, rejected], Cause::NoListener),
        ([rejected, timed_out], Cause::PeerUnreachable),
    ] {
        let mut snapshot = snapshot(Vec::new(), "nvme_rdma", ERR, RTS);
        let controller = json!({
            "controller_state": "connecting", "subsystem": "disk",
            "owner": {"module": "nvme_rdma", "controller": "nvme0"},
            "peer": {"addr": "192.0.2.2", "port": 20049},
        });
        snapshot.observations.push(seen("nvme.controller", controller));
        snapshot.log = lines.map(|text| seen("kernel.log", json!({"text": text}))).into();
        assert_eq!(causes(&snapshot), [cause]);
    }
}

/// A history of lines, each with the second at which it was written.
fn history(lines: &[(u32, &str, Value)]) -> IncidentHistory {
    let origin = Arc::new(Origin { run: "run".into(), host: "client".into() });
    let mut history = IncidentHistory::default();
    for (second, kind, fields) in lines {
        let mut entry = wording::describe(seen(kind, fields.clone()));
        entry.at.time = Time::from_micros(entry.at.time.micros() + i64::from(*second) * 1_000_000);
        entry.incident = fields["incident"].as_str().map(str::to_owned);
        entry.severity =
            serde_json::from_value(fields["severity"].clone()).unwrap_or(Severity::Info);
        history.note(&origin, &entry);
    }
    history
}

fn incident(id: &str, cause: &str, severity: &str) -> Value {
    json!({
        "incident": id, "severity": severity, "cause": cause, "confidence": "likely",
        "alternatives": [], "evidence": [], "next_steps": ["Mend it."], "mounts": ["/data"],
        "duration_ms": 20_000, "resolution": "recovered",
    })
}

#[test]
fn the_running_agent_knows_better_than_the_snapshot() {
    let past = history(&[(0, "incident.opened", incident("a", "packet-loss", "warning"))]);
    let snapshot = nfs(RTS, RTS, 2800);
    let findings =
        PostmortemDiagnosis::open(&snapshot, None).unwrap().conclude(&[], &past).findings;
    let verdicts: Vec<_> = findings.iter().map(|it| (it.verdict.cause, it.severity)).collect();
    assert_eq!(verdicts, [(Cause::PacketLoss, Severity::Critical)]);
}

#[test]
fn the_past_is_told_in_order_with_what_a_probe_found_and_no_needless_advice() {
    let past = history(&[
        (0, "incident.opened", incident("a", "peer-unreachable", "error")),
        (5, "probe.result", json!({"asked_for": "a", "text": "Only IP answers."})),
        (30, "incident.resolved", incident("a", "peer-unreachable", "info")),
        (40, "incident.opened", incident("b", "port-down", "critical")),
    ]);
    let [healed, open] = &recall(&past, None).findings[..] else { panic!("not two findings") };
    let start =
        "On client, it began at 2026-03-01T03:00:00Z and affected /data; after 20 s it recovered.";
    assert!(healed.message.starts_with(start), "{}", healed.message);
    assert_eq!(healed.verdict.evidence[0].message, "Probe: Only IP answers.");
    assert!(healed.verdict.next_steps.is_empty());
    assert_eq!(open.verdict.next_steps, ["Mend it."]);
}

#[test]
fn a_mount_that_the_recordings_do_not_know_is_not_called_healthy() {
    let past = history(&[(0, "agent.tick", json!({}))]);
    let known = [Subject { mounts: vec!["/data".into()], ..Subject::default() }];
    assert_eq!(check_target(&past, &known, Target("/data/file")), Ok(()));
    let error = check_target(&past, &known, Target("/typo")).unwrap_err();
    assert!(error.starts_with("No such mount") && error.ends_with("have /data"), "{error}");
}

#[test]
fn a_hung_mount_is_named_though_the_tasks_were_not_read_in_time() {
    let mut snapshot = nfs(RTS, RTS, 2800);
    let late = json!({"hooks": [{"name": "tasks", "coverage": "failed"}]});
    snapshot.observations.push(seen("agent.coverage", late));
    assert_eq!(causes(&snapshot), [Cause::ServerNotResponding]);
    assert_eq!(health(&conclude(&snapshot), Layer::Tasks), Health::Unknown);
}

//! The agreement test. Each row of the knowledge goes in by every way that it can: as a live event, a log line, `doctor`'s
//! listing, a post-mortem's snapshot and a probe's result. The cause and the severity must agree.

use std::fmt::Debug;

use serde_json::{Value, json};

use super::logs::LogDiagnosis;
use super::postmortem::PostmortemDiagnosis;
use super::{Diagnosis, doctor, probe};
use crate::knowledge::counters::CORE_COUNTERS;
use crate::knowledge::drivers::DRIVERS;
use crate::knowledge::{device_events, kernel_log};
use crate::model::probe::{Failure, Report, Stage, Step};
use crate::model::recording::{IncidentHistory, Snapshot};
use crate::model::setup::{PortDetail, Setup};
use crate::model::*;

type Answer = Option<(Cause, Severity)>;

fn first(findings: &[Finding]) -> Answer {
    let fault = findings.iter().find(|it| it.severity > Severity::Info)?;
    Some((fault.verdict.cause, fault.severity))
}

fn observation(second: u64, mut line: Value) -> Observation {
    (line["time"], line["mono_us"]) = (json!("2026-01-01T00:00:00Z"), json!(second * 1_000_000));
    serde_json::from_value(line).unwrap()
}

/// A host with one port.
#[derive(Clone, Copy)]
struct Host {
    driver: &'static str,
    link_layer: &'static str,
}

const INFINIBAND: Host = Host { driver: "mlx5", link_layer: "InfiniBand" };
const ROCE: Host = Host { driver: "mlx5", link_layer: "Ethernet" };

impl Host {
    fn device(self) -> Device {
        let stems = crate::knowledge::drivers::named(self.driver).unwrap().device_names;
        Device {
            driver: Some(self.driver.into()),
            ..Device::new(&format!("{}0", stems[0]), Some(1))
        }
    }

    fn port(self, state: PortState) -> Value {
        let name = self.device().name;
        let gids = [json!({"index": 3, "gid": "::ffff:192.0.2.1", "gid_type": "RoCE v2"})];
        let port = json!({"port": 1, "state": state, "link_layer": self.link_layer, "gids": gids});
        json!({"type": "device.state", "device": {"name": name}, "name": name, "driver": self.driver, "ports": [port]})
    }

    /// A program's event on the port.
    fn of_program(self, mut line: Value) -> Value {
        (line["device"], line["owner"]) = (json!(self.device()), json!({"pid": 7, "comm": "app"}));
        (line["qp"], line["peer"]) =
            (json!({"num": 100}), json!({"addr": "192.0.2.2", "port": 7000}));
        line
    }

    fn watch(self, lines: &[Value]) -> Answer {
        let mut diagnosis = Diagnosis::new("run");
        diagnosis.observe(observation(0, self.port(PortState::ACTIVE)));
        let ticks = std::iter::repeat_n(json!({"type": "agent.tick"}), 15);
        for (second, line) in (20..).zip(lines.iter().cloned().chain(ticks)) {
            diagnosis.observe(observation(second, line));
        }
        first(&diagnosis.findings())
    }

    fn listing(self, lines: &[Value]) -> Vec<Observation> {
        let start =
            json!({"type": "agent.start", "version": "", "kernel": "", "stall_after_ms": 2500});
        let port = lines
            .iter()
            .all(|it| it["type"] != "device.state")
            .then(|| self.port(PortState::ACTIVE));
        let all = [start]
            .into_iter()
            .chain(port)
            .chain([json!({"type": "device.census"})])
            .chain(lines.iter().cloned());
        all.map(|line| observation(100, line)).collect()
    }

    fn doctor(self, lines: &[Value], risen: &[Counter]) -> Answer {
        let (totals, risen) = (risen.to_vec(), Some(risen.to_vec()));
        let port = PortDetail {
            device: self.device().name.into(),
            port: 1,
            totals,
            risen,
            ..PortDetail::default()
        };
        let listing = self.listing(lines).into_iter().collect();
        first(
            &doctor::examine(&Setup { live: true, listing, ports: vec![port], ..Setup::default() })
                .findings,
        )
    }

    fn postmortem(self, lines: &[Value]) -> Answer {
        let snapshot = Snapshot { observations: self.listing(lines), ..Snapshot::default() };
        let diagnosis = PostmortemDiagnosis::open(&snapshot, None).unwrap();
        first(&diagnosis.conclude(&[], &IncidentHistory::default()).findings)
    }

    fn probe(self, step: Step, failure: Failure) -> Answer {
        let peer = Some(std::net::IpAddr::from([192, 0, 2, 2]).into());
        let transport = if self.link_layer == "Ethernet" { "RoCE" } else { self.link_layer };
        let stage = Stage::new(step, peer, Some(self.device())).ended(Err(failure));
        let stages = vec![Stage { transport: Some(transport.into()), ..stage }];
        first(&probe::findings(&Report { peer, stages, ..Report::default() }))
    }
}

fn explain(log: &str) -> Answer {
    let mut diagnosis = LogDiagnosis::default();
    crate::source::logs::read(log.as_bytes(), |message| diagnosis.observe(&message)).unwrap();
    first(&diagnosis.finish().findings)
}

/// The rows on which the answers differ, or that have none.
#[derive(Default)]
struct Disagreements(Vec<String>);

impl Disagreements {
    fn compare(&mut self, row: impl Debug, answers: &[Answer]) {
        if answers.iter().any(|answer| answer.is_none() || *answer != answers[0]) {
            self.0.push(format!("{row:?}: {answers:?}"));
        }
    }

    fn assert_none(self) {
        assert!(self.0.is_empty(), "{}", self.0.join("\n"));
    }
}

#[test]
fn completion_statuses_on_every_driver() {
    let mut found = Disagreements::default();
    for driver in DRIVERS.iter().filter(|driver| !driver.device_names.is_empty()) {
        let host = Host { driver: driver.name, ..ROCE };
        for &status in &WcStatus::KNOWN[1..] {
            let answers = [
                host.watch(&[
                    host.of_program(json!({"type": "completion.error", "status": status}))
                ]),
                explain(&format!("app: {}: wc.status = {}\n", host.device().name, status.0)),
                host.probe(Step::CmSend, Failure::Completion { status, vendor_err: 0 }),
            ];
            found.compare((driver.name, status.name()), &answers);
        }
    }
    found.assert_none();
}

#[test]
fn reject_reasons() {
    let mut found = Disagreements::default();
    for &reason in RejectReason::KNOWN {
        let event =
            json!({"type": "cm.event", "event": CmEvent::REJECTED, "reject_reason": reason});
        let answers = [
            ROCE.watch(&[ROCE.of_program(event)]),
            explain(&format!("nvme nvme1: Connect rejected: status {}\n", reason.0)),
            ROCE.probe(
                Step::Service,
                Failure::Cm(CmNotice::new(CmEvent::REJECTED, reason.0 as i32, None)),
            ),
        ];
        found.compare(reason.name(), &answers);
    }
    found.assert_none();
}

#[test]
fn failed_connections() {
    let mut found = Disagreements::default();
    for event in
        [CmEvent::ADDR_ERROR, CmEvent::ROUTE_ERROR, CmEvent::CONNECT_ERROR, CmEvent::UNREACHABLE]
    {
        for errno in [Errno::EINVAL, Errno::ENODEV, Errno::ENETUNREACH, Errno::ETIMEDOUT] {
            let notice = CmNotice::new(event, -(errno.0 as i32), None);
            let mut answers = vec![
                INFINIBAND.watch(&[INFINIBAND
                    .of_program(json!({"type": "cm.event", "event": event, "errno": errno}))]),
                explain(&format!("cma event RDMA_CM_EVENT_{event}, error -{}\n", errno.0)),
            ];
            // After a timeout the probe asks over IP too, and goes by that.
            if errno != Errno::ETIMEDOUT {
                answers.push(INFINIBAND.probe(Step::Service, Failure::Cm(notice)));
            }
            found.compare((event.name(), errno.name()), &answers);
        }
    }
    found.assert_none();
}

#[test]
fn asynchronous_events() {
    let mut found = Disagreements::default();
    for &event in AsyncEvent::KNOWN.iter().filter(|&&event| device_events::meaning(event).is_some())
    {
        let line = json!({"type": "async.event", "event": event, "device": ROCE.device()});
        let is_of_a_qp = !matches!(event, AsyncEvent::PORT_ERR | AsyncEvent::DEVICE_FATAL);
        let answers = [
            ROCE.watch(&[if is_of_a_qp { ROCE.of_program(line) } else { line }]),
            explain(&format!("app: async event IBV_EVENT_{event}\n")),
        ];
        found.compare(event.name(), &answers);
    }
    found.assert_none();
}

#[test]
fn failed_calls() {
    use Errno as E;
    let mut found = Disagreements::default();
    let errnos = [
        E::EPERM,
        E::EIO,
        E::EAGAIN,
        E::ENOMEM,
        E::EFAULT,
        E::ENODEV,
        E::EINVAL,
        E::EMFILE,
        E::ENODATA,
        E::ENETUNREACH,
        E::ETIMEDOUT,
    ];
    for errno in errnos {
        let failed = |call| json!({"type": "verbs.failure", "call": call, "errno": errno});
        let refused = json!({"type": "qp.state", "new_state": QpState::RTR, "errno": errno, "gid_index": 3, "asked_by": {}});
        for (function, step, event) in [
            ("ibv_reg_mr", Step::Memory, failed("register_memory")),
            ("ibv_create_qp", Step::VerbsConnect, failed("create_qp")),
            ("ibv_modify_qp to RTR", Step::VerbsConnect, refused),
        ] {
            let mut answers = vec![
                ROCE.watch(&[ROCE.of_program(event)]),
                explain(&format!("app: {function} failed: {}\n", errno.meaning())),
            ];
            let failure = Failure::Call { call: function.into(), errno, limit_bytes: None };
            // When the peer does not answer, the probe asks over IP too, and goes by that.
            if !failure.is_silence() {
                answers.push(ROCE.probe(step, failure));
            }
            found.compare((function, errno.name()), &answers);
        }
    }
    found.assert_none();
}

#[test]
fn port_states_on_both_link_layers() {
    let mut found = Disagreements::default();
    for host in [INFINIBAND, ROCE] {
        for (state, word) in [
            (PortState::DOWN, "Down"),
            (PortState::INIT, "Initializing"),
            (PortState::ARMED, "Armed"),
        ] {
            let answers = [
                host.watch(&[host.port(state)]),
                explain(&format!(
                    "CA 'mlx5_0'\n\tPort 1:\n\t\tState: {word}\n\t\tLink layer: {}\n",
                    host.link_layer
                )),
                host.doctor(&[host.port(state)], &[]),
                host.probe(Step::Port, Failure::Port { state }),
            ];
            found.compare((host.link_layer, word), &answers);
        }
    }
    found.assert_none();
}

#[test]
fn lines_of_the_kernels_log() {
    let mut found = Disagreements::default();
    for (phrase, _) in kernel_log::phrases() {
        let text = phrase.replace('…', " 1 ") + " 1";
        let line = [json!({"type": "kernel.log", "text": text})];
        let answers =
            [ROCE.watch(&line), explain(&text), ROCE.doctor(&line, &[]), ROCE.postmortem(&line)];
        found.compare(phrase, &answers);
    }
    found.assert_none();
}

#[test]
fn rising_counters_of_every_driver() {
    let mut found = Disagreements::default();
    let of_core = CORE_COUNTERS.iter().map(|counter| ("mlx5", counter.name(), counter.meaning));
    let of_drivers =
        DRIVERS.iter().flat_map(|it| it.counters.iter().map(|&(name, kind)| (it.name, name, kind)));
    for (driver, name, _) in of_core.chain(of_drivers).filter(|(.., kind)| kind.meaning().is_some())
    {
        let host = Host { driver, ..INFINIBAND };
        let risen = [Counter { name: name.into(), delta: 1, saturated: false }];
        let reading = json!({"type": "port.counters", "device": host.device(), "counters": risen, "interval_ms": 1000});
        found.compare((driver, name), &[host.watch(&vec![reading; 3]), host.doctor(&[], &risen)]);
    }
    found.assert_none();
}

#[test]
fn lost_nvme_controllers() {
    let mut found = Disagreements::default();
    for state in ["connecting", "resetting", "dead"] {
        let line = [
            json!({"type": "nvme.controller", "controller_state": state, "subsystem": "n", "mounts": ["/d"],
            "owner": {"module": "nvme_rdma", "controller": "nvme0"}, "peer": {"addr": "192.0.2.2", "port": 4420}}),
        ];
        found.compare(state, &[ROCE.watch(&line), ROCE.doctor(&line, &[]), ROCE.postmortem(&line)]);
    }
    found.assert_none();
}

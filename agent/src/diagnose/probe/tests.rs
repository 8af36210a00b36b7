use super::*;
use crate::model::probe::{End, Ends, Failure, GID_V1, INFINIBAND, IWARP, Lacking, ROCE, Stage};
use crate::model::{CmEvent, CmNotice, Counter, Device, Errno, Peer, PortState, WcStatus};
use Step::*;

const LOST: Failure = Failure::Completion { status: WcStatus::RETRY_EXC_ERR, vendor_err: 0x81 };

fn peer() -> Peer {
    std::net::IpAddr::from([192, 0, 2, 2]).into()
}

fn report(passed: &[Step], failed: &[(Step, Failure)]) -> Report {
    let results = passed.iter().map(|step| (*step, Ok("fine".to_owned())));
    let results = results.chain(failed.iter().map(|(step, failure)| (*step, Err(failure.clone()))));
    let device = Device { driver: Some("mlx5".into()), ..Device::new("mlx5_0", Some(1)) };
    let stage = |(step, result)| Stage::new(step, Some(peer()), Some(device.clone())).ended(result);
    let mut stages: Vec<Stage> = results.map(stage).collect();
    stages.sort_by_key(|stage| stage.name);
    Report { peer: Some(peer()), stages, ..Report::default() }
}

fn with_peer(report: Report, there: End) -> Report {
    let (here, mismatches) = (End::sample(), End::sample().mismatches(&there));
    Report { ends: Some(Ends { peer: peer(), here, there, mismatches }), ..report }
}

fn verdicts(report: &Report) -> Vec<String> {
    findings(report).iter().map(|it| format!("{} {}", it.severity, it.verdict.cause)).collect()
}

fn cm(event: CmEvent, status: i32) -> Failure {
    Failure::Cm(CmNotice::new(event, status, None))
}

fn call(call: &str, errno: Errno) -> Failure {
    Failure::Call { call: call.into(), errno, limit_bytes: None }
}

#[test]
fn silence_is_read_by_what_else_answers() {
    let silent = |step| (step, Failure::Silence);
    for (passed, failed, cause) in [
        (&[][..], &[silent(Ip), silent(Reject)][..], "peer-unreachable"),
        (&[], &[silent(Ip), (Address, cm(CmEvent::ADDR_ERROR, -110))], "peer-unreachable"),
        (&[Ip, OwnReject], &[silent(Reject)], "path-blocked"),
        (&[Handshake], &[silent(Ip), silent(Reject), (VerbsSend, LOST)], "path-blocked"),
        (&[Ip], &[silent(Reject), silent(OwnReject)], "management-qp-error"),
        (&[Ip, OwnReject, VerbsSend], &[silent(Reject)], "management-qp-error"),
        (&[Ip, VerbsSend, VerbsRead], &[silent(Reject), silent(OwnReject)], "management-qp-error"),
        (&[Ip, RoutedReject], &[silent(Reject)], "wrong-device"),
        (&[], &[silent(Ip), silent(Reject), silent(RoutedReject)], "peer-unreachable"),
        (&[Ip], &[(Route, cm(CmEvent::ROUTE_ERROR, -110))], "route-unresolved"),
        (&[Ip, Reject], &[silent(Service)], "server-not-responding"),
        (&[Ip, Reject, Service], &[silent(NfsNull)], "server-not-responding"),
        (&[Ip, Reject, CmRead, Recheck], &[(VerbsSend, LOST)], "path-blocked"),
        (&[Ip, Reject], &[(Sweep, LOST), silent(Recheck)], "peer-unreachable"),
        (&[Ip], &[(Sweep, LOST), (Recheck, call("connect", Errno::ECONNREFUSED))], "peer-closed"),
    ] {
        assert_eq!(verdicts(&report(passed, failed)), [format!("error {cause}")], "{failed:?}");
    }
}

#[test]
fn a_mismatch_explains_the_silence_that_follows() {
    let silent = report(&[Ip, Handshake], &[(Reject, Failure::Silence)]);
    let infiniband =
        End { link_layer: INFINIBAND.into(), gid_type: GID_V1.into(), ..End::sample() };
    for (there, verdict) in [
        (infiniband, "error wrong-device"),
        (End { gid_type: GID_V1.into(), ..End::sample() }, "error gid-mismatch"),
        (End { pkey: Some(0x8001), ..End::sample() }, "error pkey-mismatch"),
    ] {
        assert_eq!(verdicts(&with_peer(silent.clone(), there)), [verdict]);
    }
}

#[test]
fn differing_mtus_warn_until_packets_vanish_and_firmware_never_does() {
    let healthy = report(&[Ip, Reject, CmRead], &[]);
    let (small, older) =
        (End { mtu: 1024, ..End::sample() }, End { firmware: Some("1".into()), ..End::sample() });
    assert!(verdicts(&with_peer(healthy.clone(), older)).is_empty());
    assert_eq!(verdicts(&with_peer(healthy, small.clone())), ["warning mtu-mismatch"]);
    let vanish = Failure::TooLarge { passes_bytes: 1440, fails_bytes: 1444, inbound: false };
    let lossy = with_peer(report(&[Ip, Reject], &[(Sweep, vanish)]), small);
    assert_eq!(verdicts(&lossy), ["error mtu-mismatch"]);
    assert_eq!(findings(&lossy)[0].verdict.evidence.len(), 2);
}

#[test]
fn losing_only_bursts_is_no_matter_of_mtu() {
    let vanish = Failure::TooLarge { passes_bytes: 16384, fails_bytes: 17408, inbound: true };
    assert_eq!(verdicts(&report(&[Ip, Reject], &[(Sweep, vanish)])), ["warning congestion"]);
}

#[test]
fn an_unused_port_beside_a_working_one_is_a_warning() {
    let down = report(&[], &[(Port, Failure::Port { state: PortState::DOWN })]);
    assert_eq!(all_findings(std::slice::from_ref(&down))[0].severity, Severity::Error);
    assert_eq!(all_findings(&[down, report(&[LoopbackRead], &[])])[0].severity, Severity::Warning);
}

#[test]
fn only_the_path_confirms_an_incident() {
    let found = |passed: &[Step], failed: &[(Step, Failure)]| {
        confirmation("id".into(), &report(passed, failed)).found
    };
    assert_eq!(found(&[Ip, Reject], &[]), Some(Cause::Harmless));
    assert_eq!(found(&[Ip], &[(Reject, Failure::Silence)]), Some(Cause::PathBlocked));
    let unlisted = Failure::Unlisted { names: vec!["mlx5_0".into()], lacking: Lacking::Provider };
    assert_eq!(found(&[Ip], &[(Provider, unlisted)]), None);
    assert_eq!(found(&[Ip], &[(Reject, Failure::Overdue)]), None);
}

#[test]
fn having_tested_nothing_is_not_health() {
    assert!(!is_conclusive(&report(&[Provider, Open, Port, Memory], &[])));
    assert!(is_conclusive(&report(&[Reject], &[])));
    assert!(!is_conclusive(&Report { unfinished: Some("late".into()), ..report(&[Reject], &[]) }));
}

#[test]
fn retries_behind_stages_that_pass_are_a_warning() {
    let with = |name: &str, delta| Report {
        counters: vec![Counter { name: name.into(), delta, saturated: false }],
        ..report(&[Ip, Reject, CmRead, Sweep, Latency], &[])
    };
    let lossy = with("local_ack_timeout_err", 41);
    assert_eq!(verdicts(&lossy), ["warning packet-loss"]);
    assert!(findings(&lossy)[0].message.contains("41 retries"));
    assert!(verdicts(&with("local_ack_timeout_err", 1)).is_empty());
    assert!(verdicts(&with("rx_write_requests", 41)).is_empty());
}

fn over(transport: &str, mut report: Report) -> Report {
    report.stages.iter_mut().for_each(|stage| stage.transport = Some(transport.into()));
    report
}

#[test]
fn a_tcp_reset_on_iwarp_proves_nothing() {
    let reset = over(IWARP, report(&[Ip, Reject], &[]));
    assert!(!is_conclusive(&reset) && summary(&reset).unwrap().contains("iWARP"));
    assert_eq!(confirmation("id".into(), &reset).found, None);
    assert!(is_conclusive(&over(IWARP, report(&[Ip, Reject, Service], &[]))));
}

#[test]
fn failures_mean_what_they_do_to_the_other_commands() {
    let init = report(&[], &[(Port, Failure::Port { state: PortState::INIT })]);
    assert_eq!(verdicts(&over(ROCE, init.clone())), ["error port-down"]);
    assert_eq!(verdicts(&over(INFINIBAND, init)), ["error no-subnet-manager"]);
    for (function, errno, cause) in [
        ("ibv_modify_qp to RTR", Errno::ENETUNREACH, Cause::GidMismatch),
        ("ibv_create_qp", Errno::EINVAL, Cause::InvalidRequest),
        ("ibv_reg_mr", Errno::EFAULT, Cause::GpuMemoryRegistration),
    ] {
        let failed = report(&[], &[(LoopbackConnect, call(function, errno))]);
        assert_eq!(findings(&failed)[0].verdict.cause, cause, "{function}");
    }
}

#[test]
fn a_recorded_probe_gets_its_verdict_from_its_stages() {
    let blocked = report(&[Ip], &[(Reject, Failure::Silence)]);
    let mut result = Confirmation::of("id".into(), blocked);
    complete(&mut result);
    assert_eq!(result.found, Some(Cause::PathBlocked));
    assert_eq!(result.text, "The host answers IP, and RDMA gets no answer.");
}

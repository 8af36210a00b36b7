//! `doctor`'s view of the diagnosis: a list of checks, each with its rules and what it saw.

pub(crate) mod node;

use super::Diagnosis;
use super::rules::setup::{self as rules, Rule};
use super::signal::{Scope, Signal};
use super::state::HostState;
use super::wording::setup::checks::{self as seen, Summary};
pub use crate::compat::doctor::*;
use crate::knowledge::consumers::NVME;
use crate::model::setup::{Check, CheckStatus, Setup};
use crate::model::{Finding, Severity};

pub struct Report {
    pub checks: Vec<Check>,
    /// The root cause first.
    pub findings: Vec<Finding>,
    /// Everything that could show a fault, and should have been readable, was read.
    pub is_complete: bool,
}

type Summarize = fn(&HostState) -> Summary;

/// From the bottom of the stack up, so that of two equally severe findings the cause comes first.
const CHECKS: &[(&str, &[Rule], Summarize)] = &[
    ("devices", &[rules::logged::faults, rules::devices::presence], seen::devices),
    ("stack", &[], seen::stack),
    ("modules", &[rules::modules::loadable], seen::modules),
    ("ports", &[rules::ports::states, rules::ports::count], seen::ports),
    ("QP 1", &[], seen::management_qps),
    ("rate", &[rules::ports::rates], seen::rates),
    ("PCIe", &[rules::devices::pcie], seen::pcie),
    ("GPU Direct", &[rules::devices::gpu_direct], seen::gpu_direct),
    ("addresses", &[rules::paths::addresses, rules::paths::shared_subnets], seen::addresses),
    ("MTU", &[rules::paths::mtu], seen::mtu),
    ("flow control", &[rules::flow_control::roce], seen::flow_control),
    ("counters", &[rules::counters::errors], seen::counters),
    ("firmware", &[rules::devices::firmware], seen::firmware),
    ("libibverbs", &[rules::library::omitted_devices], seen::library),
    ("default device", &[rules::default_device::choice], default_device),
    ("NFS", &[rules::transports::nfsd, rules::transports::mounts], seen::nfs),
    ("NVMe", &[], seen::nvme),
    ("memlock", &[rules::memory::limits], seen::memlock),
    ("fragmentation", &[rules::memory::fragmentation], seen::fragmentation),
    ("watch", &[], seen::hooks),
];

pub fn examine(setup: &Setup) -> Report {
    let (mut diagnosis, mut live) = Diagnosis::of_setup(setup.clone());
    let state = &diagnosis.state;
    live.extend(rules::transports::storage_qps(state));
    let (mut checks, mut signals) = (Vec::new(), Vec::new());
    for &(name, rules, summarize) in CHECKS {
        let mut own: Vec<Signal> = live.extract_if(.., |it| check_of(it) == name).collect();
        own.extend(rules.iter().flat_map(|rule| rule(state)));
        let faults = own.iter().filter(|signal| signal.severity > Severity::Info);
        let mut causes: Vec<&str> = faults.map(|signal| signal.cause().id()).collect();
        causes.sort_unstable();
        causes.dedup();
        let (outcome, message) = match summarize(state) {
            _ if !causes.is_empty() => (CheckStatus::Failed, causes.join(", ")),
            Ok(seen) => (CheckStatus::Ok, seen),
            Err(reason) => (CheckStatus::Skipped, reason),
        };
        checks.push(Check { name, outcome, message });
        signals.append(&mut own);
    }
    let failures = seen::read_failures(state);
    let is_complete = failures.is_empty() && state.knows_every_device();
    let unread = failures.into_iter().chain(setup.listing.gap_reasons());
    let skipped = |message| Check { name: "not read", outcome: CheckStatus::Skipped, message };
    checks.extend(unread.chain(setup.omissions.iter().cloned()).map(skipped));

    let mut findings = diagnosis.findings_of(signals);
    for finding in &mut findings {
        finding.verdict.next_steps.retain(|step| !step.starts_with("rdmatrace doctor"));
    }
    Report { checks, findings, is_complete }
}

/// The check that fails with a signal of the live rules.
fn check_of(signal: &Signal) -> &'static str {
    match signal.scope {
        Scope::Port(_) => "ports",
        Scope::Management(_) => "QP 1",
        _ if signal.subject.module() == Some(NVME.module) => "NVMe",
        _ if !signal.subject.mounts.is_empty() => "NFS",
        _ => "devices",
    }
}

fn default_device(state: &HostState) -> Summary {
    seen::default_device(state, &rules::default_device::library_order(state))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::setup::Verbs;
    use crate::model::*;

    /// A live host with one active port and an NFS mount, of which `more` is seen too.
    fn host(more: impl IntoIterator<Item = (Subject, Event)>) -> Setup {
        let port = PortInfo { port: 1, state: Some(PortState::ACTIVE), ..PortInfo::default() };
        let device = DeviceInfo { name: "ib".into(), ports: vec![port], ..DeviceInfo::default() };
        let (fs_type, export) = ("nfs".into(), "s:/".into());
        let mount = MountInfo { fs_type, export, transport: Some(Transport::Rdma) };
        let events = [
            (Subject::default(), Event::DeviceState(device)),
            (Subject::default(), Event::DeviceCensus),
            (Subject { mounts: vec!["/mnt".into()], ..server() }, Event::MountAdded(mount)),
        ];
        let seen = |(subject, event)| Observation { at: Moment::default(), subject, event };
        let listing = events.into_iter().chain(more).map(seen).collect();
        Setup { live: true, listing, ..Setup::default() }
    }

    fn server() -> Subject {
        Subject::of_peer(std::net::SocketAddr::from(([192, 0, 2, 2], 20049)))
    }

    fn qp(num: u32, qp_type: QpType, state: QpState, whose: Subject) -> (Subject, Event) {
        let device = Some(Device::new("ib", Some(1)));
        let subject = Subject { device, qp: Some(Qp::new(num)), ..whose };
        (subject, Event::QpListed(QpInfo { qp_type, state, send_psn: None }))
    }

    /// The checks that failed, and the causes.
    fn verdict(setup: &Setup) -> (Vec<&'static str>, Vec<Cause>) {
        let Report { checks, findings, .. } = examine(setup);
        let failed = checks.iter().filter(|check| check.outcome == CheckStatus::Failed);
        (failed.map(|it| it.name).collect(), findings.iter().map(|it| it.verdict.cause).collect())
    }

    #[test]
    fn a_hung_mount_or_its_failed_qp_fails_the_nfs_check() {
        let nfs = || Subject { owner: Some(Owner::of_module("rpcrdma")), ..server() };
        let waited = |oldest_ms| {
            let queue = NfsQueue { waiting: 1, oldest_ms, ..NfsQueue::default() };
            (nfs(), Event::NfsQueue(queue))
        };
        let with_qp = |state| qp(17, QpType::RC, state, nfs());
        assert_eq!(verdict(&host([with_qp(QpState::RTS), waited(600)])), (vec![], vec![]));
        assert_eq!(verdict(&host([with_qp(QpState::ERR)])), (vec!["NFS"], vec![Cause::FlushOnly]));
        let hung = host([with_qp(QpState::ERR), waited(3000)]);
        assert_eq!(verdict(&hung), (vec!["NFS"], vec![Cause::ServerNotResponding]));
        assert!(examine(&hung).findings[0].message.starts_with("/mnt is hung"));
    }

    #[test]
    fn qp_1_in_error_is_a_fault_and_a_program_s_qp_is_not() {
        let management = qp(1, QpType::GSI, QpState::ERR, Subject::default());
        assert_eq!(verdict(&host([management])), (vec!["QP 1"], vec![Cause::ManagementQpError]));
        let program = Subject { owner: Some(Owner::of_process(7, "job")), ..server() };
        assert_eq!(verdict(&host([qp(17, QpType::RC, QpState::ERR, program)])), (vec![], vec![]));
    }

    #[test]
    fn the_library_is_not_blamed_for_a_stuck_or_half_removed_device() {
        let omitted = |setup: Setup, in_netlink: &[&str]| {
            let netlink_order = Some(in_netlink.iter().map(|&name| name.into()).collect());
            let nodes = Some(Default::default());
            let verbs = Some(Verbs { nodes, netlink_order, ..Verbs::default() });
            verdict(&Setup { verbs, library_devices: Some(Vec::new()), ..setup }).1
        };
        let stuck = CoverageReport::of("device:ib", Coverage::Failed, Some("no answer".into()));
        let stuck = host([(Subject::default(), Event::AgentCoverage(stuck))]);
        assert_eq!(omitted(host([]), &["ib"]), [Cause::ProviderMissing]);
        assert_eq!(omitted(host([]), &[]), [Cause::DeviceRemoved]);
        assert_eq!(omitted(stuck, &["ib"]), [Cause::DeviceFatal]);
    }
}

//! What one failed stage means, given the stages around it.

use super::{evidence, subject};
use crate::diagnose::meaning;
use crate::model::Cause::*;
use crate::model::probe::handshake::Refusal;
use crate::model::probe::{Failure, LARGEST_MTU, Lacking, Report, Stage, Step};
use crate::model::{CmEvent, Errno, Finding, Hypothesis, Severity};

/// A verdict, with the other stages that it rests on.
struct Judgement {
    severity: Severity,
    reading: Hypothesis,
    message: String,
    controls: &'static [Step],
    /// Takes the place of the catalogue's steps, where those would mislead.
    advice: Option<String>,
}

fn fault(reading: Hypothesis, message: impl Into<String>) -> Judgement {
    let message = message.into();
    Judgement { severity: Severity::Error, reading, message, controls: &[], advice: None }
}

impl Judgement {
    fn given(self, controls: &'static [Step]) -> Self {
        Self { controls, ..self }
    }

    fn mild(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }
}

pub fn read(report: &Report, stage: &Stage, failure: &Failure) -> Option<Finding> {
    let Judgement { severity, reading, message, controls, advice } = judge(report, stage, failure)?;
    let mut finding = Finding::new(severity, reading, message, subject(stage));
    let cited = controls.iter().filter_map(|step| report.stage(*step));
    finding.verdict.evidence.extend(cited.filter(|it| it.duration_us.is_some()).map(evidence));
    drop_advice_to_probe(&mut finding);
    if let Some(advice) = advice {
        finding.verdict.next_steps = vec![advice];
    }
    Some(finding)
}

/// The reader has just done that.
pub fn drop_advice_to_probe(finding: &mut Finding) {
    finding.verdict.next_steps.retain(|step| !step.starts_with("rdmatrace probe"));
}

fn judge(report: &Report, stage: &Stage, failure: &Failure) -> Option<Judgement> {
    let step = stage.name;
    match failure {
        Failure::Overdue | Failure::Untested { .. } => None,
        Failure::Stuck { .. } => Some(fault(
            Hypothesis::possible(DeviceFatal, &[DeviceRemoved]),
            format!("A call into the kernel never returned, at stage {step}."),
        )),
        _ if step > Step::Handshake && report.failure(Step::Recheck).is_some() => {
            Some(responder_gone(report))
        }
        _ if step <= Step::Reject && step != Step::Port && report.passed(Step::RoutedReject) => {
            Some(wrong_device(report, stage))
        }
        _ if failure.is_silence() => Some(silence(report, step)),
        _ => alone(report, step, failure),
    }
}

fn responder_gone(report: &Report) -> Judgement {
    let judgement = if report.failure(Step::Recheck).is_some_and(Failure::is_silence) {
        fault(meaning::UNANSWERED, "The peer stopped answering during the probe, over TCP too.")
    } else {
        fault(
            Hypothesis::confirmed(PeerClosed),
            "rdmatrace serve ended during the probe; its host still answers.",
        )
        .advise("Start rdmatrace serve again on the peer, and repeat the probe.")
    };
    judgement.given(&[Step::Recheck])
}

fn wrong_device(report: &Report, stage: &Stage) -> Judgement {
    let name = |stage: Option<&Stage>| {
        stage.and_then(|stage| stage.device.as_ref()).map(|it| it.name.clone()).unwrap_or_default()
    };
    let (named, routed) = (name(Some(stage)), name(report.stage(Step::RoutedReject)));
    let judgement = if report.passed(Step::VerbsRead) {
        let message =
            format!("{named} reaches the peer by raw verbs only: rdma_cm takes {routed}.");
        fault(Hypothesis::possible(WrongDevice, &[]), message).mild()
    } else if let Some(Failure::OffRoute { .. }) = stage.failure {
        let message = format!("The route to the peer leaves by {routed}, not by {named}.");
        fault(Hypothesis::possible(WrongDevice, &[]), message)
    } else {
        let message =
            format!("{named} does not reach the peer; {routed}, on the route to it, does.");
        fault(Hypothesis::confirmed(WrongDevice), message)
    };
    judgement.given(&[Step::RoutedReject])
}

fn silence(report: &Report, step: Step) -> Judgement {
    const IP: &[Step] = &[Step::Ip, Step::Handshake];
    let host_answers = IP.iter().any(|step| report.passed(*step));
    match step {
        _ if report.peer.is_none() => fault(
            Hypothesis::possible(GidMismatch, &[DeviceFatal, PathBlocked]),
            "The device does not answer itself in loopback.",
        ),
        Step::Service => fault(
            Hypothesis::likely(ServerNotResponding, &[]),
            "The RDMA path is alive, and the service neither accepts nor rejects a connection.",
        )
        .given(&[Step::Reject]),
        Step::NfsNull => fault(
            Hypothesis::likely(ServerNotResponding, &[]),
            "The NFS server accepts a connection, and does not answer a NULL call.",
        )
        .given(&[Step::Reject, Step::Service]),
        Step::Route => fault(
            Hypothesis::likely(RouteUnresolved, &[NoSubnetManager, PkeyMismatch]),
            "No path to the peer was found in time.",
        ),
        Step::CmConnect => fault(
            Hypothesis::likely(ServerNotResponding, &[Congestion]),
            "The RDMA path is alive, and rdmatrace serve does not answer through rdma_cm.",
        )
        .given(&[Step::Reject]),
        Step::Sweep | Step::Srq | Step::Latency => fault(
            Hypothesis::possible(Congestion, &[LinkErrors, PathBlocked]),
            format!("RDMA worked at first, and lost a transfer at stage {step}."),
        ),
        _ if report.passed(Step::Reject) => fault(
            Hypothesis::likely(PathBlocked, &[GidMismatch, Congestion]),
            format!("The peer answers connection requests, and data is lost at stage {step}."),
        )
        .given(&[Step::Reject]),
        _ if !host_answers => {
            let others: &[_] =
                if step == Step::Address { &[AddrUnresolved] } else { &[PathBlocked] };
            fault(
                Hypothesis::likely(PeerUnreachable, others),
                "The peer answers neither RDMA nor IP.",
            )
            .given(&[Step::Ip])
        }
        Step::Address => fault(
            Hypothesis::likely(AddrUnresolved, &[WrongDevice]),
            "The host answers IP, and its address does not resolve on this device's network.",
        )
        .given(&[Step::Ip]),
        Step::Reject if report.failure(Step::OwnReject).is_some_and(Failure::is_silence) => fault(
            Hypothesis::likely(ManagementQpError, &[PathBlocked]),
            "The peer answers IP, and this host's connection manager does not even answer itself.",
        )
        .given(&[Step::Ip, Step::OwnReject]),
        Step::Reject if report.passed(Step::VerbsSend) => fault(
            Hypothesis::likely(ManagementQpError, &[GidMismatch]),
            "Raw verbs reach the peer, and its connection manager does not answer.",
        )
        .given(&[Step::OwnReject, Step::VerbsSend])
        .advise("On the peer: rdmatrace doctor. If its QP 1 is in error, reload its driver."),
        _ => fault(
            Hypothesis::confirmed(PathBlocked),
            "The host answers IP, and RDMA gets no answer.",
        )
        .given(&[Step::Ip, Step::OwnReject]),
    }
}

/// A failure that speaks for itself.
fn alone(report: &Report, step: Step, failure: &Failure) -> Option<Judgement> {
    let stopped = format!("RDMA stops at stage {step}: {failure}.");
    Some(match failure {
        Failure::NoDevice => fault(Hypothesis::confirmed(NoDevice), "This host has no RDMA device."),
        Failure::Unlisted { lacking, .. } => unlisted(step, *lacking, stopped),
        Failure::OffRoute { .. } if report.passed(Step::VerbsRead) => fault(
            Hypothesis::confirmed(AddrUnresolved),
            "Raw verbs reach the peer, and rdma_cm cannot: this address is not on the RDMA network.",
        )
        .mild(),
        Failure::OffRoute { .. } => {
            fault(Hypothesis::likely(AddrUnresolved, &[NoDevice, WrongDevice]), stopped)
        }
        Failure::Port { state } => {
            fault(meaning::of_port_state(*state).unwrap_or(Hypothesis::likely(PortDown, &[])), stopped)
        }
        Failure::NoGid => fault(Hypothesis::confirmed(GidMismatch), stopped)
            .advise("Give the port's interface an address of that family, or use another device."),
        Failure::Call { call, errno, limit_bytes } => {
            failed_call(step, call, *errno, limit_bytes.is_some(), stopped)
        }
        Failure::Cm(notice) => {
            let reading = meaning::of_cm_event(notice).unwrap_or(Hypothesis::likely(PeerClosed, &[]));
            if notice.event == CmEvent::REJECTED && reading.cause == NoListener {
                let message = "The RDMA path is alive, and nothing listens on that port.";
                fault(reading, message).given(&[Step::Reject])
            } else {
                fault(reading, stopped)
            }
        }
        Failure::Completion { status, .. } => fault(meaning::of_status(*status)?, stopped),
        Failure::Closed => fault(Hypothesis::confirmed(PeerClosed), stopped),
        Failure::Garbled { .. } => fault(Hypothesis::likely(NoListener, &[]), stopped)
            .mild()
            .advise("Check which program, and which version of it, has that port on the peer."),
        Failure::Refused { refusal } => refused(*refusal, stopped),
        Failure::Corrupt => fault(Hypothesis::possible(DeviceFatal, &[LinkErrors]), stopped),
        Failure::TooLarge { passes_bytes, .. } if *passes_bytes >= largest_packet(report) => fault(
            Hypothesis::likely(Congestion, &[MtuMismatch]),
            format!("Packets of every size pass, and bursts of over {passes_bytes} bytes are lost."),
        ),
        Failure::TooLarge { passes_bytes, inbound, .. } => fault(
            Hypothesis::confirmed(MtuMismatch),
            format!(
                "Packets with more than {passes_bytes} bytes of data vanish on the way {} the peer.",
                if *inbound { "from" } else { "to" }
            ),
        ),
        Failure::Erratic { .. } => fault(
            Hypothesis::possible(Congestion, &[LinkErrors, LinkFlapping]),
            "The path loses packets, whatever their size.",
        )
        .mild(),
        Failure::Silence | Failure::Overdue | Failure::Stuck { .. } | Failure::Untested { .. } => {
            return None;
        }
    })
}

fn largest_packet(report: &Report) -> u32 {
    report.ends.as_ref().map_or(LARGEST_MTU, |ends| ends.here.mtu.max(ends.there.mtu))
}

fn unlisted(step: Step, lacking: Lacking, message: String) -> Judgement {
    let cause = match lacking {
        Lacking::Module => ModuleMissing,
        Lacking::DeviceNode => NoDevice,
        Lacking::MatchingAbi => AbiMismatch,
        Lacking::Provider => ProviderMissing,
    };
    // Other devices work, and the unlisted one may be off the route too.
    let reading = match step {
        Step::Device => Hypothesis::likely(cause, &[AddrUnresolved]),
        _ => Hypothesis::confirmed(cause),
    };
    match lacking {
        Lacking::Module => fault(reading, message).advise("modprobe ib_uverbs"),
        _ => fault(reading, message),
    }
}

fn failed_call(step: Step, call: &str, errno: Errno, limited: bool, message: String) -> Judgement {
    let opens = matches!(call, "ibv_open_device" | "rdma_create_event_channel");
    let reading = match errno {
        Errno::EACCES | Errno::EPERM if opens => {
            return fault(Hypothesis::confirmed(NoDevice), message)
                .advise("Let this user, or container, read and write /dev/infiniband/*.");
        }
        Errno::ENOENT | Errno::ENODEV if call == "rdma_create_event_channel" => {
            return fault(Hypothesis::likely(ModuleMissing, &[NoDevice]), message)
                .advise("modprobe rdma_ucm; a container also needs /dev/infiniband/rdma_cm.");
        }
        _ if limited => {
            let reading = match step {
                Step::Memory => Hypothesis::confirmed(MemlockLimit),
                _ => Hypothesis::likely(MemlockLimit, &[ResourceLimit]),
            };
            return fault(reading, message).advise(MemlockLimit.article().remedy);
        }
        Errno::ENOMEM => Hypothesis::possible(ResourceLimit, &[MemoryPressure]),
        Errno::EAGAIN | Errno::EMFILE | Errno::ENFILE | Errno::ENOSPC => {
            Hypothesis::likely(ResourceLimit, &[])
        }
        Errno::ENETUNREACH => Hypothesis::confirmed(RouteUnresolved),
        Errno::ECONNREFUSED => Hypothesis::likely(NoListener, &[PeerRejected]),
        Errno::ENODEV if step == Step::Address => {
            Hypothesis::likely(AddrUnresolved, &[WrongDevice])
        }
        Errno::ENODEV => Hypothesis::possible(DeviceRemoved, &[NoDevice]),
        Errno::EIO => Hypothesis::possible(DeviceFatal, &[DeviceRemoved]),
        _ if opens => Hypothesis::possible(AbiMismatch, &[DeviceFatal]),
        _ if step == Step::Device => Hypothesis::possible(RouteUnresolved, &[]),
        _ if call.ends_with("RTR") => Hypothesis::possible(GidMismatch, &[InvalidRequest]),
        _ => Hypothesis::possible(InvalidRequest, &[AbiMismatch]),
    };
    fault(reading, message)
}

fn refused(refusal: Refusal, message: String) -> Judgement {
    match refusal {
        Refusal::Memlock => fault(Hypothesis::likely(MemlockLimit, &[]), message)
            .advise("On the peer: ulimit -l unlimited, then start rdmatrace serve again."),
        Refusal::NoDevice => fault(Hypothesis::likely(NoDevice, &[WrongDevice]), message)
            .advise("On the peer: rdmatrace doctor. Or probe its address on the RDMA network."),
        Refusal::Failed => fault(Hypothesis::confirmed(PeerRejected), message)
            .advise("On the peer: read what rdmatrace serve printed, and run rdmatrace probe."),
        _ => fault(Hypothesis::confirmed(PeerRejected), message).mild().advise(
            "No data was moved. On the peer, check the flags and output of rdmatrace serve.",
        ),
    }
}

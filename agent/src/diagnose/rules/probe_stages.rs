//! What a probe's failed stages mean, given the stages around them.

use crate::diagnose::problem::{ProbeFault, ProbeProblem, Problem};
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::knowledge::counters::CounterKind;
use crate::knowledge::statuses::{self, UNANSWERED};
use crate::knowledge::{calls, cm_events, device_events, drivers};
use crate::model::Cause::*;
use crate::model::fact::Call;
use crate::model::probe::handshake::Refusal;
use crate::model::probe::{Aspect, Ends, Failure, LARGEST_MTU, Lacking, Report, Stage, Step};
use crate::model::{Cause, CmEvent, Counter, Device, Errno, Hypothesis, Subject};

/// Stages that only help to interpret the others.
const CONTROLS: [Step; 4] = [Step::Ip, Step::RoutedReject, Step::OwnReject, Step::Recheck];
/// A peer that is slow for a moment causes a retry or two without any loss.
const MIN_RETRIES: u64 = 3;

/// The signals of several reports. A port that is down beside one that works may just be unused.
pub fn conclude(reports: &[Report]) -> impl Iterator<Item = Signal> {
    let one_works = reports.iter().any(|report| report.passed(Step::LoopbackRead));
    let is_spare = move |signal: &Signal| one_works && signal.cause() == PortDown;
    reports.iter().flat_map(signals).map(move |it| if is_spare(&it) { it.warning() } else { it })
}

pub fn signals(report: &Report) -> Vec<Signal> {
    let failed = report.stages.iter().filter(|it| !CONTROLS.contains(&it.name));
    let failed = failed.filter_map(|stage| Some((stage, stage.failure.as_ref()?)));
    // Ends that can exchange no packet explain every silence.
    let fatal = report.ends.as_ref().and_then(|ends| mismatch(ends, Aspect::is_vital));
    let (explained, others): (Vec<_>, Vec<_>) =
        failed.partition(|(_, failure)| fatal.is_some() && failure.is_silence());
    let mut signals = Vec::from_iter(fatal.map(|(subject, hypothesis, fault)| {
        signal(subject, hypothesis, fault, explained.into_iter().map(|(stage, _)| stage))
    }));
    for (stage, failure) in others {
        let Some((hypothesis, fault)) = interpret(report, stage, failure) else { continue };
        let controls = fault.controls().iter().filter_map(|step| report.stage(*step));
        let cited = controls.filter(|it| it.duration_us.is_some()).chain([stage]);
        signals.push(signal(stage.subject(), hypothesis, fault, cited));
    }
    if signals.is_empty() {
        signals.extend(retransmissions(report));
    }
    let mtu = report.ends.as_ref().and_then(|ends| mismatch(ends, |it| it == Aspect::Mtu));
    signals.extend(mtu.map(|(subject, hypothesis, fault)| signal(subject, hypothesis, fault, [])));
    signals
}

/// Retries hide loss: every stage passes, only slowly.
fn retransmissions(report: &Report) -> Option<Signal> {
    let subject = report.stage(Step::Sweep).filter(|_| report.passed(Step::Sweep))?.subject();
    let is_retry = |counter: &&Counter| {
        let kind = drivers::counter_kind(subject.driver_name(), &counter.name);
        matches!(kind, Some(CounterKind::Retry | CounterKind::EarlyRetry))
    };
    let retries =
        report.counters.iter().filter(is_retry).map(|it| it.delta).fold(0, u64::saturating_add);
    // The counters include the traffic of the port's other users.
    let hypothesis = Hypothesis::possible(PacketLoss, &[Congestion]);
    let fault = ProbeFault::Retransmitted(retries);
    let cited = fault.controls().iter().filter_map(|step| report.stage(*step));
    (retries >= MIN_RETRIES).then(|| signal(subject, hypothesis, fault, cited))
}

fn signal<'a>(
    subject: Subject,
    hypothesis: Hypothesis,
    fault: ProbeFault,
    stages: impl IntoIterator<Item = &'a Stage>,
) -> Signal {
    // Each peer or device that was probed gets a verdict of its own.
    let probed = subject.peer.map(|peer| peer.host().to_string());
    let probed = probed.as_deref().or(subject.device_name()).unwrap_or_default();
    let (scope, is_minor) = (Scope::Named(probed.into(), hypothesis.cause), fault.is_minor());
    let problem = ProbeProblem { fault, stages: stages.into_iter().cloned().collect() };
    let signal = Signal::new(subject, hypothesis, Strength::Probe, Problem::Probe(problem.into()));
    Signal { scope, ..if is_minor { signal.warning() } else { signal } }
}

/// The first wanted aspect in which the two ends differ.
fn mismatch(
    ends: &Ends,
    is_wanted: fn(Aspect) -> bool,
) -> Option<(Subject, Hypothesis, ProbeFault)> {
    let aspect = ends.mismatches.iter().copied().find(|&aspect| is_wanted(aspect))?;
    let cause = match aspect {
        Aspect::Mtu => MtuMismatch,
        Aspect::GidType => GidMismatch,
        Aspect::Pkey => PkeyMismatch,
        _ => WrongDevice,
    };
    let subject = Subject { device: Some(ends.here.device.clone()), ..Subject::of_peer(ends.peer) };
    let fault = ProbeFault::EndsDiffer(aspect, ends.clone().into());
    Some((subject, Hypothesis::confirmed(cause), fault))
}

/// `None` if the failure shows no fault.
fn interpret(
    report: &Report,
    stage: &Stage,
    failure: &Failure,
) -> Option<(Hypothesis, ProbeFault)> {
    use ProbeFault::*;
    let step = stage.name;
    let recheck = report.failure(Step::Recheck).filter(|_| step > Step::Handshake);
    let routed = report.stage(Step::RoutedReject).and_then(|it| it.device.clone()).filter(|_| {
        step <= Step::Reject && step != Step::Port && report.passed(Step::RoutedReject)
    });
    let raw_verbs_work = report.passed(Step::VerbsRead);
    let as_it_failed = || Some((meaning(stage, failure)?, Failed(step, failure.clone())));
    Some(match (failure, recheck, routed) {
        (Failure::Overdue | Failure::Untested { .. } | Failure::Stuck { .. }, ..) => {
            as_it_failed()?
        }
        (_, Some(recheck), _) if recheck.is_silence() => (UNANSWERED, PeerLostDuringProbe),
        (_, Some(_), _) => (Hypothesis::confirmed(PeerClosed), ServeEnded),
        (.., Some(routed)) if raw_verbs_work => {
            (Hypothesis::possible(WrongDevice, &[]), OnlyRawVerbsWork(Some(routed)))
        }
        (Failure::OffRoute { .. }, _, Some(routed)) => {
            (Hypothesis::possible(WrongDevice, &[]), OtherDeviceIsRouted(routed))
        }
        (.., Some(routed)) => (Hypothesis::confirmed(WrongDevice), OtherDeviceWorks(routed)),
        _ if failure.is_silence() => silence(report, step),
        (Failure::OffRoute { .. }, ..) if raw_verbs_work => {
            (Hypothesis::confirmed(AddrUnresolved), OnlyRawVerbsWork(None))
        }
        (Failure::TooLarge { passes_bytes, .. }, ..) if *passes_bytes >= largest_packet(report) => {
            (Hypothesis::likely(Congestion, &[MtuMismatch]), BurstsLost(*passes_bytes))
        }
        (Failure::Cm(notice), ..) if notice.event == CmEvent::REJECTED => match as_it_failed()? {
            (hypothesis, _) if hypothesis.cause == NoListener => (hypothesis, NothingListens),
            rejected => rejected,
        },
        _ => as_it_failed()?,
    })
}

fn largest_packet(report: &Report) -> u32 {
    report.ends.as_ref().map_or(LARGEST_MTU, |ends| ends.here.mtu.max(ends.there.mtu))
}

/// A stage got no answer. What else did answer tells why.
fn silence(report: &Report, step: Step) -> (Hypothesis, ProbeFault) {
    use ProbeFault::*;
    let (possible, likely) = (Hypothesis::possible, Hypothesis::likely);
    let host_answers = report.passed(Step::Ip) || report.passed(Step::Handshake);
    let own_cm_is_silent = report.failure(Step::OwnReject).is_some_and(Failure::is_silence);
    match step {
        _ if report.peer.is_none() => {
            (possible(GidMismatch, &[DeviceFatal, PathBlocked]), LoopbackSilent)
        }
        Step::Service | Step::CmConnect if !report.reached_peer() => {
            (possible(ServerNotResponding, &[PathBlocked]), ServiceSilent)
        }
        Step::Service => (likely(ServerNotResponding, &[]), ServiceSilent),
        Step::NfsNull => (likely(ServerNotResponding, &[]), NullCallUnanswered),
        Step::Route => (calls::meaning(Call::ResolveRoute, None).1, RouteTimedOut),
        Step::CmConnect => (likely(ServerNotResponding, &[Congestion]), ServeSilent),
        Step::Sweep | Step::Srq | Step::Latency | Step::Bandwidth => {
            (possible(PacketLoss, &[Congestion, LinkErrors, PathBlocked]), TransferLost(step))
        }
        _ if step > Step::Reject && report.reached_peer() => {
            (likely(PathBlocked, &[GidMismatch, Congestion]), DataLost(step))
        }
        Step::Address if !host_answers => (likely(PeerUnreachable, &[AddrUnresolved]), HostSilent),
        _ if !host_answers => (UNANSWERED, HostSilent),
        Step::Address => (likely(AddrUnresolved, &[WrongDevice]), AddressUnresolved),
        Step::Reject if own_cm_is_silent => {
            (likely(ManagementQpError, &[PathBlocked]), OwnCmSilent)
        }
        Step::Reject if report.passed(Step::VerbsSend) => {
            (likely(ManagementQpError, &[GidMismatch]), PeerCmSilent)
        }
        _ => (Hypothesis::confirmed(PathBlocked), OnlyIpAnswers),
    }
}

/// What a failure means by itself.
fn meaning(stage: &Stage, failure: &Failure) -> Option<Hypothesis> {
    Some(match failure {
        Failure::Silence | Failure::Overdue | Failure::Untested { .. } => return None,
        Failure::Stuck { .. } => device_events::UNRESPONSIVE,
        Failure::NoDevice => Hypothesis::confirmed(NoDevice),
        // Other devices work, and the unlisted one may be off the route too.
        Failure::Unlisted { lacking, .. } if stage.name == Step::Device => {
            Hypothesis::likely(cause_of_unlisted(*lacking), &[AddrUnresolved])
        }
        Failure::Unlisted { lacking, .. } => Hypothesis::confirmed(cause_of_unlisted(*lacking)),
        Failure::OffRoute { .. } => calls::meaning(Call::ResolveAddr, Some(Errno::ENODEV)).1,
        Failure::Port { state } => device_events::of_port_state(*state, stage.is_on_ethernet())
            .unwrap_or(Hypothesis::likely(PortDown, &[])),
        Failure::NoGid => Hypothesis::confirmed(GidMismatch),
        Failure::Call { call, errno, limit_bytes } => {
            failed_call(stage.name, call, *errno, limit_bytes.is_some())
        }
        Failure::Cm(notice) => {
            cm_events::meaning(notice).unwrap_or(Hypothesis::likely(PeerClosed, &[]))
        }
        Failure::Completion { status, vendor_err } => {
            let driver = stage.device.as_ref().and_then(Device::known_driver);
            statuses::meaning(*status, Some(*vendor_err), driver)?
        }
        Failure::Closed => Hypothesis::confirmed(PeerClosed),
        Failure::Garbled { .. } => Hypothesis::likely(NoListener, &[]),
        Failure::Refused { refusal: Refusal::Memlock } => Hypothesis::likely(MemlockLimit, &[]),
        Failure::Refused { refusal: Refusal::NoDevice } => {
            Hypothesis::likely(NoDevice, &[WrongDevice])
        }
        Failure::Refused { .. } => Hypothesis::confirmed(PeerRejected),
        Failure::Corrupt => Hypothesis::possible(DeviceFatal, &[LinkErrors]),
        Failure::TooLarge { .. } => Hypothesis::confirmed(MtuMismatch),
        Failure::Erratic { .. } => Hypothesis::likely(PacketLoss, &[Congestion, LinkErrors]),
    })
}

fn cause_of_unlisted(lacking: Lacking) -> Cause {
    match lacking {
        Lacking::Module => ModuleMissing,
        Lacking::DeviceNode => NoDevice,
        Lacking::MatchingAbi => AbiMismatch,
        Lacking::Provider => ProviderMissing,
    }
}

/// The table's meaning, except where the probe knows more than the error number.
fn failed_call(step: Step, function: &str, errno: Errno, has_memlock_limit: bool) -> Hypothesis {
    match (function, errno) {
        _ if has_memlock_limit && step == Step::Memory => Hypothesis::confirmed(MemlockLimit),
        _ if has_memlock_limit => Hypothesis::likely(MemlockLimit, &[ResourceLimit]),
        // libibverbs has listed a device, so only rdma_cm's own device node is missing.
        ("rdma_create_event_channel", Errno::ENOENT | Errno::ENODEV) => {
            Hypothesis::likely(ModuleMissing, &[NoDevice])
        }
        // Here the probe asks IP routing itself.
        (_, Errno::ENETUNREACH) if step == Step::Device => Hypothesis::confirmed(RouteUnresolved),
        _ => calls::meaning(kind_of_call(function), Some(errno)).1,
    }
}

fn kind_of_call(function: &str) -> Call {
    match function {
        "ibv_get_device_list" | "ibv_open_device" | "rdma_create_event_channel" => Call::Open,
        "ibv_reg_mr" => Call::Register,
        "ibv_create_cq" | "ibv_create_srq" | "ibv_create_qp" | "rdma_create_qp" => {
            Call::CreateQueue
        }
        "ibv_modify_qp to RTR" => Call::SetPath,
        "ibv_modify_qp to INIT" | "ibv_modify_qp to RTS" => Call::Transition,
        "ibv_query_gid_table" => Call::FindGid,
        "ibv_post_recv" | "ibv_post_send" => Call::Post,
        "rdma_bind_addr" | "rdma_listen" => Call::Bind,
        "rdma_resolve_addr" | "the route look-up" => Call::ResolveAddr,
        "rdma_resolve_route" => Call::ResolveRoute,
        "rdma_connect" | "TCP connect" | "TCP" => Call::Connect,
        _ => Call::Other,
    }
}

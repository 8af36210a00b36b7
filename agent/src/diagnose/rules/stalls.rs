//! Endless retries. They raise no event and no error, and are normal under load, so they count only
//! while little or nothing on the port makes progress.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use super::counted_errors::one_of;
use super::counters::rise;
use super::services::Services;
use super::{Context, routes};
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Signal, Strength};
use crate::diagnose::state::{CONNECTION_LIMIT, PortId, QpRecord, common_to, port_of};
use crate::knowledge::counters::CounterKind::{self, *};
use crate::model::*;

const FEWEST_READINGS: u32 = 3;
/// A sender has at most about this many packets under way for each that is refused.
const WINDOW_PACKETS: u64 = 1000;

/// Traffic is light while a port receives at most this many packets for each timeout.
const LIGHT_TRAFFIC: u64 = 20;
/// Retries begin within this time of the peer's disconnect.
const DISCONNECT: Duration = Duration::from_secs(20);
/// The QPs that retries beside other traffic may be of are queried at every so many readings, if they are few.
const QUERY_EVERY: u32 = 3;
const QUERY_LIMIT: usize = 128;
/// A kernel consumer's QP gives up within this time of its first retry.
const KERNEL_RETRIES: Duration = Duration::from_secs(40);
const NO_ANSWER: Hypothesis = Hypothesis::likely(
    Cause::PeerUnreachable,
    &[Cause::PathBlocked, Cause::MtuMismatch, Cause::GidMismatch],
);

#[derive(Default)]
pub struct Stalls {
    alone: HashMap<PortId, Streak>,
    beside_traffic: HashMap<PortId, Streak>,
    disconnects: Disconnects,
}

/// When a host last closed a connection of a process whose QP is unknown, as it is until rdma_cm's layout is learnt.
type Disconnects = HashMap<(u32, IpAddr), Mono>;

fn process_and_peer(subject: &Subject) -> Option<(u32, IpAddr)> {
    subject.pid().zip(subject.addr())
}

/// Readings in a row that show the same.
#[derive(Clone, Copy)]
struct Streak {
    kind: CounterKind,
    since: Mono,
    last: Mono,
    /// The time between the last two.
    gap: Duration,
    readings: u32,
}

/// Readings further apart than this are not one stall.
fn longest_gap(kind: CounterKind) -> Duration {
    Duration::from_secs(match kind {
        // NCCL's acknowledgement timeouts come up to 17 s apart.
        Retry => 20,
        // This counter is costly, and is read less often than the others.
        CreditWait => 12,
        _ => 5,
    })
}

/// What the port did in this reading, if it did nothing else.
fn only_activity(entry: &Entry) -> Option<CounterKind> {
    let rose = |kind| rise(entry, kind);
    // The counters are not read at one instant, and connection set-up trickles on.
    let is_all = |packets: u64, futile: u64| {
        futile > 0 && packets <= futile.saturating_add(futile / 10).saturating_add(1)
    };
    let (received, sent, refused) = (rose(Received), rose(Sent), rose(NotReady));
    // A second packet for each refusal may be a sequence NAK, or the acknowledgement of a slow success.
    // Only a count of completions tells which.
    let driver = entry.subject.device.as_ref().and_then(Device::known_driver);
    let none_completed =
        driver.is_some_and(|driver| driver.counts(Completed)) && rose(Completed) == 0;
    // A refused message is answered with a NAK, and a dropped datagram is not.
    let were_answered = sent >= refused / 2 && received <= refused.saturating_mul(WINDOW_PACKETS);
    if is_all(received, rose(PeerNotReady).saturating_mul(if none_completed { 2 } else { 1 })) {
        Some(PeerNotReady)
    } else if refused > 0
        && sent > 0
        && were_answered
        && is_all(sent, refused.saturating_add(rose(OutOfSequence)))
    {
        Some(NotReady)
    } else if received.saturating_mul(10) < rose(Retry).saturating_add(rose(EarlyRetry)) {
        Some(Retry)
    } else {
        (rose(CreditWait) > 0 && sent == 0).then_some(CreditWait)
    }
}

impl Stalls {
    pub fn apply(&mut self, context: &mut Context, services: &Services) {
        let (entry, limit) = (context.entry, context.state.stall_after());
        self.note_disconnect(entry, context.now);
        let (Event::PortCounters(reading), Some(port)) = (&entry.event, port_of(&entry.subject))
        else {
            return;
        };
        let is_counted = reading.counts_packets();
        let only = only_activity(entry).filter(|_| is_counted);
        let retries = rise(entry, Retry);
        let are_many =
            is_counted && retries > 0 && retries >= rise(entry, Received) / LIGHT_TRAFFIC;
        let alone = extend(&mut self.alone, &port, only, reading, context.now);
        let beside = extend(
            &mut self.beside_traffic,
            &port,
            are_many.then_some(Retry),
            reading,
            context.now,
        );
        if alone.is_some_and(|streak| streak.readings == 2) && !context.state.sees_qps {
            context.requests.push(Request::Inventory);
        }
        if alone.is_none() && beside.is_some_and(|it| it.readings.is_multiple_of(QUERY_EVERY)) {
            query_programs(context);
        }
        let has_lasted = |streak: &Streak, times: u32| {
            streak.readings >= FEWEST_READINGS * times
                && streak.last.since(streak.since) >= limit.saturating_mul(times)
        };
        let (streak, judge): (_, fn(Streak, &Context) -> Option<Signal>) = match (alone, beside) {
            (Some(streak), _) if has_lasted(&streak, 1) => (streak, stall),
            (None, Some(streak)) if has_lasted(&streak, 3) => (streak, stall_beside_traffic),
            _ => return,
        };
        let signal =
            abandoned(streak, &self.disconnects, context).or_else(|| judge(streak, context));
        let is_guess =
            alone.is_some() && signal.as_ref().is_some_and(|it| it.subject.owner.is_none());
        if is_guess && may_be_of_a_hung_service(streak, services, context) {
            return;
        }
        context.signals.extend(signal);
    }

    fn note_disconnect(&mut self, entry: &Entry, now: Mono) {
        match (&entry.event, process_and_peer(&entry.subject)) {
            (Event::CmEvent(CmNotice { event: CmEvent::DISCONNECTED, .. }), Some(ends))
                if entry.subject.qp.is_none() && self.disconnects.len() < CONNECTION_LIMIT =>
            {
                self.disconnects.insert(ends, now);
            }
            (
                Event::CmEvent(CmNotice {
                    event: CmEvent::ESTABLISHED | CmEvent::CONNECT_RESPONSE,
                    ..
                }),
                Some(ends),
            ) => {
                self.disconnects.remove(&ends);
            }
            // It is needed for as long as the retries go on.
            (Event::Tick, _) => self.disconnects.retain(|_, when| {
                now.since(*when) < DISCONNECT
                    || self.beside_traffic.values().any(|it| now.since(it.last) < DISCONNECT)
            }),
            _ => {}
        }
    }
}

/// Adds a reading to the port's streak, or ends the streak.
fn extend(
    streaks: &mut HashMap<PortId, Streak>,
    port: &PortId,
    kind: Option<CounterKind>,
    reading: &Counters,
    now: Mono,
) -> Option<Streak> {
    let (earlier, kind) = (streaks.remove(port), kind?);
    let began = Mono(now.0.saturating_sub(reading.interval_ms.min(1000) * 1000));
    let fresh = Streak { kind, since: began, last: now, gap: Duration::ZERO, readings: 0 };
    let goes_on = |it: &Streak| it.kind == kind && now.since(it.last) <= longest_gap(kind);
    let streak = earlier.filter(goes_on).unwrap_or(fresh);
    let (gap, readings) = (now.since(streak.last), streak.readings.saturating_add(1));
    Some(*streaks.entry(port.clone()).or_insert(Streak { last: now, gap, readings, ..streak }))
}

/// The QPs that the port's retries can be of.
fn suspects<'a>(kind: CounterKind, device: &Device, context: &Context<'a>) -> Vec<&'a QpRecord> {
    let alive = || context.state.qps_on(device).filter(|qp| qp.gone.is_none());
    let is_busy =
        |qp: &&QpRecord| qp.is_in_use() && matches!(qp.state, Some(QpState::RTR | QpState::RTS));
    let mut busy: Vec<&QpRecord> = alive().filter(is_busy).collect();
    busy.retain(|qp| kind != Retry || !routes::is_to_itself(qp, context.state));
    // Kernel consumers count their peer's receives, and do not run out.
    let can_stall =
        |qp: &&QpRecord| qp.subject.pid().is_some() || !matches!(kind, PeerNotReady | NotReady);
    if busy.iter().any(can_stall) || !device.known_driver().is_some_and(|it| it.has_unlisted_qps) {
        return busy;
    }
    // Only its datagram QP shows that such a program uses the port.
    let programs: Vec<_> =
        alive().filter(|qp| qp.subject.pid().is_some() && qp.qp_type == Some(QpType::UD)).collect();
    if programs.is_empty() { busy } else { programs }
}

/// Whether the retries may be for a hung mount's server. Its QP will then fail, and the port's other users are no suspects.
fn may_be_of_a_hung_service(streak: Streak, services: &Services, context: &Context) -> bool {
    let qps = context.entry.subject.device.iter().flat_map(|it| suspects(Retry, it, context));
    streak.kind == Retry
        && streak.last.since(streak.since) < KERNEL_RETRIES
        && qps.filter_map(|qp| qp.subject.endpoint()).any(|service| services.is_hung(service))
}

/// Programs' QPs whose peer disconnected as the retries began, and that their owner has left as they were.
fn abandoned(streak: Streak, disconnects: &Disconnects, context: &Context) -> Option<Signal> {
    let device = context.entry.subject.device.as_ref().filter(|_| streak.kind == Retry)?;
    let is_abandoned = |qp: &&QpRecord| {
        let closed =
            qp.closed.or_else(|| disconnects.get(&process_and_peer(&qp.subject)?).copied());
        let closed_then = closed.is_some_and(|when| when.after(DISCONNECT) >= streak.since);
        closed_then && qp.subject.pid().is_some() && qp.drained.is_none() && qp.gone.is_none()
    };
    let qps: Vec<&QpRecord> = context.state.qps_on(device).filter(is_abandoned).collect();
    qps.first()?;
    let hypothesis = Hypothesis::likely(Cause::PeerClosed, &[]);
    signal(streak, &qps, hypothesis, Problem::SendsAfterDisconnect, context)
}

fn stall(streak: Streak, context: &Context) -> Option<Signal> {
    let device = context.entry.subject.device.as_ref()?;
    let not_ready = Hypothesis::likely(Cause::ReceiverNotReady, &[]);
    let (hypothesis, problem) = match streak.kind {
        PeerNotReady => (not_ready, Problem::PeerHasNoReceive),
        NotReady => (not_ready, Problem::NoReceivePosted),
        CreditWait => (Hypothesis::likely(Cause::Congestion, &[]), Problem::NothingCanBeSent),
        _ => (NO_ANSWER, Problem::EndlessRetries),
    };
    let signal =
        signal(streak, &suspects(streak.kind, device, context), hypothesis, problem, context)?;
    Some(Signal { severity: signal.severity.max(Severity::Error), ..signal })
}

/// Their sequence numbers show which of them make progress.
fn query_programs(context: &mut Context) {
    let Some(device) = &context.entry.subject.device else { return };
    let programs =
        suspects(Retry, device, context).into_iter().filter(|qp| qp.subject.pid().is_some());
    let qps: Vec<u32> = programs.filter_map(|qp| Some(qp.subject.qp?.num)).collect();
    if (2..=QUERY_LIMIT).contains(&qps.len()) {
        context.requests.push(Request::QueryQps { device: device.name.to_string(), qps });
    }
}

/// Kernel consumers give up after a few retries, so those that go on beside other traffic are a program's.
fn stall_beside_traffic(streak: Streak, context: &Context) -> Option<Signal> {
    let device = context.entry.subject.device.as_ref()?;
    let mut qps = suspects(Retry, device, context);
    qps.retain(|qp| qp.subject.pid().is_some() && !qp.makes_progress());
    // If the port has no other peer, the other traffic comes from that very host.
    let (hypothesis, problem) = match context.state.is_only_peer(&qps.first()?.subject) {
        true => (
            Hypothesis::possible(Cause::PeerClosed, &[Cause::PacketLoss]),
            Problem::OnlyProgramIsSilent,
        ),
        false => (
            Hypothesis::possible(Cause::PeerUnreachable, &[Cause::PacketLoss, Cause::PathBlocked]),
            Problem::RetriesBesideTraffic,
        ),
    };
    signal(streak, &qps, hypothesis, problem, context).map(Signal::warning)
}

/// The signal for the owner of `qps`, or for all of them as candidates.
fn signal(
    streak: Streak,
    qps: &[&QpRecord],
    hypothesis: Hypothesis,
    problem: Problem,
    Context { entry, state, .. }: &Context,
) -> Option<Signal> {
    // With no QP left, the last retries were of those that have just been taken down.
    if qps.iter().any(|qp| qp.subject.is_a_probe()) || (qps.is_empty() && state.sees_qps) {
        return None;
    }
    let mut candidates: Vec<Subject> = qps.iter().map(|qp| qp.subject.clone()).collect();
    candidates.iter_mut().for_each(|candidate| state.complete(candidate));
    let mut subject = entry.subject.clone();
    subject.fill_from(&common_to(candidates.iter()));
    let route_from = qps.first().and_then(|qp| qp.route_from).filter(|_| hypothesis == NO_ANSWER);
    let (mut hypothesis, mut problem) =
        routes::wrong_device(&subject, route_from, state).unwrap_or((hypothesis, problem));
    if subject.owner.is_some() {
        subject.qp = match qps {
            [only] if only.qp_type != Some(QpType::UD) => only.subject.qp,
            _ => None,
        };
    } else {
        (hypothesis, problem) =
            (hypothesis.at_most(Confidence::Possible), one_of(problem, &candidates));
        // A mount that only shares the port is not known to be hit.
        candidates.retain(|candidate| candidate.pid().is_some());
    }
    let signal = Signal::new(subject, hypothesis, Strength::Inferred, problem).citing(entry);
    Some(Signal { victims: candidates, repeats: true, pause: streak.gap * 2, ..signal })
}

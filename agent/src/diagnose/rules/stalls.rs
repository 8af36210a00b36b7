//! Endless retries. They raise no event and no error, and are normal under load, so they count only
//! while nothing on the port makes progress.

use std::collections::HashMap;
use std::time::Duration;

use super::counted_errors::one_of;
use super::counters::rise;
use super::{Context, routes};
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Signal, Strength};
use crate::diagnose::state::{PortId, QpRecord, common_to, port_of};
use crate::knowledge::counters::CounterKind::{self, *};
use crate::model::*;

const FEWEST_READINGS: u32 = 3;
/// A sender has at most about this many packets under way for each that is refused.
const WINDOW_PACKETS: u64 = 1000;

#[derive(Default)]
pub struct Stalls(HashMap<PortId, Streak>);

struct Streak {
    kind: CounterKind,
    since: Mono,
    last: Mono,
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
    pub fn apply(&mut self, context: &mut Context) {
        let (entry, now) = (context.entry, context.now);
        let (Event::PortCounters(reading), Some(port)) = (&entry.event, port_of(&entry.subject))
        else {
            return;
        };
        let earlier = self.0.remove(&port);
        let Some(kind) = only_activity(entry).filter(|_| reading.counts_packets()) else { return };
        let began = Mono(now.0.saturating_sub(reading.interval_ms.min(1000) * 1000));
        let fresh = Streak { kind, since: began, last: now, readings: 0 };
        let goes_on =
            |streak: &Streak| streak.kind == kind && now.since(streak.last) <= longest_gap(kind);
        let streak = earlier.filter(goes_on).unwrap_or(fresh);
        let pause = now.since(streak.last) * 2;
        let streak = Streak { last: now, readings: streak.readings.saturating_add(1), ..streak };
        if streak.readings == 2 && !context.state.sees_qps {
            context.requests.push(Request::Inventory);
        }
        if streak.readings >= FEWEST_READINGS
            && now.since(streak.since) >= context.state.stall_after()
        {
            context.signals.extend(stall(kind, context).map(|signal| Signal { pause, ..signal }));
        }
        self.0.insert(port, streak);
    }
}

/// The QPs that the port's retries can be of.
fn suspects<'a>(kind: CounterKind, device: &Device, context: &Context<'a>) -> Vec<&'a QpRecord> {
    let alive = || context.state.qps_on(device).filter(|qp| qp.gone.is_none());
    let is_busy =
        |qp: &&QpRecord| qp.is_in_use() && matches!(qp.state, Some(QpState::RTR | QpState::RTS));
    let busy: Vec<&QpRecord> = alive().filter(is_busy).collect();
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

fn stall(kind: CounterKind, context: &Context) -> Option<Signal> {
    let (entry, state) = (context.entry, context.state);
    let qps = suspects(kind, entry.subject.device.as_ref()?, context);
    // With no QP left, the last retries were of those that have just been taken down.
    if qps.iter().any(|qp| qp.subject.is_a_probe()) || (qps.is_empty() && state.sees_qps) {
        return None;
    }
    let mut candidates: Vec<Subject> = qps.iter().map(|qp| qp.subject.clone()).collect();
    candidates.iter_mut().for_each(|candidate| state.complete(candidate));
    let mut subject = entry.subject.clone();
    subject.fill_from(&common_to(candidates.iter()));
    let has_one_owner = subject.owner.is_some();
    subject.qp =
        qps.first().filter(|qp| has_one_owner && qp.is_in_use()).and_then(|qp| qp.subject.qp);
    let not_ready = Hypothesis::likely(Cause::ReceiverNotReady, &[]);
    let (mut hypothesis, mut problem) = match kind {
        PeerNotReady => (not_ready, Problem::PeerHasNoReceive),
        NotReady => (not_ready, Problem::NoReceivePosted),
        CreditWait => (Hypothesis::likely(Cause::Congestion, &[]), Problem::NothingCanBeSent),
        _ => routes::wrong_device(&subject, qps.first().and_then(|qp| qp.route_from), state)
            .unwrap_or((
                Hypothesis::likely(
                    Cause::PeerUnreachable,
                    &[Cause::PathBlocked, Cause::MtuMismatch, Cause::GidMismatch],
                ),
                Problem::EndlessRetries,
            )),
    };
    if !has_one_owner {
        (hypothesis, problem) =
            (hypothesis.at_most(Confidence::Possible), one_of(problem, &candidates));
        // A mount that only shares the port is not known to be hit.
        candidates.retain(|candidate| candidate.pid().is_some());
    }
    let signal = Signal::new(subject, hypothesis, Strength::Inferred, problem).citing(entry);
    let severity = signal.severity.max(Severity::Error);
    Some(Signal { victims: candidates, repeats: true, severity, ..signal })
}

//! QPs that fail: by an error completion or event where one is seen, and otherwise by flushes, error
//! counters and the states that a query finds.

use std::collections::VecDeque;
use std::time::Duration;

use super::counted_errors::{CountedError, CountedErrors, SKEW, one_of};
use super::printed_statuses::PrintedStatuses;
use super::{Context, ports, routes};
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Signal, Strength};
use crate::diagnose::state::{HostState, QP_LIMIT, QpRecord, common_to};
use crate::knowledge::{device_events, statuses};
use crate::model::Cause::*;
use crate::model::*;

/// A flush waits this long for the error, disconnect or counter that explains it.
const GRACE: Duration = Duration::from_millis(1500);
/// A QP that is destroyed this soon after an event was going already.
const ALREADY_EXITING: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Completions {
    /// Flushes, QPs in ERR and events that may yet prove to be part of a teardown, oldest first.
    waiting: VecDeque<(Mono, Box<Entry>)>,
    /// Listings of QPs that have just failed, for which no counter has been read yet.
    uncounted: VecDeque<(Mono, Box<Entry>)>,
    counted: CountedErrors,
    printed: PrintedStatuses,
}

impl Completions {
    pub fn apply(&mut self, context: &mut Context) {
        if self.printed.hold(context) {
            return;
        }
        let (entry, now) = (context.entry, context.now);
        let state = context.state;
        let qp = || state.qp(&entry.subject);
        match &entry.event {
            Event::CompletionError(completion) => self.completion(entry, completion, qp(), context),
            // At exit the kernel can destroy a program's memory regions before its QPs.
            Event::Async(Async { event: AsyncEvent::QP_ACCESS_ERR })
                if entry.subject.pid().is_some() =>
            {
                self.counted.note_named(&entry.subject, now);
                hold(&mut self.waiting, entry, context);
            }
            Event::Async(Async { event })
                if entry.subject.owner.is_some()
                    || entry.subject.qp.is_some()
                    || *event == AsyncEvent::CQ_ERR =>
            {
                self.name(of_event(entry, *event), context)
            }
            Event::QpListed(QpInfo { state, qp_type, .. }) if *qp_type != QpType::GSI => {
                let qp = qp();
                let is_news = qp.is_none_or(|qp| {
                    (qp.is_in_use() && qp.state != Some(QpState::ERR)) || qp.connected_unseen(entry)
                });
                let has_failed = *state == QpState::ERR && is_news;
                if self.counted.note_answer(entry, has_failed, now) && has_failed {
                    match self.counted.explaining(&entry.subject, qp) {
                        // The counter is already known, so there is nothing to wait for.
                        Some(_) => self.name(self.judge(entry.clone(), context.state), context),
                        None => hold(&mut self.waiting, entry, context),
                    }
                } else if has_failed && qp.is_some() {
                    hold(&mut self.uncounted, entry, context);
                }
            }
            Event::QpDestroyed => _ = self.counted.note_answer(entry, false, now),
            Event::QpState(QpTransition { new_state: QpState::ERR, old_state, .. })
                if *old_state != Some(QpState::ERR)
                    && context.incidents.holds_qp(&entry.subject) =>
            {
                context.signals.push(Signal::supporting(entry))
            }
            Event::PortCounters(_) => {
                self.counted.read(context);
                self.name_uncounted(context);
            }
            Event::Tick => self.tick(context),
            _ => {}
        }
    }

    fn name(&mut self, signal: Option<Signal>, context: &mut Context) {
        signal.iter().for_each(|signal| self.counted.note_named(&signal.subject, context.now));
        context.signals.extend(signal);
    }

    /// A listing can find a QP in ERR just before the counter is read. No query asks for it after that.
    fn name_uncounted(&mut self, context: &mut Context) {
        let (state, now) = (context.state, context.now);
        for (since, entry) in std::mem::take(&mut self.uncounted) {
            if self.counted.explaining(&entry.subject, state.qp(&entry.subject)).is_some() {
                self.counted.note_answer(&entry, true, now);
                self.name(self.judge(*entry, state), context);
            } else {
                self.uncounted.push_back((since, entry));
            }
        }
    }

    fn completion(
        &mut self,
        entry: &Entry,
        completion: &Completion,
        qp: Option<&QpRecord>,
        context: &mut Context,
    ) {
        // Drivers also pass other numbers to the function that names statuses.
        if entry.subject == Subject::default() {
            return;
        }
        let Completion { status, vendor_err, count, draining } = *completion;
        let Some(signal) = of_status(entry, status, vendor_err, Strength::Error, context.state)
        else {
            return;
        };
        match signal.cause() {
            FlushOnly if draining => {
                context.signals.push(Signal { flushes: count, ..Signal::supporting(entry) })
            }
            FlushOnly => hold(&mut self.waiting, entry, context),
            DeviceFatal => {
                let signal = Signal { strength: Strength::Device, ..signal.citing(entry) };
                context.signals.push(ports::with_users(signal, context));
            }
            _ => {
                self.counted.note_seen(&entry.subject, completion, context.now);
                // What was in flight when the peer disconnected may still fail.
                let is_late =
                    qp.is_some_and(|qp| qp.closed.is_some_and(|closed| closed < entry.at.mono));
                self.name(
                    Some(if is_late { Signal::supporting(entry) } else { signal.citing(entry) }),
                    context,
                );
            }
        }
    }

    fn tick(&mut self, context: &mut Context) {
        let (state, now) = (context.state, context.now);
        for entry in &self.printed.take_failures(context) {
            let Event::CompletionError(completion) = &entry.event else { continue };
            self.completion(entry, completion, None, context);
        }
        while let Some((_, entry)) =
            self.waiting.pop_front_if(|(since, _)| now.since(*since) >= GRACE)
        {
            let signal = match entry.event {
                Event::Async(Async { event }) => unless_exiting(&entry, event, state),
                _ => self.judge(*entry, state),
            };
            self.name(signal, context);
        }
        self.uncounted.retain(|(since, _)| now.since(*since) < SKEW);
        for error in self.counted.unclaimed(state, now) {
            context.signals.extend(blame_departed(&error, state));
        }
    }

    /// What a flush, or a QP found in ERR, comes to once the rest has been seen.
    fn judge(&self, mut entry: Entry, state: &HostState) -> Option<Signal> {
        let connected_unseen =
            state.qp(&entry.subject).is_some_and(|qp| qp.connected_unseen(&entry));
        let is_orderly = |qp: &QpRecord| {
            qp.closed.is_some()
                || (qp.never_connected && !connected_unseen)
                || qp.drained.is_some_and(|asked| asked < entry.at.mono)
        };
        let flushes = match entry.event {
            Event::CompletionError(completion) => completion.count,
            _ => None,
        };
        let was_orderly = match state.qp(&entry.subject) {
            Some(qp) => {
                entry.subject.fill_from(&qp.subject);
                is_orderly(qp)
            }
            None => entry.subject.pid().is_some_and(|pid| state.qps_of(pid).any(is_orderly)),
        };
        // QP 1 has a rule of its own.
        if was_orderly || entry.subject.qp.is_some_and(|qp| qp.num <= 1) {
            return flushes.map(|_| Signal { flushes, ..Signal::supporting(&entry) });
        }
        state.complete(&mut entry.subject);
        let counted = self.counted.explaining(&entry.subject, state.qp(&entry.subject));
        let subject = entry.subject.clone();
        let signal = match counted.and_then(|error| of_counted(&entry, error, state)) {
            Some(signal) => signal,
            // A kernel consumer's own requests are sound, and its peer would have disconnected.
            None if subject.peer.is_some() && subject.pid().is_none() => {
                let hypothesis = Hypothesis::possible(PeerUnreachable, &[PathBlocked, FlushOnly]);
                Signal::new(
                    subject,
                    hypothesis,
                    Strength::Inferred,
                    Problem::BrokenWithoutDisconnect,
                )
            }
            None => {
                let hypothesis = statuses::meaning(WcStatus::WR_FLUSH_ERR, None, None)?;
                Signal::new(subject, hypothesis, Strength::Aftermath, Problem::FirstErrorUnseen)
            }
        };
        let signal = counted.iter().fold(signal, |signal, error| signal.citing(&error.entry));
        Some(Signal { flushes, ..signal.citing(&entry) })
    }
}

fn hold(queue: &mut VecDeque<(Mono, Box<Entry>)>, entry: &Entry, context: &mut Context) {
    match queue.len() {
        QP_LIMIT.. => context.dropped += 1,
        _ => queue.push_back((context.now, Box::new(entry.clone()))),
    }
}

fn of_event(entry: &Entry, event: AsyncEvent) -> Option<Signal> {
    Some(Signal::of(
        entry,
        device_events::meaning(event)?,
        Strength::Error,
        Problem::QpEvent(event),
    ))
}

fn unless_exiting(entry: &Entry, event: AsyncEvent, state: &HostState) -> Option<Signal> {
    let mut destroyed = state.qps_of(entry.subject.pid()?).filter_map(|qp| qp.gone);
    let then = entry.at.mono;
    let is_exiting =
        destroyed.any(|when| when.since(then).max(then.since(when)) <= ALREADY_EXITING);
    of_event(entry, event).filter(|_| !is_exiting)
}

/// The signal of a status for the entry's subject, with no evidence yet.
fn of_status(
    Entry { subject, .. }: &Entry,
    status: WcStatus,
    vendor_err: Option<u32>,
    strength: Strength,
    state: &HostState,
) -> Option<Signal> {
    let driver = subject.device.as_ref().and_then(Device::known_driver);
    let hypothesis = statuses::meaning(status, vendor_err, driver)?;
    let (hypothesis, problem) = match hypothesis.cause {
        PeerUnreachable => {
            let qp = state.qp(subject).or_else(|| state.qps_of(subject.pid()?).next());
            let misrouted = routes::wrong_device(subject, qp.and_then(|qp| qp.route_from), state);
            misrouted.unwrap_or((hypothesis, Problem::PeerStoppedAcknowledging))
        }
        DeviceFatal => (hypothesis, Problem::DeviceFailed),
        _ => (hypothesis, Problem::Status(status)),
    };
    Some(Signal::new(subject.clone(), hypothesis, strength, problem))
}

fn of_counted(entry: &Entry, error: &CountedError, state: &HostState) -> Option<Signal> {
    let signal = of_status(entry, error.status?, None, Strength::Inferred, state)?;
    Some(Signal { hypothesis: signal.hypothesis.at_most(error.confidence), ..signal })
}

/// No query found the QP behind a counted error: it may have been destroyed since.
fn blame_departed(error: &CountedError, state: &HostState) -> Option<Signal> {
    let mut departed = error.departed(state);
    if error.status == Some(WcStatus::RETRY_EXC_ERR) {
        // A datagram awaits no acknowledgement.
        departed.retain(|qp| qp.qp_type != Some(QpType::UD) && !routes::is_to_itself(qp, state));
    }
    let not_closed = departed.iter().filter(|qp| qp.closed.is_none());
    let candidates: Vec<Subject> = not_closed.map(|qp| qp.subject.clone()).collect();
    if departed.iter().any(|qp| qp.subject.is_a_probe())
        || (candidates.is_empty() && !departed.is_empty())
    {
        return None;
    }
    let mut entry = error.entry.clone();
    entry.subject.fill_from(&common_to(candidates.iter()));
    let mut signal = of_counted(&entry, error, state).unwrap_or_else(|| {
        let hypothesis = Hypothesis::possible(FlushOnly, &[PeerUnreachable]);
        Signal::new(entry.subject.clone(), hypothesis, Strength::Aftermath, Problem::RequestFailed)
    });
    if signal.subject.owner.is_none() {
        signal.hypothesis.confidence = Confidence::Possible;
        signal.problem = one_of(signal.problem, &candidates);
        signal = signal.warning();
    }
    Some(Signal { victims: candidates, ..signal.citing(&entry) })
}

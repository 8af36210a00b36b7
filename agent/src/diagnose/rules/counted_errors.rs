//! Errors that only a port's counters show. An adapter tells the kernel nothing of a program's failed
//! requests, so a counter says what failed, and queries find whose it was.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::Context;
use super::counters::rise;
use crate::diagnose::problem::Problem;
use crate::diagnose::state::{HostState, PortId, QpRecord, port_of};
use crate::knowledge::counters::CounterKind::*;
use crate::knowledge::counters::STATUS_COUNTERS;
use crate::model::*;

/// A rise of a counter explains the failures found within this time, and the time that the queries take.
const LIFE: Duration = Duration::from_secs(4);
const QUERY_TIME: Duration = Duration::from_millis(20);
/// A device that answers slowly is asked less often, with pauses of up to this time.
const SLOWEST_ANSWER: Duration = Duration::from_secs(60);
/// The counters, the hooks and the queries all tell of one error within this time.
pub const SKEW: Duration = Duration::from_secs(3);
/// A job that has exited is named after this time, even if other jobs' QPs are yet to be queried.
const EXIT_GRACE: Duration = Duration::from_secs(8);
/// Without hooks, QPs are listed anew at most this often.
const RELIST: Duration = Duration::from_secs(10);
/// A QP gives up within this time of its last acknowledgement timeout, and after this many seconds of them.
const LAST_TIMEOUT: Duration = Duration::from_secs(20);
const ALL_TIMEOUTS: Duration = Duration::from_secs(150);
/// A QP with a limit on its RNR retries reaches it within this time.
const ALL_RNR_NAKS: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct CountedErrors {
    ports: BTreeMap<PortId, Port>,
    listed: Option<Mono>,
}

#[derive(Default)]
struct Port {
    error: Option<CountedError>,
    /// When a failed QP was last named.
    named: Option<Mono>,
    /// How many errors of each status the hooks saw, and when the last was.
    seen: BTreeMap<WcStatus, (u64, Mono)>,
    timeouts: Rises,
    rnr_naks: Rises,
    /// Failed completions less flushes, and when that last changed. Each is read at its own moment.
    balance: (i128, Mono),
}

/// The first and the last of a run of readings in which a counter rose.
#[derive(Default)]
struct Rises(Option<(Mono, Mono)>);

impl Rises {
    /// Takes in a reading, and returns how long the run has lasted. A longer gap than `pause` ends it.
    fn advance(&mut self, has_risen: bool, pause: Duration, now: Mono) -> Option<Duration> {
        self.0.take_if(|(_, last)| now.since(*last) > pause);
        if has_risen {
            self.0.get_or_insert((now, now)).1 = now;
        }
        self.0.map(|(first, _)| now.since(first))
    }
}

#[derive(Clone)]
pub struct CountedError {
    pub entry: Entry,
    pub status: Option<WcStatus>,
    /// How sure the status is.
    pub confidence: Confidence,
    /// Another error was counted before the QPs of the first were found, so a QP may have either.
    is_ambiguous: bool,
    /// How many errors of that status the counter has shown.
    count: u64,
    /// How many failed completions have been counted with them.
    failed: i128,
    /// How many failed QPs the queries have found for it.
    found: u64,
    since: Mono,
    until: Mono,
    unqueried: HashSet<u32>,
    /// When a process that was yet to be queried destroyed a QP.
    exited: Option<Mono>,
}

impl CountedErrors {
    pub fn note_named(&mut self, subject: &Subject, now: Mono) {
        if let Some(port) = port_of(subject) {
            self.ports.entry(port).or_default().named = Some(now);
        }
    }

    /// Takes in an error that a hook saw, and that the counters will show too.
    pub fn note_seen(&mut self, subject: &Subject, completion: &Completion, now: Mono) {
        let Some(port) = port_of(subject) else { return };
        let (count, last) =
            self.ports.entry(port).or_default().seen.entry(completion.status).or_default();
        (*count, *last) = (count.saturating_add(completion.count.unwrap_or(1)), now);
    }

    /// Takes in the answer to a query, or the end of a QP. Returns whether its port has a counted error.
    pub fn note_answer(&mut self, entry: &Entry, has_failed: bool, now: Mono) -> bool {
        let port = port_of(&entry.subject).and_then(|port| self.ports.get_mut(&port));
        let Some(error) = port.and_then(|port| port.error.as_mut()) else { return false };
        if entry.subject.qp.is_some_and(|qp| error.unqueried.remove(&qp.num)) {
            if entry.event == Event::QpDestroyed {
                error.exited.get_or_insert(now);
            }
            if error.unqueried.is_empty() {
                error.until = error.until.min(now.after(LIFE));
            }
        }
        // Sick firmware answers slowly, and the counter must outlast the queries.
        if has_failed {
            error.found += 1;
            let wait = if error.unqueried.is_empty() { LIFE } else { SLOWEST_ANSWER };
            error.until = error.until.max(now.after(wait));
        }
        true
    }

    /// The counted error that may explain a QP's failure: not one whose errors were all seen on other QPs.
    pub fn explaining(&self, subject: &Subject, qp: Option<&QpRecord>) -> Option<&CountedError> {
        let port =
            self.ports.get(&port_of(subject).filter(|_| !qp.is_some_and(|qp| qp.has_failed))?)?;
        let error = port.error.as_ref()?;
        port.seen_of(error).is_none_or(|seen| seen < error.count).then_some(error)
    }

    /// Takes in a reading of counters, and asks for the QPs that it can be about.
    pub fn read(&mut self, context: &mut Context) {
        let (entry, state, now) = (context.entry, context.state, context.now);
        let (Some(id), Some(device)) = (port_of(&entry.subject), &entry.subject.device) else {
            return;
        };
        let port = self.ports.entry(id).or_default();
        let failed = failed_sends(entry) + failed_others(entry);
        let Some((status, confidence, count)) = port.failure(entry, failed, now) else {
            port.error.iter_mut().for_each(|error| error.failed += failed);
            return;
        };
        let mut qps = suspects(device, state);
        qps.extend(seen_last_in(QpState::INIT, device, state));
        let earlier = port.error.take();
        let is_ambiguous = earlier.as_ref().is_some_and(|earlier| {
            port.has_qps_to_find(earlier)
                && (earlier.is_ambiguous || !earlier.continues_with(status, count, failed))
        });
        let (status, confidence) = match &earlier {
            Some(earlier) if status.is_none() && (is_ambiguous || earlier.awaits_completions()) => {
                (earlier.status, earlier.confidence)
            }
            _ => (status, confidence),
        };
        let before = earlier.as_ref().filter(|earlier| earlier.status == status);
        let unexplained = earlier.as_ref().filter(|earlier| earlier.status.is_none());
        let carried = before.or(unexplained).or(earlier.as_ref().filter(|_| is_ambiguous));
        port.error = Some(CountedError {
            entry: entry.clone(),
            status,
            confidence: if is_ambiguous { Confidence::Possible } else { confidence },
            is_ambiguous,
            count: count.saturating_add(before.map_or(0, |earlier| earlier.count)),
            failed: failed + carried.map_or(0, |earlier| earlier.failed),
            found: carried.map_or(0, |earlier| earlier.found),
            since: earlier.as_ref().map_or(now, |earlier| earlier.since),
            until: now.after(LIFE + QUERY_TIME * qps.len() as u32),
            unqueried: qps.iter().copied().collect(),
            exited: earlier.and_then(|earlier| earlier.exited),
        });
        // The error does not wait for these: they have no port yet, and may give no answer.
        qps.extend(seen_last_in(QpState::RESET, device, state));
        if !qps.is_empty() {
            context.requests.push(Request::QueryQps { device: device.name.to_string(), qps });
        }
        if !state.sees_qps && self.listed.is_none_or(|listed| now.since(listed) >= RELIST) {
            self.listed = Some(now);
            context.requests.push(Request::Inventory);
        }
    }

    /// The errors for which no query has found a QP, and for which it is time to name the candidates.
    pub fn unclaimed(&mut self, state: &HostState, now: Mono) -> Vec<CountedError> {
        let mut unclaimed = Vec::new();
        for port in self.ports.values_mut() {
            let is_open = port.error.as_ref().is_some_and(|error| error.until > now);
            port.seen.retain(|_, (_, last)| is_open || now.since(*last) < SKEW);
            let Some(error) = &mut port.error else { continue };
            let is_unnamed = port.named.is_none_or(|named| named.after(LIFE) < error.since);
            let job_has_exited =
                error.exited.take_if(|when| now.since(*when) >= EXIT_GRACE).is_some()
                    && error.departed(state).iter().any(|qp| has_exited(qp, state));
            if is_unnamed && (!is_open || job_has_exited) {
                // While QPs are yet to be queried, the exit may be a coincidence.
                let limit = if is_open { Confidence::Possible } else { Confidence::Likely };
                unclaimed.push(CountedError {
                    confidence: error.confidence.min(limit),
                    ..error.clone()
                });
            }
            port.error.take_if(|_| !is_open);
        }
        unclaimed
    }
}

impl Port {
    /// How many errors of that status the hooks saw.
    fn seen_of(&self, error: &CountedError) -> Option<u64> {
        self.seen.get(&error.status?).map(|&(seen, _)| seen)
    }

    /// Fewer of the error's QPs are known than were counted, and queries are still under way.
    fn has_qps_to_find(&self, error: &CountedError) -> bool {
        let known = i128::from(error.found) + i128::from(self.seen_of(error).unwrap_or(0));
        known < error.failed.max(error.count.into()) && !error.unqueried.is_empty()
    }

    /// What failed in a reading: the status if the counters tell it, how surely, and how often.
    fn failure(
        &mut self,
        entry: &Entry,
        failed: i128,
        now: Mono,
    ) -> Option<(Option<WcStatus>, Confidence, u64)> {
        let timeouts = self.timeouts.advance(rise(entry, Retry) > 0, LAST_TIMEOUT, now);
        let rnr_naks = self.rnr_naks.advance(rise(entry, PeerNotReady) > 0, SKEW, now);
        if failed != 0 {
            let carried = if now.since(self.balance.1) < SKEW { self.balance.0 } else { 0 };
            self.balance = (carried + failed, now);
        }
        let mut counted = STATUS_COUNTERS.iter().map(|&(kind, status)| (status, rise(entry, kind)));
        if let Some((status, count)) = counted.find(|&(_, count)| count > 0) {
            return Some((Some(status), Confidence::Likely, count));
        }
        if self.balance.0 <= 0 && failed < 0 {
            self.error.take_if(|error| error.status.is_none());
        }
        if failed <= 0 || self.balance.0 <= 0 {
            return None;
        }
        let sends = failed_sends(entry);
        let unknown = Some((None, Confidence::Possible, 0));
        if sends <= 0 || self.error.as_ref().is_some_and(CountedError::awaits_completions) {
            return unknown;
        }
        // Older mlx5 does not count retries exceeded. On a port that always has retries, they say less.
        let (status, confidence) = match (timeouts, rnr_naks) {
            (Some(run), _) if run < ALL_TIMEOUTS => (WcStatus::RETRY_EXC_ERR, Confidence::Likely),
            (Some(_), _) => (WcStatus::RETRY_EXC_ERR, Confidence::Possible),
            // Healthy programs get RNR NAKs too.
            (None, Some(run)) if run < ALL_RNR_NAKS => {
                (WcStatus::RNR_RETRY_EXC_ERR, Confidence::Possible)
            }
            (None, _) => return unknown,
        };
        Some((Some(status), confidence, sends.try_into().unwrap_or(u64::MAX)))
    }
}

/// Sends that ended in an error other than a flush. Each counter is read at its own moment, so it can be negative.
fn failed_sends(entry: &Entry) -> i128 {
    i128::from(rise(entry, SendError)) - i128::from(rise(entry, SendFlush))
}

/// The same for all other completions.
fn failed_others(entry: &Entry) -> i128 {
    i128::from(rise(entry, ErrorCompletion)) - i128::from(rise(entry, Flush))
}

impl CountedError {
    /// The counter of its status was read before that of failed completions.
    fn awaits_completions(&self) -> bool {
        self.failed < self.count.into()
    }

    /// Whether a later reading is of the same kind of error, or has the counters that this one lacked.
    fn continues_with(&self, status: Option<WcStatus>, count: u64, failed: i128) -> bool {
        match (self.status, status) {
            (Some(_), None) => self.awaits_completions(),
            (None, Some(_)) => self.failed + failed <= count.into(),
            (own, later) => own == later,
        }
    }

    /// The connected QPs of its port that were taken down when it was counted, or since.
    pub fn departed<'a>(&self, state: &'a HostState) -> Vec<&'a QpRecord> {
        let left_then = |qp: &&QpRecord| {
            qp.gone.or(qp.drained).is_some_and(|left| left.after(SKEW) >= self.since)
        };
        let qps = self.entry.subject.device.iter().flat_map(|device| state.qps_on(device));
        qps.filter(left_then).filter(|qp| !qp.never_connected).collect()
    }
}

fn has_exited(qp: &QpRecord, state: &HostState) -> bool {
    qp.subject.pid().is_some_and(|pid| state.qps_of(pid).all(|own| own.gone.is_some()))
}

/// Whether only a query shows its failure. Kernel consumers notice their own, which hooks then see.
fn is_unhooked(qp: &QpRecord, state: &HostState) -> bool {
    qp.subject.pid().is_some() || !state.sees_qps
}

/// The QPs that were last seen in that state of their set-up, and may have connected since.
fn seen_last_in(step: QpState, device: &Device, state: &HostState) -> Vec<u32> {
    let qps =
        state.qps_on(device).filter(|qp| is_unhooked(qp, state) && qp.may_have_connected_unseen());
    qps.filter(|qp| qp.state == Some(step)).filter_map(|qp| Some(qp.subject.qp?.num)).collect()
}

/// The QPs to query. A dead peer fails all its busy QPs, so one of each process and peer comes first.
fn suspects(device: &Device, state: &HostState) -> Vec<u32> {
    let can_matter = |qp: &&QpRecord| {
        is_unhooked(qp, state)
            && qp.is_in_use()
            && qp.gone.is_none()
            && qp.state != Some(QpState::ERR)
    };
    let mut turns: HashMap<_, u32> = HashMap::default();
    let mut suspects: Vec<(u32, u32)> = Vec::new();
    for QpRecord { subject, .. } in state.qps_on(device).filter(can_matter) {
        let turn = turns.entry((subject.pid(), subject.peer.map(Peer::host))).or_default();
        *turn += 1;
        suspects.extend(subject.qp.map(|qp| (*turn, qp.num)));
    }
    suspects.sort_unstable();
    suspects.into_iter().map(|(_, num)| num).collect()
}

/// A problem that a port's counters show, and that is one of the candidates'.
pub fn one_of(problem: Problem, candidates: &[Subject]) -> Problem {
    let owners: BTreeSet<&Owner> = candidates.iter().filter_map(|it| it.owner.as_ref()).collect();
    Problem::OneOf(Box::new(problem), owners.into_iter().cloned().collect())
}

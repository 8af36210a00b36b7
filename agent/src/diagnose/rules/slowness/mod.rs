//! Mounts whose requests take much longer than is usual there, and why.

mod nfsd;
mod port;
mod usual;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use foldhash::HashMap;

use self::nfsd::Nfsd;
use self::port::PortSigns;
use self::usual::{Sample, Usual, size_class};
use super::Context;
use crate::diagnose::problem::{Problem, RequestKind, SlowReason, Slowdown};
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::{PortId, port_of};
use crate::model::Cause::*;
use crate::model::probe::{Confirmation, Step};
use crate::model::*;

/// A burst is over sooner than this many readings.
const SLOW_READINGS: u32 = 3;
/// A slowdown is over when no reading has shown it for this long.
const PAUSE: Duration = Duration::from_secs(15);
/// Slow readings further apart than this are not one slowdown.
const LONGEST_GAP: Duration = Duration::from_secs(30);
/// Packet loss or a mild slowdown becomes usual only after this long. Learnt at once, the beginning of
/// a slowdown would hide the rest.
const SETTLING: Duration = Duration::from_secs(120);
/// The port's pause frames are read at every so many slow readings.
const PAUSES_EVERY: u32 = 4;
/// A request takes a few round trips. So the path is to blame if one takes this share of the delay,
/// and not if it takes less than the second.
const PATH_SHARE: f64 = 0.25;
const NEGLIGIBLE_SHARE: f64 = 0.125;
/// A connection manager takes about this long to answer, on any path.
const CM_TIME_MS: f64 = 2.0;

#[derive(Default)]
pub struct Slowness {
    /// The readings since the last tick. Those of one server are judged together.
    pending: Vec<Entry>,
    /// By the first path of each.
    mounts: HashMap<String, Mount>,
    ports: HashMap<PortId, PortSigns>,
    nfsd: Nfsd,
}

#[derive(Default)]
struct Mount {
    server: Option<SocketAddr>,
    usual: HashMap<(RequestKind, u32), Usual>,
    slow: Option<Spell>,
    /// When its requests last took their usual time.
    was_usual: Option<Mono>,
    /// When it last worked over a port that lost no packets.
    was_lossless: Option<Mono>,
    /// When it was last not even mildly slow.
    was_fast: Option<Mono>,
}

/// Slow readings in a row.
#[derive(Default)]
struct Spell {
    readings: u32,
    last: Mono,
    /// What a probe measured.
    round_trip: Option<Duration>,
    /// The surest verdict so far. One with a known reason stays, so that the incident does not go back and forth.
    verdict: Option<(Hypothesis, SlowReason)>,
}

/// One kind of request that has a usual time.
#[derive(Clone, Copy)]
struct Comparison {
    kind: RequestKind,
    now: Sample,
    usual: Sample,
}

impl Slowness {
    /// When the requests of one of these mounts last took their usual time.
    pub fn was_usual<'a>(&self, paths: impl IntoIterator<Item = &'a String>) -> Option<Mono> {
        paths.into_iter().filter_map(|path| self.mounts.get(path)?.was_usual).max()
    }

    pub fn apply(&mut self, context: &mut Context) {
        let entry = context.entry;
        match &entry.event {
            Event::NfsActivity(_) => self.pending.push(entry.clone()),
            Event::NfsdActivity(activity) => {
                context.signals.extend(self.nfsd.judge(entry, activity, context.now))
            }
            Event::PortCounters(_) | Event::PortTraffic(_) => {
                let signs = port_of(&entry.subject).and_then(|port| self.ports.get_mut(&port));
                signs.into_iter().for_each(|signs| signs.note(entry, context.now));
            }
            Event::ProbeResult(result) => {
                let spells = self.of_server(|server| Some(server.ip()) == entry.subject.addr());
                spells
                    .filter_map(|it| it.slow.as_mut())
                    .for_each(|it| it.round_trip = round_trip(result));
            }
            Event::MountRemoved => {
                entry.subject.mounts.iter().for_each(|path| _ = self.mounts.remove(path))
            }
            Event::Tick => self.judge_pending(context),
            _ => {}
        }
    }

    fn of_server(
        &mut self,
        is_wanted: impl Fn(SocketAddr) -> bool,
    ) -> impl Iterator<Item = &mut Mount> {
        self.mounts.values_mut().filter(move |mount| mount.server.is_some_and(&is_wanted))
    }

    fn judge_pending(&mut self, context: &mut Context) {
        let pending = std::mem::take(&mut self.pending);
        let readings = || {
            pending.iter().filter_map(|entry| match &entry.event {
                Event::NfsActivity(activity) => {
                    Some((entry, entry.subject.endpoint()?, &**activity))
                }
                _ => None,
            })
        };
        let mut servers: BTreeMap<SocketAddr, Operations> = BTreeMap::new();
        readings().for_each(|(_, server, activity)| {
            *servers.entry(server).or_default() += activity.total()
        });
        for (entry, server, activity) in readings() {
            let Some(path) =
                entry.subject.mounts.first().filter(|it| context.state.mounts.contains_key(*it))
            else {
                continue;
            };
            let mount = self.mounts.entry(path.clone()).or_default();
            mount.server = Some(server);
            let mut signs = port_of(&entry.subject).map(|port| self.ports.entry(port).or_default());
            signs.iter_mut().for_each(|signs| signs.expire(context.now));
            let is_lossy = signs.as_deref().is_some_and(PortSigns::loses_packets);
            let comparisons = mount.compare(activity, servers[&server], is_lossy, context.now);
            match &mut mount.slow {
                Some(spell) if spell.last == context.now => {
                    if spell.readings % PAUSES_EVERY == 1 {
                        context.requests.push(Request::ReadTraffic);
                    }
                    let signal = spell.signal(entry, &comparisons, signs.as_deref(), context);
                    context
                        .signals
                        .extend(signal.map(|it| Signal { scope: Scope::Service(server), ..it }));
                }
                _ => signs.into_iter().for_each(PortSigns::learn),
            }
        }
    }
}

fn round_trip(result: &Confirmation) -> Option<Duration> {
    let stage = result.stages.iter().find(|stage| stage.name == Step::Reject)?;
    Some(Duration::from_nanos(stage.latency?.p50_ns))
}

impl Mount {
    /// Takes a reading in, as slow or as usual. The slowest kind of request comes first.
    fn compare(
        &mut self,
        activity: &NfsActivity,
        of_server: Operations,
        is_lossy: bool,
        now: Mono,
    ) -> Vec<Comparison> {
        use RequestKind::*;
        // Its verdict must end with its incident, or the next slowdown would get the same cause.
        self.slow.take_if(|spell| {
            let gap = now.since(spell.last);
            gap > LONGEST_GAP || gap >= PAUSE && self.was_usual > Some(spell.last)
        });
        let kinds =
            [(Reads, activity.reads), (Writes, activity.writes), (Lookups, activity.lookups)];
        let samples = kinds.into_iter().filter(|(_, own)| own.operations > 0);
        let samples = samples
            .map(|(kind, own)| (kind, own, Sample::new(own, of_server, activity.interval_ms)));
        let mut comparisons = Vec::from_iter(samples.clone().filter_map(|(kind, own, now)| {
            Some(Comparison { kind, now, usual: self.usual.get(&(kind, size_class(own)))?.get()? })
        }));
        let was_slow = self.slow.as_ref().is_some_and(|spell| spell.readings >= SLOW_READINGS);
        if !is_lossy && !comparisons.is_empty() {
            self.was_lossless = Some(now);
        }
        let is_recent = |when: Option<Mono>| when.is_some_and(|when| now.since(when) < SETTLING);
        let has_new_loss = is_lossy && is_recent(self.was_lossless);
        let is_slow = |it: &Comparison| it.now.is_slow(it.usual, was_slow || has_new_loss);
        comparisons.sort_by_key(|it| std::cmp::Reverse((is_slow(it), it.now.latency())));
        if comparisons.first().is_some_and(is_slow) {
            let spell = self.slow.get_or_insert_default();
            (spell.readings, spell.last) = (spell.readings.saturating_add(1), now);
            return comparisons;
        }
        self.was_usual = Some(now);
        // One good reading does not end a slowdown, and what comes meanwhile is not yet usual.
        self.slow.take_if(|spell| !was_slow || now.since(spell.last) >= PAUSE);
        let is_mildly_slow = comparisons.iter().any(|it| it.now.is_slow(it.usual, true));
        if !is_mildly_slow {
            self.was_fast = Some(now);
        }
        let is_settling = has_new_loss || is_mildly_slow && is_recent(self.was_fast);
        for (kind, own, sample) in samples.filter(|_| self.slow.is_none() && !is_settling) {
            self.usual.entry((kind, size_class(own))).or_default().learn(own, sample);
        }
        comparisons
    }
}

impl Spell {
    fn signal(
        &mut self,
        entry: &Entry,
        comparisons: &[Comparison],
        signs: Option<&PortSigns>,
        context: &Context,
    ) -> Option<Signal> {
        let worst = *comparisons.first().filter(|_| self.readings >= SLOW_READINGS)?;
        let (counted, seen) = signs.and_then(PortSigns::reason).unzip();
        let reason = match (counted, self.server_or_path(worst, comparisons)) {
            _ if worst.now.has_usual_replies(worst.usual) => SlowReason::Backlog,
            (Some(SlowReason::Timeouts), timed @ SlowReason::ProbeIsSlow(_)) | (None, timed) => {
                timed
            }
            (Some(counted), _) => counted,
        };
        let hypothesis = hypothesis(reason, context.state.is_only_peer(&entry.subject));
        self.verdict.take_if(|(known, why)| {
            matches!(why, SlowReason::Unknown)
                || known.cause == hypothesis.cause && known.confidence == hypothesis.confidence
                || known.confidence < hypothesis.confidence
        });
        let (hypothesis, reason) = *self.verdict.get_or_insert((hypothesis, reason));
        let slowdown = Slowdown {
            kind: worst.kind,
            latency: worst.now.latency(),
            usual: worst.usual.latency(),
            reason,
        };
        let mut signal = Signal::of(entry, hypothesis, Strength::Slowdown, Problem::Slow(slowdown));
        signal.evidence.extend(seen.flatten());
        Some(Signal { repeats: true, pause: PAUSE, ..signal })
    }

    /// A slow path delays every request, and a probe too.
    fn server_or_path(&self, worst: Comparison, all: &[Comparison]) -> SlowReason {
        let delay_ms = worst.now.reply_ms - worst.usual.reply_ms;
        let share = |span: Duration| (span.as_secs_f64() * 1000.0 - CM_TIME_MS) / delay_ms;
        let fastest = all.iter().map(|it| it.now).min_by_key(|it| it.latency());
        let fastest = fastest.filter(|it| it.reply_ms < delay_ms * NEGLIGIBLE_SHARE);
        match (self.round_trip, fastest) {
            (_, Some(fastest)) => SlowReason::OthersAreFast(fastest.latency()),
            (Some(trip), _) if share(trip) >= PATH_SHARE => SlowReason::ProbeIsSlow(trip),
            (Some(trip), _) if share(trip) < NEGLIGIBLE_SHARE => SlowReason::ProbeIsFast(trip),
            _ => SlowReason::Unknown,
        }
    }
}

/// A port's counters are of all its peers together.
fn hypothesis(reason: SlowReason, is_only_peer: bool) -> Hypothesis {
    match reason {
        SlowReason::Backlog => Hypothesis::likely(ClientBacklog, &[]),
        SlowReason::Loss { .. } if is_only_peer => Hypothesis::likely(PacketLoss, &[]),
        SlowReason::Loss { .. } => Hypothesis::possible(PacketLoss, &[ServerSlow]),
        SlowReason::Timeouts => Hypothesis::possible(PacketLoss, &[PathSlow]),
        SlowReason::Congestion { .. } => Hypothesis::possible(Congestion, &[ServerSlow]),
        SlowReason::OthersAreFast(_) | SlowReason::ProbeIsFast(_) => {
            Hypothesis::likely(ServerSlow, &[])
        }
        SlowReason::ProbeIsSlow(_) => Hypothesis::likely(PathSlow, &[]),
        SlowReason::Unknown => Hypothesis::possible(ServerSlow, &[PathSlow]),
    }
}

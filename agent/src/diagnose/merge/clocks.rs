//! How far the hosts' clocks disagree, judged by the events that both ends of a connection saw.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use crate::model::recording::ClockOffset;
use crate::model::{Entry, Event, Severity, Subject, Time, spoken};

/// The two ends see one event this far apart at most, so less is no disagreement.
const TOLERANCE_US: u64 = 500_000;

#[derive(Default)]
pub struct Clocks {
    /// For each host that could be compared: with which, and how many microseconds it is ahead.
    offsets: HashMap<String, (String, i64)>,
}

impl Clocks {
    /// `differences` holds, for pairs of indices into `hosts`, how far the first is ahead of the second.
    pub(super) fn new(hosts: &[&str], differences: &BTreeMap<(usize, usize), i64>) -> Self {
        let mut neighbours = vec![Vec::new(); hosts.len()];
        for (&(a, b), &ahead) in differences {
            neighbours[a].push((b, ahead.saturating_neg()));
            neighbours[b].push((a, ahead));
        }
        let (mut offsets, mut is_placed) = (HashMap::new(), vec![false; hosts.len()]);
        for start in 0..hosts.len() {
            let (mut group, mut frontier) = (Vec::new(), VecDeque::from([(start, 0i64)]));
            while let Some((host, ahead)) = frontier.pop_front() {
                if !std::mem::replace(&mut is_placed[host], true) {
                    group.push((ahead, host));
                    let next = neighbours[host].iter();
                    frontier.extend(next.map(|&(other, more)| (other, ahead.saturating_add(more))));
                }
            }
            // Most clocks are right, so the median is the reference; of two, the one whose recording begins first.
            if group.len() > 2 {
                group.sort();
            }
            if let Some(&(base, reference)) =
                group.get(group.len().wrapping_sub(1) / 2).filter(|_| group.len() > 1)
            {
                for &(ahead, host) in &group {
                    let offset = (hosts[reference].to_owned(), ahead.saturating_sub(base));
                    offsets.insert(hosts[host].to_owned(), offset);
                }
            }
        }
        Self { offsets }
    }

    fn ahead(&self, host: &str) -> i64 {
        let ahead = self.offsets.get(host).map_or(0, |(_, ahead)| *ahead);
        if ahead.unsigned_abs() < TOLERANCE_US { 0 } else { ahead }
    }

    pub fn common_time(&self, host: &str, own: Time) -> Time {
        moved(own, self.ahead(host).saturating_neg())
    }

    /// Puts an entry of `host` on the common clock.
    pub fn correct(&self, host: &str, entry: &mut Entry) {
        shift(entry, self.ahead(host).saturating_neg());
    }

    /// Puts it back on its host's own clock.
    pub fn restored<'a>(&self, host: &str, entry: &'a Entry) -> Cow<'a, Entry> {
        let (mut entry, ahead) = (Cow::Borrowed(entry), self.ahead(host));
        if ahead != 0 {
            shift(entry.to_mut(), ahead);
        }
        entry
    }

    /// The `merge.clock` line of a host. `first` is the host whose recording begins first.
    pub(super) fn line(&self, host: &str, first: &str, time: Time) -> Option<Entry> {
        let (reference, ahead) = match self.offsets.get(host) {
            Some((reference, ahead)) => (reference.as_str(), Some(*ahead)),
            None => (first, None),
        };
        let (severity, message) = match (ahead, self.ahead(host)) {
            _ if reference == host => return None,
            (None, _) => (
                Severity::Info,
                format!(
                    "the clock of {host} cannot be compared with that of {reference}: \
                     no connection was seen to start or end on both"
                ),
            ),
            (_, 0) => (Severity::Info, format!("the clocks of {host} and {reference} agree")),
            (_, ahead) => (
                Severity::Warning,
                format!(
                    "the clock of {host} is {} {} that of {reference}; the timeline corrects for that",
                    spoken(Duration::from_micros(ahead.unsigned_abs() + 50_000)),
                    if ahead > 0 { "ahead of" } else { "behind" },
                ),
            ),
        };
        let offset =
            ClockOffset { reference_host: reference.into(), ahead_ms: ahead.map(|us| us / 1000) };
        Some(super::entry(time, severity, message, Subject::default(), Event::MergeClock(offset)))
    }
}

fn moved(time: Time, micros: i64) -> Time {
    if micros == 0 { time } else { Time::from_micros(time.micros().saturating_add(micros)) }
}

fn shift(entry: &mut Entry, micros: i64) {
    entry.at.time = moved(entry.at.time, micros);
    let verdict = match &mut entry.event {
        Event::IncidentOpened(verdict) | Event::IncidentUpdated(verdict) => verdict,
        Event::IncidentResolved(resolved) => &mut resolved.verdict,
        _ => return,
    };
    for seen in &mut verdict.evidence {
        seen.time = seen.time.map(|time| moved(time, micros));
    }
}

//! What a port has counted of late, which may say why the requests through it are slow.

use std::collections::VecDeque;
use std::time::Duration;

use super::usual::Average;
use crate::diagnose::problem::{LossSite, SlowReason};
use crate::diagnose::rules::counters::rise;
use crate::diagnose::signal::evidence;
use crate::knowledge::counters::CounterKind::{self, *};
use crate::model::{Entry, Event, Evidence, Mono, PortTraffic, per_second};

const WINDOW: Duration = Duration::from_secs(15);
/// Signs count if they show in this many readings of the window.
const READINGS: usize = 3;
/// A path loses packets if one in this many is sent again.
const ONE_IN: u64 = 1000;
/// Congestion marks and credit waits are normal under load, and count from this many times the usual.
const MORE_THAN_USUAL: f64 = 4.0;
/// Fewer pause frames a second cannot hold a fast link up for long: one lasts 0.3 ms at most at 100 Gb/s.
const MANY_PAUSES: f64 = 1000.0;

/// What is kept of a reading of counters.
#[derive(Clone, Copy)]
enum Count {
    Repeated,
    TimedOut,
    Packets,
    Damaged,
    Discarded,
    /// Marks that ask this host to slow down, and waits for credit.
    HeldBack,
    /// Marks that this host sent.
    Notified,
}

const KINDS: [&[CounterKind]; 7] = [
    CounterKind::REPEATS,
    &[Retry],
    &[Received, Sent],
    &[LinkError],
    &[Discard],
    &[Congestion, CreditWait],
    &[CongestionNotified],
];

#[derive(Default)]
pub struct PortSigns {
    readings: VecDeque<(Mono, [u64; KINDS.len()])>,
    latest: Option<Evidence>,
    traffic: Option<(Mono, PortTraffic, Evidence)>,
    usual_congestion: Average,
}

impl PortSigns {
    pub fn note(&mut self, entry: &Entry, now: Mono) {
        if let Event::PortTraffic(traffic) = &entry.event {
            self.traffic = Some((now, **traffic, evidence(entry)));
            return;
        }
        let total =
            |kinds: &[_]| kinds.iter().map(|&kind| rise(entry, kind)).fold(0, u64::saturating_add);
        self.expire(now);
        self.readings.push_back((now, KINDS.map(total)));
        self.latest = Some(evidence(entry));
    }

    pub fn expire(&mut self, now: Mono) {
        while self.readings.pop_front_if(|(when, _)| now.since(*when) > WINDOW).is_some() {}
        self.traffic.take_if(|(when, ..)| now.since(*when) > 2 * WINDOW);
    }

    /// Takes the present congestion for usual.
    pub fn learn(&mut self) {
        self.usual_congestion.learn(self.congestion());
    }

    pub fn loses_packets(&self) -> bool {
        let packets = self.sum(Count::Packets);
        self.lasts(Count::Repeated) && self.sum(Count::Repeated) >= packets / ONE_IN && packets > 0
    }

    /// The reason that the counters give, and their reading.
    pub fn reason(&self) -> Option<(SlowReason, Option<Evidence>)> {
        let traffic = self.traffic.as_ref().map(|(_, traffic, _)| traffic);
        if self.loses_packets() {
            let (repeated, packets) = (self.sum(Count::Repeated), self.sum(Count::Packets));
            let site = match () {
                _ if self.sum(Count::Damaged) > 0
                    || traffic.is_some_and(|it| it.fec_errors > Some(0)) =>
                {
                    LossSite::OwnLink
                }
                _ if self.sum(Count::Discarded) > 0 => LossSite::OwnPort,
                _ if self.sum(Count::TimedOut) == repeated => {
                    return Some((SlowReason::Timeouts, self.latest.clone()));
                }
                _ => LossSite::Elsewhere,
            };
            let percent = 100.0 * repeated as f64 / packets.max(repeated) as f64;
            return Some((SlowReason::Loss { percent, site }, self.latest.clone()));
        }
        if let Some((_, PortTraffic { pauses: Some(pauses), interval_ms, .. }, seen)) =
            &self.traffic
            && per_second(pauses.received.max(pauses.sent), *interval_ms) >= MANY_PAUSES
        {
            let reason = SlowReason::Congestion {
                is_receiver: pauses.sent > pauses.received,
                by_pauses: true,
            };
            return Some((reason, Some(seen.clone())));
        }
        let is_new = self.congestion() > self.usual_congestion.get()? * MORE_THAN_USUAL;
        let is_receiver = self.sum(Count::Notified) > self.sum(Count::HeldBack);
        (is_new && (self.lasts(Count::HeldBack) || self.lasts(Count::Notified))).then(|| {
            (SlowReason::Congestion { is_receiver, by_pauses: false }, self.latest.clone())
        })
    }

    fn congestion(&self) -> f64 {
        self.sum(Count::HeldBack) as f64 + self.sum(Count::Notified) as f64
    }

    fn sum(&self, count: Count) -> u64 {
        self.readings.iter().map(|(_, counts)| counts[count as usize]).fold(0, u64::saturating_add)
    }

    fn lasts(&self, count: Count) -> bool {
        self.readings.iter().filter(|(_, counts)| counts[count as usize] > 0).count() >= READINGS
    }
}

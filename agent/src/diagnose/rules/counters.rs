//! What a port's counters say of the link itself.

use std::collections::HashMap;
use std::time::Duration;

use super::Context;
use super::ports::Ports;
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Signal, Strength};
use crate::diagnose::state::{PortId, port_of};
use crate::knowledge::counters::{self, CounterKind, LINK_COUNTERS};
use crate::knowledge::drivers;
use crate::model::{Cause, Entry, Event, Mono};

/// A stray error is no fault: it takes this many readings with errors, each within a minute of the last.
const READINGS: u32 = 3;
const WINDOW: Duration = Duration::from_secs(60);
/// A link makes errors while it trains.
const TRAINING: Duration = Duration::from_secs(10);

/// By how much the counters of that kind rose, if the entry is a reading of counters.
pub fn rise(entry: &Entry, kind: CounterKind) -> u64 {
    let Event::PortCounters(reading) = &entry.event else { return 0 };
    let driver = entry.subject.driver_name();
    let alike =
        reading.counters.iter().filter(|it| drivers::counter_kind(driver, &it.name) == Some(kind));
    // The core and the driver may both count the same packets.
    let total = |of_the_core: bool| {
        let part =
            alike.clone().filter(|it| counters::core_kind(&it.name).is_some() == of_the_core);
        part.fold(0, |sum: u64, counter| sum.saturating_add(counter.delta))
    };
    total(true).max(total(false))
}

/// For each port and cause, how many readings in a row had errors, and when the last was.
#[derive(Default)]
pub struct LinkCounters(HashMap<(PortId, Cause), (u32, Mono)>);

impl LinkCounters {
    pub fn apply(&mut self, context: &mut Context, ports: &Ports) {
        let (entry, now) = (context.entry, context.now);
        let (Event::PortCounters(_), Some(port)) = (&entry.event, port_of(&entry.subject)) else {
            return;
        };
        if ports.up_since(&port).is_none_or(|since| now.since(since) < TRAINING) {
            return;
        }
        for (_, hypothesis) in LINK_COUNTERS.into_iter().filter(|&(kind, _)| rise(entry, kind) > 0)
        {
            let (readings, last) = self.0.entry((port.clone(), hypothesis.cause)).or_default();
            *readings = if now.since(*last) < WINDOW { readings.saturating_add(1) } else { 1 };
            *last = now;
            if *readings >= READINGS {
                let signal =
                    Signal::of(entry, hypothesis, Strength::Inferred, Problem::LinkCountersRise);
                context.signals.push(signal.warning());
            }
        }
    }
}

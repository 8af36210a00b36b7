//! A mount's requests over time, in memory that does not grow with that time.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::{NfsActivity, Operations, Time};

/// With more slots than this, each becomes twice as long.
const SLOT_LIMIT: usize = 4096;

/// The requests of some intervals together. Idle time is not among them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub requests: Operations,
    pub interval_ms: u64,
}

impl Load {
    pub fn add(&mut self, more: Self) {
        self.requests += more.requests;
        self.interval_ms = self.interval_ms.saturating_add(more.interval_ms);
    }
}

/// A slot lasts two to the power of `slot_bits` microseconds.
#[derive(Default)]
pub(crate) struct LoadHistory {
    slot_bits: u32,
    slots: BTreeMap<i64, Load>,
}

impl LoadHistory {
    pub fn note(&mut self, time: Time, activity: &NfsActivity) {
        let load = Load { requests: activity.total(), interval_ms: activity.interval_ms };
        self.slots.entry(time.micros() >> self.slot_bits).or_default().add(load);
        while self.slots.len() > SLOT_LIMIT {
            self.slot_bits += 1;
            for (slot, load) in std::mem::take(&mut self.slots) {
                self.slots.entry(slot >> 1).or_default().add(load);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Time, Load)> {
        self.slots.iter().map(|(slot, load)| (Time::from_micros(slot << self.slot_bits), *load))
    }

    /// `None` if no request finished in that time.
    pub fn during(&self, span: Range<Time>) -> Option<Load> {
        let loads = self.iter().filter(|(time, _)| span.contains(time)).map(|(_, load)| load);
        loads.reduce(|mut sum, more| {
            sum.add(more);
            sum
        })
    }
}

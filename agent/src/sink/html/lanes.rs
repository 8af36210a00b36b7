//! Sorts entries into lanes and counts repeats, in memory that does not grow with their number.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::model::{Entry, Event, Severity, Subject, Time};

/// When a lane holds more marks, its time slots double.
const MARK_LIMIT: usize = 512;
const GROUP_LIMIT: usize = 12;
/// Of each kind on a host; the rest share one lane.
const LANE_LIMIT: usize = 12;
const COUNTER_LIMIT: usize = 16;
const OWNER_LIMIT: usize = 3;

/// Messages that differ only in their numbers.
#[derive(Clone)]
pub struct MessageGroup {
    pub time: Time,
    pub severity: Severity,
    pub message: String,
    pub count: u64,
}

/// What happened in one slot of time.
#[derive(Clone)]
pub struct Mark {
    pub first: Time,
    pub last: Time,
    pub severity: Severity,
    pub count: u64,
    pub groups: Vec<MessageGroup>,
}

impl Mark {
    fn new(time: Time, severity: Severity, message: Option<&str>, count: u64) -> Self {
        let group =
            message.map(|message| MessageGroup { time, severity, message: message.into(), count });
        Self { first: time, last: time, severity, count, groups: group.into_iter().collect() }
    }

    pub fn add(&mut self, other: Self) {
        (self.first, self.last) = (self.first.min(other.first), self.last.max(other.last));
        self.severity = self.severity.max(other.severity);
        self.count = self.count.saturating_add(other.count);
        for group in other.groups {
            let is_alike = |own: &&mut MessageGroup| {
                without_digits(&own.message).eq(without_digits(&group.message))
            };
            match self.groups.iter_mut().find(is_alike) {
                Some(own) => {
                    (own.time, own.count) = (own.time.min(group.time), own.count + group.count)
                }
                None => self.groups.push(group),
            }
        }
        if self.groups.len() > GROUP_LIMIT {
            self.groups.sort_by_key(|group| std::cmp::Reverse(group.severity));
            self.groups.truncate(GROUP_LIMIT);
        }
    }

    pub fn worst_message(&self) -> &str {
        let worst = self.groups.iter().find(|group| group.severity == self.severity);
        worst.map_or("", |group| &group.message)
    }

    /// How many events are in none of the groups that were kept.
    pub fn unlisted(&self) -> u64 {
        self.count - self.groups.iter().map(|group| group.count).sum::<u64>()
    }

    /// The count in at most four characters, and nothing for a single event.
    pub fn short_count(&self) -> String {
        match self.count {
            ..2 => String::new(),
            2..1000 => self.count.to_string(),
            1000..1_000_000 => format!("{}k", self.count / 1000),
            _ => format!("{}M", (self.count / 1_000_000).min(999)),
        }
    }
}

fn without_digits(message: &str) -> impl Iterator<Item = u8> {
    message.bytes().filter(|byte| !byte.is_ascii_digit())
}

/// Marks by slot. A slot lasts two to the power of `slot_bits` milliseconds.
#[derive(Default)]
pub struct Marks {
    slot_bits: u32,
    slots: BTreeMap<i64, Mark>,
}

impl Marks {
    fn add(&mut self, mark: Mark) {
        self.put(mark);
        while self.slots.len() > MARK_LIMIT {
            self.slot_bits += 1;
            std::mem::take(&mut self.slots).into_values().for_each(|mark| self.put(mark));
        }
    }

    fn put(&mut self, mark: Mark) {
        let slot = (mark.first.micros() / 1000) >> self.slot_bits;
        match self.slots.get_mut(&slot) {
            Some(own) => own.add(mark),
            None => _ = self.slots.insert(slot, mark),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mark> {
        self.slots.values()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Host,
    Mount,
    Connection,
    Port,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A lane's kind and name. The name is empty for the host's own, and for those past the limit.
pub type LaneKey = (Kind, String);

#[derive(Default)]
pub struct Lane {
    /// Kept apart, so that weeks of routine do not widen the time slots of the errors.
    pub notable: Marks,
    pub routine: Marks,
    pub owners: BTreeSet<String>,
}

#[derive(Default)]
pub struct Host {
    pub lanes: BTreeMap<LaneKey, Lane>,
    /// By port and name. A mark's count is the rise.
    pub counters: BTreeMap<(String, String), Marks>,
}

impl Host {
    pub fn note(&mut self, entry: &Entry) {
        let Entry { at, event, subject, .. } = entry;
        if let (Event::PortCounters(read), Some(port)) = (event, &subject.device) {
            for counter in &read.counters {
                let key = (port.to_string(), counter.name.clone());
                if self.counters.len() < COUNTER_LIMIT || self.counters.contains_key(&key) {
                    let rise = Mark::new(at.time, entry.severity, None, counter.delta);
                    self.counters.entry(key).or_default().add(rise);
                }
            }
            return;
        }
        // These have charts, or would fill every lane.
        if matches!(event, Event::NfsActivity(_) | Event::NfsdActivity(_) | Event::PortTraffic(_)) {
            return;
        }
        let mut keys = self.lanes_of(subject);
        let is_of_mounts =
            matches!(event, Event::NfsQueue(_) | Event::MountAdded(_) | Event::MountRemoved);
        if event.verdict().is_none() {
            let kind =
                keys.iter().map(|key| key.0).find(|&kind| (kind == Kind::Mount) == is_of_mounts);
            keys.retain(|key| kind.is_none_or(|kind| key.0 == kind));
        }
        for key in keys {
            let names_owners = key.0 == Kind::Connection;
            let lane = self.lanes.entry(key).or_default();
            let owner = subject.owner.as_ref().filter(|owner| !owner.is_connection_manager());
            if names_owners && lane.owners.len() < OWNER_LIMIT {
                lane.owners.extend(
                    owner
                        .and_then(|owner| owner.module.as_ref().or(owner.comm.as_ref()))
                        .map(ToString::to_string),
                );
            }
            // An incident is a bar, drawn from the incident history.
            if event.verdict().is_none() {
                let is_routine = entry.is_routine() && !matches!(event, Event::KernelLog(_));
                let marks = if is_routine { &mut lane.routine } else { &mut lane.notable };
                marks.add(Mark::new(at.time, entry.severity, Some(&entry.message), 1));
            }
        }
        if let Event::DeviceState(device) = event {
            for port in &device.ports {
                let key = self.key(Kind::Port, format!("{}/{}", device.name, port.port));
                self.lanes.entry(key).or_default();
            }
        }
    }

    /// The lanes that a subject touches: its mounts, and its connection or else its port or host.
    pub fn lanes_of(&self, subject: &Subject) -> Vec<LaneKey> {
        let mounts = subject.mounts.iter().take(LANE_LIMIT);
        let mut keys: Vec<LaneKey> =
            mounts.map(|mount| self.key(Kind::Mount, mount.clone())).collect();
        keys.dedup();
        keys.push(match (&subject.peer, &subject.device) {
            (Some(peer), _) => self.key(Kind::Connection, peer.host().to_string()),
            // Nearly every device has one port, and then its events are that port's.
            (None, Some(device)) => {
                self.key(Kind::Port, format!("{}/{}", device.name, device.port.unwrap_or(1)))
            }
            (None, None) => (Kind::Host, String::new()),
        });
        keys
    }

    /// Past the limit, it is the key of the shared lane.
    fn key(&self, kind: Kind, name: String) -> LaneKey {
        let key = (kind, name);
        let has_room = || self.lanes.keys().filter(|own| own.0 == kind).count() < LANE_LIMIT;
        if self.lanes.contains_key(&key) || has_room() { key } else { (kind, String::new()) }
    }
}

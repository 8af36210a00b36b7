//! Marks the lines about what is under maintenance. A mute changes neither the diagnosis nor the recording.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::filter::PeerPattern;
use crate::model::{Cause, Entry, Event, Moment, Time};

/// A line is muted if it meets every condition that is given.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Mute {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<PeerPattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mount: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    pub until: Time,
}

impl Mute {
    fn covers(&self, entry: &Entry, mount: Option<&String>) -> bool {
        let Entry { subject, event, .. } = entry;
        let is_peer =
            |pattern: &PeerPattern| subject.peer.is_some_and(|own| pattern.contains(&own));
        let is_device = |name: &String| {
            subject.device.iter().any(|own| own.name == *name || own.to_string() == *name)
        };
        self.peer.as_ref().is_none_or(is_peer)
            && self.device.as_ref().is_none_or(is_device)
            && self.cause.is_none_or(|cause| event.verdict().is_some_and(|own| own.cause == cause))
            && self.mount.as_ref().is_none_or(|path| mount.map(Path::new) == Some(Path::new(path)))
    }
}

/// The conditions, such as `peer 192.0.2.2 and cause peer-unreachable`.
impl fmt::Display for Mute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions = [
            self.peer.as_ref().map(|peer| format!("peer {peer}")),
            self.mount.as_ref().map(|mount| format!("mount {mount}")),
            self.device.as_ref().map(|device| format!("device {device}")),
            self.cause.map(|cause| format!("cause {cause}")),
        ];
        f.write_str(&conditions.into_iter().flatten().collect::<Vec<_>>().join(" and "))
    }
}

#[derive(Default)]
pub(super) struct Mutes {
    pub list: Vec<Mute>,
    /// The latest line of each open incident, and how it was marked.
    open: BTreeMap<String, (Entry, Option<Time>)>,
}

impl Mutes {
    /// Until when the entry is muted. Call this once for each entry, in order.
    pub fn mark(&mut self, entry: &Entry) -> Option<Time> {
        let until = muted_until(&self.list, entry, entry.at.time);
        let Some(id) = &entry.incident else { return until };
        match entry.event {
            // The end is marked as the rest was: nobody needs it who was not told of the incident.
            Event::IncidentResolved(_) => self.open.remove(id).map_or(until, |(_, mark)| mark),
            Event::IncidentOpened(_) | Event::IncidentUpdated(_) => {
                self.open.insert(id.clone(), (entry.clone(), until));
                until
            }
            _ => self.open.get(id).map_or(until, |(_, mark)| *mark),
        }
    }

    /// An update for each open incident whose mute has begun or ended since its latest line.
    pub fn updates(&self, now: Moment) -> Vec<Entry> {
        let changed = (self.open.values())
            .filter(|(entry, mark)| muted_until(&self.list, entry, now.time) != *mark);
        let update = |(entry, _): &(Entry, _)| {
            let event = Event::IncidentUpdated(entry.event.verdict()?.clone());
            Some(Entry { at: now, event, ..entry.clone() })
        };
        changed.filter_map(update).collect()
    }
}

/// A line with several mounts is muted only while all of them are.
fn muted_until(mutes: &[Mute], entry: &Entry, now: Time) -> Option<Time> {
    let until = |mount| {
        let active = mutes.iter().filter(|mute| mute.until > now && mute.covers(entry, mount));
        active.map(|mute| mute.until).max()
    };
    entry.subject.mounts.iter().map(Some).map(until).min().unwrap_or_else(|| until(None))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::samples::entry;
    use super::*;

    const UNTIL: &str = "2026-01-02T04:00:00Z";

    fn mutes(conditions: Value) -> Mutes {
        let mut list = conditions.as_array().unwrap().clone();
        list.iter_mut().for_each(|mute| mute["until"] = UNTIL.into());
        Mutes { list: serde_json::from_value(list.into()).unwrap(), ..Mutes::default() }
    }

    fn opened() -> Entry {
        let subject = json!({"peer": {"addr": "192.0.2.2"}, "device": {"name": "mlx5_0", "port": 1}, "mounts": ["/a", "/b"]});
        entry("incident.opened", subject)
    }

    #[test]
    fn every_condition_must_hold_and_every_mount_be_covered() {
        for (conditions, is_muted) in [
            (json!([{"peer": "192.0.2.0/24"}]), true),
            (json!([{"peer": "192.0.2.3"}]), false),
            (json!([{"device": "mlx5_0/1", "cause": "peer-unreachable"}]), true),
            (json!([{"device": "mlx5_0", "cause": "port-down"}]), false),
            (json!([{"mount": "/a"}]), false),
            (json!([{"mount": "/a"}, {"mount": "/b/"}]), true),
        ] {
            assert_eq!(
                mutes(conditions.clone()).mark(&opened()).is_some(),
                is_muted,
                "{conditions}"
            );
        }
    }

    #[test]
    fn an_incident_that_outlasts_its_mute_is_announced_again() {
        let mut mutes = mutes(json!([{"cause": "peer-unreachable"}]));
        assert!(mutes.mark(&opened()).is_some());
        assert!(mutes.mark(&entry("qp.destroyed", json!({"incident": "i1"}))).is_some());
        assert_eq!(mutes.updates(opened().at), []);
        let later = entry("agent.tick", json!({"time": UNTIL})).at;
        let [update] = &mutes.updates(later)[..] else { panic!("one update") };
        assert_eq!((update.event.kind(), mutes.mark(update)), ("incident.updated", None));
        assert_eq!(mutes.updates(later), []);
    }
}

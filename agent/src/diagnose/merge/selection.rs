//! The part of a timeline that was asked for. An incident comes whole or not at all: if it is wanted
//! from some line on, its opening is given first.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use crate::model::{Cause, Entry, Event, Origin, Subject, Time};

/// An empty list wants everything.
#[derive(Clone, Default)]
pub struct Wanted {
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub mounts: Vec<String>,
    /// `mlx5_0`, or `mlx5_0/1`.
    pub devices: Vec<String>,
    pub causes: Vec<Cause>,
}

impl Wanted {
    fn has_location(&self, subject: &Subject) -> bool {
        // Paths compare by their parts, so a trailing slash does not matter.
        let is_mount =
            |wanted: &String| subject.mounts.iter().any(|own| Path::new(own) == Path::new(wanted));
        let is_device = |wanted: &String| {
            subject
                .device
                .as_ref()
                .is_some_and(|own| own.name == *wanted || own.to_string() == *wanted)
        };
        (self.mounts.is_empty() || self.mounts.iter().any(is_mount))
            && (self.devices.is_empty() || self.devices.iter().any(is_device))
    }

    fn has(&self, entry: &Entry) -> bool {
        let cause = entry.event.verdict().map(|verdict| verdict.cause);
        self.has_location(&entry.subject)
            && (self.causes.is_empty() || cause.is_some_and(|cause| self.causes.contains(&cause)))
    }
}

/// A run's open incidents: for each, its opening and its latest update, unless they have been given.
#[derive(Default)]
struct RunState {
    incidents: HashMap<String, Vec<Entry>>,
    /// The run has reached `since`.
    is_in_window: bool,
}

pub struct Selection {
    wanted: Wanted,
    wants_all: bool,
    runs: HashMap<Arc<Origin>, RunState>,
}

impl Selection {
    pub fn new(wanted: Wanted) -> Self {
        let Wanted { since, until, mounts, devices, causes } = &wanted;
        let wants_all =
            since.or(*until).is_none() && mounts.len() + devices.len() + causes.len() == 0;
        Self { wanted, wants_all, runs: HashMap::new() }
    }

    /// Passes the entry to `give` if it is wanted, after any that were held back for it.
    pub fn take<E>(
        &mut self,
        origin: &Arc<Origin>,
        entry: &Entry,
        mut give: impl FnMut(&Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let Self { wanted, wants_all, runs } = self;
        if *wants_all {
            return give(entry);
        }
        if wanted.until.is_some_and(|until| entry.at.time > until) {
            return Ok(());
        }
        let run = runs.entry(origin.clone()).or_default();
        if !run.is_in_window && wanted.since.is_none_or(|since| entry.at.time >= since) {
            run.is_in_window = true;
            let due =
                run.incidents.values_mut().filter(|held| held.iter().any(|line| wanted.has(line)));
            let mut due: Vec<Vec<Entry>> = due.map(std::mem::take).collect();
            due.sort_by_key(|held| held.first().map(|line| (line.at.mono, line.incident.clone())));
            due.iter().flatten().try_for_each(&mut give)?;
        }
        let held = entry.incident.as_ref().and_then(|id| run.incidents.get(id));
        let is_wanted = held.is_some_and(Vec::is_empty)
            || run.is_in_window && (wanted.has(entry) || entry.event.kind().starts_with("agent."));
        let (Some(id), Some(_)) = (entry.incident.clone(), entry.event.verdict()) else {
            return if is_wanted { give(entry) } else { Ok(()) };
        };
        let is_over = matches!(entry.event, Event::IncidentResolved(_));
        let mut held = run.incidents.remove(&id).unwrap_or_default();
        held.truncate(if is_wanted { 2 } else { 1 });
        held.push(entry.clone());
        if is_wanted {
            held.drain(..).try_for_each(|held| give(&held))?;
        }
        if !is_over {
            run.incidents.insert(id, held);
        }
        Ok(())
    }
}

//! Turns lines into entries: a recording is diagnosed again, and a saved stream passes unchanged.

use std::collections::HashMap;
use std::sync::Arc;

use crate::diagnose::{Diagnosis, describe};
use crate::model::recording::Recorded;
use crate::model::{Entry, Event, Loss, Observation, Origin, Subject};

/// The `source` of `agent.loss` for lines that were recorded but cannot be read.
const SOURCE: &str = "recording";

/// The runs that are recordings.
#[derive(Default)]
pub struct Reruns {
    runs: Vec<Rerun>,
    run_index: HashMap<Arc<Origin>, usize>,
    latest: usize,
    hides_routine: bool,
}

impl Reruns {
    /// With `hides_routine`, routine entries may come without a message.
    pub fn new(hides_routine: bool) -> Self {
        Self { hides_routine, ..Self::default() }
    }

    /// Passes the entries that come of a line to `give`.
    pub fn take<E>(
        &mut self,
        Recorded { origin, seq, entry }: &mut Recorded,
        mut give: impl FnMut(&Arc<Origin>, &mut Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut give = |entry: &mut Entry| give(origin, entry);
        let entry = entry.as_deref_mut();
        let event = entry.as_ref().map(|entry| &entry.event);
        if self.runs.get(self.latest).is_none_or(|run| run.origin != *origin) {
            self.latest = match (self.run_index.get(origin), event) {
                (Some(&index), _) => index,
                // Only recordings hold ticks, so one that lost its first line is known by them.
                (None, Some(Event::RecordingSegment(_) | Event::Tick)) => {
                    self.run_index.insert(origin.clone(), self.runs.len());
                    self.runs.push(Rerun::new(origin.clone(), *seq, self.hides_routine));
                    self.runs.len() - 1
                }
                (
                    None,
                    Some(Event::MergeClock(_) | Event::MergeConnection(_) | Event::MergeBlame(_)),
                ) => return Ok(()),
                (None, _) => return entry.map_or(Ok(()), give),
            };
        }
        self.runs[self.latest].take(*seq, entry, &mut give)
    }
}

struct Rerun {
    origin: Arc<Origin>,
    /// `None` until the first observation, and after the last.
    diagnosis: Option<Box<Diagnosis>>,
    next_seq: u64,
    /// The lines before this one are an inventory of what the diagnosis knows already.
    known_before: u64,
    hides_routine: bool,
}

impl Rerun {
    fn new(origin: Arc<Origin>, seq: u64, hides_routine: bool) -> Self {
        Self { origin, diagnosis: None, next_seq: seq, known_before: 0, hides_routine }
    }

    fn take<E>(
        &mut self,
        seq: u64,
        entry: Option<&mut Entry>,
        give: &mut impl FnMut(&mut Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        // A segment may be given twice: in a bundle, say, and in its folder.
        let Some(missing) = seq.checked_sub(self.next_seq) else { return Ok(()) };
        self.next_seq = seq.saturating_add(1);
        let Some(entry) = entry.filter(|_| seq >= self.known_before) else { return Ok(()) };
        let has_begun = self.diagnosis.is_some();
        // The recorder reports its own losses.
        let is_reported =
            matches!(&entry.event, Event::RecordingSegment(segment) if segment.lost > 0);
        if missing > 0 && !is_reported {
            let event = Event::AgentLoss(Loss { source: SOURCE.into(), lost: missing });
            give(&mut describe(Observation { at: entry.at, subject: Subject::default(), event }))?;
        }
        match &entry.event {
            Event::RecordingSegment(segment) => {
                if has_begun && missing == 0 && !is_reported {
                    self.known_before = self.next_seq.saturating_add(segment.inventory_lines);
                } else if let Some(diagnosis) = &mut self.diagnosis {
                    diagnosis.forget_host();
                }
                Ok(())
            }
            // The inventory that follows a gap starts with this too.
            Event::AgentStart(_) if has_begun => Ok(()),
            _ => self.observe(entry, give),
        }
    }

    fn observe<E>(
        &mut self,
        entry: &mut Entry,
        give: &mut impl FnMut(&mut Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let diagnosis = self.diagnosis.get_or_insert_with(|| {
            Diagnosis { hides_routine: self.hides_routine, ..Diagnosis::new(&self.origin.run) }
                .into()
        });
        let mut derived = diagnosis.interpret(entry).entries;
        if matches!(entry.event, Event::AgentStop(_)) {
            self.diagnosis = None;
        }
        match entry.event {
            Event::RecordingIncident(_) => derived.iter_mut().try_for_each(give),
            Event::Tick => derived.iter_mut().chain([entry]).try_for_each(give),
            _ => [entry].into_iter().chain(&mut derived).try_for_each(give),
        }
    }
}

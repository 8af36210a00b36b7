//! The entries of one run, kept in memory so that its files need not be read a second time.

use std::sync::Arc;

use crate::model::recording::Recorded;
use crate::model::{Entry, Event, Origin, Severity, Subject, Time};

const SECOND_US: i64 = 1_000_000;

enum Item {
    Entry(Box<Entry>),
    /// Ticks with nothing between them, which is nearly all of a healthy host's recording.
    Ticks {
        first: Time,
        last: Time,
    },
}

#[derive(Default)]
pub(crate) struct KeptEntries(Vec<(Arc<Origin>, Item)>);

impl KeptEntries {
    /// Returns about how many more bytes are now in use.
    pub fn push(&mut self, origin: &Arc<Origin>, entry: &Entry) -> usize {
        let time = entry.at.time;
        let (item, bytes) = match (&entry.event, self.0.last_mut()) {
            (Event::Tick, Some((own, Item::Ticks { last, .. })))
                if own == origin
                    && (0..2 * SECOND_US).contains(&(time.micros() - last.micros())) =>
            {
                *last = time;
                return 0;
            }
            (Event::Tick, _) => (Item::Ticks { first: time, last: time }, 0),
            (event, _) => {
                let texts = event.verdict().map_or(1, |verdict| verdict.evidence.len() + 4);
                (Item::Entry(Box::new(entry.clone())), size_of::<Entry>() + texts * 256)
            }
        };
        self.0.push((origin.clone(), item));
        bytes + size_of::<(Arc<Origin>, Item)>()
    }

    /// The entries in their order. The time of a tick may be off by less than a second.
    pub fn into_lines(self) -> impl Iterator<Item = Recorded> {
        self.0.into_iter().flat_map(|(origin, item)| {
            let (ticks, end) = match item {
                Item::Entry(entry) => (0..0, entry),
                Item::Ticks { first, last } => (first.micros()..last.micros(), tick(last)),
            };
            let ticks = ticks.step_by(SECOND_US as usize).map(Time::from_micros).map(tick);
            let line = move |entry| Recorded { origin: origin.clone(), seq: 0, entry: Some(entry) };
            ticks.chain([end]).map(line)
        })
    }
}

fn tick(time: Time) -> Box<Entry> {
    Box::new(super::entry(time, Severity::Info, String::new(), Subject::default(), Event::Tick))
}

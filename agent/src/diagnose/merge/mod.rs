//! Makes one timeline of recordings: each run is diagnosed again, and the hosts' lines are put in order.

mod blame;
mod clocks;
mod conclusion;
mod host_log;
mod kept;
mod links;
mod rerun;
mod selection;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

pub use self::blame::Blames;
pub use self::clocks::Clocks;
pub(crate) use self::kept::KeptEntries;
pub use self::links::Links;
pub(crate) use self::rerun::Reruns;
pub use self::selection::{Selection, Wanted};
use crate::model::recording::{Recorded, Track};
use crate::model::{Entry, Event, Moment, Origin, Severity, Subject, Time};

/// Gives the entries of all tracks, ticks included, in the order and on the clock that `clocks` sets.
pub fn replay<E>(
    tracks: Vec<Track<impl Iterator<Item = Result<Recorded, E>>>>,
    clocks: &Clocks,
    mut each: impl FnMut(&Arc<Origin>, &Entry) -> Result<(), E>,
) -> Result<(), E> {
    let mut reruns = Reruns::default();
    in_order(tracks, clocks).try_for_each(|line| {
        reruns.take(&mut line?, |origin, entry| {
            clocks.correct(&origin.host, entry);
            each(origin, entry)
        })
    })
}

/// The lines of all tracks by their time on the common clock. Those of one track keep their order.
pub(crate) fn in_order<E>(
    tracks: Vec<Track<impl Iterator<Item = Result<Recorded, E>>>>,
    clocks: &Clocks,
) -> impl Iterator<Item = Result<Recorded, E>> {
    let mut waiting: BinaryHeap<_> = (tracks.iter().enumerate())
        .map(|(index, track)| Reverse((clocks.common_time(&track.host, track.began), index)))
        .collect();
    // With each track, the line that was read from it before its time.
    let mut tracks: Vec<_> = tracks.into_iter().map(|track| (track.lines, None)).collect();
    let mut current = waiting.pop();
    std::iter::from_fn(move || {
        loop {
            let Reverse((_, index)) = current?;
            let (lines, early) = &mut tracks[index];
            let line = early.take().or_else(|| lines.next());
            match (&line, waiting.peek()) {
                (None, _) => {}
                (Some(Ok(Recorded { origin, entry: Some(entry), .. })), Some(&Reverse(next))) => {
                    let own = (clocks.common_time(&origin.host, entry.at.time), index);
                    if own <= next {
                        return line;
                    }
                    *early = line;
                    waiting.push(Reverse(own));
                }
                _ => return line,
            }
            current = waiting.pop();
        }
    })
}

/// A line that the merge itself adds.
fn entry(time: Time, severity: Severity, message: String, subject: Subject, event: Event) -> Entry {
    Entry {
        at: Moment { time, ..Moment::default() },
        event,
        severity,
        message,
        incident: None,
        subject,
    }
}

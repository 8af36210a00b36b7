//! From the diagnosis to the outputs: the mutes, then `--mount` and `--cause`.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use super::Args;
use crate::diagnose::merge::Selection;
use crate::model::{Coverage, CoverageReport, Entry, Event, Moment, Origin};
use crate::sink::output::{Mute, Output};

pub struct Stream {
    pub output: Output,
    origin: Arc<Origin>,
    selection: Selection,
    mutes: Receiver<Result<Vec<Mute>, String>>,
    mutes_are_unreadable: bool,
}

impl Stream {
    pub fn start(args: &Args, json: bool, origin: &Origin) -> anyhow::Result<Self> {
        Ok(Self {
            output: args.output.start(json, origin.clone())?,
            origin: Arc::new(origin.clone()),
            selection: Selection::new(args.output.filter.wanted()),
            mutes: args.mutes.follow()?,
            mutes_are_unreadable: false,
        })
    }

    pub fn send(&mut self, entry: &Entry) {
        let muted_until = self.output.count(entry);
        let Ok(()) = self.selection.take::<Infallible>(&self.origin, entry, |entry| {
            self.output.write(entry, muted_until);
            Ok(())
        });
    }

    /// Applies the mutes as they are now. Returns a report if their file became unreadable, or readable.
    pub fn update_mutes(&mut self, now: Moment) -> Option<Event> {
        let report = self.mutes.try_iter().last().and_then(|read| {
            let failure = read.as_ref().err().map(|why| format!("nothing is muted: {why}"));
            self.output.set_mutes(read.unwrap_or_default());
            let had_failed = std::mem::replace(&mut self.mutes_are_unreadable, failure.is_some());
            let coverage = if failure.is_some() { Coverage::Failed } else { Coverage::Attached };
            (had_failed || failure.is_some())
                .then(|| CoverageReport::of("mutes", coverage, failure))
        });
        self.output.mute_updates(now).iter().for_each(|update| self.send(update));
        report.map(Event::AgentCoverage)
    }
}

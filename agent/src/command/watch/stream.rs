//! From the diagnosis to the outputs: the mutes, then `--mount` and `--cause`.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use super::{Args, Destination};
use crate::diagnose::merge::Selection;
use crate::model::{Coverage, CoverageReport, Entry, Event, Moment, Mono, Origin};
use crate::sink::addresses::OwnAddresses;
use crate::sink::output::{Mute, Output};

/// So that a log that was rotated names its host's addresses too.
const ADDRESSES_EVERY: Duration = Duration::from_secs(3600);

pub struct Stream {
    output: Output,
    origin: Arc<Origin>,
    selection: Selection,
    mutes: Receiver<Result<Vec<Mute>, String>>,
    mutes_are_unreadable: bool,
    addresses: OwnAddresses,
    /// When they are next to be written.
    addresses_due: Option<Mono>,
}

impl Stream {
    pub fn start(args: &Args, json: bool, origin: &Origin) -> anyhow::Result<Self> {
        Ok(Self {
            output: args.output.start(json, origin.clone())?,
            origin: Arc::new(origin.clone()),
            selection: Selection::new(args.output.filter.wanted()),
            mutes: args.mutes.follow()?,
            mutes_are_unreadable: false,
            addresses: OwnAddresses::default(),
            addresses_due: None,
        })
    }
}

impl Destination for Stream {
    fn send(&mut self, entry: &Entry) {
        if self.addresses.note(entry) {
            self.addresses_due = Some(entry.at.mono);
        }
        let muted_until = self.output.count(entry);
        let Ok(()) = self.selection.take::<Infallible>(&self.origin, entry, |entry| {
            self.output.write(entry, muted_until);
            Ok(())
        });
    }

    fn is_closed(&self) -> bool {
        self.output.is_closed()
    }

    fn reopen(&self) {
        self.output.reopen();
    }

    fn finish(self: Box<Self>) {
        self.output.finish();
    }

    /// Applies the mutes as they are now. Returns a report if their file became unreadable, or readable.
    fn tick(&mut self, now: Moment) -> Option<Event> {
        self.output.heartbeat();
        if self.addresses_due.is_some_and(|due| due <= now.mono) {
            self.addresses_due = Some(now.mono.after(ADDRESSES_EVERY));
            self.send(&self.addresses.line(now));
        }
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

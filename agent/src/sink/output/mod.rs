//! Where a live stream goes: stdout, a file, the journal and the metrics.
//!
//! Each destination has its own queue and thread. A slow or dead reader loses lines, which are
//! counted, and never delays the agent.

mod file;
mod filter;
mod fit;
mod journal;
mod mute;
mod stdout;
mod systemd;
mod writer;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;

use self::file::LogFile;
pub(crate) use self::file::Rotation;
pub use self::file::size;
pub use self::filter::Filter;
pub(crate) use self::filter::{PeerPattern, names_type};
pub use self::fit::fit;
pub(crate) use self::fit::with_few_mounts;
use self::journal::Journal;
pub(crate) use self::mute::Mute;
use self::mute::Mutes;
use self::stdout::Stdout;
use self::systemd::Notifier;
use self::writer::{Handle, Job};
use super::channel::Priority;
use super::metrics::Metrics;
use super::text::{StreamText, Style};
pub use crate::compat::sink_output::*;
use crate::model::{Entry, Event, Moment, Origin, Time};

/// How long a slow reader may delay the exit.
const LONGEST_FLUSH: Duration = Duration::from_secs(5);

pub(crate) struct Options {
    pub json: bool,
    /// Routine events too.
    pub all: bool,
    pub filter: Filter,
    pub stdout: bool,
    pub file: Option<(PathBuf, Rotation)>,
    pub journald: bool,
    pub metrics: Option<SocketAddr>,
}

pub struct Output {
    all: bool,
    filter: Filter,
    mutes: Mutes,
    stdout: Option<Handle>,
    others: Vec<Handle>,
    stdout_is_closed: bool,
    metrics: Option<Metrics>,
    systemd: Option<Notifier>,
}

impl Output {
    pub(crate) fn start(options: Options, origin: Origin) -> anyhow::Result<Self> {
        let Options { json, all, filter, stdout, file, journald, metrics } = options;
        let metrics = metrics.map(Metrics::serve).transpose()?;
        metrics.iter().for_each(|metrics| metrics.name_host(&origin.host));
        let mut others = Vec::new();
        if let Some((path, rotation)) = file {
            let file = LogFile::open(&path, rotation)
                .and_then(|file| Handle::start("file", file, origin.clone()));
            others.push(file.with_context(|| format!("cannot write to {}", path.display()))?);
        }
        if journald {
            let journal = Journal::open(journal::SOCKET.as_ref())
                .and_then(|journal| Handle::start("journald", journal, origin.clone()))
                .with_context(|| format!("cannot reach journald at {}", journal::SOCKET))?;
            others.push(journal);
        }
        let verbose = all || filter.names_types();
        let text = (!json).then(|| StreamText::new(Style::for_stdout(), verbose));
        let stdout = stdout.then(|| Handle::start("stdout", Stdout { text }, origin));
        let stdout = stdout.transpose().context("cannot start a thread")?;
        let systemd = Notifier::from_environment();
        Ok(Self {
            all,
            filter,
            mutes: Mutes::default(),
            stdout,
            others,
            stdout_is_closed: false,
            metrics,
            systemd,
        })
    }

    /// Counts the entry in the metrics and writes it. Never waits for a reader.
    pub fn send(&mut self, entry: &Entry) {
        let muted_until = self.count(entry);
        self.write(entry, muted_until);
    }

    /// Updates the metrics and systemd, which see every entry. Returns until when it is muted.
    pub(crate) fn count(&mut self, entry: &Entry) -> Option<Time> {
        let muted_until = self.mutes.mark(entry);
        self.metrics.iter().for_each(|metrics| metrics.count(entry, muted_until.is_some()));
        self.systemd.iter_mut().for_each(|systemd| systemd.observe(entry));
        muted_until
    }

    /// Writes the entry, if it passes the filter.
    pub(crate) fn write(&self, entry: &Entry, muted_until: Option<Time>) {
        let wanted = entry.event != Event::Tick && (self.all || !entry.is_routine());
        if wanted && self.filter.admits(entry) {
            for (part, bytes) in fit(entry) {
                let part = Arc::new(part);
                self.outputs()
                    .for_each(|output| output.send(Arc::clone(&part), bytes, muted_until));
            }
        }
    }

    pub(crate) fn set_mutes(&mut self, mutes: Vec<Mute>) {
        self.mutes.list = mutes;
    }

    /// The lines to send for the open incidents whose mute has begun or ended.
    pub(crate) fn mute_updates(&self, now: Moment) -> Vec<Entry> {
        self.mutes.updates(now)
    }

    /// Opens the file again, after something else has renamed it.
    pub fn reopen(&self) {
        self.others
            .iter()
            .for_each(|other| other.queue.send(Job::Reopen, 0, Priority::NeverDropped));
    }

    /// Whether the reader of stdout has left.
    pub fn is_closed(&self) -> bool {
        self.stdout_is_closed || self.stdout.iter().any(|stdout| stdout.queue.status().has_ended)
    }

    /// Shows that the main loop is running. Call it once a second.
    pub fn heartbeat(&mut self) {
        // With nothing to write, no write would fail.
        self.stdout_is_closed = self.stdout.is_some() && stdout::reader_has_left();
        if let Some(metrics) = &self.metrics {
            metrics.heartbeat(self.outputs().map(|one| (&*one.source, one.queue.status().dropped)));
        }
        self.systemd.iter_mut().for_each(Notifier::heartbeat);
    }

    /// Writes what is queued, for as long as the readers take it and a few seconds at most.
    pub fn finish(self) {
        let started = Instant::now();
        self.outputs().for_each(|output| output.queue.close());
        for output in self.outputs() {
            let unwritten = output.drain(started, started + LONGEST_FLUSH);
            // stderr may be the same full pipe.
            if unwritten > 0 && stdout::stderr_has_room() {
                tracing::warn!("{}: {unwritten} lines were never written", output.source);
            }
        }
    }

    fn outputs(&self) -> impl Iterator<Item = &Handle> {
        self.stdout.iter().chain(&self.others)
    }
}

#[cfg(test)]
pub(crate) mod samples;

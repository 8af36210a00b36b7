//! `rdmatrace replay`

mod hosts;
pub(super) mod window;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;

use self::hosts::Hosts;
use self::window::Window;
use super::Exit;
use super::filter::FilterFlags;
use super::redact::RedactFlag;
use crate::diagnose::merge::{self, Blames, Clocks, KeptEntries, Reruns, Selection, Wanted};
use crate::model::recording::{IncidentHistory, Recorded, Track};
use crate::model::{Entry, Event, Origin, Severity};
use crate::sink::bundle::save;
use crate::sink::html::Page;
use crate::sink::output::size;
use crate::sink::recorder::playback::Playback;
use crate::sink::redact::Redactor;
use crate::sink::text::plain;
use crate::source::clock;
use crate::source::recording::{Inputs, nothing_found, read_ahead};

/// With more `merge.*` lines than this at the start, text shows only the warnings.
const FEW_NOTES: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// Recordings, their folders, bundles or saved --json streams; none, or -, reads standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Add routine events, and every host's incident about a peer that many blame
    #[arg(long)]
    all: bool,
    /// Also write the verdict and a timeline as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Refuse an input that needs more memory than this
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = size)]
    max_memory: u64,
    #[command(flatten)]
    redact: RedactFlag,
    #[command(flatten)]
    window: Box<Window>,
    /// Show only these devices or ports, such as mlx5_0 or mlx5_0/1
    #[arg(long = "device", value_name = "DEVICE", value_delimiter = ',', help_heading = "Filters")]
    devices: Vec<String>,
    #[command(flatten)]
    filter: Box<FilterFlags>,
}

pub fn run(mut args: Args, json: bool) -> anyhow::Result<Exit> {
    if args.files.is_empty() {
        ensure!(
            !io::stdin().is_terminal(),
            "name a recording, its folder, a bundle or a saved stream"
        );
        args.files.push("-".into());
    }
    let inputs = Inputs::open_within(&args.files, Some(args.max_memory))?;
    inputs.require_lines()?;
    let (since, until) = args.window.resolve(clock::now().time, inputs.newest())?;
    let Args { all, html, devices, filter, max_memory, redact, .. } = args;
    let mut selection = Selection::new(Wanted { since, until, devices, ..filter.wanted() });
    let filter = filter.filter();
    let mut flaws = inputs.take_flaws();
    let Hosts { links, entries } = match inputs.has_several_hosts() {
        true => hosts::read(&inputs, all || html.is_some(), (max_memory / 2) as usize)?,
        false => Hosts::default(),
    };
    let mut outputs = Outputs {
        playback: Some(Playback::new(json, all || filter.names_types())),
        page: html.is_some().then(Page::default),
        clocks: &links.clocks(),
        names_hosts: inputs.has_several_hosts(),
        is_live: inputs.is_live(),
        history: IncidentHistory::default(),
        redactor: redact.redactor(),
        all,
        json,
    };
    let (mut blames, mut is_empty) = (Blames::default(), true);
    if let Some(redactor) = &mut outputs.redactor {
        inputs.tracks().iter().for_each(|track| _ = redactor.learn_host(&track.host));
    }

    let notes = links.remarks(outputs.clocks);
    for (origin, entry) in &notes {
        outputs.write(
            origin,
            entry,
            notes.len() > FEW_NOTES && entry.severity == Severity::Info,
        )?;
    }
    // The page and the redactor see every entry.
    let hides_routine = !all && outputs.page.is_none() && outputs.redactor.is_none();
    let result = timeline(&inputs, entries, outputs.clocks, hides_routine, |origin, entry| {
        is_empty = false;
        for (origin, entry) in blames.conclude_on(outputs.clocks, Some(entry.at.time), &links) {
            outputs.write(&origin, &entry, false)?;
        }
        selection.take(origin, entry, |entry| {
            if !filter.admits(entry) {
                return Ok(());
            }
            outputs.write(origin, entry, blames.note(origin, entry))
        })
    });
    let result = result.and_then(|()| {
        let notes = blames.conclude_on(outputs.clocks, None, &links);
        notes.iter().try_for_each(|(origin, entry)| outputs.write(origin, entry, false))
    });
    match result {
        Err(error) if error.downcast_ref().is_some_and(is_closed) => return Ok(Exit::Healthy),
        other => other?,
    }

    flaws.extend(inputs.take_flaws());
    flaws.sort();
    ensure!(!is_empty || inputs.newest().is_some(), nothing_found(&flaws));
    if let Some(playback) = outputs.playback {
        playback
            .finish(&outputs.history)
            .or_else(|error| if is_closed(&error) { Ok(()) } else { Err(error) })?;
    }
    flaws.iter().for_each(|flaw| tracing::warn!("{}", plain(flaw)));
    if let Some(redactor) = &mut outputs.redactor {
        flaws.iter_mut().for_each(|flaw| *flaw = redactor.text(flaw));
    }
    if let (Some(page), Some(path)) = (outputs.page, html) {
        save(&path, page.render(&outputs.history, None, &flaws).as_bytes())?;
    }
    Ok(Exit::Healthy)
}

/// Passes every entry to `each`, in order and on the common clock.
fn timeline(
    inputs: &Inputs,
    kept: Option<Vec<Track<KeptEntries>>>,
    clocks: &Clocks,
    hides_routine: bool,
    mut each: impl FnMut(&Arc<Origin>, &Entry) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    // Reading ahead would hold back a pipe's lines until a batch is full.
    if inputs.is_live() {
        return merge::replay(inputs.tracks(), clocks, each);
    }
    let mut corrected = |origin: &Arc<Origin>, entry: &mut Entry| {
        clocks.correct(&origin.host, entry);
        each(origin, entry)
    };
    let Some(kept) = kept else {
        let (lines, mut reruns) =
            (merge::in_order(inputs.tracks(), clocks), Reruns::new(hides_routine));
        return read_ahead(lines, |line| reruns.take(line, &mut corrected));
    };
    let tracks = kept.into_iter().map(|Track::<KeptEntries> { host, began, lines }| Track {
        host,
        began,
        lines: lines.into_lines().map(anyhow::Ok),
    });
    merge::in_order(tracks.collect(), clocks).try_for_each(|line| {
        let Recorded { origin, entry, .. } = line?;
        entry.map_or(Ok(()), |mut entry| corrected(&origin, &mut entry))
    })
}

fn is_closed(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

struct Outputs<'a> {
    /// `None` once its reader has left.
    playback: Option<Playback>,
    page: Option<Page>,
    history: IncidentHistory,
    redactor: Option<Redactor>,
    clocks: &'a Clocks,
    names_hosts: bool,
    is_live: bool,
    all: bool,
    json: bool,
}

impl Outputs<'_> {
    /// Text leaves out a `repeat`. JSON has them all, each on its own host's clock.
    fn write(&mut self, origin: &Arc<Origin>, entry: &Entry, repeat: bool) -> anyhow::Result<()> {
        let real_host = &origin.host;
        let redacted = self.redactor.as_mut().map(|it| it.line(origin, entry)).transpose()?;
        let (origin, entry) =
            redacted.as_ref().map_or((origin, entry), |(origin, entry)| (origin, entry));
        if !entry.event.kind().starts_with("merge.") {
            self.history.note(origin, entry);
            // One file may hold several hosts' lines, as a log server's does.
            self.names_hosts |=
                self.history.runs.first().is_some_and(|run| run.origin.host != origin.host);
        }
        if let Some(page) = &mut self.page {
            page.note(&origin.host, entry);
        }
        let is_shown = self.all || (!entry.is_routine() && (self.json || !repeat));
        let Some(playback) =
            self.playback.as_mut().filter(|_| is_shown && entry.event != Event::Tick)
        else {
            return Ok(());
        };
        let written = match self.json {
            true => playback.write(origin, &self.clocks.restored(real_host, entry), false),
            false => playback.write(origin, entry, self.names_hosts),
        };
        match written.and_then(|()| if self.is_live { playback.flush() } else { Ok(()) }) {
            // The page is still wanted.
            Err(error) if is_closed(&error) && self.page.is_some() => self.playback = None,
            other => other?,
        }
        Ok(())
    }
}

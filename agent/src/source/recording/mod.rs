//! Recordings, saved streams and bundles, as lines: a track for each run of an agent.

mod ahead;
pub mod bundle;
mod content;
mod gzip;
mod memory;
mod parse;
mod reader;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, bail, ensure};

pub(crate) use self::ahead::read_ahead;
use self::bundle::Member;
use self::content::{Content, Spool};
use self::memory::MemoryLimit;
use self::reader::{Reader, is_segment};
use super::compression::Compression;
use crate::model::recording::{Recorded, Track};
use crate::model::{Event, Origin, Time};

/// How far below a folder recordings are looked for.
const FOLDER_DEPTH: usize = 4;
const ARCHIVE_ENDINGS: [&str; 7] =
    [".tar", ".tar.gz", ".tgz", ".tar.xz", ".txz", ".tar.zst", ".tzst"];

/// A file, and what its first line says of it.
struct InputFile {
    name: String,
    content: Content,
    origin: Arc<Origin>,
    seq: u64,
    began: Time,
    is_recording: bool,
}

/// What is read from a folder or an archive. A report is JSON too, but no stream.
fn may_hold_lines(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name != "postmortem.json" && [".json", ".ndjson"].iter().any(|end| name.contains(end))
}

#[derive(Default)]
pub struct Inputs {
    /// The files of each run, in order.
    runs: Vec<Vec<InputFile>>,
    /// A pipe that is the only input, which is read once and as it comes.
    pipe: Mutex<Option<Reader>>,
    flaws: Mutex<Vec<String>>,
    spool: Spool,
    memory: Arc<MemoryLimit>,
}

impl Inputs {
    /// Finds what files, folders and bundles hold. `-` is standard input.
    pub fn open(paths: &[PathBuf]) -> anyhow::Result<Self> {
        Self::open_within(paths, None)
    }

    /// As `open`, but reading fails before the process grows past `memory` bytes.
    pub(crate) fn open_within(paths: &[PathBuf], memory: Option<u64>) -> anyhow::Result<Self> {
        let mut inputs = Self { memory: Arc::new(MemoryLimit::new(memory)), ..Self::default() };
        let mut files = Vec::new();
        for path in paths {
            inputs
                .find(path, paths.len() == 1, &mut files)
                .with_context(|| format!("cannot read {}", path.display()))?;
        }
        inputs.sort(files);
        Ok(inputs)
    }

    fn find(
        &mut self,
        path: &Path,
        is_alone: bool,
        files: &mut Vec<InputFile>,
    ) -> anyhow::Result<()> {
        let name = path.display().to_string();
        let (name, pipe): (_, Box<dyn Read + Send>) = match name.as_str() {
            "-" => ("standard input".to_owned(), Box::new(io::stdin())),
            _ if path.is_dir() => return self.find_in_folder(path, FOLDER_DEPTH, files),
            _ if path.is_file() => return self.add(name, Content::File(path.to_owned()), files),
            _ => (name, Box::new(File::open(path)?)),
        };
        let mut pipe = BufReader::new(pipe);
        let start = pipe.fill_buf()?;
        if is_alone && Compression::of(start)? == Compression::None && !bundle::is_tar(start) {
            self.pipe = Some(Reader::new(&name, Box::new(pipe), &self.memory)?).into();
            return Ok(());
        }
        let copied = self.spool.copy(pipe.take(bundle::SIZE_LIMIT))?;
        let length = copied.range.end - copied.range.start;
        ensure!(length < bundle::SIZE_LIMIT, "it is over 2 GiB; save it to a file first");
        self.add(name, Content::Copy(copied), files)
    }

    fn find_in_folder(
        &self,
        path: &Path,
        depth: usize,
        files: &mut Vec<InputFile>,
    ) -> anyhow::Result<()> {
        let mut entries: Vec<_> = fs::read_dir(path)?.flatten().map(|entry| entry.path()).collect();
        entries.sort();
        for entry in entries {
            let is_bundle =
                ARCHIVE_ENDINGS.iter().any(|end| entry.to_string_lossy().ends_with(end));
            let found = if entry.is_dir() && !entry.is_symlink() && depth > 0 {
                self.find_in_folder(&entry, depth - 1, files)
            } else if entry.is_file() && (may_hold_lines(&entry) || is_bundle) {
                self.add(entry.display().to_string(), Content::File(entry.clone()), files)
            } else {
                Ok(())
            };
            self.skip_if_unreadable(&entry.display().to_string(), found)?;
        }
        Ok(())
    }

    /// One unreadable file in a folder or an archive must not hide the others.
    fn skip_if_unreadable(&self, name: &str, result: anyhow::Result<()>) -> anyhow::Result<()> {
        result
            .or_else(|error| error.downcast().map(|e: io::Error| self.note(format!("{name}: {e}"))))
    }

    fn add(
        &self,
        name: String,
        content: Content,
        files: &mut Vec<InputFile>,
    ) -> anyhow::Result<()> {
        if !bundle::is_archive(content.open()?) {
            return self.add_lines(name, content, files);
        }
        let mut added = Ok(());
        let walked = bundle::walk(content.open()?, |path, member| {
            if let (Member::File(file), true, Ok(())) = (member, may_hold_lines(&path), &added) {
                let name = format!("{name}/{}", path.display());
                let found =
                    self.add_lines(name.clone(), Content::Copy(self.spool.copy(file)?), files);
                added = self.skip_if_unreadable(&name, found);
            }
            Ok(())
        });
        if let Err(error) = walked {
            self.note(format!("{name}: read only in part: {error:#}"));
        }
        added
    }

    fn add_lines(
        &self,
        name: String,
        content: Content,
        files: &mut Vec<InputFile>,
    ) -> anyhow::Result<()> {
        let mut reader = Reader::new(&name, content.open()?, &self.memory)?;
        self.memory.check(name.len())?;
        while let Some(Recorded { origin, seq, entry }) = reader.line()? {
            let Some(entry) = entry else { continue };
            let is_recording =
                is_segment(&name) || matches!(entry.event, Event::RecordingSegment(_));
            files.push(InputFile {
                name,
                content,
                origin,
                seq,
                began: entry.at.time,
                is_recording,
            });
            return Ok(());
        }
        let flaw = reader.flaws().next();
        self.note(
            flaw.unwrap_or_else(|| format!("{name}: it holds no line that this release knows")),
        );
        Ok(())
    }

    fn sort(&mut self, files: Vec<InputFile>) {
        let recorded: HashSet<_> =
            files.iter().filter(|file| file.is_recording).map(|file| file.origin.clone()).collect();
        let mut places = HashMap::new();
        for file in files {
            if !file.is_recording && recorded.contains(&file.origin) {
                self.note(format!(
                    "{}: left out, since the same run's recording is given",
                    file.name
                ));
                continue;
            }
            let place = *places.entry(file.origin.clone()).or_insert(self.runs.len());
            self.runs.resize_with(self.runs.len().max(place + 1), Vec::new);
            self.runs[place].push(file);
        }
        self.runs.iter_mut().for_each(|run| run.sort_by_key(|file| file.seq));
    }

    fn note(&self, flaw: String) {
        lock(&self.flaws).push(flaw);
    }

    /// What could not be read, since the last call.
    pub fn take_flaws(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.flaws))
    }

    /// Fails, saying why, if nothing was found.
    pub fn require_lines(&self) -> anyhow::Result<()> {
        if self.runs.is_empty() && !self.is_live() {
            bail!(nothing_found(&self.take_flaws()));
        }
        Ok(())
    }

    /// Whether lines are read as they come.
    pub fn is_live(&self) -> bool {
        lock(&self.pipe).is_some()
    }

    pub fn has_several_hosts(&self) -> bool {
        let mut hosts = self.runs.iter().flatten().map(|file| &file.origin.host);
        hosts.next().is_some_and(|first| hosts.any(|host| host != first))
    }

    /// When the newest file begins.
    pub fn newest(&self) -> Option<Time> {
        self.runs.iter().flatten().map(|file| file.began).max()
    }

    /// Keeps the newest files that begin by `until` and fit in `bytes`, but none that ended before
    /// `since`. Says whether the size left any out.
    pub fn narrow(&mut self, since: Option<Time>, until: Option<Time>, bytes: u64) -> bool {
        for run in &mut self.runs {
            run.retain(|file| until.is_none_or(|until| file.began <= until));
            let begun = run.iter().rposition(|file| since.is_some_and(|since| file.began < since));
            // One more, for recordings whose segments do not begin with the open incidents.
            run.drain(..begun.unwrap_or(0).saturating_sub(1));
        }
        let mut sizes: Vec<(Time, u64)> =
            self.files().map(|(began, _, size)| (began, size)).collect();
        sizes.sort_by(|a, b| b.cmp(a));
        let mut total = 0;
        let too_old = sizes.iter().enumerate().find_map(|(index, &(began, size))| {
            total += size;
            (index > 0 && total > bytes && began < sizes[0].0).then_some(began)
        });
        self.runs.iter_mut().for_each(|run| run.retain(|file| Some(file.began) > too_old));
        self.runs.retain(|run| !run.is_empty());
        too_old.is_some()
    }

    /// The files on disk: when each begins, its path and its size.
    pub fn files(&self) -> impl Iterator<Item = (Time, &Path, u64)> {
        self.runs.iter().flatten().filter_map(|file| match &file.content {
            Content::File(path) => Some((file.began, &**path, fs::metadata(path).ok()?.len())),
            Content::Copy(_) => None,
        })
    }

    /// Each run's lines, from the start. A file is open only while it is read.
    pub fn tracks(&self) -> Vec<Track<Lines<'_>>> {
        let piped = lock(&self.pipe).take().map(|reader| Track {
            host: String::new(),
            began: Time::default(),
            lines: Lines { inputs: self, files: [].iter(), reader: Some(reader) },
        });
        let stored = self.runs.iter().filter_map(|run| {
            let lines = Lines { inputs: self, files: run.iter(), reader: None };
            run.first().map(|first| Track {
                host: first.origin.host.clone(),
                began: first.began,
                lines,
            })
        });
        stored.chain(piped).collect()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The error for inputs without one good line.
pub fn nothing_found(flaws: &[String]) -> String {
    let why = flaws.first().map(|flaw| format!(" ({flaw})")).unwrap_or_default();
    format!(
        "found nothing to replay{why}; expected what `watch --record` or `watch --json` writes, one JSON object a line"
    )
}

pub struct Lines<'a> {
    inputs: &'a Inputs,
    files: std::slice::Iter<'a, InputFile>,
    reader: Option<Reader>,
}

impl Iterator for Lines<'_> {
    type Item = anyhow::Result<Recorded>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(reader) = &mut self.reader {
                match reader.line().transpose() {
                    None => reader.flaws().for_each(|flaw| self.inputs.note(flaw)),
                    line => return line,
                }
            }
            self.reader = None;
            let file = self.files.next()?;
            let memory = &self.inputs.memory;
            match file.content.open().and_then(|input| Reader::new(&file.name, input, memory)) {
                Ok(reader) => self.reader = Some(reader),
                // A running agent may have deleted it meanwhile.
                Err(error) => self.inputs.note(format!("{}: {error}", file.name)),
            }
        }
    }
}

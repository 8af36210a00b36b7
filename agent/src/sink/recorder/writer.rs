//! The recorder's thread. Each write is a whole gzip member, so each has a checksum, and a segment
//! is a valid gzip file at every moment.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::folder::{Folder, Limits};
use crate::model::recording::{FORMAT, Segment};
use crate::model::{Entry, Event, Line, Moment, Observation, Origin, Subject};
use crate::sink::channel::Receiver;

/// A member ends at this much text, which is the most that one damaged byte can lose.
const MEMBER_BYTES: usize = 256 * 1024;
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// Lines wait this long for others, with which they compress better.
const WRITE_DELAY: Duration = Duration::from_millis(200);

pub enum Job {
    /// `dropped` observations found the queue full just before it.
    BeginSegment {
        at: Moment,
        inventory: Vec<Observation>,
        dropped: u64,
    },
    Write(Box<Observation>),
    Sync,
}

/// What the thread tells the agent.
#[derive(Clone, Default)]
pub struct Progress {
    pub fault: Option<String>,
    /// Observations lost since the start.
    pub lost: u64,
    /// The segment is full or has failed. Only the agent has the inventory that begins the next.
    pub wants_segment: bool,
}

pub fn lock(progress: &Mutex<Progress>) -> MutexGuard<'_, Progress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}

struct OpenSegment {
    file: File,
    path: PathBuf,
    bytes: u64,
    /// The size at which the next segment is asked for, until it has been.
    full_at: Option<u64>,
}

pub struct Writer {
    path: PathBuf,
    limits: Limits,
    origin: Origin,
    describe: fn(Observation) -> Entry,
    progress: Arc<Mutex<Progress>>,
    folder: Option<Folder>,
    segment: Option<OpenSegment>,
    /// Lines that wait for the next member, and how many of them are observations.
    text: Vec<u8>,
    waiting: u64,
    seq: u64,
    /// Observations lost since the last segment began.
    lost: u64,
    retry_at: Option<Instant>,
}

impl Writer {
    pub fn new(
        path: &Path,
        limits: Limits,
        origin: &Origin,
        describe: fn(Observation) -> Entry,
        progress: Arc<Mutex<Progress>>,
    ) -> Self {
        Self {
            path: path.to_owned(),
            limits,
            origin: origin.clone(),
            describe,
            progress,
            folder: None,
            segment: None,
            text: Vec::new(),
            waiting: 0,
            seq: 0,
            lost: 0,
            retry_at: None,
        }
    }

    /// If the disk has no room to create the folder, each new segment tries again.
    pub fn lock_folder(&mut self) -> io::Result<()> {
        self.folder().map(drop).or_else(|error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Ok(()),
            _ => Err(error),
        })
    }

    pub fn run(mut self, queue: &Receiver<Job>) {
        let (mut write_at, mut must_sync) = (None::<Instant>, false);
        loop {
            let limit = write_at.map(|at| at.saturating_duration_since(Instant::now()));
            match queue.receive(limit.unwrap_or(Duration::MAX)) {
                Ok(Job::BeginSegment { at, inventory, dropped }) => {
                    self.lost += dropped;
                    self.attempt(|writer| writer.flush(true));
                    self.attempt(|writer| writer.begin(at, inventory));
                }
                Ok(Job::Write(observation)) if self.segment.is_some() => {
                    self.waiting += 1;
                    self.attempt(|writer| writer.add(*observation));
                }
                Ok(Job::Write(_)) => self.lost += 1,
                Ok(Job::Sync) => must_sync = true,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let is_due = Instant::now() >= *write_at.get_or_insert(Instant::now() + WRITE_DELAY);
            // A storm of incidents shares one sync.
            if is_due || (must_sync && queue.status().items == 0) {
                self.attempt(|writer| writer.flush(must_sync));
                (write_at, must_sync) = (None, false);
            }
            if self.wants_segment() {
                lock(&self.progress).wants_segment = true;
            }
        }
        self.attempt(|writer| writer.flush(true));
    }

    fn folder(&mut self) -> io::Result<&mut Folder> {
        let folder = match self.folder.take().filter(Folder::is_in_place) {
            Some(folder) => folder,
            None => Folder::lock(&self.path, self.limits)?,
        };
        Ok(self.folder.insert(folder))
    }

    /// After an error the segment is given up, ending with its last whole member.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) {
        let Err(error) = work(self) else { return };
        lock(&self.progress).fault =
            Some(format!("cannot write in {}: {error}", self.path.display()));
        self.retry_at = Some(Instant::now() + RETRY_AFTER);
        self.lost += std::mem::take(&mut self.waiting);
        self.text.clear();
        let _ = match self.segment.take() {
            Some(OpenSegment { path, bytes: 0, .. }) => fs::remove_file(path),
            Some(OpenSegment { file, bytes, .. }) => file.set_len(bytes),
            None => Ok(()),
        };
    }

    fn wants_segment(&mut self) -> bool {
        match &mut self.segment {
            Some(open) => open.full_at.take_if(|full_at| open.bytes >= *full_at).is_some(),
            None => self.retry_at.take_if(|retry_at| Instant::now() >= *retry_at).is_some(),
        }
    }

    fn begin(&mut self, at: Moment, inventory: Vec<Observation>) -> io::Result<()> {
        self.segment = None;
        let (file, path) = self.folder()?.create(at.time)?;
        self.segment = Some(OpenSegment { file, path, bytes: 0, full_at: None });
        let event = Event::RecordingSegment(Segment {
            format: FORMAT,
            inventory_lines: inventory.len() as u64,
            lost: self.lost,
        });
        self.add(Observation { at, subject: Subject::default(), event })?;
        inventory.into_iter().try_for_each(|observation| self.add(observation))?;
        self.flush(false)?;
        if let Some(open) = &mut self.segment {
            open.full_at = Some(open.bytes + self.limits.segment_bytes());
        }
        let mut progress = lock(&self.progress);
        progress.lost += std::mem::take(&mut self.lost);
        progress.fault = None;
        Ok(())
    }

    fn add(&mut self, observation: Observation) -> io::Result<()> {
        let entry = (self.describe)(observation);
        serde_json::to_writer(&mut self.text, &Line::new(self.seq, &self.origin, &entry))?;
        self.text.push(b'\n');
        self.seq += 1;
        if self.text.len() >= MEMBER_BYTES { self.flush(false) } else { Ok(()) }
    }

    fn flush(&mut self, sync: bool) -> io::Result<()> {
        let (Some(open), Some(folder)) = (&mut self.segment, &mut self.folder) else {
            return Ok(());
        };
        if !self.text.is_empty() {
            if open.file.metadata()?.nlink() == 0 {
                return Err(io::Error::other("the open segment was deleted"));
            }
            let mut encoder = GzEncoder::new(Vec::new(), Compression::new(2));
            encoder.write_all(&self.text)?;
            let member = encoder.finish()?;
            let grown = open.bytes + member.len() as u64;
            folder.make_room(grown)?;
            open.file.write_all(&member)?;
            open.bytes = grown;
            self.text.clear();
            self.waiting = 0;
        }
        if sync { open.file.sync_data() } else { Ok(()) }
    }
}

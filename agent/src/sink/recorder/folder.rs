//! The folder of segments: its lock, and its limits of size and age. Files that are not segments are left alone.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::Access;

use crate::model::Time;
use crate::model::recording::{segment_name, segment_number};

#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: u64,
    pub age: Duration,
}

/// Segments are deleted whole, so each is a small part of what the folder may hold.
impl Limits {
    pub fn segment_bytes(self) -> u64 {
        (self.bytes / 16).min(8 << 20)
    }

    pub fn segment_span(self) -> Duration {
        (self.age / 8).min(Duration::from_secs(3600))
    }
}

pub struct Folder {
    path: PathBuf,
    limits: Limits,
    /// Holds the lock, which needs no room on the disk and ends with the process.
    handle: File,
    /// The finished segments and their sizes, oldest first.
    finished: VecDeque<(PathBuf, u64)>,
}

impl Folder {
    pub fn lock(path: &Path, limits: Limits) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| {
            let is_a_file = error.kind() == ErrorKind::AlreadyExists;
            if is_a_file { io::Error::other("it is not a folder") } else { error }
        })?;
        rustix::fs::access(path, Access::WRITE_OK)?;
        let handle = File::open(path)?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another agent is recording there"),
            TryLockError::Error(error) => error,
        })?;
        Ok(Self { path: path.to_owned(), limits, handle, finished: VecDeque::new() })
    }

    /// Whether the path still leads to the folder that was locked.
    pub fn is_in_place(&self) -> bool {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        fs::metadata(&self.path).map(identity).ok() == self.handle.metadata().map(identity).ok()
    }

    /// Deletes what is too old, and creates the next segment.
    pub fn create(&mut self, began: Time) -> io::Result<(File, PathBuf)> {
        let mut segments = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let number = entry.file_name().to_str().and_then(segment_number);
            if let (Some(number), Ok(found)) = (number, entry.metadata()) {
                segments.push((number, entry.path(), found));
            }
        }
        segments.sort_by_key(|(number, ..)| *number);
        let next = segments.last().map_or(1, |(number, ..)| number.saturating_add(1));
        self.finished.clear();
        for (_, path, found) in segments.into_iter().filter(|(.., found)| found.is_file()) {
            let age = found.modified()?.elapsed().unwrap_or_default();
            if age > self.limits.age {
                remove(&path)?;
            } else {
                self.finished.push_back((path, found.len()));
            }
        }
        let path = self.path.join(segment_name(next, began));
        let file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
        // Its name must survive a power cut too. Not every file system can sync a folder.
        let _ = self.handle.sync_all();
        Ok((file, path))
    }

    /// Deletes the oldest segments until the open one may grow to `bytes`.
    pub fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        let Some(room) = self.limits.bytes.checked_sub(bytes) else {
            return Err(io::Error::other("one segment is larger than --record-size"));
        };
        let mut used: u64 = self.finished.iter().map(|(_, size)| size).sum();
        while used > room
            && let Some((path, size)) = self.finished.pop_front()
        {
            remove(&path)?;
            used -= size;
        }
        Ok(())
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

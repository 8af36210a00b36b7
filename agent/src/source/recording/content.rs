//! Where the bytes of an input are, so that they can be read more than once.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tempfile::SpooledTempFile;

/// Past this, copies go to a temporary file.
const MEMORY_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub enum Content {
    File(PathBuf),
    Copy(Copied),
}

impl Content {
    pub fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::File(path) => Box::new(File::open(path)?),
            Self::Copy(copied) => Box::new(copied.clone()),
        })
    }
}

/// Holds copies of what can be read only once: a pipe, or a file in an archive.
#[derive(Clone)]
pub struct Spool(Arc<Mutex<SpooledTempFile>>);

impl Default for Spool {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(SpooledTempFile::new(MEMORY_BYTES))))
    }
}

impl Spool {
    /// `input` may itself be a copy in this spool.
    pub fn copy(&self, mut input: impl Read) -> io::Result<Copied> {
        let start = self.lock().seek(SeekFrom::End(0))?;
        let length = io::copy(&mut input, &mut &*self)?;
        Ok(Copied { spool: self.clone(), range: start..start + length })
    }

    fn lock(&self) -> MutexGuard<'_, SpooledTempFile> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl io::Write for &Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut file = self.lock();
        file.seek(SeekFrom::End(0)).and_then(|_| file.write(bytes)).map_err(|error| {
            let folder = tempfile::env::temp_dir();
            io::Error::other(format!("cannot write a copy in {}: {error}", folder.display()))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone)]
pub struct Copied {
    spool: Spool,
    /// What is left to read.
    pub range: Range<u64>,
}

impl Read for Copied {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.spool.lock();
        file.seek(SeekFrom::Start(self.range.start))?;
        let length = (&mut *file).take(self.range.end - self.range.start).read(buffer)?;
        self.range.start += length as u64;
        Ok(length)
    }
}

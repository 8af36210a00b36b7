//! The logs behind a path: standard input, a file, or all that are in a folder or a tar archive.

use std::fs::{self, File};
use std::io::{self, Cursor, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::follow::UntilInterrupt;
use super::progress::Progress;
use crate::knowledge::log_rotation::Rotated;
use crate::source::compression::decompressed;

/// How many archives may lie inside one another.
const MOST_NESTING: usize = 4;
const TAR_HEADER_BYTES: u64 = 512;
const TAR_SIGNATURE_AT: usize = 257;

pub struct Log<'a> {
    pub name: &'a str,
    /// It was found in a folder or an archive.
    pub is_member: bool,
    pub content: io::Result<&'a mut dyn Read>,
}

pub type Visitor<'a> = dyn FnMut(Log) + 'a;

/// Visits the logs in the order given, but the rotations of one log from the oldest to the newest.
pub fn visit(paths: &[PathBuf], visitor: &mut Visitor) {
    visit_paths(paths, false, visitor);
}

fn visit_paths(paths: &[PathBuf], is_member: bool, visitor: &mut Visitor) {
    let names: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
    let mut first_of_base = foldhash::HashMap::default();
    let mut order: Vec<usize> = (0..paths.len()).collect();
    order.sort_by_cached_key(|&index| {
        let Rotated { base, age } = Rotated::of(&names[index]);
        (*first_of_base.entry(base).or_insert(index), age)
    });
    for (path, name) in order.into_iter().map(|index| (&paths[index], &names[index])) {
        let visited = if path.is_dir() && name != "-" {
            members(path).map(|members| visit_paths(&members, true, visitor))
        } else {
            open(path).and_then(|mut input| unpack(name, is_member, &mut input, 0, visitor))
        };
        if let Err(error) = visited {
            visitor(Log { name, is_member, content: Err(error) });
        }
    }
}

/// Links are left out: a sosreport has one to many of its files, and they may form a circle.
fn members(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut members = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        if kind.is_file() || kind.is_dir() {
            members.push(entry.path());
        }
    }
    members.sort();
    Ok(members)
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let is_stdin = path == Path::new("-");
    let file =
        if is_stdin { io::stdin().as_fd().try_clone_to_owned()?.into() } else { File::open(path)? };
    let metadata = file.metadata()?;
    if metadata.is_file() {
        return Ok(Box::new(Progress::new(file, Some(metadata.len()).filter(|&size| size > 0))));
    }
    if file.is_terminal() {
        tracing::info!("paste the log, then press Ctrl-D");
    }
    Ok(Box::new(Progress::new(UntilInterrupt::new(file)?, None)))
}

/// Remembers the end of its input, which a terminal tells only once.
struct Fused<R>(Option<R>);

impl<R: Read> Read for Fused<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.as_mut().map_or(Ok(0), |input| input.read(buffer))?;
        self.0.take_if(|_| length == 0 && !buffer.is_empty());
        Ok(length)
    }
}

fn unpack(
    name: &str,
    is_member: bool,
    input: &mut dyn Read,
    depth: usize,
    visitor: &mut Visitor,
) -> io::Result<()> {
    let mut input = decompressed(Fused(Some(input)))?;
    let mut header = Vec::new();
    input.by_ref().take(TAR_HEADER_BYTES).read_to_end(&mut header)?;
    let is_tar = matches!(
        header.get(TAR_SIGNATURE_AT..),
        Some([b'u', b's', b't', b'a', b'r', 0 | b' ', b'0' | b' ', ..])
    );
    let mut input = Cursor::new(header).chain(input);
    if !is_tar {
        visitor(Log { name, is_member, content: Ok(&mut input) });
        return Ok(());
    }
    if depth == MOST_NESTING {
        return Err(io::Error::other(format!("it is inside {MOST_NESTING} other archives")));
    }
    for entry in tar::Archive::new(&mut input).entries()? {
        let mut entry = entry?;
        let name = format!("{name}/{}", String::from_utf8_lossy(&entry.path_bytes()));
        if entry.header().entry_type().is_file()
            && let Err(error) = unpack(&name, true, &mut entry, depth + 1, visitor)
        {
            visitor(Log { name: &name, is_member: true, content: Err(error) });
        }
    }
    // The checksum of the compression comes last.
    io::copy(&mut input, &mut io::sink()).map(drop)
}

//! A file of JSON lines. It rotates by renaming, between lines, so that `tail -F` misses none.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::writer::Destination;

/// Reads a flag such as `4096`, `64M` or `1.5 GiB`. The units are powers of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_uppercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = text[number.len()..].trim_end_matches("IB").trim_end_matches('B');
    let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == unit);
    let bytes = power.and_then(|power| {
        Some(number.trim_end().parse::<f64>().ok()? * 1024f64.powi(power as i32))
    });
    let bytes = bytes.filter(|bytes| (0.0..u64::MAX as f64).contains(bytes));
    bytes.map(|bytes| bytes as u64).ok_or_else(|| "expected a size such as 64M or 2G".to_owned())
}

#[derive(Clone, Copy)]
pub struct Rotation {
    /// Zero turns rotation off.
    pub size: u64,
    pub keep: u16,
}

pub struct LogFile {
    path: PathBuf,
    rotation: Rotation,
    file: Option<File>,
}

impl LogFile {
    pub fn open(path: &Path, rotation: Rotation) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), rotation, file: Some(append_to(path)?) })
    }

    /// The file, with room for `more` bytes, and its length.
    fn with_room(&mut self, more: u64) -> io::Result<(&File, u64)> {
        loop {
            let file = self.file.take().map_or_else(|| append_to(&self.path), Ok)?;
            let found = file.metadata()?;
            let full = self.rotation.size > 0
                && found.len() > 0
                && found.len() + more > self.rotation.size;
            if found.nlink() == 0 {
                // It was deleted, so nobody could read what is written to it.
                return Ok((self.file.insert(append_to(&self.path)?), 0));
            } else if !full {
                return Ok((self.file.insert(file), found.len()));
            } else if fs::metadata(&self.path).is_ok_and(|named| named.ino() == found.ino()) {
                self.rotate()?;
            }
        }
    }

    /// Renames up to the first free number only, so that a retry after a failure drops no file.
    fn rotate(&self) -> io::Result<()> {
        let keep = self.rotation.keep;
        let free = (1..keep).find(|&number| !self.numbered(number).exists()).unwrap_or(keep);
        (0..free)
            .rev()
            .try_for_each(|number| fs::rename(self.numbered(number), self.numbered(number + 1)))
    }

    fn numbered(&self, number: u16) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        if number > 0 {
            name.push(format!(".{number}"));
        }
        name.into()
    }
}

impl Destination for LogFile {
    fn write(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        let (mut file, length) = self.with_room(bytes.len() as u64)?;
        // A full disk may have taken only part of the line.
        file.write_all(bytes).inspect_err(|_| _ = file.set_len(length))
    }

    fn reopen(&mut self) {
        // If this fails, the next line tries again and says why.
        self.file = append_to(&self.path).ok();
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    // Rotation would rename a device, and a link could make root write to any file.
    if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is a link, folder, pipe or device, not a regular file"));
    }
    let mut options = File::options();
    options.read(true).append(true).create(true).mode(0o640).custom_flags(libc::O_NOFOLLOW);
    let mut file = options.open(path)?;
    // A crash may have cut the last line short. The next one must start on a line of its own.
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        let mut last = [b'\n'];
        file.read_at(&mut last, end)?;
        if last != [b'\n'] {
            file.write_all(b"\n")?;
        }
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(file: &mut LogFile, lines: impl IntoIterator<Item = u32>) {
        for line in lines {
            file.write(&mut format!("{line}\n").into_bytes()).unwrap();
        }
    }

    #[test]
    fn rotation_keeps_the_newest_lines_whole_and_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let mut file =
            LogFile::open(&folder.path().join("log"), Rotation { size: 7, keep: 2 }).unwrap();
        write(&mut file, 10..19);
        let texts = [3, 2, 1, 0]
            .map(|number| fs::read_to_string(file.numbered(number)).unwrap_or_default());
        assert_eq!(texts, ["", "14\n15\n", "16\n17\n", "18\n"]);
    }

    #[test]
    fn it_survives_a_torn_line_a_rename_and_a_deletion() {
        let folder = tempfile::tempdir().unwrap();
        let (path, moved) = (folder.path().join("log"), folder.path().join("moved"));
        fs::write(&path, "torn").unwrap();
        let mut file = LogFile::open(&path, Rotation { size: 0, keep: 1 }).unwrap();
        fs::rename(&path, &moved).unwrap();
        write(&mut file, [1]);
        file.reopen();
        write(&mut file, [2]);
        assert_eq!(
            [&moved, &path].map(|path| fs::read_to_string(path).unwrap()),
            ["torn\n1\n", "2\n"]
        );
        fs::remove_file(&path).unwrap();
        write(&mut file, [3]);
        assert_eq!(fs::read_to_string(&path).unwrap(), "3\n");
    }

    #[test]
    fn a_link_or_a_folder_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        std::os::unix::fs::symlink(folder.path().join("target"), &link).unwrap();
        for path in [&link, folder.path()] {
            assert!(append_to(path).unwrap_err().to_string().contains("not a regular file"));
        }
    }

    #[test]
    fn sizes_have_units() {
        assert_eq!(
            ["0", "12", "2k", "64 MiB", "1.5G"].map(size),
            [0, 12, 2048, 64 << 20, 3 << 29].map(Ok)
        );
        assert!(
            ["", "M", "-1", "NaN", "3X", "é", "99999999999G"]
                .iter()
                .all(|text| size(text).is_err())
        );
    }
}

//! The one-line files of sysfs.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

/// Opens a regular file. A captured tree may hold a pipe or a device in its place.
pub fn open(path: &Path) -> Option<File> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()
}

/// The one short line of an attribute.
pub fn value(path: &Path) -> Option<String> {
    reread(&open(path)?)
}

const VALUE_LIMIT: usize = 96;

/// Reads an open attribute afresh, in one system call.
pub(super) fn reread(file: &File) -> Option<String> {
    let mut bytes = [0; VALUE_LIMIT];
    let length = file.read_at(&mut bytes, 0).ok()?;
    line(bytes.get(..length)?)
}

fn line(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let first =
        text.trim_start_matches('\u{feff}').trim_start().split(char::is_control).next()?.trim_end();
    (!first.is_empty()).then(|| first.to_owned())
}

/// The number in `7`, `0x1f` or `4: ACTIVE`.
pub fn number<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let digits = text.split(':').next()?.trim();
    let parsed = match digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    };
    parsed.ok()?.try_into().ok()
}

//! A post-mortem's outputs: the report as text, and the archive for a ticket.

pub mod account;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use tar::{Builder, EntryType, Header};

use super::text::plain;
use crate::model::Time;

/// Writes a page or a bundle. It names hosts, processes and paths, so only its owner may read it.
pub fn save(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(bytes))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// A file or folder of a bundle, as its list of contents names it.
#[derive(Serialize)]
pub struct Part {
    pub name: &'static str,
    pub holds: &'static str,
    pub files: u64,
    pub bytes: u64,
}

/// A gzipped tar archive, with everything below one folder.
pub struct Bundle {
    archive: Builder<GzEncoder<Vec<u8>>>,
    folder: String,
    made: u64,
    parts: Vec<Part>,
    /// What its list of contents says that it gives away.
    pub(crate) privacy: &'static str,
}

impl Bundle {
    pub fn new(host: &str, made: Time) -> Self {
        let host = host.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        Self {
            archive: Builder::new(GzEncoder::new(Vec::new(), Compression::fast())),
            folder: format!("rdmatrace-{host}-{}", made.0.strftime("%Y%m%dT%H%M%SZ")),
            made: made.0.as_second().max(0).unsigned_abs(),
            parts: Vec::new(),
            privacy: PRIVACY,
        }
    }

    /// What is added from now on is listed under this name.
    pub fn begin(&mut self, name: &'static str, holds: &'static str) {
        self.parts.push(Part { name, holds, files: 0, bytes: 0 });
    }

    /// A part that is one file.
    pub fn single(
        &mut self,
        name: &'static str,
        holds: &'static str,
        content: &[u8],
    ) -> io::Result<()> {
        self.begin(name, holds);
        self.file(name.as_ref(), content)
    }

    pub fn file(&mut self, path: &Path, content: &[u8]) -> io::Result<()> {
        if let Some(part) = self.parts.last_mut() {
            (part.files, part.bytes) = (part.files + 1, part.bytes + content.len() as u64);
        }
        let mut header = self.header(EntryType::Regular, 0o600, content.len());
        self.archive.append_data(&mut header, Path::new(&self.folder).join(path), content)
    }

    pub fn folder(&mut self, path: &Path) -> io::Result<()> {
        let mut header = self.header(EntryType::Directory, 0o700, 0);
        self.archive.append_data(&mut header, Path::new(&self.folder).join(path), io::empty())
    }

    pub fn link(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let mut header = self.header(EntryType::Symlink, 0o777, 0);
        self.archive.append_link(&mut header, Path::new(&self.folder).join(path), target)
    }

    fn header(&self, kind: EntryType, mode: u32, size: usize) -> Header {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size as u64);
        header.set_mtime(self.made);
        header.set_uid(0);
        header.set_gid(0);
        header
    }

    /// Adds the list of contents, with what is `missing`, writes the archive and gives that list.
    pub fn save(mut self, path: &Path, missing: &[String]) -> anyhow::Result<Vec<Part>> {
        let mut parts = std::mem::take(&mut self.parts);
        parts.retain(|part| part.files > 0);
        let missing: String =
            missing.iter().map(|gap| format!("Missing: {}\n", plain(gap))).collect();
        let contents = format!(
            "{}{missing}\nRead it with `rdmatrace replay BUNDLE` and `rdmatrace doctor --root BUNDLE`.\n{}\n",
            listing(&parts),
            self.privacy
        );
        self.file("CONTENTS.txt".as_ref(), contents.as_bytes())?;
        save(path, &self.archive.into_inner()?.finish()?)?;
        Ok(parts)
    }
}

pub const PRIVACY: &str =
    "It names hosts, addresses, mounts and processes. It holds no payload and no memory key.";

pub(crate) const REDACTED: &str = "Host names, addresses, GUIDs, users and paths are replaced; the names of programs and devices are not. Read it before you send it.";

pub fn listing(parts: &[Part]) -> String {
    let line = |Part { name, holds, files, bytes }: &Part| {
        let count = if *files > 1 { format!(" ({files} files)") } else { String::new() };
        format!("  {name:18}{:>6} KiB  {holds}{count}\n", bytes.div_ceil(1024))
    };
    parts.iter().map(line).collect()
}

//! The folder that holds `sys/`, `proc/` and the rest: `/`, or a captured copy.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use tempfile::TempDir;

use crate::source::recording::bundle;
use crate::source::sysfs;

/// More than any configuration file, module index or kernel log holds. The rest is not read.
const TEXT_LIMIT: u64 = 32 << 20;

pub struct Root {
    path: PathBuf,
    live: bool,
}

impl Root {
    pub fn new(captured: Option<&Path>) -> Self {
        Self { path: captured.unwrap_or(Path::new("/")).to_owned(), live: captured.is_none() }
    }

    pub fn is_live(&self) -> bool {
        self.live
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `place` is relative to the root, even if it starts with a slash.
    pub fn join(&self, place: &str) -> PathBuf {
        self.path.join(place.trim_start_matches('/'))
    }

    pub fn has(&self, place: &str) -> bool {
        self.join(place).exists()
    }

    pub fn bytes(&self, place: &str, limit: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        sysfs::open(&self.join(place))?.take(limit).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    pub fn text(&self, place: &str) -> Option<String> {
        let bytes = self.bytes(place, TEXT_LIMIT)?;
        Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
    }

    /// A configuration file's lines, joined where they are continued, without comments and blank ones.
    pub fn settings(&self, place: &str) -> Vec<String> {
        let text = self.text(place).unwrap_or_default().replace("\r\n", "\n").replace("\\\n", " ");
        text.lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
            .map(str::to_owned)
            .collect()
    }

    /// The one short line of an attribute.
    pub fn value(&self, place: &str) -> Option<String> {
        sysfs::value(&self.join(place))
    }

    pub fn number<T: TryFrom<u64>>(&self, place: &str) -> Option<T> {
        sysfs::number(&self.value(place)?)
    }

    /// The names in a folder, sorted.
    pub fn names(&self, folder: &str) -> Option<Vec<String>> {
        let entries = fs::read_dir(self.join(folder)).ok()?.flatten();
        let mut names: Vec<String> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        Some(names)
    }
}

/// A captured tree that a user named: a folder, or a bundle, which is unpacked for as long as this lives.
pub struct Tree {
    pub root: PathBuf,
    _scratch: Option<TempDir>,
}

impl Tree {
    pub fn open(given: &Path) -> anyhow::Result<Self> {
        let root =
            given.canonicalize().with_context(|| format!("cannot open {}", given.display()))?;
        let mut tree = Self { root, _scratch: None };
        if !tree.root.is_dir() {
            let scratch = tempfile::Builder::new()
                .prefix("rdmatrace-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir()
                .context("cannot create a temporary folder")?;
            bundle::unpack(&tree.root, scratch.path())
                .context("--root takes a folder or a bundle; unpack any other archive first")?;
            tree = Self { root: scratch.path().to_owned(), _scratch: Some(scratch) };
        }
        let is_root = |folder: &Path| folder.join("sys/class").is_dir();
        if !is_root(&tree.root) {
            // A report unpacks into a folder of its own.
            let inner = fs::read_dir(&tree.root)?.flatten().map(|entry| entry.path());
            match &inner.filter(|folder| is_root(folder)).take(2).collect::<Vec<_>>()[..] {
                [only] => tree.root.clone_from(only),
                [] => bail!(
                    "{} holds no sys/class: --root takes the folder that holds sys/ and proc/",
                    given.display()
                ),
                _ => bail!("{} holds several captured hosts: name one of them", given.display()),
            }
        }
        Ok(tree)
    }
}

//! The devices' folders in sysfs.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::attribute::{open, reread, value};

/// Below the root.
pub const CLASS: &str = "sys/class/infiniband";

/// A device's folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceFolder {
    pub name: String,
    pub path: PathBuf,
    /// Survives a rename, and differs when a device was deleted and another took its name.
    inode: u64,
}

/// The devices below `root`, by name. Nothing is read from any of them.
pub fn devices(root: &Path) -> io::Result<Vec<DeviceFolder>> {
    let entries = fs::read_dir(root.join(CLASS))?.flatten();
    let mut found: Vec<DeviceFolder> = entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_symlink()))
        .map(|entry| DeviceFolder {
            name: entry.file_name().to_string_lossy().into_owned(),
            path: entry.path(),
            inode: entry.ino(),
        })
        .collect();
    found.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(found)
}

impl DeviceFolder {
    pub fn port(&self, number: u32) -> PathBuf {
        self.path.join(format!("ports/{number}"))
    }

    /// Whether this very device still exists.
    pub fn is_present(&self) -> bool {
        fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode)
    }

    pub(crate) fn is_same_device(&self, other: &Self) -> bool {
        self.inode == other.inode
    }

    /// Opens a file of the device that the kernel answers from memory. It stays readable when the
    /// device is renamed or moved to another network namespace, and fails once it is removed.
    pub(crate) fn open_marker(&self) -> Option<File> {
        open(&self.path.join("node_type"))
    }

    /// Whether the device of a file from [`Self::open_marker`] exists anywhere.
    pub(crate) fn still_exists(marker: &File) -> bool {
        reread(marker).is_some()
    }

    pub(super) fn value(&self, file: &str) -> Option<String> {
        value(&self.path.join(file))
    }
}

//! Reads the archive that `postmortem --bundle` writes. It may come from anyone, so nothing in it
//! is trusted: not its paths, its links or its sizes.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use tar::{Archive, EntryType};

use crate::source::compression::decompressed;

/// The most that an archive may hold, unpacked.
pub const SIZE_LIMIT: u64 = 2 << 30;
const ENTRY_LIMIT: usize = 200_000;
const DEPTH_LIMIT: usize = 40;

/// The folders of a host's root. Any other first folder only wraps the archive's content.
const ROOT_FOLDERS: [&str; 9] = ["sys", "proc", "etc", "dev", "usr", "lib", "lib64", "run", "var"];

pub(super) fn is_tar(start: &[u8]) -> bool {
    start.get(257..262) == Some(b"ustar")
}

/// Whether the input is a tar archive, compressed or not.
pub(super) fn is_archive(input: impl Read) -> bool {
    let mut start = [0; 512];
    decompressed(input).and_then(|mut input| input.read_exact(&mut start)).is_ok() && is_tar(&start)
}

pub(super) enum Member<'a> {
    File(&'a mut dyn Read),
    Folder,
    Link(PathBuf),
}

/// Visits the files, folders and symbolic links, by their paths below the wrapping folder.
pub(super) fn walk(
    input: impl Read,
    mut visit: impl FnMut(PathBuf, Member) -> io::Result<()>,
) -> anyhow::Result<()> {
    let mut archive = Archive::new(decompressed(input)?.take(SIZE_LIMIT * 2));
    let mut room = SIZE_LIMIT;
    for (index, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        ensure!(index < ENTRY_LIMIT, "it holds more than {ENTRY_LIMIT} files");
        room = room.checked_sub(entry.size()).context("it holds more than 2 GiB")?;
        let Some(path) = below_wrapper(&entry.path()?)? else { continue };
        match (entry.header().entry_type(), entry.link_name()?.map(PathBuf::from)) {
            (EntryType::Regular, _) => visit(path, Member::File(&mut entry))?,
            (EntryType::Directory, _) => visit(path, Member::Folder)?,
            (EntryType::Symlink, Some(target)) => visit(path, Member::Link(target))?,
            _ => {}
        }
    }
    Ok(())
}

fn below_wrapper(path: &Path) -> anyhow::Result<Option<PathBuf>> {
    let mut names = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) if names.len() < DEPTH_LIMIT => names.push(name),
            Component::Normal(_) => bail!("a path in it is more than {DEPTH_LIMIT} folders deep"),
            Component::ParentDir => {
                bail!("the path {:.200} leads out of it", path.to_string_lossy())
            }
            _ => {}
        }
    }
    let is_wrapped = match names[..] {
        [] => return Ok(None),
        [_] => false,
        [first, ..] => !ROOT_FOLDERS.iter().any(|folder| first == *folder),
    };
    Ok(Some(names.into_iter().skip(is_wrapped.into()).collect()))
}

/// Unpacks a bundle into an empty folder, which then holds the captured `sys/`, `proc/` and so on.
pub fn unpack(path: &Path, into: &Path) -> anyhow::Result<()> {
    let open = || File::open(path);
    let unpack = || {
        decompressed(open()?)?;
        ensure!(is_archive(open()?), "it is not a tar archive");
        let mut links = Vec::new();
        walk(open()?, |name, member| {
            let place = into.join(&name);
            fs::create_dir_all(place.parent().unwrap_or(into))?;
            match member {
                Member::File(content) => io::copy(content, &mut File::create(place)?).map(drop),
                Member::Folder => fs::create_dir_all(place),
                Member::Link(target) => {
                    links.extend(confined(&name, &target).map(|target| (target, place)));
                    Ok(())
                }
            }
        })?;
        // Links come last, when every folder is a real one, so that nothing is written through them.
        for (target, place) in links {
            match std::os::unix::fs::symlink(target, place) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => bail!(error),
                _ => {}
            }
        }
        Ok(())
    };
    unpack().with_context(|| format!("cannot unpack {}", path.display()))
}

/// The link's target as a path up to the root and then down, so that no chain of links leads outside.
fn confined(link: &Path, target: &Path) -> Option<PathBuf> {
    let folder = link.parent()?;
    let mut resolved = folder.to_owned();
    for component in target.components() {
        match component {
            Component::RootDir => resolved.clear(),
            Component::ParentDir => resolved.pop().then_some(())?,
            Component::Normal(name) => resolved.push(name),
            _ => {}
        }
    }
    let climb: PathBuf = folder.components().map(|_| "..").collect();
    Some(Path::new(".").join(climb).join(resolved))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Unpacks files (`path`, with its path as content) and links (`path>target`) into `root/` of a new folder.
    fn unpacked(members: &[&str], claimed_size: Option<u64>) -> anyhow::Result<tempfile::TempDir> {
        let mut archive = tar::Builder::new(Vec::new());
        for member in members {
            let (path, target) = member.split_once('>').unwrap_or((member, ""));
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            let (kind, content) = if target.is_empty() {
                (EntryType::Regular, path)
            } else {
                (EntryType::Symlink, "")
            };
            header.set_entry_type(kind);
            header.set_size(claimed_size.unwrap_or(content.len() as u64));
            header.set_cksum();
            archive.append(&header, content.as_bytes()).unwrap();
        }
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("bundle");
        fs::write(&path, archive.into_inner().unwrap()).unwrap();
        unpack(&path, &folder.path().join("root")).map(|()| folder)
    }

    #[test]
    fn the_wrapping_folder_goes_and_links_lead_into_the_captured_root() {
        let members = ["b/sys/class/a>../devices/a", "b/sys/devices/a/f", "b/etc/f>/sys/class/a/f"];
        let folder = unpacked(&members, None).unwrap();
        assert_eq!(fs::read_to_string(folder.path().join("root/etc/f")).unwrap(), members[1]);
    }

    #[test]
    fn no_link_leads_out_of_the_folder() {
        let members = ["sys/up>..", "sys/out>../..", "sys/chain>up/..", "sys/out/file"];
        let folder = unpacked(&members, None).unwrap();
        let root = folder.path().join("root").canonicalize().unwrap();
        for name in ["sys/up", "sys/out", "sys/chain", "sys/out/file"] {
            assert!(root.join(name).canonicalize().unwrap().starts_with(&root), "{name}");
        }
    }

    #[test]
    fn a_climbing_path_and_a_huge_size_are_refused() {
        let refusal = |member, size| format!("{:#}", unpacked(&[member], size).unwrap_err());
        assert!(refusal("b/../../file", None).contains("leads out of it"));
        assert!(refusal("b/file", Some(3 << 30)).contains("more than 2 GiB"));
    }
}

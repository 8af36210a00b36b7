//! `rdmatrace mute`, and the file through which it reaches a running `watch`.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;

use super::Exit;
use super::replay::window::When;
use crate::model::{Cause, Time};
use crate::sink::output::{Mute, PeerPattern};
use crate::sink::report;
use crate::sink::text::{Style, plain};
use crate::source::{background, clock};

const SIZE_LIMIT: u64 = 256 * 1024;
const READ_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct MuteFile {
    /// The file in which `rdmatrace mute` keeps its list
    #[arg(long, value_name = "FILE", default_value = "/etc/rdmatrace/mutes.json")]
    mute_file: PathBuf,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").multiple(true).requires("action"))]
#[command(group = clap::ArgGroup::new("action"))]
pub struct Args {
    /// An address, ADDRESS:PORT, a network such as 192.0.2.0/24, a GID or lid:N
    #[arg(long, group = "what", value_parser = PeerPattern::parse)]
    peer: Option<PeerPattern>,
    /// A mount's path
    #[arg(long, group = "what", value_name = "PATH", value_parser = absolute)]
    mount: Option<String>,
    /// A device or a port, such as mlx5_0 or mlx5_0/1
    #[arg(long, group = "what")]
    device: Option<String>,
    /// A cause, such as port-down
    #[arg(long, group = "what")]
    cause: Option<Cause>,
    /// When the mute ends: 2h (from now), 03:00 (the next one), "2026-03-01 03:00" (local) or RFC 3339
    #[arg(long, visible_alias = "for", value_name = "TIME", value_parser = When::parse)]
    #[arg(group = "action", requires = "what")]
    until: Option<When>,
    /// End the mute with these conditions now; with no condition, end all of them
    #[arg(long, group = "action")]
    clear: bool,
    #[command(flatten)]
    file: MuteFile,
}

fn absolute(path: &str) -> Result<String, &'static str> {
    path.starts_with('/').then(|| path.to_owned()).ok_or("give the mount's full path")
}

pub fn run(args: Args, json: bool) -> anyhow::Result<Exit> {
    let Args { peer, mount, device, cause, until, clear, file: MuteFile { mute_file } } = args;
    let now = clock::now().time;
    let given = Mute { peer, mount, device, cause, until: Time::default() };
    let is_given = |mute: &Mute| given == Mute { until: given.until, ..mute.clone() };
    let mutes = if let Some(until) = until {
        let until = until.after(now)?;
        ensure!(until > now, "--until is in the past");
        change(&mute_file, now, |mutes| {
            mutes.retain(|mute| !is_given(mute));
            mutes.push(Mute { until, ..given.clone() });
            Ok(())
        })?
    } else if clear && given == Mute::default() {
        change(&mute_file, now, |mutes| {
            mutes.clear();
            Ok(())
        })?
    } else if clear {
        change(&mute_file, now, |mutes| {
            ensure!(mutes.iter().any(is_given), "there is no mute for exactly {given}");
            mutes.retain(|mute| !is_given(mute));
            Ok(())
        })?
    } else {
        read(&mute_file, now)?
    };
    let style = Style::for_stdout();
    let line = |mute: &Mute| {
        format!(
            "Muted until {}: {}\n",
            style.time(mute.until, "%F %T %Z"),
            plain(&mute.to_string())
        )
    };
    match (json, mutes.is_empty()) {
        (true, _) => report::json(&[], json!({"mutes": mutes}))?,
        (false, true) => report::print("Nothing is muted.\n")?,
        (false, false) => report::print(&mutes.iter().map(line).collect::<String>())?,
    }
    Ok(Exit::Healthy)
}

/// The mutes that have not ended. Without a file there are none.
fn read(path: &Path, now: Time) -> anyhow::Result<Vec<Mute>> {
    let parsed = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        file => file
            .and_then(|file| io::read_to_string(file.take(SIZE_LIMIT)))
            .and_then(|text| Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?)),
    };
    let mut mutes: Vec<Mute> = parsed.with_context(|| format!("cannot read {}", path.display()))?;
    mutes.retain(|mute| mute.until > now);
    Ok(mutes)
}

/// Replaces the file in one step, so that the agent never reads half of it.
fn change(
    path: &Path,
    now: Time,
    change: impl FnOnce(&mut Vec<Mute>) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Mute>> {
    let failure = || format!("cannot write {}", path.display());
    let folder = std::path::absolute(path)?.with_file_name("");
    // The lock keeps two commands from losing each other's change.
    let lock = fs::create_dir_all(&folder).and_then(|()| File::open(&folder));
    let _lock = lock.and_then(|lock| lock.lock().map(|()| lock)).with_context(failure)?;
    let mut mutes = read(path, now)?;
    change(&mut mutes)?;
    let text = serde_json::to_string_pretty(&mutes)? + "\n";
    ensure!(text.len() as u64 <= SIZE_LIMIT, "there are too many mutes for a file of 256 KiB");
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(text.as_bytes())?;
        // The service is another user.
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(path).map_err(|failed| failed.error)
    };
    write().with_context(failure)?;
    Ok(mutes)
}

impl MuteFile {
    /// Gives the mutes, or why they cannot be read, each time that changes. The disk may hang, so
    /// a thread reads it.
    pub fn follow(&self) -> io::Result<Receiver<Result<Vec<Mute>, String>>> {
        let (path, (sender, changes)) = (self.mute_file.clone(), mpsc::channel());
        let mut before = Ok(Vec::new());
        background::spawn("mutes", move || {
            loop {
                let found = read(&path, clock::now().time).map_err(|error| format!("{error:#}"));
                if found != before && sender.send(found.clone()).is_err() {
                    return;
                }
                before = found;
                std::thread::sleep(READ_EVERY);
            }
        })?;
        Ok(changes)
    }
}

//! The reader process: this program, run as the hidden subcommand `rdmatrace survey` to read devices.
//!
//! It writes JSON lines, then an empty line when it has finished, since a stuck thread would keep the
//! pipe open. It exits when its input closes, and so with its parent. Both sides are in this file.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::background;
use super::child::{Child, Output};
use super::deadline::Deadline;
use crate::model::spoken;

/// The parent's side. Dropping it kills the process.
pub struct ReaderProcess {
    child: Child,
    finished: bool,
}

impl ReaderProcess {
    /// Also returns its input, to which writing never blocks.
    pub fn start(arguments: &[impl AsRef<OsStr>]) -> io::Result<(ChildStdin, Self)> {
        let mut child = Child::start(
            Command::new("/proc/self/exe")
                .arg0("rdmatrace")
                .arg("survey")
                .args(arguments)
                .current_dir("/")
                .process_group(0)
                .stdin(Stdio::piped())
                .stderr(Stdio::null()),
        )?;
        let input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        rustix::io::ioctl_fionbio(&input, true)?;
        // Room for a request about every QP of a big job. If it is refused, losses are counted.
        // SAFETY: the descriptor is open, and this command takes an integer.
        unsafe { libc::fcntl(input.as_raw_fd(), libc::F_SETPIPE_SZ, 1 << 19) };
        Ok((input, Self { child, finished: false }))
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.pid
    }

    /// Whether it has said that nothing more will come.
    pub(crate) fn has_finished(&self) -> bool {
        self.finished
    }

    /// The next line, unless the process has finished or died, or the deadline has passed.
    pub fn next<T: DeserializeOwned>(&mut self, deadline: impl Into<Deadline>) -> Option<T> {
        let Output::Line(line) = self.child.next_line(deadline.into()) else { return None };
        self.finished = line == b"\n";
        serde_json::from_slice(&line).ok()
    }

    /// Kills the process if it still runs, and describes how it ended.
    pub fn stop(mut self) -> String {
        let status = self.child.kill(Deadline::after(Duration::from_millis(40)));
        status.map_or("it is stuck in the kernel".into(), |status| status.to_string())
    }
}

/// The lines that a reader process writes within `limit`, and the reason if they are not all.
pub fn collect<T: DeserializeOwned>(
    arguments: &[impl AsRef<OsStr>],
    limit: Duration,
) -> (Vec<T>, Option<String>) {
    let deadline = Deadline::after(limit);
    // The process would exit if its input were closed.
    let (_input, mut reader) = match ReaderProcess::start(arguments) {
        Ok(started) => started,
        Err(error) => return (Vec::new(), Some(cannot_start(&error))),
    };
    let lines = std::iter::from_fn(|| reader.next(deadline)).collect();
    let failure = if reader.finished {
        None
    } else if deadline.has_passed() {
        Some(format!("the reading did not finish within {}", spoken(limit)))
    } else {
        Some(format!("the process that reads devices ended ({})", reader.stop()))
    };
    (lines, failure)
}

pub(crate) fn cannot_start(error: &io::Error) -> String {
    format!("cannot start the process that reads devices: {error}")
}

/// Sets this process up as a reader process. `on_input` gets its input lines, on another thread.
pub fn init(on_input: impl FnMut(String) + Send + 'static) -> io::Result<()> {
    // A service manager signals every process of the service; the parent decides what they mean.
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let _ = rustix::thread::set_name(c"rdmatrace-scan");
    // Files stay open for each port, and there may be hundreds of virtual functions.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    background::spawn("requests", move || {
        io::stdin().lines().map_while(Result::ok).for_each(on_input);
        std::process::exit(0)
    })
}

/// Writes a line to the parent.
pub fn send(line: &impl Serialize) {
    if let Ok(text) = serde_json::to_string(line) {
        write(&(text + "\n"));
    }
}

/// Tells the parent that nothing more will come.
pub fn finish() {
    write("\n");
}

fn write(text: &str) {
    if io::stdout().write_all(text.as_bytes()).is_err() {
        std::process::exit(0);
    }
}

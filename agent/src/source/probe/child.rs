//! `rdmatrace-verbs` as a child process.

use std::env;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::error::Error;
use crate::model::probe::{ChildTask, Failure, PROCESS, Progress};
use crate::source::background::Task;
use crate::source::child::{Child, Output};
use crate::source::deadline::Deadline;
use crate::source::process::waits_in;

/// For the child to be paged in and list the devices, which a starved host does slowly.
pub const STARTING: Duration = Duration::from_secs(15);
/// How long it may take to exit.
const EXITING: Duration = Duration::from_secs(1);
const MOST_WARNINGS: u64 = 16 * 1024;

pub struct VerbsProcess {
    child: Child,
    warnings: Task<String>,
}

impl VerbsProcess {
    /// The child gets pipes of its own, so one that is left behind keeps no reader of ours waiting.
    pub fn start(task: &ChildTask) -> Result<Self, Error> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => Error::NotInstalled,
            _ => Error::Failed(format!("cannot start {PROCESS}: {error}")),
        };
        let task = serde_json::to_string(task).map_err(|error| failed(error.into()))?;
        let mut command = Command::new(program());
        command.arg(task).stdin(Stdio::null()).stderr(Stdio::piped());
        let mut child = Child::start(&mut command).map_err(failed)?;
        let stderr = child.stderr.take();
        let warnings = Task::start(move || stderr.map(read_warnings).unwrap_or_default());
        Ok(Self { child, warnings })
    }

    pub fn next(&mut self, deadline: Deadline) -> Output<Progress> {
        loop {
            match self.child.next_line(deadline) {
                // Some providers print to stdout; such lines are not ours.
                Output::Line(line) => match serde_json::from_slice(&line) {
                    Ok(progress) => return Output::Line(progress),
                    Err(_) => continue,
                },
                Output::TimedOut => return Output::TimedOut,
                Output::Closed => return Output::Closed,
            }
        }
    }

    /// After [`Output::Closed`]: what the libraries warned of, or why the child failed.
    pub fn finish(mut self) -> Result<String, Error> {
        let Some(status) = self.child.wait(Deadline::after(EXITING)) else {
            return Err(Error::Failed(format!("{PROCESS} did not exit: {}", self.kill())));
        };
        let warnings = self.warnings.result(Deadline::after(EXITING)).unwrap_or_default();
        let said = warnings.trim();
        match status.code() {
            Some(0) => Ok(warnings),
            // The dynamic loader's message, for a library that is absent or too old.
            _ if said.contains("loading shared libraries") || said.contains("' not found") => {
                Err(Error::NoLibrary(said.to_owned()))
            }
            _ if said.is_empty() => Err(Error::Failed(format!("{PROCESS} ended with {status}"))),
            _ => Err(Error::Failed(format!("{PROCESS} ended with {status}: {said}"))),
        }
    }

    /// Kills the child, or leaves it behind, and says which.
    pub fn kill(mut self) -> Failure {
        match self.child.kill(Deadline::after(EXITING)) {
            Some(_) => Failure::Overdue,
            None => Failure::Stuck { pid: self.child.pid, wchan: waits_in(self.child.pid) },
        }
    }
}

/// Beside this executable, or else on the PATH.
fn program() -> PathBuf {
    let beside = env::current_exe().map(|own| own.with_file_name(PROCESS));
    beside.ok().filter(|path| path.exists()).unwrap_or_else(|| PROCESS.into())
}

/// Keeps the start and drains the rest, so that the child never blocks on a full pipe.
fn read_warnings(mut stderr: impl Read) -> String {
    let mut bytes = Vec::new();
    let _ = stderr.by_ref().take(MOST_WARNINGS).read_to_end(&mut bytes);
    let _ = io::copy(&mut stderr, &mut io::sink());
    String::from_utf8_lossy(&bytes).into_owned()
}

//! A child process, for reads that can reach firmware and sleep uninterruptibly.
//!
//! Every wait for it has a deadline. One that cannot be killed is left behind.

use std::io::{self, BufRead, BufReader};
use std::mem::take;
use std::process::{self, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::background;
use super::deadline::Deadline;

/// Dropping it kills the process.
pub(crate) struct Child {
    /// `None` only while it is dropped.
    process: Option<process::Child>,
    pub pid: u32,
    /// These two are set if the command asked for pipes.
    pub stdin: Option<ChildStdin>,
    pub stderr: Option<ChildStderr>,
    stdout: BufReader<ChildStdout>,
    partial_line: Vec<u8>,
}

/// The result of waiting for a child's output.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Output<T> {
    Line(T),
    TimedOut,
    Closed,
}

impl Child {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let mut process = command.stdout(Stdio::piped()).spawn()?;
        Ok(Self {
            pid: process.id(),
            stdin: process.stdin.take(),
            stderr: process.stderr.take(),
            stdout: BufReader::new(process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?),
            partial_line: Vec::new(),
            process: Some(process),
        })
    }

    /// The next line of its output, with the newline.
    pub fn next_line(&mut self, deadline: Deadline) -> Output<Vec<u8>> {
        while !self.partial_line.ends_with(b"\n") {
            if self.stdout.buffer().is_empty() && !self.wait_for_output(deadline) {
                return Output::TimedOut;
            }
            let mut ready = match self.stdout.fill_buf() {
                Ok([]) | Err(_) => return Output::Closed,
                Ok(ready) => ready,
            };
            let taken = ready.read_until(b'\n', &mut self.partial_line).unwrap_or_default();
            self.stdout.consume(taken);
        }
        Output::Line(take(&mut self.partial_line))
    }

    fn wait_for_output(&self, deadline: Deadline) -> bool {
        while !deadline.has_passed() {
            let left = Timespec::try_from(deadline.left()).ok();
            let mut pipe = [PollFd::new(self.stdout.get_ref(), PollFlags::IN)];
            if poll(&mut pipe, left.as_ref()) == Ok(1) {
                return true;
            }
        }
        false
    }

    /// Its exit status, if it exits in time.
    pub fn wait(&mut self, deadline: Deadline) -> Option<ExitStatus> {
        loop {
            let status = self.process.as_mut()?.try_wait().ok()?;
            if status.is_some() || deadline.has_passed() {
                return status;
            }
            thread::sleep(Duration::from_millis(2));
        }
    }

    /// `None` means that it is stuck in the kernel.
    pub fn kill(&mut self, deadline: Deadline) -> Option<ExitStatus> {
        let _ = self.process.as_mut()?.kill();
        self.wait(deadline)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.kill(Deadline::after(Duration::ZERO)).is_none()
            && let Some(mut process) = self.process.take()
        {
            let _ = background::spawn("reaper", move || process.wait());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_line_that_spans_a_timeout_arrives_whole() {
        let mut cat = Child::start(Command::new("cat").stdin(Stdio::piped())).unwrap();
        let mut input = cat.stdin.take().unwrap();
        input.write_all(b"ha").unwrap();
        assert_eq!(cat.next_line(Deadline::after(Duration::from_millis(50))), Output::TimedOut);
        input.write_all(b"lf\n").unwrap();
        assert_eq!(cat.next_line(Deadline::NEVER), Output::Line(b"half\n".to_vec()));
        assert!(!cat.kill(Deadline::NEVER).unwrap().success());
        assert_eq!(cat.next_line(Deadline::NEVER), Output::Closed);
    }
}

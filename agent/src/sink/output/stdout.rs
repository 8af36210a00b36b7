//! Standard output, as text or JSON.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};

use super::writer::{Destination, LineRef, json};
use crate::sink::text::StreamText;

const NO_WAIT: Option<&Timespec> = Some(&Timespec { tv_sec: 0, tv_nsec: 0 });

pub struct Stdout {
    /// `None` for JSON.
    pub text: Option<StreamText>,
}

impl Destination for Stdout {
    fn render(&mut self, line: &LineRef) -> io::Result<Vec<u8>> {
        match &mut self.text {
            Some(text) => Ok(text.format(None, line.entry, line.muted_until).into_bytes()),
            None => json(line),
        }
    }

    fn write(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        while !bytes.is_empty() {
            match rustix::io::write(stdout(), bytes) {
                Ok(written) => drop(bytes.drain(..written)),
                // Whoever shares the descriptor may have made it non-blocking.
                Err(Errno::AGAIN | Errno::INTR) => _ = readiness(stdout(), None),
                Err(Errno::CONNRESET) => return Err(io::ErrorKind::BrokenPipe.into()),
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }
}

pub fn reader_has_left() -> bool {
    readiness(stdout(), NO_WAIT).intersects(PollFlags::ERR | PollFlags::HUP)
}

pub fn stderr_has_room() -> bool {
    readiness(stderr(), NO_WAIT).contains(PollFlags::OUT)
}

fn readiness(fd: BorrowedFd, timeout: Option<&Timespec>) -> PollFlags {
    let mut fds = [PollFd::from_borrowed_fd(fd, PollFlags::OUT)];
    poll(&mut fds, timeout).map_or(PollFlags::empty(), |_| fds[0].revents())
}

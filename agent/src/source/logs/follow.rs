//! Reads a pipe or a terminal until it ends, or until Ctrl-C.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use signal_hook::consts::SIGINT;
use signal_hook::flag;

/// What a full pipe holds. After Ctrl-C, no more than this is read.
const PIPE_BYTES: usize = 64 * 1024;

pub struct UntilInterrupt {
    input: File,
    interrupted: Arc<AtomicBool>,
    read_since: usize,
}

impl UntilInterrupt {
    pub fn new(input: File) -> io::Result<Self> {
        let interrupted = Arc::new(AtomicBool::new(false));
        // A second Ctrl-C ends the program.
        flag::register_conditional_default(SIGINT, interrupted.clone())?;
        flag::register(SIGINT, interrupted.clone())?;
        Ok(Self { input, interrupted, read_since: 0 })
    }
}

impl Read for UntilInterrupt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A signal that comes just before `poll` does not wake it.
        const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
        while self.read_since < PIPE_BYTES {
            let interrupted = self.interrupted.load(Ordering::Relaxed);
            let pause = if interrupted { Timespec::default() } else { PAUSE };
            match poll(&mut [PollFd::new(&self.input, PollFlags::IN)], Some(&pause)) {
                Ok(0) if interrupted => break,
                Ok(0) | Err(Errno::INTR) => {}
                Ok(_) => {
                    let length = self.input.read(buffer)?;
                    self.read_since += if interrupted { length } else { 0 };
                    return Ok(length);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(0)
    }
}

//! Runs the responder until its time is up or a signal arrives.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::child::{STARTING, VerbsProcess};
use super::error::Error;
use super::library::Library;
use crate::model::probe::{ChildTask, Failure, Progress, ServeOptions};
use crate::source::child::Output;
use crate::source::deadline::Deadline;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

extern "C" fn note_signal(_: libc::c_int) {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

/// Serves for `span`, or without one until interrupted, and hands `report` what happens.
pub fn serve(
    options: &ServeOptions,
    span: Option<Duration>,
    mut report: impl FnMut(Progress),
) -> Result<(), Error> {
    let library = Library::ask(STARTING)?;
    let named = options.device.as_ref();
    named.map_or(Ok(()), |device| library.check(device))?;
    if !library.devices.iter().any(|name| named.is_none_or(|device| device.name == *name)) {
        let failure = library.omits(named).unwrap_or(Failure::NoDevice);
        return Err(Error::Failed(format!("{failure}; rdmatrace doctor says more")));
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, note_signal as *const () as libc::sighandler_t) };
    }
    let start = Instant::now();
    let mut child = VerbsProcess::start(&ChildTask::Serve(options.clone()))?;
    let is_over =
        || INTERRUPTED.load(Ordering::Relaxed) || span.is_some_and(|span| start.elapsed() >= span);
    while !is_over() {
        match child.next(Deadline::after(Duration::from_millis(200))) {
            Output::Line(Progress::GaveUp(why)) => return Err(Error::Failed(why)),
            Output::Line(progress) => report(progress),
            Output::TimedOut => {}
            // A terminal's interrupt reaches the child too.
            Output::Closed => {
                return child
                    .finish()
                    .map(drop)
                    .or_else(|error| is_over().then_some(()).ok_or(error));
            }
        }
    }
    match child.kill() {
        stuck @ Failure::Stuck { .. } => Err(Error::Failed(stuck.to_string())),
        _ => Ok(()),
    }
}

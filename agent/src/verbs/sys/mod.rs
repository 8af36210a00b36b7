//! libibverbs and librdmacm behind owning handles. All of the probe's `unsafe` is here.
//!
//! Each object holds its parents, and releases itself before them.

mod cm;
mod device;
mod memory;
mod queue;

use std::ffi::c_int;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::time::Instant;

pub use cm::{Event, Id};
pub use device::{Context, Port, device_names};
pub use memory::{Pd, Region};
pub use queue::{Completion, Cq, DEPTH, Destination, Qp, Srq, Work};
use rdmatrace::model::Errno;
use rdmatrace::model::probe::Failure;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, access};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// 4.096 µs times two to this power, for each try: about 1.9 s in all.
const ACK_TIMEOUT: u8 = 16;
/// One less than the most, which means for ever to some devices.
const RETRIES: u8 = 6;

/// An object of the libraries, with the call that destroys it.
struct Handle<T> {
    raw: NonNull<T>,
    destroy: unsafe fn(*mut T),
}

// SAFETY: the libraries' objects may be used and destroyed from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: the libraries lock their objects themselves.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes over what `call` has just returned.
    ///
    /// # Safety
    /// `raw` is null or a live object, which `destroy` may be given once the handle is dropped.
    unsafe fn new(call: &str, raw: *mut T, destroy: unsafe fn(*mut T)) -> Result<Self, Failure> {
        let raw = NonNull::new(raw).ok_or_else(|| failed(call, io::Error::last_os_error()))?;
        Ok(Self { raw, destroy })
    }

    fn raw(&self) -> *mut T {
        self.raw.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.destroy)(self.raw()) }
    }
}

/// A C structure with every field zero.
macro_rules! zeroed {
    ($kind:ty) => {
        // SAFETY: it is used for structures of numbers and raw pointers only.
        unsafe { std::mem::zeroed::<$kind>() }
    };
}
use zeroed;

pub fn failed(call: &str, error: impl Into<io::Error>) -> Failure {
    let errno = error.into().raw_os_error().filter(|&code| code != 0);
    let errno = errno.map_or(Errno::EINVAL, |code| Errno(code.unsigned_abs()));
    let pins = call.contains("_reg_mr") || (call.contains("_create_") && !call.contains("event"));
    let limit_bytes = (pins && matches!(errno, Errno::ENOMEM | Errno::EPERM)).then(memlock_limit);
    Failure::Call { call: call.to_owned(), errno, limit_bytes: limit_bytes.flatten() }
}

/// The limit on pinned memory, if it binds this process and is small enough for the probe to reach.
fn memlock_limit() -> Option<u64> {
    const OUT_OF_REACH: u64 = 64 << 20;
    // In a user namespace the capability is held, and counts for nothing.
    let is_initial = std::fs::read_to_string("/proc/self/uid_map")
        .map_or(true, |map| map.split_whitespace().eq(["0", "0", "4294967295"]));
    let is_held = capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK));
    let limit = getrlimit(Resource::Memlock).current;
    limit.filter(|&limit| limit < OUT_OF_REACH && !(is_held && is_initial))
}

/// A call's result: zero, an error number, or -1 with `errno` set.
fn check(call: &str, result: c_int) -> Result<(), Failure> {
    match result {
        0 => Ok(()),
        -1 => Err(failed(call, io::Error::last_os_error())),
        code => Err(failed(call, io::Error::from_raw_os_error(code))),
    }
}

/// Fails as `call` would for a device node that it cannot open. The libraries would first have its
/// module loaded, then wait 5 s for udev, and lose the reason on the way.
fn check_node(call: &str, node: &str) -> Result<(), Failure> {
    let usable = Access::READ_OK | Access::WRITE_OK;
    access(format!("/dev/infiniband/{node}"), usable).map_err(|error| failed(call, error))
}

/// The place in `sources` of the first that can be read, or has ended.
pub fn wait(sources: &[BorrowedFd], deadline: Instant) -> Result<usize, Failure> {
    let mut polled = Vec::from_iter(sources.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
    loop {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
        match poll(&mut polled, Some(&left.unwrap_or_default())) {
            Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(failed("poll", error)),
            Ok(_) => {
                return polled
                    .iter()
                    .position(|fd| !fd.revents().is_empty())
                    .ok_or(Failure::Silence);
            }
        }
    }
}

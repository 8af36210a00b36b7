//! Passes a function's arguments from its entry probe to its return probe.

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_get_smp_processor_id};
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use rdmatrace_records::Kind;

use crate::maps;

#[map]
static CALLS: LruHashMap<Call, Arguments> = LruHashMap::with_max_entries(1, 0);

pub type Arguments = [u64; 3];

/// One function, running in one thread.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Call {
    thread: u64,
    kind: Kind,
    function: i32,
}

impl Call {
    /// `function` tells apart those that give records of the same `kind`. Where two functions
    /// share both and one calls the other, only the inner one gives a record.
    #[inline(always)]
    pub fn current(kind: Kind, function: i32) -> Self {
        let thread = match bpf_get_current_pid_tgid() {
            // Every CPU's idle task has the number 0.
            // SAFETY: the helper takes nothing.
            0 => u64::from(unsafe { bpf_get_smp_processor_id() }),
            thread => thread,
        };
        Self { thread, kind, function }
    }

    #[inline(always)]
    pub fn enter(self, arguments: Arguments) {
        let _ = CALLS.insert(self, arguments, 0);
    }

    /// The arguments, without ending the call.
    #[inline(always)]
    pub fn arguments(self) -> Option<Arguments> {
        maps::lookup(&CALLS, &self)
    }

    #[inline(always)]
    pub fn leave(self) -> Option<Arguments> {
        maps::take(&CALLS, &self)
    }
}

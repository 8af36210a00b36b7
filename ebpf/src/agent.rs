//! Hooks that keep the other hooks working.

use aya_ebpf::macros::{kprobe, raw_tracepoint};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};
use rdmatrace_records::{Kind, Total};

use crate::ring;

/// `module_load(struct module *)` and `module_free(struct module *)`
#[raw_tracepoint]
pub fn module_changed(_: RawTracePointContext) -> u32 {
    let head = ring::head(Kind::MODULE, 0);
    ring::submit_unowned(&head, &head);
    0
}

/// A system call that the agent makes to see whether kprobes still fire.
#[kprobe]
pub fn kprobe_check(_: ProbeContext) -> u32 {
    ring::add_to(Total::KprobeChecks);
    0
}

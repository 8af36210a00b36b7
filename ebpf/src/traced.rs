//! Tracepoints whose records are sent whole. The agent reads them by their `format` files, with no BTF.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::tracepoint;
use aya_ebpf::programs::TracePointContext;
use bytemuck::Zeroable;
use rdmatrace_records::{Kind, TRACED_SLOTS, Traced};

use crate::kernel::{Address, copy};
use crate::ring;

macro_rules! slots {
    ($($program:ident $slot:literal)*) => {
        const _: () = assert!([$($slot),*].len() == TRACED_SLOTS);
        $(
            #[tracepoint]
            pub fn $program(tracepoint: TracePointContext) -> u32 {
                let mut record = Traced { head: ring::head(Kind::TRACED, $slot), ..Zeroable::zeroed() };
                copy(tracepoint.as_ptr() as Address, &mut record.bytes);
                ring::submit_unowned(&record, &record.head);
                // Anything but 1 would hide the event from `perf` too.
                1
            }
        )*
    };
}

slots! {
    traced_0 0 traced_1 1 traced_2 2 traced_3 3 traced_4 4 traced_5 5
    traced_6 6 traced_7 7 traced_8 8 traced_9 9 traced_10 10 traced_11 11
}

//! Error completions: sampled from cold paths by default, and counted at every poll under `--deep`.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{kprobe, kretprobe, map, raw_tracepoint, uprobe, uretprobe};
use aya_ebpf::maps::{HashMap, LruHashMap};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext, RetProbeContext};
use bytemuck::Zeroable;
use rdmatrace_records::Field::*;
use rdmatrace_records::{Completion, Kind, POLL_LIMIT, TallyKey};

use crate::calls::Call;
use crate::kernel::{Address, Kernel, argument, current_task, read, read_user};
use crate::maps::{self, Counted};
use crate::ring::{self, Limit};

const FLUSH: u32 = 5;
/// `IBV_WC_TM_RNDV_INCOMPLETE`
const LAST_STATUS: u32 = 23;
/// The length of the array into which `ib_alloc_cq`'s CQs are polled.
const BATCH: u64 = 16;

/// Whether each kernel QP's first error and first flush have been reported.
#[map]
static REPORTED: LruHashMap<Address, u32> = LruHashMap::with_max_entries(1, 0);
const REPORTED_ERROR: u32 = 1;
const REPORTED_FLUSH: u32 = 2;

/// Counts under `--deep`. The agent reads and removes them, and sets the map's size.
#[map]
static TALLY: HashMap<TallyKey, u64> = HashMap::with_max_entries(1, 0);

#[inline(always)]
fn bit_of(status: u32) -> u32 {
    if status == FLUSH { REPORTED_FLUSH } else { REPORTED_ERROR }
}

/// Sets a bit in [`REPORTED`], and returns whether it was clear.
#[inline(always)]
fn mark(qp: Address, bit: u32) -> bool {
    let reported = maps::lookup(&REPORTED, &qp).unwrap_or(0);
    let is_new = reported & bit == 0;
    if is_new {
        let _ = REPORTED.insert(qp, reported | bit, 0);
    }
    is_new
}

/// For a QP that is reset or destroyed.
#[inline(always)]
pub fn forget(qp: Address) {
    let _ = REPORTED.remove(qp);
}

// Inlined into a loop, this takes most of the 512 bytes of stack.
#[inline(never)]
fn report(kernel: Kernel, wc: Address, status: u32, tally: &TallyKey) -> bool {
    let mut record = Completion::zeroed();
    record.head = ring::head(Kind::COMPLETION, status as i32);
    record.tally = *tally;
    record.vendor_err = kernel.get(wc, WcVendor);
    record.has_vendor_err = 1;
    kernel.qp(kernel.get(wc, WcQp), &mut record.qp);
    ring::submit(&record, &record.head, &record.qp.owner)
}

/// Reports a failed `struct ib_wc` if it is its QP's first error, or its first flush.
#[inline(always)]
fn report_first(kernel: Kernel, wc: Address) {
    let status = kernel.get(wc, WcStatus);
    if status != 0 && mark(kernel.get(wc, WcQp), bit_of(status)) {
        report(kernel, wc, status, &TallyKey::zeroed());
    }
}

/// Looks for a failure of `qp` among the completions that were polled last, preferring a real error.
#[inline(always)]
pub fn sample(kernel: Kernel, qp: Address) {
    let (send, recv): (Address, Address) = (kernel.get(qp, QpSendCq), kernel.get(qp, QpRecvCq));
    let batches: [Address; 2] = [kernel.get(send, CqBatch), kernel.get(recv, CqBatch)];
    // A CQ that serves both queues may be pooled, and its deeper entries may be left from an earlier QP
    // at the same address. Only its first entry is surely recent.
    let entries = if send == recv { 1 } else { 2 * BATCH };
    let mut found = 0;
    for index in 0..entries {
        let batch = if index < BATCH { batches[0] } else { batches[1] };
        let wc = batch.wrapping_add(kernel.0.get(WcSize).wrapping_mul(index % BATCH));
        let status: u32 = kernel.get(wc, WcStatus);
        if status != 0 && kernel.get::<Address>(wc, WcQp) == qp {
            found = wc;
            if status != FLUSH {
                break;
            }
        }
    }
    if found != 0 {
        report_first(kernel, found);
    }
}

/// The owner is about to move the QP to ERR: a flush seen now is a fault, and later ones are expected.
#[inline(always)]
pub fn sample_before_drain(kernel: Kernel, qp: Address) {
    if kernel.get::<Address>(qp, QpUserObject) == 0 {
        sample(kernel, qp);
        mark(qp, REPORTED_FLUSH);
    }
}

/// A tracepoint with a `struct ib_wc *` as its first or second argument: kernels differ in which.
#[raw_tracepoint]
pub fn completion_traced(tracepoint: RawTracePointContext) -> u32 {
    Kernel::with(|kernel| {
        let has_failed = |wc: Address| {
            kernel.get::<u32>(wc, WcStatus) != 0 && kernel.is_qp(kernel.get(wc, WcQp))
        };
        let (first, second) = (tracepoint.arg(0), tracepoint.arg(1));
        if has_failed(first) {
            report_first(kernel, first);
        } else if has_failed(second) {
            report_first(kernel, second);
        }
    })
}

/// The words of `struct pt_regs` that a function preserves for its caller: r15 to rbx, or x19 to x28.
#[cfg(not(bpf_target_arch = "aarch64"))]
const PRESERVED: core::ops::Range<u64> = 0..6;
#[cfg(bpf_target_arch = "aarch64")]
const PRESERVED: core::ops::Range<u64> = 19..29;

/// `ib_wc_status_msg(enum ib_wc_status)`, which NVMe-oF, iSER, SRP and others call to log a failure.
///
/// The argument alone proves nothing: mlx5 also passes its firmware's syndromes. So it reports only a
/// completion with that status and a real QP, which the caller usually holds in a preserved register.
#[kprobe]
pub fn status_named(probe: ProbeContext) -> u32 {
    Kernel::with(|kernel| {
        let status = argument(&probe, 0) as u32;
        if status == 0 || status == FLUSH {
            return;
        }
        let is_the_completion = |&wc: &Address| {
            kernel.get::<u32>(wc, WcStatus) == status && kernel.is_qp(kernel.get(wc, WcQp))
        };
        let registers = probe.as_ptr() as Address;
        let mut preserved = PRESERVED.map(|word| read::<Address>(registers + 8 * word));
        if let Some(wc) = preserved.find(is_the_completion) {
            report_first(kernel, wc);
        }
    })
}

/// libibverbs' `ibv_wc_status_str(enum ibv_wc_status)`, which programs call to print a failure.
#[uprobe]
pub fn user_status_named(probe: ProbeContext) -> u32 {
    // A program may print every one of a million flushes.
    const ONCE_A_SECOND: Limit = Limit { burst: 1, interval_ns: 1_000_000_000 };
    Kernel::with(|kernel| {
        let status = argument(&probe, 0) as u32;
        // Other numbers are no failures, and each would get a rate limit of its own.
        if (1..=LAST_STATUS).contains(&status) {
            let head = ring::head(Kind::STATUS_NAMED, status as i32);
            let mut record = Completion { head, ..Zeroable::zeroed() };
            kernel.process(current_task(), &mut record.qp.owner);
            ring::submit_within(ONCE_A_SECOND, &record, &head, &record.qp.owner);
        }
    })
}

/// Counts a completion, and reports the first under each key. If that is lost, it reports the next.
#[inline(always)]
fn count(key: TallyKey, report: impl FnOnce() -> bool) {
    match maps::count(&TALLY, &key) {
        Counted::First if !report() => _ = TALLY.remove(key),
        Counted::First | Counted::Again => {}
        Counted::MapFull => ring::count_as_lost(),
    }
}

/// Hands `each` the CQ, the array and every index that a returning poll has filled.
#[inline(always)]
fn each_polled(
    probe: &RetProbeContext,
    call: Call,
    each: impl Fn(Kernel, Address, Address, u64),
) -> u32 {
    Kernel::with(|kernel| {
        if let Some([cq, array, _]) = call.leave() {
            let filled = probe.ret::<i32>().max(0) as u64;
            for index in (0..POLL_LIMIT).take_while(|&index| index < filled) {
                each(kernel, cq, array, index);
            }
        }
    })
}

const KERNEL_POLL: i32 = 0;
const USER_POLL: i32 = 1;

/// A driver's `poll_cq(struct ib_cq *, int entries, struct ib_wc *)`
#[kprobe]
pub fn poll(probe: ProbeContext) -> u32 {
    Call::current(Kind::COMPLETION, KERNEL_POLL).enter([
        argument(&probe, 0),
        argument(&probe, 2),
        0,
    ]);
    0
}

#[kretprobe]
pub fn polled(probe: RetProbeContext) -> u32 {
    each_polled(&probe, Call::current(Kind::COMPLETION, KERNEL_POLL), |kernel, _, array, index| {
        let wc = array.wrapping_add(kernel.0.get(WcSize).wrapping_mul(index));
        let status = kernel.get(wc, WcStatus);
        if status != 0
            && let qp = kernel.get(wc, WcQp)
            && kernel.is_qp(qp)
        {
            let key = TallyKey { object: qp, qp_num: kernel.get(qp, QpNum), status };
            count(key, || {
                mark(qp, bit_of(status));
                report(kernel, wc, status, &key)
            });
        }
    })
}

/// A provider's `poll_cq(struct ibv_cq *, int entries, struct ibv_wc *)`
#[uprobe]
pub fn user_poll(probe: ProbeContext) -> u32 {
    Call::current(Kind::COMPLETION, USER_POLL).enter([argument(&probe, 0), argument(&probe, 2), 0]);
    0
}

#[uretprobe]
pub fn user_polled(probe: RetProbeContext) -> u32 {
    each_polled(&probe, Call::current(Kind::COMPLETION, USER_POLL), |kernel, cq, array, index| {
        // libibverbs' ABI fixes `struct ibv_wc`: 48 bytes, with these words from the eighth byte on.
        let [status, _opcode, vendor_err, _length, _immediate, qp_num]: [u32; 6] =
            read_user(array.wrapping_add(48 * index + 8));
        if status != 0 {
            // Two processes may have a CQ at the same address, but not one with the same QP number too.
            let key = TallyKey { object: cq, qp_num, status };
            count(key, || {
                let mut record = Completion::zeroed();
                record.head = ring::head(Kind::COMPLETION, status as i32);
                record.tally = key;
                record.vendor_err = vendor_err;
                record.has_vendor_err = 1;
                record.qp.num = qp_num;
                kernel.process(current_task(), &mut record.qp.owner);
                ring::submit(&record, &record.head, &record.qp.owner)
            });
        }
    })
}

//! QPs, memory registration and asynchronous events, in ib_core and ib_uverbs.

use aya_ebpf::macros::{kprobe, kretprobe, map};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use bytemuck::Zeroable;
use rdmatrace_records::Field::{self, *};
use rdmatrace_records::{AboutQp, Failure, Kind, Modify, Qp, qp_mask};

use crate::calls::{Arguments, Call};
use crate::kernel::{Address, Kernel, argument, copy, current_task, read};
use crate::{completion, learning, maps, nfs, ring};

const STATE_INIT: u32 = 1;
const STATE_ERR: u32 = 6;
const EVENT_CQ_ERR: i32 = 0;
const RLIMIT_MEMLOCK: u64 = 8;

/// Transitions under way. The attributes are copied at entry, since drivers may change them.
#[map]
static MODIFYING: LruHashMap<Call, Modify> = LruHashMap::with_max_entries(1, 0);

/// The error number in an `ERR_PTR`.
#[inline(always)]
fn error_of(pointer: Address) -> Option<i32> {
    (pointer as i64 >= -4095 && (pointer as i64) < 0).then_some(pointer as i32)
}

/// The error and the arguments of a returning function, if it gave an `ERR_PTR`.
#[inline(always)]
fn failed_call(probe: &RetProbeContext, kind: Kind) -> Option<(i32, Arguments)> {
    let arguments = Call::current(kind, 0).leave()?;
    Some((error_of(probe.ret())?, arguments))
}

#[inline(always)]
fn report_qp(kernel: Kernel, kind: Kind, qp: Address) {
    let mut record = AboutQp { head: ring::head(kind, 0), ..Zeroable::zeroed() };
    kernel.qp(qp, &mut record.qp);
    if kind == Kind::QP_CREATED {
        kernel.or_calling_process(&mut record.qp.owner);
    }
    ring::submit(&record, &record.head, &record.qp.owner);
}

#[inline(always)]
fn report_failure(kernel: Kernel, kind: Kind, error: i32, device: Address, bytes: u64) {
    let mut record = Failure { head: ring::head(kind, error), bytes, ..Zeroable::zeroed() };
    let task = current_task();
    kernel.device(device, &mut record.qp);
    kernel.process(task, &mut record.qp.owner);
    record.pinned_pages = kernel.get(kernel.get(task, TaskMemory), MemoryPinned);
    // A `struct rlimit` is two words, the soft limit first.
    record.limit_bytes = read(
        kernel.at(kernel.get(task, TaskSignal), SignalLimits).wrapping_add(RLIMIT_MEMLOCK * 16),
    );
    ring::submit(&record, &record.head, &record.qp.owner);
}

/// `ib_create_qp_user(struct ib_device *, ...)`
#[kprobe]
pub fn qp_create(probe: ProbeContext) -> u32 {
    Call::current(Kind::QP_CREATED, 0).enter([argument(&probe, 0), 0, 0]);
    0
}

/// `struct ib_qp *ib_create_qp_user(...)` and `ib_create_qp_kernel(...)`
#[kretprobe]
pub fn qp_created(probe: RetProbeContext) -> u32 {
    Kernel::with(|kernel| {
        match (error_of(probe.ret()), Call::current(Kind::QP_CREATED, 0).leave()) {
            (None, _) => {
                nfs::remember(kernel, probe.ret());
                report_qp(kernel, Kind::QP_CREATED, probe.ret());
            }
            (Some(error), Some([device, ..])) => {
                report_failure(kernel, Kind::CREATE_FAILED, error, device, 0)
            }
            // A kernel consumer's failure is reported by `rdma_create_qp`, which knows whose it is.
            (Some(_), None) => {}
        }
    })
}

/// Reports the failure of a program's call whose arguments cannot be read.
#[inline(always)]
fn refused(probe: &RetProbeContext, kind: Kind) -> u32 {
    Kernel::with(|kernel| {
        if let error @ ..0 = probe.ret::<i32>() {
            report_failure(kernel, kind, error, 0, 0);
        }
    })
}

/// `int ib_uverbs_create_qp(...)` and the other handlers of that command.
#[kretprobe]
pub fn create_refused(probe: RetProbeContext) -> u32 {
    refused(&probe, Kind::CREATE_FAILED)
}

/// `int ib_modify_qp_with_udata(...)`, which only programs reach.
#[kretprobe]
pub fn modify_refused(probe: RetProbeContext) -> u32 {
    refused(&probe, Kind::MODIFY_FAILED)
}

/// `ib_destroy_qp_user(struct ib_qp *, struct ib_udata *)`
#[kprobe]
pub fn qp_destroy(probe: ProbeContext) -> u32 {
    Kernel::with(|kernel| {
        report_qp(kernel, Kind::QP_DESTROYED, argument(&probe, 0));
        completion::forget(argument(&probe, 0));
        nfs::forget(kernel, argument(&probe, 0));
    })
}

/// `ib_query_qp(struct ib_qp *, ...)`: the agent's listing of QPs calls it, which shows `--deep` those that already exist.
#[kprobe]
pub fn qp_query(probe: ProbeContext) -> u32 {
    Kernel::with(|kernel| report_qp(kernel, Kind::QP_QUERIED, argument(&probe, 0)))
}

/// `_ib_modify_qp(struct ib_qp *, struct ib_qp_attr *, int mask, struct ib_udata *)` and `ib_modify_qp_with_udata`
#[kprobe]
pub fn qp_modify(probe: ProbeContext) -> u32 {
    Kernel::with(|kernel| modify(kernel, &probe, argument(&probe, 3) != 0))
}

/// `ib_modify_qp(struct ib_qp *, struct ib_qp_attr *, int mask)`
#[kprobe]
pub fn kernel_qp_modify(probe: ProbeContext) -> u32 {
    Kernel::with(|kernel| modify(kernel, &probe, false))
}

#[inline(always)]
fn modify(kernel: Kernel, probe: &ProbeContext, from_user: bool) {
    let (qp, attr, mask) = (argument(probe, 0), argument(probe, 1), argument(probe, 2) as u32);
    // The compiler may clone this static function with other arguments, so the QP is checked.
    if mask & qp_mask::STATE == 0 || !kernel.is_qp(qp) {
        return;
    }
    let state = kernel.get(attr, AttrState);
    match state {
        STATE_ERR => completion::sample_before_drain(kernel, qp),
        ..=STATE_INIT => completion::forget(qp),
        _ => {}
    }
    save_transition(kernel, probe, state, from_user);
}

// A function of its own, so that its record and a sampled completion's are not on the stack together.
#[inline(never)]
fn save_transition(kernel: Kernel, probe: &ProbeContext, state: u32, from_user: bool) {
    let (qp, attr, mask) = (argument(probe, 0), argument(probe, 1), argument(probe, 2) as u32);
    let mut record =
        Modify { head: ring::head(Kind::MODIFY, 0), mask, state, ..Zeroable::zeroed() };
    kernel.qp(qp, &mut record.qp);
    kernel.process(current_task(), &mut record.caller);
    if mask & qp_mask::PORT != 0 {
        record.qp.port = kernel.get::<u8>(attr, AttrPort).into();
    }
    // The layout of a program's QP may not be learnt yet.
    if from_user && record.qp.owner.name[0] == 0 {
        record.qp.owner = record.caller;
    }
    record.from_user = from_user.into();
    copy(kernel.at(attr, AttrMtu), &mut record.mtu);
    copy(kernel.at(attr, AttrRemoteNum), &mut record.remote_num);
    kernel.path(kernel.at(attr, AttrPath), &mut record.path);
    copy(kernel.at(attr, AttrTimeout), &mut record.timeout);
    copy(kernel.at(attr, AttrRetryCount), &mut record.retry_count);
    copy(kernel.at(attr, AttrRnrRetry), &mut record.rnr_retry);
    let _ = MODIFYING.insert(Call::current(Kind::MODIFY, 0), &record, 0);
}

/// `int _ib_modify_qp(...)`
#[kretprobe]
pub fn qp_modified(probe: RetProbeContext) -> u32 {
    if let Some(mut record) = maps::take(&MODIFYING, &Call::current(Kind::MODIFY, 0)) {
        record.head.value = probe.ret();
        ring::submit(&record, &record.head, &record.qp.owner);
    }
    0
}

/// `ib_umem_get(struct ib_device *, unsigned long address, size_t, ...)` and `ib_umem_get_peer`
#[kprobe]
pub fn memory_pin(probe: ProbeContext) -> u32 {
    Call::current(Kind::PIN_FAILED, 0).enter([argument(&probe, 0), argument(&probe, 2), 0]);
    0
}

/// `struct ib_umem *ib_umem_get(...)`
#[kretprobe]
pub fn memory_pinned(probe: RetProbeContext) -> u32 {
    Kernel::with(|kernel| {
        if let Some((error, [device, bytes, _])) = failed_call(&probe, Kind::PIN_FAILED) {
            report_failure(kernel, Kind::PIN_FAILED, error, device, bytes);
        }
    })
}

/// `ib_umem_dmabuf_get(struct ib_device *, unsigned long offset, size_t, int fd, ...)` and its pinning variant
#[kprobe]
pub fn dmabuf_attach(probe: ProbeContext) -> u32 {
    let arguments = [argument(&probe, 0), argument(&probe, 2), argument(&probe, 3)];
    Call::current(Kind::DMABUF_FAILED, 0).enter(arguments);
    0
}

/// `struct ib_umem_dmabuf *ib_umem_dmabuf_get(...)`
#[kretprobe]
pub fn dmabuf_attached(probe: RetProbeContext) -> u32 {
    Kernel::with(|kernel| {
        // After a success the arguments stay, for the pinning variant, which may be the caller.
        if error_of(probe.ret()).is_some()
            && let Some((error, [device, bytes, fd])) = failed_call(&probe, Kind::DMABUF_FAILED)
            // NCCL and UCX pass -1 to learn from the error whether dma-buf is supported.
            && fd as i32 >= 0
        {
            report_failure(kernel, Kind::DMABUF_FAILED, error, device, bytes);
        }
    })
}

/// `rdma_create_user_ah(struct ib_pd *, struct rdma_ah_attr *, struct ib_udata *)`
#[kprobe]
pub fn ah_create(probe: ProbeContext) -> u32 {
    Call::current(Kind::AH_FAILED, 0).enter([argument(&probe, 0), argument(&probe, 1), 0]);
    0
}

/// `struct ib_ah *rdma_create_user_ah(...)`
#[kretprobe]
pub fn ah_created(probe: RetProbeContext) -> u32 {
    Kernel::with(|kernel| {
        let Some((error, [pd, path, _])) = failed_call(&probe, Kind::AH_FAILED) else { return };
        let mut record = Failure { head: ring::head(Kind::AH_FAILED, error), ..Zeroable::zeroed() };
        kernel.device(kernel.get(pd, PdDevice), &mut record.qp);
        kernel.process(current_task(), &mut record.qp.owner);
        record.qp.port = kernel.get::<u8>(path, PathPort).into();
        kernel.path(path, &mut record.path);
        ring::submit(&record, &record.head, &record.qp.owner);
    })
}

/// `ib_unregister_device(struct ib_device *)` and its variants, which may wait minutes for the device's users.
#[kprobe]
pub fn device_leaves(probe: ProbeContext) -> u32 {
    Kernel::with(|kernel| {
        let mut record =
            AboutQp { head: ring::head(Kind::DEVICE_LEAVING, 0), ..Zeroable::zeroed() };
        kernel.device(argument(&probe, 0), &mut record.qp);
        ring::submit(&record, &record.head, &record.qp.owner);
    })
}

/// Reports a `struct ib_event`. `describe` gets the object that it is about, and returns whether to
/// report it. With a learnt layout, the object's `own_device` must be the event's.
#[inline(always)]
fn event(
    probe: &ProbeContext,
    own_device: Option<Field>,
    describe: impl FnOnce(Kernel, Address, &mut Qp) -> bool,
) -> u32 {
    Kernel::with(|kernel| {
        let event = argument(probe, 0);
        let (device, object) = (kernel.get(event, EventDevice), kernel.get(event, EventElement));
        if kernel.0.knows(QueueDevice)
            && own_device.is_some_and(|field| kernel.get::<Address>(object, field) != device)
        {
            return learning::report_misfit(EventElement);
        }
        let mut record = AboutQp {
            head: ring::head(Kind::ASYNC, kernel.get(event, EventKind)),
            ..Zeroable::zeroed()
        };
        kernel.device(device, &mut record.qp);
        if describe(kernel, object, &mut record.qp) {
            ring::submit(&record, &record.head, &record.qp.owner);
        }
    })
}

/// `ib_dispatch_event(const struct ib_event *)`
#[kprobe]
pub fn port_event(probe: ProbeContext) -> u32 {
    event(&probe, None, |_, port, about| {
        about.port = (port as u8).into();
        true
    })
}

/// `ib_uverbs_qp_event_handler(struct ib_event *, void *)`
#[kprobe]
pub fn user_qp_event(probe: ProbeContext) -> u32 {
    event(&probe, Some(QpDevice), |kernel, qp, about| {
        kernel.qp(qp, about);
        true
    })
}

/// `__ib_qp_event_handler(struct ib_event *, void *)`, which a program's events pass through too.
#[kprobe]
pub fn kernel_qp_event(probe: ProbeContext) -> u32 {
    event(&probe, Some(QpDevice), |kernel, qp, about| {
        kernel.qp(qp, about);
        about.owner.pid == 0
    })
}

/// `ib_uverbs_cq_event_handler(struct ib_event *, void *)`
#[kprobe]
pub fn cq_event(probe: ProbeContext) -> u32 {
    event(&probe, Some(QueueDevice), |kernel, cq, about| {
        kernel.owner(kernel.at(cq, CqResource), &mut about.owner);
        true
    })
}

/// The same function, where ib_core's layout is unknown. A CQ has only one kind of event.
#[kprobe]
pub fn cq_failed(_: ProbeContext) -> u32 {
    let record = AboutQp { head: ring::head(Kind::ASYNC, EVENT_CQ_ERR), ..Zeroable::zeroed() };
    ring::submit_unowned(&record, &record.head);
    0
}

/// `ib_uverbs_srq_event_handler(struct ib_event *, void *)`
#[kprobe]
pub fn srq_event(probe: ProbeContext) -> u32 {
    event(&probe, Some(QueueDevice), |kernel, srq, about| {
        kernel.owner(kernel.at(srq, SrqResource), &mut about.owner);
        true
    })
}

//! For modules without BTF: copies QPs and rdma_cm ids while RDMA netlink lists them, so that the
//! agent can learn their layout.
//!
//! Only pointers inside a QP and its resource entry are followed. A driver's own may lead to device memory.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::{kprobe, kretprobe, map};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use rdmatrace_records::Field::{self, *};
use rdmatrace_records::{Kind, QpAttributes, RESOURCE_WORDS, Sample, Who, learnable, qp_mask};

use crate::calls::Call;
use crate::kernel::{Address, Kernel, argument, copy, copy_text, current_task, read};
use crate::nfs;
use crate::ring::{self, Limit};

/// By thread, the answer of the query that is part of listing a QP.
#[map]
static QUERIED: HashMap<u64, QpAttributes> = HashMap::with_max_entries(64, 0);

/// For each sort of object, of which a listing may have thousands.
const FEW: Limit = Limit { burst: 2, interval_ns: 100_000_000 };

// The functions that a listing calls, from the outside in.
const FIND_DEVICE: i32 = 0;
const FILL_ENTRY: i32 = 1;
const QUERY: i32 = 2;

#[inline(always)]
fn call(function: i32) -> Call {
    Call::current(Kind::SAMPLE, function)
}

/// `struct ib_device *ib_device_get_by_index(...)`
#[kretprobe]
pub fn device_found(probe: RetProbeContext) -> u32 {
    call(FIND_DEVICE).enter([probe.ret(), 0, 0]);
    0
}

/// `fill_res_qp_entry(struct sk_buff *, bool, struct rdma_restrack_entry *, ...)` and `fill_res_cm_id_entry`
#[kprobe]
pub fn entry_fill(probe: ProbeContext) -> u32 {
    Kernel::with(|kernel| {
        let buffer = argument(&probe, 0);
        let length: u32 = kernel.get(buffer, BufferLength);
        call(QUERY).leave();
        call(FILL_ENTRY).enter([buffer, length.into(), argument(&probe, 2)]);
    })
}

/// `ib_query_qp(struct ib_qp *, struct ib_qp_attr *, ...)`
#[kprobe]
pub fn listed_qp_query(probe: ProbeContext) -> u32 {
    Kernel::with(|kernel| {
        // For QP 1, mlx5 goes on to query another QP.
        if call(FILL_ENTRY).arguments().is_some() && call(QUERY).arguments().is_none() {
            call(QUERY).enter([argument(&probe, 0), argument(&probe, 1), 0]);
            nfs::remember(kernel, argument(&probe, 0));
        }
    })
}

#[kretprobe]
pub fn listed_qp_queried(_: RetProbeContext) -> u32 {
    if let Some([_, attributes, _]) = call(QUERY).arguments() {
        let _ = QUERIED.insert(bpf_get_current_pid_tgid(), &read::<QpAttributes>(attributes), 0);
    }
    0
}

/// `int fill_res_qp_entry(...)` and `fill_res_cm_id_entry`
#[kretprobe]
pub fn entry_filled(probe: RetProbeContext) -> u32 {
    Kernel::with(|kernel| {
        let thread = bpf_get_current_pid_tgid();
        let qp = call(QUERY).leave().map(|[qp, ..]| qp);
        if let (Some(entry), Some([device, ..]), 0) =
            (call(FILL_ENTRY).leave(), call(FIND_DEVICE).arguments(), probe.ret::<i32>())
        {
            let queried = QUERIED.get_ptr(thread).map_or(0, |it| it as Address);
            sample(kernel, entry, device, qp, queried);
        }
        let _ = QUERIED.remove(thread);
    })
}

#[inline(always)]
fn sample(kernel: Kernel, entry: [u64; 3], device: Address, qp: Option<Address>, queried: Address) {
    let [buffer, length_before, resource] = entry;
    let data: Address = kernel.get(buffer, BufferData);
    let length = u64::from(kernel.get::<u32>(buffer, BufferLength)).wrapping_sub(length_before);
    // Objects of another type or owner have other attributes, and a QP's state is the first of its own.
    let sort = i32::from(length as u16) << 8 | i32::from(read::<u8>(queried));
    let head = ring::head(Kind::SAMPLE, sort);
    ring::fill_within(FEW, &head, |sample: &mut Sample| {
        let room = (sample.object.len() - 8 * RESOURCE_WORDS) as u64;
        let start = qp.unwrap_or(resource.wrapping_sub(room));
        (sample.head, sample.start, sample.resource) = (head, start, resource);
        (sample.device, sample.attributes_length) = (device, length);
        copy(data, &mut sample.message);
        copy(data.wrapping_add(length_before), &mut sample.attributes);
        copy(start, &mut sample.object);
        copy(device, &mut sample.device_bytes);
        copy(queried, &mut sample.queried);
        for (word, owner) in (0..).zip(&mut sample.owners) {
            copy_owner(kernel, read(resource.wrapping_add(8 * word)), owner);
        }
        if qp.is_some() {
            copy_targets(sample);
        }
    });
}

#[inline(always)]
fn copy_owner(kernel: Kernel, pointer: Address, into: &mut Who) {
    into.pid = kernel.get(pointer, TaskThread);
    copy_text(pointer, &mut into.name);
}

#[inline(always)]
fn copy_targets(sample: &mut Sample) {
    let Sample { start: qp, resource, device, targets, queues, queue_count, .. } = sample;
    *queue_count = 0;
    for (word, target) in (0..).zip(targets) {
        let at = qp.wrapping_add(8 * word);
        let pointer = read::<Address>(if at < *resource { at } else { 0 });
        copy(pointer, target);
        if target[0] == *device
            && pointer != *qp
            && let Some(queue) = queues.get_mut(*queue_count as usize)
        {
            queue.address = pointer;
            *queue_count += 1;
            copy(pointer, &mut queue.bytes);
        }
    }
}

/// Tells the agent that a listing would now show it something new.
#[inline(always)]
pub fn report_learnable(what: i32) {
    if what != 0 {
        let head = ring::head(Kind::LEARNABLE, what);
        ring::submit_within(FEW, &head, &head, &bytemuck::Zeroable::zeroed());
    }
}

/// `ib_modify_qp_is_ok(enum ib_qp_state, enum ib_qp_state, enum ib_qp_type, int mask)`, which drivers call.
#[kprobe]
pub fn transition_checked(probe: ProbeContext) -> u32 {
    Kernel::with(|kernel| {
        let connects = argument(&probe, 3) as u32 & (qp_mask::REMOTE_NUM | qp_mask::TIMEOUT) != 0;
        let is_a_programs = kernel.get::<Address>(current_task(), TaskMemory) != 0;
        report_learnable(
            (i32::from(connects) * learnable::CONNECTED_QP)
                | (i32::from(is_a_programs) * learnable::PROGRAMS_QP),
        );
    })
}

/// `ib_create_srq_user(...)`
#[kprobe]
pub fn srq_create(_: ProbeContext) -> u32 {
    report_learnable(learnable::SRQ);
    0
}

/// Tells the agent that the layout of `field`'s module is wrong.
#[inline(always)]
pub fn report_misfit(field: Field) {
    let head = ring::head(Kind::MISFIT, field as i32);
    ring::submit_unowned(&head, &head);
}

//! The connection managers: rdma_cm, and ib_cm beneath it.

use aya_ebpf::macros::{kprobe, kretprobe, raw_tracepoint};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext, RetProbeContext};
use bytemuck::Zeroable;
use rdmatrace_records::Field::*;
use rdmatrace_records::{Cm, Kind, Refusal, cm_call, learnable};

use crate::calls::Call;
use crate::kernel::{Address, Kernel, argument, copy, read};
use crate::{learning, ring};

/// Describes a `struct rdma_id_private`. Without rdma_cm's layout, nothing of it is read.
#[inline(always)]
fn describe(kernel: Kernel, id: Address, record: &mut Cm) {
    let list = kernel.at(id, IdEmptyList);
    if read::<Address>(list) != list {
        return learning::report_misfit(IdEmptyList);
    }
    kernel.device(kernel.get(id, IdDevice), &mut record.qp);
    kernel.owner(kernel.at(id, IdResource), &mut record.qp.owner);
    record.qp.num = kernel.get(id, IdQpNum);
    record.qp.port = kernel.get::<u8>(id, IdPort).into();
    copy(kernel.at(id, IdLocal), &mut record.local);
    copy(kernel.at(id, IdRemote), &mut record.remote);
}

/// The same for the `struct rdma_cm_id` that a function was called with.
#[inline(always)]
fn describe_argument(kernel: Kernel, id: Address, record: &mut Cm) {
    describe(kernel, kernel.container(id, IdPublic), record);
    kernel.or_calling_process(&mut record.qp.owner);
}

#[inline(always)]
fn submit(record: &Cm) {
    ring::submit(record, &record.head, &record.qp.owner);
}

/// `cm_event_handler(struct rdma_id_private *, struct rdma_cm_event *)`
#[raw_tracepoint]
pub fn cm_event(tracepoint: RawTracePointContext) -> u32 {
    Kernel::with(|kernel| {
        let event = tracepoint.arg(1);
        let mut record = Cm::zeroed();
        record.head = ring::head(Kind::CM_EVENT, kernel.get(event, CmEventKind));
        record.detail = kernel.get(event, CmEventStatus);
        describe(kernel, tracepoint.arg(0), &mut record);
        submit(&record);
    })
}

/// Reports a call that failed, and those that tie a connection to its owner or its QP.
#[inline(always)]
fn returned(probe: &RetProbeContext, function: i32) -> u32 {
    Kernel::with(|kernel| {
        let Some([id, address, _]) = Call::current(Kind::CM_CALL, function).leave() else { return };
        let result: i32 = probe.ret();
        if result == 0 && function == cm_call::LISTEN && !kernel.0.knows(IdRemote) {
            learning::report_learnable(learnable::LISTENER);
        }
        if result == 0 && !matches!(function, cm_call::RESOLVE_ADDR | cm_call::CREATE_QP) {
            return;
        }
        let mut record = Cm::zeroed();
        record.head = ring::head(Kind::CM_CALL, result);
        record.detail = function;
        describe_argument(kernel, id, &mut record);
        match function {
            cm_call::BIND => copy(address, &mut record.local),
            cm_call::RESOLVE_ADDR => copy(address, &mut record.remote),
            _ => {}
        }
        submit(&record);
    })
}

/// A pair of programs for an `int function(struct rdma_cm_id *, ...)`, given its address argument.
macro_rules! watch_call {
    ($entry:ident, $exit:ident, $function:expr, $address:literal) => {
        #[kprobe]
        pub fn $entry(probe: ProbeContext) -> u32 {
            Call::current(Kind::CM_CALL, $function).enter([
                argument(&probe, 0),
                argument(&probe, $address),
                0,
            ]);
            0
        }

        #[kretprobe]
        pub fn $exit(probe: RetProbeContext) -> u32 {
            returned(&probe, $function)
        }
    };
}

watch_call!(cm_bind, cm_bound, cm_call::BIND, 1);
watch_call!(cm_listen, cm_listened, cm_call::LISTEN, 0);
watch_call!(cm_resolve, cm_resolved, cm_call::RESOLVE_ADDR, 2);
watch_call!(cm_create_qp, cm_created_qp, cm_call::CREATE_QP, 0);
watch_call!(cm_connect, cm_connected, cm_call::CONNECT, 0);
watch_call!(cm_accept, cm_accepted, cm_call::ACCEPT, 0);

/// `rdma_reject(struct rdma_cm_id *, const void *data, u8 length, u8 reason)`
#[kprobe]
pub fn cm_reject(probe: ProbeContext) -> u32 {
    Kernel::with(|kernel| {
        let mut record = Cm::zeroed();
        record.head = ring::head(Kind::CM_REJECT, (argument(&probe, 3) as u8).into());
        describe_argument(kernel, argument(&probe, 0), &mut record);
        submit(&record);
    })
}

/// `cm_issue_rej(struct cm_port *, struct ib_mad_recv_wc *, enum ib_cm_rej_reason, enum cm_msg_response, ...)`
#[kprobe]
pub fn cm_refuse(probe: ProbeContext) -> u32 {
    // The values and offsets of a REQ datagram, which the InfiniBand specification fixes.
    const VERSION_AND_CLASS: [u8; 2] = [1, 7];
    const ATTRIBUTE: u64 = 16;
    const REQUEST: [u8; 2] = [0, 0x10];
    const SERVICE_ID: u64 = 24 + 8;
    const PRIVATE_DATA: u64 = 24 + 140;
    const ANSWERS_A_REQUEST: u32 = 0;
    Kernel::with(|kernel| {
        if argument(&probe, 3) as u32 == ANSWERS_A_REQUEST {
            let mut record = Refusal {
                head: ring::head(Kind::REFUSAL, argument(&probe, 2) as i32),
                ..Zeroable::zeroed()
            };
            let request: Address = kernel.get(argument(&probe, 1), MadBuffer);
            if read::<[u8; 2]>(request) == VERSION_AND_CLASS
                && read::<[u8; 2]>(request.wrapping_add(ATTRIBUTE)) == REQUEST
            {
                copy(request.wrapping_add(SERVICE_ID), &mut record.service_id);
                copy(request.wrapping_add(PRIVATE_DATA), &mut record.private_data);
            }
            ring::submit_unowned(&record, &record.head);
        }
    })
}

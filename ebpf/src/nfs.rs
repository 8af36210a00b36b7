//! The NFS client's transport and nfsd's listeners.

use aya_ebpf::macros::{kprobe, kretprobe, map};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use bytemuck::Zeroable;
use rdmatrace_records::Field::*;
use rdmatrace_records::{Kind, Listener};

use crate::calls::Call;
use crate::kernel::{Address, Kernel, argument, copy_text, current_task, read};
use crate::{completion, maps, ring};

/// Without rpcrdma's layout, each kernel QP by its CQ's context. That of an NFS client is its transport.
#[map]
static QP_OF_CONTEXT: LruHashMap<Address, Address> = LruHashMap::with_max_entries(1, 0);

#[inline(always)]
fn context_of(kernel: Kernel, qp: Address) -> Address {
    kernel.get(kernel.get(qp, QpSendCq), CqContext)
}

/// For a QP that is created or listed.
#[inline(always)]
pub fn remember(kernel: Kernel, qp: Address) {
    if !kernel.0.knows(XprtEndpoint)
        && kernel.get::<Address>(kernel.at(qp, QpResource), ResourceModule) != 0
    {
        let _ = QP_OF_CONTEXT.insert(context_of(kernel, qp), qp, 0);
    }
}

/// For a QP that is destroyed.
#[inline(always)]
pub fn forget(kernel: Kernel, qp: Address) {
    let context = context_of(kernel, qp);
    if maps::lookup(&QP_OF_CONTEXT, &context) == Some(qp) {
        let _ = QP_OF_CONTEXT.remove(context);
    }
}

/// `xprt_force_disconnect(struct rpc_xprt *)`. The client has no error-only completion hook, but it
/// calls this from the handler of its first failed completion, while that batch is still in the CQ.
#[kprobe]
pub fn xprt_broken(probe: ProbeContext) -> u32 {
    Kernel::with(|kernel| {
        let transport = kernel.container(argument(&probe, 0), XprtPublic);
        let qp: Address = if kernel.0.knows(XprtEndpoint) {
            kernel.get(kernel.get(kernel.get(transport, XprtEndpoint), EndpointId), IdQp)
        } else {
            maps::lookup(&QP_OF_CONTEXT, &transport).unwrap_or(0)
        };
        // TCP transports come here too, and have no QP.
        if kernel.is_qp(qp) && context_of(kernel, qp) == transport {
            completion::sample(kernel, qp);
        }
    })
}

/// `svc_xprt_create(struct svc_serv *, const char *name, struct net *, int family, u16 port, ...)`
#[kprobe]
pub fn listener_on_port(probe: ProbeContext) -> u32 {
    Call::current(Kind::LISTENER, 0).enter([
        argument(&probe, 1),
        (argument(&probe, 4) as u16).into(),
        0,
    ]);
    0
}

/// `svc_xprt_create_from_sa(struct svc_serv *, const char *name, struct net *, struct sockaddr *, ...)`.
#[kprobe]
pub fn listener_on_address(probe: ProbeContext) -> u32 {
    let port = u16::from_be(read(argument(&probe, 3).wrapping_add(2)));
    Call::current(Kind::LISTENER, 0).enter([argument(&probe, 1), port.into(), 0]);
    0
}

#[kretprobe]
pub fn listener_made(probe: RetProbeContext) -> u32 {
    Kernel::with(|kernel| {
        if let Some([name, port, _]) = Call::current(Kind::LISTENER, 0).leave() {
            let head = ring::head(Kind::LISTENER, probe.ret());
            let mut record = Listener { head, port: port as u32, ..Zeroable::zeroed() };
            kernel.process(current_task(), &mut record.caller);
            copy_text(name, &mut record.protocol);
            ring::submit(&record, &record.head, &record.caller);
        }
    })
}

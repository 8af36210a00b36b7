//! The NFS client's transport and nfsd's listeners.

use aya_ebpf::macros::{kprobe, kretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use bytemuck::Zeroable;
use rdmatrace_records::Field::*;
use rdmatrace_records::{Kind, Listener};

use crate::calls::Call;
use crate::completion;
use crate::kernel::{Address, Kernel, argument, copy_text, current_task, read};
use crate::ring;

/// `xprt_force_disconnect(struct rpc_xprt *)`. The client has no error-only completion hook, but it
/// calls this from the handler of its first failed completion, while that batch is still in the CQ.
#[kprobe]
pub fn xprt_broken(probe: ProbeContext) -> u32 {
    Kernel::with(|kernel| {
        let transport = kernel.container(argument(&probe, 0), XprtPublic);
        let qp: Address =
            kernel.get(kernel.get(kernel.get(transport, XprtEndpoint), EndpointId), IdQp);
        // TCP transports come here too, and have no QP.
        if kernel.is_qp(qp)
            && kernel.get::<Address>(kernel.get(qp, QpSendCq), CqContext) == transport
        {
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

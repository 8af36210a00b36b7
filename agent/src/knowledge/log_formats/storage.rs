//! Gluster, BeeGFS, Lustre, Ceph, NFS-Ganesha and SPDK.

use super::*;
use crate::model::Cause::*;
use crate::model::CmEvent;
use crate::model::fact::{Code, Significance::*};

#[rustfmt::skip]
pub const FORMATS: &[Format] = &[
    // Gluster
    codes(&[
        (r"wc\.vendor_err = {vendor}", "send work request on `mlx5_1' returned error wc.status = 5, wc.vendor_err = 245"),
        (r"recv work request on \S+ returned error \({status}\)", "0-rpc-transport/rdma: recv work request on `mlx4_0' returned error (5)"),
    ]),
    states(Statement::Uses(Software::Gluster), &[(r"rpc-transport(?:/|: ')rdma", "0-rpc-transport: 'rdma' initialization failed")]),
    failed(Call::Open, &[
        (r"event channel creation failed", "0-rpc-transport/rdma: rdma_cm event channel creation failed [No such device]"),
        (r"failed to initialize ib device", "0-rdma.management: Failed to initialize IB Device"),
    ]),
    shows(Hint, Hypothesis::likely(Harmless, &[NoDevice]), "glusterd tries RDMA at every start, and carried on over TCP. That matters only if a volume is meant to use RDMA.", &[
        (r"listeners failed, continuing with succeeded transport", "0-management: creation of 1 listeners failed, continuing with succeeded transport"),
    ]).only_if(Software::Gluster),
    shows(Caution, Hypothesis::confirmed(ModuleMissing), "Gluster's own RDMA transport is not installed: it is the package glusterfs-rdma, which Gluster 8 dropped. Volumes over TCP do not need it.", &[
        (r"rpc-transport/rdma\.so: cannot open", "0-rpc-transport: /usr/lib/glusterfs/6.3/rpc-transport/rdma.so: cannot open shared object file"),
        (r"transport-type 'rdma' is not valid", "volume 'rdma.management': transport-type 'rdma' is not valid or not found on this machine"),
    ]),
    shows(Symptom, Hypothesis::likely(PeerUnreachable, &[PathBlocked]), "The peer did not acknowledge a send.", &[
        (r"connection between (?:client and server|server and client) not working", "0-rdma: connection between client and server not working."),
    ]),

    // BeeGFS. Its RDMA sockets give ECOMM for any failure; those over TCP do not.
    states(Statement::Uses(Software::BeeGfs), &[
        (r"(?:socketerror\. errcode: -70|protocol: rdma|ibvsocket)", "beegfs: writefile (communication): SocketError. ErrCode: -70"),
    ]),
    shows(Symptom, Hypothesis::possible(ServerNotResponding, &[PeerUnreachable, PeerClosed]), "BeeGFS could not exchange a message with a server over RDMA.", &[
        (r"socketerror\. errcode: (?P<errno>-70)\b", "beegfs: writefile (communication): SocketError. ErrCode: -70"),
        (r"\): communication error(?: in \w+ stage)?\. node: ", "beegfs: writefile (communication): Communication error in SENDDATA stage. Node: node_storage_2"),
    ]).only_if(Software::BeeGfs),
    shows(Caution, Hypothesis::possible(TcpFallback, &[Harmless]), "BeeGFS lists an InfiniBand interface for TCP only. That is by design for its management daemon and helper; storage, metadata and clients should list it as (RDMA) too.", &[
        (r"usable nics:(?: \S+\(tcp\))* ib\S*\(tcp\)(?: \S+\(tcp\))*(?:$| [^ (]*(?: |$)| \()", "(2) Mar04 10:12:07 Main [App] >> Usable NICs: ib0(TCP) eth0(TCP)"),
    ]),
    shows(Caution, Hypothesis::likely(TcpFallback, &[]), "BeeGFS could not connect by its preferred route, and uses TCP.", &[
        (r"\(protocol: tcp; fallback route\)", "Connected: beegfs-storage@192.0.2.10:8003 (protocol: TCP; fallback route)"),
    ]),
    failed(Call::Connect, &[(r"connect failed: \S+ \(protocol: rdma", "Connect failed: beegfs-meta@192.0.2.10:8005 (protocol: RDMA)")]),

    // Lustre
    codes(&[
        (r"\brx from \S+o2ib\d* failed: {status}", "LNet: Rx from 192.0.2.21@o2ib failed: 5"),
        (r"\btx -> \S+ cookie \w+ sending \d+ waiting \d+: failed {status}", "LNet: Tx -> 192.0.2.21@o2ib cookie 0x1a sending 1 waiting 0: failed 12"),
        (r"(?:rdma \(tx: \w+\)|fastreg) failed: {status}", "LNet: (o2iblnd_cb.c:3700:kiblnd_complete()) RDMA (tx: ffff8800) failed: 12"),
        (r"o2ib\d*: (?:unreachable|(?:addr|route|connect) error) (?P<errno>-\d{1,3})\b", "LNet: 192.0.2.21@o2ib: UNREACHABLE -110"),
        (r"o2ib\d*(?: rejected: reason|: rejected) {reason}", "LNet: 192.0.2.21@o2ib rejected: reason 3, size 148"),
    ]),
    states(Statement::States(Code::Cm(CmEvent::ADDR_ERROR)), &[(r": addr error -\d", "LNet: 192.0.2.21@o2ib: ADDR ERROR -110")]),
    states(Statement::States(Code::Cm(CmEvent::ROUTE_ERROR)), &[(r"o2ib\d*: route error", "LNet: 192.0.2.21@o2ib: ROUTE ERROR -110")]),
    states(Statement::States(Code::Cm(CmEvent::UNREACHABLE)), &[(r"o2ib\d*: unreachable", "LNet: 192.0.2.21@o2ib: UNREACHABLE -110")]),
    states(Statement::States(Code::Cm(CmEvent::CONNECT_ERROR)), &[(r"o2ib\d*: connect error", "LNet: 192.0.2.21@o2ib: CONNECT ERROR -22")]),
    shows(Fault, Hypothesis::likely(PeerUnreachable, &[ServerNotResponding, PathBlocked]), "Lustre's sends to a peer timed out.", &[
        (r"timed out tx(?: for \S+o2ib|: \w+_(?:txs|queue))", "LNet: (o2iblnd_cb.c:3174:kiblnd_check_conns()) Timed out tx for 192.0.2.21@o2ib: 20 seconds"),
        (r"timed out (?:rdma|for rdma connect request) with", "LNetError: Timed out RDMA with 192.0.2.21@o2ib (52): c: 0, oc: 0, rc: 8"),
    ]),
    shows(Fault, Hypothesis::confirmed(NoListener), "The peer is up, and LNet does not listen there.", &[
        (r"rejected: no listener at", "LNet: 192.0.2.21@o2ib rejected: no listener at 987"),
    ]),
    shows(Fault, Hypothesis::confirmed(PeerRejected), "LNet refused a connection; the two ends' ko2iblnd settings or networks may differ.", &[
        (r"o2ib\d* (?:rejected: (?:o2iblnd|consumer)|has incompatible)", "LNetError: 192.0.2.21@o2ib rejected: o2iblnd fatal error"),
        (r"can't accept (?:conn from )?\S+o2ib", "LNetError: Can't accept conn from 192.0.2.21@o2ib, queue depth too large: 128 (<=8 wanted)"),
    ]),
    shows(Fault, Hypothesis::confirmed(DeviceFatal), "LNet was told that its adapter failed.", &[
        (r"fatal device error for ni", "LNetError: Fatal device error for NI 192.0.2.20@o2ib"),
    ]),
    shows(Fault, Hypothesis::likely(NoDevice, &[PortDown, WrongDevice]), "The interface that LNet was given is missing, down or without an address.", &[
        (r"ko2iblnd: no matching interfaces", "LNetError: (o2iblnd.c:3327:kiblnd_startup()) ko2iblnd: No matching interfaces"),
        (r"can't query ipoib interface", "LNetError: (o2iblnd.c:2900:kiblnd_create_dev()) Can't query IPoIB interface ib0: it's down"),
    ]),
    shows(Symptom, Hypothesis::possible(NoDevice, &[PortDown]), "LNet could not start its RDMA network.", &[
        (r"starting up lni o2ib", "LNetError: 105-4: Error -100 starting up LNI o2ib"),
    ]),
    shows(Fault, Hypothesis::likely(ModuleMissing, &[ModuleMismatch]), "LNet could not load its RDMA driver.", &[
        (r"can't load lnd o2ib", "LNetError: Can't load LND o2ib, module ko2iblnd, rc=256"),
    ]),
    shows(Symptom, Hypothesis::possible(PeerUnreachable, &[ServerNotResponding]), "A Lustre request over RDMA got no answer.", &[
        (r"request sent has (?:failed due to network error|timed out for sent delay).{0,200}?@o2ib", "Lustre: @@@ Request sent has failed due to network error: [sent 1/real 2] o250->MGC192.0.2.21@o2ib"),
    ]),
    shows(Symptom, Hypothesis::possible(ServerNotResponding, &[PeerUnreachable]), "A Lustre request was sent over RDMA, and its answer is late.", &[
        (r"request sent has timed out for slow reply.{0,200}?@o2ib", "Lustre: @@@ Request sent has timed out for slow reply: [sent 1/real 1] o400->fs-OST0001@192.0.2.21@o2ib:28/4"),
    ]),
    failed(Call::CreateKernelQueue, &[(r"(?:can't create qp:|failed to create cq with \d+ cqes:) -", "LNetError: (o2iblnd.c:900:kiblnd_create_conn()) Can't create QP: -12, send_wr: 16191")]),
    failed(Call::ResolveAddr, &[(r"can't resolve addr(?:ess)? for \S+o2ib", "LNetError: Can't resolve addr for 192.0.2.21@o2ib: rc = -19")]),
    failed(Call::ResolveRoute, &[(r"can't resolve route for \S+o2ib", "LNetError: Can't resolve route for 192.0.2.21@o2ib: -110")]),
    failed(Call::Bind, &[(r"failed to bind \S+ to device\(", "LNetError: (o2iblnd.c:2800:kiblnd_dev_failover()) Failed to bind ib0:192.0.2.20 to device(0000000000000000): -19")]),

    // Ceph
    codes(&[
        (r"work request returned error for buffer\(\w+\) status\({status}", "RDMAStack polling work request returned error for buffer(0x55d0) status(12:RETRY_EXC_ERR)"),
    ]),
    shows(Fault, Hypothesis::likely(PortDown, &[WrongDevice, NoSubnetManager]), "Ceph found no active port on its device.", &[
        (r"binding_port +port not found", "Infiniband binding_port port not found"),
    ]),
    shows(Fault, Hypothesis::likely(GidMismatch, &[]), "The GID that Ceph was given is not in the port's table.", &[
        (r"requested local gid was not found", "Infiniband Port Requested local GID was not found in GID table"),
    ]),

    // NFS-Ganesha
    codes(&[
        (r"cq completion failed status: [a-z ]+ \({status}\)", "rpc_rdma_cq_event_handler() cq completion failed status: general error (21)"),
    ]),
    failed(Call::Open, &[(r"rdma\w*\(\) create_(?:event_channel|id) failed", "rpc_rdma_ncreatef() create_event_channel failed: No such device (19)")]),

    // SPDK
    codes(&[
        (r"(?P<ignored>cq )?error on cq 0x\w+, …\({status}\): ", "rdma.c:2633:nvmf_rdma_poller_poll: *ERROR*: CQ error on CQ 0x6100, Request 0x1396 (12): transport retry counter exceeded"),
        (r"cq error on queue pair \w+, response index \d+ \({status}\)", "nvme_rdma.c:1700: *ERROR*: CQ error on Queue Pair 0x55d0, Response Index 7 (12): transport retry counter exceeded"),
    ]),
    failed(Call::Connect, &[(r"\brdma connect error", "nvme_rdma.c:1200:nvme_rdma_connect_established: *ERROR*: RDMA connect error -74")]),
];

//! The kernel's drivers and consumers, and the commands that load and start them.

use super::*;
use crate::knowledge::kernel_log::NO_KEEP_ALIVE;
use crate::model::Cause::*;
use crate::model::fact::Significance::*;

#[rustfmt::skip]
pub const FORMATS: &[Format] = &[
    // mlx4, mlx5 and the RDMA core
    row(RowKind::Opens(Section::Cqe), &[
        (r"dump error cqe", "mlx5_0:dump_cqe:275:(pid 0): dump error cqe"),
        (r"cqe_dump:", "cqe_dump: 00000000: 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00"),
        (r"got completion with error:", "mlx5: node-a: got completion with error:"),
        (r"error cqe on cqn", "mlx5_core 0000:3b:00.0 ib0: Error cqe on cqn 0x40, ci 0x0, qn 0x12"),
    ]),
    codes(&[
        (r"\b00000000 [0-9a-f]{4}(?P<vendor_hex>[0-9a-f]{2})(?P<syndrome>[0-9a-f]{2}) [0-9a-f]{8} [0-9a-f]{6}[de][0-9a-f]\b", "00000000 93005204 0a000123 0017e0d2"),
        (r"30:(?: [0-9a-f]{2}){6} {vendor_hex} {syndrome}(?: [0-9a-f]{2}){7} [de][0-9a-f]\b", "00000030: 00 00 00 00 00 00 88 13 08 00 01 23 00 17 e0 d2"),
    ]).under(Section::Cqe),
    codes(&[
        (r"\bwc error: {status}", "infiniband mlx5_0: dump_cqe:273:(pid 0): WC error: 6, Message: memory bind operation error"),
        (r": qp \d+ error: {syndrome_name} \(0x{vendor_hex} 0x", "mlx5_0/1: QP 77 error: local protection error (0x3b 0x0 0x9d)"),
        (r"\): syndrome 0x{syndrome}, vendor syndrome", "infiniband mlx5_0: mlx5_poll_one:530:(pid 0): syndrome 0x15, vendor syndrome 0x81"),
        (r"non-flush error status = {status}", "rdma_rxe: rxe0: qp#17 make_send_cqe: non-flush error status = 12"),
        (r"cqe contents(?: [0-9a-f]{8}){6} [0-9a-f]{4}(?P<vendor_hex>[0-9a-f]{2})(?P<syndrome>[0-9a-f]{2}) ", "CQE contents 0000004a 00000000 00000000 00000000 00000000 00000000 00006b02 0000005e"),
    ]),
    shows(Fault, Hypothesis::confirmed(CqOverrun), "A completion queue overran.", &[
        (r"cq overrun on cqn", "mlx4_core 0000:03:00.0: CQ overrun on CQN 000084"),
        (r"cq error on cqn 0x\w+, syndrome 0x1\b", "mlx5_core 0000:3b:00.0: CQ error on CQN 0x40b, syndrome 0x1"),
    ]),
    shows(Fault, Hypothesis::likely(ResourceLimit, &[]), "The adapter's firmware has no more of something.", &[
        (r"create_(?:qp|cq|mkey|srq)\(0x\w+\) op_mod\(\w+\) failed, status (?:limits exceeded|no resources)", "mlx5_core 0000:3b:00.0: CREATE_QP(0x500) op_mod(0x0) failed, status limits exceeded(0x8), syndrome (0x1)"),
    ]),
    shows(Symptom, Hypothesis::possible(InvalidRequest, &[ResourceLimit]), "The adapter's firmware refused to register memory.", &[
        (r"create_mkey\(0x\w+\) op_mod\(\w+\) failed, status bad", "mlx5_core 0000:3b:00.0: CREATE_MKEY(0x200) op_mod(0x0) failed, status bad parameter(0x3), syndrome (0x1)"),
    ]),
    shows(Fault, Hypothesis::likely(NoDevice, &[DeviceFatal]), "The driver could not start the adapter, so there is no RDMA device; the lines before say why.", &[
        (r"(?:mlx[45]_core|ib_mthca|ib_qib|hfi1): probe of \S+ failed", "mlx5_core: probe of 0000:3b:00.0 failed with error -22"),
        (r"probe with driver (?:mlx[45]_core|ib_qib|hfi1) failed", "mlx5_core 0000:3b:00.0: probe with driver mlx5_core failed with error -110"),
    ]),
    shows(Hint, Hypothesis::possible(PortDown, &[]), "The adapter's link went down.", &[
        (r"mlx5_core \S+ {netdev}: link down", "mlx5_core 0000:3b:00.0 eth2: Link down"),
        (r"mlx4_en: {netdev}: link down", "mlx4_en: eth2: Link Down"),
        (r"infiniband {device}: set down", "infiniband rxe0: set down"),
        (r"{device}:? port: {port} link down", "mlx5_core 0000:3b:00.0 mlx5_0: Port: 1 Link DOWN"),
    ]),
    states(Statement::Over(PortDown), &[
        (r"mlx5_core \S+ {netdev}: link up", "mlx5_core 0000:3b:00.0 eth2: Link up"),
        (r"mlx4_en: {netdev}: link up", "mlx4_en: eth2: Link Up"),
        (r"infiniband {device}: set active", "infiniband rxe0: set active"),
        (r"{device}:? port: {port} link active", "mlx5_core 0000:3b:00.0 mlx5_0: Port: 1 Link ACTIVE"),
    ]),

    shows(Symptom, Hypothesis::likely(Harmless, &[]), "The PCIe slot does not say how much power it gives. The driver notes that at boot, and the adapter works.", &[
        (r"slot power capability was not advertised", "mlx5_core 0000:3b:00.0: mlx5_pcie_event:297:(pid 11): PCIe slot power capability was not advertised."),
    ]),
    failed(Call::Transition, &[(r"failed to modify hw qp", "infiniband bnxt_re0: Failed to modify HW QP")]),
    failed(Call::Other, &[(r"failed to drain (?:send|recv) queue", "failed to drain send queue: -110")]),

    // Loading modules
    shows(Fault, Hypothesis::likely(ModuleMismatch, &[ModuleMissing]), "The kernel refuses to load an RDMA module.", &[
        (r"(?:could not|error) insert(?:ing)? (?:module )?\S*(?:rdma|ib_|_ib|o2ib|mlx[45]|peer_?mem)\S*(?: \(\S+\))?:? (?:invalid argument|unknown symbol|invalid module|invalid param|exec format)", "modprobe: ERROR: could not insert 'rpcrdma': Invalid argument"),
    ]),
    shows(Fault, Hypothesis::confirmed(ModuleMissing), "An RDMA module is not installed for this kernel.", &[
        (r"\bmodule (?:\w*rdma\w*|nvmet?-rdma|\bib_\w+|mlx[45]_ib|ko2iblnd|\bsiw\b|nv\w+[_-]peer_?mem) (?:not found|does not exist)", "modprobe: FATAL: Module svcrdma not found in directory /lib/modules/6.1.0"),
        (r"no handler found for transport rdma", "nvme_fabrics: no handler found for transport rdma."),
        (r"transport type 1 not supported", "nvmet: transport type 1 not supported"),
    ]),

    shows(Caution, Hypothesis::likely(ModuleMissing, &[]), "An RDMA module is not loaded.", &[
        (r"\b(?:rdma_\w+|ib_\w+) (?:kernel )?module (?:is )?not loaded", "rdma_rxe module not loaded"),
    ]),

    // IPoIB
    failed(Call::JoinMulticast, &[(r"multicast join failed for \w{4}:", "ib0: multicast join failed for ff12:401b:8000::ffff:ffff, status -22")]),
    codes(&[(r"failed (?:cm )?(?:send|recv) event \(status={status}", "ib0: failed cm send event (status=12, wrid=7 vend_err 0x81)")]),
    shows(Symptom, Hypothesis::possible(Congestion, &[DeviceFatal, PeerUnreachable]), "IPoIB's sends do not complete.", &[
        (r"\bib\w+: timing out; \d+ sends", "ib0: timing out; 3 sends not completed"),
        (r"netdev watchdog: ib\w+ …timed out", "NETDEV WATCHDOG: ib0 (mlx4_core): transmit queue 0 timed out"),
        (r"\bib\w+: transmit timeout: latency", "ib0: transmit timeout: latency 1100 msecs"),
    ]),
    shows(Symptom, Hypothesis::likely(Harmless, &[]), "IPoIB says this whenever connected mode or a large MTU is set.", &[
        (r"will cause multicast packet drops", "ib0: enabling connected mode will cause multicast packet drops"),
    ]),

    // NFS
    row(RowKind::Opens(Section::NfsCommand), &[
        (r"rdma \d+['\x22]? ?(?:>|\|)…portlist", "# echo rdma 20049 > /proc/fs/nfsd/portlist"),
        (r"\bmount\b…[ ,='](?:proto=)?rdma\b", "# mount -o rdma,port=20049 192.0.2.10:/export /mnt"),
    ]),
    failed(Call::StartNfs, &[
        (r"write error: ", "-bash: echo: write error: Protocol not supported"),
        (r"portlist: (?:protocol|no such|cannot)", "tee: /proc/fs/nfsd/portlist: Protocol not supported"),
        (r"mount\.nfs4?: (?:mount\(2\): )?(?:protocol|connection|no route|no such device|network|cannot|input)", "mount.nfs: Connection refused"),
    ]).under(Section::NfsCommand),
    shows(Fault, Hypothesis::possible(ModuleMissing, &[NoListener, ModuleMismatch]), "NFS refuses the RDMA transport.", &[
        (r"mount\.nfs4?: (?:requested nfs version or transport protocol is not supported|an incorrect mount option)", "mount.nfs: an incorrect mount option was specified"),
    ]).under(Section::NfsCommand),
    failed(Call::StartNfs, &[(r"unable to request rdma services", "rpc.nfsd: Unable to request RDMA services: Protocol not supported")]),
    states(Statement::Uses(Software::Nfs), &[
        (r"(?:rpc|xprt)rdma(?:: |_\w+: )", "rpcrdma: connection to 192.0.2.10:20049 on mlx4_0, memreg 5 slots 32 ird 16"),
        (r"proto=rdma", "192.0.2.10:/export /mnt nfs4 rw,proto=rdma,port=20049 0 0"),
    ]),
    shows(Symptom, Hypothesis::likely(Harmless, &[PeerClosed]), "NFS closes a connection that has been idle for five minutes, and opens another when it is needed. No line near it shows a hang.", &[
        (r"rpcrdma: connection to \S+ closed \(-103\)", "rpcrdma: connection to 192.0.2.10:20049 closed (-103)"),
    ]),
    failed(Call::Connect, &[
        (r"rpcrdma: connection to \S+ closed \(-(?:\d\d?|10[^3]|11\d)\)", "rpcrdma: connection to 192.0.2.10:20049 closed (-111)"),
        (r"rpcrdma: connection to \S+ rejected", "rpcrdma: connection to 192.0.2.10:20049 rejected: invalid service ID"),
    ]),
    shows(Fault, Hypothesis::likely(ServerNotResponding, &[PeerUnreachable, PeerClosed]), "An NFS server that is reached over RDMA does not answer.", &[
        (r"nfs: server \S+ not responding", "nfs: server 192.0.2.10 not responding, still trying"),
    ]).only_if(Software::Nfs),
    shows(Symptom, Hypothesis::possible(PeerClosed, &[]), "The NFS server lost a client's connection.", &[
        (r"nfsd: peername failed \(err {errno}", "nfsd: peername failed (err 107)!"),
    ]).only_if(Software::Nfs),
    shows(Symptom, Hypothesis::possible(Harmless, &[]), "These are the statistics of an NFS mount that runs over RDMA. They are totals, which cannot show whether it hangs now: rdmatrace postmortem can.", &[
        (r"xprt: rdma \d+ \d+ \d+", "xprt:   rdma 0 0 5808 62 0 494490723 494490687 36"),
    ]),
    states(Statement::Over(ServerNotResponding), &[(r"nfs: server \S+ ok\b", "nfs: server 192.0.2.10 OK")]),
    shows(Fault, Hypothesis::confirmed(DeviceRemoved), "The device under an NFS mount was removed.", &[
        (r"rpcrdma: removing device", "rpcrdma: removing device mlx5_0 for 192.0.2.10:20049"),
    ]),
    shows(Fault, Hypothesis::likely(WrongDevice, &[]), "The device lacks the fast registration that this consumer needs.", &[
        (r"mode is not supported by device", "rpcrdma: 'frwr' mode is not supported by device scif0"),
        (r"\(frwr\) is not supported", "CIFS: VFS: smbd_ia_open:600 Fast Registration Work Requests (FRWR) is not supported"),
    ]),
    failed(Call::Post, &[
        (r"svcrdma: (?:error -\d+ posting|failed to (?:post|send))", "svcrdma: Error -107 posting RDMA_READ"),
    ]),
    codes(&[
        (r"rpcrdma_event_process: \w+ wc status {status_hex}", "RPC: rpcrdma_event_process: send WC status C, connection lost"),
        (r"rpcrdma\w*: …\bstatus {status},? vendor {vendor_hex}\b", "RPC: rpcrdma_sendcq_process_wc: frmr ffff88 status 12, vendor 81"),
    ]),

    // NVMe over Fabrics
    row(RowKind::Opens(Section::NvmeCommand), &[
        (r"nvme (?:connect|discover)…(?:-t |--transport[ =])rdma", "# nvme connect -t rdma -a 192.0.2.10 -s 4420 -n nqn.test"),
    ]),
    failed(Call::Connect, &[
        (r"/dev/nvme-fabrics: (?:connection|no route|network)", "Failed to write to /dev/nvme-fabrics: Connection reset by peer"),
    ]).under(Section::NvmeCommand),
    shows(Symptom, Hypothesis::possible(ModuleMissing, &[ModuleMismatch, InvalidRequest]), "The kernel refuses to connect NVMe over RDMA; dmesg says why.", &[
        (r"/dev/nvme-fabrics: (?:invalid argument|no such file)", "Failed to write to /dev/nvme-fabrics: Invalid argument"),
    ]).under(Section::NvmeCommand),
    states(Statement::Context, &[(r"nvme nvme\d+: new ctrl: ", "nvme nvme2: new ctrl: NQN \"testnqn\", addr 192.0.2.10:4420")]),
    states(Statement::Uses(Software::Nvme), &[
        (r"nvmet_rdma: ", "nvmet_rdma: enabling port 1 (192.0.2.10:4420)"),
        (r"nvme nvme\d+: …(?:rdma|for cqe|connect rejected)", "nvme nvme1: RECV for CQE 0x00000000a1b2c3d4 failed with status WR flushed (5)"),
    ]),
    codes(&[(r"connect rejected: status {reason}", "nvme nvme1: Connect rejected: status 28 (consumer defined) nvme status 6 (resource not found).")]),
    failed(Call::Connect, &[
        (r"connect rejected: status -", "nvme nvme1: Connect rejected: status -111 (rejected by remote application)."),
        (r"rdma(?: connection establishment|_resolve_addr wait) failed", "nvme nvme1: rdma connection establishment failed (-110)"),
    ]),
    failed(Call::Bind, &[(r"nvmet_rdma: (?:binding cm id|listening) to \S+ failed", "nvmet_rdma: binding CM ID to 192.0.2.10:4420 failed (-19)")]),
    shows(Fault, Hypothesis::confirmed(PeerRejected), "This NVMe target refused a host's connection.", &[
        (r"nvmet_rdma: rejecting connect request", "nvmet_rdma: rejecting connect request: status 6 (resource not found)"),
    ]),
    failed(Call::CreateKernelQueue, &[
        (r"nvmet_rdma: failed to create(?:_qp| cq)", "nvmet_rdma: failed to create_qp ret= -12"),
        (r"failed to initialize (?:pi )?mr pool", "nvme nvme1: failed to initialize MR pool sized 128 for QID 9"),
        (r"qp creation failed for dev", "ib_srp: QP creation failed for dev mlx5_0: -22"),
        (r"iser\w*: unable to alloc mem or create resource", "iser: iser_create_ib_conn_res: unable to alloc mem or create resource, err -12"),
    ]),
    shows(Symptom, Hypothesis::possible(PeerUnreachable, &[ServerNotResponding]), "An NVMe controller lost its target.", &[
        (r"nvme nvme\d+: (?:starting error recovery|failed reconnect attempt|reconnecting in|i/o …timeout)", "nvme nvme1: starting error recovery"),
    ]).only_if(Software::Nvme),
    shows(Symptom, NO_KEEP_ALIVE, "An NVMe host stopped sending keep-alives.", &[
        (r"nvmet: ctrl \d+ keep-alive timer", "nvmet: ctrl 1 keep-alive timer (5 seconds) expired!"),
    ]).only_if(Software::Nvme),
    states(Statement::Over(PeerUnreachable), &[
        (r"nvme nvme\d+: successfully reconnected", "nvme nvme1: Successfully reconnected (2 attempts)"),
        (r"ib_srp: reconnect succeeded", "scsi host7: ib_srp: reconnect succeeded"),
    ]),

    // SRP, iSER and SMB Direct
    codes(&[
        (r"ib_srp: failed (?:send|receive|recv|fast reg|inv rkey) status {status}", "scsi host7: ib_srp: failed send status 12"),
        (r"for ioctx \w+ failed with status {status}", "ib_srpt RDMA_READ for ioctx 0x00000000a1b2c3d4 failed with status 12"),
        (r"\brej reason {reason}", "scsi host7: ib_srp: REJ reason 0x8"),
        (r"iser\w*: …wr id \w+ status {status}", "iser: iser_handle_wc: wr id ffffffffffffffff status 12 vend_err 81"),
        (r"iser\w*: …\bevent:? {cm},? status", "iser: iser_cma_handler: event 7 status -110 conn ffff88"),
        (r"smbd_conn_upcall\S* (?:connecting failed )?event={cm}", "CIFS: VFS: smbd_conn_upcall:211 connecting failed event=8"),
    ]),
    failed(Call::MapKernelMemory, &[
        (r"(?:iser\w*|ib_srp): failed to map (?:sg|data)", "scsi host7: ib_srp: Failed to map data (-12)"),
    ]),
    states(Statement::Heading, &[(r"cifs: attempting to mount ", "CIFS: Attempting to mount //192.0.2.10/share")]),
    shows(Symptom, Hypothesis::likely(Harmless, &[]), "SMB Direct tries iWARP's port, 5445, before 445. On RoCE and InfiniBand that first try always fails.", &[
        (r"rdma_connect failed port=5445", "CIFS: VFS: _smbd_get_connection:1634 rdma_connect failed port=5445"),
    ]),
    states(Statement::Over(PeerClosed), &[(r"rdma transport re-established", "CIFS: VFS: RDMA transport re-established")]),
    shows(Symptom, Hypothesis::possible(PeerClosed, &[PeerUnreachable]), "An SMB Direct connection ended while a reply was awaited.", &[
        (r"smbd_recv\S* disconnected", "CIFS: VFS: smbd_recv_buf:1865 disconnected"),
    ]),
    shows(Fault, Hypothesis::confirmed(PeerRejected), "The SRP target refused the login.", &[
        (r"srp login (?:from \S+ to \S+ )?rejected", "scsi host7: ib_srp: SRP LOGIN REJECTED, reason 0x00010006"),
        (r"rejected srp_login_req", "ib_srpt rejected SRP_LOGIN_REQ because target port mlx5_0_1 has not yet been enabled"),
    ]),
    shows(Symptom, Hypothesis::likely(PeerClosed, &[]), "The SRP target closed the connection.", &[
        (r"ib_srp: (?:dreq received|received dreq|got target logout)", "scsi host7: ib_srp: DREQ received - connection closed"),
    ]),
    failed(Call::ResolveRoute, &[
        (r"ib_srp: (?:got failed path rec status|path record query failed|path resolution failed|no route available)", "scsi host7: ib_srp: Got failed path rec status -110"),
        (r"iser\w*: resolve route failed", "iser: iser_addr_handler: resolve route failed: -101"),
    ]),
    failed(Call::Connect, &[
        (r"ib_srp: (?:sending cm req failed|connection (?:\d+/\d+ to \S+ )?failed)", "scsi host7: ib_srp: Sending CM REQ failed"),
        (r"\brej reason 0xffffff", "scsi host7: ib_srp: REJ reason 0xffffff98"),
        (r"iser\w*: failure connecting", "iser: iser_route_handler: failure connecting: -110"),
    ]),
];

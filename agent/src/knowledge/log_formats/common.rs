//! What any program says of completions, connection events and failed calls.

use super::*;
use crate::model::Cause::*;
use crate::model::fact::Significance::*;

#[rustfmt::skip]
pub const FORMATS: &[Format] = &[
    codes(&[
        (r"wc(?:\[\w*\])?(?:\.|->|_| )?status[ :=(]+(?:is )?{status}", "poll failed: wc[0].status = 12"),
        (r"completions?(?: \w+){0,4}?[ ,:]+(?:status|error|err)(?: code)?[ :=(]+{status}[ ,:;]+(?:op|vend|wr|qp|len)", "got bad completion with status: 0xc, vendor syndrome: 0x81"),
        (r"\b(?:(?:work|cq|rdma) completion|wc|cqe|work request|send cq|recv cq)\b(?:[ ,:]+[a-z]+){0,4}?[ ,:]+status(?: code)?[ :=(]+{status}", "cq completion failed status 12"),
        (r"\bstatus(?: number)?[ :=(]+{status}…\bvend(?:or)?[ _]?(?:err|synd)", "RDMA op failed: status=13 opcode=0 vendor_err=135"),
        (r"\bvend(?:or)?[ _]?err\w*[ :=]+\w+[ ,;]+status[ :=]+{status}", "send failed, vendor_err 0x81, status 12"),
        (r"\bwr_?id[ :=]+\w+[ ,;]+(?:\w+[ :=]+\w+[ ,;]+){0,3}?status[ :=]+{status}", "rdma: bad request: wr_id=7, opcode=0, status=10"),
        (r"\bstatus {status} for wr_?id", "error polling HP CQ with status 12 for wr_id 4711 opcode 0"),
        (r"\bcq (?:state|status) error[ :]+{status}", "Check failed: wc->status == IBV_WC_SUCCESS RC send CQ state error: 12, 0"),
        (r"work item failed: status {status} \(ib failure", "a work item failed: status 12 (Ib failure: Cannot allocate memory)"),
        (r"\bwork completion error[ :]+{status}", "Work completion error 12"),
        (r"\berror (?P<errno>\d{1,3}) (?:on|from|in) (?:rdma|ibv)_", "Error 110 on rdma_accept"),
        (r"(?:rdma|\bib\b|verbs)…(?:err|error|exceeded|flushed) \({status}/0x{vendor_hex}\)", "rpcrdma: Send: transport retry counter exceeded (12/0x81)"),
        (r"\bvend_err[ :=]+{vendor_hex}\b", "iser: iser_err_comp: command failure: local protection error (4) vend_err 52"),
        (r"\bvendor synd(?:rome?)?[ :=]+{vendor_hex}\b", "mlx4: local QP operation err (QPN 00004a, WQE index 0, vendor syndrome 6b, opcode = 5e)"),
        (r"\bvend(?:or)?[ _]?(?:err(?:or)?(?:[ _]?code)?|code)[ :=(]+{vendor}", "Work Request Flushed Error, vendor error: 249"),
        (r"cm_event_rejected\b.{0,60}?\b(?:error|err|status|reason)(?: code)?[ :=(]+(?:[a-z ]+\()?{reason}", "cma event RDMA_CM_EVENT_REJECTED, error 8"),
        (r"\brejected \(8\):? status {reason}", "iser: iser_cma_handler: rejected (8): status 28 conn ffff88 id ffff88"),
        (r"\b(?:cm|rdma|rdma_cm|rdmacm) rej(?:ect|ected)?\b[ ,:]*(?:reason|status|code)?[ :=]*{reason}", "libfabric:verbs:ep_ctrl: Non-application generated CM Reject 8"),
        (r"\b(?:rdma[ _]?cm|cma|unexpected cm) event(?: type)?(?: bl blka)?[ :=(]+{cm}", "Unexpected CM event bl blka 7"),
        (r"ibv_wc_success[. (]+{status} vs", "gloo/transport/ibverbs/pair.cc:462] wc->status == IBV_WC_SUCCESS. 12 vs 0"),
        (r"rdma event: {cm}, status: {reason}", "beegfs: __IBVSocket_cmaHandler: rdma event: 8, status: 8"),
        (r"non-zero status: (?P<errno>\d{2,3}) (?:ibv_|error in mlx5dv)", "ibrc.cpp:418: non-zero status: 110 ibv_modify_qp failed"),
        (r"\b(?:ib|ibv|rdma|qp|verbs) async(?:hronous)? event(?: type)?[ :=(]+{async}", "unhandled IB async event 10"),
        (r"unrecognized ib event {async}", "ib_srpt received unrecognized IB event 8"),
        (r"qp to ready to (?:receive|send) (?P<errno>\d{1,3})\b", "Check failed: !(r = ibv_modify_qp(qp_, &attr, mask)) QP to Ready to Receive 101"),
    ]),
    row(RowKind::Function(Call::Open), &[
        (r"ibv_(?:open_device|get_device_list|alloc_pd)", "NCCL WARN Call to ibv_open_device failed"),
        (r"rdma_(?:create_event_channel|create_id|get_devices)", "rdma_create_event_channel: No such device"),
    ]),
    row(RowKind::Function(Call::Register), &[
        (r"\b(?:ibv|rdma|mlx5dv)_reg_(?:mr|dmabuf_mr|msgs|read|write)\w*", "UCX  ERROR ibv_reg_mr(address=0x7f00, length=4096, access=0xf) failed: Bad address"),
        (r"\breg(?:ister)?[ _]mr\b", "DAPL ERR reg_mr Cannot allocate memory"),
        (r"\bumem get\b", "mlx5_0:mr_umem_get:709:(pid 9): umem get failed (-14)"),
        (r"(?:rdma|verbs)…memory registration", "0-rpc-transport/rdma: memory registration failed"),
        (r"\bfi_mr_reg\w*", "libfabric:verbs: fi_mr_regattr failed: Cannot allocate memory"),
    ]),
    row(RowKind::Function(Call::CreateQueue), &[
        (r"\b(?:ibv|rdma|mlx5dv)(?:_exp)?_create_(?:qp|cq|srq)\w*", "Call to ibv_create_qp failed with error Cannot allocate memory"),
        (r"\b(?:create|init)[ _]qp\b", "ibverbs init qp failed"),
        (r"\bcreate[ _](?:cq|srq)\b", "rdma: create cq failed"),
        (r"\b(?:qp|srq) creation", "QP creation failed"),
        (r"devx_obj_create\((?:qp|cq|rmp|dct)", "UCX  ERROR mlx5dv_devx_obj_create(QP) failed on mlx5_0, syndrome 0x2c4154: Remote I/O error"),
    ]),
    row(RowKind::Function(Call::Transition), &[
        (r"\bibv_modify_qp\((?:\w+, ?)?(?:init|rts)\)", "UCX  ERROR ibv_modify_qp(DCI, RTS) failed : Invalid argument"),
        (r"\bmodify[ _]qp(?: \w+)? to (?:init|rts|reset|err)", "mlx5_ib: modify QP 0x00012c to RESET failed"),
    ]),
    failed(Call::Transition, &[
        (r"(?:{cannot}|error) (?:modify|modifying|transition|change|move|set) (?:\w+ )?qp\S*(?: \w+){0,2}? to (?:ibv_qps_)?(?:init|rts|reset|err)", "Failed to modify QP to INIT, ret=22"),
        (r"ibv_modify_qp failed…next state (?:init|rts)", "NCCL WARN Call to ibv_modify_qp failed with 22 Invalid argument, on dev mlx5_0:1, curr state RTR, next state RTS"),
    ]),
    row(RowKind::Function(Call::FindGid), &[(r"\bibv_query_gid", "UCX  ERROR ibv_query_gid(dev=mlx5_0 port=1 index=3) failed: Invalid argument")]),
    row(RowKind::Function(Call::SetPath), &[
        (r"\bibv_(?:exp_)?(?:modify_qp|create_ah)", "NCCL WARN Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_0:1"),
        (r"\bmodify[ _]qp\b", "rdma: modify QP to RTR failed, ret=22"),
    ]),
    row(RowKind::Function(Call::Bind), &[(r"rdma_(?:cm_)?(?:bind_addr|listen)", "rdma_bind_addr: No such device")]),
    row(RowKind::Function(Call::ResolveAddr), &[(r"rdma_resolve_addr", "rdma_resolve_addr: No such device")]),
    row(RowKind::Function(Call::ResolveRoute), &[(r"rdma_resolve_route", "nvme nvme0: rdma_resolve_route failed (-110).")]),
    row(RowKind::Function(Call::Connect), &[(r"\brdma_(?:connect|accept)(?:_locked)?\b", "rdma_connect: Connection refused")]),
    row(RowKind::Function(Call::Post), &[(r"\b(?:ibv|ib|rdma)_post_(?:send|recv|srq_recv|read|write)", "ibv_post_send failed: Cannot allocate memory")]),
    row(RowKind::Function(Call::Other), &[
        (r"\bibv_(?:exp_)?(?:query_(?:device|port|qp|pkey)|destroy_|dereg_mr|dealloc_pd|create_(?:comp_channel|flow)|req_notify_cq|fork_init)", "Call to ibv_dereg_mr failed with error 16"),
    ]),
    failed(Call::Register, &[
        (r"{cannot} (?:register|reg|allocate|create) (?:\w+ ){0,2}?mr\b", "Couldn't allocate MR"),
        (r"{cannot} register (?:\w+ ){0,2}?memory region", "Failed to register memory region"),
        (r"(?:rdma|verbs|\bib\b|ucx)…{cannot} register (?:\w+ )?(?:memory|address|buffer)", "E0304 rdma_context.cpp:201] Failed to register memory 0x7f00: Bad address [14]"),
    ]),
    failed(Call::Post, &[
        (r"error (?:in )?posting (?:an? |pending )?(?:send|recv|receive|rdma)\b", "[btl_openib_endpoint.c:135] error posting send request"),
        (r"{cannot} post (?:an? )?(?:sends?|recvs?|receives?|rdma|sr|rr|wr|work request)\b", "rdma.c:1100: *ERROR*: Failed to post a send for the qpair 0xd10160 with errno -22"),
    ]),
    failed(Call::CreateQueue, &[
        (r"{cannot} create (?:an? |the )?(?:\w+ ){0,2}?(?:qps?|cqs?|srq|queue pair|completion queue|shared receive queue)\b", "Unable to create QP."),
    ]),
    failed(Call::SetPath, &[
        (r"{cannot} create (?:an? )?(?:ah|address handler?)\b", "ibgda.cpp:2234: NULL value Unable to create ah."),
        (r"(?:error|failed)…init2rtr", "Error in mlx5dv_devx_obj_modify for INIT2RTR_QP with syndrome 29e0df"),
        (r"init2rtr…failed", "mlx5_core 0000:3b:00.0: INIT2RTR_QP(0x503) op_mod(0x0) failed, status bad parameter(0x3)"),
        (r"(?:fail(?:ed)? to|couldn't|could not|unable to|error) (?:modify|modifing|modifying|transition|change|move|set) (?:\w+ )?(?:qp\S*|queue pair)(?: \w+){0,2}? to (?:ibv_qps_)?rtr", "Failed to modify QP 65 to RTR"),
    ]),
    shows(Fault, Hypothesis::likely(NoDevice, &[ProviderMissing, ModuleMissing]), "A program found no RDMA device.", &[
        (r"\bno (?:available |usable |active )?(?:ib|rdma|infiniband|roce|ibverbs|verbs)(?:-capable| capable)? devices? (?:were |was |are |is )?(?:found|available|detected|present)", "No IB devices found"),
        (r"{cannot} (?:find|detect) (?:an? |any )(?:ib|rdma|infiniband) device", "could not find any RDMA devices"),
    ]),
    shows(Fault, Hypothesis::likely(NoDevice, &[WrongDevice, ProviderMissing]), "The device that a program was told to use is not there.", &[
        (r"\b(?:ib|rdma) device (?:'?{device}'? )?(?:not found|wasn't found)", "IB device mlx5_2 not found"),
    ]),
    shows(Hint, Hypothesis::likely(GpuMemoryRegistration, &[]), "The memory that could not be registered is a GPU's.", &[
        (r"allocated gpu buffer", "allocated GPU buffer address at 00007f0000000000\nCouldn't allocate MR"),
        (r"register (?:gpu|cuda|vram)\b", "Couldn't register GPU MR"),
        (r"--use_(?:cuda|rocm)", "# ib_write_bw -d mlx5_0 --use_cuda=0"),
    ]),
    shows(Symptom, Hypothesis::likely(Harmless, &[PeerClosed]), "A program closed a connection that its peer had already closed.", &[
        (r"rdma_disconnect\b.{0,24}invalid argument", "rdma_verbs.c: 119: *ERROR*: rdma_disconnect failed, errno Invalid argument (22)"),
    ]),
    shows(Caution, Hypothesis::likely(TcpFallback, &[]), "A program gave up RDMA for TCP.", &[
        (r"rdma…\bfall(?:ing|s|en)?[ -]?back to (?:tcp|socket)", "RDMA handshake failed, falling back to TCP"),
    ]),
];

//! Failures in the plain words of software that has no table here. Most only hint at a cause, so
//! any nearby fault explains them better.

use super::*;
use crate::model::Cause::*;
use crate::model::fact::Significance::*;

#[rustfmt::skip]
pub const FORMATS: &[Format] = &[
    // Devices and ports
    shows(Symptom, Hypothesis::possible(NoDevice, &[ProviderMissing, WrongDevice]), "A program could not open an RDMA device.", &[
        (r"{cannot} (?:open|find|get) (?:the |an? |any |all )?(?:\w+ )?(?:ib)?devices?\b", "rdma_context.cpp:81] Failed to open device mlx5_0 on port 1"),
        (r"{cannot} (?:open|find|init|initiali[sz]e) (?:the |an? |any )?(?:\w+ )?(?:hca|r?nic)s?\b", "rank0: Unable to initialize verbs NIC /sys/class/infiniband/mana_0 (unit 0:0)"),
        (r"\bno (?:available|active|usable|suitable) (?:\w+ )?(?:hca|rnic)s?\b", "RdmaTransport: No available RNIC"),
        (r"\bno (?:\w+ )?hcas? (?:\w+ )?(?:found|available|detected)", "No IB HCA found"),
        (r"\bno (?:\w+ ){0,2}?(?:device|nic|adapter)s? (?:\w+ )?(?:found|available|detected)", "rdma.cc:40] no matching device found"),
    ]).if_rdma(),
    shows(Symptom, Hypothesis::possible(NoDevice, &[MemlockLimit, ResourceLimit]), "A program could not get a protection domain on its device.", &[
        (r"{cannot} (?:allocate|alloc|create) (?:an? |the )?(?:pd|protection domain)\b", "# ib_write_bw\nCouldn't allocate PD"),
    ]),
    shows(Fault, Hypothesis::likely(NoDevice, &[ModuleMissing]), "The RDMA device files are missing here, or may not be opened.", &[
        (r"/dev/infiniband[\w/]*['\x22]?:? \(?(?:no such file|permission denied|operation not permitted)", "ls: cannot access '/dev/infiniband': No such file or directory"),
        (r"/sys/class/infiniband(?:_verbs)?/?['\x22]?:? (?:no such file|not found)", "ls: cannot access '/sys/class/infiniband/': No such file or directory"),
    ]),
    shows(Caution, Hypothesis::possible(PortDown, &[NoSubnetManager, Harmless]), "A program found a port not active. That matters only if it needs that port.", &[
        (r"\bport(?: \S+){0,4}? (?:not|isn't) (?:in )?(?:active|up)\b", "rdma: port 1 of mlx5_1 is not active"),
        (r"\bport(?: \S+){0,3}? is (?:down|inactive)\b", "rdma: port 1 is down"),
        (r"\bno active (?:\w+ )?ports?\b", "verbs: no active port on mlx5_0"),
    ]).if_rdma(),

    shows(Symptom, Hypothesis::possible(NoDevice, &[ModuleMissing, PortDown]), "A program could not start RDMA.", &[
        (r"{cannot} (?:init|initiali[sz]e|start|install) (?:the )?(?:rdma|infiniband|i?b?verbs)(?:$|[ .,:])", "RdmaTransport: cannot initialize RDMA resources"),
    ]),

    // GIDs and partitions
    failed(Call::FindGid, &[
        (r"{cannot} (?:query|find|get|read) (?:an? |the |any )?(?:\w+ ){0,2}?s?gid\b", "rdma_context.cpp:499] Failed to query GID 0 on mlx5_0/: Invalid argument [22]"),
    ]).if_rdma(),
    shows(Fault, Hypothesis::likely(GidMismatch, &[WrongDevice]), "A program found no GID that it can use.", &[
        (r"\bno (?:suitable|valid|usable|available|matching) (?:\w+ ){0,2}?gid\b", "rdma_context.cpp:581] No suitable GID found on mlx5_1/"),
        (r"\bgid(?: index)?(?: \d+)? (?:is (?:null|empty|zero|invalid)|(?:was )?not found)", "rdma: GID is NULL"),
        (r"\binvalid gid[ _]index", "rdma: invalid gid index 7"),
    ]).if_rdma(),
    shows(Fault, Hypothesis::likely(PkeyMismatch, &[]), "A program found no partition key that it can use.", &[
        (r"(?:no valid|{cannot} find(?: \w+)?) p_?key", "UCX  ERROR unable to find specified pkey 0x8001 on mlx5_0:1"),
    ]),

    row(RowKind::Function(Call::SetPath), &[
        (r"\b(?:creat|alloc)\w*[ _](?:\w+ ){0,2}?(?:ah|address handle)\b", "infiniband bnxt_re0: Failed to allocate HW AH"),
    ]),

    // Memory
    failed(Call::Register, &[
        (r"{cannot} (?:register|pin) (?:\w+ ){0,2}?(?:mem|memory|buffers?|region)\b", "NCCL WARN NET/OFI Unable to register memory (type = 2) for device 0. RC: -22"),
    ]).if_rdma(),
    row(RowKind::Function(Call::Register), &[
        (r"\b(?:creat|alloc|regist)\w* (?:\w+ ){0,3}?(?:mrs?|memory region)\b", "rank0: Unable to alloc send buffer MR on mlx5_0: Cannot allocate memory"),
        (r"\b(?:mr|memory|region|buffer) registration", "mlx5_0: MR registration failed"),
    ]).if_rdma(),
    shows(Fault, Hypothesis::likely(GpuMemoryRegistration, &[ModuleMissing]), "A program needs RDMA to GPU memory, and found neither a peer-memory module nor dma-buf.", &[
        (r"couldn't enable gpudirect rdma", "UCX  ERROR mlx5_0: Couldn't enable GPUDirect RDMA."),
        (r"required…without nvidia.peermem", "rdma_context.cpp:1343] DMA BUF supported required for GPU RDMA without nvidia-peermem"),
    ]),
    shows(Caution, Hypothesis::possible(GpuMemoryRegistration, &[ModuleMissing]), "A program found no peer-memory module, which RDMA to GPU memory needs unless it uses dma-buf.", &[
        (r"peermem(?: (?:kernel )?module)? (?:is )?not (?:loaded|found|supported|installed)", "NCCL WARN Unable to use GIN: Peermem is not supported"),
        (r"neither nv_peer_mem,? n?or nvidia_peermem", "neither nv_peer_mem, or nvidia_peermem detected. Skipping transport."),
    ]),
    shows(Hint, Hypothesis::likely(MemlockLimit, &[]), "The limit on locked memory is low.", &[
        (r"max locked memory (?:\(kbytes, -l\) \d{1,5}|\d{1,8} \d+ bytes)\b", "max locked memory       (kbytes, -l) 64"),
    ]),
    shows(Hint, Hypothesis::possible(MemlockLimit, &[]), "A call failed, and the program suspects its limit on locked memory.", &[
        (r"\b(?:increase|raise|check)\b.{0,40}?(?:ulimit -l|memlock|locked memory)", "rdma: increase the memlock limit"),
    ]).if_rdma(),

    // Queues
    failed(Call::CreateQueue, &[
        (r"{cannot} (?:allocate|alloc) (?:an? |mlx5dv_devx_)?(?:uar|qps?|cqs?|srq|queue pair|completion queue)\b", "ibgda.cpp:1889: NULL value cannot allocate mlx5dv_devx_uar"),
        (r"{cannot} (?:create|enable|open) (?:an? |the )?(?:\w+ )?endpoint", "NCCL WARN NET/OFI Couldn't enable endpoint. RC: -12"),
    ]).if_rdma(),
    row(RowKind::Function(Call::CreateQueue), &[
        (r"\b(?:creat|alloc)\w* (?:\w+ ){0,3}?(?:qps?|cqs?|srq|queue pair|completion queue)\b", "rdma: error creating the send CQ"),
        (r"\b(?:cq|queue pair|completion queue) creation", "rdma: CQ creation failed"),
    ]).if_rdma(),
    shows(Symptom, Hypothesis::possible(ResourceLimit, &[]), "A work queue was full.", &[
        (r"\b(?:send queue|work queue|sq) (?:is )?full\b", "ib_srpt srpt_write_pending: IB send queue full (needed 97)"),
    ]).if_rdma(),
    shows(Symptom, Hypothesis::possible(ResourceLimit, &[]), "A work queue was full.", &[
        (r"\bqp \w+:? (?:wqe?|sq|send queue) overflow", "QP 0x4a: WQE overflow"),
    ]),
    shows(Fault, Hypothesis::likely(CqOverrun, &[]), "A completion queue overran.", &[
        (r"\b(?:cq|completion queue) over(?:run|flow)(?:$|[.,!]| [a-z(])", "rdma: CQ overflow on mlx5_0"),
    ]).if_rdma(),

    // Connections
    failed(Call::ResolveRoute, &[
        (r"{cannot} resolve (?:\w+ ){0,2}?rout(?:e|ing)", "Failed to resolve RDMA CM route."),
        (r"resolve route (?:failed|error|timed out)", "rdma: resolve route failed"),
        (r"route resolution (?:failed|error|timed out)", "rdma: route resolution failed"),
    ]).if_rdma(),
    failed(Call::ResolveAddr, &[
        (r"{cannot} resolve (?:\w+ ){0,2}?addr", "rdma: could not resolve address 192.0.2.10"),
        (r"addr(?:ess)? resolution (?:failed|error|timed out)", "rdma: address resolution failed"),
        (r"resolve addr(?:ess)? (?:failed|error|timed out)", "rdma: resolve addr failed"),
    ]).if_rdma(),
    failed(Call::Bind, &[
        (r"{cannot} bind\b", "rdma: failed to bind to 192.0.2.10"),
        (r"\bbind(?: addr(?:ess)?)? failed", "rdma: bind address failed: No such device"),
    ]).if_rdma(),
    failed(Call::Connect, &[
        (r"{cannot} (?:connect|accept|establish)\b", "Failed to connect through RDMA CM."),
        (r"\bconnect(?:ion)? failed\b", "rdma: connection failed"),
    ]).if_rdma(),
    shows(Symptom, Hypothesis::possible(PeerClosed, &[PeerUnreachable]), "A connection ended while it was in use; the peer's log may say why.", &[
        (r"\bfail.{0,200}?(?:got eof|end of file|closed by (?:the )?(?:peer|remote))", "rdma_endpoint.cpp:571] Fail to read Hello Message from 192.0.2.7:53044: Got EOF"),
        (r"\bclosed connection…\berror [1-9]", "[E] VERBS RDMA closed connection to 192.0.2.7 (node-b) on mlx5_0 port 1 fabnum 0 index 4 error 233"),
    ]).if_rdma(),
    shows(Symptom, Hypothesis::possible(PeerUnreachable, &[PathBlocked, WrongDevice, GidMismatch]), "A connection was begun, and the peer's first RDMA message did not arrive in time.", &[
        (r"\b(?:accept|connect|handshake) (?:timeout|timed out)(?:$|[,.!]| [a-z(])", "IBSocket RDMA://node-b/mlx5_0:1/953 accept timeout, port {mlx5_1:1}"),
        (r"still in accepted state", "IBSocket RDMA://node-b/mlx5_0:1/953 still in ACCEPTED state after wait 15s"),
    ]).if_rdma(),
    shows(Symptom, Hypothesis::possible(PeerUnreachable, &[ServerNotResponding, PathBlocked]), "An RDMA operation timed out.", &[
        (r"\b(?:read|write|send|completion|operation|transfer) timed out", "RDMA read timed out"),
        (r"\bendpoint timeout", "UCX  ERROR Error Endpoint timeout was not handled for ep 0x55d0 - rc_mlx5/mlx5_0:1"),
    ]).if_rdma(),

    // Any other failure
    shows(LastResort, Hypothesis::possible(Unknown, &[]), "A line says that an RDMA operation failed, and rdmatrace cannot tell why from it.", &[
        (r"\b(?:failed|fatal|timed out|(?:unable to|cannot|couldn't|could not|can't) [a-z]+)\b(?:$|[^:=]|[:=] ?(?:$|[^ 0]))", "store: rdma channel 3 failed in stage two"),
        (r"\b(?:rdma|verbs|qp|cq|completion|transport|transfer|send|recv|read|write) (?:error|failure)\b(?:$|[^:=]|[:=] ?(?:$|[^ 0]))", "store: RDMA transfer error on shard 7"),
    ]).if_rdma(),
];

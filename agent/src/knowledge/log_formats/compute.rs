//! NCCL, NVSHMEM, UCX, the MPI libraries, PSM and libfabric.

use super::*;
use crate::model::Cause::*;
use crate::model::fact::Significance::*;

#[rustfmt::skip]
pub const FORMATS: &[Format] = &[
    // NCCL
    codes(&[
        (r"got completion (?:from peer \S+ )?with (?:error |status=)(?:\w+\()?{status}", "NCCL WARN NET/IB : Got completion from peer 192.0.2.7<4100> with status=12 opcode=0 len=0 vendor err 129 (Recv)"),
    ]),
    states(Statement::Context, &[
        (r"nccl info (?:bootstrap ?:|net/ib ?:) using ", "node-a:4211:4211 [0] NCCL INFO Bootstrap : Using eth0:192.0.2.11<0>"),
    ]),
    states(Statement::Uses(Software::Nccl), &[
        (r"net/ib ?: (?:no device|unable to|call to devices)", "NCCL INFO NET/IB : No device found."),
        (r"nccl \w+ failed to open libibverbs", "NCCL INFO Failed to open libibverbs.so[.1]"),
    ]),
    shows(Caution, Hypothesis::likely(NoDevice, &[ProviderMissing, PortDown]), "NCCL found no RDMA device with an active port.", &[
        (r"net/ib ?: no device found", "NCCL INFO NET/IB : No device found."),
    ]),
    failed(Call::FindGid, &[(r"failed in \w*roce_?get_?version", "NCCL WARN NET/IB: read failed in ncclIbRoceGetVersionNum: Invalid argument")]),
    failed(Call::Open, &[(r"net/ib ?: unable to open device", "NCCL WARN NET/IB : Unable to open device mlx5_0")]),
    shows(Caution, Hypothesis::confirmed(TcpFallback), "NCCL could use no RDMA device, and runs over TCP sockets.", &[
        (r"using network socket", "NCCL INFO Using network Socket"),
    ]).only_if(Software::Nccl),
    shows(Caution, Hypothesis::confirmed(TcpFallback), "NCCL_IB_DISABLE turns RDMA off, so NCCL runs over TCP sockets.", &[
        (r"nccl_ib_disable set by environment to 1", "NCCL INFO NCCL_IB_DISABLE set by environment to 1."),
    ]),
    shows(Hint, Hypothesis::likely(WrongDevice, &[GidMismatch]), "NCCL uses InfiniBand and RoCE ports together, and the one kind cannot reach the other.", &[
        (r"net/ib ?: using (?:\[\d+\]\S+ )*\S+(?:/ib (?:\[\d+\]\S+ )*\S+/roce|/roce (?:\[\d+\]\S+ )*\S+/ib)\b", "NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_2:1/RoCE ; OOB eth0:192.0.2.11<0>"),
    ]),
    shows(Fault, Hypothesis::confirmed(WrongDevice), "NCCL paired an InfiniBand port with a RoCE port.", &[
        (r"net/ib ?: (?:attempted to (?:connect|merge) incompatible devices|remote \w+ device is incompatible)", "NCCL WARN NET/IB : Remote RoCE device is incompatible with the local [0]mlx5_0:1/IB."),
    ]),

    // UCX
    codes(&[
        (r"\(synd 0x{syndrome} vend 0x{vendor_hex}", "UCX  ERROR Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)"),
        (r"\bsyndrome 0x{syndrome} vendor 0x{vendor_hex}", "UCX  ERROR Error on QP 0x12 wqe[3]: Remote access (syndrome 0x13 vendor 0x88)"),
    ]),
    shows(Fault, Hypothesis::confirmed(MemlockLimit), "Pinning memory failed, and the program names its low limit on locked memory.", &[
        (r"please set max locked memory", "UCX  ERROR ibv_create_cq() failed: Cannot allocate memory. Please set max locked memory (ulimit -l) to 'unlimited'"),
        (r"memlock limits are set too low", "This typically can indicate that the memlock limits are set too low."),
    ]),
    shows(Caution, Hypothesis::likely(NoDevice, &[WrongDevice, PortDown]), "A device or RDMA transport that UCX was told to use is not there.", &[
        (r"(?:devices?|transports?) '(?:mlx|hfi|qib|rxe|bnxt|irdma|roce|ib|rc|ud|dc)\S*(?: \S+){0,8}? (?:is|are) not available", "UCX  WARN  network device 'mlx5_0:1' is not available, please use one or more of: 'eth0'(tcp)"),
    ]),
    shows(Fault, Hypothesis::likely(GidMismatch, &[]), "The GID index that UCX was given is empty.", &[
        (r"invalid gid\[\d+\] on", "UCX  ERROR invalid gid[3] on mlx5_0:1"),
    ]),
    shows(Symptom, Hypothesis::likely(PeerUnreachable, &[PathBlocked]), "A UCX endpoint's peer stopped acknowledging.", &[
        (r"\bud endpoint \w+ to …unhandled timeout error", "ud_ep.c:280  UCX  ERROR UD endpoint 0x55d0 to <no debug data>: unhandled timeout error"),
    ]),

    shows(Symptom, Hypothesis::possible(NoDevice, &[WrongDevice]), "UCX has no transport with which to set up connections on this device.", &[
        (r"no supported sockaddr auxiliary transports found", "UCX  ERROR no supported sockaddr auxiliary transports found for mlx5_0:1"),
    ]),

    shows(Symptom, Hypothesis::possible(Harmless, &[TcpFallback]), "What failed is a connection of UCX's TCP transport. No line shows a fault in RDMA, or that RDMA was in use.", &[
        (r"ucx error tcp_ep \w+ (?P<ignored>.{0,120})", "tcp_ep.c:1260 UCX  ERROR tcp_ep 0x3c000370 (state=CONNECTED): send(110) failed: Input/output error"),
    ]),

    // Open MPI
    codes(&[
        (r"status number {status} for wr_id", "btl_openib: error polling LP CQ with status RETRY EXCEEDED ERROR status number 12 for wr_id 1a opcode 0"),
        (r"error number: {async} \(ibv_event", "  Error number:      10 (IBV_EVENT_PORT_ERR)"),
    ]),
    shows(Fault, Hypothesis::likely(PeerUnreachable, &[PathBlocked]), "An MPI process acknowledged no retry.", &[
        (r"infiniband retry count between two mpi processes", "The InfiniBand retry count between two MPI processes has been exceeded."),
    ]),
    shows(Fault, Hypothesis::confirmed(ReceiverNotReady), "An MPI process had no receive posted through every retry.", &[
        (r"receiver not ready. retry count on a", "The OpenFabrics \"receiver not ready\" retry count on a per-peer connection has been exceeded."),
    ]),
    shows(Caution, Hypothesis::likely(PortDown, &[NoSubnetManager]), "Open MPI found a device, and no active port on it.", &[
        (r"there are no active ports detected", "OpenFabrics device found, but there are no active ports detected"),
    ]),
    shows(Caution, Hypothesis::likely(MemlockLimit, &[ResourceLimit]), "Open MPI may register only part of the host's memory.", &[
        (r"only allow registering part of your physical memory", "your OpenFabrics subsystem is configured to only allow registering part of your physical memory."),
    ]),
    shows(Caution, Hypothesis::likely(NoDevice, &[TcpFallback]), "Open MPI found no usable RDMA device, and took a slower transport.", &[
        (r"module: openfabrics \(openib\)", "Module: OpenFabrics (openib)"),
    ]),
    shows(Symptom, Hypothesis::possible(Harmless, &[NoDevice, TcpFallback]), "Open MPI's old openib transport passed a device over. That is harmless where UCX or libfabric carries the traffic.", &[
        (r"error initializing an openfabrics device", "WARNING: There was an error initializing an OpenFabrics device."),
        (r"infiniband ports on a device are not used by default", "By default, for Open MPI 4.0 and later, infiniband ports on a device\nare not used by default."),
        (r"help-mpi-btl-openib\S* / (?:no device params found|no cpcs for port|ib port not selected|error in device init)", "3 more processes have sent help message help-mpi-btl-openib.txt / no device params found"),
        (r"no preset parameters were found for the device", "openib: WARNING: No preset parameters were found for the device that Open MPI detected:"),
        (r"no openfabrics connection schemes reported", "No OpenFabrics connection schemes reported that they were able to be used on a specific port."),
    ]),

    // NVSHMEM, Intel MPI and PSM
    shows(Hint, Hypothesis::likely(NoDevice, &[WrongDevice]), "NVSHMEM passed over this device, because its IBGDA and DEVX transports work only on mlx5 adapters, and was left without one.", &[
        (r"device {device} is not enumerated as an mlx5 device", "WARN: device erdma_0 is not enumerated as an mlx5 device. Skipping..."),
    ]),
    shows(Symptom, Hypothesis::possible(NoDevice, &[WrongDevice, GpuMemoryRegistration]), "NVSHMEM could not start an RDMA transport.", &[
        (r"init failed for (?:remote )?transport: ib(?:gda|rc|devx)", "WARN: device erdma_0 is not enumerated as an mlx5 device. Skipping...\ninit failed for transport: IBGDA"),
    ]),
    shows(Symptom, Hypothesis::possible(NoDevice, &[ProviderMissing, MemlockLimit]), "Intel MPI could not start the RDMA fabric that it was told to use.", &[
        (r"\b(?:dapl|ofa) fabric is not available", "open_hca: device mlx4_0 not found\n[0] MPI startup(): dapl fabric is not available and fallback fabric is not enabled"),
    ]),
    shows(Symptom, Hypothesis::possible(NoDevice, &[ResourceLimit, PortDown]), "PSM could not open its adapter.", &[
        (r"can't open hfi unit", "node-a.4211PSM2 can't open hfi unit: 0 (err=23)"),
    ]),
    shows(Fault, Hypothesis::likely(ResourceLimit, &[]), "The adapter has no free context: more processes use it than it has contexts.", &[
        (r"assign_context command failed: device or resource busy", "node-a: hfi_userinit: assign_context command failed: Device or resource busy"),
    ]),

    // libfabric
    codes(&[(r":efa:cq:…\berr: {errno}, message: .{0,400}?\({vendor}\)", "libfabric:1:2::efa:cq:efa_rdm_txe_handle_error():737<warn> err: 5, message: Invalid address (7)")]),
    shows(Fault, Hypothesis::likely(PeerUnreachable, &[PathBlocked]), "The peer's EFA device does not answer.", &[
        (r"\bun(?:responsive|reachable) (?:remote|receiver)\b", "NCCL WARN NET/OFI Request completed with error. RC: 113. Error: 15 (Unreachable remote - never received a response)"),
    ]),
    shows(Fault, Hypothesis::likely(ReceiverNotReady, &[]), "The peer's EFA device had no receive posted.", &[
        (r"destination resource not ready", "libfabric:efa:cq: Destination resource not ready (no work queue entries posted on receive queue)"),
    ]),
    shows(Fault, Hypothesis::likely(PeerClosed, &[]), "The peer's QP is gone or in error.", &[
        (r"bad queue pair \(qp\) number", "libfabric:efa:cq: Bad queue pair (QP) number (QP does not exist or is in error state)"),
    ]),
    shows(Fault, Hypothesis::confirmed(RemoteAccess), "The peer's memory is not registered for this request.", &[
        (r":efa:cq:…message: invalid address", "libfabric:1:2::efa:cq:efa_rdm_txe_handle_error():737<warn> err: 5, message: Invalid address"),
        (r"remote memory registration is invalid", "libfabric:efa:cq: Remote memory registration is invalid"),
    ]),
    shows(Fault, Hypothesis::confirmed(LocalProtection), "A local buffer is not registered for this request.", &[
        (r"local memory registration is invalid", "libfabric:efa:cq: Local memory registration is invalid"),
    ]),
];

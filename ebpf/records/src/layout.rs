//! Where the kernel keeps what the programs read. Rust has no CO-RE, so the agent looks each field
//! up in BTF, or learns it, and hands the offsets in through a map, which it rewrites when they change.

use bytemuck::{Pod, Zeroable};

macro_rules! fields {
    ($($module:literal { $($field:ident $path:literal,)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Field {
            $($($field,)*)*
        }

        impl Field {
            pub const ALL: &[Self] = &[$($(Self::$field,)*)*];

            /// The module whose BTF describes it.
            pub const fn module(self) -> &'static str {
                match self {
                    $($(Self::$field => $module,)*)*
                }
            }

            /// `struct.member.member` for an offset; a bare `struct` for its size. It is empty for
            /// a field that only serves to check a learnt layout.
            pub const fn path(self) -> &'static str {
                match self {
                    $($(Self::$field => $path,)*)*
                }
            }
        }
    };
}

fields! {
    "vmlinux" {
        TaskPid "task_struct.tgid",
        TaskThread "task_struct.pid",
        TaskLeader "task_struct.group_leader",
        TaskComm "task_struct.comm",
        TaskMemory "task_struct.mm",
        TaskSignal "task_struct.signal",
        SignalLimits "signal_struct.rlim",
        MemoryPinned "mm_struct.pinned_vm",
        BusDeviceName "device.kobj.name",
        BufferData "sk_buff.data",
        BufferLength "sk_buff.len",
    }
    "ib_core" {
        DeviceName "ib_device.name",
        ResourceTask "rdma_restrack_entry.task",
        ResourceModule "rdma_restrack_entry.kern_name",
        QpDevice "ib_qp.device",
        QpNum "ib_qp.qp_num",
        QpKind "ib_qp.qp_type",
        QpPort "ib_qp.port",
        QpResource "ib_qp.res",
        QpSelf "ib_qp.real_qp",
        QpSendCq "ib_qp.send_cq",
        QpRecvCq "ib_qp.recv_cq",
        QpUserObject "ib_qp.uobject",
        UserHandle "ib_uobject.user_handle",
        CqBatch "ib_cq.wc",
        CqContext "ib_cq.cq_context",
        CqResource "ib_cq.res",
        SrqResource "ib_srq.res",
        WcSize "ib_wc",
        WcStatus "ib_wc.status",
        WcVendor "ib_wc.vendor_err",
        WcQp "ib_wc.qp",
        AttrState "ib_qp_attr.qp_state",
        AttrMtu "ib_qp_attr.path_mtu",
        AttrRemoteNum "ib_qp_attr.dest_qp_num",
        AttrPort "ib_qp_attr.port_num",
        AttrTimeout "ib_qp_attr.timeout",
        AttrRetryCount "ib_qp_attr.retry_cnt",
        AttrRnrRetry "ib_qp_attr.rnr_retry",
        AttrPath "ib_qp_attr.ah_attr",
        PathRemoteGid "rdma_ah_attr.grh.dgid",
        PathGidIndex "rdma_ah_attr.grh.sgid_index",
        PathFlags "rdma_ah_attr.ah_flags",
        PathKind "rdma_ah_attr.type",
        PathRemoteLid "rdma_ah_attr.ib.dlid",
        PathPort "rdma_ah_attr.port_num",
        PdDevice "ib_pd.device",
        EventDevice "ib_event.device",
        EventElement "ib_event.element",
        EventKind "ib_event.event",
        MadBuffer "ib_mad_recv_wc.recv_buf.mad",
        // Where a CQ or an SRQ has its device.
        QueueDevice "",
    }
    "rdma_cm" {
        IdPublic "rdma_id_private.id",
        IdDevice "rdma_id_private.id.device",
        IdPort "rdma_id_private.id.port_num",
        IdLocal "rdma_id_private.id.route.addr.src_addr",
        IdRemote "rdma_id_private.id.route.addr.dst_addr",
        IdQpNum "rdma_id_private.qp_num",
        IdResource "rdma_id_private.res",
        CmEventKind "rdma_cm_event.event",
        CmEventStatus "rdma_cm_event.status",
        // An empty list in an id's resource entry, which holds its own address.
        IdEmptyList "",
    }
    "rpcrdma" {
        XprtPublic "rpcrdma_xprt.rx_xprt",
        XprtEndpoint "rpcrdma_xprt.rx_ep",
        EndpointId "rpcrdma_ep.re_id",
        IdQp "rdma_cm_id.qp",
    }
    "mlx5_core" {
        Mlx5Device "mlx5_core_dev.device",
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
struct Entry {
    offset: u64,
    /// All ones if the offset is known, and otherwise 0. A mask spares the verifier a branch at every read.
    mask: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout([Entry; Field::ALL.len()]);

impl Layout {
    const UNKNOWN: Entry = Entry { offset: 0, mask: 0 };

    pub const EMPTY: Self = Self([Self::UNKNOWN; Field::ALL.len()]);

    /// An offset or a size; 0 if it is unknown.
    #[inline(always)]
    pub fn get(&self, field: Field) -> u64 {
        self.0[field as usize].offset
    }

    /// The address of `field` in the structure at `base`. That of an unknown field is null, so it reads as zero.
    #[inline(always)]
    pub fn address(&self, base: u64, field: Field) -> u64 {
        base.wrapping_add(self.get(field)) & self.0[field as usize].mask
    }

    /// The address of the structure whose `field` is at `member`; null if the field is unknown.
    #[inline(always)]
    pub fn container(&self, member: u64, field: Field) -> u64 {
        member.wrapping_sub(self.get(field)) & self.0[field as usize].mask
    }

    pub fn set(&mut self, field: Field, offset: Option<u32>) {
        let known = |offset: u32| Entry { offset: offset.into(), mask: u64::MAX };
        self.0[field as usize] = offset.map_or(Self::UNKNOWN, known);
    }

    #[inline(always)]
    pub fn knows(&self, field: Field) -> bool {
        self.0[field as usize].mask != 0
    }
}

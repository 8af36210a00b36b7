//! What the kernel programs and the agent both read. No record has implicit padding.
#![no_std]

mod layout;

use bytemuck::{Pod, Zeroable};
pub use layout::{Field, Layout};

macro_rules! plain {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
        $item
    )*};
}

/// A `sockaddr_in` or `sockaddr_in6`, with room for either.
pub type SockAddr = [u8; 28];

/// Room for a `struct ib_qp_attr`.
pub type QpAttributes = [u8; 208];

/// No release has a shorter `struct rdma_restrack_entry`.
pub const RESOURCE_WORDS: usize = 9;

plain! {
    /// Says which record follows.
    pub struct Kind(pub u32);

    pub struct Head {
        pub mono_ns: u64,
        pub kind: Kind,
        /// A function's result, an event's number or a tracepoint's slot, by the kind.
        pub value: i32,
    }

    /// A process if `pid` is not 0, and otherwise a module.
    pub struct Who {
        pub pid: u32,
        pub name: [u8; 28],
    }

    /// A QP; or, where `num` is 0, only its device and owner.
    pub struct Qp {
        pub device: [u8; 64],
        pub owner: Who,
        /// The address of the owning process's `struct ibv_qp`.
        pub user_handle: u64,
        pub num: u32,
        pub kind: u16,
        pub port: u16,
    }

    /// For the `QP_` kinds, [`Kind::ASYNC`] and [`Kind::DEVICE_LEAVING`].
    pub struct AboutQp {
        pub head: Head,
        pub qp: Qp,
    }

    /// The way to a peer, from a `struct rdma_ah_attr`.
    pub struct Path {
        pub remote_gid: [u8; 16],
        pub kind: u32,
        pub remote_lid: u16,
        pub flags: u8,
        pub gid_index: u8,
    }

    /// The fields after `mask` hold only what it marks as set.
    pub struct Modify {
        pub head: Head,
        pub qp: Qp,
        pub caller: Who,
        pub mask: u32,
        pub state: u32,
        pub mtu: u32,
        pub remote_num: u32,
        pub path: Path,
        pub timeout: u8,
        pub retry_count: u8,
        pub rnr_retry: u8,
        pub from_user: u8,
        pub _padding: u32,
    }

    /// An error completion, whose status is the head's value.
    pub struct Completion {
        pub head: Head,
        pub qp: Qp,
        /// Where `--deep` counts completions like it. All zero for a sample.
        pub tally: TallyKey,
        pub vendor_err: u32,
        pub has_vendor_err: u32,
    }

    pub struct TallyKey {
        /// The kernel's QP, or the process's CQ.
        pub object: u64,
        pub qp_num: u32,
        pub status: u32,
    }

    /// For [`Kind::CM_EVENT`], [`Kind::CM_CALL`] and [`Kind::CM_REJECT`].
    pub struct Cm {
        pub head: Head,
        pub qp: Qp,
        pub local: SockAddr,
        pub remote: SockAddr,
        /// An event's status, or a [`cm_call`].
        pub detail: i32,
        pub _padding: u32,
    }

    /// A connection request that the InfiniBand CM rejected by itself, as it was received.
    pub struct Refusal {
        pub head: Head,
        pub service_id: [u8; 8],
        pub private_data: [u8; 40],
    }

    /// For the `_FAILED` kinds.
    pub struct Failure {
        pub head: Head,
        pub qp: Qp,
        pub bytes: u64,
        pub pinned_pages: u64,
        pub limit_bytes: u64,
        pub path: Path,
    }

    /// An mlx5 command that failed, with the first bytes of the command and of the firmware's answer.
    pub struct FirmwareCommand {
        pub head: Head,
        pub caller: Who,
        /// Such as a PCI address.
        pub bus_device: [u8; 32],
        pub command: [u8; 8],
        pub answer: [u8; 8],
    }

    pub struct Listener {
        pub head: Head,
        pub caller: Who,
        pub protocol: [u8; 12],
        pub port: u32,
    }

    /// A tracepoint's own record, which its `format` file describes.
    pub struct Traced {
        pub head: Head,
        pub bytes: [u8; 192],
    }

    /// A QP or an rdma_cm id, beside what RDMA netlink says of it. It holds kernel addresses, and
    /// must never reach an output.
    pub struct Sample {
        pub head: Head,
        /// The address of `object`'s first byte: that of a QP, or some way before an id.
        pub start: u64,
        /// The address of its `struct rdma_restrack_entry`.
        pub resource: u64,
        pub device: u64,
        pub attributes_length: u64,
        /// The start of the netlink message, which names the device.
        pub message: [u8; 128],
        /// What the kernel added to the message for this object.
        pub attributes: [u8; 512],
        pub object: [u8; 1408],
        pub device_bytes: [u8; 2048],
        /// For each word of the resource entry, what it points to if that is a task, or a name.
        pub owners: [Who; RESOURCE_WORDS],
        /// The rest is filled only for a QP. This is its `struct ib_qp_attr`.
        pub queried: QpAttributes,
        /// For each word of the QP before its resource entry, the first words that it points to.
        pub targets: [[u64; 4]; 48],
        /// The targets, other than the QP, that begin with the device's address.
        pub queues: [SampledQueue; 3],
        pub queue_count: u64,
    }

    pub struct SampledQueue {
        pub address: u64,
        pub bytes: [u8; 384],
    }

    /// What a rate limit applies to: one owner's records of one kind and value.
    pub struct Source {
        pub owner: Who,
        pub kind: Kind,
        pub value: i32,
    }
}

/// The counts that each CPU keeps.
#[derive(Clone, Copy)]
pub enum Total {
    /// Records within their rate limit, sent or lost.
    Submitted,
    Lost,
    KprobeChecks,
}

impl Total {
    pub const COUNT: u32 = Self::KprobeChecks as u32 + 1;
}

impl Kind {
    pub const MODULE: Self = Self(1);
    pub const QP_CREATED: Self = Self(2);
    pub const QP_DESTROYED: Self = Self(3);
    pub const QP_QUERIED: Self = Self(4);
    pub const MODIFY: Self = Self(5);
    pub const COMPLETION: Self = Self(6);
    pub const ASYNC: Self = Self(7);
    pub const CM_EVENT: Self = Self(8);
    pub const CM_CALL: Self = Self(9);
    pub const CM_REJECT: Self = Self(10);
    pub const REFUSAL: Self = Self(11);
    pub const CREATE_FAILED: Self = Self(12);
    pub const PIN_FAILED: Self = Self(13);
    pub const LISTENER: Self = Self(14);
    pub const TRACED: Self = Self(15);
    pub const DEVICE_LEAVING: Self = Self(16);
    pub const MODIFY_FAILED: Self = Self(17);
    pub const DMABUF_FAILED: Self = Self(18);
    pub const AH_FAILED: Self = Self(19);
    pub const FIRMWARE_COMMAND: Self = Self(20);
    /// A status that a program passed to libibverbs to be named.
    pub const STATUS_NAMED: Self = Self(21);
    pub const SAMPLE: Self = Self(22);
    /// Something was made from which more of a layout can be learnt. The value has [`learnable`] bits.
    pub const LEARNABLE: Self = Self(23);
    /// An object did not fit a learnt layout. The value is the index of a [`Field`] of that layout.
    pub const MISFIT: Self = Self(24);
}

pub mod learnable {
    pub const CONNECTED_QP: i32 = 1;
    pub const PROGRAMS_QP: i32 = 2;
    pub const SRQ: i32 = 4;
    pub const LISTENER: i32 = 8;
}

/// The rdma_cm functions whose results are watched.
pub mod cm_call {
    pub const BIND: i32 = 1;
    pub const LISTEN: i32 = 2;
    pub const RESOLVE_ADDR: i32 = 3;
    pub const CREATE_QP: i32 = 4;
    pub const CONNECT: i32 = 5;
    pub const ACCEPT: i32 = 6;
}

/// The bits of `enum ib_qp_attr_mask`, which the user-space ABI fixes.
pub mod qp_mask {
    pub const STATE: u32 = 1;
    pub const PORT: u32 = 1 << 5;
    pub const PATH: u32 = 1 << 7;
    pub const PATH_MTU: u32 = 1 << 8;
    pub const TIMEOUT: u32 = 1 << 9;
    pub const RETRY_COUNT: u32 = 1 << 10;
    pub const RNR_RETRY: u32 = 1 << 11;
    pub const REMOTE_NUM: u32 = 1 << 20;
}

/// The programs `traced_0` and so on: a tracepoint's record does not say which one it is.
pub const TRACED_SLOTS: usize = 12;

/// The most completions that `--deep` looks at in one poll.
pub const POLL_LIMIT: u64 = 64;

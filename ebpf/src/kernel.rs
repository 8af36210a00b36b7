//! Reads kernel and process memory. A read that fails gives zeros.

use aya_ebpf::helpers::bpf_get_current_task;
use aya_ebpf::helpers::generated::{
    bpf_probe_read_kernel, bpf_probe_read_kernel_str, bpf_probe_read_user,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use aya_ebpf::programs::ProbeContext;
use bytemuck::Pod;
use rdmatrace_records::Field::{self, *};
use rdmatrace_records::{Layout, Path, Qp, Who};

#[map]
static LAYOUT: Array<Layout> = Array::with_max_entries(1, 0);

/// A kernel or process address.
pub type Address = u64;

#[inline(always)]
pub fn argument(probe: &ProbeContext, index: usize) -> u64 {
    probe.arg(index).unwrap_or(0)
}

#[inline(always)]
pub fn copy<T: Pod>(from: Address, into: &mut T) {
    // SAFETY: the helper checks the source, and writes exactly one `T`, for which any bytes are valid.
    unsafe {
        bpf_probe_read_kernel((into as *mut T).cast(), size_of::<T>() as u32, from as *const _)
    };
}

#[inline(always)]
pub fn copy_text<const N: usize>(from: Address, into: &mut [u8; N]) {
    // SAFETY: the helper checks the source, and writes at most `N` bytes.
    unsafe { bpf_probe_read_kernel_str(into.as_mut_ptr().cast(), N as u32, from as *const _) };
}

#[inline(always)]
pub fn read<T: Pod>(from: Address) -> T {
    let mut value = T::zeroed();
    copy(from, &mut value);
    value
}

#[inline(always)]
pub fn read_user<T: Pod>(from: Address) -> T {
    let mut value = T::zeroed();
    // SAFETY: as in `copy`.
    unsafe {
        bpf_probe_read_user((&raw mut value).cast(), size_of::<T>() as u32, from as *const _)
    };
    value
}

#[inline(always)]
pub fn current_task() -> Address {
    // SAFETY: the helper takes nothing.
    unsafe { bpf_get_current_task() }
}

/// The running kernel's structures.
#[derive(Clone, Copy)]
pub struct Kernel(pub &'static Layout);

impl Kernel {
    /// Runs a program's body.
    #[inline(always)]
    pub fn with(body: impl FnOnce(Self)) -> u32 {
        if let Some(layout) = LAYOUT.get(0) {
            body(Self(layout));
        }
        0
    }

    #[inline(always)]
    pub fn at(self, base: Address, field: Field) -> Address {
        self.0.address(base, field)
    }

    /// The structure that holds `member` as its `field`.
    #[inline(always)]
    pub fn container(self, member: Address, field: Field) -> Address {
        self.0.container(member, field)
    }

    #[inline(always)]
    pub fn get<T: Pod>(self, base: Address, field: Field) -> T {
        read(self.at(base, field))
    }

    #[inline(always)]
    pub fn process(self, task: Address, into: &mut Who) {
        into.pid = self.get(task, TaskPid);
        copy_text(self.at(self.get(task, TaskLeader), TaskComm), &mut into.name);
    }

    /// The current process, unless a kernel thread is running.
    #[inline(always)]
    pub fn calling_process(self, into: &mut Who) {
        if self.get::<Address>(current_task(), TaskMemory) != 0 {
            self.process(current_task(), into);
        }
    }

    /// The owner that the kernel's resource tracking holds. The current task is often only a worker.
    #[inline(always)]
    pub fn owner(self, resource: Address, into: &mut Who) {
        match self.get(resource, ResourceModule) {
            0 => self.process(self.get(resource, ResourceTask), into),
            name => copy_text(name, &mut into.name),
        }
    }

    /// For a call that an object's owner makes, while the layout does not yet show that owner.
    #[inline(always)]
    pub fn or_calling_process(self, owner: &mut Who) {
        if owner.name[0] == 0 {
            self.calling_process(owner);
        }
    }

    #[inline(always)]
    pub fn device(self, device: Address, into: &mut Qp) {
        copy_text(self.at(device, DeviceName), &mut into.device);
    }

    #[inline(always)]
    pub fn qp(self, qp: Address, into: &mut Qp) {
        self.device(self.get(qp, QpDevice), into);
        self.owner(self.at(qp, QpResource), &mut into.owner);
        into.user_handle = self.get(self.get(qp, QpUserObject), UserHandle);
        into.num = self.get(qp, QpNum);
        into.kind = self.get(qp, QpKind);
        // Port numbers grew from 8 to 32 bits; on these little-endian machines the first byte serves both.
        into.port = self.get::<u8>(qp, QpPort).into();
    }

    /// Reads a `struct rdma_ah_attr`.
    #[inline(always)]
    pub fn path(self, path: Address, into: &mut Path) {
        copy(self.at(path, PathRemoteGid), &mut into.remote_gid);
        copy(self.at(path, PathRemoteLid), &mut into.remote_lid);
        copy(self.at(path, PathKind), &mut into.kind);
        copy(self.at(path, PathFlags), &mut into.flags);
        copy(self.at(path, PathGidIndex), &mut into.gid_index);
    }

    /// Whether an address that no prototype vouches for really is a QP's.
    #[inline(always)]
    pub fn is_qp(self, qp: Address) -> bool {
        qp != 0 && self.get::<Address>(qp, QpSelf) == qp
    }
}

//! The hardware of a guest, and the QEMU that emulates it.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use adapter_model::Link;
use anyhow::Result;

use crate::{Apt, host, tools};

const QEMU: &str = "qemu-system-x86_64";
pub(crate) const MEMORY_MIB: u32 = 1024;
/// The wire, the channel to the shell, and the two shared folders.
pub(crate) const VIRTIO_DEVICES: &str = "-device virtio-net-pci,netdev=wire,romfile= -device virtio-serial-pci \
    -device virtserialport,chardev=shell,nr=1 -device virtio-9p-pci,fsdev=share,mount_tag=share \
    -device virtio-9p-pci,fsdev=programs,mount_tag=programs";
/// The first Debian suite whose QEMU has vfio-user, and the suite that it builds on.
const NEWER_QEMU_SUITES: [&str; 2] = ["trixie-backports", "trixie"];

#[derive(Clone, Copy)]
pub struct Machine {
    pub cpus: u32,
    /// Model adapters, which become `mlx5_0`, `mlx5_1` and so on. A guest with none uses soft-RoCE.
    pub adapters: &'static [Link],
}

impl Machine {
    pub const SOFT_ROCE: Self = Self { cpus: 1, adapters: &[] };
    pub const FOUR_CPUS: Self = Self { cpus: 4, adapters: &[] };
    pub const MLX5_ROCE: Self = Self { cpus: 1, adapters: &[Link::Roce] };
    pub const MLX5_INFINIBAND: Self = Self { cpus: 1, adapters: &[Link::InfiniBand] };

    /// The interface that has the guest's addresses: that of a first adapter for RoCE, or virtio's.
    pub(crate) fn interface(self) -> &'static str {
        if self.adapters.first() == Some(&Link::Roce) { "eth1" } else { "eth0" }
    }

    /// What its snapshot has done after booting. Loading the modules takes as long as the boot.
    pub(crate) fn preload(self) -> String {
        // The default profile differs in making 6,000 memory keys in advance, which takes seconds.
        const MLX5: &str = "modprobe mlx5_core prof_sel=1; modprobe -a mlx5_ib rdma_ucm ib_uverbs";
        const SOFT_ROCE: &str =
            "modprobe -a rdma_rxe rdma_ucm ib_uverbs loop; ip -V; rdma -V; mount -V";
        // Under emulation, a CPU can come out of the boot with a timer that never fires. Such a guest
        // hangs here, and not in every scenario that would restore it.
        const CHECK_TIMERS: &str =
            "for cpu in $(seq $(nproc)); do taskset -c $((cpu - 1)) sleep 0.01; done";
        let modules = if self.adapters.is_empty() { SOFT_ROCE } else { MLX5 };
        format!("{modules} && {CHECK_TIMERS}")
    }

    /// QEMU's options for all but the adapters. A snapshot restores only onto the same ones.
    pub(crate) fn options(self) -> String {
        let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let virtualises = cpu.split_whitespace().any(|flag| flag == "vmx" || flag == "svm");
        let kvm = virtualises && File::options().write(true).open("/dev/kvm").is_ok();
        // The features of later processors are slow to emulate.
        let processor =
            if kvm { "-accel kvm -cpu host" } else { "-accel tcg -cpu Nehalem,+rdrand" };
        let mut options = format!(
            "{processor} -m {MEMORY_MIB} -smp {} -nodefaults -display none -no-reboot -device vmgenid \
             {VIRTIO_DEVICES}",
            self.cpus
        );
        // The model reads and writes the guest's memory itself.
        if !self.adapters.is_empty() {
            options += &format!(
                " -object memory-backend-memfd,id=ram,size={MEMORY_MIB}M,share=on -machine memory-backend=ram"
            );
        }
        options
    }

    /// The installed QEMU, or for adapters a newer one, which is kept in the cache with its own libraries.
    pub(crate) fn qemu(self) -> Result<Command> {
        if self.adapters.is_empty() {
            return Ok(Command::new(QEMU));
        }
        let root = host::cached("qemu", &NEWER_QEMU_SUITES, unpack_newer_qemu)?;
        let mut qemu = tools::unpacked(&root, QEMU);
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(root.join(firmware));
        }
        qemu.env("QEMU_MODULE_DIR", root.join("usr/lib/x86_64-linux-gnu/qemu"));
        Ok(qemu)
    }
}

fn unpack_newer_qemu(root: &Path) -> Result<()> {
    Apt::new(&NEWER_QEMU_SUITES)?.unpack_with_dependencies(
        &["qemu-system-x86"],
        NEWER_QEMU_SUITES[0],
        root,
    )
}

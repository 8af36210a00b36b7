//! An aarch64 guest on Linux 6.12, always emulated. One scenario uses it, so it has no snapshot.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::image::{BUILD_KERNEL, INIT, Image, build_kernel};
use crate::machine::{MEMORY_MIB, VIRTIO_DEVICES};
use crate::qemu::{KERNEL_OPTIONS, Qemu};
use crate::{Apt, Kernel, Machine, host, tools};

const KERNEL: Kernel = Kernel { meta_package: "linux-image-6.12-arm64", ..Kernel::V6_12 };
const SUITE: &str = "trixie";
const BUILD_ROOT: &str = include_str!("../guest/build-aarch64-root.sh");
const PACKAGES: &[&str] = &[
    "base-files",
    "bash",
    "busybox-static",
    "coreutils",
    "dash",
    "grep",
    "iproute2",
    "kmod",
    "mount",
    "netbase",
    "nfs-common",
    "util-linux",
];

/// The folder of the programs that the guest finds on its `PATH`.
pub fn programs() -> PathBuf {
    host::guest_programs().join("aarch64")
}

pub(crate) fn start(folder: &Path, name: &str, other: &str) -> Result<Qemu> {
    ensure!(programs().exists(), "`cargo xtask scenario aarch64` builds this guest's agent");
    let emulator = host::cached("qemu-arm", &[SUITE], |root| {
        Apt::new(&[SUITE])?.unpack_with_dependencies(&["qemu-system-arm"], SUITE, root)
    })?;
    let mut qemu = tools::unpacked(&emulator, "qemu-system-aarch64");
    let machine = format!(
        "-accel tcg -machine virt -cpu cortex-a72 -m {MEMORY_MIB} -nodefaults -display none -no-reboot \
         {VIRTIO_DEVICES}"
    );
    qemu.args(machine.split_whitespace())
        .args(["-append", &KERNEL_OPTIONS.replace("ttyS0", "ttyAMA0")])
        .env("QEMU_MODULE_DIR", emulator.join("usr/lib/x86_64-linux-gnu/qemu"));
    Qemu::start_as(qemu, &image()?, folder, name, other, &programs())
}

fn image() -> Result<Image> {
    let root = host::cached("aarch64-root", &[&[BUILD_ROOT], PACKAGES].concat(), |out| {
        let apt = Apt::foreign(&[SUITE], "arm64")?;
        apt.unpack_with_dependencies(PACKAGES, SUITE, &out.join("tree"))?;
        host::run(Command::new("bash").args(["-c", BUILD_ROOT, "build-root"]).arg(out))
    })?;
    let kernel =
        host::cached("aarch64-kernel", &[BUILD_KERNEL, INIT, KERNEL.meta_package], |out| {
            build_kernel(&Apt::foreign(KERNEL.suites, "arm64")?, KERNEL, &root, out)
        })?;
    Ok(Image { machine: Machine::SOFT_ROCE, root, kernel, snapshot: None })
}

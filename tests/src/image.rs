//! Builds what a guest boots from: a root disk, a kernel with its modules, and a booted snapshot.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::qemu::{KERNEL_OPTIONS, Qemu};
use crate::{Apt, Kernel, Machine, host, vendor};

const BUILD_ROOT: &str = include_str!("../guest/build-root.sh");
pub(crate) const BUILD_KERNEL: &str = include_str!("../guest/build-kernel.sh");
pub(crate) const INIT: &str = include_str!("../guest/init.sh");

/// The cached folders that make up a guest.
#[derive(Clone)]
pub struct Image {
    pub(crate) machine: Machine,
    pub(crate) root: PathBuf,
    pub(crate) kernel: PathBuf,
    pub(crate) snapshot: Option<PathBuf>,
}

/// Builds whatever the cache lacks to boot `kernel` on `machine`.
pub fn prepare(kernel: Kernel, machine: Machine) -> Result<Image> {
    let root = host::cached("guest-root", &[BUILD_ROOT], build_root)?;
    let mut recipe = vec![BUILD_KERNEL, INIT, kernel.meta_package];
    recipe.extend((kernel == Kernel::VENDOR).then_some(vendor::BUILD));
    let files = host::cached(&format!("kernel-{kernel}"), &recipe, |out| {
        build_kernel(&Apt::new(kernel.suites)?, kernel, &root, out)
    })?;
    let cold = Image { machine, root, kernel: files, snapshot: None };
    let emulator = host::read(machine.qemu()?.arg("--version"))?;

    // Restoring a booted guest takes a tenth of the time of booting one.
    let recipe = [
        &*cold.root.to_string_lossy(),
        &cold.kernel.to_string_lossy(),
        &emulator,
        KERNEL_OPTIONS,
        &(machine.options() + &machine.preload()),
    ];
    let snapshot = host::cached(&format!("snapshot-{kernel}"), &recipe, |out| {
        build_snapshot(&cold, out).or_else(|error| {
            eprintln!("Booting once more, after: {error:#}");
            build_snapshot(&cold, out)
        })
    })?;
    Ok(Image { snapshot: Some(snapshot.join("state")), ..cold })
}

fn build_snapshot(cold: &Image, out: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    Qemu::start(cold, scratch.path(), "cold", "nobody", scratch.path())?
        .save(&cold.machine.preload(), &out.join("state"))
}

fn build_root(out: &Path) -> Result<()> {
    host::run(
        host::as_root("bash")
            .args(["-c", BUILD_ROOT, "build-root"])
            .arg(out)
            .arg(Apt::source("trixie")),
    )
}

pub(crate) fn build_kernel(apt: &Apt, kernel: Kernel, root: &Path, out: &Path) -> Result<()> {
    let downloads = tempfile::tempdir()?;
    let mut wanted = apt.depends(kernel.meta_package)?;
    wanted.retain(|name| name.starts_with("linux-image-"));
    // Newer kernels split the image package in two.
    for image in wanted.clone() {
        let parts = apt.depends(&image)?.into_iter();
        wanted.extend(parts.filter(|name| {
            ["linux-base-", "linux-binary-", "linux-modules-"]
                .iter()
                .any(|part| name.starts_with(part))
        }));
    }
    let mut packages = Vec::new();
    for name in wanted {
        eprintln!("  downloading {name}");
        let folder = downloads.path().join(&name);
        fs::create_dir(&folder)?;
        packages.push(apt.download(&name, &folder)?);
    }
    if kernel == Kernel::VENDOR {
        packages.push(vendor::build_modules(apt, downloads.path())?);
    }
    fs::write(out.join("init.sh"), INIT)?;
    let mut bash = Command::new("bash");
    host::run(
        bash.args(["-c", BUILD_KERNEL, "build-kernel"])
            .arg(out)
            .arg(root.join("busybox"))
            .args(packages),
    )
}

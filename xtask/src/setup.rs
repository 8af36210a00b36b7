//! Installs what a task needs on Debian or Ubuntu. It never removes a package.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use lab::{Apt, Kernel, Machine, host};

use crate::{cargo, dist, step};

/// What building the two binaries needs.
pub const BUILD: &[&str] =
    &["gcc", "pkg-config", "libclang-dev", "libibverbs-dev", "librdmacm-dev"];

const LAB: &[&str] = &[
    "mmdebstrap",
    "debian-archive-keyring",
    "e2fsprogs",
    "kmod",
    "cpio",
    "xz-utils",
    "python3-pip",
    "buildah",
];

/// Installs those of `wanted` that are missing.
pub fn packages(wanted: &[&str]) -> Result<()> {
    let missing: Vec<&str> =
        wanted.iter().copied().filter(|package| !is_installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    step(&format!("Installing {}", missing.join(", ")));
    let advice =
        || format!("set-up needs apt, and root or sudo, to install {}", missing.join(", "));
    // One broken third-party source must not stop the rest; a missing package fails the install.
    host::as_root("apt-get").args(["-qq", "update"]).status().with_context(advice)?;
    host::run(install().args(&missing)).with_context(advice)
}

fn is_installed(package: &str) -> bool {
    let status = Command::new("dpkg-query").args(["-W", "-f", "${Status}", package]).output();
    status.is_ok_and(|status| status.stdout.ends_with(b" installed"))
}

fn install() -> Command {
    let mut apt = host::as_root("env");
    apt.args([
        "DEBIAN_FRONTEND=noninteractive",
        "apt-get",
        "install",
        "-y",
        "--no-remove",
        "--no-install-recommends",
    ]);
    apt
}

fn qemu() -> Result<()> {
    if Command::new("qemu-system-x86_64").arg("--version").stdout(Stdio::null()).status().is_ok() {
        return Ok(());
    }
    // Bookworm's own QEMU conflicts with backported QEMU tools, and is slower.
    if fs::read_to_string("/etc/os-release")
        .is_ok_and(|release| release.contains("VERSION_CODENAME=bookworm"))
    {
        step("Installing qemu-system-x86 from bookworm-backports");
        let apt = Apt::new(&["bookworm", "bookworm-security", "bookworm-backports"])?;
        return host::run(apt.configure(install()).args([
            "-t",
            "bookworm-backports",
            "qemu-system-x86",
        ]));
    }
    packages(&["qemu-system-x86"])
}

/// Makes the lab ready to boot `kernel`.
pub fn images(kernel: Kernel) -> Result<()> {
    packages(&[BUILD, LAB].concat())?;
    qemu()?;
    lab::prepare(kernel, Machine::SOFT_ROCE).map(drop)
}

/// The same, with this checkout's binaries in its guests. They are built as they are shipped, which
/// is also several times faster under emulation.
pub fn lab(kernel: Kernel) -> Result<()> {
    images(kernel)?;
    dist::compile()?;
    host::run(&mut cargo("build --locked --release --package fleet-simulation"))?;
    guest_programs(&host::target().join("release"))
}

/// Fills the guests' `/opt/lab`: the binaries in `built`, and the programs in `tests/guest`.
fn guest_programs(built: &Path) -> Result<()> {
    let folder = host::guest_programs();
    fs::create_dir_all(&folder)?;
    for binary in ["rdmatrace", "rdmatrace-verbs"] {
        // A new file, so that a guest that runs the old one is not disturbed.
        let _ = fs::remove_file(folder.join(binary));
        fs::copy(built.join(binary), folder.join(binary))?;
    }
    for source in fs::read_dir("tests/guest")? {
        let source = source?.path();
        if let (Some(name), true) =
            (source.file_stem(), source.extension().is_some_and(|kind| kind == "c"))
        {
            let mut cc = Command::new("gcc");
            cc.args(["-O1", "-Wall", "-Wextra", "-Werror", "-o"])
                .arg(folder.join(name))
                .arg(&source);
            host::run(cc.args(["-Wl,--as-needed", "-libverbs", "-lrdmacm"]))?;
        }
    }
    Ok(())
}

//! Builds the agent for the lab's aarch64 guest.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::Result;
use lab::host;

use crate::{cargo, ebpf, setup, step};

/// They cost a second build of the agent, so they run only when asked for.
pub const SCENARIOS: &str = "aarch64::";
const TARGET: &str = "aarch64-unknown-linux-gnu";

/// Makes the guest ready to boot, with this checkout's `rdmatrace`.
pub fn prepare() -> Result<()> {
    setup::packages(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    step("Building rdmatrace for aarch64");
    // Unoptimised, since the build takes longer than the scenario.
    let mut build = cargo(&format!(
        "build --locked --package rdmatrace --no-default-features --bin rdmatrace --target {TARGET}"
    ));
    // Its own folder, since `RUSTC_BOOTSTRAP` would make the other builds start again.
    let output = host::target().join("aarch64");
    build
        .env("CARGO_TARGET_DIR", &output)
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
        .env("RUSTFLAGS", "-C target-feature=+crt-static -C strip=symbols");
    let mut rustup = Command::new("rustup");
    if host::run(rustup.args(["target", "add", TARGET]).stderr(Stdio::null())).is_err() {
        let sources = ebpf::core_sources()?;
        build.arg("-Zbuild-std=std").env("RUSTC_BOOTSTRAP", "1");
        build.envs(sources.iter().map(|folder| ("__CARGO_TESTS_ONLY_SRC_ROOT", folder)));
    }
    host::run(&mut build)?;
    let folder = lab::aarch64::programs();
    fs::create_dir_all(&folder)?;
    fs::copy(output.join(TARGET).join("debug/rdmatrace"), folder.join("rdmatrace"))?;
    Ok(())
}

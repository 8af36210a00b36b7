//! Builds and checks the committed eBPF objects.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use lab::host;

use crate::{cargo, setup, step};

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const STAMP: &str = "ebpf/objects/sources.sha256";
const LINKER_VERSION: &str = "0.13.0";
/// The linker must read the bitcode of rustc's own LLVM.
const LLVM: &str = "22";

pub fn build() -> Result<()> {
    let path = env::join_paths(
        [linker()?].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())),
    )?;
    let core = core_sources()?;
    for architecture in ARCHITECTURES {
        step(&format!("Building the eBPF programs for {architecture}"));
        let output = host::target().join("ebpf").join(architecture);
        let mut build = cargo("build --release --target bpfel-unknown-none -Z build-std=core");
        build
            .current_dir("ebpf")
            .env("PATH", &path)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_TARGET_DIR", &output);
        build.env("RUSTFLAGS", format!("--cfg bpf_target_arch=\"{architecture}\""));
        build.envs(core.iter().map(|folder| ("__CARGO_TESTS_ONLY_SRC_ROOT", folder)));
        host::run(&mut build)?;
        let object = fs::read(output.join("bpfel-unknown-none/release/rdmatrace-ebpf"))?;
        fs::write(format!("ebpf/objects/{architecture}.o"), object)?;
    }
    Ok(fs::write(STAMP, sources_digest()? + "\n")?)
}

/// Lints the programs as code for this machine, which needs none of the eBPF toolchain.
pub fn check() -> Result<()> {
    let current = fs::read_to_string(STAMP)?.trim() == sources_digest()?;
    ensure!(
        current,
        "ebpf/ has changed since its objects were built: run `cargo xtask ebpf` and commit them"
    );
    host::run(cargo("fmt --check").current_dir("ebpf"))?;
    let mut clippy = cargo("clippy --locked -- -D warnings");
    host::run(clippy.current_dir("ebpf").env("CARGO_TARGET_DIR", host::target().join("ebpf/lint")))
}

fn sources_digest() -> Result<String> {
    let mut files = vec![
        PathBuf::from("ebpf/Cargo.toml"),
        "ebpf/Cargo.lock".into(),
        "ebpf/records/Cargo.toml".into(),
    ];
    for folder in ["ebpf/src", "ebpf/records/src"] {
        files.extend(
            fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?,
        );
    }
    files.sort();
    let mut all = Vec::new();
    for file in files {
        all.extend(file.as_os_str().as_encoded_bytes());
        all.extend(fs::read(&file).with_context(|| format!("reading {}", file.display()))?);
    }
    Ok(host::digest(&all))
}

/// The folder that holds bpf-linker.
fn linker() -> Result<PathBuf> {
    setup::packages(&[&format!("llvm-{LLVM}-dev")])?;
    let root = host::cached("bpf-linker", &[LINKER_VERSION, LLVM], |root| {
        let features = format!("--no-default-features --features llvm-{LLVM}");
        let mut install = cargo(&format!(
            "install bpf-linker --version {LINKER_VERSION} --locked {features} --root"
        ));
        host::run(
            install
                .arg(root)
                .env("PATH", format!("/usr/lib/llvm-{LLVM}/bin:{}", env::var("PATH")?)),
        )
    })?;
    Ok(root.join("bin"))
}

/// Where the sources of `core` are, if they cannot be had in the toolchain itself.
pub fn core_sources() -> Result<Option<PathBuf>> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let sysroot = host::read(Command::new("rustc").args(["--print", "sysroot"]))?;
    let mut rustup = Command::new("rustup");
    rustup.args(["component", "add", "rust-src"]).stderr(Stdio::null());
    if Path::new(sysroot.trim()).join(LIBRARY).exists() || host::run(&mut rustup).is_ok() {
        return Ok(None);
    }
    let version = host::read(Command::new("rustc").arg("--version"))?;
    let package = format!("rust-src={}", version.split(' ').nth(1).unwrap_or_default());
    let folder = host::cached("rust-src", &[&package], |folder| {
        let mut micromamba = Command::new("micromamba");
        micromamba
            .args(["create", "-y", "-c", "conda-forge", "--no-deps", &package, "-p"])
            .arg(folder.join("env"));
        host::run(&mut micromamba).context("neither rustup nor micromamba could install rust-src")
    })?;
    Ok(Some(folder.join("env").join(LIBRARY)))
}

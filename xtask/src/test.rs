//! The checks that a change must pass.

use anyhow::{Result, ensure};
use lab::{Kernel, host};

use crate::{aarch64, cargo, dist, ebpf, setup, step};

/// What runs on the other kernels, unless all scenarios are asked for.
const SAMPLES: [(Kernel, &[&str]); 3] = [
    (Kernel::V5_10, &["nfs_client::server_killed_under_writes", "connect::mount_to_a_closed_port"]),
    (
        Kernel::V6_1,
        &["nfs_client::server_killed_under_writes", "nfs_client::ipv6_server_killed_under"],
    ),
    (Kernel::V7_3, &["nfs_client::server_killed_under_writes"]),
];

/// What `--all-kernels` runs again on vendor-built modules.
const ON_VENDOR_MODULES: &[&str] = &[
    "connect::",
    "kernel_consumers::deep",
    "kernel_consumers::nvme",
    "nfs_client::agent_started_after_the_mount",
    "nfs_client::server_killed_under_writes",
    "programs::deep_",
    "programs::default_mode",
    "programs::refused_calls",
    "vendor_built::",
];

/// Left to `--all-kernels`, to keep the default run short.
const COSTLY: &[&str] = &[
    aarch64::SCENARIOS,
    "adapter::mpi::",
    "adapter::slow::",
    "doctor::users_of_both",
    "drivers::doctor_foresees",
    "fleet::alerts::a_dead_guest",
    "fleet::containers::the_image",
    "fleet::packages::the_rpm_installs",
    "fleet::service::each_capability",
    "fleet::slurm::",
    "nfs_client::ipv6_frozen",
    "nfs_client::ipv6_server_killed_with_nothing",
    "nfs_client::ipv6_stall",
    "probe::confirm_turns",
    "programs::peer_reboots",
    "recorder::two_hosts_merge",
    "slow::too_few_nfsd_threads",
    "stories::two_hosts_recordings",
    "storms::a_thousand_qps",
    "storms::an_error_survives",
    "survey::an_adapter_that_moves",
    "without_btf::mlx5",
];

/// The costliest of the model adapter's scenarios, and those of programs that no kernel matters to.
const ON_ONE_KERNEL: &[&str] = &[
    aarch64::SCENARIOS,
    "adapter::mpi::",
    "adapter::slow::",
    "fleet::alerts::",
    "fleet::containers::",
    "fleet::packages::the_rpm",
    "fleet::slurm::",
    "fleet::sql::",
    "survey::an_adapter_that_moves",
    "without_btf::mlx5",
];

pub fn everything(all_kernels: bool, in_the_lab: bool) -> Result<()> {
    setup::packages(&[setup::BUILD, &["chromium"]].concat())?;
    step("Format");
    host::run(&mut cargo("fmt --all --check"))?;
    step("eBPF: format, lints, and whether the committed objects are current");
    ebpf::check()?;
    step("Types and lints");
    host::run(&mut cargo("clippy --locked --workspace --all-targets -- -D warnings"))?;
    dist::check_licences()?;
    step("Tests without a guest");
    host::run(&mut cargo("test --locked --package rdmatrace"))?;
    if !in_the_lab {
        return Ok(());
    }
    dist::build()?;
    setup::lab(Kernel::V6_12)?;
    if all_kernels {
        aarch64::prepare()?;
    }
    let first = (Kernel::V6_12, all_but(if all_kernels { &[] } else { COSTLY }));
    let others = SAMPLES.map(|(kernel, sample)| {
        (kernel, if all_kernels { all_but(ON_ONE_KERNEL) } else { sample.to_vec() })
    });
    let mut failed = Vec::new();
    let vendor = all_kernels.then(|| (Kernel::VENDOR, ON_VENDOR_MODULES.to_vec()));
    for (kernel, filters) in [first].into_iter().chain(others).chain(vendor) {
        if let Err(error) = run(kernel, &filters) {
            eprintln!("{error:#}");
            failed.push(kernel.series);
        }
    }
    ensure!(failed.is_empty(), "the scenarios failed on Linux {}", failed.join(" and "));
    Ok(())
}

fn all_but(names: &[&'static str]) -> Vec<&'static str> {
    names.iter().chain(&["vendor_built::"]).flat_map(|name| ["--skip", name]).collect()
}

pub fn scenarios(kernel: Kernel, names: &[String]) -> Result<()> {
    setup::lab(kernel)?;
    let mut filters: Vec<&str> = names.iter().map(String::as_str).collect();
    if filters.iter().any(|name| name.starts_with("aarch64")) {
        aarch64::prepare()?;
    } else {
        filters.extend(["--skip", aarch64::SCENARIOS]);
    }
    run(kernel, &filters)
}

fn run(kernel: Kernel, filters: &[&str]) -> Result<()> {
    step(&format!("Scenarios on Linux {kernel}"));
    setup::images(kernel)?;
    // With xtask selected too, the libraries built for it are used again.
    let mut tests = cargo("test --locked --package lab --package xtask --test scenarios --");
    // One more than there are labs, for the tests that need none and mostly wait.
    tests.env("RUST_TEST_THREADS", (lab::turns() + 1).to_string());
    host::run(tests.args(filters).env(Kernel::VARIABLE, kernel.series))
}

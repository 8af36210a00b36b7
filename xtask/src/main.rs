//! Everything a contributor runs. Each task first installs what it lacks, and says so.

mod aarch64;
mod bench;
mod demo;
mod dist;
mod ebpf;
mod setup;
mod test;

use clap::Parser;
use lab::Kernel;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Kill an NFS/RDMA server in the lab, and show rdmatrace naming the cause and the recovery
    Demo,
    /// Run every check: format, lints, unit tests and the lab's scenarios
    Test {
        /// Run every scenario on every kernel
        #[arg(long)]
        all_kernels: bool,
        /// Stop before the lab
        #[arg(long, conflicts_with = "all_kernels")]
        no_lab: bool,
    },
    /// Run the scenarios whose names hold one of the given words
    Scenario {
        names: Vec<String>,

        #[arg(long, default_value = "6.12")]
        kernel: Kernel,
    },
    /// Boot the lab and open a shell in its client
    Lab {
        #[arg(long, default_value = "6.12")]
        kernel: Kernel,
    },
    /// Rebuild the committed eBPF objects
    Ebpf,
    /// Build the .deb, the .rpm and the tarball
    Dist,
    /// Measure rdmatrace beside its peers
    Bench(bench::Args),
}

fn main() -> anyhow::Result<()> {
    std::env::set_current_dir(lab::host::workspace())?;
    match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test { all_kernels, no_lab } => test::everything(all_kernels, !no_lab),
        Task::Scenario { names, kernel } => test::scenarios(kernel, &names),
        Task::Lab { kernel } => demo::shell(kernel),
        Task::Ebpf => ebpf::build(),
        Task::Dist => dist::build(),
        Task::Bench(args) => bench::run(args),
    }
}

/// Cargo, without the variables that `cargo run` set for this program: they would make it rebuild.
fn cargo(arguments: &str) -> std::process::Command {
    let mut cargo = std::process::Command::new("cargo");
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            cargo.env_remove(name);
        }
    }
    cargo.args(arguments.split_whitespace());
    cargo
}

fn step(what: &str) {
    eprintln!("\n==> {what}");
}

//! The flags that choose hooks.

use std::path::PathBuf;
use std::time::Duration;

use crate::command::duration;
use crate::source::hooks::{DeepTarget, HookOptions};

#[derive(clap::Args)]
pub struct HookFlags {
    /// Also hook every poll, for the exact status of every error completion: `kernel`, `pid:N` or `comm:NAME`
    #[arg(long, value_name = "WHOSE", value_parser = deep_target)]
    pub deep: Vec<DeepTarget>,
    /// End --deep after this long
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    pub deep_for: Duration,
    /// A folder with the type information (BTF) of modules that were built without it, as files named ib_core, rdma_cm and rpcrdma
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub btf_dir: Option<PathBuf>,
    /// The size of the ring through which the hooks report, in KiB
    #[arg(long, value_name = "KIB", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(4..=262_144))]
    pub ring_size: u32,
}

impl HookFlags {
    pub(crate) fn options(&self) -> HookOptions {
        HookOptions {
            deep: self.deep.clone(),
            deep_for: self.deep_for,
            btf_dir: self.btf_dir.clone(),
            ring_size: self.ring_size,
        }
    }
}

fn deep_target(text: &str) -> Result<DeepTarget, String> {
    // The kernel keeps this much of a command's name.
    const COMM_LENGTH: usize = 15;
    match text.split_once(':') {
        None if text == "kernel" => Ok(DeepTarget::Kernel),
        Some(("pid", pid)) => match pid.parse() {
            Ok(pid) if std::path::Path::new(&format!("/proc/{pid}")).exists() => {
                Ok(DeepTarget::Pid(pid))
            }
            _ => Err(format!("no process has the id {pid}")),
        },
        Some(("comm", name)) if !name.is_empty() => {
            Ok(DeepTarget::Comm(name[..name.floor_char_boundary(COMM_LENGTH)].to_owned()))
        }
        _ => Err("expected `kernel`, `pid:N` or `comm:NAME`".to_owned()),
    }
}

fn folder(text: &str) -> Result<PathBuf, String> {
    std::fs::read_dir(text).map(|_| text.into()).map_err(|error| error.to_string())
}

//! Which hooks to attach, and how.

use std::path::PathBuf;
use std::time::Duration;

use crate::model::Owner;

pub struct HookOptions {
    /// Whose polls of completion queues to hook.
    pub deep: Vec<DeepTarget>,
    pub deep_for: Duration,
    /// A folder with the BTF of modules that have none in the kernel.
    pub btf_dir: Option<PathBuf>,
    /// In KiB.
    pub ring_size: u32,
}

#[derive(Clone, PartialEq)]
pub enum DeepTarget {
    Kernel,
    Pid(u32),
    Comm(String),
}

impl DeepTarget {
    pub fn covers(&self, owner: &Owner) -> bool {
        match self {
            Self::Kernel => false,
            Self::Pid(pid) => owner.pid == Some(*pid),
            Self::Comm(name) => owner.pid.is_some() && owner.comm.as_deref() == Some(name),
        }
    }
}

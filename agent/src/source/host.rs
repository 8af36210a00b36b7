//! This host's name, kernel and boot.

use std::time::Duration;

use super::process;
use crate::model::{AgentStart, millis};

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// The contents of `agent.start`.
pub fn start(stall_after: Duration) -> AgentStart {
    AgentStart {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        kernel: kernel_release(),
        boot_id: process::read("/proc/sys/kernel/random/boot_id").map(|id| id.trim().to_owned()),
        stall_after_ms: millis(stall_after),
    }
}

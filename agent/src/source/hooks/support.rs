//! What eBPF needs of this process and this kernel, and how to get it.

use std::io;
use std::path::Path;

use rustix::thread::{CapabilitySet, capabilities};

use super::programs::os_error;
use crate::source::process;

pub const WITHOUT_EBPF: &str = "Netlink, sysfs and NFS statistics still show ports, QPs and stalls";

/// Why eBPF cannot be used, as far as that is known without trying it.
pub fn missing() -> Option<String> {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    // The two lesser capabilities attach most hooks, except on Debian and Ubuntu.
    if !held.contains(CapabilitySet::SYS_ADMIN)
        && !held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
    {
        return Some("eBPF needs privilege: run as root, or grant CAP_SYS_ADMIN".to_owned());
    }
    let lockdown = process::read("/sys/kernel/security/lockdown").unwrap_or_default();
    lockdown.contains("[confidentiality]").then(|| {
        "kernel lockdown forbids eBPF to read kernel memory: boot with lockdown=integrity"
            .to_owned()
    })
}

/// Why the maps could not be created.
pub fn explain(error: &anyhow::Error) -> String {
    let advice = match os_error(error) {
        Some(io::ErrorKind::PermissionDenied) => {
            "eBPF is forbidden here: run as root on the host, outside any seccomp filter or user namespace; \
             before Linux 5.11, also raise `ulimit -l`"
        }
        Some(io::ErrorKind::Unsupported) => "this kernel has no eBPF: it needs CONFIG_BPF_SYSCALL",
        Some(io::ErrorKind::InvalidInput) => {
            "this kernel has no eBPF ring buffer: it needs Linux 5.8, or a backport"
        }
        _ => "eBPF cannot be used",
    };
    format!("{advice} ({error:#})")
}

pub fn missing_for_kprobes() -> Option<&'static str> {
    let has_them = Path::new("/sys/bus/event_source/devices/kprobe").exists();
    (!has_them).then_some("this kernel has no kprobes: it needs CONFIG_KPROBE_EVENTS")
}

/// The folder of tracefs's events.
pub fn events() -> Result<&'static Path, &'static str> {
    let mut usual = ["/sys/kernel/tracing/events", "/sys/kernel/debug/tracing/events"]
        .into_iter()
        .map(Path::new);
    usual
        .find(|path| path.exists())
        .ok_or("tracefs cannot be read: as root, mount -t tracefs tracefs /sys/kernel/tracing")
}

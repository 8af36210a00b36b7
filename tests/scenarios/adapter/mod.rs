//! The real mlx5 driver, on the model of an adapter in `tests/adapter-model`.

mod firmware;
mod mpi;
mod nfs;
mod ports;
mod programs;
mod slow;

use lab::{Guest, Lab, Machine};
use serde_json::Value;

/// mlx5 gives each address two GIDs. This one is for RoCE v2 and the guest's IPv4 address.
pub const GID_INDEX: u32 = 3;

/// A client with a mount over RoCE, and its server.
fn mounted() -> (Guest, Guest) {
    let (client, server) = Lab::of(Machine::MLX5_ROCE).both();
    server.start_nfs();
    client.mount_nfs();
    (client, server)
}

fn cites(finding: &Value, text: &str) -> bool {
    finding["evidence"].to_string().contains(text)
}

/// Fails if the driver has complained of what the model did.
fn check_no_kernel_warning(guest: &Guest) {
    let log = guest.sh("dmesg");
    assert!(!log.contains("Call Trace"), "{log}");
}

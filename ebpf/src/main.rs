//! rdmatrace's kernel programs, a file per subsystem. They copy what they see into a ring; the agent interprets it.
//!
//! The comment above each program is the prototype that it relies on.
#![cfg_attr(
    target_arch = "bpf",
    no_std,
    no_main,
    feature(core_intrinsics),
    allow(internal_features)
)]

mod agent;
mod calls;
mod cm;
mod completion;
mod kernel;
mod learning;
mod maps;
mod mlx5;
mod nfs;
mod ring;
mod traced;
mod verbs;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses an endless loop, so a program that could panic does not load.
    loop {}
}

/// Lets clippy check the programs as code for the host.
#[cfg(not(target_arch = "bpf"))]
fn main() {}

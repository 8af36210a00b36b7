//! Each scenario causes a real fault in the lab, or does healthy work, and asserts on what the built
//! binary says. Run them with `cargo xtask scenario [NAME] [--kernel 6.1]`.

mod aarch64;
mod adapter;
mod connect;
mod degraded;
mod doctor;
mod drivers;
mod fleet;
mod kernel_consumers;
mod nfs_client;
mod nfs_server;
mod ports;
mod postmortem;
mod probe;
mod programs;
mod rails;
mod recorder;
mod slow;
mod stories;
mod storms;
mod survey;
mod top;
mod vendor_built;
mod without_btf;

//! The rules, on made-up hosts: what only adapters, big jobs and many rails do, and that all commands agree.

mod adapters;
mod devices;
mod history;
mod hooks;
mod host;
mod hung;
mod nvme_target;
mod recordings;
mod slow;

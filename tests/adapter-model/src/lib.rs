//! A model of a ConnectX-5 function, served to QEMU over vfio-user. The unmodified mlx5_core, mlx5_ib
//! and libmlx5 run on it, as InfiniBand or as RoCE v2 over IPv4.
//!
//! Layouts and codes are those of the Linux driver (`include/linux/mlx5`), and fields keep its
//! names. What the driver's source does not say is the model's choice: which counters move, the
//! vendor syndromes and all timing. Messages are copied whole, so there are no packets to lose.
//!
//! A [`Fabric`] joins any number of adapters. Each [`Adapter`] has the methods that cause faults.

mod adapter;
mod counters;
mod fabric;
mod field;
mod firmware;
mod function;
mod keys;
mod memory;
mod pci;
mod port;
mod queues;
mod transport;
mod vfio_user;

pub use adapter::Adapter;
pub use counters::{LinkCounter, QCounter};
pub use fabric::Fabric;
pub use firmware::{HealthSyndrome, Latency, Opcode, Recovery, Refusal};
pub use port::{CableError, Link};
pub use queues::{CompletionError, QpEvent};

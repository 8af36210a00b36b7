//! Tells an on-call engineer why RDMA is failing.
//!
//! Data flows one way: a [`source`] gives observations, [`diagnose`] turns them into findings, and a
//! [`sink`] writes them. A [`command`] only wires the three together. The library exists for the
//! binaries and their tests; the stable interface is the command line and its JSON.
#![doc(hidden)]

pub mod command;
mod compat;
pub mod diagnose;
mod knowledge;
pub mod model;
pub mod sink;
pub mod source;

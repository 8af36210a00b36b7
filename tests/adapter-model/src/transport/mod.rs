//! The data path. A requester turns a WQE into a message, the fabric carries it to a responder, and
//! the reply finishes the WQE or makes it wait.

mod ethernet;
mod requester;
mod responder;

use std::time::Duration;

use crate::keys::Segment;
use crate::port::{Address, Gid};
use crate::queues::CompletionError;

pub struct Message {
    pub to: Address,
    pub to_qp: u32,
    pub from_lid: u16,
    pub from_qp: u32,
    pub operation: Operation,
    pub data: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Send,
    SendWithImmediate(u32),
    SendWithInvalidate { key: u32 },
    Write { target: Segment, immediate: Option<u32> },
    Read { source: Segment },
    Datagram { from_gid: Gid },
}

pub enum Reply {
    /// With the data, for a read.
    Ack(Vec<u8>),
    ReceiverNotReady {
        retry_after: Duration,
    },
    Nak(CompletionError),
}

/// The one's complement sum on which IP's checksums rest.
fn internet_sum(data: &[u8]) -> u16 {
    let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
    (data.chunks(2).map(word).sum::<u64>() % 0xffff) as u16
}

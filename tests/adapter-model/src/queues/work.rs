//! Work queues, in which the driver posts sends and receives as work queue entries (WQEs).

use super::ring::{Pages, Ring};
use crate::field::{Field, Part, bits, bytes};
use crate::keys::Segment;
use crate::memory::Memory;

/// A send WQE takes one or more blocks of this size.
pub const BLOCK_SIZE: usize = 64;

/// A ring, and the doorbell record in which the driver counts what it has posted.
pub struct WorkQueue {
    ring: Ring,
    record: u64,
    pub consumed: u32,
}

impl WorkQueue {
    /// A doorbell record has the count of receives, and then that of send blocks.
    pub fn for_receives(ring: Ring, record: u64) -> Self {
        Self { ring, record, consumed: 0 }
    }

    pub fn for_sends(ring: Ring, record: u64) -> Self {
        Self { ring, record: record + 4, consumed: 0 }
    }

    /// The ring and the doorbell record that CREATE_SQ, CREATE_RQ or CREATE_RMP describes.
    fn describe(input: &[u8]) -> (Ring, u64) {
        const WQ: Part = Part(0x50);
        const PAGE_OFFSET: Field = bits(0x2b, 5);
        const DBR_ADDR: Field = bits(0x80, 64);
        const LOG_WQ_STRIDE: Field = bits(0x10c, 4);
        const LOG_WQ_PG_SZ: Field = bits(0x113, 5);
        const LOG_WQ_SZ: Field = bits(0x11b, 5);
        const PAGES: Part = Part(0xc0);
        let wq = WQ.of(input);
        let pages = Pages::new(PAGES.of(wq), LOG_WQ_PG_SZ.get(wq), PAGE_OFFSET.get(wq));
        let (entries, entry_size) = (1 << LOG_WQ_SZ.get(wq), 1 << LOG_WQ_STRIDE.get(wq));
        (Ring { pages, entries, entry_size }, DBR_ADDR.get(wq))
    }

    fn has_work(&self, memory: &Memory) -> bool {
        self.ring.entries > 0
            && bytes(2, 2).u32(&memory.read(self.record, 4)) != self.consumed & 0xffff
    }

    /// The oldest send that is not finished.
    pub fn next_send(&self, memory: &Memory) -> Option<SendWqe> {
        const SIZE_IN_OCTOWORDS: Field = bits(7 * 8 + 2, 6);
        if !self.has_work(memory) {
            return None;
        }
        let block = |n: usize| self.ring.read(memory, self.consumed.wrapping_add(n as u32));
        let size = SIZE_IN_OCTOWORDS.usize(&block(0)).max(1) * 16;
        let mut bytes = (0..size.div_ceil(BLOCK_SIZE)).map(block).collect::<Vec<_>>().concat();
        bytes.truncate(size);
        Some(SendWqe { index: self.consumed, bytes })
    }

    pub fn finish_send(&mut self, wqe: &SendWqe) {
        self.consumed = wqe.index.wrapping_add(wqe.bytes.len().div_ceil(BLOCK_SIZE) as u32);
    }

    pub fn take_receive(&mut self, memory: &Memory) -> Option<ReceiveWqe> {
        if !self.has_work(memory) {
            return None;
        }
        let index = self.consumed;
        self.consumed = index.wrapping_add(1);
        Some(ReceiveWqe { index, segments: Segment::list(&self.ring.read(memory, index)) })
    }
}

pub struct SendWqe {
    pub index: u32,
    pub bytes: Vec<u8>,
}

impl SendWqe {
    pub const NOP: u8 = 0x00;
    pub const SEND_WITH_INVALIDATE: u8 = 0x01;
    pub const WRITE: u8 = 0x08;
    pub const WRITE_WITH_IMMEDIATE: u8 = 0x09;
    pub const SEND: u8 = 0x0a;
    pub const SEND_WITH_IMMEDIATE: u8 = 0x0b;
    pub const READ: u8 = 0x10;
    pub const UMR: u8 = 0x25;

    pub fn opcode(&self) -> u8 {
        bytes(3, 1).get(&self.bytes) as u8
    }

    pub fn wants_completion(&self) -> bool {
        bits(11 * 8 + 4, 1).is_set(&self.bytes)
    }

    /// Immediate data, or the key to invalidate.
    pub fn immediate(&self) -> u32 {
        bytes(12, 4).u32(&self.bytes)
    }

    /// What follows the control segment.
    pub fn body(&self) -> &[u8] {
        Part(16).of(&self.bytes)
    }
}

pub struct ReceiveWqe {
    pub index: u32,
    pub segments: Vec<Segment>,
}

/// A shared receive queue, which the firmware calls an RMP. Its entries are a linked list.
pub struct SharedQueue {
    queue: WorkQueue,
    head: u32,
}

impl SharedQueue {
    /// From the input of CREATE_RMP.
    pub fn new(input: &[u8]) -> Self {
        let (ring, record) = WorkQueue::describe(input);
        Self { queue: WorkQueue::for_receives(ring, record), head: 0 }
    }

    pub fn take_receive(&mut self, memory: &Memory) -> Option<ReceiveWqe> {
        const NEXT_WQE_INDEX: Field = bytes(2, 2);
        const SEGMENTS: Part = Part(16);
        if !self.queue.has_work(memory) {
            return None;
        }
        self.queue.consumed = self.queue.consumed.wrapping_add(1);
        let entry = self.queue.ring.read(memory, self.head);
        let index = std::mem::replace(&mut self.head, NEXT_WQE_INDEX.u32(&entry));
        Some(ReceiveWqe { index, segments: Segment::list(SEGMENTS.of(&entry)) })
    }
}

/// A queue of the network interface.
pub struct EthernetQueue {
    pub queue: WorkQueue,
    pub cq: u32,
    pub is_ready: bool,
}

impl EthernetQueue {
    const CQN: Field = bits(0x148, 24);
    const STATE: Field = bits(0x108, 4);

    /// From the input of CREATE_SQ.
    pub fn for_sends(input: &[u8]) -> Self {
        let (ring, record) = WorkQueue::describe(input);
        Self { queue: WorkQueue::for_sends(ring, record), cq: Self::CQN.u32(input), is_ready: true }
    }

    /// From the input of CREATE_RQ.
    pub fn for_receives(input: &[u8]) -> Self {
        let (ring, record) = WorkQueue::describe(input);
        let queue = WorkQueue::for_receives(ring, record);
        Self { queue, cq: Self::CQN.u32(input), is_ready: false }
    }

    /// Takes the input of MODIFY_RQ.
    pub fn modify(&mut self, input: &[u8]) {
        const READY: u64 = 1;
        self.is_ready = Self::STATE.get(input) == READY;
    }
}

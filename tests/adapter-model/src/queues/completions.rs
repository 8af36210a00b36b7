//! Completion queues (CQs). An overrun is not detected.

use super::events::{Event, EventType};
use super::ring::{Pages, Ring};
use crate::field::{Field, Part, bits, bytes};
use crate::function::Function;

/// The driver turns the syndrome into a status, and passes the vendor's on as `vendor_err`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompletionError {
    pub syndrome: u8,
    pub vendor_syndrome: u8,
}

impl CompletionError {
    pub const LOCAL_LENGTH: Self = Self { syndrome: 0x01, vendor_syndrome: 0xd7 };
    pub const LOCAL_QP_OPERATION: Self = Self { syndrome: 0x02, vendor_syndrome: 0x68 };
    pub const LOCAL_PROTECTION: Self = Self { syndrome: 0x04, vendor_syndrome: 0x52 };
    pub const FLUSHED: Self = Self { syndrome: 0x05, vendor_syndrome: 0xf9 };
    pub const REMOTE_INVALID_REQUEST: Self = Self { syndrome: 0x12, vendor_syndrome: 0x8a };
    pub const REMOTE_ACCESS: Self = Self { syndrome: 0x13, vendor_syndrome: 0x88 };
    pub const REMOTE_OPERATION: Self = Self { syndrome: 0x14, vendor_syndrome: 0x89 };
    pub const RETRIES_EXCEEDED: Self = Self { syndrome: 0x15, vendor_syndrome: 0x81 };
    pub const RNR_RETRIES_EXCEEDED: Self = Self { syndrome: 0x16, vendor_syndrome: 0x87 };
}

#[derive(Clone, Copy, Default)]
pub enum CompletionKind {
    #[default]
    Sent = 0,
    ReceivedWriteWithImmediate = 1,
    Received = 2,
    ReceivedWithImmediate = 3,
    ReceivedWithInvalidate = 4,
    SendFailed = 13,
    ReceiveFailed = 14,
}

#[derive(Default)]
pub struct Completion {
    pub kind: CompletionKind,
    pub queue: u32,
    /// libmlx5 finds the QP by this.
    pub user_index: u32,
    pub wqe_index: u32,
    pub send_opcode: u8,
    pub length: usize,
    /// Immediate data, the invalidated key, or a datagram's P_Key.
    pub immediate: u32,
    pub source_qp: u32,
    pub source_lid: u16,
    /// A datagram's first 40 bytes end with an IPv4 header.
    pub has_ipv4_header: bool,
    /// The one's complement sum of an Ethernet frame's payload.
    pub checksum: u16,
    pub error: Option<CompletionError>,
}

impl Completion {
    fn encode(&self, owner_bit: u32) -> [u8; 64] {
        let error = self.error.unwrap_or(CompletionError { syndrome: 0, vendor_syndrome: 0 });
        let fields: [(&str, Field, u32); 15] = [
            ("check_sum", bytes(20, 2), self.checksum.into()),
            ("slid", bytes(22, 2), self.source_lid.into()),
            ("has a GRH", bits(24 * 8 + 2, 2), self.has_ipv4_header.into()),
            ("RoCE packet type", bits(24 * 8 + 6, 2), if self.has_ipv4_header { 2 } else { 0 }),
            ("rqpn", bytes(25, 3), self.source_qp),
            ("user_index", bytes(33, 3), self.user_index),
            ("immediate", bytes(36, 4), self.immediate),
            ("byte_cnt", bytes(44, 4), self.length as u32),
            ("vendor_err_synd", bytes(54, 1), error.vendor_syndrome.into()),
            ("syndrome", bytes(55, 1), error.syndrome.into()),
            ("WQE opcode", bytes(56, 1), self.send_opcode.into()),
            ("qpn", bytes(57, 3), self.queue),
            ("wqe_counter", bytes(60, 2), self.wqe_index),
            ("opcode", bits(63 * 8, 4), self.kind as u32),
            ("owner", bits(63 * 8 + 7, 1), owner_bit),
        ];
        let mut entry = [0; 64];
        for (_name, field, value) in fields {
            field.set(&mut entry, value);
        }
        entry
    }
}

pub struct CompletionQueue {
    ring: Ring,
    produced: u32,
    eq: u32,
    is_armed: bool,
}

impl CompletionQueue {
    /// From the input of CREATE_CQ.
    pub fn new(input: &[u8]) -> Self {
        const CONTEXT: Part = Part(0x10);
        const PAGES: Part = Part(0x110);
        const CQE_SZ: Field = bits(0x08, 3);
        const PAGE_OFFSET: Field = bits(0x54, 6);
        const LOG_CQ_SIZE: Field = bits(0x63, 5);
        const EQN: Field = bits(0xa0, 32);
        const LOG_PAGE_SIZE: Field = bits(0xc3, 5);
        let context = CONTEXT.of(input);
        let pages =
            Pages::new(PAGES.of(input), LOG_PAGE_SIZE.get(context), PAGE_OFFSET.get(context));
        let entry_size = if CQE_SZ.is_set(context) { 128 } else { 64 };
        // A completion takes the last 64 bytes of its entry.
        let pages = pages.after(entry_size - 64);
        let ring = Ring { pages, entries: 1 << LOG_CQ_SIZE.get(context), entry_size };
        Self { ring, produced: 0, eq: EQN.u32(context), is_armed: false }
    }
}

impl Function {
    pub fn complete(&mut self, number: u32, completion: &Completion) {
        let Some(cq) = self.objects.cqs.get_mut(&number) else { return };
        let entry = completion.encode(cq.ring.owner_bit(cq.produced));
        self.bus.memory.publish(cq.ring.address(cq.produced), &entry);
        cq.produced = cq.produced.wrapping_add(1);
        self.notify(number);
    }

    /// Asks for an event as soon as there is a completion after the `consumed` ones.
    pub fn arm_cq(&mut self, number: u32, consumed: u32) {
        let Some(cq) = self.objects.cqs.get_mut(&number) else { return };
        cq.is_armed = true;
        if consumed != cq.produced & 0xff_ffff {
            self.notify(number);
        }
    }

    fn notify(&mut self, number: u32) {
        if let Some(cq) = self.objects.cqs.get_mut(&number)
            && std::mem::take(&mut cq.is_armed)
            && let Some(eq) = self.objects.eqs.get_mut(&cq.eq)
        {
            eq.post(&self.bus, &Event::of_queue(EventType::Completion, number));
        }
    }
}

//! Event queues (EQs), through which every interrupt says what it is for.

use super::ring::{Pages, Ring};
use crate::field::{Field, Part, bits, bytes};
use crate::function::Function;
use crate::pci::Bus;

#[derive(Clone, Copy)]
pub enum EventType {
    Completion,
    Qp(QpEvent),
    PortChange,
    CommandDone,
    PortModule,
    TemperatureWarning,
}

#[derive(Clone, Copy, Debug)]
pub enum QpEvent {
    CatastrophicError = 0x05,
    InvalidRequest = 0x10,
    AccessError = 0x11,
    LastWqeReached = 0x13,
}

impl EventType {
    fn code(self) -> u8 {
        match self {
            Self::Completion => 0x00,
            Self::Qp(event) => event as u8,
            Self::PortChange => 0x09,
            Self::CommandDone => 0x0a,
            Self::PortModule => 0x16,
            Self::TemperatureWarning => 0x17,
        }
    }
}

pub struct Event {
    kind: EventType,
    subtype: u8,
    data: [u8; 28],
}

impl Event {
    pub fn new(kind: EventType) -> Self {
        Self { kind, subtype: 0, data: [0; 28] }
    }

    /// An event of the CQ or QP `number`.
    pub fn of_queue(kind: EventType, number: u32) -> Self {
        Self::new(kind).with(bytes(24, 4), number)
    }

    pub fn subtype(self, subtype: u8) -> Self {
        Self { subtype, ..self }
    }

    /// Sets a field of the event's data.
    pub fn with(mut self, field: Field, value: u32) -> Self {
        field.set(&mut self.data, value);
        self
    }
}

pub struct EventQueue {
    ring: Ring,
    produced: u32,
    vector: u32,
    /// A bit for each type of event that it takes.
    mask: u64,
}

impl EventQueue {
    /// From the input of CREATE_EQ.
    pub fn new(input: &[u8]) -> Self {
        const CONTEXT: Part = Part(0x10);
        const EVENT_BITMASK: Field = bits(0x2c0, 64);
        const PAGES: Part = Part(0x110);
        const LOG_EQ_SIZE: Field = bits(0x63, 5);
        const INTR: Field = bits(0xb4, 12);
        const LOG_PAGE_SIZE: Field = bits(0xc3, 5);
        let context = CONTEXT.of(input);
        let pages = Pages::new(PAGES.of(input), LOG_PAGE_SIZE.get(context), 0);
        let ring = Ring { pages, entries: 1 << LOG_EQ_SIZE.get(context), entry_size: 64 };
        Self { ring, produced: 0, vector: INTR.u32(context), mask: EVENT_BITMASK.get(input) }
    }

    pub fn takes(&self, kind: EventType) -> bool {
        self.mask >> kind.code() & 1 == 1
    }

    /// Always interrupts: the driver arms the queue again after each interrupt anyway.
    pub fn post(&mut self, bus: &Bus, event: &Event) {
        const TYPE: Field = bytes(1, 1);
        const SUBTYPE: Field = bytes(3, 1);
        const DATA: Part = Part(32);
        const OWNER: Field = bytes(63, 1);
        let mut entry = [0; 64];
        TYPE.set(&mut entry, event.kind.code());
        SUBTYPE.set(&mut entry, event.subtype);
        DATA.fill(&mut entry, &event.data);
        OWNER.set(&mut entry, self.ring.owner_bit(self.produced));
        bus.memory.publish(self.ring.address(self.produced), &entry);
        self.produced = self.produced.wrapping_add(1);
        bus.interrupt(self.vector);
    }
}

impl Function {
    /// Posts an event to the queue that asked for its type, if there is one.
    pub fn raise(&mut self, event: Event) {
        if let Some(eq) = self.objects.eqs.values_mut().find(|eq| eq.takes(event.kind)) {
            eq.post(&self.bus, &event);
        }
    }
}

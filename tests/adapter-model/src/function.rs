//! One PCI function, and what a write to its registers does.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::counters::QCounters;
use crate::field::{Field, bytes};
use crate::firmware::{CommandQueue, InitSegment, Opcode, Recovery, Refusal, SegmentWrite};
use crate::keys::Keys;
use crate::pci::{Bus, ConfigSpace};
use crate::port::{Link, Port};
use crate::queues::{CompletionQueue, EthernetQueue, EventQueue, Qp, SharedQueue};

/// Each UAR is a page of BAR 0 with doorbells. The pages below this one are the init segment.
pub const FIRST_UAR: u32 = 4;
const PAGE_SIZE: usize = 4096;

const CQ_DOORBELL: usize = 0x20;
const CQ_CONSUMER_INDEX: Field = bytes(1, 3);
const CQ_NUMBER: Field = bytes(5, 3);
/// From here on a UAR is divided into buffers, and the first write to each is a send doorbell.
const SEND_DOORBELLS: usize = 0x800;
const SEND_BUFFER_SIZE: usize = 0x100;
const SEND_QUEUE_NUMBER: Field = bytes(4, 3);

pub struct Function {
    pub config: ConfigSpace,
    pub bus: Bus,
    pub segment: InitSegment,
    pub commands: CommandQueue,
    pub port: Port,
    pub objects: Objects,
}

/// What the driver has created. A reset forgets it all.
#[derive(Default)]
pub struct Objects {
    pub eqs: BTreeMap<u32, EventQueue>,
    pub cqs: HashMap<u32, CompletionQueue>,
    pub qps: BTreeMap<u32, Qp>,
    pub shared_queues: HashMap<u32, SharedQueue>,
    pub ethernet_sends: HashMap<u32, EthernetQueue>,
    pub ethernet_receives: BTreeMap<u32, EthernetQueue>,
    pub keys: Keys,
    pub counters: QCounters,
    /// The send queues that may have work to do.
    pub rung: BTreeSet<u32>,
    /// How many numbers each command has given out.
    pub allocated: HashMap<Opcode, u32>,
}

impl Function {
    pub fn new(link: Link, number: u8) -> Self {
        Self {
            config: ConfigSpace::new(link),
            bus: Bus::default(),
            segment: InitSegment::new(),
            commands: CommandQueue::default(),
            port: Port::new(link, number),
            objects: Objects::default(),
        }
    }

    pub fn reset(&mut self) {
        self.objects = Objects::default();
        self.port.gids.clear();
        self.commands.reset();
    }

    /// Whether it sends and receives.
    pub fn is_online(&self) -> bool {
        self.port.passes_traffic() && !self.segment.has_crashed()
    }

    pub fn write_register(&mut self, offset: usize, data: &[u8]) {
        let in_page = offset % PAGE_SIZE;
        if offset / PAGE_SIZE < FIRST_UAR as usize {
            match self.segment.write(offset, data) {
                Some(SegmentWrite::Commands(slots)) => self.start_commands(slots),
                Some(SegmentWrite::Reset(recovery)) => {
                    self.reset();
                    if recovery == Recovery::Fails {
                        let refusal = Refusal { status: Refusal::INTERNAL_ERROR, syndrome: 0 };
                        self.commands.refusals.insert(Opcode::ENABLE_HCA, refusal);
                    }
                }
                None => {}
            }
        } else if in_page == CQ_DOORBELL {
            self.arm_cq(CQ_NUMBER.u32(data), CQ_CONSUMER_INDEX.u32(data));
        } else if in_page >= SEND_DOORBELLS && in_page.is_multiple_of(SEND_BUFFER_SIZE) {
            self.objects.rung.insert(SEND_QUEUE_NUMBER.u32(data));
        }
    }
}

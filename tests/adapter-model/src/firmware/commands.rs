//! What each command does. One that is not listed succeeds with an output of zeros, which serves for
//! firmware pages and all of flow steering.

use super::{Opcode, Refusal, capabilities};
use crate::field::{Field, Part, bits, bytes};
use crate::function::{FIRST_UAR, Function, Objects};
use crate::keys::RESERVED_KEY;
use crate::queues::{CompletionQueue, EthernetQueue, EventQueue, Qp, QpState, SharedQueue};

/// The object that an input names, or that an output has created.
const NUMBER: Field = bytes(9, 3);
const NO_SUCH_OBJECT: Refusal = Refusal { status: Refusal::BAD_RESOURCE, syndrome: 0 };

impl Function {
    pub(super) fn execute(
        &mut self,
        opcode: Opcode,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Refusal> {
        const SUPPORTED_ISSI: Field = bits(0x360, 32);
        const RESERVED_LKEY: Field = bits(0x60, 32);
        const IEEE_VENDOR_ID: Field = bits(0x148, 24);
        const BOARD_ID: Part = Part(0x100);
        const COUNTER_SET_ID: Field = bits(0xf8, 8);
        let (objects, number) = (&mut self.objects, NUMBER.u32(input));
        match opcode {
            Opcode::ENABLE_HCA => *objects = Objects::default(),
            Opcode::QUERY_HCA_CAP => capabilities::query(self.port.link, input, output),
            Opcode::QUERY_ISSI => SUPPORTED_ISSI.set(output, 1u32 << 1),
            Opcode::QUERY_SPECIAL_CONTEXTS => RESERVED_LKEY.set(output, RESERVED_KEY),
            Opcode::QUERY_ADAPTER => {
                IEEE_VENDOR_ID.set(output, 0x0002c9u32);
                BOARD_ID.fill(output, b"MODEL0000000001");
            }
            Opcode::QUERY_Q_COUNTER => objects.counters.report(COUNTER_SET_ID.u32(input), output),

            Opcode::QUERY_QP => objects.qps.get(&number).ok_or(NO_SUCH_OBJECT)?.report(output),
            Opcode::RST2INIT_QP => objects.qp(number)?.modify(QpState::Init, input),
            Opcode::INIT2RTR_QP => objects.qp(number)?.modify(QpState::ReadyToReceive, input),
            Opcode::RTR2RTS_QP => objects.qp(number)?.modify(QpState::ReadyToSend, input),
            Opcode::TO_RST_QP => objects.qp(number)?.modify(QpState::Reset, input),
            Opcode::TO_ERR_QP => self.fail_qp(number),
            Opcode::MODIFY_RQ => {
                objects.ethernet_receives.get_mut(&number).ok_or(NO_SUCH_OBJECT)?.modify(input);
            }

            Opcode::DESTROY_MKEY => objects.keys.destroy(number),
            Opcode::DESTROY_EQ => _ = objects.eqs.remove(&number),
            Opcode::DESTROY_CQ => _ = objects.cqs.remove(&number),
            Opcode::DESTROY_QP => _ = objects.qps.remove(&number),
            Opcode::DESTROY_SQ => _ = objects.ethernet_sends.remove(&number),
            Opcode::DESTROY_RQ => _ = objects.ethernet_receives.remove(&number),
            Opcode::DESTROY_RMP => _ = objects.shared_queues.remove(&number),
            _ => match objects.allocate(opcode, self.port.number) {
                Some(new) => {
                    objects.create(opcode, new, input);
                    NUMBER.set(output, new);
                }
                None => self.port.execute(opcode, input, output),
            },
        }
        Ok(())
    }
}

impl Objects {
    fn qp(&mut self, number: u32) -> Result<&mut Qp, Refusal> {
        self.qps.get_mut(&number).ok_or(NO_SUCH_OBJECT)
    }

    /// The number of a new object, if the command creates one.
    fn allocate(&mut self, opcode: Opcode, port_number: u8) -> Option<u32> {
        let (kind, first) = match opcode {
            // Queues share one range. It differs by adapter, so that no QP is taken for its peer.
            Opcode::CREATE_QP
            | Opcode::CREATE_SQ
            | Opcode::CREATE_RQ
            | Opcode::CREATE_RMP
            | Opcode::CREATE_XRC_SRQ => (Opcode::CREATE_QP, 0x1000 * u32::from(port_number)),
            Opcode::ALLOC_UAR => (opcode, FIRST_UAR),
            Opcode::CREATE_EQ | Opcode::CREATE_MKEY => (opcode, 0x10),
            Opcode::CREATE_CQ
            | Opcode::CREATE_TIR
            | Opcode::CREATE_TIS
            | Opcode::CREATE_RQT
            | Opcode::CREATE_FLOW_TABLE
            | Opcode::CREATE_FLOW_GROUP
            | Opcode::ALLOC_FLOW_COUNTER
            | Opcode::ALLOC_PD
            | Opcode::ALLOC_Q_COUNTER
            | Opcode::ALLOC_TRANSPORT_DOMAIN
            | Opcode::ALLOC_XRCD => (opcode, 1),
            _ => return None,
        };
        let allocated = self.allocated.entry(kind).or_default();
        *allocated += 1;
        Some(first + *allocated - 1)
    }

    fn create(&mut self, opcode: Opcode, number: u32, input: &[u8]) {
        const KEY_CONTEXT: Part = Part(0x10);
        const KEY_PAGES: Part = Part(0x110);
        match opcode {
            Opcode::CREATE_MKEY => {
                self.keys.create(number, KEY_CONTEXT.of(input), KEY_PAGES.of(input));
            }
            Opcode::CREATE_EQ => _ = self.eqs.insert(number, EventQueue::new(input)),
            Opcode::CREATE_CQ => _ = self.cqs.insert(number, CompletionQueue::new(input)),
            Opcode::CREATE_QP => _ = self.qps.insert(number, Qp::new(input)),
            Opcode::CREATE_RMP => _ = self.shared_queues.insert(number, SharedQueue::new(input)),
            Opcode::CREATE_SQ => {
                self.ethernet_sends.insert(number, EthernetQueue::for_sends(input));
            }
            Opcode::CREATE_RQ => {
                self.ethernet_receives.insert(number, EthernetQueue::for_receives(input));
            }
            _ => {}
        }
    }
}

//! The commands and registers that describe the port.

use super::Opcode;
use crate::field::{Field, Part, bits, bytes};
use crate::port::{Link, Port, PortState};

/// What follows the header of an input or an output.
const BODY: Part = Part(16);

/// Sets fields, each given with its name in `mlx5_ifc.h`.
fn fill(structure: &mut [u8], values: &[(&str, Field, u64)]) {
    for &(_name, field, value) in values {
        field.set(structure, value);
    }
}

impl Port {
    pub(super) fn execute(&mut self, opcode: Opcode, input: &[u8], output: &mut [u8]) {
        const TABLE_INDEX: Field = bits(0x70, 16);
        const NIC_MTU: Field = bits(0x130, 16);
        match opcode {
            Opcode::ACCESS_REG => {
                const REGISTER_ID: Field = bytes(10, 2);
                BODY.fill(output, BODY.of(input));
                self.read_register(REGISTER_ID.get(input), BODY.of_mut(output));
            }
            Opcode::QUERY_VPORT_STATE => {
                let is_up = (self.state == PortState::Active).into();
                fill(output, &[("admin_state", bits(0x78, 4), 1), ("state", bits(0x7c, 4), is_up)]);
            }
            Opcode::QUERY_HCA_VPORT_CONTEXT => self.describe_infiniband(BODY.of_mut(output)),
            Opcode::QUERY_HCA_VPORT_GID => {
                let guid = if TABLE_INDEX.is_set(input) { 0 } else { self.guid() };
                let gid = [
                    ("gids_num", bits(0x60, 16), 1),
                    ("subnet prefix", bits(0x80, 64), 0xfe80 << 48),
                    ("GUID", bits(0xc0, 64), guid),
                ];
                fill(output, &gid);
            }
            Opcode::QUERY_HCA_VPORT_PKEY if !TABLE_INDEX.is_set(input) => {
                fill(output, &[("pkey", bits(0x90, 16), 0xffff)]);
            }
            Opcode::QUERY_NIC_VPORT_CONTEXT => {
                let context = [
                    ("mtu", NIC_MTU, self.ethernet_mtu),
                    ("permanent_address", bits(0x7b0, 48), bytes(0, 6).get(&self.mac())),
                ];
                fill(BODY.of_mut(output), &context);
                self.fill_guids(BODY.of_mut(output));
            }
            Opcode::MODIFY_NIC_VPORT_CONTEXT => {
                const SELECTS_MTU: Field = bits(0x79, 1);
                const CONTEXT: Part = Part(0x100);
                if SELECTS_MTU.is_set(input) {
                    self.ethernet_mtu = NIC_MTU.get(CONTEXT.of(input));
                }
            }
            Opcode::SET_ROCE_ADDRESS => {
                const ROCE_ADDRESS_INDEX: Field = bits(0x40, 16);
                self.gids.insert(ROCE_ADDRESS_INDEX.u32(input), BODY.array(input));
            }
            Opcode::QUERY_VPORT_COUNTER => {
                let traffic = [
                    ("received_ib_unicast.packets", bits(0x180, 64), self.received.packets),
                    ("received_ib_unicast.octets", bits(0x1c0, 64), self.received.octets),
                    ("transmitted_ib_unicast.packets", bits(0x200, 64), self.sent.packets),
                    ("transmitted_ib_unicast.octets", bits(0x240, 64), self.sent.octets),
                ];
                fill(output, &traffic);
            }
            _ => {}
        }
    }

    /// Both kinds of vport context have them in the same place.
    fn fill_guids(&self, context: &mut [u8]) {
        let guids = [
            ("system_image_guid", bits(0x140, 64), self.guid()),
            ("port_guid", bits(0x180, 64), self.guid()),
            ("node_guid", bits(0x1c0, 64), self.guid()),
        ];
        fill(context, &guids);
    }

    fn describe_infiniband(&self, context: &mut [u8]) {
        const POLLING: u64 = 2;
        const LINK_UP: u64 = 5;
        const SUBNET_MANAGER_LID: u64 = 0x100;
        let physical = if self.state == PortState::Down { POLLING } else { LINK_UP };
        let (lid, sm_lid) = match self.state {
            PortState::Active => (self.lid().into(), SUBNET_MANAGER_LID),
            _ => (0xffff, 0),
        };
        let values = [
            ("has_smi", bits(0x101, 1), 1),
            ("port_physical_state", bits(0x110, 4), physical),
            ("port_state", bits(0x118, 4), self.state as u64),
            ("vport_state", bits(0x11c, 4), self.state as u64),
            ("cap_mask1", bits(0x200, 32), 0x2651_e848),
            ("cap_mask1_field_select", bits(0x220, 32), 0xffff_ffff),
            ("lid", bits(0x300, 16), lid),
            ("subnet_timeout", bits(0x31b, 5), 18),
            ("sm_lid", bits(0x320, 16), sm_lid),
        ];
        fill(context, &values);
        self.fill_guids(context);
    }

    /// A write is answered like a read, and changes nothing.
    fn read_register(&self, id: u64, register: &mut [u8]) {
        const PMTU: u64 = 0x5003;
        const PTYS: u64 = 0x5004;
        const PAOS: u64 = 0x5006;
        const PPCNT: u64 = 0x5008;
        const PVLC: u64 = 0x500f;
        const NODE_DESCRIPTION: u64 = 0x6001;
        const COUNTER_GROUP: Field = bits(0x1a, 6);
        const COUNTER_SET: Part = Part(8);
        match id {
            PMTU => {
                let (max, current) = match self.link {
                    Link::InfiniBand => (4096, 4096),
                    Link::Roce => (9600, self.ethernet_mtu),
                };
                let mtus =
                    [("max_mtu", bits(0x20, 16), max), ("oper_mtu", bits(0x60, 16), current)];
                fill(register, &mtus);
            }
            PTYS => {
                const ETHERNET_100G: u64 = 1 << 20;
                const WIDTH_4X: u64 = 4;
                const SPEED_EDR: u64 = 0x20;
                let speeds = [
                    ("eth_proto_capability", bits(0x60, 32), ETHERNET_100G),
                    ("eth_proto_oper", bits(0x120, 32), ETHERNET_100G),
                    ("ib_link_width_oper", bits(0x140, 16), WIDTH_4X),
                    ("ib_proto_oper", bits(0x150, 16), SPEED_EDR),
                ];
                fill(register, &speeds);
            }
            PAOS => {
                const UP: u64 = 1;
                const DOWN: u64 = 2;
                let now = if self.state == PortState::Down { DOWN } else { UP };
                let both =
                    [("admin_status", bits(0x14, 4), UP), ("oper_status", bits(0x1c, 4), now)];
                fill(register, &both);
            }
            PPCNT => {
                for (counter, &value) in &self.counters {
                    let (group, field) = counter.place();
                    if group == COUNTER_GROUP.get(register) {
                        field.set(COUNTER_SET.of_mut(register), value);
                    }
                }
            }
            PVLC => fill(register, &[("vl_hw_cap", bits(0x3c, 4), 4)]),
            NODE_DESCRIPTION => Part(0).fill(register, b"adapter model\0"),
            _ => {}
        }
    }
}

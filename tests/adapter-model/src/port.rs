//! The function's one port: its addresses, its state, and the events that tell of a change.

use std::collections::HashMap;

use crate::counters::{LinkCounter, Traffic};
use crate::field::{Field, bytes};
use crate::function::Function;
use crate::queues::{Event, EventType};

pub type Gid = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    InfiniBand,
    Roce,
}

/// The values are InfiniBand's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PortState {
    Down = 1,
    /// The link is up, and no subnet manager has configured the port.
    Init = 2,
    Active = 4,
}

/// Why the adapter turned a cable's module off.
#[derive(Clone, Copy, Debug)]
pub enum CableError {
    PowerBudgetExceeded = 0,
    HighTemperature = 6,
    BadCable = 7,
}

#[derive(Clone, Copy)]
pub enum Cable {
    Plugged,
    Unplugged,
    Failed(CableError),
}

/// Where a message goes. InfiniBand routes by the LID, and RoCE by the GID.
#[derive(Clone, Copy)]
pub struct Address {
    pub lid: u16,
    pub gid: Gid,
}

pub struct Port {
    pub link: Link,
    /// Makes its GUID, LID and MAC address unique.
    pub number: u8,
    pub state: PortState,
    /// The link is up, and the network drops all that it sends or should receive.
    pub is_cut_off: bool,
    pub ethernet_mtu: u64,
    pub gids: HashMap<u32, Gid>,
    pub counters: HashMap<LinkCounter, u64>,
    pub sent: Traffic,
    pub received: Traffic,
}

impl Port {
    pub fn new(link: Link, number: u8) -> Self {
        Self {
            link,
            number,
            state: PortState::Active,
            is_cut_off: false,
            ethernet_mtu: 1522,
            gids: HashMap::new(),
            counters: HashMap::new(),
            sent: Traffic::default(),
            received: Traffic::default(),
        }
    }

    pub fn guid(&self) -> u64 {
        0x0002_c903_0000_0000 + u64::from(self.number)
    }

    pub fn lid(&self) -> u16 {
        self.number.into()
    }

    pub fn mac(&self) -> [u8; 6] {
        [2, 0, 0, 0, 1, self.number]
    }

    pub fn passes_traffic(&self) -> bool {
        self.state == PortState::Active && !self.is_cut_off
    }

    pub fn has(&self, address: Address) -> bool {
        match self.link {
            Link::InfiniBand => address.lid == self.lid(),
            Link::Roce => self.gids.values().any(|gid| *gid == address.gid),
        }
    }
}

impl Function {
    pub fn set_port_state(&mut self, state: PortState) {
        const PORT: Field = bytes(8, 1);
        if state == PortState::Down {
            *self.port.counters.entry(LinkCounter::LinkDowned).or_default() += 1;
        }
        self.port.state = state;
        let subtype = match state {
            PortState::Down => 1,
            PortState::Active => 4,
            PortState::Init => 5,
        };
        self.raise(Event::new(EventType::PortChange).subtype(subtype).with(PORT, 1 << 4));
    }

    pub fn set_cable(&mut self, cable: Cable) {
        const MODULE_STATUS: Field = bytes(3, 1);
        const ERROR_TYPE: Field = bytes(6, 1);
        let event = Event::new(EventType::PortModule);
        self.raise(match cable {
            Cable::Plugged => event.with(MODULE_STATUS, 1),
            Cable::Unplugged => event.with(MODULE_STATUS, 2),
            Cable::Failed(error) => event.with(MODULE_STATUS, 3).with(ERROR_TYPE, error as u32),
        });
        self.set_port_state(match (cable, self.port.link) {
            (Cable::Plugged, Link::InfiniBand) => PortState::Init,
            (Cable::Plugged, Link::Roce) => PortState::Active,
            _ => PortState::Down,
        });
    }
}

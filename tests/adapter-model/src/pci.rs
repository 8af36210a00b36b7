//! The function as the PCI bus sees it: its configuration space, memory access and interrupts.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;

use crate::field::Part;
use crate::memory::Memory;
use crate::port::Link;

/// BAR 0: the initialisation segment, then the doorbell pages.
pub const REGISTERS_SIZE: u64 = 32 << 20;
/// BAR 2: the MSI-X table and its pending bits, which QEMU emulates.
pub const MSIX_SIZE: u64 = 0x2000;
pub const CONFIG_SIZE: usize = 4096;
pub const VECTORS: u32 = 16;

const COMMAND: usize = 0x04;
const EXPRESS: usize = 0x60;
const EXPRESS_CONTROL: usize = EXPRESS + 8;
const MSIX: usize = 0x9c;
const MSIX_CONTROL: usize = MSIX + 2;

/// What the function can do to its host.
#[derive(Default)]
pub struct Bus {
    pub memory: Memory,
    /// An eventfd for each MSI-X vector in use.
    pub vectors: HashMap<u32, File>,
}

impl Bus {
    pub fn interrupt(&self, vector: u32) {
        if let Some(mut eventfd) = self.vectors.get(&vector) {
            let _ = eventfd.write_all(&1u64.to_ne_bytes());
        }
    }
}

pub struct ConfigSpace(Vec<u8>);

impl ConfigSpace {
    pub fn new(link: Link) -> Self {
        let class = match link {
            Link::InfiniBand => 0x0207,
            Link::Roce => 0x0200,
        };
        let words: [(&str, usize, u16); 18] = [
            ("vendor: Mellanox", 0x00, 0x15b3),
            ("device: ConnectX-5", 0x02, 0x1017),
            ("status: has capabilities", 0x06, 0x10),
            ("class", 0x0a, class),
            ("BAR 0: 64 bits, prefetchable", 0x10, 0x0c),
            ("subsystem vendor", 0x2c, 0x15b3),
            ("subsystem", 0x2e, 7),
            ("first capability", 0x34, EXPRESS as u16),
            ("PCI Express, and the next capability", EXPRESS, (MSIX as u16) << 8 | 0x10),
            ("version 2, an endpoint", EXPRESS + 2, 2),
            ("device capabilities", EXPRESS + 4, 0x8002),
            ("link capabilities: 8 GT/s, x16", EXPRESS + 0x0c, 0x103),
            ("link status: the same", EXPRESS + 0x12, 0x103),
            ("supported speeds", EXPRESS + 0x2c, 0x0e),
            ("MSI-X, the last capability", MSIX, 0x11),
            ("table size", MSIX_CONTROL, VECTORS as u16 - 1),
            ("table: at 0 in BAR 2", MSIX + 4, 2),
            ("pending bits: at 0x1000 in BAR 2", MSIX + 8, 0x1002),
        ];
        let mut space = vec![0; CONFIG_SIZE];
        for (_meaning, offset, value) in words {
            Part(offset).fill(&mut space, &value.to_le_bytes());
        }
        Self(space)
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) {
        Part(0).fill(data, Part(offset).of(&self.0));
    }

    /// QEMU emulates the BARs. Of the rest, only the control registers can be written.
    pub fn write(&mut self, offset: usize, data: &[u8]) {
        if [COMMAND, EXPRESS_CONTROL, MSIX_CONTROL].contains(&offset) {
            Part(offset).fill(&mut self.0, &data[..data.len().min(2)]);
        }
    }
}

//! A circular buffer in the guest's memory.

use crate::field::bytes;
use crate::memory::Memory;

/// The pages of a buffer, as a command lists them.
#[derive(Clone)]
pub struct Pages {
    addresses: Vec<u64>,
    page_size: u64,
    /// Where the buffer begins in the first page.
    start: u64,
}

impl Pages {
    /// The size counts from 4 KiB, and the offset is in 64ths of a page.
    pub fn new(list: &[u8], log_page_size: u64, page_offset: u64) -> Self {
        let addresses = list.chunks_exact(8).map(|address| bytes(0, 8).get(address)).collect();
        let page_size = 4096 << log_page_size;
        Self { addresses, page_size, start: page_offset * page_size / 64 }
    }

    /// The rest of the buffer, after `length` bytes.
    pub fn after(&self, length: usize) -> Self {
        Self { start: self.start + length as u64, ..self.clone() }
    }
}

/// No entry crosses a page. Indexes count on, past the end.
pub struct Ring {
    pub pages: Pages,
    pub entries: u32,
    pub entry_size: usize,
}

impl Ring {
    pub fn address(&self, index: u32) -> u64 {
        let Pages { addresses, page_size, start } = &self.pages;
        let position = start + u64::from(index % self.entries) * self.entry_size as u64;
        let page = addresses.get((position / page_size) as usize);
        page.map_or(u64::MAX, |page| page + position % page_size)
    }

    pub fn read(&self, memory: &Memory, index: u32) -> Vec<u8> {
        memory.read(self.address(index), self.entry_size)
    }

    /// The driver tells new entries from old ones by this bit, which changes with each lap.
    pub fn owner_bit(&self, index: u32) -> u32 {
        index / self.entries % 2
    }
}

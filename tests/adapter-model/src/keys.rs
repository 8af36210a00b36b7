//! Memory keys: what they allow, where they point, and the UMR requests that change them.

use std::collections::HashMap;

use crate::field::{Field, Part, bits, bytes};
use crate::memory::Memory;

/// The reserved key, which also ends a receive's list of segments.
pub const RESERVED_KEY: u32 = 0x100;
const SEGMENT_SIZE: usize = 16;

/// The context of a key.
mod mkc {
    use super::{Field, bits};
    pub const SIZE: usize = 64;
    pub const FREE: Field = bits(0x01, 1);
    pub const ATOMIC: Field = bits(0x11, 1);
    pub const REMOTE_WRITE: Field = bits(0x12, 1);
    pub const REMOTE_READ: Field = bits(0x13, 1);
    pub const LOCAL_WRITE: Field = bits(0x14, 1);
    pub const LOCAL_READ: Field = bits(0x15, 1);
    /// Zero for physical addresses.
    pub const ACCESS_MODE: Field = bits(0x16, 2);
    pub const KEY_LOW_BYTE: Field = bits(0x38, 8);
    pub const PD: Field = bits(0x68, 24);
    pub const START_ADDR: Field = bits(0x80, 64);
    pub const LEN: Field = bits(0xc0, 64);
    pub const LOG_PAGE_SIZE: Field = bits(0x1da, 6);
}

/// A key does not allow an access.
pub struct Denied;

#[derive(Clone, Copy)]
pub enum Access {
    LocalRead,
    LocalWrite,
    RemoteRead { pd: u32 },
    RemoteWrite { pd: u32 },
}

/// A range of memory, as a request names it.
#[derive(Clone, Copy)]
pub struct Segment {
    pub key: u32,
    pub address: u64,
    pub length: usize,
}

impl Segment {
    fn parse(segment: &[u8]) -> Self {
        let (length, key, address) = (bits(1, 31), bytes(4, 4), bytes(8, 8));
        Self { key: key.u32(segment), address: address.get(segment), length: length.usize(segment) }
    }

    /// The data segments of a WQE.
    pub fn list(segments: &[u8]) -> Vec<Self> {
        let all = segments.chunks_exact(SEGMENT_SIZE).map(Self::parse);
        all.take_while(|segment| segment.key != RESERVED_KEY).collect()
    }

    pub fn total(segments: &[Self]) -> usize {
        segments.iter().map(|segment| segment.length).sum()
    }
}

struct Key {
    context: [u8; mkc::SIZE],
    /// The address of each page, in 8 bytes.
    pages: Vec<u8>,
}

/// The keys by their index, which is all but the low byte of a key.
#[derive(Default)]
pub struct Keys(HashMap<u32, Key>);

impl Keys {
    pub fn create(&mut self, index: u32, context: &[u8], pages: &[u8]) {
        self.0.insert(index, Key { context: Part(0).array(context), pages: pages.to_vec() });
    }

    pub fn destroy(&mut self, index: u32) {
        self.0.remove(&index);
    }

    pub fn invalidate(&mut self, key: u32) {
        if let Some(key) = self.0.get_mut(&(key >> 8)) {
            mkc::FREE.set(&mut key.context, true);
        }
    }

    pub fn read(&self, memory: &Memory, from: Segment, access: Access) -> Result<Vec<u8>, Denied> {
        let pieces = self.translate(from, access)?.into_iter();
        Ok(pieces
            .map(|(address, length)| memory.read(address, length))
            .collect::<Vec<_>>()
            .concat())
    }

    /// Fills the segments in turn, until the data ends.
    pub fn write(
        &self,
        memory: &Memory,
        to: &[Segment],
        mut data: &[u8],
        access: Access,
    ) -> Result<(), Denied> {
        for segment in to {
            let used = Segment { length: segment.length.min(data.len()), ..*segment };
            for (address, length) in self.translate(used, access)? {
                let (piece, rest) = data.split_at(length);
                memory.write(address, piece);
                data = rest;
            }
        }
        Ok(())
    }

    /// The data of a send WQE, whose segments point to it or hold it inline.
    pub fn gather(&self, memory: &Memory, mut segments: &[u8]) -> Result<Vec<u8>, Denied> {
        const IS_INLINE: Field = bits(0, 1);
        const INLINE_LENGTH: Field = bits(22, 10);
        const INLINE_DATA: Part = Part(4);
        let mut data = Vec::new();
        while !segments.is_empty() {
            let size = if IS_INLINE.is_set(segments) {
                let length = INLINE_LENGTH.usize(segments);
                data.extend(INLINE_DATA.of(segments).get(..length).ok_or(Denied)?);
                (INLINE_DATA.0 + length).next_multiple_of(SEGMENT_SIZE)
            } else {
                data.extend(self.read(memory, Segment::parse(segments), Access::LocalRead)?);
                SEGMENT_SIZE
            };
            segments = Part(size).of(segments);
        }
        Ok(data)
    }

    /// Carries out a UMR WQE, which serves fast registration, local invalidation and `ibv_reg_mr`.
    pub fn modify(&mut self, memory: &Memory, wqe: &[u8]) -> Result<(), Denied> {
        const INDEX: Field = bytes(12, 3);
        const PAGES_ARE_INLINE: Field = bits(16 * 8, 1);
        const HAS_OFFSET: Field = bits(16 * 8 + 3, 1);
        const PAGES_OCTOWORDS: Field = bytes(20, 2);
        const OFFSET_OCTOWORDS: Field = bytes(22, 2);
        const MASK: Field = bytes(24, 8);
        const CONTEXT: Part = Part(64);
        const PAGES: Part = Part(128);
        const FIELDS_BY_MASK_BIT: [(u32, Field); 11] = [
            (0, mkc::LEN),
            (1, mkc::LOG_PAGE_SIZE),
            (6, mkc::START_ADDR),
            (7, mkc::PD),
            (13, mkc::KEY_LOW_BYTE),
            (17, mkc::LOCAL_READ),
            (18, mkc::LOCAL_WRITE),
            (19, mkc::REMOTE_READ),
            (20, mkc::REMOTE_WRITE),
            (21, mkc::ATOMIC),
            (29, mkc::FREE),
        ];
        let mut pages = match PAGES_ARE_INLINE.is_set(wqe) {
            true => PAGES.of(wqe).to_vec(),
            false => self.gather(memory, PAGES.of(wqe))?,
        };
        pages.truncate(PAGES_OCTOWORDS.usize(wqe) * 16);
        let key = self.0.get_mut(&INDEX.u32(wqe)).ok_or(Denied)?;
        for (bit, field) in FIELDS_BY_MASK_BIT {
            if MASK.get(wqe) >> bit & 1 == 1 {
                field.copy(CONTEXT.of(wqe), &mut key.context);
            }
        }
        let offset = if HAS_OFFSET.is_set(wqe) { OFFSET_OCTOWORDS.usize(wqe) * 16 } else { 0 };
        key.pages.resize(key.pages.len().max(offset + pages.len()), 0);
        Part(offset).fill(&mut key.pages, &pages);
        Ok(())
    }

    /// The bus address and length of each piece of a segment.
    fn translate(&self, segment: Segment, access: Access) -> Result<Vec<(u64, usize)>, Denied> {
        if segment.length == 0 {
            return Ok(Vec::new());
        }
        let key = self.0.get(&(segment.key >> 8)).ok_or(Denied)?;
        if !key.allows(segment.key, access) {
            return Err(Denied);
        }
        if !mkc::ACCESS_MODE.is_set(&key.context) {
            return Ok(vec![(segment.address, segment.length)]);
        }
        key.pieces(segment).ok_or(Denied)
    }
}

impl Key {
    fn allows(&self, key: u32, access: Access) -> bool {
        let has = |right: Field| right.is_set(&self.context);
        let own_pd = mkc::PD.u32(&self.context);
        let is_current = !has(mkc::FREE) && mkc::KEY_LOW_BYTE.u32(&self.context) == key & 0xff;
        is_current
            && match access {
                Access::LocalRead => true,
                Access::LocalWrite => has(mkc::LOCAL_WRITE),
                Access::RemoteRead { pd } => pd == own_pd && has(mkc::REMOTE_READ),
                Access::RemoteWrite { pd } => pd == own_pd && has(mkc::REMOTE_WRITE),
            }
    }

    fn pieces(&self, segment: Segment) -> Option<Vec<(u64, usize)>> {
        const FLAGS: u64 = 7;
        let start = mkc::START_ADDR.get(&self.context);
        let page_size = 1 << mkc::LOG_PAGE_SIZE.get(&self.context);
        let offset = segment.address.checked_sub(start)?;
        if offset.checked_add(segment.length as u64)? > mkc::LEN.get(&self.context) {
            return None;
        }
        let mut position = offset + start % page_size;
        let end = position + segment.length as u64;
        let mut pieces = Vec::new();
        while position < end {
            let page = bytes((position / page_size) as usize * 8, 8).get(&self.pages) & !FLAGS;
            let length = (end - position).min(page_size - position % page_size);
            pieces.push((page + position % page_size, length as usize));
            position += length;
        }
        Some(pieces)
    }
}

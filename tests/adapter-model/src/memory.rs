//! The guest's memory, which QEMU shares. Bus addresses are guest-physical.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::{Ordering, fence};
use std::{io, ptr};

use rustix::mm::{self, MapFlags, ProtFlags};

struct Region {
    addresses: Range<u64>,
    mapping: *mut u8,
}

// SAFETY: the mapping belongs to this value alone, and any thread may use it.
unsafe impl Send for Region {}

impl Drop for Region {
    fn drop(&mut self) {
        let length = (self.addresses.end - self.addresses.start) as usize;
        // SAFETY: this is the range that `Memory::map` mapped, and no reference points into it.
        let _ = unsafe { mm::munmap(self.mapping.cast(), length) };
    }
}

/// As on a PCI bus, an access to an address with no memory has no effect.
#[derive(Default)]
pub struct Memory {
    regions: Vec<Region>,
}

impl Memory {
    pub fn map(&mut self, addresses: Range<u64>, file: &OwnedFd, offset: u64) -> io::Result<()> {
        let length = (addresses.end - addresses.start) as usize;
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses an unused place for the mapping.
        let mapping =
            unsafe { mm::mmap(ptr::null_mut(), length, rights, MapFlags::SHARED, file, offset) }?;
        self.regions.push(Region { addresses, mapping: mapping.cast() });
        Ok(())
    }

    pub fn unmap(&mut self, addresses: Range<u64>) {
        self.regions.retain(|region| !addresses.contains(&region.addresses.start));
    }

    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let mut data = vec![0; length];
        if let Some(source) = self.locate(address, length) {
            // SAFETY: `locate` checked that the range is mapped, and `data` is not part of it.
            unsafe { ptr::copy_nonoverlapping(source, data.as_mut_ptr(), length) };
        }
        fence(Ordering::Acquire);
        data
    }

    /// The guest sees writes in the order they were made.
    pub fn write(&self, address: u64, data: &[u8]) {
        fence(Ordering::Release);
        if let Some(target) = self.locate(address, data.len()) {
            // SAFETY: `locate` checked that the range is mapped, and `data` is not part of it.
            unsafe { ptr::copy_nonoverlapping(data.as_ptr(), target, data.len()) };
        }
    }

    /// Writes an entry whose last byte hands it over to the driver.
    pub fn publish(&self, address: u64, entry: &[u8; 64]) {
        let (body, ownership) = entry.split_at(63);
        self.write(address, body);
        self.write(address + 63, ownership);
    }

    fn locate(&self, address: u64, length: usize) -> Option<*mut u8> {
        let end = address.checked_add(length as u64)?;
        let holds =
            |region: &&Region| region.addresses.contains(&address) && end <= region.addresses.end;
        let region = self.regions.iter().find(holds)?;
        Some(region.mapping.wrapping_add((address - region.addresses.start) as usize))
    }
}

//! The device's side of the vfio-user protocol, as QEMU's `docs/interop/vfio-user.rst` gives it.
//! Its numbers are little-endian.

use std::fs::File;
use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::field::Part;
use crate::function::Function;
use crate::pci;

const HEADER_SIZE: usize = 16;
const MAX_FILES: usize = pci::VECTORS as usize;
const FLAG_REPLY: u32 = 1;
const FLAG_NO_REPLY: u32 = 0x10;

const VERSION: u16 = 1;
const DMA_MAP: u16 = 2;
const DMA_UNMAP: u16 = 3;
const DEVICE_GET_INFO: u16 = 4;
const DEVICE_GET_REGION_INFO: u16 = 5;
const DEVICE_GET_IRQ_INFO: u16 = 7;
const DEVICE_SET_IRQS: u16 = 8;
const REGION_READ: u16 = 9;
const REGION_WRITE: u16 = 10;
const DEVICE_RESET: u16 = 13;

const REGION_BAR0: u32 = 0;
const REGION_BAR2: u32 = 2;
const REGION_CONFIG: u32 = 7;
const REGIONS: u32 = 9;
const IRQ_MSIX: u32 = 2;
const IRQ_KINDS: u32 = 5;

/// A message from QEMU.
pub struct Request {
    header: [u8; HEADER_SIZE],
    body: Vec<u8>,
    files: Vec<OwnedFd>,
}

impl Request {
    /// Waits for the next one. It fails once QEMU has ended.
    pub fn receive(mut socket: &UnixStream) -> io::Result<Self> {
        let mut header = [0; HEADER_SIZE];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(&mut header)];
            recvmsg(socket, buffers, &mut ancillary, RecvFlags::CMSG_CLOEXEC)
        })?;
        socket.read_exact(&mut header[received.bytes..])?;
        let mut files = Vec::new();
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                files.extend(rights);
            }
        }
        let mut body = vec![0; (u32_at(&header, 4) as usize).saturating_sub(HEADER_SIZE)];
        socket.read_exact(&mut body)?;
        Ok(Self { header, body, files })
    }

    pub fn reply(&self, mut socket: &UnixStream, body: &[u8]) -> io::Result<()> {
        if u32_at(&self.header, 8) & FLAG_NO_REPLY != 0 {
            return Ok(());
        }
        let (id_and_command, size) = (&self.header[..4], (HEADER_SIZE + body.len()) as u32);
        socket.write_all(&[id_and_command, &words(&[size, FLAG_REPLY, 0]), body].concat())
    }

    /// Carries it out, and returns the body of the reply.
    pub fn apply(&mut self, function: &mut Function) -> io::Result<Vec<u8>> {
        let body = &self.body;
        Ok(match u16::from_le_bytes(Part(2).array(&self.header)) {
            VERSION => {
                let limits = format!("{{\"capabilities\":{{\"max_msg_fds\":{MAX_FILES}}}}}\0");
                [&Part(0).array::<4>(body), limits.as_bytes()].concat()
            }
            DMA_MAP => {
                let (offset, start, size) = (u64_at(body, 8), u64_at(body, 16), u64_at(body, 24));
                // ROMs come without a file, and the driver puts nothing in them.
                if let Some(file) = self.files.first() {
                    function.bus.memory.map(start..start + size, file, offset)?;
                }
                Vec::new()
            }
            DMA_UNMAP => {
                let (start, size) = (u64_at(body, 8), u64_at(body, 16));
                function.bus.memory.unmap(start..start + size);
                body.clone()
            }
            DEVICE_GET_INFO => {
                const PCI_WITH_RESET: u32 = 3;
                words(&[16, PCI_WITH_RESET, REGIONS, IRQ_KINDS])
            }
            DEVICE_GET_REGION_INFO => region_info(u32_at(body, 8)),
            DEVICE_GET_IRQ_INFO => {
                const TAKES_EVENTFDS: u32 = 1;
                let kind = u32_at(body, 8);
                words(&[16, TAKES_EVENTFDS, kind, if kind == IRQ_MSIX { pci::VECTORS } else { 0 }])
            }
            DEVICE_SET_IRQS if u32_at(body, 8) == IRQ_MSIX => {
                let (first, count) = (u32_at(body, 12), u32_at(body, 16));
                let replaced = if count == 0 { 0..pci::VECTORS } else { first..first + count };
                let vectors = &mut function.bus.vectors;
                vectors.retain(|vector, _| !replaced.contains(vector));
                vectors.extend((first..).zip(self.files.drain(..).map(File::from)));
                Vec::new()
            }
            REGION_READ => {
                let (offset, region) = (u64_at(body, 0) as usize, u32_at(body, 8));
                let mut data = vec![0; u32_at(body, 12) as usize];
                match region {
                    REGION_BAR0 => function.segment.read(offset, &mut data),
                    REGION_CONFIG => function.config.read(offset, &mut data),
                    _ => {}
                }
                [body.as_slice(), &data].concat()
            }
            REGION_WRITE => {
                let (offset, region) = (u64_at(body, 0) as usize, u32_at(body, 8));
                match region {
                    REGION_BAR0 => function.write_register(offset, Part(16).of(body)),
                    REGION_CONFIG => function.config.write(offset, Part(16).of(body)),
                    _ => {}
                }
                Part(0).array::<16>(body).to_vec()
            }
            DEVICE_RESET => {
                function.reset();
                Vec::new()
            }
            _ => Vec::new(),
        })
    }
}

/// No region can be mapped, so that every access comes here.
fn region_info(region: u32) -> Vec<u8> {
    const READ_AND_WRITE: u32 = 3;
    let size = match region {
        REGION_BAR0 => pci::REGISTERS_SIZE,
        REGION_BAR2 => pci::MSIX_SIZE,
        REGION_CONFIG => pci::CONFIG_SIZE as u64,
        _ => 0,
    };
    let flags = if size == 0 { 0 } else { READ_AND_WRITE };
    [&words(&[32, flags, region, 0])[..], &size.to_le_bytes(), &[0; 8]].concat()
}

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(Part(offset).array(bytes))
}

fn u64_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(Part(offset).array(bytes))
}

//! One request and its answer, which the kernel works out only as fast as it is read.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::io::retry_on_intr;
use rustix::net::sockopt::{Timeout, set_socket_recv_buffer_size, set_socket_timeout};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
};

use crate::source::netlink::{Message, at, attribute, messages};

/// The client number of nldev, in a message's type.
const NLDEV: u16 = 5 << 10;

pub struct Exchange {
    socket: OwnedFd,
    /// The request, until it is sent.
    request: Option<Vec<u8>>,
    is_dump: bool,
    done: bool,
}

impl Exchange {
    pub fn dump(command: u16, attributes: &[(u16, u32)]) -> io::Result<Self> {
        Self::new(request(command, true, attributes), true)
    }

    pub fn single(command: u16, attributes: &[(u16, u32)]) -> io::Result<Self> {
        Self::new(request(command, false, attributes), false)
    }

    fn new(request: Vec<u8>, is_dump: bool) -> io::Result<Self> {
        // Opening the socket would make the kernel load ib_core.
        if !Path::new("/sys/class/infiniband").exists() {
            return Err(rustix::io::Errno::NODEV.into());
        }
        let socket = socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            Some(netlink::RDMA),
        )?;
        // With room for one page only, the kernel fills the next when that one is taken.
        set_socket_recv_buffer_size(&socket, 0)?;
        // The answer is queued before the call that causes it returns, or never.
        set_socket_timeout(&socket, Timeout::Recv, Some(std::time::Duration::from_secs(1)))?;
        Ok(Self { socket, request: Some(request), is_dump, done: false })
    }

    /// A dump whose answer is `pages`, and the kernel's end of it, which must stay open.
    #[cfg(test)]
    pub fn answered_with(pages: &[Vec<u8>]) -> (Self, impl Sized + use<>) {
        let (ours, kernel) = std::os::unix::net::UnixDatagram::pair().unwrap();
        pages.iter().for_each(|page| assert_eq!(kernel.send(page).unwrap(), page.len()));
        (Self { socket: ours.into(), request: Some(vec![0]), is_dump: true, done: false }, kernel)
    }

    /// What `decode` finds in the messages of the next page, or `None` after the last.
    pub fn next_page<T, I: IntoIterator<Item = T>>(
        &mut self,
        decode: impl Fn(&[u8]) -> I,
    ) -> io::Result<Option<Vec<T>>> {
        if self.done {
            return Ok(None);
        }
        // The kernel's least page; a larger buffer would be answered with larger pages.
        let mut page = vec![0; rustix::param::page_size().min(8192)];
        let mut receive = |flags| retry_on_intr(|| recv(&self.socket, &mut page[..], flags));
        // A page stays queued after it is read, so that the next is not fetched ahead of its turn.
        match self.request.take() {
            Some(request) => send(&self.socket, &request, SendFlags::empty())?,
            None => receive(RecvFlags::empty())?.0,
        };
        let (length, _) = receive(RecvFlags::PEEK)?;
        page.truncate(length);
        self.done = !self.is_dump || page.is_empty();
        let mut items = Vec::new();
        for message in messages(&page) {
            match message {
                Message::Attributes(attributes) => items.extend(decode(attributes)),
                Message::End(0) => self.done = true,
                Message::End(errno) => return Err(io::Error::from_raw_os_error(errno)),
            }
        }
        Ok(Some(items))
    }

    pub fn collect<T, I: IntoIterator<Item = T>>(
        mut self,
        decode: impl Fn(&[u8]) -> I,
    ) -> io::Result<Vec<T>> {
        let mut items = Vec::new();
        while let Some(page) = self.next_page(&decode)? {
            items.extend(page);
        }
        Ok(items)
    }
}

/// From the start of an answer, whose header may not yet have its length.
pub fn command_and_attributes(answer: &[u8]) -> Option<(u16, &[u8])> {
    let (header, attributes) = answer.split_at_checked(size_of::<libc::nlmsghdr>())?;
    Some((u16::from_ne_bytes(at(header, 4)?) ^ NLDEV, attributes))
}

/// Every attribute that is sent is a `u32`.
fn request(command: u16, is_dump: bool, attributes: &[(u16, u32)]) -> Vec<u8> {
    let encoded =
        attributes.iter().flat_map(|(kind, value)| attribute(*kind, &value.to_ne_bytes()));
    crate::source::netlink::request(NLDEV | command, is_dump, &Vec::from_iter(encoded))
}

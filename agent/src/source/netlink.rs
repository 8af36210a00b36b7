//! Requests to the network stack over netlink, and the attributes of their answers.

use std::io;
use std::time::Duration;

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NlasIterator};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER: usize = 16;
/// The largest page that the kernel fills.
const PAGE: usize = 32 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Message<'a> {
    Attributes(&'a [u8]),
    /// The end of the answer, with its error number or 0.
    End(i32),
}

/// The messages of a page, up to the first that is malformed.
pub fn messages(mut page: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || {
        let header = NetlinkBuffer::new(page).ok()?;
        let length = header.length() as usize;
        let payload = page.get(length.checked_sub(header.payload_length())?..length)?;
        let kind = i32::from(header.message_type());
        page = page.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(if kind == libc::NLMSG_ERROR || kind == libc::NLMSG_DONE {
            Message::End(
                payload.first_chunk().map_or(0, |&code| i32::from_ne_bytes(code).saturating_abs()),
            )
        } else {
            Message::Attributes(payload)
        })
    })
}

/// The values of one attribute. The kernel marks some tables as nested and not others.
pub fn all(attributes: &[u8], kind: u16) -> impl Iterator<Item = &[u8]> {
    let each = NlasIterator::new(attributes).into_iter().flatten();
    each.filter(move |attribute| attribute.kind_bare() == kind).map(|attribute| attribute.value())
}

/// The bytes of a field of a structure.
pub fn at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// An attribute, padded.
pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn request(kind: u16, is_dump: bool, payload: &[u8]) -> Vec<u8> {
    let flags = NLM_F_REQUEST | if is_dump { NLM_F_DUMP } else { 0 };
    let length = (HEADER + payload.len()) as u32;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], payload]
        .concat()
}

/// Sends one request, and gives the payload of each message of the answer. No `protocol` is routing.
pub fn ask(
    protocol: Option<Protocol>,
    kind: u16,
    is_dump: bool,
    payload: &[u8],
) -> io::Result<Vec<Vec<u8>>> {
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        protocol,
    )?;
    set_socket_timeout(&socket, Timeout::Recv, Some(Duration::from_secs(1)))?;
    net::send(&socket, &request(kind, is_dump, payload), SendFlags::empty())?;
    let (mut page, mut payloads) = (vec![0; PAGE], Vec::new());
    loop {
        let (length, _) = retry_on_intr(|| net::recv(&socket, &mut page[..], RecvFlags::empty()))?;
        for message in messages(&page[..length]) {
            match message {
                Message::Attributes(payload) => payloads.push(payload.to_vec()),
                Message::End(0) => return Ok(payloads),
                Message::End(errno) => return Err(io::Error::from_raw_os_error(errno)),
            }
        }
        if !is_dump || length == 0 {
            return Ok(payloads);
        }
    }
}

//! The connection manager. Each id has an event channel to itself.

use std::ffi::{CStr, c_int};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdma_sys::*;
use rdmatrace::model::probe::Failure;
use rdmatrace::model::{CmEvent, CmNotice, Device, Errno};
use rustix::net::SocketAddrAny;

use super::{ACK_TIMEOUT, Handle, RETRIES, check, check_node, failed, wait, zeroed};

/// The level of the options of an id.
const OPTION_ID: c_int = 0;

/// Destroying an id disconnects it.
pub struct Id {
    pub(super) handle: Handle<rdma_cm_id>,
    channel: Handle<rdma_event_channel>,
}

pub struct Event {
    pub notice: CmNotice,
    pub private: Vec<u8>,
    /// The new id of a connection request.
    pub request: Option<Arc<Id>>,
}

impl Event {
    pub fn expect(self, wanted: CmEvent) -> Result<Self, Failure> {
        if self.notice.event == wanted { Ok(self) } else { Err(Failure::Cm(self.notice)) }
    }
}

impl AsFd for Id {
    /// Readable when there is an event.
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open as long as its channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) }
    }
}

fn channel() -> Result<Handle<rdma_event_channel>, Failure> {
    check_node("rdma_create_event_channel", "rdma_cm")?;
    // SAFETY: an `Id` destroys its id before its channel, whose descriptor is open.
    unsafe {
        let raw = rdma_create_event_channel();
        let channel =
            Handle::new("rdma_create_event_channel", raw, |it| rdma_destroy_event_channel(it))?;
        // The library drops some events, and would then wait for the next.
        rustix::fs::fcntl_setfl(BorrowedFd::borrow_raw((*raw).fd), rustix::fs::OFlags::NONBLOCK)
            .map_err(|error| failed("fcntl", error))?;
        Ok(channel)
    }
}

/// The C form of an address, with the room that the library may read.
fn storage(address: SocketAddr) -> libc::sockaddr_storage {
    let (address, mut storage) = (SocketAddrAny::from(address), zeroed!(libc::sockaddr_storage));
    let (from, length) = (address.as_ptr().cast::<u8>(), address.addr_len() as usize);
    // SAFETY: the storage holds any address.
    unsafe { from.copy_to_nonoverlapping((&raw mut storage).cast(), length) };
    storage
}

fn milliseconds(span: Duration) -> c_int {
    span.as_millis().try_into().unwrap_or(c_int::MAX)
}

impl Id {
    pub fn new() -> Result<Arc<Self>, Failure> {
        let (channel, mut raw) = (channel()?, null_mut());
        // SAFETY: the channel is kept, and every event is acknowledged as it is read.
        let handle = unsafe {
            let space = rdma_port_space::RDMA_PS_TCP;
            check("rdma_create_id", rdma_create_id(channel.raw(), &mut raw, null_mut(), space))?;
            Handle::new("rdma_create_id", raw, |raw| _ = rdma_destroy_id(raw))
        }?;
        Ok(Arc::new(Self { handle, channel }))
    }

    pub fn bind(&self, address: SocketAddr) -> Result<(), Failure> {
        let mut address = storage(address);
        // SAFETY: the id is live.
        check("rdma_bind_addr", unsafe {
            rdma_bind_addr(self.handle.raw(), (&raw mut address).cast())
        })
    }

    pub fn listen(&self, backlog: u8) -> Result<(), Failure> {
        // SAFETY: the id is live.
        check("rdma_listen", unsafe { rdma_listen(self.handle.raw(), backlog.into()) })
    }

    pub fn resolve_address(
        &self,
        from: SocketAddr,
        to: SocketAddr,
        limit: Duration,
    ) -> Result<(), Failure> {
        let (mut from, mut to) = (storage(from), storage(to));
        let (from, to) = ((&raw mut from).cast(), (&raw mut to).cast());
        // SAFETY: the id is live, and so are the addresses.
        let result = unsafe { rdma_resolve_addr(self.handle.raw(), from, to, milliseconds(limit)) };
        check("rdma_resolve_addr", result)
    }

    /// It must be set before the route is resolved. The peer's end takes it from the request.
    pub fn set_tos(&self, mut tos: u8) -> Result<(), Failure> {
        const OPTION_TOS: c_int = 0;
        // SAFETY: the id is live, and the option is one byte.
        check("rdma_set_option", unsafe {
            rdma_set_option(self.handle.raw(), OPTION_ID, OPTION_TOS, (&raw mut tos).cast(), 1)
        })
    }

    pub fn resolve_route(&self, limit: Duration) -> Result<(), Failure> {
        const OPTION_ACK_TIMEOUT: c_int = 3;
        let (raw, mut timeout) = (self.handle.raw(), ACK_TIMEOUT);
        // SAFETY: the id is live, and the option is one byte.
        unsafe {
            // Where the kernel lacks the option, our own deadlines end the longer wait.
            rdma_set_option(raw, OPTION_ID, OPTION_ACK_TIMEOUT, (&raw mut timeout).cast(), 1);
            check("rdma_resolve_route", rdma_resolve_route(raw, milliseconds(limit)))
        }
    }

    /// The id must have a QP: a made-up number could match a live connection, which the peer would
    /// then take for stale, and end.
    pub fn connect(&self, private: &[u8]) -> Result<(), Failure> {
        // SAFETY: the id is live, and the private data is copied before the call returns.
        check("rdma_connect", unsafe { rdma_connect(self.handle.raw(), &mut parameters(private)) })
    }

    pub fn accept(&self, private: &[u8]) -> Result<(), Failure> {
        // SAFETY: as for `connect`.
        check("rdma_accept", unsafe { rdma_accept(self.handle.raw(), &mut parameters(private)) })
    }

    pub fn reject(&self, private: &[u8]) {
        let rdma_conn_param { private_data, private_data_len, .. } = parameters(private);
        // SAFETY: as for `connect`. If it fails, destroying the id rejects too.
        unsafe { rdma_reject(self.handle.raw(), private_data, private_data_len) };
    }

    pub fn next_event(&self, deadline: Instant) -> Result<Event, Failure> {
        let mut raw = null_mut();
        loop {
            wait(&[self.as_fd()], deadline)?;
            // SAFETY: the channel is live.
            let result = unsafe { rdma_get_cm_event(self.channel.raw(), &mut raw) };
            match check("rdma_get_cm_event", result) {
                Err(failure) if failure.errno() == Some(Errno::EAGAIN) => {}
                result => break result?,
            }
        }
        // SAFETY: the event and its private data are live until it is acknowledged.
        let (notice, private, id) = unsafe {
            let (event, data) = (&*raw, (*raw).param.conn);
            let private = match data.private_data.cast::<u8>() {
                start if start.is_null() => Vec::new(),
                start => std::slice::from_raw_parts(start, data.private_data_len.into()).to_vec(),
            };
            let read = (CmNotice::new(CmEvent(event.event), event.status, None), private, event.id);
            rdma_ack_cm_event(raw);
            read
        };
        let is_request = notice.event == CmEvent::CONNECT_REQUEST;
        // SAFETY: a request's id is new, and ours to destroy.
        let request = is_request.then(|| unsafe { Self::adopt(id) }).transpose()?;
        Ok(Event { notice, private, request })
    }

    /// # Safety
    /// `raw` is a live id that nothing else owns, with no event unacknowledged.
    unsafe fn adopt(raw: *mut rdma_cm_id) -> Result<Arc<Self>, Failure> {
        // SAFETY: the caller's promise; the new channel is kept.
        unsafe {
            let handle = Handle::new("rdma_get_cm_event", raw, |raw| _ = rdma_destroy_id(raw))?;
            let channel = channel()?;
            check("rdma_migrate_id", rdma_migrate_id(raw, channel.raw()))?;
            Ok(Arc::new(Self { handle, channel }))
        }
    }

    pub(super) fn context(&self) -> Option<*mut ibv_context> {
        // SAFETY: the id is live.
        Some(unsafe { (*self.handle.raw()).verbs }).filter(|raw| !raw.is_null())
    }

    /// The device and port that the id is bound to.
    pub fn device(&self) -> Option<Device> {
        let context = self.context()?;
        // SAFETY: the id is live, and keeps its device; a name ends with a NUL.
        let (name, port) = unsafe {
            (CStr::from_ptr((*(*context).device).name.as_ptr()), (*self.handle.raw()).port_num)
        };
        Some(Device::new(&name.to_string_lossy(), Some(port.into())))
    }

    /// The partition of the interface that the id is bound to.
    pub fn pkey(&self) -> u16 {
        // SAFETY: the id is live, and the union has this one member.
        u16::from_be(unsafe { (*self.handle.raw()).route.addr.addr.ibaddr.pkey })
    }

    pub fn peer(&self) -> Option<SocketAddr> {
        let length = size_of::<libc::sockaddr_storage>() as u32;
        // SAFETY: the id is live, and its zeroed storage is readable in full.
        let address = unsafe {
            SocketAddrAny::read(
                (&raw const (*self.handle.raw()).route.addr.dst_addr_union).cast(),
                length,
            )
        };
        address.try_into().ok()
    }
}

fn parameters(private: &[u8]) -> rdma_conn_param {
    rdma_conn_param {
        private_data: if private.is_empty() { std::ptr::null() } else { private.as_ptr().cast() },
        private_data_len: private.len().try_into().unwrap_or(0),
        // nfsd refuses a client that allows it no reads.
        responder_resources: 1,
        initiator_depth: 1,
        retry_count: RETRIES,
        rnr_retry_count: RETRIES,
        ..zeroed!(rdma_conn_param)
    }
}

//! The responder. A client gets a thread, a protection domain and a zeroed buffer, all for a
//! bounded time, and nothing that it sends chooses a size beyond the handshake's limits.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use rdmatrace::model::probe::handshake::{self, Answer, Offer, Refusal, SCRATCH_BYTES};
use rdmatrace::model::probe::{ClientConnection, Failure, Progress, ServeOptions, cm_port};
use rdmatrace::model::{CmEvent, Errno};

use crate::checklist::send_progress;
use crate::link::Link;
use crate::port::PortChoice;
use crate::sys::{self, Event, Id};
use crate::tcp;

const HANDSHAKE: Duration = Duration::from_secs(3);
const VISIT: Duration = Duration::from_secs(30);
/// After an error that would come straight back, such as a lack of descriptors.
const PAUSE: Duration = Duration::from_millis(100);

/// Returns only if it cannot listen, with the reason.
pub fn run(options: ServeOptions) -> String {
    let (listener, address) = match listen_tcp(&options) {
        Ok(listening) => listening,
        Err(error) => {
            let local = options.bind.map(|addr| format!(" of {addr}")).unwrap_or_default();
            return format!("cannot listen on TCP port {}{local}: {error}", options.port);
        }
    };
    let cm_address = SocketAddr::new(address.ip(), cm_port(options.port));
    let cm = Id::new().and_then(|id| id.bind(cm_address).and_then(|()| id.listen(64)).map(|()| id));
    send_progress(&Progress::Listening(match &cm {
        Ok(_) => format!("TCP {address} and rdma_cm {cm_address}"),
        Err(failure) => format!("TCP {address} only, since {failure}"),
    }));
    let (cm, options) = (cm.ok(), Arc::new(options));
    loop {
        let sources = [listener.as_fd()].into_iter().chain(cm.as_ref().map(|id| id.as_fd()));
        let _ = sys::wait(&Vec::from_iter(sources), Instant::now() + VISIT);
        // Both are tried each time, so that a flood on one does not starve the other.
        match listener.accept() {
            Ok((stream, peer)) => admit(&options, canonical(peer), Incoming::Tcp(stream)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => thread::sleep(PAUSE),
        }
        match cm.as_ref().map(|id| id.next_event(Instant::now())) {
            Some(Ok(Event { request: Some(id), private, .. })) => {
                if let Some(peer) = id.peer() {
                    admit(&options, canonical(peer), Incoming::Cm(id, private));
                }
            }
            None | Some(Ok(_) | Err(Failure::Silence)) => {}
            Some(Err(_)) => thread::sleep(PAUSE),
        }
    }
}

fn listen_tcp(options: &ServeOptions) -> io::Result<(TcpListener, SocketAddr)> {
    let on = |addr: IpAddr| TcpListener::bind((addr, options.port));
    let listener = match options.bind {
        Some(addr) => on(addr),
        None => on(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| on(Ipv4Addr::UNSPECIFIED.into())),
    }?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

/// Without the port, and IPv4 where IPv6 only wraps it.
fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address.set_port(0);
    address
}

enum Incoming {
    Tcp(TcpStream),
    /// With the request's private data.
    Cm(Arc<Id>, Vec<u8>),
}

/// Each client's thread holds `options`, so its count of owners is the count of clients, plus one.
fn admit(options: &Arc<ServeOptions>, peer: SocketAddr, caller: Incoming) {
    if !options.admits(peer.ip()) {
        return caller.refuse(peer, Refusal::NotAllowed.into());
    }
    if Arc::strong_count(options) > options.clients {
        return caller.refuse(peer, Refusal::Busy.into());
    }
    let options = options.clone();
    // Without a thread the request is dropped, which closes its connection.
    let _ = thread::Builder::new().spawn(move || {
        let served = match &caller {
            Incoming::Tcp(stream) => serve_tcp(&options, stream, peer),
            Incoming::Cm(id, private) => serve_cm(id, private),
        };
        match served {
            Ok(message) => send_progress(&Progress::Visit(ClientConnection {
                peer: peer.ip(),
                served: true,
                message,
            })),
            Err(failure) => caller.refuse(peer, failure),
        }
    });
}

impl Incoming {
    fn refuse(&self, peer: SocketAddr, failure: Failure) {
        let (refusal, why) = match &failure {
            Failure::Refused { refusal } => (*refusal, refusal.to_string()),
            _ => (refusal_for(&failure), failure.to_string()),
        };
        match self {
            Self::Tcp(stream) => _ = tcp::send(stream, &Answer::Err(refusal)),
            Self::Cm(id, _) => id.reject(&handshake::private_answer(Err(refusal))),
        }
        let message = format!("refused: {why}");
        send_progress(&Progress::Visit(ClientConnection {
            peer: peer.ip(),
            served: false,
            message,
        }));
    }
}

fn refusal_for(failure: &Failure) -> Refusal {
    match failure {
        Failure::Garbled { .. } | Failure::Silence | Failure::Closed => Refusal::NotUnderstood,
        Failure::NoDevice | Failure::NoGid | Failure::Port { .. } => Refusal::NoDevice,
        Failure::Call { limit_bytes: Some(_), .. } => Refusal::Memlock,
        Failure::Call { errno: Errno::EOPNOTSUPP, .. } => Refusal::Unsupported,
        _ => Refusal::Failed,
    }
}

fn serve_tcp(
    options: &ServeOptions,
    stream: &TcpStream,
    peer: SocketAddr,
) -> Result<String, Failure> {
    let theirs: Offer = tcp::receive(stream, Instant::now() + HANDSHAKE)?;
    let local = stream.local_addr().map_err(|error| sys::failed("getsockname", error))?;
    let holder = PortChoice::holding(canonical(local), peer);
    let named =
        options.device.as_ref().map(|device| PortChoice::named(device, holder.as_ref(), peer));
    let choice = named.or(holder).or_else(PortChoice::by_lid).ok_or(Failure::NoDevice)?;
    let mut local = choice.open(&theirs.end.gid_type)?;
    local.class = theirs.class;
    if theirs.qps.is_empty() {
        tcp::send(stream, &Answer::Ok(local.description()))?;
        return Ok(format!("described {}", local.end.device));
    }
    // Otherwise a client could aim this host's packets at a third.
    if local.port.is_ethernet && theirs.end.gid.to_canonical() != peer.ip() {
        return Err(Refusal::ForeignGid.into());
    }
    if theirs.qps.len() > 1 && !local.context.has_srq {
        return Err(Refusal::Unsupported.into());
    }
    let link = Link::raw(&local, theirs.qps.len())?.until_closed(stream)?;
    link.connect(&local, &theirs)?;
    let window = Some(link.scratch.window());
    tcp::send(stream, &Answer::Ok(Offer { window, ..link.offer(&local) }))?;
    Ok(echo(link, "raw verbs"))
}

fn serve_cm(id: &Arc<Id>, private: &[u8]) -> Result<String, Failure> {
    if !private.starts_with(&handshake::greeting()) {
        return Err(Refusal::NotUnderstood.into());
    }
    let link = Link::through(id, SCRATCH_BYTES)?;
    id.accept(&handshake::private_answer(Ok(link.scratch.window())))?;
    id.next_event(Instant::now() + 2 * HANDSHAKE)?
        .expect(CmEvent::ESTABLISHED)
        .map_err(|_| Failure::Closed)?;
    Ok(echo(link, "rdma_cm"))
}

fn echo(mut link: Link, way: &str) -> String {
    match link.echo(Instant::now() + VISIT) {
        Failure::Closed => format!("served through {way}"),
        Failure::Silence => format!("served through {way}, until its time was up"),
        failure => format!("served through {way}, until {failure}"),
    }
}

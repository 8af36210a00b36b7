//! Whether a host answers plain IP: a ping, or a refusal from the unused TCP port.
//!
//! Both are tried, since a ping needs a privilege and a firewall may drop either.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, ipproto, sockopt};

use crate::model::probe::{Failure, Plan, Stage, Step, UNUSED_PORT};
use crate::source::clock;

const LIMIT: Duration = Duration::from_secs(4);
const PING_EVERY: Duration = Duration::from_millis(500);
const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

/// The local address from which IP reaches the peer. No packet is sent.
pub fn route_source(plan: &Plan) -> io::Result<SocketAddr> {
    let socket = net::socket_with(family(plan.peer), SocketType::DGRAM, FLAGS, None)?;
    let socket = UdpSocket::from(socket);
    socket.connect(plan.peer_at(UNUSED_PORT))?;
    let mut source = socket.local_addr()?;
    source.set_port(0);
    Ok(source)
}

pub fn stage(plan: &Plan, deadline: Duration) -> Stage {
    let start = Instant::now();
    let result = answer(plan, start + LIMIT.min(deadline));
    let stage = Stage::new(Step::Ip, Some(plan.peer.ip().into()), None);
    stage.ended(result.map(str::to_owned)).timed(clock::now().time, start.elapsed())
}

fn answer(plan: &Plan, end: Instant) -> Result<&'static str, Failure> {
    let mut ping = Ping::open(plan.peer_at(0));
    let mut tcp = knock(plan.peer_at(UNUSED_PORT));
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        if let Some(ping) = &mut ping {
            ping.send_if_due();
        }
        let sockets = [
            ping.as_ref().map(|ping| PollFd::new(&ping.socket, PollFlags::IN)),
            tcp.as_ref().map(|socket| PollFd::new(socket, PollFlags::OUT)),
        ];
        let mut sockets = Vec::from_iter(sockets.into_iter().flatten());
        if sockets.is_empty() {
            break;
        }
        let _ = poll(&mut sockets, Timespec::try_from(left.min(PING_EVERY)).ok().as_ref());
        let tcp_ended = sockets.last().is_some_and(|last| !last.revents().is_empty());
        if ping.as_ref().is_some_and(Ping::is_answered) {
            return Ok("the host answers a ping");
        }
        if let Some(socket) = tcp.take_if(|_| tcp_ended)
            && let Ok(Ok(()) | Err(Errno::CONNREFUSED)) = sockopt::socket_error(&socket)
        {
            return Ok("the host answers TCP");
        }
    }
    Err(Failure::Silence)
}

fn family(address: SocketAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 }
}

fn knock(address: SocketAddr) -> Option<OwnedFd> {
    let socket = net::socket_with(family(address), SocketType::STREAM, FLAGS, None).ok()?;
    matches!(net::connect(&socket, &address), Ok(()) | Err(Errno::INPROGRESS)).then_some(socket)
}

struct Ping {
    socket: OwnedFd,
    is_ipv4: bool,
    /// A raw IPv4 socket delivers the IP header too.
    has_header: bool,
    token: [u8; 8],
    due: Instant,
}

impl Ping {
    fn open(address: SocketAddr) -> Option<Self> {
        let is_ipv4 = address.is_ipv4();
        let protocol = Some(if is_ipv4 { ipproto::ICMP } else { ipproto::ICMPV6 });
        let open =
            |kind| Some((net::socket_with(family(address), kind, FLAGS, protocol).ok()?, kind));
        let (socket, kind) = open(SocketType::DGRAM).or_else(|| open(SocketType::RAW))?;
        net::connect(&socket, &address).ok()?;
        let (has_header, token) = (is_ipv4 && kind == SocketType::RAW, fastrand::u64(..));
        Some(Self { socket, is_ipv4, has_header, token: token.to_be_bytes(), due: Instant::now() })
    }

    fn send_if_due(&mut self) {
        if Instant::now() < self.due {
            return;
        }
        self.due = Instant::now() + PING_EVERY;
        let request: u8 = if self.is_ipv4 { 8 } else { 128 };
        let words =
            self.token.as_chunks().0.iter().map(|word| u32::from(u16::from_be_bytes(*word)));
        let fold = |sum: u32| (sum & 0xffff) + (sum >> 16);
        let sum = fold(fold(words.sum::<u32>() + (u32::from(request) << 8)));
        let [.., high, low] = (!sum).to_be_bytes();
        let packet = [[request, 0, high, low, 0, 0, 0, 0], self.token].concat();
        let _ = rustix::io::write(&self.socket, &packet);
    }

    fn is_answered(&self) -> bool {
        let mut packet = [0; 128];
        let Ok(length) = rustix::io::read(&self.socket, &mut packet) else { return false };
        let start = if self.has_header { usize::from(packet[0] & 0xf) * 4 } else { 0 };
        let reply = if self.is_ipv4 { 0 } else { 129 };
        let message = packet.get(start..length).unwrap_or_default();
        message.first() == Some(&reply) && message.ends_with(&self.token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::probe::{Depth, StageOutcome};

    #[test]
    fn this_host_answers() {
        let plan = Plan { peer: ([127, 0, 0, 1], 0).into(), device: None, depth: Depth::Path };
        assert_eq!(stage(&plan, LIMIT).outcome, StageOutcome::Ok);
    }
}

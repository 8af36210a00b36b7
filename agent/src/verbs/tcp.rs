//! The handshake's frames over TCP, each within a deadline.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rdmatrace::model::probe::Failure;
use rdmatrace::model::probe::handshake::{self, Frame};
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, SocketType};

use crate::sys::{failed, wait};

pub fn connect(
    from: Option<SocketAddr>,
    to: SocketAddr,
    limit: Duration,
) -> Result<TcpStream, Failure> {
    let family = if to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let connected = net::socket(family, SocketType::STREAM, None).and_then(|socket| {
        from.map_or(Ok(()), |from| net::bind(&socket, &from))?;
        set_socket_timeout(&socket, Timeout::Send, Some(limit))?;
        net::connect(&socket, &to).map(|()| socket.into())
    });
    connected.map_err(|error| match error {
        Errno::INPROGRESS => Failure::Silence,
        _ => failed("TCP connect", error),
    })
}

/// A frame fits a new socket's buffer, so this does not wait.
pub fn send(mut stream: &TcpStream, message: &impl Frame) -> Result<(), Failure> {
    stream.write_all(&handshake::frame(message)).map_err(broken)
}

pub fn receive<M: Frame>(mut stream: &TcpStream, deadline: Instant) -> Result<M, Failure> {
    let (mut bytes, mut piece) = (Vec::new(), [0; 1024]);
    loop {
        let parsed =
            handshake::parse(&bytes).map_err(|it| Failure::Garbled { text: it.to_string() });
        if let Some(message) = parsed? {
            return Ok(message);
        }
        wait(&[stream.as_fd()], deadline)?;
        match stream.read(&mut piece).map_err(broken)? {
            0 => return Err(Failure::Closed),
            length => bytes.extend(piece.iter().take(length)),
        }
    }
}

fn broken(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Failure::Closed,
        _ => failed("TCP", error),
    }
}

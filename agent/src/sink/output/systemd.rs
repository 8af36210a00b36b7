//! Tells systemd that the agent is ready, alive or stopping, and what `systemctl status` should say.

use std::collections::BTreeMap;
use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use crate::model::{Cause, Entry, Event};

/// The socket never waits: on a host with a hung mount, systemd itself may be stuck.
pub struct Notifier {
    socket: UnixDatagram,
    address: SocketAddr,
    /// How often the watchdog is pinged, if there is one.
    interval: Option<Duration>,
    last_ping: Instant,
    ready: bool,
    open: BTreeMap<String, Cause>,
    /// The status that systemd has is out of date.
    is_stale: bool,
}

impl Notifier {
    pub fn from_environment() -> Option<Self> {
        let name = env::var_os("NOTIFY_SOCKET")?;
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(&name),
        };
        let socket = UnixDatagram::unbound().ok()?;
        socket.set_nonblocking(true).ok()?;
        let timeout = env::var("WATCHDOG_USEC").ok().and_then(|micros| micros.parse().ok());
        Some(Self {
            socket,
            address: address.ok()?,
            interval: timeout.map(|micros| Duration::from_micros(micros) / 4),
            last_ping: Instant::now(),
            ready: false,
            open: BTreeMap::new(),
            is_stale: false,
        })
    }

    pub fn observe(&mut self, entry: &Entry) {
        match (&entry.event, &entry.incident) {
            (Event::AgentStart(_), _) => {
                self.ready = true;
                self.report();
            }
            (Event::AgentStop(_), _) => _ = self.notify("STOPPING=1"),
            (Event::IncidentOpened(verdict) | Event::IncidentUpdated(verdict), Some(id)) => {
                self.is_stale |= self.open.insert(id.clone(), verdict.cause) != Some(verdict.cause);
            }
            (Event::IncidentResolved(_), Some(id)) => {
                self.is_stale |= self.open.remove(id).is_some()
            }
            _ => {}
        }
    }

    pub fn heartbeat(&mut self) {
        if self.ready && self.is_stale {
            self.report();
        }
        if self.interval.is_some_and(|interval| self.last_ping.elapsed() >= interval)
            && self.notify("WATCHDOG=1")
        {
            self.last_ping = Instant::now();
        }
    }

    fn report(&mut self) {
        let mut causes: Vec<&str> = self.open.values().map(|cause| cause.id()).collect();
        causes.sort_unstable();
        causes.dedup();
        let status = match self.open.len() {
            0 => "No incident is open".to_owned(),
            open => format!("{open} open: {}", causes.join(", ")),
        };
        self.is_stale = !self.notify(&format!("READY=1\nSTATUS={status}"));
    }

    fn notify(&self, message: &str) -> bool {
        self.socket.send_to_addr(message.as_bytes(), &self.address).is_ok()
    }
}

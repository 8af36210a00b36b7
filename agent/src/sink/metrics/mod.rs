//! The Prometheus endpoint. No label holds a QP number or a process, and few hold a peer.

mod counts;
mod http;
mod page;
mod peers;
mod traffic;
mod values;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;

use self::values::Values;
use crate::model::Entry;

/// Reads a flag: a port alone is on loopback.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse())
        .map_err(|_| "give a port for loopback, or an IP address and a port, such as 0.0.0.0:9754 or [::]:9754")
}

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Values>>);

impl Metrics {
    pub fn serve(address: SocketAddr) -> anyhow::Result<Self> {
        let metrics = Self::default();
        let served = metrics.clone();
        TcpListener::bind(address)
            .and_then(|listener| http::serve(listener, move || served.page()))
            .with_context(|| format!("cannot serve metrics at {address}"))?;
        Ok(metrics)
    }

    /// What a scrape gets.
    pub fn page(&self) -> String {
        self.values().page()
    }

    /// Sets the name by which a fleet's alerts call this host.
    pub fn name_host(&self, host: &str) {
        host.clone_into(&mut self.values().peers.host);
    }

    pub fn observe(&self, entry: &Entry) {
        self.count(entry, false);
    }

    pub(crate) fn count(&self, entry: &Entry, is_muted: bool) {
        let mut values = self.values();
        values.observe(entry);
        values.mark(entry, is_muted);
    }

    /// Notes that the main loop is running, and how many lines each output has lost so far.
    pub fn heartbeat<'a>(&self, lost: impl Iterator<Item = (&'a str, u64)>) {
        self.values().heartbeat(lost);
    }

    fn values(&self) -> MutexGuard<'_, Values> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_leaves_loopback() {
        let read = ["80", "localhost:80", "[::]:80"].map(|text| address(text).unwrap().to_string());
        assert_eq!(read, ["127.0.0.1:80", "127.0.0.1:80", "[::]:80"]);
        assert!([":80", "0.0.0.0", "65536", "host:80"].iter().all(|text| address(text).is_err()));
    }
}

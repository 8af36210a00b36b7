//! What is known of each QP.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::model::{Entry, Event, Mono, Name, QpInfo, QpState, QpType, Subject};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PortId {
    pub device: Name,
    pub port: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QpId {
    pub device: Name,
    number: Number,
}

/// A QP's number, and for QP 0 and QP 1 its port: each port has its own.
type Number = (u32, u32);

impl QpId {
    pub fn new(device: &str, num: u32, port: Option<u32>) -> Self {
        let port = if num <= 1 { port.unwrap_or(1) } else { 0 };
        Self { device: device.into(), number: (num, port) }
    }

    /// QP 1 of a port.
    pub fn management(port: &PortId) -> Self {
        Self::new(&port.device, 1, Some(port.port))
    }
}

pub fn qp_of(subject: &Subject) -> Option<QpId> {
    let device = subject.device.as_ref()?;
    Some(QpId::new(&device.name, subject.qp?.num, device.port))
}

pub fn port_of(subject: &Subject) -> Option<PortId> {
    let device = subject.device.as_ref()?;
    Some(PortId { device: device.name.clone(), port: device.port? })
}

#[derive(Clone, Debug, Default)]
pub struct QpRecord {
    pub subject: Subject,
    pub qp_type: Option<QpType>,
    pub state: Option<QpState>,
    /// It was last seen, or asked to be, short of RTR.
    pub never_connected: bool,
    /// Its own first error has been seen.
    pub has_failed: bool,
    pub route_from: Option<IpAddr>,
    /// When its owner asked for ERR.
    pub drained: Option<Mono>,
    /// When the connection manager said that the connection was closed.
    pub closed: Option<Mono>,
    pub gone: Option<Mono>,
    /// When it was last known to exist. `None` if that is in doubt.
    pub seen: Option<Mono>,
    /// Its last sequence number, and in how many queries in a row that had risen.
    send_psn: Option<(u32, u8)>,
}

impl QpRecord {
    pub fn note_send_psn(&mut self, psn: u32) {
        // The numbers have 24 bits, and wrap.
        let has_risen = |(last, _): &(u32, u8)| (psn.wrapping_sub(*last) << 8).cast_signed() > 0;
        let rises = self.send_psn.filter(has_risen).map_or(0, |(_, rises)| rises.saturating_add(1));
        self.send_psn = Some((psn, rises));
    }

    /// The sequence number of a QP that only retries goes back and forth.
    pub fn makes_progress(&self) -> bool {
        self.send_psn.is_some_and(|(_, rises)| rises >= 2)
    }

    /// It was last seen short of RTR. The kernel can skip a hook, so it may have connected since.
    pub fn may_have_connected_unseen(&self) -> bool {
        matches!(self.state, Some(QpState::RESET | QpState::INIT)) && self.gone.is_none()
    }

    /// Whether the entry lists it as failed, with a remote number that only a connection gives.
    pub fn connected_unseen(&self, Entry { subject, event, .. }: &Entry) -> bool {
        self.may_have_connected_unseen()
            && matches!(event, Event::QpListed(QpInfo { state: QpState::ERR, .. }))
            && subject.qp.is_some_and(|qp| qp.remote_num.is_some())
    }

    /// Connected to one peer, and not being taken down.
    pub fn is_in_use(&self) -> bool {
        let is_connected = self.subject.peer.is_some() || self.qp_type == Some(QpType::RC);
        is_connected && !self.never_connected && self.drained.is_none() && self.closed.is_none()
    }
}

/// By device and then by number, so that a look-up among many QPs compares few names.
#[derive(Default)]
pub struct QpTable {
    devices: BTreeMap<Name, BTreeMap<Number, Box<QpRecord>>>,
    count: usize,
}

impl QpTable {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn get(&self, QpId { device, number }: &QpId) -> Option<&QpRecord> {
        self.devices.get(device)?.get(number).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, QpId { device, number }: &QpId) -> Option<&mut QpRecord> {
        self.devices.get_mut(device)?.get_mut(number).map(Box::as_mut)
    }

    pub fn get_or_add(&mut self, QpId { device, number }: QpId) -> &mut QpRecord {
        self.devices.entry(device).or_default().entry(number).or_insert_with(|| {
            self.count += 1;
            Box::default()
        })
    }

    pub fn remove(&mut self, QpId { device, number }: &QpId) -> Option<Box<QpRecord>> {
        let qps = self.devices.get_mut(device)?;
        let removed = qps.remove(number)?;
        self.count -= 1;
        if qps.is_empty() {
            self.devices.remove(device);
        }
        Some(removed)
    }

    pub fn on(&self, device: &str) -> impl Iterator<Item = &QpRecord> + use<'_> {
        self.devices.get(device).into_iter().flat_map(BTreeMap::values).map(Box::as_ref)
    }

    pub fn all(&self) -> impl Iterator<Item = &QpRecord> {
        self.devices.values().flat_map(BTreeMap::values).map(Box::as_ref)
    }
}

//! The addresses, GIDs and LIDs by which other hosts know this one.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::model::*;

/// Of one port, and of all.
const PORT_LIMIT: usize = 8;
const LIMIT: usize = 128;

/// Each is kept until another takes its place: a port that is down loses them, and is blamed by them.
#[derive(Default)]
pub struct OwnAddresses(BTreeMap<Peer, Device>);

impl OwnAddresses {
    /// Returns whether they have changed.
    pub fn note(&mut self, entry: &Entry) -> bool {
        match &entry.event {
            Event::DeviceState(device) => {
                let before = self.0.clone();
                device
                    .ports
                    .iter()
                    .filter(|port| port.is_active())
                    .for_each(|port| self.note_port(device, port));
                self.0 != before
            }
            // IPoIB's addresses are in no GID table.
            Event::CmEvent(CmNotice { local: Some(local), .. })
            | Event::CmListed(CmInfo { local: Some(local), .. }) => {
                let port = entry.subject.device.as_ref().filter(|it| it.port.is_some());
                let addr = local.addr.filter(|addr| !addr.is_unspecified() && !addr.is_loopback());
                addr.zip(port).is_some_and(|(addr, port)| {
                    self.add(addr.into(), Device::new(&port.name, port.port))
                })
            }
            Event::DeviceMoved(_) => {
                self.0
                    .extract_if(.., |_, port| Some(&*port.name) == entry.subject.device_name())
                    .count()
                    > 0
            }
            _ => false,
        }
    }

    fn note_port(&mut self, device: &DeviceInfo, info: &PortInfo) {
        let port = Device::new(&device.name, Some(info.port));
        let of_gid = |entry: &Gid| match info.is_ethernet() && !entry.gid.is_unicast_link_local() {
            true => IpAddr::from(entry.gid).into(),
            false => Peer { gid: Some(entry.gid), ..Peer::default() },
        };
        let lid =
            info.lid.filter(|&lid| lid != 0).map(|lid| Peer { lid: Some(lid), ..Peer::default() });
        self.0.retain(|name, own| *own != port || (name.addr.is_some() && !info.is_ethernet()));
        lid.into_iter()
            .chain(info.gids.iter().map(of_gid))
            .for_each(|name| _ = self.add(name, port.clone()));
    }

    fn add(&mut self, name: Peer, port: Device) -> bool {
        let has_room = || {
            self.0.len() < LIMIT && self.0.values().filter(|own| **own == port).count() < PORT_LIMIT
        };
        self.0.get(&name) != Some(&port)
            && has_room()
            && self.0.insert(name, port.clone()) != Some(port)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Peer, &Device)> {
        self.0.iter()
    }

    /// The `agent.addresses` line.
    pub fn line(&self, at: Moment) -> Entry {
        let addresses = Vec::from_iter(
            self.iter().map(|(&peer, device)| OwnAddress { peer, device: device.clone() }),
        );
        let names = Vec::from_iter(addresses.iter().take(PORT_LIMIT).map(|it| it.peer.to_string()));
        let message = format!("Other hosts know this one as {}", names.join(", "));
        let event = Event::AgentAddresses(AddressList { addresses });
        Entry {
            at,
            event,
            severity: Severity::Info,
            message,
            incident: None,
            subject: Subject::default(),
        }
    }
}

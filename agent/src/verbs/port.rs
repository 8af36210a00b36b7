//! The local device, port and GID that the probe uses, chosen by address and never by list order.

use std::net::SocketAddr;
use std::sync::Arc;

use rdmatrace::model::probe::handshake::Offer;
use rdmatrace::model::probe::{
    ETHERNET, End, Failure, GID_V2, INFINIBAND, IWARP, ROCE, Step, TrafficClass, choose_gid,
};
use rdmatrace::model::{Device, PortState};

use crate::checklist::{Checklist, LOCAL};
use crate::sys::{self, Context, Destination, Id, Pd, Port, Region};

/// More than the old default limit on locked memory, and less than any real program needs.
const MEMORY_BYTES: u32 = 1 << 20;

pub struct LocalPort {
    pub context: Arc<Context>,
    pub port: Port,
    pub pkey_index: u16,
    gid_index: u8,
    pub end: End,
    /// The port's own IP address, where one is known.
    pub source: Option<SocketAddr>,
    pub class: TrafficClass,
}

/// A device, and what is known of the way from it to a peer.
#[derive(Clone, Default)]
pub struct PortChoice {
    pub device: Device,
    /// The address that the device holds on the route.
    pub source: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
    pub pkey: Option<u16>,
}

/// Every port of the named device, or of all, by name.
pub fn ports(named: Option<&Device>) -> impl Iterator<Item = (Arc<Context>, Port)> {
    let mut names = sys::device_names();
    names.retain(|name| named.is_none_or(|device| device.name == *name));
    names.sort();
    let wanted = named.and_then(|device| device.port);
    let contexts = names.into_iter().filter_map(|name| Context::open(&name).ok());
    let ports = contexts.flat_map(|context| {
        (1..=context.ports)
            .filter_map(move |number| Some((context.clone(), context.port(number).ok()?)))
    });
    ports.filter(move |(_, port)| wanted.is_none_or(|wanted| wanted == u32::from(port.number)))
}

fn name(context: &Context, port: Port) -> Device {
    Device::new(&context.name, Some(port.number.into()))
}

impl PortChoice {
    /// The port that holds the local address `source`. rdma_cm knows it on every transport; where
    /// that is broken, a RoCE port's GIDs still tell.
    pub fn holding(source: SocketAddr, peer: SocketAddr) -> Option<Self> {
        let bound = Id::new().and_then(|id| id.bind(source).map(|()| id)).ok();
        let (device, pkey) = match bound.and_then(|id| Some((id.device()?, id.pkey()))) {
            Some((device, pkey)) => (device, Some(pkey)),
            None => {
                let (context, port) = ports(None).find(|(context, port)| {
                    let gids = context.gids(port.number).unwrap_or_default();
                    port.is_ethernet && gids.iter().any(|it| it.gid.to_canonical() == source.ip())
                })?;
                (name(&context, port), None)
            }
        };
        Some(Self { device, source: Some(source), peer: Some(peer), pkey })
    }

    /// The named device, with the route's source address and P_Key if the route uses it.
    pub fn named(device: &Device, routed: Option<&Self>, peer: SocketAddr) -> Self {
        let is_same = |routed: &&Self| {
            routed.device.name == device.name
                && device.port.is_none_or(|it| routed.device.port == Some(it))
        };
        let other = || Self { device: device.clone(), peer: Some(peer), ..Self::default() };
        routed.filter(is_same).cloned().unwrap_or_else(other)
    }

    /// InfiniBand needs no IP address: the TCP handshake for raw verbs can use any network.
    pub fn by_lid() -> Option<Self> {
        let (context, port) =
            ports(None).find(|(_, port)| !port.is_ethernet && port.state == PortState::ACTIVE)?;
        Some(Self { device: name(&context, port), ..Self::default() })
    }

    /// The chosen port, or else the device's first active one.
    fn port(&self, context: &Context) -> Result<Port, Failure> {
        let is_active =
            |number: &u8| context.port(*number).is_ok_and(|it| it.state == PortState::ACTIVE);
        let named = self.device.port.and_then(|number| number.try_into().ok());
        context.port(named.or_else(|| (1..=context.ports).find(is_active)).unwrap_or(1))
    }

    /// Takes a GID of the type `preferred` if there is a choice.
    pub fn open(&self, preferred: &str) -> Result<LocalPort, Failure> {
        let context = Context::open(&self.device.name)?;
        self.on(&context, active(self.port(&context)?)?, preferred)
    }

    pub fn open_stage(&self, list: &mut Checklist) -> Result<Arc<Context>, Failure> {
        list.stage(Step::Open, LOCAL, |_, _| {
            let context = Context::open(&self.device.name)?;
            let words = match &context.firmware {
                Some(firmware) => format!("firmware {firmware}"),
                None => "opened".into(),
            };
            Ok((context, words))
        })
    }

    /// [`PortChoice::open`] as the stages `port` and `gid`.
    pub fn port_stages(
        &self,
        list: &mut Checklist,
        context: &Arc<Context>,
    ) -> Result<LocalPort, Failure> {
        let port = list.stage(Step::Port, LOCAL, |list, _| {
            let port = self.port(context)?;
            list.transport = Some(transport(context, port));
            active(port)?;
            list.device = Some(name(context, port));
            let words =
                format!("port {} is active: {}, MTU {}", port.number, link_layer(port), port.mtu);
            Ok((port, words))
        })?;
        list.stage(Step::Gid, LOCAL, |list, _| {
            let local = self.on(context, port, GID_V2)?;
            list.device = Some(local.end.device.clone());
            let End { gid, gid_type, lid, .. } = &local.end;
            let kind = lid.map_or(gid_type.clone(), |lid| format!("LID {lid}"));
            let words = format!("index {}: {gid} ({kind})", local.gid_index);
            Ok((local, words))
        })
    }

    fn on(
        &self,
        context: &Arc<Context>,
        port: Port,
        preferred: &str,
    ) -> Result<LocalPort, Failure> {
        let gids = context.gids(port.number)?;
        let is_roce = port.is_ethernet && !context.is_iwarp;
        let [source, peer] = [self.source, self.peer].map(|it| it.map(|address| address.ip()));
        let gid = if is_roce { choose_gid(&gids, source, peer, preferred) } else { gids.first() };
        let gid = gid.ok_or(Failure::NoGid)?;
        let pkey = context.pkey(port.number, self.pkey).filter(|_| !context.is_iwarp);
        let end = End {
            device: Device { netdev: gid.netdev.as_ref().map(Into::into), ..name(context, port) },
            link_layer: link_layer(port).into(),
            transport: transport(context, port).into(),
            mtu: port.mtu,
            gid: gid.gid,
            gid_type: gid.gid_type.clone().unwrap_or_default(),
            lid: (!port.is_ethernet).then_some(port.lid),
            pkey: pkey.map(|(_, pkey)| pkey),
            firmware: context.firmware.clone(),
        };
        // A RoCE GID is an address; the peer's scope goes with a link-local one.
        let of_gid = self.source.or(self.peer).filter(|_| is_roce).map(|mut address| {
            address.set_ip(gid.gid.to_canonical());
            address.set_port(0);
            address
        });
        Ok(LocalPort {
            context: context.clone(),
            port,
            pkey_index: pkey.map_or(0, |(index, _)| index),
            gid_index: gid.index as u8,
            end,
            source: of_gid.or(self.source),
            class: TrafficClass::default(),
        })
    }
}

fn active(port: Port) -> Result<Port, Failure> {
    if port.state == PortState::ACTIVE {
        Ok(port)
    } else {
        Err(Failure::Port { state: port.state })
    }
}

pub fn transport(context: &Context, port: Port) -> &'static str {
    match (context.is_iwarp, port.is_ethernet) {
        (true, _) => IWARP,
        (false, true) => ROCE,
        (false, false) => INFINIBAND,
    }
}

fn link_layer(port: Port) -> &'static str {
    if port.is_ethernet { ETHERNET } else { INFINIBAND }
}

impl LocalPort {
    /// An offer that only describes this end.
    pub fn description(&self) -> Offer {
        Offer { end: self.end.clone(), qps: Vec::new(), psn: 0, window: None, class: self.class }
    }

    pub fn destination(&self, theirs: &Offer, own_psn: u32) -> Destination {
        let subnet = |end: &End| end.gid.to_bits() >> 64;
        let is_global = self.port.is_ethernet
            || self.port.needs_grh
            || subnet(&self.end) != subnet(&theirs.end);
        Destination {
            port: self.port.number,
            mtu: self.end.mtu.min(theirs.end.mtu),
            lid: theirs.end.lid.unwrap_or(0),
            global: is_global.then_some((self.gid_index, theirs.end.gid)),
            own_psn,
            class: self.class,
            peer_psn: theirs.psn,
        }
    }

    pub fn memory_stage(&self, list: &mut Checklist) -> Result<(), Failure> {
        list.check(Step::Memory, LOCAL, |_| {
            Region::private(&Pd::new(&self.context)?, MEMORY_BYTES)?;
            Ok(format!("registered {} KiB", MEMORY_BYTES / 1024))
        })
    }
}

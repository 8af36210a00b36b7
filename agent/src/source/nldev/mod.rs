//! RDMA netlink, for QPs, rdma_cm ids and a port's counters. It only ever reads.
//!
//! An open socket pins `ib_core`, so each request has its own, for as long as the answer takes.
//! A request can reach the firmware and never return: call this from the reader process only.

mod decode;
mod exchange;
mod mlx5;

use std::collections::{HashMap, HashSet};
use std::io;

pub(crate) use decode::ListedId;
pub use decode::{Connection, Holder, QueuePair};
use decode::{DEV_INDEX, PORT_INDEX, RES_LQPN};
use exchange::Exchange;

use crate::model::Peer;

const GET: u16 = 1;
const RES_QP_GET: u16 = 10;
const RES_CM_ID_GET: u16 = 11;
const STAT_GET: u16 = 17;
const RES_QP_GET_RAW: u16 = 19;

/// The devices' names, in the order of their creation.
pub fn device_names() -> io::Result<Vec<String>> {
    Exchange::dump(GET, &[])?.collect(|message| decode::device(message).map(|(_, name)| name))
}

/// One entry of a listing.
pub(crate) enum Resource<'a> {
    Qp(QueuePair),
    Id(ListedId<'a>),
}

/// The name of the device and the entry, from the start of an answer and one entry's attributes.
pub(crate) fn resource<'a>(answer: &[u8], entry: &'a [u8]) -> Option<(String, Resource<'a>)> {
    let (command, attributes) = exchange::command_and_attributes(answer)?;
    let resource = match command {
        RES_QP_GET => Resource::Qp(decode::qp(entry)?),
        RES_CM_ID_GET => Resource::Id(decode::id(entry)?),
        _ => return None,
    };
    Some((decode::device(decode::handle(attributes)?)?.1, resource))
}

/// A device, by its index, which the kernel does not give to another soon.
#[derive(Clone, Copy, Debug)]
pub struct Handle(u32);

/// A device as netlink lists it.
pub(crate) struct Listed {
    pub handle: Handle,
    /// It is the subnet management interface of another device.
    pub is_smi: bool,
}

pub(crate) fn find(name: &str) -> io::Result<Listed> {
    let named = |message: &[u8]| {
        let (index, _) = decode::device(message).filter(|(_, own)| own == name)?;
        Some(Listed { handle: Handle(index), is_smi: decode::is_smi(message) })
    };
    Exchange::dump(GET, &[])?.collect(named)?.pop().ok_or_else(|| rustix::io::Errno::NODEV.into())
}

/// The answer about one QP.
pub enum Lookup {
    Found(QueuePair),
    Gone,
    /// It exists, on another port or on none yet.
    Elsewhere,
}

impl Handle {
    pub fn named(name: &str) -> io::Result<Self> {
        find(name).map(|listed| listed.handle)
    }

    /// Every rdma_cm id. This costs no firmware command.
    pub fn connections(self) -> io::Result<Vec<Connection>> {
        Exchange::dump(RES_CM_ID_GET, &[(DEV_INDEX, self.0)])?.collect(decode::connections)
    }

    /// Every QP, a page at a time. Nothing is queried yet.
    pub fn qps(self) -> io::Result<QpDump> {
        self.qps_of_ports(&[])
    }

    /// The same, but if a QP cannot be queried, the rest are listed through `ports`.
    pub(crate) fn qps_of_ports(self, ports: &[u32]) -> io::Result<QpDump> {
        let of_port =
            |&port| Exchange::dump(RES_QP_GET, &[(DEV_INDEX, self.0), (PORT_INDEX, port)]);
        let by_port = ports.iter().map(of_port).collect::<io::Result<_>>()?;
        Ok(QpDump::new(Exchange::dump(RES_QP_GET, &[(DEV_INDEX, self.0)])?, by_port))
    }

    /// All of a port's driver counters, read at one moment.
    pub(crate) fn counters(self, port: u32) -> io::Result<HashMap<String, u64>> {
        let exchange = Exchange::single(STAT_GET, &[(DEV_INDEX, self.0), (PORT_INDEX, port)])?;
        Ok(exchange.collect(decode::counters)?.into_iter().collect())
    }

    /// A connected QP's peer, from the adapter's own record of the QP. It needs CAP_NET_ADMIN.
    pub(crate) fn peer_of(self, qp: &QueuePair, is_roce: bool) -> io::Result<Option<Peer>> {
        let Some((port, remote_num)) = qp.port.zip(qp.remote_num) else { return Ok(None) };
        let attributes = [(DEV_INDEX, self.0), (PORT_INDEX, port), (RES_LQPN, qp.num)];
        let peer = |message: &[u8]| mlx5::peer(decode::raw(message)?, qp.num, remote_num, is_roce);
        Ok(Exchange::single(RES_QP_GET_RAW, &attributes)?.collect(peer)?.pop())
    }

    /// Queries one QP. The kernel answers only if the port is the QP's own.
    pub fn qp(self, port: u32, num: u32) -> io::Result<Lookup> {
        // Every port has a QP 0 and a QP 1, which newer kernels file under the port's number.
        if num <= 1 {
            let tagged = self.qp_by_id(port, num | port << 24)?;
            if !matches!(tagged, Lookup::Gone) {
                return Ok(tagged);
            }
        }
        self.qp_by_id(port, num)
    }

    fn qp_by_id(self, port: u32, id: u32) -> io::Result<Lookup> {
        let attributes = [(DEV_INDEX, self.0), (PORT_INDEX, port), (RES_LQPN, id)];
        match Exchange::single(RES_QP_GET, &attributes)?.collect(decode::qp) {
            Ok(mut found) => Ok(found.pop().map_or(Lookup::Elsewhere, Lookup::Found)),
            Err(error) => match error.raw_os_error() {
                Some(libc::ENOENT) => Ok(Lookup::Gone),
                Some(libc::EAGAIN) => Ok(Lookup::Elsewhere),
                _ => Err(error),
            },
        }
    }
}

/// The kernel ends a dump at the first QP that it cannot query, such as an RSS QP. Those have no
/// port, and a dump of one port skips them.
pub struct QpDump {
    /// `None` once it has failed.
    whole: Option<Exchange>,
    by_port: Vec<Exchange>,
    listed: HashSet<(u32, Option<u32>)>,
}

impl QpDump {
    /// About as many QPs as fit a page.
    pub const PAGE: u32 = 50;

    fn new(whole: Exchange, by_port: Vec<Exchange>) -> Self {
        Self { whole: Some(whole), by_port, listed: HashSet::new() }
    }

    /// Makes the kernel query the next page of QPs, and no more. `None` is the end.
    pub fn next_page(&mut self) -> io::Result<Option<Vec<QueuePair>>> {
        let mut page = match self.whole.as_mut().map(|whole| whole.next_page(decode::qps)) {
            Some(Err(_)) if !self.by_port.is_empty() => {
                self.whole = None;
                self.next_page_by_port()?
            }
            Some(page) => page?,
            None => self.next_page_by_port()?,
        };
        if let Some(qps) = &mut page {
            qps.retain(|qp| self.listed.insert((qp.num, qp.port)));
        }
        Ok(page)
    }

    fn next_page_by_port(&mut self) -> io::Result<Option<Vec<QueuePair>>> {
        while let Some(port) = self.by_port.last_mut() {
            match port.next_page(decode::qps)? {
                None => drop(self.by_port.pop()),
                page => return Ok(page),
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::decode::tests::{attribute, message};
    use super::*;

    fn page(qps: &[u32]) -> Vec<u8> {
        let entry = |num: &u32| {
            let fields =
                [attribute(21, &num.to_ne_bytes()), attribute(26, &[2]), attribute(27, &[3])];
            attribute(20, &fields.concat())
        };
        message(0x140a, &attribute(19, &Vec::from_iter(qps.iter().flat_map(entry))))
    }

    #[test]
    fn a_qp_that_cannot_be_queried_does_not_hide_the_rest() {
        let end = |errno: i32| message(3, &(-errno).to_ne_bytes());
        let (whole, _kernel) = Exchange::answered_with(&[page(&[5, 6]), end(libc::ENOSYS)]);
        let (port, _kernel) = Exchange::answered_with(&[page(&[5, 6]), page(&[8]), end(0)]);
        let mut dump = QpDump::new(whole, vec![port]);
        let listed = std::iter::from_fn(|| dump.next_page().unwrap()).flatten().map(|qp| qp.num);
        assert_eq!(Vec::from_iter(listed), [5, 6, 8]);
    }
}

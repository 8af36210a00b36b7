//! The kernel's answers, by the numbers of `rdma_netlink.h`. Memory keys are never decoded.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use netlink_packet_core::{parse_u8, parse_u32, parse_u64};

use crate::model::{CmState, Peer, QpState, QpType};
use crate::source::netlink::{all, at};

pub const DEV_INDEX: u16 = 1;
const DEV_NAME: u16 = 2;
pub const PORT_INDEX: u16 = 3;
const RES_QP: u16 = 19;
const RES_QP_ENTRY: u16 = 20;
pub const RES_LQPN: u16 = 21;
const RES_RQPN: u16 = 22;
const RES_SQ_PSN: u16 = 24;
const RES_TYPE: u16 = 26;
const RES_STATE: u16 = 27;
const RES_PID: u16 = 28;
const RES_KERN_NAME: u16 = 29;
const RES_CM_ID: u16 = 30;
const RES_CM_ID_ENTRY: u16 = 31;
const RES_PS: u16 = 32;
const RES_SRC_ADDR: u16 = 33;
const RES_DST_ADDR: u16 = 34;
const STAT_HWCOUNTERS: u16 = 80;
const STAT_HWCOUNTER_ENTRY: u16 = 81;
const STAT_HWCOUNTER_NAME: u16 = 82;
const STAT_HWCOUNTER_VALUE: u16 = 83;
const RES_RAW: u16 = 85;
const DEV_TYPE: u16 = 99;

/// Who made a resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Thread(u32),
    Module(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueuePair {
    pub num: u32,
    pub remote_num: Option<u32>,
    pub port: Option<u32>,
    pub qp_type: QpType,
    pub state: QpState,
    pub(crate) send_psn: Option<u32>,
    /// Unknown if it is a process outside this pid namespace.
    pub holder: Option<Holder>,
}

/// An rdma_cm id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    pub state: CmState,
    pub port: Option<u32>,
    pub qp: Option<u32>,
    pub local: Option<Peer>,
    pub peer: Option<Peer>,
    pub holder: Option<Holder>,
}

/// The same, with more of what the kernel holds for it.
pub struct ListedId<'a> {
    pub connection: Connection,
    pub port_space: Option<u32>,
    /// Each is a whole `sockaddr_storage`.
    pub local: Option<&'a [u8]>,
    pub remote: Option<&'a [u8]>,
}

/// The two attributes with which an answer begins, a device's index and name, from one that is cut short.
pub fn handle(start: &[u8]) -> Option<&[u8]> {
    const INDEX_BYTES: usize = 8;
    let name_bytes = usize::from(u16::from_ne_bytes(at(start, INDEX_BYTES)?));
    start.get(..INDEX_BYTES + name_bytes.next_multiple_of(4))
}

/// A device's index and name.
pub fn device(message: &[u8]) -> Option<(u32, String)> {
    Some((number(message, DEV_INDEX)?, text(message, DEV_NAME)?))
}

/// Whether a device is the subnet management interface of another.
pub fn is_smi(message: &[u8]) -> bool {
    byte(message, DEV_TYPE) == Some(1)
}

/// A port's driver counters, by name.
pub fn counters(message: &[u8]) -> Vec<(String, u64)> {
    let counter = |entry| {
        let value = parse_u64(all(entry, STAT_HWCOUNTER_VALUE).next()?).ok()?;
        Some((text(entry, STAT_HWCOUNTER_NAME)?, value))
    };
    table(message, STAT_HWCOUNTERS, STAT_HWCOUNTER_ENTRY).filter_map(counter).collect()
}

/// A resource in its driver's own format.
pub fn raw(message: &[u8]) -> Option<&[u8]> {
    all(message, RES_RAW).next()
}

pub fn qps(message: &[u8]) -> Vec<QueuePair> {
    table(message, RES_QP, RES_QP_ENTRY).filter_map(qp).collect()
}

pub fn qp(entry: &[u8]) -> Option<QueuePair> {
    Some(QueuePair {
        num: number(entry, RES_LQPN)?,
        remote_num: nonzero(entry, RES_RQPN),
        port: nonzero(entry, PORT_INDEX),
        qp_type: QpType(byte(entry, RES_TYPE)?),
        state: QpState(byte(entry, RES_STATE)?),
        send_psn: number(entry, RES_SQ_PSN),
        holder: holder(entry),
    })
}

pub fn connections(message: &[u8]) -> Vec<Connection> {
    table(message, RES_CM_ID, RES_CM_ID_ENTRY).filter_map(id).map(|id| id.connection).collect()
}

pub fn id(entry: &[u8]) -> Option<ListedId<'_>> {
    let [local, remote] = [RES_SRC_ADDR, RES_DST_ADDR].map(|kind| all(entry, kind).next());
    let connection = Connection {
        state: CmState(byte(entry, RES_STATE)?),
        port: nonzero(entry, PORT_INDEX),
        qp: nonzero(entry, RES_LQPN),
        local: local.and_then(address),
        // A listener's destination has a family and nothing else.
        peer: remote
            .and_then(address)
            .filter(|peer| !peer.addr.is_some_and(|addr| addr.is_unspecified())),
        holder: holder(entry),
    };
    Some(ListedId { connection, port_space: number(entry, RES_PS), local, remote })
}

fn holder(entry: &[u8]) -> Option<Holder> {
    let module = || text(entry, RES_KERN_NAME).map(Holder::Module);
    nonzero(entry, RES_PID).map(Holder::Thread).or_else(module)
}

/// A `sockaddr_storage`.
fn address(bytes: &[u8]) -> Option<Peer> {
    let addr = match i32::from(u16::from_ne_bytes(at(bytes, 0)?)) {
        libc::AF_INET => IpAddr::from(at::<4>(bytes, 4)?),
        libc::AF_INET6 => IpAddr::from(at::<16>(bytes, 8)?),
        AF_IB => {
            let gid = Some(Ipv6Addr::from(at::<16>(bytes, 8)?)).filter(|gid| !gid.is_unspecified());
            return gid.map(|gid| Peer { gid: Some(gid), ..Peer::default() });
        }
        _ => return None,
    };
    Some(SocketAddr::new(addr, u16::from_be_bytes(at(bytes, 2)?)).into())
}

const AF_IB: i32 = 27;

fn table(message: &[u8], table: u16, entry: u16) -> impl Iterator<Item = &[u8]> {
    all(message, table).flat_map(move |entries| all(entries, entry))
}

fn number(attributes: &[u8], kind: u16) -> Option<u32> {
    parse_u32(all(attributes, kind).next()?).ok()
}

fn nonzero(attributes: &[u8], kind: u16) -> Option<u32> {
    number(attributes, kind).filter(|&value| value != 0)
}

fn byte(attributes: &[u8], kind: u16) -> Option<u32> {
    parse_u8(all(attributes, kind).next()?).ok().map(u32::from)
}

fn text(attributes: &[u8], kind: u16) -> Option<String> {
    let bytes = all(attributes, kind).next()?.split(|&byte| byte == 0).next()?;
    Some(String::from_utf8_lossy(bytes).into_owned())
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::source::netlink::{Message, messages};

    pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
        let mut bytes =
            [&(value.len() as u16 + 4).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }

    pub fn message(kind: u16, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32 + 16).to_ne_bytes()[..], &kind.to_ne_bytes(), &[0; 10], payload]
            .concat()
    }

    fn listener() -> Vec<u8> {
        let endpoint = |port: u16| {
            [&(libc::AF_INET as u16).to_ne_bytes()[..], &port.to_be_bytes(), &[0; 124]].concat()
        };
        let entry = [
            attribute(RES_STATE, &[8]),
            attribute(RES_SRC_ADDR, &endpoint(20049)),
            attribute(RES_DST_ADDR, &endpoint(0)),
            attribute(RES_KERN_NAME, b"rpcrdma\0"),
        ];
        attribute(RES_CM_ID | 0x8000, &attribute(RES_CM_ID_ENTRY, &entry.concat()))
    }

    #[test]
    fn a_listener_has_a_port_and_no_peer() {
        let [found] = &connections(&listener())[..] else { panic!("one id") };
        assert_eq!((found.state, found.peer), (CmState::LISTEN, None));
        assert_eq!(found.local.unwrap().to_string(), "0.0.0.0:20049");
        assert_eq!(found.holder, Some(Holder::Module("rpcrdma".into())));
    }

    #[test]
    fn counters_and_sub_devices_are_decoded() {
        let entry = [attribute(82, b"out_of_buffer\0"), attribute(83, &7_u64.to_ne_bytes())];
        let answer = attribute(80 | 0x8000, &attribute(81 | 0x8000, &entry.concat()));
        assert_eq!(counters(&answer), [("out_of_buffer".to_owned(), 7)]);
        assert!(is_smi(&attribute(99, &[1])) && !is_smi(&answer));
    }

    #[test]
    fn a_dump_can_end_with_an_error() {
        let page = [message(0x140b, &listener()), message(3, &(-libc::EIO).to_ne_bytes())].concat();
        let found: Vec<_> = messages(&page).collect();
        assert_eq!(found, [Message::Attributes(&listener()), Message::End(libc::EIO)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn no_bytes_cause_a_panic(
            noise in prop::collection::vec(any::<u8>(), 0..200),
            damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..6),
            kind in 0..40_u16,
        ) {
            let mut damaged = message(0x140b, &listener());
            for (place, value) in damage {
                *place.get_mut(&mut damaged) = value;
            }
            let entry = [attribute(kind, &noise), attribute(RES_LQPN, &[1; 4]), attribute(RES_STATE, &[3])].concat();
            let nested = [(RES_QP, RES_QP_ENTRY), (RES_CM_ID, RES_CM_ID_ENTRY)]
                .map(|(table, row)| message(kind, &attribute(table, &attribute(row, &entry))));
            for page in [damaged, message(kind, &noise), nested.concat(), noise] {
                for found in messages(&page) {
                    if let Message::Attributes(bytes) = found {
                        device(bytes);
                        counters(bytes);
                        prop_assert!(qps(bytes).len() + connections(bytes).len() <= bytes.len());
                    }
                }
            }
        }
    }
}

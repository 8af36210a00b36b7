//! The peer's address in the raw QP context that mlx5 gives for `RES_QP_GET_RAW`.
//!
//! The answer is a row of segments, one of which holds the output of the firmware's QUERY_QP. The
//! offsets are those of `mlx5_ifc.h`, and every field is big-endian.

use std::iter;
use std::net::{IpAddr, Ipv6Addr};

use crate::model::Peer;

// In a segment.
const QP_NUM: usize = 8;
const QP_CONTEXT: usize = 16 + 24;
const REMOTE_QP_NUM: usize = QP_CONTEXT + 20;
const PRIMARY_PATH: usize = QP_CONTEXT + 24;
const GRH_AND_LID: usize = PRIMARY_PATH + 4;
const GID: usize = PRIMARY_PATH + 16;

const HAS_GRH: u32 = 1 << 23;

/// A segment must hold both QP numbers where they belong, so another format gives `None`.
pub fn peer(mut dump: &[u8], num: u32, remote_num: u32, is_roce: bool) -> Option<Peer> {
    let word = |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let mut segments = iter::from_fn(|| {
        let length = (word(dump, 0)? >> 16) as usize * 4;
        dump.split_off(..length).filter(|segment| !segment.is_empty())
    });
    let segment = segments.find(|segment| {
        word(segment, QP_NUM) == Some(num)
            && word(segment, REMOTE_QP_NUM).is_some_and(|field| field & 0xff_ffff == remote_num)
    })?;
    let gid = Ipv6Addr::from(*segment.get(GID..)?.first_chunk::<16>()?);
    let gid = Some(gid).filter(|gid| !gid.is_unspecified());
    if is_roce {
        // A link-local GID may come from the MAC address, and then no host has it as an IP address.
        let addr = gid.filter(|gid| !gid.is_unicast_link_local());
        let addr = addr.map(|gid| IpAddr::from(gid).to_canonical());
        return gid.map(|_| Peer { addr, gid, ..Peer::default() });
    }
    let field = word(segment, GRH_AND_LID)?;
    let (gid, lid) = (gid.filter(|_| field & HAS_GRH != 0), field & 0xffff);
    (lid != 0).then(|| Peer { gid, lid: Some(lid), ..Peer::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Made up from `mlx5_ifc.h`: an info segment, then QP 0x91 connected to QP 0x1a2 at LID 7.
    fn dump(gid: &str) -> Vec<u8> {
        let mut query_qp_out = [0; 256];
        query_qp_out[44..48].copy_from_slice(&[0x0c, 0x00, 0x01, 0xa2]);
        query_qp_out[55] = 7;
        query_qp_out[64..80].copy_from_slice(&gid.parse::<Ipv6Addr>().unwrap().octets());
        let info = [0, 4, 0xff, 0xfe, 0, 0, 0, 0, 0, 0, 0, 0x91, 0, 0, 0, 0];
        let header = [0, 68, 0x40, 0x10, 0, 0, 0, 0, 0, 0, 0, 0x91, 0, 0, 0, 0];
        [&info[..], &header, &query_qp_out].concat()
    }

    #[test]
    fn the_peer_is_an_address_on_roce_and_a_lid_on_infiniband() {
        let roce = peer(&dump("::ffff:192.0.2.9"), 0x91, 0x1a2, true).unwrap();
        assert_eq!((roce.addr, roce.lid), (Some([192, 0, 2, 9].into()), None));
        let infiniband = peer(&dump("fe80::9"), 0x91, 0x1a2, false);
        assert_eq!(infiniband, Some(Peer { lid: Some(7), ..Peer::default() }));
    }

    #[test]
    fn another_qp_or_a_cut_dump_gives_no_peer() {
        let dump = dump("::ffff:192.0.2.9");
        assert_eq!(peer(&dump, 0x91, 0x1a3, true), None);
        assert_eq!(peer(&dump, 0x92, 0x1a2, true), None);
        assert!((0..dump.len()).all(|end| peer(&dump[..end], 0x91, 0x1a2, true).is_none()));
        assert_eq!(peer(&[0; 300], 0, 0, true), None);
    }
}

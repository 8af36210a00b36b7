//! An Ethernet interface's flow control, by ethtool's and DCB's netlink.
//!
//! These requests take the kernel's lock on all interfaces and reach the firmware, so they belong in
//! the reader process.

use rustix::net::netlink::GENERIC;

use super::netlink::{self, all, at, attribute};
use crate::model::Directions;
use crate::model::setup::FlowControl;

/// Both families begin their messages with a header of this size.
const HEADER: usize = 4;
const NESTED: u16 = 1 << 15;

// From `ethtool_netlink.h`.
const PAUSE_GET: u8 = 21;
const PAUSE_RX: u16 = 3;
const PAUSE_TX: u16 = 4;
const PAUSE_TX_FRAMES: u16 = 2;
const PAUSE_RX_FRAMES: u16 = 3;
const FEC_GET: u8 = 29;
const FEC_UNCORRECTED: u16 = 3;
/// The same in both answers.
const STATISTICS: u16 = 5;

// From `dcbnl.h`.
const RTM_GETDCB: u16 = 78;
const IEEE_GET: u8 = 21;
const IEEE: u16 = 13;
const IEEE_PFC: u16 = 2;
const IEEE_APP_TABLE: u16 = 3;
const IEEE_APP: u16 = 1;
const SELECTS_DSCP: u8 = 5;
// In `struct ieee_pfc`. The frames are counted for each of 8 priorities.
const PFC_ENABLED: usize = 1;
const PFC_SENT: usize = 8;
const PFC_RECEIVED: usize = 72;

/// The attributes of the two answers about flow control. A driver may give either, or neither.
pub struct Answers {
    pub(super) pause: Option<Vec<u8>>,
    pub(super) ieee: Option<Vec<u8>>,
}

impl Answers {
    pub fn of(interface: &str) -> Self {
        let request = [vec![0, IEEE_GET, 0, 0], attribute(1, &name(interface))].concat();
        let ieee =
            ask(None, RTM_GETDCB, &request).and_then(|it| Some(all(&it, IEEE).next()?.to_vec()));
        Self { pause: ethtool(PAUSE_GET, interface), ieee }
    }

    /// All pause frames since the counters were reset.
    pub fn pauses(&self) -> Option<Directions> {
        let of_link = |kind| statistic(self.pause.as_ref()?, kind);
        let of_priorities = |start: usize| {
            let counts = (0..8)
                .map(|priority| at(self.pfc()?, start + 8 * priority).map(u64::from_ne_bytes));
            counts.flatten().reduce(u64::wrapping_add)
        };
        let both = |kind, start| {
            of_link(kind).into_iter().chain(of_priorities(start)).reduce(u64::wrapping_add)
        };
        Some(Directions {
            received: both(PAUSE_RX_FRAMES, PFC_RECEIVED)?,
            sent: both(PAUSE_TX_FRAMES, PFC_SENT)?,
        })
    }

    /// `None` if the driver says nothing of either kind. Whether ECN is on is not known to netlink.
    pub fn settings(&self) -> Option<FlowControl> {
        self.pause.as_ref().or(self.ieee.as_ref())?;
        let is_on = |kind| self.pause.iter().flat_map(|it| all(it, kind)).any(|value| value == [1]);
        let table = self.ieee.iter().flat_map(|it| all(it, IEEE_APP_TABLE));
        let by_dscp = table.flat_map(|it| all(it, IEEE_APP)).filter_map(|entry| match *entry {
            [SELECTS_DSCP, priority, a, b] => Some((u16::from_ne_bytes([a, b]), priority)),
            _ => None,
        });
        Some(FlowControl {
            pauses_link: is_on(PAUSE_RX) && is_on(PAUSE_TX),
            pfc_priorities: self.pfc().and_then(|pfc| pfc.get(PFC_ENABLED).copied()).unwrap_or(0),
            dscp_priorities: by_dscp.collect(),
            has_ecn: None,
        })
    }

    fn pfc(&self) -> Option<&[u8]> {
        all(self.ieee.as_ref()?, IEEE_PFC).next()
    }
}

/// The blocks that forward error correction could not repair, since the counters were reset.
pub fn fec_errors(interface: &str) -> Option<u64> {
    statistic(&ethtool(FEC_GET, interface)?, FEC_UNCORRECTED)
}

/// Where there is a number for each lane too, the total comes first.
fn statistic(answer: &[u8], kind: u16) -> Option<u64> {
    at(all(all(answer, STATISTICS).next()?, kind).next()?, 0).map(u64::from_ne_bytes)
}

fn ethtool(command: u8, interface: &str) -> Option<Vec<u8>> {
    const WITH_STATISTICS: u32 = 4;
    let find = [
        vec![libc::CTRL_CMD_GETFAMILY as u8, 1, 0, 0],
        attribute(libc::CTRL_ATTR_FAMILY_NAME as u16, &name("ethtool")),
    ];
    let family = ask(Some(GENERIC), libc::GENL_ID_CTRL as u16, &find.concat())?;
    let family = u16::from_ne_bytes(at(all(&family, libc::CTRL_ATTR_FAMILY_ID as u16).next()?, 0)?);
    let with_flags = |flags: u32| {
        let header = [attribute(2, &name(interface)), attribute(3, &flags.to_ne_bytes())].concat();
        ask(
            Some(GENERIC),
            family,
            &[vec![command, 1, 0, 0], attribute(1 | NESTED, &header)].concat(),
        )
    };
    // Kernels before 5.10 refuse the flag.
    with_flags(WITH_STATISTICS).or_else(|| with_flags(0))
}

fn ask(protocol: Option<rustix::net::Protocol>, kind: u16, request: &[u8]) -> Option<Vec<u8>> {
    Some(netlink::ask(protocol, kind, false, request).ok()?.first()?.get(HEADER..)?.to_vec())
}

fn name(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Made up from the kernel's headers: PFC on priority 3, which DSCP 26 maps to, and link pauses off.
    #[test]
    fn pauses_of_the_link_and_of_priorities_add_up() {
        let mut pfc = [0; 136];
        (pfc[PFC_ENABLED], pfc[PFC_SENT + 24], pfc[PFC_RECEIVED + 24]) = (8, 5, 7);
        let app = attribute(IEEE_APP, &[&[SELECTS_DSCP, 3][..], &26_u16.to_ne_bytes()].concat());
        let frames =
            [PAUSE_TX_FRAMES, PAUSE_RX_FRAMES].map(|kind| attribute(kind, &100_u64.to_ne_bytes()));
        let answers = Answers {
            pause: Some(
                [attribute(PAUSE_RX, &[0]), attribute(STATISTICS | NESTED, &frames.concat())]
                    .concat(),
            ),
            ieee: Some([attribute(IEEE_PFC, &pfc), attribute(IEEE_APP_TABLE, &app)].concat()),
        };
        assert_eq!(answers.pauses(), Some(Directions { received: 107, sent: 105 }));
        let FlowControl { pauses_link, pfc_priorities, dscp_priorities, .. } =
            answers.settings().unwrap();
        assert_eq!((pauses_link, pfc_priorities, dscp_priorities), (false, 8, [(26, 3)].into()));
        assert_eq!(Answers { pause: Some(vec![1]), ieee: Some(vec![1]) }.pauses(), None);
    }
}

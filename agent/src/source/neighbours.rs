//! The kernel's table of neighbours, for IPv4 and IPv6. Reading it sends no packet.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::netlink;

/// The size of `struct ndmsg`, and the place of its state.
const HEADER: usize = 12;
const STATE: usize = 8;

/// The addresses that the kernel has asked for, and had no answer from.
pub fn silent() -> BTreeSet<IpAddr> {
    silent_in(&netlink::ask(None, libc::RTM_GETNEIGH, true, &[0; HEADER]).unwrap_or_default())
}

/// An address may have an entry on several interfaces, and one answer is enough.
pub(super) fn silent_in(entries: &[Vec<u8>]) -> BTreeSet<IpAddr> {
    let with = |wanted: fn(u16) -> bool| -> BTreeSet<IpAddr> {
        let entries = entries.iter().filter_map(|entry| decode(entry));
        entries.filter(|&(_, state)| wanted(state)).map(|(addr, _)| addr).collect()
    };
    const UNANSWERED: u16 = libc::NUD_INCOMPLETE | libc::NUD_FAILED;
    &with(|state| state & UNANSWERED != 0) - &with(|state| state & !UNANSWERED != 0)
}

fn decode(entry: &[u8]) -> Option<(IpAddr, u16)> {
    let bytes = netlink::all(entry.get(HEADER..)?, libc::NDA_DST).next()?;
    let v6 = || <[u8; 16]>::try_from(bytes).map(IpAddr::from);
    let addr = <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| v6()).ok()?;
    Some((addr, u16::from_ne_bytes(netlink::at(entry, STATE)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_silent_only_if_no_interface_has_an_answer() {
        let entry = |state: u16, addr: &[u8]| {
            let addr = netlink::attribute(libc::NDA_DST, addr);
            [&[0; STATE][..], &state.to_ne_bytes(), &[0; 2], &addr].concat()
        };
        let entries = [
            entry(libc::NUD_FAILED, &[192, 0, 2, 2]),
            entry(libc::NUD_STALE, &[192, 0, 2, 2]),
            entry(libc::NUD_INCOMPLETE, &[0x20; 16]),
            entry(libc::NUD_FAILED, &[1, 2]),
            vec![1],
        ];
        assert_eq!(silent_in(&entries), [IpAddr::from([0x20; 16])].into());
    }
}

//! Stand-ins for addresses and other identifiers that can be told by their shape.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The longer shapes first, since some hold a shorter one.
const SHAPES: &str = r"(?xi-u)
    (?<uuid> \b[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}\b )
  | (?<bytes> \b[0-9a-f]{2}(?::[0-9a-f]{2}){5,19}\b )
  | (?<v6> (?:\b[0-9a-f]{1,4})?(?::[0-9a-f]{0,4}){2,7}(?:(?:\.\d{1,3}){3})?\b )
  | (?<v4> \d+(?:\.\d+){3} )
  | (?<guid> \b0x[0-9a-f]{12,16}\b )";

/// Its key is random and is never written anywhere, so a stand-in cannot be traced back.
#[derive(Default)]
pub struct Addresses(RandomState);

impl Addresses {
    pub fn replace(&self, text: &str) -> String {
        static REGEX: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(SHAPES).ok());
        let stand_in = |found: &Captures| {
            let whole = &found[0];
            match () {
                _ if found.name("v4").is_some() => {
                    whole.parse().ok().map(|it| self.v4(it).to_string())
                }
                _ if found.name("v6").is_some() => self.with_colons(whole),
                _ if found.name("guid").is_some() => u64::from_str_radix(&whole[2..], 16)
                    .ok()
                    .map(|it| format!("{:#018x}", self.guid(it))),
                _ => Some(self.scramble(whole)),
            }
            .unwrap_or_else(|| whole.to_owned())
        };
        REGEX
            .as_ref()
            .map_or_else(String::new, |regex| regex.replace_all(text, stand_in).into_owned())
    }

    /// An IPv6 address or GID, perhaps with a port after it, or a GUID as sysfs writes it.
    fn with_colons(&self, text: &str) -> Option<String> {
        if let Ok(addr) = text.parse::<Ipv6Addr>() {
            return Some(self.v6(addr)).filter(|&other| other != addr).map(|it| it.to_string());
        }
        if text.len() == 19 && text.split(':').all(|group| group.len() == 4) {
            let guid = self.guid(u64::from_str_radix(&text.replace(':', ""), 16).ok()?);
            return Some(
                [48, 32, 16, 0].map(|shift| format!("{:04x}", guid >> shift & 0xffff)).join(":"),
            );
        }
        // As in `eth0:192.0.2.1` or `gid:::ffff:192.0.2.1`, whose start is no part of the address.
        let (label, rest) = text.split_once(':')?;
        let rest = rest
            .parse()
            .ok()
            .map(|it| self.v4(it).to_string())
            .or_else(|| self.with_colons(rest))?;
        Some(format!("{label}:{rest}"))
    }

    /// Addresses of one subnet stay in one subnet, all within the reserved block 240.0.0.0/8.
    pub fn v4(&self, addr: Ipv4Addr) -> Ipv4Addr {
        if matches!(addr.octets(), [0 | 127 | 224.., ..] | [169, 254, ..]) {
            return addr;
        }
        let bits = addr.to_bits();
        let flip = |bit: u32| (self.0.hash_one((bit, bits >> (bit + 1))) as u32 & 1) << bit;
        Ipv4Addr::from_bits(
            240 << 24 | (0..24).map(flip).fold(bits, |bits, flip| bits ^ flip) & 0xff_ffff,
        )
    }

    /// The rules ask whether a GID is empty, IPv4 or link-local, so that is kept.
    fn v6(&self, addr: Ipv6Addr) -> Ipv6Addr {
        let (prefix, guid) = ((addr.to_bits() >> 64) as u64, addr.to_bits() as u64);
        let prefix = match addr.to_ipv4_mapped() {
            Some(v4) => return self.v4(v4).to_ipv6_mapped(),
            None if prefix == 0 || addr.is_multicast() => return addr,
            None if addr.is_unicast_link_local() => prefix,
            None => 0xfd << 56 | self.0.hash_one(("prefix", prefix)) >> 8,
        };
        Ipv6Addr::from_bits(u128::from(prefix) << 64 | u128::from(self.guid(guid)))
    }

    fn guid(&self, guid: u64) -> u64 {
        if guid == 0 { 0 } else { self.0.hash_one(guid) }
    }

    /// Other hex digits in the same places.
    fn scramble(&self, text: &str) -> String {
        let digits = text.to_ascii_lowercase().replace('_', "-");
        let digit = |(place, c): (usize, char)| match c.is_ascii_hexdigit() {
            true => {
                char::from_digit(self.0.hash_one((place, &digits)) as u32 % 16, 16).unwrap_or('0')
            }
            false => c,
        };
        text.chars().enumerate().map(digit).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_write_an_address_gets_the_same_stand_in() {
        let addresses = Addresses::default();
        let v4 = addresses.replace("192.0.2.7");
        assert_eq!(
            v4.rsplit_once('.').unwrap().0,
            addresses.replace("192.0.2.200").rsplit_once('.').unwrap().0
        );
        for text in [
            "::ffff:192.0.2.7",
            "0000:0000:0000:0000:0000:ffff:c000:0207",
            "eth0:192.0.2.7<0>",
            "192.0.2.7:20049",
            "gid:::ffff:192.0.2.7",
            "localGid::ffff:192.0.2.7",
            "MGC192.0.2.7@o2ib",
        ] {
            assert!(addresses.replace(text).contains(&v4), "{text}: {}", addresses.replace(text));
        }
        let guid = addresses.replace("0c42:a103:0001:0002").replace(':', "");
        assert_eq!(addresses.replace("0xc42a10300010002"), format!("0x{guid}"));
        let gid: Ipv6Addr = addresses.replace("fe80::c42:a103:1:2").parse().unwrap();
        assert_eq!(format!("{:x}", gid.to_bits()), format!("fe80000000000000{guid}"));
    }

    #[test]
    fn what_only_looks_like_one_is_kept() {
        let text = "12:00:01.5 0000:3b:00.0 fw 22.39.1002 std::fmt ::1 0.0.0.0 fe80:0000:0000:0000:0000:0000:0000:0000 syndrome 0x81";
        assert_eq!(Addresses::default().replace(text), text);
    }
}

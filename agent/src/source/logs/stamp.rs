//! The time with which a logger begins each message.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::model::fact::Clock;

pub struct Stamp {
    pub clock: Clock,
    /// Where syslog names the host, whose name says nothing about the message.
    pub host: Range<usize>,
}

/// `dmesg -r` puts the level first.
const SINCE_BOOT: &str = r"^(?:<\d>)?\[ *(?P<seconds>\d{1,12})\.\d{4}";
/// A time of day near the start. What follows it tells it from a GID or a MAC address.
const OF_DAY: &str = concat!(
    r"^(?:(?P<syslog>[A-Z].. ..? |.{10}T)|(?:.{0,39}?[^:0-9])??)(?P<time>\d\d:\d\d:\d\d)",
    r"(?:(?:[.,+Z-]\S*)? (?P<host>\S+) \S+:(?: |$)|[^:0-9]|:[^0-9a-f]|$)",
);

pub fn stamp(line: &[u8]) -> Option<Stamp> {
    static PATTERN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(&format!("(?-u){SINCE_BOOT}|{OF_DAY}")).ok());
    let found = PATTERN.as_ref()?.captures(line)?;
    let clock = match found.name("time") {
        Some(time) => {
            let parts = time.as_bytes().split(|&byte| byte == b':');
            Clock::OfDay(parts.fold(0, |sum, part| sum * 60 + number(part)))
        }
        None => Clock::Running(number(found.name("seconds")?.as_bytes())),
    };
    let host = found.name("syslog").and(found.name("host"));
    Some(Stamp { clock, host: host.map_or(0..0, |host| host.range()) })
}

fn number(digits: &[u8]) -> u64 {
    digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_are_told_from_addresses() {
        let read = |line: &'static str| stamp(line.as_bytes()).map(|it| (it.clock, &line[it.host]));
        assert_eq!(read("[ 5120.401220] a"), Some((Clock::Running(5120), "")));
        assert_eq!(read("Mar  4 00:01:07 rdma-1 kernel: a"), Some((Clock::OfDay(67), "rdma-1")));
        assert_eq!(
            read("2024-03-04T00:01:07+00:00 ib1 sshd[3]: a"),
            Some((Clock::OfDay(67), "ib1"))
        );
        assert_eq!(read("[2024-03-04 00:01:07.1] W a: b"), Some((Clock::OfDay(67), "")));
        assert_eq!(read(" GID: 00:00:00:00:00:00"), None);
        assert_eq!(read("[192.0.2.1] a"), None);
    }
}

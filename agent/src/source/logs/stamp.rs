//! The time with which a logger begins each message.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use crate::model::fact::Clock;

pub struct Stamp {
    pub clock: Clock,
    /// Where syslog names the host, whose name says nothing about the message.
    pub host: Range<usize>,
}

/// `[ 5120.401220]`, since boot or since 1970. `dmesg -r` puts the level first, and pdsh the host.
const RUNNING: &str = r"^(?:<\d>|(?P<node>[a-z][\w.-]*): )?\[ *(?P<seconds>\d{1,12})\.\d{4}";
/// A time of day near the start. What is around it tells it from a GID or a MAC address.
const OF_DAY: &str = concat!(
    r"^(?P<before>(?P<syslog>[A-Z].. ..? |.{10}T)|(?:.{0,39}?[^:0-9])??)(?P<time>\d\d:\d\d:\d\d)",
    r"(?:(?: (?P<year>20\d\d)\b)|(?:[.,+Z-]\S*)? (?P<host>\S+) \S+:(?: |$)|[^:0-9]|:[^0-9a-f]|$)",
);
/// Just before the time: `2024-03-04T`, `Mar  4 `, `03-04 ` or glog's `E0304 `.
const DATE: &str = concat!(
    r"(?-u)(?:(?P<year>20\d\d)[-/.])?(?:(?P<name>[A-Z][a-z]{2}) {0,2}|(?P<month>[01]\d)[-/.]|\b[IWEF](?P<glog>[01]\d))",
    r"(?P<day>\d\d?)[ T_-]$",
);
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
/// A host has been up for fewer seconds than this, and 1970 is longer ago.
const LONGEST_UPTIME: u64 = 1_000_000_000;

static STAMPS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [RUNNING, OF_DAY].iter().filter_map(|it| Regex::new(&format!("(?-u){it}")).ok()).collect()
});

pub fn has_stamp(line: &[u8]) -> bool {
    STAMPS.iter().any(|pattern| pattern.is_match(line))
}

pub fn stamp(line: &[u8]) -> Option<Stamp> {
    let found = STAMPS.iter().find(|pattern| pattern.is_match(line))?.captures(line)?;
    let clock = match (found.name("time"), number(&found, "seconds")) {
        (Some(time), _) => {
            let parts = time.as_bytes().split(|&byte| byte == b':');
            let of_day = parts.fold(0, |sum, part| sum * 60 + decimal(part));
            let before = found.name("before")?.as_bytes();
            dated(before, number(&found, "year"), of_day).unwrap_or(Clock::OfDay(of_day))
        }
        (None, Some(seconds @ LONGEST_UPTIME..)) => Clock::Dated(seconds),
        (None, seconds) => Clock::Running(seconds?),
    };
    let host = found.name("syslog").and(found.name("host")).or(found.name("node"));
    Some(Stamp { clock, host: host.map_or(0..0, |host| host.range()) })
}

fn dated(before: &[u8], year: Option<u64>, of_day: u64) -> Option<Clock> {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(DATE).ok());
    let found = PATTERN.as_ref()?.captures(before)?;
    let month = match found.name("name") {
        Some(name) => MONTHS.iter().position(|it| it.as_bytes() == name.as_bytes())? as u64 + 1,
        None => number(&found, "month").or(number(&found, "glog"))?,
    };
    Clock::of_date(number(&found, "year").or(year), month, number(&found, "day")?, of_day)
}

fn number(found: &Captures, name: &str) -> Option<u64> {
    Some(decimal(found.name(name)?.as_bytes()))
}

fn decimal(digits: &[u8]) -> u64 {
    digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_are_told_from_addresses() {
        let read = |line: &'static str| stamp(line.as_bytes()).map(|it| (it.clock, &line[it.host]));
        assert_eq!(read("[ 5120.401220] a"), Some((Clock::Running(5120), "")));
        let (of_year, dated) = (Clock::OfYear(62 * 86_400 + 67), Clock::Dated(1_709_510_467));
        assert_eq!(read("node-a: [ 5120.401220] a"), Some((Clock::Running(5120), "node-a")));
        assert_eq!(read("Mar  4 00:01:07 rdma-1 kernel: a"), Some((of_year, "rdma-1")));
        assert_eq!(read("E0304 00:01:07.104586 4211 a"), Some((of_year, "")));
        assert_eq!(read("2024-03-04T00:01:07+00:00 ib1 sshd[3]: a"), Some((dated, "ib1")));
        assert_eq!(read("[2024-03-04 00:01:07.1] W a: b"), Some((dated, "")));
        assert_eq!(read("[Mon Mar  4 00:01:07 2024] a"), Some((dated, "")));
        assert_eq!(read("[1709510467.555759] a"), Some((dated, "")));
        assert_eq!(read("00:01:07 a"), Some((Clock::OfDay(67), "")));
        assert_eq!(read(" GID: 00:00:00:00:00:00"), None);
        assert_eq!(read("[192.0.2.1] a"), None);
    }
}

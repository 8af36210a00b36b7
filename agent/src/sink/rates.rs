//! The cells of the tables of rates, which `status` and `top` share.

use crate::model::probe::brief;
use crate::model::{Directions, NfsActivity, PortTraffic, per_second, scaled};

pub const UNKNOWN: &str = "-";
pub const PORT_HEADINGS: [&str; 4] = ["IN/s", "OUT/s", "OF RATE", "PAUSES/s"];
pub const MOUNT_HEADINGS: [&str; 5] = ["OPS/s", "READ/s", "WRITE/s", "QUEUE", "REPLY"];

/// In bits, or in packets where the driver counts no bytes. Pauses are those received, then those sent.
pub fn port_cells(traffic: &PortTraffic) -> [String; 4] {
    let rate = |count: u64| per_second(count, traffic.interval_ms);
    let direction = |of: fn(Directions) -> u64| match (traffic.octets, traffic.packets) {
        (Some(octets), _) => format!("{}b", scaled(rate(of(octets)) * 8.0)),
        (None, Some(packets)) => format!("{} pkt", scaled(rate(of(packets)))),
        (None, None) => UNKNOWN.to_owned(),
    };
    let share =
        traffic.octets.zip(traffic.capacity_mbps.filter(|&mbps| mbps > 0)).map(|(octets, mbps)| {
            format!("{:.0}%", rate(octets.received.max(octets.sent)) * 8.0 / (mbps as f64 * 1e4))
        });
    let pauses =
        traffic.pauses.map(|it| format!("{}/{}", scaled(rate(it.received)), scaled(rate(it.sent))));
    let known = |cell: Option<String>| cell.unwrap_or(UNKNOWN.into());
    [direction(|it| it.received), direction(|it| it.sent), known(share), known(pauses)]
}

pub fn mount_cells(activity: &NfsActivity) -> [String; 5] {
    let rate = |count| scaled(per_second(count, activity.interval_ms));
    let all = activity.total();
    let time = |sum| if all.operations == 0 { UNKNOWN.into() } else { brief(all.each(sum)) };
    let [read, written] = [activity.reads, activity.writes].map(|it| rate(it.bytes) + "B");
    [rate(all.operations), read, written, time(all.queue_ms), time(all.reply_ms)]
}

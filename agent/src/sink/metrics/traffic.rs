//! The metrics of how much work ports and mounts do. They count from the agent's start.

use std::collections::BTreeMap;

use super::counts::Counts;
use super::page::Page;
use crate::knowledge::counters::CounterKind;
use crate::knowledge::drivers;
use crate::model::{Directions, Entry, Event, Peer};

#[derive(Default)]
pub struct Traffic {
    bytes: Counts<3>,
    packets: Counts<3>,
    pauses: Counts<3>,
    capacity: Counts<2>,
    retries: Counts<2>,
    errors: Counts<2>,
    requests: Counts<1>,
    mount_bytes: Counts<2>,
    times_ms: Counts<2>,
    retransmissions: Counts<1>,
    reconnects: u64,
    /// As last reported, by server.
    connects: BTreeMap<Option<Peer>, u64>,
}

impl Traffic {
    pub fn observe(&mut self, Entry { subject, event, .. }: &Entry) {
        let device = subject.device_name().unwrap_or_default();
        let port = || subject.device.as_ref().and_then(|it| it.port).unwrap_or(1).to_string();
        match event {
            Event::PortTraffic(traffic) => {
                let port = &port();
                let kinds = [
                    (&mut self.bytes, traffic.octets),
                    (&mut self.packets, traffic.packets),
                    (&mut self.pauses, traffic.pauses),
                ];
                for (totals, counts) in kinds {
                    let Some(Directions { received, sent }) = counts else { continue };
                    totals.add([device, port, "received"], received);
                    totals.add([device, port, "sent"], sent);
                }
                traffic.capacity_mbps.into_iter().for_each(|mbps| {
                    *self.capacity.at([device, port]) = mbps.saturating_mul(125_000)
                });
                self.retries.add([device, port], 0);
                self.errors.add([device, port], traffic.fec_errors.unwrap_or(0));
            }
            Event::PortCounters(reading) => {
                for counter in &reading.counters {
                    let totals = match drivers::counter_kind(subject.driver_name(), &counter.name) {
                        Some(kind) if CounterKind::REPEATS.contains(&kind) => &mut self.retries,
                        Some(kind) if kind.is_error() => &mut self.errors,
                        _ => continue,
                    };
                    totals.add([device, &port()], counter.delta);
                }
            }
            Event::NfsActivity(activity) => {
                let (mount, all) =
                    (subject.mounts.first().map_or("", String::as_str), activity.total());
                self.requests.add([mount], all.operations);
                self.mount_bytes.add([mount, "read"], activity.reads.bytes);
                self.mount_bytes.add([mount, "written"], activity.writes.bytes);
                self.times_ms.add([mount, "queue"], all.queue_ms);
                self.times_ms.add([mount, "reply"], all.reply_ms);
                self.retransmissions.add([mount], activity.retransmissions);
            }
            Event::NfsQueue(queue) => {
                let before = self.connects.insert(subject.peer, queue.connects);
                self.reconnects += before
                    .filter(|&it| it > 0)
                    .map_or(0, |before| queue.connects.saturating_sub(before));
            }
            _ => {}
        }
    }

    pub fn write(&self, page: &mut Page) {
        const PORT: [&str; 2] = ["device", "port"];
        const DIRECTION: [&str; 3] = ["device", "port", "direction"];
        page.metric("port_bytes_total", "Bytes through the port.", DIRECTION, self.bytes.series());
        page.metric(
            "port_packets_total",
            "Packets through the port.",
            DIRECTION,
            self.packets.series(),
        );
        page.metric(
            "port_pause_frames_total",
            "Ethernet pause frames, PFC's too.",
            DIRECTION,
            self.pauses.series(),
        );
        page.metric("port_rate_bytes_per_second", "The link's rate.", PORT, self.capacity.series());
        page.metric(
            "port_retries_total",
            "Packets that were sent again, or asked for again.",
            PORT,
            self.retries.series(),
        );
        page.metric(
            "port_errors_total",
            "Link errors, discards and failed requests that the port counted.",
            PORT,
            self.errors.series(),
        );
        page.metric(
            "nfs_requests_total",
            "Requests that an NFS/RDMA mount finished.",
            ["mount"],
            self.requests.series(),
        );
        page.metric(
            "nfs_bytes_total",
            "Bytes of its reads and writes.",
            ["mount", "direction"],
            self.mount_bytes.series(),
        );
        let seconds =
            self.times_ms.series().map(|(labels, millis)| (labels, millis as f64 / 1000.0));
        page.metric(
            "nfs_request_seconds_total",
            "The time of its requests before they were sent, and from then to the reply.",
            ["mount", "phase"],
            seconds,
        );
        page.metric(
            "nfs_retransmissions_total",
            "Its requests that were sent again.",
            ["mount"],
            self.retransmissions.series(),
        );
        page.single(
            "nfs_reconnects_total",
            "Connections to NFS/RDMA servers that were made again.",
            self.reconnects,
        );
    }
}

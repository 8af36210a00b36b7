//! `port.traffic`: what passes through each port. It costs about 8 firmware commands a reading, so it is
//! read only for `top`, `status` and the metrics, and while a mount is slow. Both sides of its reader
//! process are in this file.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use super::deadline::Deadline;
use super::device_filter::DeviceFilter;
use super::ethernet::{self, Answers};
use super::reader_process::{self, ReaderProcess};
use super::{Closed, Feed, seen, sysfs};
use crate::knowledge::counters::CounterKind::{self, Received, Sent};
use crate::knowledge::drivers;
use crate::model::{Coverage, Directions, Event, Observation, PortTraffic, Subject, millis};

const SOURCE: &str = "traffic";
/// The interval of a single reading.
const SAMPLE: Duration = Duration::from_secs(1);
/// How long a reading of all ports may take.
const READ_LIMIT: Duration = Duration::from_secs(20);
/// A reader process is replaced after this time, so that it finds new ports and rates.
const LIFE: Duration = Duration::from_secs(120);
/// After a reader process that failed.
const PAUSE: Duration = Duration::from_secs(30);

/// Takes single readings on request, unless it reads all the time.
pub struct TrafficReader(SyncSender<()>);

impl TrafficReader {
    pub fn start(filter: DeviceFilter, every: Option<Duration>, feed: &Feed) -> Self {
        let (sender, requests) = mpsc::sync_channel(1);
        feed.spawn(SOURCE, move |feed| follow(&filter, every, &requests, feed));
        Self(sender)
    }

    pub fn ask(&self) {
        let _ = self.0.try_send(());
    }
}

/// One reading of every port. It is empty if that takes longer than `limit`.
pub fn sample(filter: &DeviceFilter, limit: Duration) -> Vec<Observation> {
    let (mut observations, _) =
        reader_process::collect::<Observation>(&arguments(filter, SAMPLE, 1), limit);
    observations.retain(|it| it.event != Event::Tick);
    observations
}

fn arguments(filter: &DeviceFilter, every: Duration, rounds: u128) -> Vec<String> {
    let own = [format!("--traffic={}ms", millis(every)), format!("--rounds={rounds}")];
    filter.arguments().into_iter().chain(own).collect()
}

fn follow(
    filter: &DeviceFilter,
    every: Option<Duration>,
    requests: &Receiver<()>,
    feed: &Feed,
) -> Result<(), Closed> {
    let (interval, rounds) =
        every.map_or((SAMPLE, 1), |every| (every, LIFE.as_millis() / every.as_millis()));
    let mut has_failed = false;
    while every.is_some() || requests.recv().is_ok() {
        let (pid, failure) = match ReaderProcess::start(&arguments(filter, interval, rounds)) {
            Ok((_input, mut reader)) => {
                while let Some(line) =
                    reader.next::<Observation>(Deadline::after(interval + READ_LIMIT))
                {
                    if std::mem::take(&mut has_failed) {
                        feed.report(SOURCE, Coverage::Attached, None)?;
                    }
                    if line.event != Event::Tick {
                        feed.send(line)?;
                    }
                }
                let failure = "the ports' traffic could not be read in time".to_owned();
                (Some(reader.pid()), (!reader.has_finished()).then_some(failure))
            }
            Err(error) => (None, Some(reader_process::cannot_start(&error))),
        };
        if failure.is_some() {
            has_failed = true;
            feed.report(SOURCE, Coverage::Failed, failure)?;
            // While one is stuck in the kernel no other is started, so that they cannot pile up.
            std::thread::sleep(PAUSE);
            while pid.is_some_and(|pid| Path::new(&format!("/proc/{pid}")).exists()) {
                std::thread::sleep(PAUSE);
            }
        }
    }
    Ok(())
}

/// The child's side. A port is reported in the first round, and then unless it was idle before too.
pub fn serve(filter: &DeviceFilter, every: Duration, rounds: u32) -> io::Result<()> {
    reader_process::init(drop)?;
    let ports = Port::all(filter);
    let read = || Vec::from_iter(ports.iter().map(|port| (Instant::now(), port.totals())));
    let (mut before, mut reported) = (read(), HashMap::new());
    for _ in 0..rounds {
        std::thread::sleep(every);
        let now = read();
        for (index, port) in ports.iter().enumerate() {
            let ((start, earlier), (end, totals)) = (before[index], now[index]);
            let is_idle = totals == earlier;
            if reported.insert(index, is_idle) != Some(true) || !is_idle {
                let traffic = difference(totals, earlier, millis(end - start));
                reader_process::send(&seen(
                    port.subject.clone(),
                    Event::PortTraffic(traffic.into()),
                ));
            }
        }
        reader_process::send(&seen(Subject::default(), Event::Tick));
        before = now;
    }
    reader_process::finish();
    Ok(())
}

fn difference(now: PortTraffic, before: PortTraffic, interval_ms: u64) -> PortTraffic {
    let rise = |now: Option<Directions>, before: Option<Directions>| {
        let (now, before) = now.zip(before)?;
        Some(Directions {
            received: now.received.saturating_sub(before.received),
            sent: now.sent.saturating_sub(before.sent),
        })
    };
    PortTraffic {
        interval_ms,
        octets: rise(now.octets, before.octets),
        packets: rise(now.packets, before.packets),
        pauses: rise(now.pauses, before.pauses),
        fec_errors: now
            .fec_errors
            .zip(before.fec_errors)
            .map(|(now, before)| now.saturating_sub(before)),
        ..now
    }
}

struct Port {
    subject: Subject,
    folder: PathBuf,
    driver_counters: &'static [(&'static str, CounterKind)],
    capacity_mbps: Option<u64>,
    /// Of an adapter's Ethernet port.
    interface: Option<String>,
}

impl Port {
    /// The active ones.
    fn all(filter: &DeviceFilter) -> Vec<Self> {
        let mut ports = Vec::new();
        for folder in sysfs::devices(Path::new("/"))
            .into_iter()
            .flatten()
            .filter(|it| filter.admits(&it.name))
        {
            let device = folder.read();
            let driver = device.driver.as_deref().and_then(drivers::named);
            ports.extend(device.ports.iter().filter(|port| port.is_active()).map(|port| Self {
                subject: Subject::of_device(&device.name, Some(port.port)),
                folder: folder.port(port.port),
                driver_counters: driver.map_or(&[], |driver| driver.counters),
                capacity_mbps: device.gbps(port).map(|gbps| (gbps * 1000.0) as u64),
                interface: port.netdev.clone().filter(|_| port.is_ethernet() && !device.is_virtual),
            }));
        }
        ports
    }

    /// The counts since they were reset.
    fn totals(&self) -> PortTraffic {
        let number = |file: &str| sysfs::number::<u64>(&sysfs::value(&self.folder.join(file))?);
        let of_core = |what: &str, unit: u64| {
            let read =
                |direction| number(&format!("counters/port_{direction}_{what}"))?.checked_mul(unit);
            Some(Directions { received: read("rcv")?, sent: read("xmit")? })
        };
        let of_driver = |kind: CounterKind| {
            let names = self.driver_counters.iter().filter(|(_, own)| *own == kind);
            names
                .filter_map(|(name, _)| number(&format!("hw_counters/{name}")))
                .reduce(u64::saturating_add)
        };
        let drivers_packets =
            || Some(Directions { received: of_driver(Received)?, sent: of_driver(Sent)? });
        PortTraffic {
            interval_ms: 0,
            capacity_mbps: self.capacity_mbps,
            // InfiniBand counts data in words of four bytes.
            octets: of_core("data", 4),
            packets: of_core("packets", 1).or_else(drivers_packets),
            pauses: self.interface.as_deref().and_then(|it| Answers::of(it).pauses()),
            fec_errors: self.interface.as_deref().and_then(ethernet::fec_errors),
        }
    }
}

//! A port's counters, and by how much they rose.
//!
//! On mlx5 each file under `counters/` costs a firmware command, and each under `hw_counters/` up to
//! three. One netlink request fetches all of the latter for the price of one.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::attribute::{number, open, reread};
use crate::knowledge::counters::{CORE_COUNTERS, CounterKind};
use crate::knowledge::drivers;
use crate::model::{Counter, Packets};

// In polls.
/// How long the core's counters are read more often after any sign of trouble.
const ALERT_FOR: u64 = 30;
const ALL_EVERY: u64 = 30;
const ALL_EVERY_WHILE_ALERT: u64 = 5;

/// Which counters a reading takes in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// The driver's, and the packet counts.
    Cheap,
    /// The link's error counters too.
    All,
}

/// Fetches all of the driver's counters at once, by name.
pub(crate) type FetchCounters = Box<dyn Fn() -> Option<HashMap<String, u64>> + Send + Sync>;

/// The counters that the driver table names, their files kept open.
pub struct PortCounters {
    tracked: Vec<Tracked>,
    fetch: Option<FetchCounters>,
    /// The sum of all values last fetched. `None` if the driver's counters are read from files.
    fetched_sum: Option<u64>,
    polls: u64,
    alert_until: u64,
}

/// What changed since each counter was last read.
#[derive(Debug, Default)]
pub(crate) struct Rises {
    pub counters: Vec<Counter>,
    pub packets: Packets,
    /// A counter that can mean trouble is among them.
    pub has_trouble: bool,
    /// Also true for a counter that the driver table does not name.
    pub any_changed: bool,
}

/// Counters that are read together, since they cost alike.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Group {
    Driver,
    /// Kept by the kernel, so free to read.
    Software,
    CorePackets,
    CoreErrors,
}

struct Tracked {
    name: &'static str,
    kind: CounterKind,
    maximum: Option<u64>,
    group: Group,
    path: PathBuf,
    /// Closed once a read has failed.
    file: Option<File>,
    last: Option<u64>,
    /// In the current reading, if it was read both then and before.
    delta: Option<u64>,
}

impl PortCounters {
    /// Opens the files and takes the baseline.
    pub fn open(port: &Path, driver: Option<&str>) -> Self {
        Self::open_with(port, driver, None)
    }

    /// The same, but takes the driver's counters from `fetch` if that works.
    pub(crate) fn open_with(
        port: &Path,
        driver: Option<&str>,
        fetch: Option<FetchCounters>,
    ) -> Self {
        let tracked = |name, kind, group, path: &str, bits: Option<u8>| Tracked {
            name,
            kind,
            maximum: bits.map(|bits| (1 << bits) - 1),
            group,
            path: port.join(path),
            file: None,
            last: None,
            delta: None,
        };
        let own = driver.and_then(drivers::named).map_or(&[][..], |driver| driver.counters).iter();
        let own = own.map(|&(name, kind)| {
            tracked(name, kind, Group::Driver, &format!("hw_counters/{name}"), None)
        });
        let core = CORE_COUNTERS.iter().map(|core| {
            let group = match core.path.starts_with("counters/") {
                false => Group::Software,
                true if core.meaning.is_traffic() => Group::CorePackets,
                true => Group::CoreErrors,
            };
            tracked(core.name(), core.meaning, group, core.path, core.saturates_at_bits)
        });
        let tracked = own.chain(core).collect();
        let mut counters = Self { tracked, fetch, fetched_sum: None, polls: 0, alert_until: 0 };
        counters.reopen();
        counters
    }

    /// Gives the counters that were missing or failed another chance, as after a firmware reset.
    pub fn reopen(&mut self) {
        let fetched = self.fetch.as_ref().and_then(|fetch| fetch()).filter(|all| !all.is_empty());
        self.fetched_sum = fetched.as_ref().map(sum);
        for counter in &mut self.tracked {
            if let (Group::Driver, Some(values)) = (counter.group, &fetched) {
                counter.last = counter.last.or(values.get(counter.name).copied());
            } else if counter.file.is_none() {
                counter.file = open(&counter.path);
                let value = counter.read_file();
                counter.last = counter.last.or(value);
            }
        }
    }

    /// What each counter that is not zero stood at when last read, as its rise since it was reset.
    pub fn totals(&self) -> Vec<Counter> {
        self.tracked.iter().filter_map(|counter| counter.risen_by(counter.last?)).collect()
    }

    /// Every counter that rose since it was last read, if one that can mean trouble is among them.
    pub fn trouble(&mut self, pace: Pace) -> Option<Vec<Counter>> {
        let rises = self.read(pace, true);
        rises.has_trouble.then_some(rises.counters)
    }

    /// One reading of a port that is watched. The core's counters are read seldom while all is well.
    pub(crate) fn poll(&mut self) -> Rises {
        self.polls += 1;
        let is_alert = self.polls <= self.alert_until;
        let every = if is_alert { ALL_EVERY_WHILE_ALERT } else { ALL_EVERY };
        let pace = if self.polls.is_multiple_of(every) { Pace::All } else { Pace::Cheap };
        let rises = self.read(pace, is_alert);
        if rises.has_trouble {
            self.alert_until = self.polls + ALERT_FOR;
        }
        rises
    }

    fn read(&mut self, pace: Pace, always_packets: bool) -> Rises {
        self.tracked.iter_mut().for_each(|counter| counter.delta = None);
        let sum_before = self.fetched_sum;
        self.read_driver_counters();
        self.read_files(Group::Software);
        if pace == Pace::All {
            self.read_files(Group::CoreErrors);
        }
        let has_trouble = self.tracked.iter().any(|it| it.delta > Some(0) && !it.kind.is_traffic());
        if has_trouble || always_packets || pace == Pace::All {
            self.read_files(Group::CorePackets);
        }
        let counters = Vec::from_iter(self.tracked.iter().filter_map(|it| it.risen_by(it.delta?)));
        Rises {
            any_changed: !counters.is_empty() || self.fetched_sum != sum_before,
            packets: Packets {
                received: self.packets(CounterKind::Received),
                sent: self.packets(CounterKind::Sent),
            },
            counters,
            has_trouble,
        }
    }

    fn read_driver_counters(&mut self) {
        let Some(fetch) = self.fetch.as_ref().filter(|_| self.fetched_sum.is_some()) else {
            return self.read_files(Group::Driver);
        };
        // After a failure the baseline stays, so that the next reading has what rose meanwhile.
        let Some(values) = fetch() else { return };
        self.fetched_sum = Some(sum(&values));
        for counter in self.tracked.iter_mut().filter(|counter| counter.group == Group::Driver) {
            counter.update(values.get(counter.name).copied());
        }
    }

    fn read_files(&mut self, group: Group) {
        for counter in self.tracked.iter_mut().filter(|counter| counter.group == group) {
            let value = counter.read_file();
            counter.update(value);
        }
    }

    /// The core and the driver may both count the same packets.
    fn packets(&self, direction: CounterKind) -> Option<u64> {
        let total = |group| {
            let alike = self.tracked.iter().filter(|it| (it.group, it.kind) == (group, direction));
            alike.filter_map(|counter| counter.delta).reduce(u64::saturating_add)
        };
        total(Group::Driver).max(total(Group::CorePackets))
    }
}

fn sum(values: &HashMap<String, u64>) -> u64 {
    values.values().copied().fold(0, u64::wrapping_add)
}

impl Tracked {
    fn read_file(&mut self) -> Option<u64> {
        let value = self.file.as_ref().and_then(|file| number(&reread(file)?));
        self.file.take_if(|_| value.is_none());
        value
    }

    fn update(&mut self, value: Option<u64>) {
        self.delta = self.last.zip(value).map(|(old, new)| rise(old, new, self.maximum.is_none()));
        self.last = value;
    }

    fn risen_by(&self, delta: u64) -> Option<Counter> {
        (delta > 0).then(|| Counter {
            name: self.name.to_owned(),
            delta,
            saturated: self.last == self.maximum,
        })
    }
}

/// A fall is a reset, unless it leads from just below 2³² to just above zero.
fn rise(old: u64, new: u64, wraps: bool) -> u64 {
    const LARGEST_STEP: u32 = 1 << 28;
    match (u32::try_from(old), u32::try_from(new)) {
        _ if new >= old => new - old,
        (Ok(old), Ok(new)) if wraps && new != 0 && new.wrapping_sub(old) < LARGEST_STEP => {
            new.wrapping_sub(old).into()
        }
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::Arc;
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn a_wrap_is_a_rise_and_a_reset_is_none() {
        let top = u64::from(u32::MAX);
        assert_eq!(rise(top - 1, 3, true), 5);
        assert_eq!(rise(top - 1, 3, false), 0);
        assert_eq!(rise(top - 1, 0, true), 0);
        assert_eq!(rise(900, 3, true), 0);
        assert_eq!(rise(top * 2, 3, true), 0);
    }

    #[test]
    fn only_trouble_is_reported_and_traffic_beside_it() {
        let port = tempfile::tempdir().unwrap();
        fs::create_dir(port.path().join("counters")).unwrap();
        let set = |name: &str, value: &str| {
            fs::write(port.path().join("counters").join(name), value).unwrap()
        };
        set("port_rcv_packets", "10\n");
        set("link_downed", "250\n");
        set("symbol_error", "N/A (no PMA)\n");
        let mut counters = PortCounters::open(port.path(), Some("mlx5"));
        assert_eq!(counters.trouble(Pace::All), None);
        set("port_rcv_packets", "20\n");
        set("link_downed", "255\n");
        assert_eq!(counters.trouble(Pace::Cheap), None);
        set("port_rcv_packets", "23\n");
        let counter =
            |name: &str, delta, saturated| Counter { name: name.into(), delta, saturated };
        let expected = vec![counter("port_rcv_packets", 3, false), counter("link_downed", 5, true)];
        assert_eq!(counters.trouble(Pace::All), Some(expected));
        assert_eq!(counters.trouble(Pace::All), None);
    }

    /// An mlx5 port whose `local_ack_timeout_err` comes from the returned number, and never from its file.
    fn port_with_netlink(folder: &Path) -> (PortCounters, Arc<AtomicU64>) {
        fs::create_dir(folder.join("hw_counters")).unwrap();
        fs::write(folder.join("hw_counters/local_ack_timeout_err"), "999\n").unwrap();
        let timeouts = Arc::new(AtomicU64::new(0));
        let shared = timeouts.clone();
        let fetch = move || Some([("local_ack_timeout_err".into(), shared.load(Relaxed))].into());
        (PortCounters::open_with(folder, Some("mlx5"), Some(Box::new(fetch))), timeouts)
    }

    #[test]
    fn no_packets_and_no_packet_counter_are_told_apart() {
        let port = tempfile::tempdir().unwrap();
        fs::create_dir(port.path().join("counters")).unwrap();
        fs::write(port.path().join("counters/port_rcv_packets"), "10\n").unwrap();
        fs::write(port.path().join("counters/port_xmit_packets"), "N/A (no PMA)\n").unwrap();
        let (mut counters, timeouts) = port_with_netlink(port.path());
        timeouts.store(4, Relaxed);
        let rises = counters.poll();
        assert_eq!(Vec::from_iter(rises.counters.iter().map(|counter| counter.delta)), [4]);
        assert_eq!(rises.packets, Packets { received: Some(0), sent: None });
    }

    #[test]
    fn the_link_counters_are_read_seldom_until_there_is_trouble() {
        let port = tempfile::tempdir().unwrap();
        fs::create_dir(port.path().join("counters")).unwrap();
        let set = |errors: u64| {
            fs::write(port.path().join("counters/symbol_error"), errors.to_string()).unwrap()
        };
        set(0);
        let (mut counters, _) = port_with_netlink(port.path());
        let noticed = (1..=40).filter(|&poll| {
            set(poll);
            counters.poll().has_trouble
        });
        assert_eq!(Vec::from_iter(noticed), [30, 35, 40]);
    }
}

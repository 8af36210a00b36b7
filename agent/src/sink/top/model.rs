//! What `top` shows, computed from the stream.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use crate::knowledge::counters::CounterKind;
use crate::knowledge::drivers;
use crate::model::*;

/// How many seconds each history holds.
const HISTORY: usize = 60;
/// A mount's reading stands until the next is overdue.
const ACTIVITY_LASTS: u32 = 2;

#[derive(Default)]
pub struct Dashboard {
    pub now: Moment,
    pub has_started: bool,
    /// By id, with the time at which each opened.
    pub incidents: BTreeMap<String, (Time, Finding)>,
    pub ports: BTreeMap<(String, u32), Port>,
    pub mounts: BTreeMap<String, Mount>,
    pub owners: BTreeMap<Owner, Usage>,
    /// The sources that should work and do not.
    pub failed: BTreeSet<String>,
    qps: BTreeMap<(Name, u32), (Owner, Option<Peer>)>,
}

#[derive(Default)]
pub struct History(pub VecDeque<f64>);

impl History {
    fn push(&mut self, value: f64) {
        self.0.truncate(HISTORY - 1);
        self.0.push_front(value);
    }

    pub fn latest(&self) -> f64 {
        self.0.front().copied().unwrap_or(0.0)
    }
}

#[derive(Default)]
pub struct Port {
    pub state: Option<PortState>,
    pub traffic: Option<PortTraffic>,
    /// Since `top` began.
    pub retries: u64,
    pub errors: u64,
    pub history: History,
}

#[derive(Default)]
pub struct Mount {
    pub activity: NfsActivity,
    read_at: Mono,
    /// Of its oldest request.
    pub waiting: Duration,
    pub history: History,
}

#[derive(Default)]
pub struct Usage {
    pub qps: u64,
    pub peers: BTreeSet<Peer>,
    /// Known for NFS alone: a driver counts a program's traffic only if it is told to.
    pub bytes_a_second: Option<f64>,
    /// Of its traffic, or else of its number of QPs.
    pub history: History,
}

impl Dashboard {
    pub fn note(&mut self, entry: &Entry) {
        let Entry { at, subject, event, .. } = entry;
        let name = subject.device_name().unwrap_or_default();
        let port =
            || (name.to_owned(), subject.device.as_ref().and_then(|it| it.port).unwrap_or(1));
        match event {
            Event::AgentStart(_) => self.has_started = true,
            Event::AgentCoverage(report) => {
                report.hooks.iter().for_each(|hook| match hook.coverage {
                    Coverage::Failed => _ = self.failed.insert(hook.name.clone()),
                    _ => _ = self.failed.remove(&hook.name),
                })
            }
            Event::DeviceState(device) => device.ports.iter().for_each(|info| {
                self.ports.entry((device.name.clone(), info.port)).or_default().state = info.state
            }),
            Event::DeviceRemoved | Event::DeviceMoved(_) => {
                self.ports.retain(|(device, _), _| device != name);
                self.qps.retain(|(device, _), _| device != name);
            }
            Event::PortTraffic(traffic) => {
                _ = self.ports.entry(port()).and_modify(|it| it.traffic = Some(**traffic))
            }
            Event::PortCounters(reading) => {
                _ = self.ports.entry(port()).and_modify(|it| it.count(subject, reading))
            }
            Event::MountAdded(mount) if mount.transport == Some(Transport::Rdma) => self
                .mounts
                .extend(subject.mounts.iter().map(|path| (path.clone(), Mount::default()))),
            Event::MountRemoved => {
                subject.mounts.iter().for_each(|path| _ = self.mounts.remove(path))
            }
            Event::NfsActivity(activity) => {
                // Other paths of the same mount would count its requests twice.
                let first = subject.mounts.first().and_then(|path| self.mounts.get_mut(path));
                first.into_iter().for_each(|it| (it.activity, it.read_at) = (**activity, at.mono));
            }
            Event::NfsQueue(queue) => subject.mounts.iter().for_each(|path| {
                self.mounts
                    .entry(path.clone())
                    .and_modify(|it| it.waiting = Duration::from_millis(queue.oldest_ms));
            }),
            Event::QpDestroyed => _ = subject.qp.map(|qp| self.qps.remove(&(name.into(), qp.num))),
            Event::QpCreated(_) | Event::QpState(_) | Event::QpListed(_) => {
                // The stack itself has QP 0 and QP 1.
                if let Some((qp, owner)) =
                    subject.qp.filter(|qp| qp.num > 1).zip(subject.owner.clone())
                {
                    self.qps.insert((name.into(), qp.num), (owner, subject.peer.map(Peer::host)));
                }
            }
            Event::IncidentResolved(_) => {
                _ = entry.incident.as_ref().map(|id| self.incidents.remove(id))
            }
            Event::Tick => self.tick(*at),
            _ => {
                if let Some((id, finding)) = entry.incident.clone().zip(entry.finding()) {
                    let opened = self.incidents.get(&id).map_or(at.time, |(opened, _)| *opened);
                    self.incidents.insert(id, (opened, finding));
                }
            }
        }
    }

    fn tick(&mut self, now: Moment) {
        self.now = now;
        for port in self.ports.values_mut() {
            let rate = |traffic: PortTraffic| {
                let counts = traffic.octets.or(traffic.packets)?;
                Some(per_second(counts.received.max(counts.sent), traffic.interval_ms))
            };
            port.history.push(port.traffic.and_then(rate).unwrap_or(0.0));
        }
        let mut nfs_bytes = 0.0;
        for mount in self.mounts.values_mut() {
            if now.mono.since(mount.read_at)
                > Duration::from_millis(mount.activity.interval_ms) * ACTIVITY_LASTS
            {
                mount.activity = NfsActivity::default();
            }
            let all = mount.activity.total();
            mount.history.push(per_second(all.operations, mount.activity.interval_ms));
            nfs_bytes += per_second(all.bytes, mount.activity.interval_ms);
        }
        self.owners.values_mut().for_each(|usage| (usage.qps, usage.peers) = Default::default());
        for (owner, peer) in self.qps.values() {
            let usage = self.owners.entry(owner.clone()).or_default();
            usage.qps += 1;
            usage.peers.extend(peer);
        }
        self.owners.retain(|_, usage| usage.qps > 0);
        for (owner, usage) in &mut self.owners {
            let is_nfs = owner.module.as_deref() == Some(crate::knowledge::consumers::NFS.module);
            usage.bytes_a_second = (is_nfs && !self.mounts.is_empty()).then_some(nfs_bytes);
            usage.history.push(usage.bytes_a_second.unwrap_or(usage.qps as f64));
        }
    }
}

impl Port {
    fn count(&mut self, subject: &Subject, reading: &Counters) {
        for counter in &reading.counters {
            let total = match drivers::counter_kind(subject.driver_name(), &counter.name) {
                Some(kind) if CounterKind::REPEATS.contains(&kind) => &mut self.retries,
                Some(kind) if kind.is_error() => &mut self.errors,
                _ => continue,
            };
            *total = total.saturating_add(counter.delta);
        }
    }
}

//! A scene's observations, sorted by what they tell of, and the links that every chain shares.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use crate::diagnose::meaning;
use crate::diagnose::wording::phrases::{count_of, list_of};
use crate::model::recording::{Chain, Health, Layer, Scene, Sleeper};
use crate::model::*;

const LOG_LINES: usize = 5;
const NAMED: usize = 4;
/// A server that dies may still answer some requests just after the first that it leaves unanswered.
const LAST_ANSWERS_MS: u64 = 1200;

/// An rdma_cm id, with the state of its QP.
#[derive(Clone, Copy)]
pub struct Connection<'a> {
    pub subject: &'a Subject,
    pub id: CmInfo,
    pub qp: Option<QpState>,
}

impl Connection<'_> {
    /// The id reads CONNECT while it connects and after its QP has failed, so the QP has the last word.
    pub fn is_up(&self) -> bool {
        self.id.state == CmState::CONNECT
            && self.subject.qp.is_some()
            && self.qp.is_none_or(|state| state == QpState::RTS)
    }

    fn describe(&self) -> String {
        let peer = self.subject.peer.unwrap_or_default();
        let qp = match (self.subject.qp, self.qp) {
            (Some(qp), Some(state)) => format!("QP {} in {state}", qp.num),
            (Some(qp), None) => format!("QP {}", qp.num),
            (None, _) => "no QP".into(),
        };
        format!("CM id to {peer} in {}, {qp}", self.id.state)
    }
}

/// A fault of this host, which explains any hang above it.
pub struct LocalFault {
    pub reading: Hypothesis,
    pub device: Option<Device>,
    pub clause: String,
}

#[derive(Default)]
pub struct Host<'a> {
    pub devices: Vec<&'a DeviceInfo>,
    pub connections: Vec<Connection<'a>>,
    /// The last reading of each NFS server's queue.
    pub queues: BTreeMap<SocketAddr, (&'a Subject, &'a NfsQueue)>,
    /// The servers that answered other requests long after the oldest began to wait, and the mounts that wait.
    pub answering: BTreeMap<SocketAddr, &'a [String]>,
    pub controllers: Vec<(&'a Subject, &'a Controller)>,
    /// What could not be read, by the name of its source.
    pub unseen: BTreeMap<&'a str, &'a str>,
    /// The state of each port's QP 1.
    management: HashMap<(&'a str, Option<u32>), QpState>,
    is_counted: bool,
}

impl<'a> Host<'a> {
    pub fn of(scene: &'a Scene) -> Self {
        let (mut host, mut qps) = (Self::default(), HashMap::new());
        let key = |subject: &'a Subject| Some((subject.device_name()?, subject.qp?.num));
        for Observation { subject, event, .. } in &scene.observations {
            match (event, &subject.device) {
                (Event::DeviceState(device), _) => host.devices.push(device),
                (Event::DeviceCensus, _) => host.is_counted = true,
                (Event::CmListed(id), _) => {
                    host.connections.push(Connection { subject, id: *id, qp: None })
                }
                (Event::QpListed(qp), Some(device)) if qp.qp_type == QpType::GSI => {
                    host.management.insert((&device.name, device.port), qp.state);
                }
                (Event::QpListed(qp), _) => qps.extend(key(subject).map(|key| (key, qp.state))),
                (Event::NfsQueue(queue), _) => {
                    host.queues.extend(subject.endpoint().map(|server| (server, (subject, queue))));
                    host.answering.extend(
                        subject
                            .endpoint()
                            .filter(|_| queue.answering && queue.oldest_ms > LAST_ANSWERS_MS)
                            .map(|server| (server, &subject.mounts[..])),
                    );
                }
                (Event::NvmeController(controller), _) => {
                    host.controllers.push((subject, controller))
                }
                (Event::AgentCoverage(report), _) => {
                    let failed = report.hooks.iter().filter(|hook| {
                        matches!(hook.coverage, Coverage::Failed | Coverage::Absent)
                    });
                    host.unseen.extend(
                        failed
                            .map(|hook| (&*hook.name, hook.reason.as_deref().unwrap_or_default())),
                    );
                }
                _ => {}
            }
        }
        for connection in &mut host.connections {
            connection.qp = key(connection.subject).and_then(|key| qps.get(&key).copied());
        }
        host
    }

    /// Whether an id or a device that is not listed is really not there.
    pub fn is_fully_listed(&self) -> bool {
        self.is_counted && self.unseen.keys().all(|name| matches!(*name, "kmsg" | "nfs_requests"))
    }

    pub fn connections_of(&self, is_own: impl Fn(&Subject) -> bool) -> Vec<Connection<'a>> {
        let own = |id: &&Connection| id.id.state != CmState::LISTEN && is_own(id.subject);
        let mut found: Vec<Connection> = self.connections.iter().filter(own).copied().collect();
        found.sort_by_key(Connection::is_up);
        found
    }

    /// `none` is how it is to have none.
    pub fn link_connections(
        &self,
        chain: &mut Chain,
        connections: &[Connection],
        none: (Health, &str),
    ) {
        for connection in connections.iter().take(NAMED) {
            chain.add(
                Layer::Connection,
                Health::bad_if(!connection.is_up()),
                connection.describe(),
            );
        }
        if let Some(rest) = connections.get(NAMED..).filter(|rest| !rest.is_empty()) {
            let down = rest.iter().filter(|connection| !connection.is_up()).count();
            let text = format!("and {} more, of which {down} are down", rest.len());
            chain.add(Layer::Connection, Health::bad_if(down > 0), text);
        }
        match connections.first() {
            Some(first) => chain.subject.fill_from(first.subject),
            None if self.is_fully_listed() => chain.add(Layer::Connection, none.0, none.1),
            None => chain.add(Layer::Connection, Health::Unknown, "CM ids could not be listed"),
        }
    }

    /// Adds the ports that the chain uses: its connections', else the one on its route, else all.
    /// It is this host's fault if none of them works.
    pub fn link_ports(
        &self,
        chain: &mut Chain,
        scene: &Scene,
        connections: &[Connection],
    ) -> Option<LocalFault> {
        let all = || {
            self.devices
                .iter()
                .flat_map(|&device| device.ports.iter().map(move |port| (device, port)))
        };
        let route = chain.subject.addr().and_then(|server| scene.routes.get(&server));
        let is_used = |(device, port): &(&DeviceInfo, &PortInfo)| {
            let mut used =
                connections.iter().filter_map(|connection| connection.subject.device.as_ref());
            used.any(|used| {
                used.name == device.name && used.port.is_none_or(|number| number == port.port)
            })
        };
        let choices: [Vec<_>; 3] = [
            all().filter(is_used).collect(),
            all().filter(|(_, port)| route.is_some_and(|&from| port.has_address(from))).collect(),
            all().collect(),
        ];
        let Some(choice) = choices.iter().position(|ports| !ports.is_empty()) else {
            let is_sure = self.is_fully_listed();
            let clause = if is_sure {
                "this host has no RDMA device"
            } else {
                "devices could not be listed"
            };
            chain.add(Layer::Port, if is_sure { Health::Bad } else { Health::Unknown }, clause);
            let reading = Hypothesis::likely(Cause::DeviceRemoved, &[Cause::NoDevice]);
            return is_sure.then(|| LocalFault { reading, device: None, clause: clause.into() });
        };
        let ports = &choices[choice];
        let faults: Vec<_> = ports.iter().map(|(device, port)| self.fault(device, port)).collect();
        let one_works = faults.iter().any(Option::is_none);
        for ((device, port), fault) in ports.iter().zip(&faults) {
            // Beside one that works, a port that is down may just be unused.
            let health = if fault.is_some() && one_works && choice == 2 {
                Health::Note
            } else {
                Health::bad_if(fault.is_some())
            };
            chain.add(Layer::Port, health, self.describe(device, port));
        }
        if let [(device, port)] = ports[..] {
            chain
                .subject
                .fill_from(&Subject { device: Some(named(device, port)), ..Subject::default() });
        }
        faults.into_iter().next().flatten().filter(|_| !one_works)
    }

    fn management_of(&self, device: &'a DeviceInfo, port: &PortInfo) -> Option<QpState> {
        [Some(port.port), None]
            .iter()
            .find_map(|&number| self.management.get(&(&*device.name, number)).copied())
    }

    fn fault(&self, device: &'a DeviceInfo, port: &PortInfo) -> Option<LocalFault> {
        let (state, name) = (port.state?, named(device, port));
        let (reading, clause) = match meaning::of_port_state(state) {
            Some(reading) => (reading, format!("this host's port {name} is {state}")),
            None if self.management_of(device, port) == Some(QpState::ERR) => (
                Hypothesis::confirmed(Cause::ManagementQpError),
                format!("QP 1 of this host's {name} is in ERR, so nothing can connect through it"),
            ),
            None => return None,
        };
        Some(LocalFault { reading, device: Some(name), clause })
    }

    fn describe(&self, device: &'a DeviceInfo, port: &PortInfo) -> String {
        let parts = [
            port.state.map(|state| state.to_string()),
            port.rate.clone(),
            port.netdev.as_ref().map(|netdev| format!("on {netdev}")),
            device.driver.as_ref().map(|driver| format!("driver {driver}")),
            device.firmware.as_ref().map(|firmware| format!("firmware {firmware}")),
            self.management_of(device, port).map(|state| format!("QP 1 in {state}")),
        ];
        format!(
            "{}: {}",
            named(device, port),
            parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
        )
    }

    /// The kernel's last lines about the chain's peer or device, or with one of `words`.
    pub fn link_log(&self, chain: &mut Chain, scene: &Scene, words: &[&str]) {
        let now = scene.observations.last().map(|last| last.at.mono).unwrap_or_default();
        let relevant = scene.log.iter().filter_map(|Observation { at, subject, event }| {
            let Event::KernelLog(line) = event else { return None };
            let is_about = match (subject.addr().zip(chain.subject.addr()), subject.device_name()) {
                (Some((named, own)), _) => named == own,
                (None, Some(named))
                    if chain.subject.device_name().is_none_or(|own| own == named) =>
                {
                    true
                }
                _ => {
                    crate::knowledge::kernel_log::meaning(&line.text.to_ascii_lowercase()).is_some()
                        || words.iter().any(|word| line.text.contains(word))
                }
            };
            is_about.then(|| format!("{} ago: {}", spoken(now.since(at.mono)), line.text))
        });
        let mut lines: Vec<String> = relevant.rev().take(LOG_LINES).collect();
        if lines.is_empty() {
            let is_read = !self.unseen.contains_key("kmsg");
            lines.push(
                if is_read {
                    "the kernel has logged nothing of it"
                } else {
                    "it could not be read"
                }
                .into(),
            );
        }
        lines.into_iter().rev().for_each(|line| chain.add(Layer::Log, Health::Note, line));
    }
}

fn named(device: &DeviceInfo, port: &PortInfo) -> Device {
    Device {
        driver: device.driver.as_ref().map(Into::into),
        netdev: port.netdev.as_ref().map(Into::into),
        ..Device::new(&device.name, Some(port.port))
    }
}

/// A link for each place in the kernel where some of them wait.
pub fn link_tasks(chain: &mut Chain, sleepers: &[&Sleeper]) {
    let mut places: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for sleeper in sleepers {
        let place = Some(&*sleeper.waits_in).filter(|place| !matches!(*place, "" | "0"));
        places
            .entry(place.unwrap_or("the kernel"))
            .or_default()
            .push(format!("({})", sleeper.owner));
    }
    for (place, owners) in places {
        let text =
            format!("{} blocked in {place} {}", count_of(owners.len(), "task"), list_of(&owners));
        chain.add(Layer::Tasks, Health::Bad, text);
    }
    if sleepers.is_empty() {
        chain.add(Layer::Tasks, Health::Ok, "none is seen blocked on it");
    }
}

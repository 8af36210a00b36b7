//! What lies below a client or a server in a post-mortem: its connections, ports and kernel log lines.

use std::time::Duration;

use super::{HostState, QpId};
use crate::knowledge::kernel_log;
use crate::model::recording::Snapshot;
use crate::model::*;

const LOG_LINES: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Network {
    /// Those that are down come first.
    pub connections: Vec<Connection>,
    /// The ports of those connections, else the one on the route to the server, else all.
    /// `None` for a client that may have nothing to do with RDMA.
    pub ports: Option<Vec<UsedPort>>,
    /// It is not known which of the ports it uses.
    pub has_all_ports: bool,
    /// A connection or a device that is not listed is really not there.
    pub is_complete: bool,
    /// The search for blocked tasks ended in time.
    pub has_tasks: bool,
    pub server_ignores_arp: bool,
    /// The last lines about it with their ages, the oldest first. `None` if the log could not be read.
    pub log: Option<Vec<(Duration, String)>>,
}

/// An rdma_cm id, with the state of its QP.
#[derive(Clone, Debug)]
pub struct Connection {
    pub subject: Subject,
    pub state: CmState,
    pub qp_state: Option<QpState>,
}

#[derive(Clone, Debug)]
pub struct UsedPort {
    pub device: Device,
    pub info: PortInfo,
    pub firmware: Option<String>,
    /// The state of its QP 1.
    pub management_qp: Option<QpState>,
}

impl Connection {
    /// The id reads CONNECT while it connects and after its QP has failed, so the QP's state decides.
    pub fn is_up(&self) -> bool {
        self.state == CmState::CONNECT
            && self.subject.qp.is_some()
            && self.qp_state.is_none_or(|state| state == QpState::RTS)
    }
}

impl UsedPort {
    pub fn is_broken(&self) -> bool {
        let is_down = |state| matches!(state, PortState::DOWN | PortState::INIT | PortState::ARMED);
        self.info.state.is_some_and(is_down) || self.management_qp == Some(QpState::ERR)
    }
}

impl Network {
    pub fn has_broken_connection(&self) -> bool {
        self.connections.iter().any(|connection| !connection.is_up())
    }

    pub fn only_port(&self) -> Option<Device> {
        match self.ports.as_deref()? {
            [only] => Some(only.device.clone()),
            _ => None,
        }
    }

    /// Fills the gaps in a client's subject.
    pub fn complete(&self, subject: &mut Subject) {
        self.connections.iter().take(1).for_each(|first| subject.fill_from(&first.subject));
        subject.fill_from(&Subject { device: self.only_port(), ..Subject::default() });
    }
}

impl HostState {
    /// `log_tags` are lower-case words by which a line of the kernel's log is about the client.
    pub(super) fn network(
        &self,
        snapshot: &Snapshot,
        client: &Subject,
        is_own: impl Fn(&Subject, &CmInfo) -> bool,
        log_tags: &[&str],
    ) -> Network {
        let mut network = self.connections_in(snapshot, is_own);
        let mut client = client.clone();
        network.complete(&mut client);
        if client.peer.is_some() {
            self.add_ports_and_log(&mut network, snapshot, client, log_tags);
        }
        network
    }

    pub(super) fn server_network(
        &self,
        snapshot: &Snapshot,
        is_own: impl Fn(&Subject, &CmInfo) -> bool,
        log_tags: &[&str],
    ) -> Network {
        let mut network = self.connections_in(snapshot, is_own);
        self.add_ports_and_log(&mut network, snapshot, Subject::default(), log_tags);
        network
    }

    fn connections_in(
        &self,
        snapshot: &Snapshot,
        is_own: impl Fn(&Subject, &CmInfo) -> bool,
    ) -> Network {
        let own =
            snapshot.cm_ids().filter(|(it, id)| id.state != CmState::LISTEN && is_own(it, id));
        let mut connections = Vec::from_iter(own.map(|(subject, id)| Connection {
            subject: subject.clone(),
            state: id.state,
            qp_state: self.qp(subject).and_then(|qp| qp.state),
        }));
        connections.sort_by_key(Connection::is_up);
        let has_tasks = !snapshot.unread().contains_key("tasks");
        Network {
            connections,
            has_tasks,
            is_complete: snapshot.is_complete(),
            ..Network::default()
        }
    }

    fn add_ports_and_log(
        &self,
        network: &mut Network,
        snapshot: &Snapshot,
        mut subject: Subject,
        log_tags: &[&str],
    ) {
        let all = self.used_ports();
        let is_connected = |port: &&UsedPort| {
            let mut used = network.connections.iter().filter_map(|it| it.subject.device.as_ref());
            used.any(|it| {
                it.name == port.device.name && it.port.is_none_or(|it| it == port.info.port)
            })
        };
        let source = subject.addr().and_then(|server| snapshot.routes.get(&server));
        let is_routed = |port: &&UsedPort| source.is_some_and(|&it| port.info.has_address(it));
        let mut ports: Vec<UsedPort> = all.iter().filter(is_connected).cloned().collect();
        if ports.is_empty() {
            ports = all.iter().filter(is_routed).cloned().collect();
        }
        network.has_all_ports = ports.is_empty();
        network.ports = Some(if ports.is_empty() { all } else { ports });
        network.server_ignores_arp =
            subject.addr().is_some_and(|server| snapshot.silent_neighbours.contains(&server));
        subject.device = subject.device.or(network.only_port());
        network.log = log_lines(snapshot, &subject, log_tags);
    }

    fn used_ports(&self) -> Vec<UsedPort> {
        let of_port = |device: &DeviceInfo, info: &PortInfo| {
            let mut subject = Subject::of_device(&device.name, Some(info.port));
            self.complete(&mut subject);
            let management_qp = self.qps.get(&QpId::new(&device.name, 1, Some(info.port)));
            UsedPort {
                device: subject.device.unwrap_or_default(),
                info: info.clone(),
                firmware: device.firmware.clone(),
                management_qp: management_qp.and_then(|qp| qp.state),
            }
        };
        let devices = self.devices.values();
        devices.flat_map(|device| device.ports.iter().map(move |it| of_port(device, it))).collect()
    }
}

/// The kernel's last lines about the subject's peer or device, or with one of `tags`.
fn log_lines(snapshot: &Snapshot, own: &Subject, tags: &[&str]) -> Option<Vec<(Duration, String)>> {
    let now = snapshot.end().mono;
    let relevant = snapshot.log.iter().filter_map(|Observation { at, subject, event }| {
        let Event::KernelLog(LogLine { text, .. }) = event else { return None };
        let lower = text.to_ascii_lowercase();
        let is_relevant = match (subject.addr().zip(own.addr()), subject.device_name()) {
            (Some((named, own)), _) => named == own,
            (None, Some(named)) if own.device_name().is_none_or(|own| own == named) => true,
            _ => kernel_log::meaning(&lower).is_some() || tags.iter().any(|it| lower.contains(it)),
        };
        is_relevant.then(|| (now.since(at.mono), text.clone()))
    });
    let mut lines: Vec<_> = relevant.rev().take(LOG_LINES).collect();
    lines.reverse();
    (!snapshot.unread().contains_key("kmsg")).then_some(lines)
}

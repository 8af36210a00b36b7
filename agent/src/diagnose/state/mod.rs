//! Who owns what: devices, QPs, connections, mounts and processes, as the observations have shown them.

mod join;
mod log_runs;
mod network;
mod qps;
mod setup;
mod snapshot;
mod verify;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use foldhash::HashMap;

pub use self::join::common_to;
pub use self::log_runs::{Focus, LogRun, LogRuns, Quote};
pub use self::network::{Connection, Network, UsedPort};
use self::qps::QpTable;
pub use self::qps::{PortId, QpId, QpRecord, port_of, qp_of};
pub use self::setup::{Port, roce_mtu};
pub use self::snapshot::{Client, ClientKind, Hang, Server, Storage};
use self::verify::Verification;
use crate::knowledge::consumers;
use crate::model::*;

pub const QP_LIMIT: usize = 200_000;
pub const CONNECTION_LIMIT: usize = 16_384;
/// The hook that shows QPs' transitions, and the one that is tried if a kernel lacks it.
pub const QP_HOOKS: [&str; 2] = ["_ib_modify_qp", "ib_modify_qp"];
/// What the names of the hooks that show failures to pin memory have in common.
const PIN_HOOKS: &str = "ib_umem_get";
/// A program may fail and exit between two readings of the counters, so its QPs are kept a little longer.
const RETENTION: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct HostState {
    pub start: Option<AgentStart>,
    pub devices: BTreeMap<String, DeviceInfo>,
    pub qps: QpTable,
    pub mounts: BTreeMap<String, (Subject, MountInfo)>,
    pub controllers: BTreeMap<String, (Subject, Controller)>,
    /// Devices whose reads do not return, and since when.
    pub unresponsive: BTreeMap<String, Mono>,
    /// What `explain` has read.
    pub log: LogRuns,
    /// What `doctor` or `status` has read.
    pub setup: crate::model::setup::Setup,
    /// What `probe` has tried.
    pub probes: Vec<probe::Report>,
    /// What `postmortem` examines.
    pub storage: Storage,
    /// QP events reach us. Otherwise only the inventory shows QPs.
    pub sees_qps: bool,
    /// Failures to pin memory reach us.
    pub sees_pinning: bool,
    /// Entries that a full table had no room for, and that are not yet reported.
    pub dropped: u64,
    qps_of: HashMap<u32, BTreeSet<QpId>>,
    /// The latest connection to each service, for events that name only the peer.
    connections: HashMap<SocketAddr, (Mono, Subject)>,
    rdma_mounts: HashMap<SocketAddr, BTreeSet<String>>,
    departed: VecDeque<(Mono, QpId)>,
    verification: Verification,
}

impl HostState {
    pub fn stall_after(&self) -> Duration {
        Duration::from_millis(self.start.as_ref().map_or(5000, |start| start.stall_after_ms))
    }

    pub fn qp(&self, subject: &Subject) -> Option<&QpRecord> {
        self.qps.get(&qp_of(subject)?)
    }

    pub fn port(&self, subject: &Subject) -> Option<&PortInfo> {
        let device = subject.device.as_ref()?;
        self.devices.get(&*device.name)?.port(device.port)
    }

    /// A process's QPs, those just destroyed too.
    pub fn qps_of(&self, pid: u32) -> impl Iterator<Item = &QpRecord> {
        self.qps_of.get(&pid).into_iter().flatten().filter_map(|id| self.qps.get(id))
    }

    /// The QPs on a device or on one of its ports, those just destroyed too.
    pub fn qps_on(&self, device: &Device) -> impl Iterator<Item = &QpRecord> + use<'_> {
        let port = device.port;
        let own_port = |qp: &QpRecord| qp.subject.device.as_ref().and_then(|device| device.port);
        self.qps
            .on(&device.name)
            .filter(move |qp| port.zip(own_port(qp)).is_none_or(|(a, b)| a == b))
    }

    /// Whether the counters of the subject's port can be of no other host than its peer.
    pub fn is_only_peer(&self, subject: &Subject) -> bool {
        let qps = subject.device.iter().flat_map(|device| self.qps_on(device));
        let mut in_use = qps.filter(|qp| qp.is_in_use() && qp.gone.is_none());
        subject.peer.is_some_and(|peer| {
            in_use.all(|qp| qp.subject.peer.map(Peer::host) == Some(peer.host()))
        })
    }

    /// Whether a mount or an NVMe controller depends on that service.
    pub fn depends_on(&self, service: SocketAddr) -> bool {
        self.rdma_mounts.contains_key(&service) || self.controllers_of(service).next().is_some()
    }

    /// Whether the path is mounted from servers that the mount table does not name.
    pub fn has_many_servers(&self, path: &str) -> bool {
        let consumer =
            self.mounts.get(path).and_then(|(_, info)| consumers::of_file_system(&info.fs_type));
        consumer.is_some_and(|consumer| !consumer.has_one_server)
    }

    pub fn has_active_port(&self, device: &str) -> bool {
        self.devices.get(device).is_some_and(|device| device.ports.iter().any(PortInfo::is_active))
    }

    fn controllers_of(&self, service: SocketAddr) -> impl Iterator<Item = &Subject> {
        self.controllers
            .values()
            .map(|(subject, _)| subject)
            .filter(move |subject| subject.endpoint() == Some(service))
    }

    /// Whether the entry is the first of its QP, whose number an earlier one may have had.
    pub fn is_of_a_new_qp(&self, entry: &Entry) -> bool {
        let can_begin = match &entry.event {
            Event::QpCreated(_) => true,
            Event::QpState(QpTransition { new_state: state, .. })
            | Event::QpListed(QpInfo { state, .. }) => *state != QpState::ERR,
            _ => false,
        };
        can_begin && self.qp(&entry.subject).is_none_or(|known| begins_a_qp(&entry.event, known))
    }

    /// Takes in an observation that has been joined.
    pub fn update(&mut self, observation: &Entry) {
        let Entry { at, subject, event, .. } = observation;
        match event {
            Event::AgentStart(start) => self.start = Some(start.clone()),
            Event::AgentLoss(loss) if loss.source == "ring" => {
                self.verification.events_were_missed(at.mono)
            }
            Event::AgentCoverage(report) => {
                report.hooks.iter().for_each(|hook| self.update_coverage(hook, at.mono))
            }
            Event::DeviceState(info) => _ = self.devices.insert(info.name.clone(), info.clone()),
            Event::DeviceRemoved | Event::DeviceMoved(_) => self.remove_device(subject, at.mono),
            Event::MountAdded(info) => self.add_mount(subject, info),
            Event::MountRemoved => subject.mounts.iter().for_each(|path| self.remove_mount(path)),
            Event::NvmeController(controller) => {
                let name = subject.controller().unwrap_or_default().to_owned();
                self.controllers.insert(name, (subject.clone(), controller.clone()));
                self.controllers.retain(|_, (_, controller)| controller.controller_state != "gone");
            }
            Event::QpDestroyed => {
                qp_of(subject).into_iter().for_each(|id| self.mark_gone(id, at.mono))
            }
            Event::QpCreated(_) | Event::QpState(_) | Event::QpListed(_) => {
                self.update_qp(observation)
            }
            Event::CmEvent(_) | Event::CmCall(_) | Event::CmListed(_) => {
                self.update_qp(observation);
                self.update_connection(observation);
            }
            Event::CompletionError(completion) if completion.status != WcStatus::WR_FLUSH_ERR => {
                let qp = qp_of(subject).and_then(|id| self.qps.get_mut(&id));
                qp.into_iter().for_each(|qp| qp.has_failed = true);
            }
            Event::Tick => self.expire(at.mono),
            _ => {}
        }
    }

    fn update_coverage(&mut self, hook: &HookStatus, now: Mono) {
        match (hook.name.strip_prefix("device:"), hook.coverage) {
            (Some(device), Coverage::Failed) => {
                _ = self.unresponsive.entry(device.to_owned()).or_insert(now)
            }
            (Some(device), _) => _ = self.unresponsive.remove(device),
            (None, coverage) if QP_HOOKS.contains(&hook.name.as_str()) => {
                if coverage == Coverage::Attached && !self.sees_qps && self.qps.count() > 0 {
                    self.verification.events_were_missed(now);
                }
                self.sees_qps = coverage == Coverage::Attached
            }
            (None, Coverage::Attached) if hook.name.contains(PIN_HOOKS) => self.sees_pinning = true,
            (None, _) => {}
        }
    }

    fn update_qp(&mut self, entry: &Entry) {
        let Entry { at, subject, event, .. } = entry;
        let Some(id) = qp_of(subject) else { return };
        let is_reused = self.qps.get(&id).map(|qp| begins_a_qp(event, qp));
        if is_reused == Some(true) {
            self.remove_qp(&id);
        }
        let is_known = is_reused == Some(false);
        // A connection's last events come after its QP is gone.
        if !is_known
            && matches!(event, Event::CmEvent(notice) if notice.event != CmEvent::ESTABLISHED)
        {
            return;
        }
        if !is_known && self.qps.count() >= QP_LIMIT {
            self.dropped += 1;
            return;
        }
        let qp = self.qps.get_or_add(id.clone());
        if let Some(pid) = subject.pid().filter(|&pid| qp.subject.pid() != Some(pid)) {
            self.qps_of.entry(pid).or_default().insert(id);
        }
        // The listing may have been read just before the QP was destroyed.
        let is_in_doubt = is_reused == Some(true) && matches!(event, Event::QpListed(_));
        qp.seen = (!is_in_doubt).then_some(at.mono);
        if is_in_doubt {
            self.verification.schedule(at.mono);
        }
        qp.subject.fill_from(subject);
        qp.subject.mounts.clear();
        match event {
            Event::QpCreated(created) => {
                (qp.qp_type, qp.state) = (Some(created.qp_type), Some(QpState::RESET))
            }
            Event::QpListed(info) => {
                qp.never_connected &= !qp.connected_unseen(entry);
                (qp.qp_type, qp.state) = (Some(info.qp_type), Some(info.state));
                info.send_psn.into_iter().for_each(|psn| qp.note_send_psn(psn));
            }
            Event::QpState(transition) => {
                qp.route_from = transition.settings.route_from.or(qp.route_from);
                if transition.errno.is_none() {
                    qp.state = Some(transition.new_state);
                    qp.drained = (transition.new_state == QpState::ERR)
                        .then(|| qp.drained.unwrap_or(at.mono));
                }
            }
            Event::CmEvent(notice)
                if notice.event == CmEvent::DISCONNECTED && qp.subject.addr() == subject.addr() =>
            {
                qp.closed.get_or_insert(at.mono);
            }
            _ => {}
        }
        match qp.state {
            Some(QpState::RESET | QpState::INIT) => qp.never_connected = true,
            Some(QpState::RTR | QpState::RTS) => qp.never_connected = false,
            _ => {}
        }
    }

    fn update_connection(&mut self, Entry { at, subject, event, .. }: &Entry) {
        let Some(service) = subject.endpoint() else { return };
        let has_room =
            self.connections.len() < CONNECTION_LIMIT || self.connections.contains_key(&service);
        self.dropped += u64::from(!has_room);
        // A program that talks to a mount's server must not take the mount's place.
        if !has_room || (subject.pid().is_some() && self.depends_on(service)) {
            return;
        }
        let (_, before) = self.connections.remove(&service).unwrap_or_default();
        let is_another =
            matches!(event, Event::CmCall(CmCall { call: CmFunction::ResolveAddr, .. }))
                && !self.depends_on(service);
        let mut latest = Subject { mounts: Vec::new(), ..subject.clone() };
        if !is_another {
            latest.fill_from(&before);
        }
        self.connections.insert(service, (at.mono, latest));
    }

    fn add_mount(&mut self, subject: &Subject, info: &MountInfo) {
        for path in &subject.mounts {
            self.remove_mount(path);
            self.mounts.insert(path.clone(), (subject.clone(), info.clone()));
            if let (Some(service), Some(Transport::Rdma)) = (subject.endpoint(), info.transport) {
                self.rdma_mounts.entry(service).or_default().insert(path.clone());
            }
        }
    }

    fn remove_mount(&mut self, path: &str) {
        let Some(service) = self.mounts.remove(path).and_then(|(subject, _)| subject.endpoint())
        else {
            return;
        };
        if self
            .rdma_mounts
            .get_mut(&service)
            .is_some_and(|paths| paths.remove(path) && paths.is_empty())
        {
            self.rdma_mounts.remove(&service);
        }
    }

    fn remove_device(&mut self, subject: &Subject, now: Mono) {
        let name = subject.device_name().unwrap_or_default();
        self.devices.remove(name);
        self.unresponsive.remove(name);
        let ids: Vec<QpId> =
            self.qps_on(&Device::new(name, None)).filter_map(|qp| qp_of(&qp.subject)).collect();
        ids.into_iter().for_each(|id| self.mark_gone(id, now));
    }

    fn mark_gone(&mut self, id: QpId, now: Mono) {
        if let Some(qp) = self.qps.get_mut(&id).filter(|qp| qp.gone.is_none()) {
            qp.gone = Some(now);
            self.departed.push_back((now, id));
        }
    }

    fn remove_qp(&mut self, id: &QpId) {
        let Some(pid) = self.qps.remove(id).and_then(|qp| qp.subject.pid()) else { return };
        if self.qps_of.get_mut(&pid).is_some_and(|own| own.remove(id) && own.is_empty()) {
            self.qps_of.remove(&pid);
        }
    }

    fn expire(&mut self, now: Mono) {
        while let Some((when, id)) =
            self.departed.pop_front_if(|(when, _)| now.since(*when) >= RETENTION)
        {
            if self.qps.get(&id).is_some_and(|qp| qp.gone == Some(when)) {
                self.remove_qp(&id);
            }
        }
        // A connection attempt takes up to 100 s to fail.
        let mut connections = std::mem::take(&mut self.connections);
        connections.retain(|service, (used, _)| {
            now.since(*used) < Duration::from_secs(120) || self.depends_on(*service)
        });
        self.connections = connections;
    }

    /// Observations that would teach a new state the same.
    pub fn inventory(&self, at: Moment) -> Vec<Observation> {
        let start =
            self.start.iter().map(|start| (Subject::default(), Event::AgentStart(start.clone())));
        let hooks = [self.sees_qps.then_some(QP_HOOKS[0]), self.sees_pinning.then_some(PIN_HOOKS)];
        let hooks =
            hooks.into_iter().flatten().map(|it| CoverageReport::of(it, Coverage::Attached, None));
        let devices = self
            .devices
            .values()
            .map(|info| (Subject::of_device(&info.name, None), Event::DeviceState(info.clone())));
        let mounts = self
            .mounts
            .values()
            .map(|(subject, info)| (subject.clone(), Event::MountAdded(info.clone())));
        let controllers = self
            .controllers
            .values()
            .map(|(subject, state)| (subject.clone(), Event::NvmeController(state.clone())));
        let qps = self.qps.all().filter(|qp| qp.gone.is_none()).flat_map(|qp| {
            let listed = QpInfo {
                qp_type: qp.qp_type.unwrap_or(QpType::RC),
                state: qp.state.unwrap_or(QpState::RTS),
                send_psn: None,
            };
            let connection = qp
                .subject
                .endpoint()
                .map(|_| Event::CmListed(CmInfo { state: CmState::CONNECT, local: None }));
            connection
                .into_iter()
                .chain([Event::QpListed(listed)])
                .map(|event| (qp.subject.clone(), event))
        });
        let coverage = hooks.map(|hook| (Subject::default(), Event::AgentCoverage(hook)));
        let all = start.chain(coverage).chain(devices).chain(mounts).chain(controllers).chain(qps);
        all.map(|(subject, event)| Observation { at, subject, event }).collect()
    }
}

/// Whether the event is of a new QP that has been given the number of `known`.
fn begins_a_qp(event: &Event, known: &QpRecord) -> bool {
    match event {
        Event::QpCreated(_) => true,
        Event::QpState(transition) => {
            known.gone.is_some() || transition.new_state == QpState::RESET
        }
        Event::QpListed(info) => known.gone.is_some() && info.state != QpState::ERR,
        _ => false,
    }
}

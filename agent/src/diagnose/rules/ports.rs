//! Ports and devices: down, flapping, failed, removed, or up with QP 1 in error.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use super::Context;
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Scope, Signal, Strength, evidence};
use crate::diagnose::state::{PortId, QpId, QpRecord, port_of};
use crate::knowledge::device_events::{self, FLAPS};
use crate::model::*;

/// Downs count as flapping within this time.
const FLAP_WINDOW: Duration = Duration::from_secs(120);
/// A port that has just come up is given this long to restore QP 1.
const QP1_GRACE: Duration = Duration::from_secs(3);
/// A reading that contradicts so recent an event may be older than it, and waits this long for the next.
const OVERTAKEN: Duration = Duration::from_secs(2);
/// A link is given this long to be activated. OpenSM sweeps the fabric every 10 s by default.
const ACTIVATION: Duration = Duration::from_secs(10);
/// A read that waits for a lock returns sooner than this.
const UNRESPONSIVE: Duration = Duration::from_secs(15);
/// QPs are torn down this long before their port or device is reported gone.
const TEARDOWN: Duration = Duration::from_secs(5);
/// A QP whose addresses have changed gives up within this time, at NCCL's timeouts.
const RECONFIGURED: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Ports {
    ports: BTreeMap<PortId, Port>,
    devices: HashMap<String, DeviceState>,
}

#[derive(Clone, Copy, PartialEq)]
enum DeviceState {
    Working(Mono),
    Failed,
    /// Sysfs still shows it, although its removal has begun.
    Leaving,
    Removed,
}

#[derive(Default)]
struct Port {
    /// `None` while it is down or its device is away.
    up_since: Option<Mono>,
    was_up: bool,
    downs: VecDeque<Mono>,
    /// It has a link and is not active: since when, and the entry that says so until it is reported.
    inactive: Option<(Mono, Option<Box<Entry>>)>,
    /// When an event last said that it went down or came up.
    last_event: Option<Mono>,
    /// A reading that contradicts that event.
    held: Option<(PortState, Box<Entry>)>,
    reported_qp1: bool,
    /// The latest change of its addresses.
    reconfigured: Option<(Mono, Evidence)>,
}

impl Ports {
    pub fn up_since(&self, port: &PortId) -> Option<Mono> {
        self.ports.get(port)?.up_since
    }

    pub fn device_works_since(&self, name: &str) -> Option<Mono> {
        match self.devices.get(name)? {
            DeviceState::Working(since) => Some(*since),
            _ => None,
        }
    }

    pub fn is_removed(&self, name: &str) -> bool {
        matches!(self.devices.get(name), Some(DeviceState::Leaving | DeviceState::Removed))
    }

    pub fn apply(&mut self, context: &mut Context) {
        let entry = context.entry;
        match &entry.event {
            Event::DeviceState(device) => self.device(device, context),
            Event::Async(Async { event }) => {
                self.event(*event, context);
                if entry.subject.owner.is_none() {
                    refresh(context);
                }
            }
            Event::DeviceLeaving
            | Event::DeviceRemoved
            | Event::CmEvent(CmNotice { event: CmEvent::DEVICE_REMOVAL, .. }) => {
                self.removal(context)
            }
            Event::DeviceMoved(_) => _ = self.lose(DeviceState::Removed, context),
            // A device makes its management QP as it comes, and destroys it as it goes.
            Event::QpCreated(QpCreated { qp_type: QpType::GSI }) => refresh(context),
            Event::QpDestroyed if entry.subject.qp.is_some_and(|qp| qp.num == 1) => {
                // A move to another namespace destroys it too. With no user to lose, sysfs may decide.
                let device = entry.subject.device_name().map(|name| Subject::of_device(name, None));
                if device.is_some_and(|device| users(&device, context).is_empty()) {
                    refresh(context);
                } else {
                    self.removal(context);
                }
            }
            // The inventory lists a failed device like any other, which must not read as its return.
            Event::RecordingIncident(open) if open.verdict.cause == Cause::DeviceFatal => {
                let name = entry.subject.device_name().unwrap_or_default();
                let works = context.state.has_active_port(name)
                    && open.verdict.confidence < Confidence::Confirmed;
                let state = if works {
                    DeviceState::Working(open.opened_mono_us)
                } else {
                    DeviceState::Failed
                };
                self.devices.insert(name.to_owned(), state);
            }
            Event::Tick => {
                self.take_held_readings(context);
                self.check_activation(context);
                self.check_management_qps(context);
                check_responsiveness(context);
            }
            _ => {}
        }
    }

    fn device(&mut self, device: &DeviceInfo, context: &mut Context) {
        let known = self.devices.get(&device.name).copied();
        // One that has failed is back only when a port works, or when it has been added anew.
        let is_back = match known {
            Some(DeviceState::Leaving) => return,
            Some(DeviceState::Working(_)) => false,
            Some(DeviceState::Failed) => device.ports.iter().any(PortInfo::is_active),
            Some(DeviceState::Removed) | None => true,
        };
        if is_back {
            self.devices.insert(device.name.clone(), DeviceState::Working(context.now));
        }
        for port in &device.ports {
            let id = PortId { device: (&device.name).into(), port: port.port };
            port.state.into_iter().for_each(|state| self.reading(&id, state, context));
        }
    }

    fn reading(&mut self, id: &PortId, state: PortState, context: &mut Context) {
        let port = self.ports.entry(id.clone()).or_default();
        let is_up = device_events::of_port_state(state, false).is_none();
        let may_be_stale = is_up != port.up_since.is_some()
            && port.last_event.is_some_and(|when| context.now.since(when) < OVERTAKEN);
        port.held = may_be_stale.then(|| (state, context.entry.clone().into()));
        if !may_be_stale {
            self.change(id, state, context.entry, context);
        }
    }

    fn take_held_readings(&mut self, context: &mut Context) {
        let is_due =
            |(_, entry): &mut (_, Box<Entry>)| context.now.since(entry.at.mono) >= OVERTAKEN;
        let due = self
            .ports
            .iter_mut()
            .filter_map(|(id, port)| Some((id.clone(), port.held.take_if(is_due)?)));
        for (id, (state, entry)) in Vec::from_iter(due) {
            self.change(&id, state, &entry, context);
        }
    }

    fn change_by_event(&mut self, id: &PortId, state: PortState, context: &mut Context) {
        let port = self.ports.entry(id.clone()).or_default();
        (port.last_event, port.held) = (Some(context.now), None);
        self.change(id, state, context.entry, context);
    }

    fn event(&mut self, event: AsyncEvent, context: &mut Context) {
        let subject = &context.entry.subject;
        match (event, port_of(subject)) {
            (AsyncEvent::PORT_ERR, Some(id)) => {
                // On Ethernet the event shows that the port was up, even if the first look came too late to.
                // On InfiniBand, mlx5 also sends it when a link comes up and waits to be activated.
                if context.state.port(subject).is_some_and(PortInfo::is_ethernet)
                    && self.ports.get(&id).is_none_or(|known| !known.was_up)
                {
                    self.change_by_event(&id, PortState::ACTIVE, context);
                }
                if self.up_since(&id).is_some() || !self.ports.contains_key(&id) {
                    self.ports.entry(id.clone()).or_default().up_since = Some(context.now);
                    self.change_by_event(&id, PortState::DOWN, context);
                }
            }
            (AsyncEvent::PORT_ACTIVE, Some(id)) => {
                self.change_by_event(&id, PortState::ACTIVE, context)
            }
            (AsyncEvent::DEVICE_FATAL, _) => {
                let hypothesis = Hypothesis::confirmed(Cause::DeviceFatal);
                self.lose(DeviceState::Failed, context);
                context.signals.push(device_outage(hypothesis, Problem::DeviceFailed, context));
            }
            (event, Some(id)) if device_events::is_reconfiguration(event) => {
                let port = self.ports.get_mut(&id).filter(|_| !users(subject, context).is_empty());
                port.into_iter()
                    .for_each(|it| it.reconfigured = Some((context.now, evidence(context.entry))));
            }
            _ => {}
        }
    }

    fn change(&mut self, id: &PortId, state: PortState, entry: &Entry, context: &mut Context) {
        let (port, now) = (self.ports.entry(id.clone()).or_default(), context.now);
        let Some(hypothesis) = device_events::of_port_state(state, false) else {
            (port.was_up, port.inactive) = (true, None);
            port.up_since.get_or_insert(now);
            return;
        };
        port.inactive = match state {
            PortState::DOWN => None,
            _ => port.inactive.take().or_else(|| Some((now, Some(entry.clone().into())))),
        };
        // A port that was never up is an unused one.
        if port.up_since.take().is_none() {
            return;
        }
        port.was_up = true;
        port.downs.retain(|&down| now.since(down) < FLAP_WINDOW);
        port.downs.truncate(FLAPS * 10);
        port.downs.push_front(now);
        let (hypothesis, problem) = match port.downs.len() {
            downs @ FLAPS.. => {
                (Hypothesis::confirmed(Cause::LinkFlapping), Problem::PortFlaps(downs))
            }
            _ if state == PortState::DOWN => (hypothesis, Problem::PortNotActive(state)),
            _ => return,
        };
        let signal = port_outage(id, hypothesis, problem, context).citing(entry);
        context.signals.push(signal);
    }

    /// Ports that have had a link for a while, and are still not active.
    fn check_activation(&mut self, context: &mut Context) {
        let another_is_up = self.ports.values().any(|port| port.up_since.is_some());
        for (id, port) in &mut self.ports {
            let due =
                port.inactive.as_mut().filter(|(since, _)| context.now.since(*since) >= ACTIVATION);
            let Some(entry) = due.and_then(|(_, entry)| entry.take()) else { continue };
            let Some(info) = context.state.port(&Subject::of_device(&id.device, Some(id.port)))
            else {
                continue;
            };
            let state = info.state.unwrap_or(PortState::INIT);
            let Some(hypothesis) = device_events::of_port_state(state, info.is_ethernet()) else {
                continue;
            };
            let signal =
                port_outage(id, hypothesis, Problem::PortNotActive(state), context).citing(&entry);
            let may_be_spare = another_is_up && !port.was_up;
            context.signals.push(if may_be_spare { signal.warning() } else { signal });
        }
    }

    fn removal(&mut self, context: &mut Context) {
        let entry = context.entry;
        let is_listed =
            entry.subject.device_name().is_some_and(|it| context.state.devices.contains_key(it));
        let is_over = entry.event == Event::DeviceRemoved || !is_listed;
        let before =
            self.lose(if is_over { DeviceState::Removed } else { DeviceState::Leaving }, context);
        // A driver removes a failed device in order to reset it; the failure is still the cause.
        if matches!(before, Some(DeviceState::Working(_))) {
            let hypothesis = Hypothesis::confirmed(Cause::DeviceRemoved);
            let signal = device_outage(hypothesis, Problem::DeviceRemoved, context);
            context.signals.push(if signal.victims.is_empty() { signal.warning() } else { signal });
        }
        refresh(context);
    }

    /// Puts the entry's device in `state`, and returns the one that it was in.
    fn lose(&mut self, state: DeviceState, context: &Context) -> Option<DeviceState> {
        let name = context.entry.subject.device_name()?;
        self.ports.retain(|id, port| {
            if id.device == name {
                *port = Port { was_up: port.was_up, ..Port::default() };
            }
            id.device != name || port.was_up
        });
        self.devices.insert(name.to_owned(), state)
    }

    fn check_management_qps(&mut self, context: &mut Context) {
        for (id, port) in &mut self.ports {
            let qp = context.state.qps.get(&QpId::management(id));
            let broken = qp.filter(|qp| {
                qp.state == Some(QpState::ERR) && qp.drained.is_none() && qp.gone.is_none()
            });
            let Some(qp) = broken else {
                port.reported_qp1 = false;
                continue;
            };
            let has_settled =
                |since| port.downs.is_empty() || context.now.since(since) >= QP1_GRACE;
            if port.up_since.is_some_and(has_settled)
                && !std::mem::replace(&mut port.reported_qp1, true)
            {
                let subject = Subject { owner: None, ..qp.subject.clone() };
                let hypothesis = Hypothesis::confirmed(Cause::ManagementQpError);
                let signal =
                    Signal::new(subject, hypothesis, Strength::Port, Problem::ManagementQpInError);
                context.signals.push(Signal { scope: Scope::Management(id.clone()), ..signal });
            }
        }
    }

    /// Adds a recent change of a port's addresses to the evidence of each peer that was lost through it.
    pub fn cite_reconfiguration(&self, context: &mut Context) {
        for signal in context.signals.iter_mut().filter(|it| it.cause() == Cause::PeerUnreachable) {
            let port = port_of(&signal.subject).and_then(|id| self.ports.get(&id));
            let change = port.and_then(|port| port.reconfigured.as_ref());
            let recent = change.filter(|(when, _)| context.now.since(*when) < RECONFIGURED);
            signal.evidence.extend(recent.map(|(_, evidence)| evidence.clone()));
        }
    }
}

/// Asks for the ports of the entry's device to be read again.
fn refresh(context: &mut Context) {
    context.requests.push(match context.entry.subject.device_name() {
        Some(name) => Request::RefreshDevice { device: name.to_owned() },
        None => Request::Refresh,
    });
}

fn check_responsiveness(context: &mut Context) {
    for (name, &since) in &context.state.unresponsive {
        if context.now.since(since) >= UNRESPONSIVE {
            let mut subject = Subject::of_device(name, None);
            context.state.complete(&mut subject);
            let signal = Signal::new(
                subject,
                device_events::UNRESPONSIVE,
                Strength::Device,
                Problem::DeviceUnresponsive,
            );
            context.signals.push(Signal { repeats: true, ..with_users(signal, context) });
        }
    }
}

fn port_outage(id: &PortId, hypothesis: Hypothesis, problem: Problem, context: &Context) -> Signal {
    let mut subject = Subject::of_device(&id.device, Some(id.port));
    context.state.complete(&mut subject);
    let signal = Signal::new(subject, hypothesis, Strength::Port, problem);
    with_users(Signal { scope: Scope::Port(id.clone()), ..signal }, context)
}

fn device_outage(hypothesis: Hypothesis, problem: Problem, context: &Context) -> Signal {
    let name = context.entry.subject.device_name();
    let mut subject = name.map(|name| Subject::of_device(name, None)).unwrap_or_default();
    context.state.complete(&mut subject);
    with_users(
        Signal::new(subject, hypothesis, Strength::Device, problem).citing(context.entry),
        context,
    )
}

/// Makes victims of all who use the signal's device or port.
pub fn with_users(signal: Signal, context: &Context) -> Signal {
    let victims = users(&signal.subject, context);
    let has_storage = victims.iter().any(|it| !it.mounts.is_empty() || it.controller().is_some());
    let severity = if has_storage { Severity::Critical } else { signal.severity };
    Signal { victims, severity, ..signal }
}

/// Who was using the subject's device or port a moment ago, mounts first.
fn users(subject: &Subject, Context { state, now, .. }: &Context) -> Vec<Subject> {
    let is_recent = |when: Option<Mono>| when.is_none_or(|when| now.since(when) < TEARDOWN);
    // A device that goes takes programs' QPs with it. A port does not: such a program had ended.
    let has_ended = |qp: &QpRecord| {
        qp.gone.is_some() && qp.subject.pid().is_some() && port_of(subject).is_some()
    };
    let qps = subject.device.iter().flat_map(|device| state.qps_on(device)).filter(|qp| {
        qp.subject.peer.is_some()
            && !qp.never_connected
            && !has_ended(qp)
            && is_recent(qp.drained.or(qp.gone))
    });
    let mut users: Vec<Subject> = qps.map(|qp| qp.subject.clone()).collect();
    users.iter_mut().for_each(|user| state.complete(user));
    users.sort_by_key(|user| user.mounts.is_empty());
    users
}

//! Which incident a signal belongs to. One cause explains another if `knowledge/consequences.rs` says
//! that it can, and they are in one place at about one time.

use std::cmp::Reverse;
use std::time::Duration;

use super::{Incident, IncidentTracker};
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::{LogRun, PortId, QpId, port_of, qp_of};
use crate::model::fact::Significance;
use crate::model::{Cause, Mono, Name, Peer, Subject};

/// Effects can be seen this long before their cause.
const HEAD_START: Duration = Duration::from_secs(10);
/// A device's ports go down this long before its removal is seen. An older outage has its own cause.
const REMOVAL: Duration = Duration::from_secs(3);
/// Errors that an outage caused can come this long after it is repaired.
const LATE_ERRORS: Duration = Duration::from_secs(110);
/// The rails of a job lose a dead host within this time of one another, each under another address.
const OTHER_RAILS: Duration = Duration::from_secs(30);

/// The ways in which an incident is found again.
#[derive(PartialEq, Eq, Hash)]
pub enum Key {
    Scope(Scope),
    Qp(QpId),
    Process(u32),
    /// A Slurm job, pod or container.
    Workload(Name),
    Mount(String),
    /// The port of a QP that failed from that cause.
    Port(PortId, Cause),
}

impl Key {
    pub fn of_signal(signal: &Signal) -> Vec<Self> {
        let subjects = [&signal.subject].into_iter().chain(&signal.victims);
        let keys =
            subjects.filter(|_| signal.strength > Strength::Supporting).flat_map(|subject| {
                let port = port_of(subject).map(|port| Self::Port(port, signal.cause()));
                let keys = [
                    qp_of(subject).map(Self::Qp),
                    subject.pid().map(Self::Process),
                    workload(subject),
                    port,
                ];
                keys.into_iter().flatten().chain(subject.mounts.iter().cloned().map(Self::Mount))
            });
        keys.collect()
    }

    pub fn of_incident(incident: &Incident) -> impl Iterator<Item = Self> {
        let qps = incident.qps.iter().cloned().map(Self::Qp);
        qps.chain(incident.pids.iter().copied().map(Self::Process))
            .chain(incident.workloads.iter().cloned().map(Self::Workload))
            .chain(incident.mounts.iter().cloned().map(Self::Mount))
            .chain(incident.ports.iter().map(|(port, cause)| Self::Port(port.clone(), *cause)))
            .chain([Self::Scope(incident.lead.scope.clone())])
    }

    /// Whether the incident has kept it, which a full one has not.
    pub fn belongs_to(&self, incident: &Incident) -> bool {
        match self {
            Self::Scope(_) => false,
            Self::Qp(qp) => incident.qps.contains(qp),
            Self::Process(pid) => incident.pids.contains(pid),
            Self::Workload(name) => incident.workloads.contains(name),
            Self::Mount(path) => incident.mounts.contains(path),
            Self::Port(port, cause) => incident.ports.contains(&(port.clone(), *cause)),
        }
    }
}

fn workload(subject: &Subject) -> Option<Key> {
    Some(Key::Workload(subject.owner.as_ref()?.workload()?.into()))
}

/// Sorts a signal before those that it can explain.
pub fn precedence(signal: &Signal) -> impl Ord + use<> {
    let depth = match (signal.strength, signal.cause()) {
        (Strength::Supporting, _) | (Strength::Aftermath, Cause::Harmless) => usize::MAX,
        (Strength::Aftermath, Cause::FlushOnly) => usize::MAX - 1,
        (Strength::Aftermath, _) => usize::MAX - 2,
        (_, cause) => cause.depth(),
    };
    (depth, Reverse(signal.strength), Reverse(signal.hypothesis.confidence))
}

/// Whether `effect` could be no more than a consequence of `cause`, wherever and whenever they are.
fn can_explain(cause: Cause, effect: &Signal) -> bool {
    cause == effect.cause()
        || cause.explains(effect.cause())
        || effect.strength <= Strength::Aftermath
}

impl IncidentTracker {
    /// The open incident that explains a signal, the widest first.
    pub(super) fn explaining(&self, signal: &Signal, now: Mono) -> Option<(u64, &Incident)> {
        let subject = &signal.subject;
        let same_scope = || self.find(&Key::Scope(signal.scope.clone()));
        if let Some(run) = signal.log_run() {
            return self.explaining_in_log(signal, run).or_else(same_scope);
        }
        // A mount that runs over TCP has no part in what happens to QPs.
        let member = |key: Key| self.find(&key).filter(|(_, it)| it.cause() != Cause::TcpFallback);
        let same_qp =
            || member(Key::Qp(qp_of(subject).filter(|_| !signal.scope.is_local_outage())?));
        let same_process = || member(Key::Process(subject.pid()?));
        // Flushes belong with their own QP's error, even if other QPs have only flushes to show.
        let own_error = || (signal.strength == Strength::Aftermath).then(same_qp)?;
        let same_host = || {
            let peer = subject.peer.filter(|_| matches!(signal.scope, Scope::Service(_)))?;
            self.find(&Key::Scope(Scope::Peer(peer.host())))
        };
        let other_rail = || {
            let is_alike = |(_, it): &(u64, &Incident)| {
                [it.cause(), signal.cause()] == [Cause::PeerUnreachable; 2]
                    && now.since(it.opened) <= OTHER_RAILS
            };
            workload(subject).and_then(member).or_else(same_process).filter(is_alike)
        };
        // A signal that names no QP or no cause is explained by whatever else has hit its owner.
        let same_owner = || {
            let is_vague = signal.strength <= Strength::Aftermath
                || (signal.strength == Strength::Inferred && subject.qp.is_none());
            let mounted =
                || subject.mounts.iter().find_map(|path| member(Key::Mount(path.clone())));
            is_vague.then(|| same_process().or_else(mounted))?
        };
        let same_port = || match &signal.scope {
            Scope::OnPort(port, cause) => member(Key::Port(port.clone(), *cause)),
            _ => None,
        };
        self.outage_under(signal, now)
            .or_else(own_error)
            .or_else(same_scope)
            .or_else(same_host)
            .or_else(same_qp)
            .or_else(other_rail)
            .or_else(same_owner)
            .or_else(same_port)
    }

    /// The failed device or port of this host that explains a signal.
    fn outage_under(&self, signal: &Signal, now: Mono) -> Option<(u64, &Incident)> {
        if !self.has_had_outage {
            return None;
        }
        let subject = &signal.subject;
        let device = subject.device_name().map(|name| Scope::Device(name.to_owned()));
        let ports = port_of(subject)
            .into_iter()
            .flat_map(|port| [Scope::Management(port.clone()), Scope::Port(port)]);
        let mounts = subject.mounts.iter().cloned().map(Key::Mount);
        let explains = |(_, outage): &(u64, &Incident)| {
            let lasts = |slack| outage.repaired.is_none_or(|since| now.since(since) < slack);
            match (&outage.lead.scope, &signal.scope) {
                (Scope::Device(_), Scope::Port(_)) => lasts(Duration::ZERO),
                (own, other) if !own.is_local_outage() || other.is_local_outage() => false,
                _ if !lasts(LATE_ERRORS) => false,
                _ => can_explain(outage.cause(), signal) || can_explain(Cause::PortDown, signal),
            }
        };
        let keys = device.into_iter().chain(ports).map(Key::Scope).chain(mounts);
        keys.filter_map(|key| self.find(&key)).find(explains)
    }

    /// The open incidents that a signal shows to be only its effects, the oldest first.
    pub(super) fn explained_by(&self, signal: &Signal, now: Mono) -> Vec<u64> {
        if signal.strength <= Strength::Aftermath || signal.log_run().is_some() {
            return Vec::new();
        }
        let is_effect = |own: &Incident| {
            // A slowdown that lasts until an outage was its beginning.
            let is_slowdown = own.lead.strength == Strength::Slowdown;
            let age = || now.since(if is_slowdown { own.last } else { own.opened });
            let follows = || can_explain(signal.cause(), &own.lead);
            let is_victim = || {
                let mut mounts = signal.victims.iter().flat_map(|victim| &victim.mounts);
                mounts.any(|path| own.mounts.contains(path))
            };
            match &signal.scope {
                Scope::Device(name) => {
                    let is_removal = signal.cause() == Cause::DeviceRemoved;
                    let limit = if is_removal && own.lead.scope.is_local_outage() {
                        REMOVAL
                    } else {
                        HEAD_START
                    };
                    follows()
                        && age() <= limit
                        && own.subject.device_name().map_or_else(is_victim, |own| own == name)
                }
                Scope::Port(port) => {
                    follows()
                        && age() <= HEAD_START
                        && !own.lead.scope.is_local_outage()
                        && port_of(&own.subject).map_or_else(is_victim, |own| own == *port)
                }
                Scope::Management(port) => {
                    follows()
                        && own.lead.strength < Strength::Error
                        && port_of(&own.subject).as_ref() == Some(port)
                }
                Scope::Peer(host) if matches!(own.lead.scope, Scope::Service(_)) => {
                    own.subject.peer.map(Peer::host) == Some(*host) && !own.services.is_empty()
                }
                _ => {
                    own.lead.strength <= Strength::Inferred
                        && own.lead.strength < signal.strength
                        && signal.subject.pid().is_some_and(|pid| own.pids.contains(&pid))
                }
            }
        };
        self.open.iter().filter(|(_, own)| is_effect(own)).map(|(&number, _)| number).collect()
    }

    /// A log seldom says whose a line is, so there any signal that is near can explain another.
    fn explaining_in_log(&self, signal: &Signal, run: &LogRun) -> Option<(u64, &Incident)> {
        let explains = |part: &Signal| {
            part.log_run().is_some_and(|own| {
                own.is_near(run)
                    && fits_in_log(part, own, signal, run)
                    && (own.context.is_of_another_host(&run.context)
                        || !on_other_devices(part, signal))
            })
        };
        let found = self.open.iter().find(|(_, incident)| incident.parts.iter().any(explains));
        found.map(|(&number, incident)| (number, &**incident))
    }
}

/// A line that shows no failure by itself explains only what points to it.
fn fits_in_log(root: &Signal, root_run: &LogRun, effect: &Signal, effect_run: &LogRun) -> bool {
    let is_pointed_to = root.cause() == effect.cause()
        || root.cause().explains(effect.cause())
        || (effect.strength == Strength::Aftermath
            && effect.hypothesis.alternatives.contains(&root.cause()));
    let [root_software, effect_software] = [root_run, effect_run].map(|run| run.context.software);
    let is_another_program =
        root_software.zip(effect_software).is_some_and(|(own, other)| own != other);
    if is_another_program && root.cause().article().family == "Program" {
        return false;
    }
    match root_run.meaning.weight {
        _ if effect.cause() == Cause::Harmless && root.cause() != Cause::Harmless => {
            let fits = |&cause: &Cause| {
                cause == root.cause()
                    || root.cause().explains(cause)
                    || root.hypothesis.alternatives.contains(&cause)
            };
            root_run.meaning.weight != Significance::Hint
                && effect.hypothesis.alternatives.iter().any(fits)
        }
        Significance::Symptom if root.cause() == Cause::Harmless => {
            effect.cause() == Cause::Harmless
        }
        Significance::Fault | Significance::Symptom | Significance::LastResort => {
            can_explain(root.cause(), effect)
        }
        Significance::Caution => is_pointed_to,
        Significance::Hint => {
            is_pointed_to
                && !root_run.ended_before(effect_run)
                && effect_run.meaning.weight != Significance::Hint
        }
    }
}

/// A port's state explains nothing on another device.
fn on_other_devices(root: &Signal, effect: &Signal) -> bool {
    // A device that is known only by its interface could be any.
    fn name(signal: &Signal) -> Option<&Name> {
        let device = signal.subject.device.as_ref()?;
        Some(&device.name).filter(|&name| device.netdev.as_ref() != Some(name))
    }
    matches!(root.cause(), Cause::PortDown | Cause::LinkFlapping | Cause::NoSubnetManager)
        && name(root).zip(name(effect)).is_some_and(|(own, other)| own != other)
}

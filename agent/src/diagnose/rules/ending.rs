//! When an incident is over. Only state that is polled keeps one open, so a lost event cannot.

use std::net::SocketAddr;
use std::time::Duration;

use super::Rules;
use crate::diagnose::incidents::{EndReason, Ending, Incident, IncidentTracker, Progress};
use crate::diagnose::signal::{Scope, Strength};
use crate::diagnose::state::{HostState, PortId, QpId};
use crate::model::Resolution::{Expired, Gone, Recovered};
use crate::model::{Cause, Confidence, Mono, QpState, Resolution};

/// A one-off fault ends after this much quiet, and a flapping link after as long a rest.
const QUIET: Duration = Duration::from_secs(60);
/// Firmware that hangs is logged again after each command's timeout of a minute.
const QUIET_FIRMWARE: Duration = Duration::from_secs(90);
/// A port must stay up this long, and a stall stay away, before it counts as over.
const SETTLE: Duration = Duration::from_secs(5);
/// An error that heals within this time is held open for that time, in case it comes back.
const BRIEF: Duration = Duration::from_secs(2);
const COMEBACK: Duration = Duration::from_secs(30);
/// The time that the pollers need to see that a mount hangs after all.
const SECOND_LOOK: Duration = Duration::from_secs(2);

pub fn progress(
    incident: &Incident,
    tracker: &IncidentTracker,
    state: &HostState,
    rules: &Rules,
    now: Mono,
) -> Progress {
    // The rules have yet to see whether its victims still hang.
    if incident.restored.is_some_and(|when| now.since(when) < SETTLE) {
        return Progress::Ongoing;
    }
    let review = Review { incident, tracker, state, rules, now };
    let ending = match &incident.lead.scope {
        Scope::Device(name) => review.of_device(name),
        Scope::Port(port) => review.of_port(port),
        Scope::Management(port) => review.of_management_qp(port),
        _ => {
            return match review.of_other() {
                Some(ending) if review.may_come_back(&ending) => Progress::Repaired(ending.at),
                ending => ending.map_or(Progress::Ongoing, Progress::Ended),
            };
        }
    };
    // Errors go on for a while after a port is back.
    let has_errors = matches!(incident.lead.scope, Scope::Port(_)) && review.quiet() < SETTLE;
    match ending {
        Some(ending) if (review.is_hung() || has_errors) && !review.has_successor() => {
            Progress::Repaired(ending.at)
        }
        ending => ending.map_or(Progress::Ongoing, Progress::Ended),
    }
}

fn ends(resolution: Resolution, at: Mono, reason: EndReason) -> Option<Ending> {
    Some(Ending { resolution, at, reason })
}

struct Review<'a> {
    incident: &'a Incident,
    tracker: &'a IncidentTracker,
    state: &'a HostState,
    rules: &'a Rules,
    now: Mono,
}

impl Review<'_> {
    fn quiet(&self) -> Duration {
        self.now.since(self.incident.last)
    }

    /// Its services that a mount or a controller still depends on.
    fn needed(&self) -> impl Iterator<Item = SocketAddr> {
        // Lustre and its like do not say which of their servers a mount needs.
        let needs_any = self.incident.mounts.iter().any(|path| self.state.has_many_servers(path));
        let services = self.incident.services.iter().copied();
        services.filter(move |&service| needs_any || self.state.depends_on(service))
    }

    fn is_hung(&self) -> bool {
        self.needed().any(|service| self.rules.services.is_hung(service))
    }

    /// Whether a later incident now explains why its mounts hang.
    fn has_successor(&self) -> bool {
        let Incident { id, mounts, lead, .. } = self.incident;
        let is_taken_over =
            |path: &String| self.tracker.of_mount(path).is_some_and(|it| it.id != *id);
        let qp1_failed = matches!(&lead.scope, Scope::Port(port) if self.tracker.in_scope(Scope::Management(port.clone())).is_some());
        qp1_failed || (!mounts.is_empty() && mounts.iter().all(is_taken_over))
    }

    /// A fault that heals at once often comes back, and is then the same incident.
    fn may_come_back(&self, ending: &Ending) -> bool {
        let Incident { lead, opened, recurrences, subject, .. } = self.incident;
        let was_brief = lead.strength >= Strength::Inferred
            && (ending.at.since(*opened) < BRIEF
                || subject.addr().is_some_and(|host| self.rules.loss.came_back_at_once(host)));
        let is_loss = lead.cause() == Cause::PacketLoss && lead.strength != Strength::Slowdown;
        let comes_and_goes = was_brief || *recurrences > 0 || is_loss;
        ending.resolution == Recovered && comes_and_goes && self.now.since(ending.at) < COMEBACK
    }

    fn of_device(&self, name: &str) -> Option<Ending> {
        let Incident { opened, last, lead, .. } = self.incident;
        let back = self.rules.ports.device_works_since(name).filter(|since| since > opened);
        match back {
            _ if self.state.unresponsive.contains_key(name) => None,
            Some(since) if self.now.since(since) < SECOND_LOOK => None,
            Some(since) => ends(Recovered, since, EndReason::DeviceIsBack),
            // Only the log said that it failed, and it has gone on working.
            None if lead.hypothesis.confidence < Confidence::Confirmed
                && self.state.has_active_port(name) =>
            {
                (self.quiet() >= QUIET_FIRMWARE)
                    .then(|| ends(Expired, *last, EndReason::NotRepeated))?
            }
            None if self.quiet() >= QUIET && self.needed().next().is_none() => {
                ends(Expired, *last, EndReason::DeviceIsUnused)
            }
            None => None,
        }
    }

    fn of_port(&self, port: &PortId) -> Option<Ending> {
        if self.rules.ports.is_removed(&port.device) {
            return ends(Gone, self.now, EndReason::DeviceWasRemoved);
        }
        let rest = if self.incident.cause() == Cause::LinkFlapping { QUIET } else { SETTLE };
        let up = self.rules.ports.up_since(port)?;
        (self.now.since(up) >= rest).then(|| ends(Recovered, up, EndReason::PortIsUp))?
    }

    fn of_management_qp(&self, port: &PortId) -> Option<Ending> {
        let qp = self.state.qps.get(&QpId::management(port)).filter(|qp| qp.gone.is_none());
        match qp {
            Some(qp) if qp.state == Some(QpState::ERR) => None,
            Some(_) => ends(
                Recovered,
                self.incident.repaired.unwrap_or(self.now),
                EndReason::ManagementQpWorks,
            ),
            None => {
                ends(Gone, self.incident.repaired.unwrap_or(self.now), EndReason::DeviceWasRemoved)
            }
        }
    }

    fn of_other(&self) -> Option<Ending> {
        let (incident, state, now) = (self.incident, self.state, self.now);
        if incident.cause() == Cause::TcpFallback {
            let is_mounted = incident.mounts.iter().any(|path| state.mounts.contains_key(path));
            return (!is_mounted).then(|| ends(Gone, now, EndReason::Unmounted))?;
        }
        if self.is_hung() {
            return None;
        }
        if !incident.services.is_empty() && self.needed().next().is_none() {
            return ends(Gone, now, EndReason::Unmounted);
        }
        if incident.lead.strength == Strength::Slowdown {
            return self.of_slowdown();
        }
        let has_settled = |&when: &Mono| when > incident.last && now.since(when) >= SECOND_LOOK;
        if let Some(when) = self.peer_worked().filter(has_settled) {
            return ends(Recovered, when, EndReason::PeerAnswers);
        }
        if incident.repeats
            && incident.services.is_empty()
            && self.quiet() >= incident.lead.pause.max(SETTLE)
        {
            let qps = || incident.qps.iter().filter_map(|qp| state.qps.get(qp));
            if !incident.qps.is_empty() && qps().all(|qp| qp.gone.is_some()) {
                return ends(Gone, incident.last, EndReason::QpsDestroyed);
            } else if qps().all(|qp| qp.state != Some(QpState::ERR) && !qp.has_failed) {
                return ends(Recovered, incident.last, EndReason::RetriesStopped);
            }
        }
        (self.quiet() >= QUIET).then(|| ends(Expired, incident.last, EndReason::NotRepeated))?
    }

    fn of_slowdown(&self) -> Option<Ending> {
        let Incident { mounts, last, lead, .. } = self.incident;
        let is_usual = mounts.is_empty() || self.rules.slowness.was_usual(mounts) > Some(*last);
        match self.quiet() {
            quiet if is_usual && quiet >= lead.pause.max(SETTLE) => {
                ends(Recovered, *last, EndReason::UsualSpeed)
            }
            quiet if quiet >= QUIET => ends(Expired, *last, EndReason::NoRequests),
            _ => None,
        }
    }

    /// When its peer last accepted a connection, or went back to answering.
    fn peer_worked(&self) -> Option<Mono> {
        let services = &self.rules.services;
        match &self.incident.lead.scope {
            _ if !self.incident.services.is_empty() => {
                self.needed().map(|service| services.worked(service)).min().flatten()
            }
            Scope::Service(service) => services.worked(*service),
            Scope::Peer(host) => services.host_worked(host.addr?),
            _ => None,
        }
    }
}

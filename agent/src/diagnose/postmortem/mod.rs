//! `postmortem`'s view of the diagnosis: it feeds in a snapshot, probes and recorded incidents, and
//! gives the findings with a chain for each client and for nfsd.

mod history;
mod stream;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

pub(crate) use self::history::check_target;
pub use self::history::recall;
pub use self::stream::stream;
use super::Diagnosis;
use super::state::{Client, Storage};
use super::wording::{self, chains};
pub use crate::compat::postmortem::*;
use crate::model::probe::{Plan, Report};
use crate::model::recording::{Chain, Health, IncidentHistory, Postmortem, Snapshot};
use crate::model::{Event, Finding, Observation, QpType, Severity, Subject, Transport};

/// Many probes at once can harm a service, and a few are enough.
const PROBE_LIMIT: usize = 8;

/// What was asked about: a mount, a path below one, or an NVMe controller or disk.
pub struct Target<'a>(pub &'a str);

impl Target<'_> {
    /// How closely a subject fits, if it does: a path belongs to the deepest mount above it.
    fn fit(&self, subject: &Subject) -> Option<usize> {
        let disk = self.0.trim_start_matches("/dev/");
        let rest = subject.controller().and_then(|name| disk.strip_prefix(name));
        if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('n')) {
            return Some(usize::MAX);
        }
        let above = subject.mounts.iter().filter(|mount| Path::new(self.0).starts_with(mount));
        above.map(String::len).max()
    }

    /// The clients that it names, or why there are none.
    fn select(&self, mut clients: Vec<Client>, snapshot: &Snapshot) -> Result<Vec<Client>, String> {
        let best = clients.iter().filter_map(|client| self.fit(&client.subject)).max();
        let above = snapshot.mounts.iter().filter(|it| Path::new(self.0).starts_with(&it.path));
        let deeper = above.max_by_key(|it| it.path.len()).filter(|it| Some(it.path.len()) > best);
        if let Some(mount) = deeper {
            let transport = mount.info.transport.filter(|it| *it != Transport::Rdma);
            let over = transport.map(|it| format!(" over {it}")).unwrap_or_default();
            Err(format!("{} is {}{over}, and does not use RDMA", mount.path, mount.info.fs_type))
        } else if best.is_some() {
            clients.retain(|client| self.fit(&client.subject) == best);
            Ok(clients)
        } else if snapshot.unread().contains_key("mounts") {
            Err("reading the mount tables took longer than --timeout".into())
        } else {
            Err(self.unknown("this host has", clients.iter().map(chains::title)))
        }
    }

    fn unknown(&self, whose: &str, known: impl IntoIterator<Item = String>) -> String {
        let known = Vec::from_iter(known).join("; ");
        let known = if known.is_empty() { "none" } else { &known };
        format!(
            "No such mount: {} is no RDMA mount or controller (links are not followed); {whose} {known:.600}",
            self.0
        )
    }
}

pub struct PostmortemDiagnosis<'a> {
    diagnosis: Diagnosis,
    snapshot: &'a Snapshot,
    clients: Vec<Client>,
    has_target: bool,
}

impl<'a> PostmortemDiagnosis<'a> {
    /// Fails, saying why, if the target is not among the snapshot's clients.
    pub fn open(snapshot: &'a Snapshot, target: Option<Target<'a>>) -> Result<Self, String> {
        let mut diagnosis = Diagnosis::new("postmortem");
        for observation in snapshot.observations.iter().cloned() {
            if is_of_a_client(&observation) {
                diagnosis.state.update(&wording::describe(observation));
            } else {
                diagnosis.observe(observation);
            }
        }
        let mut clients = diagnosis.state.clients(snapshot);
        if let Some(target) = &target {
            clients = target.select(clients, snapshot)?;
        }
        Ok(Self { diagnosis, snapshot, clients, has_target: target.is_some() })
    }

    /// The probes that would tell the causes apart, those of the clients that hang first.
    pub fn plans(&self) -> Vec<Plan> {
        let mut plans = Vec::new();
        for plan in self.clients.iter().filter_map(Client::plan) {
            if plans.len() < PROBE_LIMIT && !plans.contains(&plan) {
                plans.push(plan);
            }
        }
        plans
    }

    /// `past` is what the host's recordings hold.
    pub fn conclude(self, probes: &[(Plan, Report)], past: &IncidentHistory) -> Postmortem {
        let Self { mut diagnosis, snapshot, mut clients, has_target } = self;
        let (now, mut chains, mut slowdowns) = (snapshot.end().time, Vec::new(), Vec::new());
        for client in &mut clients {
            let probe = probes.iter().find(|(plan, _)| Some(plan) == client.plan().as_ref());
            let recorded = history::last_incident(past, &client.subject);
            let current = recorded.filter(|incident| history::is_current(past, incident, now));
            client.probe = probe.map(|(_, report)| report.clone());
            client.recorded = current.map(|incident| incident.finding.clone());
            // Only a running agent knows what is usual.
            let is_slowdown = |it: &mut Finding| {
                it.verdict.evidence.iter().any(|seen| seen.kind == "nfs.activity")
                    && it.severity == Severity::Warning
            };
            slowdowns
                .extend(client.recorded.take_if(is_slowdown).filter(|_| client.hang.is_none()));
            let mut chain = chains::of_client(client);
            recorded.into_iter().for_each(|it| history::add_links(&mut chain, past, it, now));
            chains.push(chain);
        }
        let suggests_probe = probes.is_empty() && !clients.is_empty();
        let server = diagnosis.state.nfs_server(snapshot).filter(|_| !has_target).map(Arc::new);
        chains.extend(server.as_deref().map(chains::of_server));
        let clients = clients.into_iter().map(Arc::new).collect();
        diagnosis.state.storage = Storage { clients, server };

        let mut findings = diagnosis.conclude();
        findings.retain(|it| !has_target || chains.iter().any(|chain| affects(it, chain)));
        findings.append(&mut slowdowns);
        let mut links = chains.iter().flat_map(|chain| &chain.links);
        let is_unsure = links.any(|link| link.health == Health::Unknown) || !snapshot.is_complete();
        let summary = match findings.first() {
            Some(first) => &first.message,
            None if is_unsure => "No fault of RDMA was found, but not everything could be seen.",
            None if chains.is_empty() => "No mount or NVMe controller here uses RDMA.",
            None if suggests_probe => {
                "Nothing is hung now. To probe the servers too, add --confirm."
            }
            None => "Nothing is hung now.",
        };
        let unseen = snapshot.unread().iter().map(|(name, why)| format!("{name}: {why}")).collect();
        Postmortem { summary: summary.to_owned(), findings, chains, unseen, is_unsure }
    }
}

/// Whether it is left to the rules that see the whole snapshot. The live ones would lack the hooks' events.
fn is_of_a_client(Observation { subject, event, .. }: &Observation) -> bool {
    match event {
        Event::NfsQueue(_) | Event::NvmeController(_) => true,
        Event::QpListed(qp) => qp.qp_type != QpType::GSI && subject.module().is_some(),
        _ => false,
    }
}

/// Whether a finding is about a chain's mounts or server, or about its device as a whole.
fn affects(Finding { subject, .. }: &Finding, chain: &Chain) -> bool {
    let same_device = subject.device_name() == chain.subject.device_name();
    is_same_client(subject, &chain.subject) || (subject.peer.is_none() && same_device)
}

fn is_same_client(one: &Subject, other: &Subject) -> bool {
    let same_service = one.endpoint().is_some() && one.endpoint() == other.endpoint();
    same_service || one.mounts.iter().any(|mount| other.mounts.contains(mount))
}

//! Why a mount is hung, or was: a chain for each client and for nfsd, and the findings.

mod clients;
mod host;
mod nfsd;
mod stream;
#[cfg(test)]
mod tests;
mod verdict;

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use self::clients::{Client, Symptom};
use self::host::Host;
pub use self::stream::stream;
use super::Diagnosis;
use crate::diagnose::wording::phrases::list_of;
use crate::model::probe::{Plan, Report};
use crate::model::recording::{Chain, Health, Incident, Layer, Ledger, Postmortem, Scene};
use crate::model::{Confidence, Event, Evidence, Finding, Subject, Time, Transport, spoken};

/// A fleet that probes a service can harm it, and one look needs few.
const PROBE_LIMIT: usize = 8;
/// An agent whose recording is this fresh still runs.
const FRESH: Duration = Duration::from_secs(15);

/// What was asked about: a mount, a path below one, or an NVMe controller or disk.
pub struct Target<'a>(pub &'a str);

impl Target<'_> {
    /// How closely a subject fits, if it does: of two mounts above a path, the deeper holds it.
    fn fit(&self, subject: &Subject) -> Option<usize> {
        let controller = subject.owner.as_ref().and_then(|owner| owner.controller.as_deref());
        let rest =
            controller.and_then(|name| self.0.trim_start_matches("/dev/").strip_prefix(name));
        if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('n')) {
            return Some(usize::MAX);
        }
        subject
            .mounts
            .iter()
            .filter(|mount| Path::new(self.0).starts_with(mount))
            .map(String::len)
            .max()
    }
}

/// A scene, sorted into chains.
pub struct Case<'a> {
    scene: &'a Scene,
    host: Host<'a>,
    target: Option<Target<'a>>,
    clients: Vec<Client>,
}

impl<'a> Case<'a> {
    /// Fails, saying why, if the target is not among the scene's clients.
    pub fn open(scene: &'a Scene, target: Option<Target<'a>>) -> Result<Self, String> {
        let host = Host::of(scene);
        let mut clients = clients::all(scene, &host);
        clients.sort_by_key(|client| client.symptom == Symptom::None);
        if let Some(target) = &target {
            let known: Vec<String> =
                clients.iter().map(|client| client.chain.title.clone()).collect();
            let best = clients.iter().filter_map(|client| target.fit(&client.chain.subject)).max();
            clients.retain(|client| best.is_some() && target.fit(&client.chain.subject) == best);
            let holders =
                scene.mounts.iter().filter(|mount| Path::new(target.0).starts_with(&mount.path));
            match holders
                .max_by_key(|mount| mount.path.len())
                .filter(|mount| Some(mount.path.len()) > best)
            {
                Some(mount) => {
                    let how = mount
                        .info
                        .transport
                        .filter(|it| *it != Transport::Rdma)
                        .map(|it| format!(" over {it}"));
                    return Err(format!(
                        "{} is {}{}, and does not use RDMA",
                        mount.path,
                        mount.info.fs_type,
                        how.unwrap_or_default()
                    ));
                }
                None if clients.is_empty() && host.unseen.contains_key("mounts") => {
                    return Err("reading the mount tables took longer than --timeout".into());
                }
                None if clients.is_empty() => {
                    let known = if known.is_empty() { "none".into() } else { known.join("; ") };
                    return Err(format!(
                        "{} is no RDMA mount or controller of this host (links are not followed); it has {known:.600}",
                        target.0
                    ));
                }
                None => {}
            }
        }
        Ok(Self { scene, host, target, clients })
    }

    /// The probes that would settle it, those of the clients that hang first.
    pub fn plans(&self) -> Vec<Plan> {
        let mut plans = Vec::new();
        for plan in self.clients.iter().filter_map(plan) {
            if plans.len() < PROBE_LIMIT && !plans.contains(&plan) {
                plans.push(plan);
            }
        }
        plans
    }

    /// `past` is what the host's recordings hold.
    pub fn conclude(mut self, probes: &[(Plan, Report)], past: &Ledger) -> Postmortem {
        let now = self.scene.observations.last().map(|last| last.at.time).unwrap_or_default();
        let mut diagnosis = Diagnosis::new("postmortem");
        self.scene
            .observations
            .iter()
            .for_each(|observation| drop(diagnosis.observe(observation.clone())));
        let mut diagnosed = diagnosis.findings();
        let mut postmortem = Postmortem::default();
        for client in &mut self.clients {
            let own = client.chain.subject.clone();
            let recorded = past
                .incidents
                .iter()
                .rfind(|incident| !incident.is_merged() && concerns(&incident.finding, &own));
            let is_current = |incident: &&Incident| {
                incident.resolved.is_none() && age(past.end_of(incident), now) < FRESH
            };
            let current = recorded.filter(is_current).map(|incident| &incident.finding);
            // Rules that expect hooks only guess without them, and the chain guesses better.
            let is_sure = |finding: &&Finding| finding.verdict.confidence == Confidence::Confirmed;
            let seen_now =
                diagnosed.iter().filter(is_sure).filter(|finding| concerns(finding, &own));
            let witnessed =
                seen_now.chain(current).max_by_key(|finding| finding.verdict.confidence);
            let report = probes.iter().find(|(asked, _)| Some(asked) == plan(client).as_ref());
            let finding =
                verdict::judge(client, self.scene, witnessed, report.map(|(_, report)| report));
            if let Some(incident) = recorded {
                link_history(&mut client.chain, past, incident, now);
            }
            if let Some(finding) = finding {
                diagnosed.retain(|other| !concerns(other, &own) && !is_same_fault(other, &finding));
                add(&mut postmortem.findings, finding);
            }
            postmortem.chains.push(client.chain.clone());
        }
        let has_rdma = !self.host.devices.is_empty() || !self.host.is_fully_listed();
        if let Some(nfsd) = self.scene.nfsd.filter(|_| self.target.is_none() && has_rdma) {
            let (chain, finding) = nfsd::examine(self.scene, &self.host, nfsd);
            postmortem.chains.push(chain);
            finding.into_iter().for_each(|finding| add(&mut postmortem.findings, finding));
        }
        // What the diagnosis finds beside the chains: of a device, say.
        let is_asked = |finding: &Finding| {
            let is_used = |chain: &Chain| {
                finding.subject.peer.is_none()
                    && chain.subject.device_name() == finding.subject.device_name()
            };
            self.target.is_none() || postmortem.chains.iter().any(is_used)
        };
        diagnosed.retain(is_asked);
        diagnosed.into_iter().for_each(|finding| add(&mut postmortem.findings, finding));
        postmortem.findings.sort_by_key(|finding| Reverse(finding.severity));

        postmortem.unseen =
            self.host.unseen.iter().map(|(name, why)| format!("{name}: {why}")).collect();
        let links = || postmortem.chains.iter().flat_map(|chain| &chain.links);
        postmortem.is_unsure =
            links().any(|link| link.health == Health::Unknown) || !self.host.is_fully_listed();
        postmortem.summary = match (&postmortem.findings[..], &postmortem.chains[..]) {
            ([first, ..], _) => first.message.as_str(),
            _ if postmortem.is_unsure => "No fault of RDMA was found, but not everything could be seen.",
            (_, []) => "No mount or NVMe controller here uses RDMA.",
            _ if probes.is_empty() && !self.clients.is_empty() => {
                "Nothing is hung now. A mount that is idle shows no fault: --confirm probes its server."
            }
            _ => "Nothing is hung now.",
        }
        .into();
        postmortem
    }
}

/// The post-mortem of a time that is over, from the recordings of it.
pub fn recall(past: &Ledger, target: Option<Target>) -> Postmortem {
    let is_asked = |incident: &&Incident| {
        !incident.is_merged()
            && target.as_ref().is_none_or(|target| target.fit(&incident.finding.subject).is_some())
    };
    let mut incidents: Vec<&Incident> = past.incidents.iter().filter(is_asked).collect();
    incidents.sort_by_key(|incident| Reverse(incident.finding.severity));
    let recalled = |incident: &Incident| {
        let mut finding = incident.finding.clone();
        let (end, run) = (past.end_of(incident), past.run_of(incident));
        let fate = match &incident.resolved {
            Some((.., words)) => {
                Evidence::new(Some(end), "incident.resolved", format!("resolved: {words}"))
            }
            None if run.stopped => {
                Evidence::new(Some(end), "agent.stop", "still open when the agent stopped")
            }
            None => Evidence::new(
                Some(end),
                "agent.tick",
                "still open at the end of what was read of the recording",
            ),
        };
        finding.message =
            format!("From {:.0}, on {}: {}", incident.opened.0, run.origin.host, finding.message);
        finding.verdict.evidence.push(fate);
        finding
    };
    let findings: Vec<Finding> = incidents.into_iter().map(recalled).collect();
    let first = past.runs.iter().map(|run| run.first).min();
    let summary = match (findings.first(), first.zip(past.runs.iter().map(|run| run.last).max())) {
        (Some(first), _) => first.message.clone(),
        (None, Some((first, last))) => format!("No such incident is in the recordings from {:.0} to {:.0}.", first.0, last.0),
        (None, None) => "Nothing was recorded in that time. Recordings come from `watch --record DIR`; name DIR with --recordings.".into(),
    };
    Postmortem { findings, summary, is_unsure: past.runs.is_empty(), ..Postmortem::default() }
}

fn plan(client: &Client) -> Option<Plan> {
    Some(Plan {
        peer: SocketAddr::new(client.chain.subject.addr()?, 0),
        device: None,
        depth: client.depth,
    })
}

/// Whether a finding is about a chain's mounts, or its server.
fn concerns(finding: &Finding, own: &Subject) -> bool {
    let other = &finding.subject;
    let is_same_service = other.endpoint().is_some() && other.endpoint() == own.endpoint();
    is_same_service || other.mounts.iter().any(|mount| own.mounts.contains(mount))
}

fn is_same_fault(a: &Finding, b: &Finding) -> bool {
    let is_of_a_device = a.verdict.cause.article().family == "Device";
    let place = |finding: &Finding| match is_of_a_device {
        true => (None, finding.subject.device_name().map(str::to_owned)),
        false => (finding.subject.peer.map(|peer| peer.host()), None),
    };
    a.verdict.cause == b.verdict.cause && place(a) == place(b)
}

/// One finding for each cause, however many clients suffer from it.
fn add(findings: &mut Vec<Finding>, new: Finding) {
    let Some(known) = findings.iter_mut().find(|known| is_same_fault(known, &new)) else {
        return findings.push(new);
    };
    let controller = new.subject.owner.and_then(|owner| owner.controller);
    let mut more = new.subject.mounts;
    more.retain(|mount| !known.subject.mounts.contains(mount));
    let victims = controller.map_or_else(|| more.clone(), |name| vec![name]);
    if !victims.is_empty() {
        known.message += &format!(" The same holds for {}.", list_of(&victims));
    }
    known.subject.mounts.extend(more);
    known.verdict.counts.affected_mounts = Some(known.subject.mounts.len() as u64);
    let unknown: Vec<_> = new
        .verdict
        .evidence
        .into_iter()
        .filter(|seen| !known.verdict.evidence.contains(seen))
        .collect();
    known.verdict.evidence.extend(unknown);
}

fn age(then: Time, now: Time) -> Duration {
    Duration::from_micros(now.micros().saturating_sub(then.micros()).max(0).unsigned_abs())
}

fn link_history(chain: &mut Chain, past: &Ledger, incident: &Incident, now: Time) {
    let Finding { verdict, .. } = &incident.finding;
    let fate = match &incident.resolved {
        Some((end, resolution, _)) => {
            format!("{resolution} after {}", spoken(age(incident.opened, *end)))
        }
        None if age(past.end_of(incident), now) < FRESH => "still open".into(),
        None => {
            format!("open when the recording ended {} ago", spoken(age(past.end_of(incident), now)))
        }
    };
    let began = spoken(age(incident.opened, now));
    chain.add(
        Layer::History,
        Health::Note,
        format!("{} ({}) began {began} ago; {fate}", verdict.cause, verdict.confidence),
    );
    if let Some(first) = verdict.evidence.first() {
        chain.add(Layer::History, Health::Note, format!("its first sign: {}", first.message));
    }
}

fn stall_after_ms(scene: &Scene) -> u64 {
    match scene.observations.first().map(|first| &first.event) {
        Some(Event::AgentStart(start)) => start.stall_after_ms,
        _ => u64::MAX,
    }
}

/// The links that are broken, and what a probe found.
fn evidence(chain: &Chain) -> Vec<Evidence> {
    let telling =
        chain.links.iter().filter(|link| link.health == Health::Bad || link.layer == Layer::Probe);
    telling
        .map(|link| Evidence::new(None, &format!("postmortem.{}", link.layer), &link.message))
        .collect()
}

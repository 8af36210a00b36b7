//! Why a client hangs: from its chain, from an agent that saw it happen, and from a probe.

use super::clients::{Client, Symptom};
use super::evidence;
use crate::diagnose::probe;
use crate::diagnose::wording::phrases::{count_of, list_of};
use crate::model::Cause::{self, *};
use crate::model::probe::{Depth, Report, Step};
use crate::model::recording::{Health, Layer, Scene};
use crate::model::{Confidence, Finding, Hypothesis, Severity, Subject};

const CONFIRM: &str = "Run this again with --confirm, which probes the server to tell these apart.";

/// A cause, and the clause that says it.
struct Reason {
    cause: Cause,
    confidence: Confidence,
    alternatives: Vec<Cause>,
    clause: String,
}

impl Reason {
    fn new(
        Hypothesis { cause, confidence, alternatives }: Hypothesis,
        clause: impl Into<String>,
    ) -> Self {
        Self { cause, confidence, alternatives: alternatives.to_vec(), clause: clause.into() }
    }

    fn of(Finding { verdict, .. }: &Finding, clause: String) -> Self {
        Self {
            cause: verdict.cause,
            confidence: verdict.confidence,
            alternatives: verdict.alternatives.clone(),
            clause,
        }
    }
}

/// NVMe, unlike NFS, logs why each attempt failed.
fn is_turned_away(client: &Client) -> bool {
    let log = client.chain.links.iter().filter(|link| link.layer == Layer::Log);
    let failure = log.map(|link| &link.message).rfind(|line| {
        line.contains("Connect rejected") || line.contains("timed out") || line.contains("(-110)")
    });
    failure.is_some_and(|line| line.contains("status 8 "))
        && client.chain.subject.module() == Some("nvme_rdma")
}

/// What a still picture shows.
fn unaided(client: &Client, scene: &Scene) -> Option<Reason> {
    let is_silent =
        client.chain.subject.addr().is_some_and(|server| scene.silent_neighbours.contains(&server));
    let sees_requests = client.depth != Depth::Path;
    // QP 1 only makes connections, so it cannot stall one that is up.
    let local_fault = (client.local_fault.as_ref()).filter(|fault| {
        client.symptom == Symptom::Disconnected || fault.reading.cause != ManagementQpError
    });
    Some(match (client.symptom, local_fault) {
        // An idle client that is known only by its owner may not use RDMA at all.
        (Symptom::None, Some(fault)) if sees_requests => Reason::new(fault.reading, &fault.clause),
        (Symptom::None, _) => return None,
        (_, Some(fault)) => Reason::new(fault.reading, &fault.clause),
        (Symptom::PartlyAnswered, _) => Reason::new(
            Hypothesis::confirmed(ServerNotResponding),
            "the server answers other requests over RDMA, and not these",
        ),
        _ if is_silent => Reason::new(
            Hypothesis::likely(PeerUnreachable, &[AddrUnresolved]),
            "its server does not even answer ARP",
        ),
        (Symptom::Unanswered, _) => {
            let sure = if sees_requests { Hypothesis::likely } else { Hypothesis::possible };
            Reason::new(
                sure(ServerNotResponding, &[PeerUnreachable]),
                "its RDMA connection is up, and requests go unanswered",
            )
        }
        (Symptom::Disconnected, _) if is_turned_away(client) => Reason::new(
            Hypothesis::likely(NoListener, &[]),
            "its target rejects each reconnect, since nothing listens on that port",
        ),
        (Symptom::Disconnected, _) => Reason::new(
            Hypothesis::possible(PeerUnreachable, &[NoListener, PathBlocked, ServerNotResponding]),
            "its RDMA connection is down and has not come back",
        ),
    })
}

/// The fault that a probe found, if it would be the client's too. A provider that only the probe
/// lacks is none, nor is a service that turns strangers away.
fn probed_fault(report: &Report) -> Option<Finding> {
    probe::findings(report).into_iter().find(|finding| {
        let is_shared = matches!(
            finding.verdict.cause,
            PeerUnreachable
                | PathBlocked
                | NoListener
                | ServerNotResponding
                | AddrUnresolved
                | RouteUnresolved
                | ManagementQpError
                | PortDown
                | NoSubnetManager
        );
        is_shared && finding.severity > Severity::Warning
    })
}

/// Adds the probe's link, and gives the reason if the probe has a better one.
fn probed(client: &mut Client, report: &Report) -> Option<Reason> {
    if let Some(fault) = probed_fault(report) {
        client.chain.add(Layer::Probe, Health::Bad, &fault.message);
        let mut words = fault.message.trim_end_matches('.').chars();
        let start = words.next().map(|first| first.to_ascii_lowercase()).unwrap_or(' ');
        return Some(Reason::of(&fault, format!("a probe finds that {start}{}", words.as_str())));
    }
    let is_alive = report.passed(Step::Reject);
    let text = match (is_alive, report.passed(Step::NfsNull)) {
        (true, true) => "The RDMA path is alive, and NFS answers a NULL call.".to_owned(),
        (true, false) => "The RDMA path is alive.".to_owned(),
        (false, _) => probe::confirmation(String::new(), report).text,
    };
    client.chain.add(Layer::Probe, if is_alive { Health::Ok } else { Health::Unknown }, text);
    match client.symptom {
        Symptom::Unanswered if is_alive => Some(Reason::new(
            Hypothesis::likely(ServerNotResponding, &[]),
            "a probe finds the RDMA path alive, and requests go unanswered",
        )),
        Symptom::Disconnected if is_alive => Some(Reason::new(
            Hypothesis::possible(PeerClosed, &[PeerRejected]),
            "its connection is down, though a probe now reaches the server, so it may be about to reconnect",
        )),
        _ => None,
    }
}

/// `witnessed` is what a diagnosis has made of the same client: a running agent's, or this look's.
pub fn judge(
    client: &mut Client,
    scene: &Scene,
    witnessed: Option<&Finding>,
    report: Option<&Report>,
) -> Option<Finding> {
    let mut reason = unaided(client, scene);
    if let (Some(own), Some(witnessed)) = (&mut reason, witnessed)
        && witnessed.verdict.confidence > own.confidence
    {
        *own = Reason::of(witnessed, std::mem::take(&mut own.clause));
    }
    let found = report.and_then(|report| probed(client, report));
    let is_probed = found.is_some();
    let is_local = |reason: &Reason| {
        client.local_fault.as_ref().is_some_and(|fault| fault.reading.cause == reason.cause)
    };
    let reason = match (reason, found) {
        (Some(own), _) if is_local(&own) || client.symptom == Symptom::PartlyAnswered => own,
        (own, found) => found.or(own)?,
    };

    let mut subject =
        Subject { mounts: client.hung_mounts.clone(), ..client.chain.subject.clone() };
    if is_local(&reason) {
        subject.device = client.local_fault.as_ref().and_then(|fault| fault.device.clone());
    }
    let (severity, mut message) = match (&client.victims[..], client.symptom) {
        (_, Symptom::None) => {
            subject.mounts.clone_from(&client.chain.subject.mounts);
            (Severity::Error, format!("Nothing waits yet, but {}.", reason.clause))
        }
        ([victim], _) => (Severity::Critical, format!("{victim} is hung: {}.", reason.clause)),
        (victims, _) => (
            Severity::Critical,
            format!("{} are hung: {}.", list_of(victims), reason.clause.replace("its ", "their ")),
        ),
    };
    if let Some(first) = client.blocked.first() {
        let more = if client.blocked.len() > 1 { ", and others" } else { "" };
        message += &format!(" {} blocked ({first}{more}).", count_of(client.blocked.len(), "task"));
    }
    let reading =
        Hypothesis { cause: reason.cause, confidence: reason.confidence, alternatives: &[] };
    let mut finding = Finding::new(severity, reading, message, subject);
    let verdict = &mut finding.verdict;
    verdict.evidence = witnessed.iter().flat_map(|seen| &seen.verdict.evidence).cloned().collect();
    verdict.evidence.extend(evidence(&client.chain));
    verdict.counts.blocked_tasks = Some(client.blocked.len() as u64);
    verdict.counts.affected_mounts = Some(finding.subject.mounts.len() as u64);
    if is_probed
        || reason.confidence == Confidence::Confirmed
        || (report.is_none() && !reason.alternatives.is_empty())
    {
        verdict.next_steps.retain(|step| !step.starts_with("rdmatrace probe"));
        verdict.next_steps.splice(
            0..0,
            (report.is_none() && !reason.alternatives.is_empty()).then(|| CONFIRM.to_owned()),
        );
    }
    verdict.alternatives = reason.alternatives;
    Some(finding)
}

//! A post-mortem's findings in words. Their evidence is the broken links of the chains.

use std::collections::BTreeSet;

use super::phrases::{count_of, list_of};
use super::{Description, chains, probes};
use crate::diagnose::incidents::Incident;
use crate::diagnose::problem::{MountFault, MountProblem, Problem};
use crate::diagnose::signal::Signal;
use crate::diagnose::state::{Client, Server};
use crate::model::recording::{Chain, Health, Layer};
use crate::model::{Evidence, spoken};

const CONFIRM: &str = "Run this again with --confirm, which probes the server to tell these apart.";
const TEST_LARGE_PACKETS: &str = "To test large packets and loss: run rdmatrace serve on the server, and rdmatrace probe SERVER here.";

/// An incident's signals that come from a post-mortem.
fn parts(incident: &Incident) -> impl Iterator<Item = &MountProblem> {
    incident.parts.iter().filter_map(|part| match &part.problem {
        Problem::Mount(problem) => Some(problem),
        _ => None,
    })
}

pub(super) fn describe(
    problem: &MountProblem,
    signal: &Signal,
    incident: &Incident,
    describe_shared: impl Fn(&Problem) -> String,
) -> Description {
    let (MountProblem::Client(_, fault) | MountProblem::Server(_, fault)) = problem;
    let clause = clause(fault, incident, describe_shared);
    let mut description = match problem {
        MountProblem::Client(client, _) => of_client(client, fault, &clause, signal, incident),
        MountProblem::Server(server, _) => of_server(server, fault, &clause),
    };
    let chains = parts(incident).map(|part| match part {
        MountProblem::Client(client, _) => chains::of_client(client),
        MountProblem::Server(server, _) => chains::of_server(server),
    });
    for evidence in chains.flat_map(broken_links) {
        if !description.evidence.contains(&evidence) {
            description.evidence.push(evidence);
        }
    }
    description
}

fn broken_links(chain: Chain) -> impl Iterator<Item = Evidence> {
    let telling =
        chain.links.into_iter().filter(|it| it.health == Health::Bad || it.layer == Layer::Probe);
    telling.map(|link| Evidence::new(None, &format!("postmortem.{}", link.layer), link.message))
}

fn clause(
    fault: &MountFault,
    incident: &Incident,
    describe_shared: impl Fn(&Problem) -> String,
) -> String {
    let signal = &incident.lead;
    let text: &str = match fault {
        MountFault::Shared(problem) => match &**problem {
            Problem::Probe(found) => {
                &format!("a probe finds that {}", probes::clause(&found.fault, &signal.subject))
            }
            problem => &describe_shared(problem),
        },
        MountFault::Recorded => {
            &format!("the running agent saw it begin, and names {}", incident.cause())
        }
        MountFault::ConnectionDown => "the RDMA connection is down and has not come back",
        MountFault::ServerIgnoresArp => "the server does not even answer ARP",
        MountFault::SmallPacketsPass => {
            "requests go unanswered, though a probe's small packets pass"
        }
        MountFault::ServerIsBack => {
            "the connection is down, though a probe's small packets reach the server"
        }
        MountFault::ThreadsStuck => "its threads do not run",
        MountFault::ThreadsAwaitClients => "its threads wait for a client",
        MountFault::NoListener => "it has no RDMA listener, so it refuses RDMA mounts",
    };
    text.to_owned()
}

fn of_client(
    lead: &Client,
    fault: &MountFault,
    clause: &str,
    signal: &Signal,
    incident: &Incident,
) -> Description {
    let clients = || {
        parts(incident).filter_map(|part| match part {
            MountProblem::Client(client, _) => Some(client),
            MountProblem::Server(..) => None,
        })
    };
    let hung = clients().filter(|client| client.hang.is_some());
    let victims: BTreeSet<String> = hung.flat_map(|client| chains::victims(client)).collect();
    let mut text = match victims.len() {
        0 => format!("Nothing waits yet, but {clause}."),
        1 => format!("{} is hung: {clause}.", list_of(&victims)),
        _ => format!("{} are hung: {clause}.", list_of(&victims)),
    };
    // Clients of one kind list the same tasks.
    let tasks = clients().map(|client| &client.tasks).max_by_key(|tasks| tasks.len());
    let blocked_tasks = tasks.map_or(0, Vec::len);
    if let Some(first) = tasks.and_then(|tasks| tasks.first()) {
        let more = if blocked_tasks > 1 { ", and others" } else { "" };
        text += &format!(" {} blocked ({}{more}).", count_of(blocked_tasks, "task"), first.owner);
    }
    let recorded = lead.recorded.as_ref().filter(|_| matches!(fault, MountFault::Recorded));
    let alternative = recorded.and_then(|it| it.verdict.alternatives.first().copied());
    let is_ambiguous = alternative.is_some() || !signal.hypothesis.alternatives.is_empty();
    let first_step = match fault {
        MountFault::SmallPacketsPass | MountFault::ServerIsBack => Some(TEST_LARGE_PACKETS),
        _ => (is_ambiguous && lead.probe.is_none()).then_some(CONFIRM),
    };
    let steps = signal.cause().next_steps_after_probe(&incident.subject);
    let blocked_tasks = Some(blocked_tasks as u64);
    Description { alternative, blocked_tasks, ..Description::sentence(text) }
        .advising(first_step.map(str::to_owned).into_iter().chain(steps))
}

fn of_server(server: &Server, fault: &MountFault, clause: &str) -> Description {
    let cannot_serve = format!("nfsd cannot serve RDMA: {clause}.");
    match fault {
        MountFault::ThreadsStuck => Description::sentence(format!(
            "{} of this host's {} nfsd threads have not run for {} or more.",
            server.stuck_threads.len(),
            server.nfsd.threads,
            spoken(server.watched)
        ))
        .advising([
            "See where they wait, which is usually the exported storage: cat /proc/$(pgrep -xn nfsd)/stack",
        ]),
        MountFault::ThreadsAwaitClients => Description::sentence(format!(
            "{} of this host's {} nfsd threads have waited {} or more for an RDMA transfer to or from a client, not for storage.",
            server.stuck_threads.len(),
            server.nfsd.threads,
            spoken(server.watched)
        ))
        .advising(["rdmatrace watch, which names the client when its connection fails"]),
        MountFault::NoListener => Description::sentence(cannot_serve).advising([
            "If it should serve RDMA: set rdma=y in /etc/nfs.conf, or echo 'rdma 20049' > /proc/fs/nfsd/portlist.",
        ]),
        _ => Description::sentence(cannot_serve),
    }
}

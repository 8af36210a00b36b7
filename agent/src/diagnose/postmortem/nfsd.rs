//! The server's side: nfsd's threads, listeners, clients and errors.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence;
use super::host::{Host, link_tasks};
use crate::diagnose::wording::phrases::{count_of, list_of};
use crate::model::recording::{Chain, Health, Layer, Nfsd, Scene, Sleeper};
use crate::model::{Cause, CmState, Finding, Hypothesis, Owner, Severity, Subject, spoken};

pub fn examine(scene: &Scene, host: &Host, nfsd: Nfsd) -> (Chain, Option<Finding>) {
    let subject = Subject { owner: Some(Owner::of_module("nfsd")), ..Subject::default() };
    let mut chain =
        Chain { title: "nfsd: this host's NFS server".into(), subject, links: Vec::new() };
    let is_nfsd = |sleeper: &&Sleeper| sleeper.owner.comm.as_deref() == Some("nfsd");
    let stuck: Vec<&Sleeper> = scene.sleepers.iter().filter(is_nfsd).collect();
    match stuck.len() {
        0 => chain.add(
            Layer::Tasks,
            Health::Ok,
            format!("{}, none blocked", count_of(nfsd.threads as usize, "thread")),
        ),
        _ => link_tasks(&mut chain, &stuck),
    }

    let listeners = host
        .connections
        .iter()
        .filter(|id| id.id.state == CmState::LISTEN && id.subject.module() == Some("rpcrdma"));
    let mut ports: BTreeMap<u16, BTreeSet<&str>> = BTreeMap::new();
    for listener in listeners {
        let port = listener.id.local.and_then(|local| local.port).unwrap_or_default();
        ports.entry(port).or_default().extend(listener.subject.device_name());
    }
    for (port, devices) in &ports {
        let devices = Vec::from_iter(devices.iter().copied()).join(", ");
        chain.add(Layer::Listeners, Health::Ok, format!("RDMA port {port}, on {devices}"));
    }
    let is_deaf = ports.is_empty() && host.is_fully_listed();
    if is_deaf {
        chain.add(Layer::Listeners, Health::Bad, "none for RDMA");
    } else if ports.is_empty() {
        chain.add(Layer::Listeners, Health::Unknown, "CM ids could not be listed");
    }

    let mut accepted = host.connections_of(|id| id.module() == Some("rpcrdma"));
    accepted.retain(|id| {
        id.id.local.and_then(|local| local.port).is_some_and(|port| ports.contains_key(&port))
    });
    for (is_up, health, state) in
        [(true, Health::Ok, "up"), (false, Health::Bad, "failed or not yet accepted")]
    {
        let alike = || accepted.iter().filter(move |id| id.is_up() == is_up);
        let peers: BTreeSet<_> = alike().filter_map(|id| id.subject.addr()).collect();
        if !peers.is_empty() {
            let names: Vec<String> = peers.iter().map(ToString::to_string).collect();
            let (connections, clients) =
                (count_of(alike().count(), "RDMA connection"), count_of(peers.len(), "client"));
            chain.add(
                Layer::Clients,
                health,
                format!("{connections} {state}, of {clients}: {}", list_of(&names)),
            );
        }
    }
    if accepted.is_empty() {
        chain.add(Layer::Clients, Health::Note, "none is connected over RDMA");
    }
    let Nfsd { threads, calls, bad_calls, starved } = nfsd;
    let errors = format!(
        "{calls} calls served and {bad_calls} refused as bad; a send queue was full {starved} times"
    );
    chain.add(Layer::Requests, Health::Note, errors);
    let local_fault = host.link_ports(&mut chain, scene, &accepted);
    host.link_log(&mut chain, scene, &["svcrdma", "svc:", "nfsd", "NFSD"]);

    let (severity, reading, message, advice) = if !stuck.is_empty() {
        let is_all = stuck.len() as u64 >= threads;
        (
            if is_all { Severity::Critical } else { Severity::Warning },
            if is_all {
                Hypothesis::confirmed(Cause::ServerNotResponding)
            } else {
                Hypothesis::possible(Cause::ServerNotResponding, &[])
            },
            format!(
                "{} of this host's {threads} nfsd threads have not run for {} or more.",
                stuck.len(),
                spoken(scene.watched)
            ),
            Some(
                "See where they wait, which is usually the exported storage: cat /proc/$(pgrep -xn nfsd)/stack",
            ),
        )
    } else if let Some(fault) = local_fault.filter(|_| !ports.is_empty()) {
        (
            Severity::Critical,
            fault.reading,
            format!("nfsd cannot serve RDMA: {}.", fault.clause),
            None,
        )
    } else if is_deaf {
        let message = "nfsd runs on this host with no RDMA listener, so it refuses RDMA mounts.";
        let advice = "If it should serve RDMA: set rdma=y in /etc/nfs.conf, or echo 'rdma 20049' > /proc/fs/nfsd/portlist.";
        (Severity::Warning, Hypothesis::confirmed(Cause::NoListener), message.into(), Some(advice))
    } else {
        return (chain, None);
    };
    let mut finding = Finding::new(severity, reading, message, chain.subject.clone());
    finding.verdict.evidence = evidence(&chain);
    if let Some(advice) = advice {
        finding.verdict.next_steps = vec![advice.into()];
    }
    (chain, Some(finding))
}

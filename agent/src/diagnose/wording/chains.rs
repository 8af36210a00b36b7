//! A post-mortem's chains: for a client or for nfsd, the state of each layer from its tasks down to its port.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::phrases::{count_of, list_of};
use super::probes;
use crate::diagnose::problem::Problem;
use crate::diagnose::rules::mounts::probed_fault;
use crate::diagnose::rules::probe_stages;
use crate::diagnose::signal::Signal;
use crate::diagnose::state::{Client, ClientKind, Connection, Hang, Network, Server, UsedPort};
use crate::model::probe::Report;
use crate::model::recording::Health::{self, Bad, Note, Unknown};
use crate::model::recording::{Chain, Layer, Mounted, Nfsd, Snapshot, StuckTask};
use crate::model::{NfsQueue, spoken};

const LISTED_MOUNTS: usize = 6;
const LISTED_CONNECTIONS: usize = 4;
const UNLISTED_MOUNT: &str = "A mount that is being made or was detached";
const NO_CM_IDS: &str = "CM ids could not be listed";

/// The names of what hangs.
pub fn victims(client: &Client) -> Vec<String> {
    match client.subject.controller() {
        Some(controller) if client.hung_mounts.is_empty() => vec![controller.to_owned()],
        None if client.mounts.is_empty() => vec![UNLISTED_MOUNT.to_owned()],
        _ => client.hung_mounts.clone(),
    }
}

pub fn title(Client { kind, subject, .. }: &Client) -> String {
    let (mounts, server) = (list_of(&subject.mounts), subject.peer.unwrap_or_default());
    match kind {
        ClientKind::Nfs { .. } if subject.mounts.is_empty() => {
            format!("{UNLISTED_MOUNT}: NFS over RDMA from {server}")
        }
        ClientKind::Nfs { .. } => format!("{mounts}: NFS over RDMA from {server}"),
        ClientKind::Nvme(_) => {
            format!("{}: NVMe over RDMA from {server}", subject.controller().unwrap_or_default())
        }
        ClientKind::Other(fs_type) => format!("{mounts}: {fs_type}"),
    }
}

pub fn of_client(client: &Client) -> Chain {
    let Client { subject, network, tasks, .. } = client;
    let mut chain = Chain { title: title(client), subject: subject.clone(), links: Vec::new() };
    let is_hung = client.hang.is_some();
    add_tasks(&mut chain, tasks, network, "none is seen blocked on it");
    add_mounts(&mut chain, client);
    let mut without_connection =
        (if is_hung { Bad } else { Note }, "it has no CM id on any device");
    match &client.kind {
        ClientKind::Nfs { queue, unanswered, watched } => {
            let (health, text) = nfs_requests(client, queue.as_ref(), unanswered, *watched);
            chain.add(Layer::Requests, health, text);
            add_nfs_transport(&mut chain, client, queue.as_ref().and_then(|it| it.connected));
        }
        ClientKind::Nvme(controller) => {
            let name = subject.controller().unwrap_or_default();
            let lost = if is_hung { "has lost its target, and " } else { "" };
            let (state, subsystem) = (&controller.controller_state, &controller.subsystem);
            let text = format!("{name} {lost}is {state}; its subsystem is {subsystem}");
            chain.add(Layer::Controller, Health::bad_if(is_hung), text);
            if !subject.mounts.is_empty() {
                chain.add(Layer::Mount, Health::bad_if(is_hung), list_of(&subject.mounts));
            }
            without_connection.0 = Bad;
        }
        ClientKind::Other(_) => {
            if let Some(count) = client.mounts.iter().filter_map(|mount| mount.waiting).max() {
                let text = format!("its daemon has {} to answer", count_of(count, "request"));
                chain.add(Layer::Requests, Health::bad_if(!tasks.is_empty()), text);
            }
            if let Some(holder) = &subject.owner {
                let count = count_of(network.connections.len(), "RDMA connection");
                chain.add(Layer::Transport, Note, format!("{count} held by {holder}"));
            }
            let text = "no RDMA connection of its own is seen: it uses TCP, or has lost them all";
            without_connection = (if tasks.is_empty() { Note } else { Unknown }, text);
        }
    }
    add_connections(&mut chain, network, without_connection);
    add_ports_and_log(&mut chain, network);
    if let Some(report) = &client.probe {
        add_probe(&mut chain, client, report);
    }
    chain.links.sort_by_key(|link| link.layer);
    chain
}

/// A link for each kernel function in which some of the tasks wait.
fn add_tasks(chain: &mut Chain, tasks: &[StuckTask], network: &Network, if_none: &str) {
    let mut places: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for task in tasks {
        let place = Some(&*task.waits_in).filter(|place| !matches!(*place, "" | "0"));
        places.entry(place.unwrap_or("the kernel")).or_default().push(format!("({})", task.owner));
    }
    for (place, owners) in places {
        let count = count_of(owners.len(), "task");
        chain.add(Layer::Tasks, Bad, format!("{count} blocked in {place} {}", list_of(&owners)));
    }
    if !network.has_tasks {
        chain.add(Layer::Tasks, Unknown, "they could not be read in time");
    } else if tasks.is_empty() {
        chain.add(Layer::Tasks, Health::Ok, if_none);
    }
}

fn add_mounts(chain: &mut Chain, Client { mounts, hung_mounts, .. }: &Client) {
    let mut mounts = Vec::from_iter(mounts);
    mounts.sort_by_key(|mount| !hung_mounts.contains(&mount.path));
    for Mounted { path, info, seen_by, .. } in mounts.iter().take(LISTED_MOUNTS) {
        let place = seen_by.as_ref().map(|owner| format!(", in the mount namespace of {owner}"));
        let text =
            format!("{path} is {} ({}){}", info.export, info.fs_type, place.unwrap_or_default());
        chain.add(Layer::Mount, Health::bad_if(hung_mounts.contains(path)), text);
    }
    if mounts.len() > LISTED_MOUNTS {
        chain.add(Layer::Mount, Note, format!("and {} more", mounts.len() - LISTED_MOUNTS));
    }
}

fn nfs_requests(
    client: &Client,
    queue: Option<&NfsQueue>,
    unanswered: &[String],
    watched: Duration,
) -> (Health, String) {
    let Some(queue) = queue else { return (Unknown, "its RPCs could not be read".into()) };
    if client.hang.is_none() && queue.waiting > 0 && queue.connected == Some(false) {
        return (Unknown, "RPCs have only just begun to wait for a connection; look again".into());
    } else if client.hang.is_none() && queue.oldest_ms > 0 && watched < Snapshot::STALL {
        let waited = spoken(Duration::from_millis(queue.oldest_ms));
        return (Unknown, format!("an RPC had waited {waited} when the watch ended; look again"));
    } else if client.hang.is_none() {
        return (Health::Ok, format!("no RPC waited through the {} watched", spoken(watched)));
    }
    let requests = match unanswered.len() {
        0 => count_of(queue.waiting, "RPC"),
        count => {
            format!("{} ({})", count_of(count, "RPC"), list_of(BTreeSet::from_iter(unanswered)))
        }
    };
    let mut text = format!("{requests} unanswered for {} or more", spoken(watched));
    let idle = client.mounts.iter().filter_map(|mount| mount.idle).min();
    if client.hang == Some(Hang::PartlyAnswered) {
        text += "; others are answered";
    } else if let Some(idle) = idle.filter(|&idle| idle > watched + Duration::from_secs(1)) {
        text += &format!("; the last one finished {} ago", spoken(idle));
    }
    (Bad, text)
}

fn add_nfs_transport(chain: &mut Chain, client: &Client, is_connected: Option<bool>) {
    let Some(transports) = client.mounts.iter().map(|mount| mount.transports).max() else { return };
    let timeouts = client.mounts.iter().map(|mount| mount.timeouts).max().unwrap_or(0);
    let (health, state) = match is_connected {
        // The kernel does not say when they happened, so they may belong to an earlier fault.
        Some(true) if client.reconnects() > 0 || timeouts > 0 => (Note, "connected now"),
        Some(true) => (Health::Ok, "connected"),
        Some(false) if client.hang.is_some() => (Bad, "not connected"),
        Some(false) => (Note, "closed"),
        None => (Unknown, "state unknown"),
    };
    let text = format!(
        "{}, {state}; {} and {} since the mount",
        count_of(transports, "RDMA transport"),
        count_of(client.reconnects(), "reconnect"),
        count_of(timeouts, "major timeout"),
    );
    chain.add(Layer::Transport, health, text);
}

fn add_connections(chain: &mut Chain, network: &Network, if_none: (Health, &str)) {
    let connections = &network.connections;
    for connection @ Connection { subject, state, qp_state } in
        connections.iter().take(LISTED_CONNECTIONS)
    {
        let qp = match (subject.qp, qp_state) {
            (Some(qp), Some(state)) => format!("QP {} in {state}", qp.num),
            (Some(qp), None) => format!("QP {}", qp.num),
            (None, _) => "no QP".into(),
        };
        let text = format!("CM id to {} in {state}, {qp}", subject.peer.unwrap_or_default());
        chain.add(Layer::Connection, Health::bad_if(!connection.is_up()), text);
    }
    if let Some(rest @ [_, ..]) = connections.get(LISTED_CONNECTIONS..) {
        let down = rest.iter().filter(|connection| !connection.is_up()).count();
        let text = format!("and {} more, of which {down} are down", rest.len());
        chain.add(Layer::Connection, Health::bad_if(down > 0), text);
    }
    if connections.is_empty() {
        let (health, text) = if network.is_complete { if_none } else { (Unknown, NO_CM_IDS) };
        chain.add(Layer::Connection, health, text);
    }
    if let Some(server) = chain.subject.addr().filter(|_| network.server_ignores_arp) {
        chain.add(Layer::Connection, Bad, format!("{server} has not answered ARP"));
    }
}

fn add_ports_and_log(chain: &mut Chain, network: &Network) {
    let Some(ports) = &network.ports else { return };
    // Beside one that works, a port that is down may just be unused.
    let may_be_spare = network.has_all_ports && !ports.iter().all(UsedPort::is_broken);
    for port in ports {
        let is_spare = may_be_spare && port.is_broken();
        let health = if is_spare { Note } else { Health::bad_if(port.is_broken()) };
        chain.add(Layer::Port, health, describe_port(port));
    }
    match (ports.is_empty(), network.is_complete) {
        (true, true) => chain.add(Layer::Port, Bad, "this host has no RDMA device"),
        (true, false) => chain.add(Layer::Port, Unknown, "devices could not be listed"),
        (false, _) => {}
    }
    match network.log.as_deref() {
        None => chain.add(Layer::Log, Note, "it could not be read"),
        Some([]) => chain.add(Layer::Log, Note, "the kernel has logged nothing about it"),
        Some(lines) => lines.iter().for_each(|(age, line)| {
            chain.add(Layer::Log, Note, format!("{} ago: {line}", spoken(*age)))
        }),
    }
}

fn describe_port(UsedPort { device, info, firmware, management_qp }: &UsedPort) -> String {
    let parts = [
        info.state.map(|state| state.to_string()),
        info.rate.clone(),
        info.netdev.as_ref().map(|netdev| format!("on {netdev}")),
        device.driver.as_ref().map(|driver| format!("driver {driver}")),
        firmware.as_ref().map(|firmware| format!("firmware {firmware}")),
        management_qp.map(|state| format!("QP 1 in {state}")),
    ];
    format!("{device}: {}", Vec::from_iter(parts.into_iter().flatten()).join(", "))
}

fn add_probe(chain: &mut Chain, client: &Client, report: &Report) {
    let found = |signal: Signal| match &signal.problem {
        Problem::Probe(it) => Some(probes::sentence(&probes::clause(&it.fault, &signal.subject))),
        _ => None,
    };
    let own_fault = || probe_stages::signals(report).into_iter().find_map(found);
    let (health, text) = match (probed_fault(client).and_then(found), probes::proof(report)) {
        (Some(fault), _) => (Bad, fault),
        (None, Some(proof)) => (Health::Ok, proof.to_owned()),
        (None, None) => match own_fault() {
            Some(fault) => (Unknown, format!("The probe could not tell. {fault}")),
            None => (Unknown, probes::no_verdict(report)),
        },
    };
    chain.add(Layer::Probe, health, text);
}

pub fn of_server(server: &Server) -> Chain {
    let Server { subject, nfsd, listeners, network, .. } = server;
    let Nfsd { threads, calls, bad_calls, starved } = *nfsd;
    let title = "nfsd: this host's NFS server".to_owned();
    let mut chain = Chain { title, subject: subject.clone(), links: Vec::new() };
    let idle = format!("{}, none blocked", count_of(threads, "thread"));
    add_tasks(&mut chain, &server.stuck_threads, network, &idle);

    for (port, devices) in listeners {
        chain.add(
            Layer::Listeners,
            Health::Ok,
            format!("RDMA port {port}, on {}", list_of(devices)),
        );
    }
    if listeners.is_empty() {
        let (health, text) =
            if network.is_complete { (Bad, "none for RDMA") } else { (Unknown, NO_CM_IDS) };
        chain.add(Layer::Listeners, health, text);
    }

    for (is_up, state) in [(true, "up"), (false, "failed or not yet accepted")] {
        let alike = || network.connections.iter().filter(move |it| it.is_up() == is_up);
        let peers: BTreeSet<_> = alike().filter_map(|it| it.subject.addr()).collect();
        if !peers.is_empty() {
            let connections = count_of(alike().count(), "RDMA connection");
            let clients = count_of(peers.len(), "client");
            let text = format!("{connections} {state}, of {clients}: {}", list_of(&peers));
            chain.add(Layer::Clients, Health::bad_if(!is_up), text);
        }
    }
    if network.connections.is_empty() {
        chain.add(Layer::Clients, Note, "none is connected over RDMA");
    }
    let text = format!(
        "{calls} calls served and {bad_calls} refused as bad; a send queue was full {starved} times"
    );
    chain.add(Layer::Requests, Note, text);
    add_ports_and_log(&mut chain, network);
    chain
}

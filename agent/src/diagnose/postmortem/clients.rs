//! The chain of each thing here that uses a server: NFS mounts, NVMe controllers, and the mounts
//! that are known only through the process or module that holds their connections.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use super::host::{Connection, Host, LocalFault, link_tasks};
use crate::diagnose::wording::phrases::{count_of, list_of};
use crate::model::probe::Depth;
use crate::model::recording::{Chain, Health, Layer, Mounted, Scene, Sleeper};
use crate::model::{Controller, Owner, Subject, Transport, spoken};

const NAMED_MOUNTS: usize = 6;
const UNLISTED: &str = "A mount that is being made or was detached";

/// File systems by the module that holds their connections, and what their waiting tasks' stacks show.
const THROUGH_MODULES: [(&str, &str, &[&str]); 4] = [
    ("lustre", "ko2iblnd", &["[lustre]", "[ptlrpc]", "ptlrpc_"]),
    ("beegfs", "beegfs", &["[beegfs]"]),
    ("cifs", "cifs", &["[cifs]"]),
    ("smb3", "cifs", &["[cifs]"]),
];
const IN_NFS: &[&str] = &["[nfs]", "[nfsv4]", "[nfsv3]", "rpc_wait", "nfs_", "nfs4_"];
const IN_FUSE: &[&str] = &["[fuse]", "request_wait_answer", "fuse_"];
const IN_BLOCK: &[&str] = &[
    "blk",
    "bio_wait",
    "io_schedule",
    "folio_wait",
    "wait_on_page",
    "iomap_dio",
    "[nvme_core]",
    "[jbd2]",
];

/// What is wrong with a client, if anything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Symptom {
    None,
    /// Requests wait on a connection that is up.
    Unanswered,
    /// So they do, while the server answers others.
    PartlyAnswered,
    Disconnected,
}

pub struct Client {
    pub chain: Chain,
    pub symptom: Symptom,
    /// The mounts that wait, or the controller.
    pub victims: Vec<String>,
    pub hung_mounts: Vec<String>,
    pub blocked: Vec<Owner>,
    pub local_fault: Option<LocalFault>,
    /// How far its server may be probed.
    pub depth: Depth,
}

pub fn all(scene: &Scene, host: &Host) -> Vec<Client> {
    let mut nfs: BTreeMap<_, Vec<&Mounted>> =
        host.queues.keys().map(|server| (*server, Vec::new())).collect();
    let mut others: BTreeMap<_, Vec<&Mounted>> = BTreeMap::new();
    for mount in scene
        .mounts
        .iter()
        .filter(|mount| mount.info.transport.is_none_or(|it| it == Transport::Rdma))
    {
        let kind = mount.info.fs_type.as_str();
        match mount.server.and_then(|server| Subject::of_peer(server).endpoint()) {
            Some(server) if kind.starts_with("nfs") => nfs.entry(server).or_default().push(mount),
            _ if kind.starts_with("fuse") => {
                others.entry((kind, &*mount.path)).or_default().push(mount)
            }
            _ if THROUGH_MODULES.iter().any(|row| row.0 == kind) => {
                others.entry((kind, "")).or_default().push(mount)
            }
            _ => {}
        }
    }
    let examiner = Examiner { scene, host };
    let nfs = nfs.iter().map(|(server, mounts)| examiner.nfs(*server, mounts));
    let nvme =
        host.controllers.iter().map(|(subject, controller)| examiner.nvme(subject, controller));
    nfs.chain(nvme)
        .chain(others.iter().map(|((kind, _), mounts)| examiner.through_owner(kind, mounts)))
        .collect()
}

fn paths(mounts: &[&Mounted]) -> Vec<String> {
    mounts.iter().map(|mount| mount.path.clone()).collect()
}

fn waits_in(sleeper: &Sleeper, signs: &[&str]) -> bool {
    signs.iter().any(|sign| sleeper.waits_in.starts_with(sign) || sleeper.stack.contains(sign))
}

fn link_mounts(chain: &mut Chain, mounts: &[&Mounted], hung: &[String]) {
    let mut mounts = mounts.to_vec();
    mounts.sort_by_key(|mount| !hung.contains(&mount.path));
    for Mounted { path, info, seen_by, .. } in mounts.iter().take(NAMED_MOUNTS) {
        let place = seen_by.as_ref().map(|owner| format!(", in the mount namespace of {owner}"));
        let text =
            format!("{path} is {} ({}){}", info.export, info.fs_type, place.unwrap_or_default());
        chain.add(Layer::Mount, Health::bad_if(hung.contains(path)), text);
    }
    if mounts.len() > NAMED_MOUNTS {
        chain.add(Layer::Mount, Health::Note, format!("and {} more", mounts.len() - NAMED_MOUNTS));
    }
}

struct Examiner<'a> {
    scene: &'a Scene,
    host: &'a Host<'a>,
}

impl Examiner<'_> {
    fn sleepers(&self, is_own: impl Fn(&Sleeper) -> bool) -> Vec<&Sleeper> {
        self.scene.sleepers.iter().filter(|sleeper| is_own(sleeper)).collect()
    }

    /// Adds the layers that all clients have. `none` is how it is to have no connection.
    fn finish(
        &self,
        mut client: Client,
        sleepers: &[&Sleeper],
        connections: &[Connection],
        none: (Health, &str),
        words: &[&str],
    ) -> Client {
        let chain = &mut client.chain;
        link_tasks(chain, sleepers);
        self.host.link_connections(chain, connections, none);
        if let Some(server) =
            chain.subject.addr().filter(|server| self.scene.silent_neighbours.contains(server))
        {
            chain.add(Layer::Connection, Health::Bad, format!("{server} has not answered ARP"));
        }
        // With neither a server nor a connection, it may have nothing to do with RDMA.
        if chain.subject.peer.is_some() {
            client.local_fault = self.host.link_ports(chain, self.scene, connections);
            self.host.link_log(chain, self.scene, words);
        }
        chain.links.sort_by_key(|link| link.layer);
        client.blocked = sleepers.iter().map(|sleeper| sleeper.owner.clone()).collect();
        client
    }

    fn nfs(&self, server: SocketAddr, mounts: &[&Mounted]) -> Client {
        let subject = Subject {
            mounts: paths(mounts),
            owner: Some(Owner::of_module("rpcrdma")),
            ..Subject::of_peer(server)
        };
        let name = if mounts.is_empty() { UNLISTED.into() } else { list_of(&subject.mounts) };
        let title = format!("{name}: NFS over RDMA from {server}");
        let connections = self
            .host
            .connections_of(|id| id.module() == Some("rpcrdma") && id.endpoint() == Some(server));
        let mut client =
            Client::new(title, subject, Depth::Service { port: server.port(), nfs: true });
        let chain = &mut client.chain;
        let reading = self.host.queues.get(&server);
        let is_connected = reading.and_then(|(_, queue)| queue.connected);
        let watched = spoken(self.scene.watched);
        match reading {
            Some((waiting, queue)) if queue.oldest_ms >= super::stall_after_ms(self.scene) => {
                client.symptom =
                    if is_connected == Some(false) || connections.iter().any(|id| !id.is_up()) {
                        Symptom::Disconnected
                    } else if self.host.answering.contains_key(&server) {
                        Symptom::PartlyAnswered
                    } else {
                        Symptom::Unanswered
                    };
                let some = self
                    .host
                    .answering
                    .get(&server)
                    .filter(|_| client.symptom == Symptom::PartlyAnswered);
                client.hung_mounts = some.map_or(&waiting.mounts[..], |mounts| mounts).to_vec();
                let mut procedures =
                    self.scene.unanswered.get(&server).cloned().unwrap_or_default();
                let count =
                    if procedures.is_empty() { queue.waiting as usize } else { procedures.len() };
                procedures.sort();
                procedures.dedup();
                let kinds = if procedures.is_empty() {
                    String::new()
                } else {
                    format!(" ({})", list_of(&procedures))
                };
                let mut text =
                    format!("{}{kinds} unanswered for {watched} or more", count_of(count, "RPC"));
                let idle = mounts.iter().filter_map(|mount| mount.idle).min();
                if client.symptom == Symptom::PartlyAnswered {
                    text += "; others are answered";
                } else if let Some(idle) =
                    idle.filter(|&idle| idle > self.scene.watched + Duration::from_secs(1))
                {
                    text += &format!("; the last one finished {} ago", spoken(idle));
                }
                chain.add(Layer::Requests, Health::Bad, text);
            }
            Some((_, queue)) if queue.waiting > 0 && is_connected == Some(false) => chain.add(
                Layer::Requests,
                Health::Unknown,
                "RPCs have only just begun to wait for a connection; look again",
            ),
            Some(_) => chain.add(
                Layer::Requests,
                Health::Ok,
                format!("no RPC waited through the {watched} watched"),
            ),
            None => chain.add(Layer::Requests, Health::Unknown, "its RPCs could not be read"),
        }
        link_mounts(chain, mounts, &client.hung_mounts);
        let is_hung = client.symptom != Symptom::None;
        if let Some(mount) = mounts.iter().max_by_key(|mount| (mount.connects, mount.transports)) {
            let (health, state) = match is_connected {
                Some(true) => (Health::Ok, "connected"),
                Some(false) if is_hung => (Health::Bad, "not connected"),
                Some(false) => (Health::Note, "closed"),
                None => (Health::Unknown, "state unknown"),
            };
            let text = format!(
                "{}, {state}; {} and {} since the mount",
                count_of(mount.transports as usize, "RDMA transport"),
                count_of(
                    mount.connects.saturating_sub(mount.transports.into()) as usize,
                    "reconnect"
                ),
                count_of(
                    mounts.iter().map(|mount| mount.timeouts).max().unwrap_or(0) as usize,
                    "major timeout"
                ),
            );
            chain.add(Layer::Transport, health, text);
        }
        client.victims = if mounts.is_empty() { vec![name] } else { client.hung_mounts.clone() };
        // The kernel does not say on which mount a task waits, so they are laid at the door of those that hang.
        let sleepers = self.sleepers(|sleeper| is_hung && waits_in(sleeper, IN_NFS));
        let none =
            (if is_hung { Health::Bad } else { Health::Note }, "it has no CM id on any device");
        self.finish(client, &sleepers, &connections, none, &["rpcrdma", "nfs:", "NFS:"])
    }

    fn nvme(&self, subject: &Subject, controller: &Controller) -> Client {
        let name =
            subject.owner.as_ref().and_then(|owner| owner.controller.clone()).unwrap_or_default();
        let title = format!("{name}: NVMe over RDMA from {}", subject.peer.unwrap_or_default());
        let connections = self.host.connections_of(|id| {
            id.module() == Some("nvme_rdma") && id.endpoint() == subject.endpoint()
        });
        let depth = subject
            .endpoint()
            .map_or(Depth::Path, |target| Depth::Service { port: target.port(), nfs: false });
        let mut client = Client::new(title, subject.clone(), depth);
        let Controller { controller_state: state, subsystem } = controller;
        let is_lost = matches!(state.as_str(), "connecting" | "resetting" | "dead");
        client.chain.add(
            Layer::Controller,
            Health::bad_if(is_lost),
            format!("{name} is {state}, for the subsystem {subsystem}"),
        );
        if !subject.mounts.is_empty() {
            client.chain.add(Layer::Mount, Health::bad_if(is_lost), list_of(&subject.mounts));
        }
        if is_lost {
            (client.symptom, client.victims) = (Symptom::Disconnected, vec![name.clone()]);
            client.hung_mounts.clone_from(&subject.mounts);
        }
        let sleepers = self.sleepers(|sleeper| {
            is_lost && waits_in(sleeper, IN_BLOCK) && !waits_in(sleeper, IN_NFS)
        });
        let none = (Health::Bad, "it has no CM id on any device");
        self.finish(client, &sleepers, &connections, none, &[&format!("{name}:")])
    }

    fn through_owner(&self, kind: &str, mounts: &[&Mounted]) -> Client {
        let row = THROUGH_MODULES.iter().find(|row| row.0 == kind);
        let daemons: Vec<&Owner> = mounts.iter().flat_map(|mount| &mount.daemons).collect();
        let connections = self.host.connections_of(|id| match row {
            Some((_, module, _)) => id.module() == Some(module),
            None => daemons.iter().any(|daemon| daemon.pid == id.pid()),
        });
        let subject = Subject { mounts: paths(mounts), ..Subject::default() };
        let title = format!("{}: {kind}", list_of(&subject.mounts));
        // Such a service may take offence at a stranger's connection.
        let mut client = Client::new(title, subject, Depth::Path);
        let owed = mounts.iter().filter_map(|mount| mount.waiting).max();
        let signs = row.map_or(IN_FUSE, |row| row.2);
        let sleepers = self.sleepers(|sleeper| owed != Some(0) && waits_in(sleeper, signs));
        if !sleepers.is_empty() {
            client.hung_mounts = paths(mounts);
            client.victims = paths(mounts);
            client.symptom = match connections.first() {
                // Nothing shows that it ever used RDMA.
                None => Symptom::None,
                Some(first) if first.is_up() => Symptom::Unanswered,
                Some(_) => Symptom::Disconnected,
            };
        }
        link_mounts(&mut client.chain, mounts, &client.hung_mounts);
        if let Some(owed) = owed {
            let text = format!("its daemon owes {}", count_of(owed as usize, "answer"));
            client.chain.add(Layer::Requests, Health::bad_if(!sleepers.is_empty()), text);
        }
        if let Some(holder) = connections.first().and_then(|first| first.subject.owner.as_ref()) {
            let text =
                format!("{} held by {holder}", count_of(connections.len(), "RDMA connection"));
            client.chain.add(Layer::Transport, Health::Note, text);
        }
        let health = if sleepers.is_empty() { Health::Note } else { Health::Unknown };
        let none =
            (health, "no RDMA connection of its own is seen: it uses TCP, or has lost them all");
        self.finish(
            client,
            &sleepers,
            &connections,
            none,
            row.map_or(&[][..], |row| std::slice::from_ref(&row.1)),
        )
    }
}

impl Client {
    fn new(title: String, subject: Subject, depth: Depth) -> Self {
        Self {
            chain: Chain { title, subject, links: Vec::new() },
            symptom: Symptom::None,
            victims: Vec::new(),
            hung_mounts: Vec::new(),
            blocked: Vec::new(),
            local_fault: None,
            depth,
        }
    }
}

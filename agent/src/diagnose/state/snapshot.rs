//! What a post-mortem's snapshot adds to the state: each client of a server, and nfsd, with the
//! tasks above it and the connections and ports below it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::HostState;
use super::network::Network;
use crate::knowledge::consumers::{self, Consumer, NFS, NVME};
use crate::model::probe::{Depth, Plan, Report};
use crate::model::recording::{Mounted, Nfsd, Snapshot, StuckTask};
use crate::model::*;

/// What the kernel stack of a task that waits for a FUSE daemon shows.
const FUSE_FRAMES: &[&str] = &["[fuse]", "request_wait_answer", "fuse_"];
/// A server that dies may still answer some requests just after the first that it leaves unanswered.
const LAST_ANSWERS_MS: u64 = 1200;

/// The mounts that share a connection, or an NVMe controller.
#[derive(Clone, Debug)]
pub struct Client {
    pub kind: ClientKind,
    pub subject: Subject,
    pub mounts: Vec<Mounted>,
    pub hang: Option<Hang>,
    pub hung_mounts: Vec<String>,
    pub tasks: Vec<StuckTask>,
    pub network: Network,
    pub probe: Option<Report>,
    /// The incident that a running agent has open for it.
    pub recorded: Option<Finding>,
}

#[derive(Clone, Debug)]
pub enum ClientKind {
    Nfs {
        /// The last reading.
        queue: Option<NfsQueue>,
        /// The procedures of the requests that waited for all the time watched.
        unanswered: Vec<String>,
        watched: Duration,
    },
    Nvme(Controller),
    /// A file system of that type, known only through the process or module that holds its connections.
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hang {
    /// Requests wait on a connection that is up.
    Unanswered,
    /// The same, while the server answers other requests.
    PartlyAnswered,
    Disconnected,
}

/// This host's nfsd.
#[derive(Clone, Debug)]
pub struct Server {
    pub subject: Subject,
    pub nfsd: Nfsd,
    pub stuck_threads: Vec<StuckTask>,
    pub watched: Duration,
    /// The RDMA ports on which it listens, with their devices.
    pub listeners: BTreeMap<u16, Vec<String>>,
    pub network: Network,
}

/// The clients and the server that a post-mortem examines.
#[derive(Default)]
pub struct Storage {
    pub clients: Vec<Arc<Client>>,
    pub server: Option<Arc<Server>>,
}

impl Client {
    fn new(kind: ClientKind, mut subject: Subject, mounts: &[&Mounted], network: Network) -> Self {
        network.complete(&mut subject);
        let (mounts, hung_mounts, tasks) =
            (mounts.iter().copied().cloned().collect(), Vec::new(), Vec::new());
        let (hang, probe, recorded) = (None, None, None);
        Self { kind, subject, mounts, hang, hung_mounts, tasks, network, probe, recorded }
    }

    /// How to probe its server.
    pub fn plan(&self) -> Option<Plan> {
        let depth = match (&self.kind, self.subject.endpoint()) {
            // A service of unknown kind may not tolerate a stranger's connection.
            (ClientKind::Other(_), _) | (_, None) => Depth::Path,
            (kind, Some(server)) => {
                Depth::Service { port: server.port(), nfs: matches!(kind, ClientKind::Nfs { .. }) }
            }
        };
        Some(Plan { peer: SocketAddr::new(self.subject.addr()?, 0), device: None, depth })
    }

    /// How often its NFS transports have connected again since the mount.
    pub fn reconnects(&self) -> u64 {
        let of_mount = |mount: &Mounted| mount.connects.saturating_sub(mount.transports.into());
        self.mounts.iter().map(of_mount).max().unwrap_or(0)
    }
}

fn paths(mounts: &[&Mounted]) -> Vec<String> {
    mounts.iter().map(|mount| mount.path.clone()).collect()
}

fn waits_in(task: &StuckTask, frames: &[&str]) -> bool {
    frames.iter().any(|frame| task.waits_in.starts_with(frame) || task.stack.contains(frame))
}

fn tasks(snapshot: &Snapshot, is_own: impl Fn(&StuckTask) -> bool) -> Vec<StuckTask> {
    snapshot.sleepers.iter().filter(|task| is_own(task)).cloned().collect()
}

fn queue_readings(snapshot: &Snapshot) -> impl Iterator<Item = (SocketAddr, &[String], &NfsQueue)> {
    snapshot.observations.iter().filter_map(|Observation { subject, event, .. }| match event {
        Event::NfsQueue(queue) => Some((subject.endpoint()?, &subject.mounts[..], queue)),
        _ => None,
    })
}

impl HostState {
    /// The clients in a snapshot whose observations the state has taken in. Those that hang come first.
    pub fn clients(&self, snapshot: &Snapshot) -> Vec<Client> {
        let mut nfs: BTreeMap<_, Vec<&Mounted>> =
            queue_readings(snapshot).map(|(server, ..)| (server, Vec::new())).collect();
        let mut others: BTreeMap<_, Vec<&Mounted>> = BTreeMap::new();
        for mount in &snapshot.mounts {
            let fs_type = mount.info.fs_type.as_str();
            let consumer = kernel_consumer(fs_type).filter(|it| it.carries(&mount.info));
            let server = mount.server.and_then(|server| Subject::of_peer(server).endpoint());
            match (consumer, server) {
                (Some(consumer), Some(server)) if consumer.module == NFS.module => {
                    nfs.entry(server).or_default().push(mount)
                }
                (Some(consumer), _) if consumer.module != NFS.module => {
                    others.entry((fs_type, "")).or_default().push(mount)
                }
                // Each has a daemon of its own.
                _ if fs_type.starts_with("fuse") => {
                    others.entry((fs_type, &*mount.path)).or_default().push(mount)
                }
                _ => {}
            }
        }
        let nfs = nfs.iter().map(|(server, mounts)| self.nfs_client(snapshot, *server, mounts));
        let nvme = self.controllers.values().map(|it| self.nvme_client(snapshot, &it.0, &it.1));
        let others = others.iter().map(|(key, mounts)| self.other_client(snapshot, key.0, mounts));
        let mut clients: Vec<Client> = nfs.chain(nvme).chain(others).collect();
        clients.sort_by_key(|client| client.hang.is_none());
        clients
    }

    fn nfs_client(&self, snapshot: &Snapshot, server: SocketAddr, mounts: &[&Mounted]) -> Client {
        let owner = Some(Owner::of_module(NFS.module));
        let subject = Subject { mounts: paths(mounts), owner, ..Subject::of_peer(server) };
        let network = self.kernel_client_network(snapshot, &subject, &NFS, &["nfs:"]);
        let readings = || queue_readings(snapshot).filter(|reading| reading.0 == server);
        let answering =
            readings().filter(|(.., it)| it.answering && it.oldest_ms > LAST_ANSWERS_MS);
        let kind = ClientKind::Nfs {
            queue: readings().last().map(|(.., queue)| queue.clone()),
            unanswered: snapshot.unanswered.get(&server).cloned().unwrap_or_default(),
            watched: snapshot.watched,
        };
        let client = Client::new(kind, subject, mounts, network);
        let stalled =
            readings().last().filter(|(.., it)| it.oldest_ms >= millis(self.stall_after()));
        let Some((_, waiting, queue)) = stalled else { return client };
        let (hang, waiting) = match answering.last() {
            _ if queue.connected == Some(false) || client.network.has_broken_connection() => {
                (Hang::Disconnected, waiting)
            }
            Some((_, waiting, _)) => (Hang::PartlyAnswered, waiting),
            None => (Hang::Unanswered, waiting),
        };
        // The kernel does not say on which mount a task waits, so each client that hangs lists them all.
        let tasks = tasks(snapshot, |task| waits_in(task, NFS.stack_frames));
        Client { hang: Some(hang), hung_mounts: waiting.to_vec(), tasks, ..client }
    }

    fn nvme_client(&self, snapshot: &Snapshot, subject: &Subject, state: &Controller) -> Client {
        let log_tag = format!("{}:", subject.controller().unwrap_or_default());
        let network = self.kernel_client_network(snapshot, subject, &NVME, &[&log_tag]);
        let client = Client::new(ClientKind::Nvme(state.clone()), subject.clone(), &[], network);
        if !state.is_lost() {
            return client;
        }
        let tasks = tasks(snapshot, |it| {
            waits_in(it, NVME.stack_frames) && !waits_in(it, NFS.stack_frames)
        });
        let hung_mounts = subject.mounts.clone();
        Client { hang: Some(Hang::Disconnected), hung_mounts, tasks, ..client }
    }

    fn kernel_client_network(
        &self,
        snapshot: &Snapshot,
        subject: &Subject,
        consumer: &Consumer,
        log_tags: &[&str],
    ) -> Network {
        let is_own = |id: &Subject, _: &CmInfo| {
            id.module() == Some(consumer.module) && id.endpoint() == subject.endpoint()
        };
        self.network(snapshot, subject, is_own, &[log_tags, &[consumer.module]].concat())
    }

    fn other_client(&self, snapshot: &Snapshot, fs_type: &str, mounts: &[&Mounted]) -> Client {
        let consumer = kernel_consumer(fs_type);
        let daemons = || mounts.iter().flat_map(|mount| &mount.daemons);
        let is_own = |id: &Subject, _: &CmInfo| match consumer {
            Some(consumer) => id.module() == Some(consumer.module),
            None => daemons().any(|daemon| daemon.pid == id.pid()),
        };
        let subject = Subject { mounts: paths(mounts), ..Subject::default() };
        let log_tags = consumer.map(|it| [it.log_tags, &[it.module]].concat()).unwrap_or_default();
        let network = self.network(snapshot, &subject, is_own, &log_tags);
        let client = Client::new(ClientKind::Other(fs_type.into()), subject, mounts, network);
        let is_idle = mounts.iter().filter_map(|mount| mount.waiting).max() == Some(0);
        let frames = consumer.map_or(FUSE_FRAMES, |it| it.stack_frames);
        let tasks = tasks(snapshot, |task| !is_idle && waits_in(task, frames));
        if tasks.is_empty() {
            return client;
        }
        // Without a connection, nothing shows that it ever used RDMA.
        let hang = client.network.connections.first().map(|first| match first.is_up() {
            true => Hang::Unanswered,
            false => Hang::Disconnected,
        });
        Client { hang, hung_mounts: paths(mounts), tasks, ..client }
    }

    /// nfsd, if it runs on a host that may have an RDMA device.
    pub fn nfs_server(&self, snapshot: &Snapshot) -> Option<Server> {
        let nfsd = snapshot.nfsd.filter(|_| !self.devices.is_empty() || !snapshot.is_complete())?;
        let local_port = |id: &CmInfo| id.local.and_then(|local| local.port).unwrap_or_default();
        let mut listeners: BTreeMap<u16, Vec<String>> = BTreeMap::new();
        for (subject, id) in snapshot.cm_ids() {
            if id.state == CmState::LISTEN && subject.module() == Some(NFS.module) {
                let devices = listeners.entry(local_port(id)).or_default();
                let device = subject.device_name().map(str::to_owned);
                let is_new = device.as_ref().is_some_and(|name| !devices.contains(name));
                devices.extend(device.filter(|_| is_new));
            }
        }
        let is_accepted = |subject: &Subject, id: &CmInfo| {
            subject.module() == Some(NFS.module) && listeners.contains_key(&local_port(id))
        };
        let mut subject = Subject { owner: Some(Owner::of_module("nfsd")), ..Subject::default() };
        let log_tags = ["svcrdma", "svc:", "nfsd"];
        let network = self.server_network(snapshot, is_accepted, &log_tags);
        subject.device = network.only_port();
        let stuck_threads = tasks(snapshot, |task| task.owner.comm.as_deref() == Some("nfsd"));
        Some(Server { subject, nfsd, stuck_threads, watched: snapshot.watched, listeners, network })
    }
}

/// The consumer of that file system, unless a daemon holds its connections.
fn kernel_consumer(fs_type: &str) -> Option<&'static consumers::Consumer> {
    consumers::of_file_system(fs_type).filter(|consumer| consumer.module != consumers::FUSE)
}

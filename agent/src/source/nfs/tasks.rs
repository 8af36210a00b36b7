//! The RPC requests that wait on RDMA transports: one by one from debugfs, or as queue lengths from sysfs.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::source::process;

/// A request. Its fields are unique among those that wait at the same time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    /// The RPC client that made it. Each superblock has one.
    pub client: u32,
    pub task: u32,
    pub xid: u32,
    /// Such as `WRITE`.
    pub procedure: String,
}

/// All the RDMA transports to one server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    /// Whether every transport is connected.
    pub connected: bool,
    pub waiting: u32,
    /// Empty where only queue lengths can be read.
    pub requests: Vec<Request>,
}

pub type Servers = BTreeMap<SocketAddr, Server>;

/// Where requests can be read.
pub enum Reader {
    Debugfs { sunrpc: PathBuf, _private_mount: Option<OwnedFd> },
    Sysfs,
}

impl Reader {
    /// The best that this process may read, and why that is not debugfs, if it is not.
    pub fn open() -> (Option<Self>, Option<io::Error>) {
        match Self::debugfs() {
            Ok(reader) => (Some(reader), None),
            Err(error) => (Path::new(SWITCHES).exists().then_some(Self::Sysfs), Some(error)),
        }
    }

    pub fn is_debugfs_mounted() -> bool {
        Path::new(DEBUGFS).exists()
    }

    fn debugfs() -> io::Result<Self> {
        let usual = PathBuf::from(DEBUGFS);
        let (sunrpc, private) = match fs::metadata(&usual) {
            Ok(_) => (usual, None),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            // A mount that is attached nowhere, and ends with this process.
            Err(_) => {
                let context = fsopen("debugfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
                fsconfig_create(&context)?;
                let mount = fsmount(
                    &context,
                    FsMountFlags::FSMOUNT_CLOEXEC,
                    MountAttrFlags::MOUNT_ATTR_RDONLY,
                )?;
                (PathBuf::from(format!("/proc/self/fd/{}/sunrpc", mount.as_raw_fd())), Some(mount))
            }
        };
        // Under lockdown the folders can be listed, and the files cannot be opened.
        if let Some(client) = fs::read_dir(sunrpc.join("rpc_clnt"))?.flatten().next()
            && let Err(error) = fs::File::open(client.path().join("tasks"))
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error);
        }
        Ok(Self::Debugfs { sunrpc, _private_mount: private })
    }

    pub fn read(&self) -> Servers {
        match self {
            Self::Debugfs { sunrpc, .. } => from_debugfs(sunrpc),
            Self::Sysfs => from_sysfs(),
        }
    }
}

const DEBUGFS: &str = "/sys/kernel/debug/sunrpc";
const SWITCHES: &str = "/sys/kernel/sunrpc/xprt-switches";

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

fn hex(text: &str) -> Option<u32> {
    u32::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

fn endpoint(addr: &str, port: u16) -> Option<SocketAddr> {
    Some(SocketAddr::new(
        addr.trim().split('%').next()?.parse::<IpAddr>().ok()?.to_canonical(),
        port,
    ))
}

fn server_at(servers: &mut Servers, endpoint: SocketAddr, connected: bool) -> &mut Server {
    let server = servers.entry(endpoint).or_insert(Server { connected, ..Server::default() });
    server.connected &= connected;
    server
}

fn from_debugfs(sunrpc: &Path) -> Servers {
    const CONNECTED: u32 = 1 << 1;
    let mut servers = Servers::new();
    // All the mounts of a server share one transport, whose file is read once.
    let mut transports = BTreeMap::new();
    for client in entries(sunrpc.join("rpc_clnt")) {
        let link = client.join("xprt");
        let target = fs::read_link(&link).unwrap_or_else(|_| link.clone());
        let info: &mut String = transports.entry(target).or_default();
        if info.is_empty() {
            *info = process::read(link.join("info")).unwrap_or_default();
        }
        let place = || endpoint(value(info, "addr:")?, value(info, "port:")?.parse().ok()?);
        if let (true, Some(place)) =
            (value(info, "netid:").is_some_and(|id| id.starts_with("rdma")), place())
        {
            let connected =
                value(info, "state:").and_then(hex).is_some_and(|state| state & CONNECTED != 0);
            let server = server_at(&mut servers, place, connected);
            server.requests.extend(parse(&process::read(client.join("tasks")).unwrap_or_default()));
            server.waiting = server.requests.len().try_into().unwrap_or(u32::MAX);
        }
    }
    servers
}

/// The requests in a client's `tasks` file that wait for the server or for the connection to it.
pub fn parse(tasks: &str) -> Vec<Request> {
    let request = |line: &str| {
        let words: Vec<&str> = line.split_ascii_whitespace().collect();
        let action = words.iter().position(|word| word.starts_with("a:"))?;
        let queue = words.last()?.strip_prefix("q:")?;
        let (task, client, xid) =
            (words.first()?.parse().ok()?, hex(words.get(3)?)?, hex(words.get(4)?)?);
        // A request that was told to try again later, or that waits for a lock, has given its xid back.
        let waits = xid != 0 || queue.starts_with("xprt_");
        waits.then(|| {
            Some(Request {
                client,
                task,
                xid,
                procedure: (*words.get(action.checked_sub(1)?)?).to_owned(),
            })
        })?
    };
    tasks.lines().filter_map(request).collect()
}

/// A transport that is down does not say its port, and is given port 0.
fn from_sysfs() -> Servers {
    let mut servers = Servers::new();
    for switch in entries(SWITCHES) {
        for transport in entries(&switch).filter(|path| path.to_string_lossy().ends_with("-rdma")) {
            let read = |name: &str| process::read(transport.join(name)).unwrap_or_default();
            let info = read("xprt_info");
            let port = value(&info, "dst_port=").and_then(|port| port.parse().ok()).unwrap_or(0);
            let Some(place) = endpoint(&read("dstaddr"), port) else { continue };
            let server = server_at(&mut servers, place, read("xprt_state").contains(" CONNECTED"));
            let lengths = if port == 0 {
                process::read(switch.join("xprt_switch_info")).unwrap_or_default()
            } else {
                info
            };
            for queue in ["sending_q_len=", "pending_q_len=", "backlog_q_len=", "queue_len="] {
                let length = value(&lengths, queue).and_then(|length| length.parse().ok());
                server.waiting = server.waiting.saturating_add(length.unwrap_or(0));
            }
        }
    }
    servers
}

/// The state of each RDMA transport, if sysfs shows that no request is on any. That takes two files
/// for each server.
pub(crate) fn idle_transports() -> Option<Vec<String>> {
    let mut states = Vec::new();
    for switch in fs::read_dir(SWITCHES).ok()?.flatten().map(|entry| entry.path()) {
        let before = states.len();
        for transport in entries(&switch).filter(|path| path.to_string_lossy().ends_with("-rdma")) {
            states.push(process::read(transport.join("xprt_state"))?);
        }
        let info = || process::read(switch.join("xprt_switch_info"));
        if states.len() > before && value(&info()?, "queue_len=") != Some("0") {
            return None;
        }
    }
    Some(states)
}

/// The RPC client of a superblock, where the kernel says (Linux 6.5 and later).
pub fn client_of(superblock: &str) -> Option<u32> {
    entries(format!("/sys/fs/nfs/{superblock}")).find_map(|link| {
        let is_own = link.file_name()? == "nfs_client";
        is_own.then(|| {
            fs::read_link(link).ok()?.file_name()?.to_str()?.strip_prefix("clnt-")?.parse().ok()
        })?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_requests_that_wait_for_the_server_count() {
        let requests = parse(
            "   18 c885      0 0x3 0x9724e25c    14514 nfs4_open_ops [nfsv4] nfsv4 OPEN a:call_status [sunrpc] q:xprt_pending\n\
             19 4881      0 0x1a 0x0        0 nfs_pgio_common_ops [nfs] nfsv3 WRITE a:call_reserveresult [sunrpc] q:xprt_backlog\n\
             20 4881      0 0x3 0x0      250 nfs4_lock_ops [nfsv4] nfsv4 LOCK a:rpc_prepare_task [sunrpc] q:delayq\n\
             clnt_id flags status client xid timeout\n",
        );
        let read: Vec<_> =
            requests.iter().map(|r| (r.client, r.task, r.xid, r.procedure.as_str())).collect();
        assert_eq!(read, [(3, 18, 0x9724e25c, "OPEN"), (26, 19, 0, "WRITE")]);
    }
}

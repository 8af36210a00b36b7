//! Whose it is: the device, QP, peer, owner and mounts that an observation or finding is about.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of a device, driver, command or module. Each event copies several, so it is kept inline.
pub type Name = compact_str::CompactString;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Subject {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Device>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qp: Option<Qp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<Peer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<String>,
}

impl Subject {
    pub fn of_device(name: &str, port: Option<u32>) -> Self {
        Self { device: Some(Device::new(name, port)), ..Self::default() }
    }

    pub fn of_peer(peer: impl Into<Peer>) -> Self {
        Self { peer: Some(peer.into()), ..Self::default() }
    }

    pub fn device_name(&self) -> Option<&str> {
        self.device.as_ref().map(|device| device.name.as_str())
    }

    pub(crate) fn driver_name(&self) -> Option<&str> {
        self.device.as_ref()?.driver.as_deref()
    }

    /// The NVMe controller that owns it.
    pub(crate) fn controller(&self) -> Option<&str> {
        self.owner.as_ref()?.controller.as_deref()
    }

    /// The peer's IP address.
    pub fn addr(&self) -> Option<IpAddr> {
        self.peer.as_ref()?.addr
    }

    /// The peer's IP address and port.
    pub fn endpoint(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.addr()?, self.peer.as_ref()?.port?))
    }

    pub fn pid(&self) -> Option<u32> {
        self.owner.as_ref()?.pid
    }

    pub fn module(&self) -> Option<&str> {
        self.owner.as_ref()?.module.as_deref()
    }

    /// Takes from `other` what is unknown here. Parts that name something else are left alone.
    pub fn fill_from(&mut self, other: &Self) {
        fill_part(&mut self.device, &other.device, |own, other| {
            if own.name == other.name {
                fill(&mut own.port, &other.port);
                fill(&mut own.driver, &other.driver);
                fill(&mut own.netdev, &other.netdev);
            }
        });
        fill_part(&mut self.qp, &other.qp, |own, other| {
            if own.num == other.num {
                fill(&mut own.remote_num, &other.remote_num);
            }
        });
        fill_part(&mut self.peer, &other.peer, |own, other| {
            if own.addr.is_none() || other.addr.is_none() || own.addr == other.addr {
                fill(&mut own.addr, &other.addr);
                fill(&mut own.port, &other.port);
                fill(&mut own.gid, &other.gid);
                fill(&mut own.lid, &other.lid);
            }
        });
        fill_part(&mut self.owner, &other.owner, |own, other| {
            if own.is_connection_manager()
                || (own.pid.is_some() && own.pid == other.pid && own.cgroup.is_none())
            {
                *own = other.clone();
            } else if own.module == other.module {
                fill(&mut own.controller, &other.controller);
            }
        });
        if self.mounts.is_empty() {
            self.mounts.clone_from(&other.mounts);
        }
    }
}

fn fill<T: Clone>(own: &mut Option<T>, other: &Option<T>) {
    fill_part(own, other, |_, _| {});
}

fn fill_part<T: Clone>(own: &mut Option<T>, other: &Option<T>, merge: impl FnOnce(&mut T, &T)) {
    match (own.as_mut(), other) {
        (Some(own), Some(other)) => merge(own, other),
        (None, _) => own.clone_from(other),
        (Some(_), None) => {}
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    #[schemars(with = "String")]
    pub name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub driver: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub netdev: Option<Name>,
}

impl Device {
    pub fn new(name: &str, port: Option<u32>) -> Self {
        Self { name: name.into(), port, ..Self::default() }
    }
}

/// `rxe0/1`
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, "/{port}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Qp {
    pub num: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote_num: Option<u32>,
}

impl Qp {
    pub fn new(num: u32) -> Self {
        Self { num, remote_num: None }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct Peer {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addr: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gid: Option<Ipv6Addr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lid: Option<u32>,
}

impl Peer {
    /// The host alone, by the best name known for it, so that equal hosts compare equal.
    pub fn host(self) -> Self {
        match self {
            Self { addr: Some(addr), .. } => addr.into(),
            Self { gid: Some(_), .. } => Self { gid: self.gid, ..Self::default() },
            _ => Self { lid: self.lid, ..Self::default() },
        }
    }
}

impl From<IpAddr> for Peer {
    fn from(addr: IpAddr) -> Self {
        Self { addr: Some(addr.to_canonical()), ..Self::default() }
    }
}

impl From<SocketAddr> for Peer {
    fn from(endpoint: SocketAddr) -> Self {
        Self { port: Some(endpoint.port()).filter(|&port| port != 0), ..endpoint.ip().into() }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { addr: Some(addr), port: Some(port), .. } => SocketAddr::new(addr, port).fmt(f),
            Self { addr: Some(addr), .. } => addr.fmt(f),
            Self { gid: Some(gid), .. } => write!(f, "GID {gid}"),
            Self { lid: Some(lid), .. } => write!(f, "LID {lid}"),
            _ => f.write_str("an unknown peer"),
        }
    }
}

/// A process, or a kernel consumer.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Owner {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub comm: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub module: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    /// The container's id, from the cgroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// The Kubernetes pod's UID, from the cgroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The Slurm job's id, from the cgroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// The NVMe controller, such as `nvme0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<String>,
}

impl Owner {
    pub fn of_module(name: &str) -> Self {
        Self { module: Some(name.into()), ..Self::default() }
    }

    pub fn of_process(pid: u32, comm: &str) -> Self {
        Self { pid: Some(pid), comm: Some(comm.into()), ..Self::default() }
    }

    /// The id of its Slurm job, pod or container.
    pub(crate) fn workload(&self) -> Option<&str> {
        self.job.as_deref().or(self.pod.as_deref()).or(self.container.as_deref())
    }

    /// The kernel lists rdma_cm as the owner of every QP that it makes for a consumer.
    pub fn is_connection_manager(&self) -> bool {
        self.module.as_deref() == Some("rdma_cm")
    }
}

/// `rpcrdma`, `nvme_rdma nvme0`, or `dd, pid 547, job 12`
impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.module.as_deref().or(self.comm.as_deref()).unwrap_or("a process"))?;
        if let Some(controller) = &self.controller {
            write!(f, " {controller}")?;
        }
        if let Some(pid) = self.pid {
            write!(f, ", pid {pid}")?;
        }
        match (&self.job, &self.pod, &self.container) {
            (Some(job), ..) => write!(f, ", job {job}"),
            (_, Some(pod), _) => write!(f, ", pod {pod}"),
            (.., Some(container)) => write!(f, ", container {container:.12}"),
            _ => Ok(()),
        }
    }
}

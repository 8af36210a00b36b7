//! Who really uses RDMA, and who TCP.

mod rows;

use super::doctor::{self, Advice};
use crate::diagnose::wording::phrases::count_of;
use crate::model::setup::Wishes;
use crate::model::usage::{Program, User};
use crate::model::{Cause, Finding, Hypothesis, Listing, Owner, Severity, Subject, Transport};

/// Storage daemons, whose TCP connections are shown unasked: whether they use RDMA is the usual question.
const STORAGE: [&str; 7] =
    ["beegfs-", "gluster", "ceph-", "ganesha.nfsd", "mmfsd", "daos_", "spdk_tgt"];
/// Those that speak only TCP, however the file system is set up.
const TCP_BY_DESIGN: [&str; 3] = ["beegfs-mgmtd", "beegfs-helperd", "glusterd"];
/// Those that listen on RDMA whenever they can.
const RDMA_IF_ABLE: [&str; 2] = ["beegfs-storage", "beegfs-meta"];
/// The kernel keeps this much of a command's name.
const COMM_LENGTH: usize = 15;

/// What was asked about. Empty, it is everything.
#[derive(Default)]
pub struct Focus {
    pub pids: Vec<u32>,
    pub comms: Vec<String>,
    /// Some devices were left out, so what is missing may be on them.
    pub some_devices: bool,
}

impl Focus {
    fn is_on_processes(&self) -> bool {
        !self.pids.is_empty() || !self.comms.is_empty()
    }

    fn names(&self, pid: u32, comm: &str) -> bool {
        self.pids.contains(&pid)
            || self
                .comms
                .iter()
                .any(|name| comm.starts_with(&name[..name.floor_char_boundary(COMM_LENGTH)]))
    }

    pub fn wants_sockets_of(&self, pid: u32, comm: &str) -> bool {
        if self.is_on_processes() {
            self.names(pid, comm)
        } else {
            STORAGE.iter().any(|name| comm.starts_with(name))
        }
    }
}

pub struct Usage {
    pub users: Vec<User>,
    pub findings: Vec<Finding>,
    /// What could not be seen, or was not found.
    pub notes: Vec<String>,
}

pub fn account(listing: &Listing, programs: &[Program], wishes: &Wishes, focus: &Focus) -> Usage {
    let sees_all = listing.is_exhaustive() && !focus.some_devices;
    let mut users = rows::connections(listing, programs);
    let mut findings: Vec<Finding> = doctor::stuck_devices(listing).collect();
    let mut notes: Vec<String> = listing
        .gaps()
        .filter(|gap| !gap.name.starts_with("device:"))
        .filter_map(|gap| gap.reason.clone())
        .collect();
    if focus.is_on_processes() {
        let is_named = |owner: &Owner| {
            owner.pid.is_some_and(|pid| focus.names(pid, owner.comm.as_deref().unwrap_or_default()))
        };
        users.retain(|user| user.subject.owner.as_ref().is_some_and(is_named));
        notes.extend(programs.is_empty().then(|| "no process has that pid or command".to_owned()));
    } else {
        rows::add_mounts(&mut users, listing, sees_all);
        findings.extend(fallbacks(listing, wishes));
    }
    if sees_all {
        findings.extend(programs.iter().filter_map(|program| tcp_only(program, &users, listing)));
    }
    let hidden = programs.iter().filter(|program| program.sockets.is_none()).count();
    notes.extend(
        (hidden > 0).then(|| {
            format!("root would add the TCP connections of {}", count_of(hidden, "process"))
        }),
    );
    users.sort_by_key(|user| {
        (
            user.subject.mounts.is_empty(),
            user.subject.owner.clone(),
            user.transport,
            !user.listening,
        )
    });
    Usage { users, findings, notes }
}

/// NFS mounts that were meant for RDMA and use TCP.
pub fn fallbacks<'a>(
    listing: &'a Listing,
    wishes: &'a Wishes,
) -> impl Iterator<Item = Finding> + 'a {
    const RDMA_PORT: u16 = 20049;
    listing.mounts.iter().filter_map(|(subject, mount)| {
        let path = subject.mounts.first().filter(|_| {
            mount.fs_type.starts_with("nfs") && mount.transport == Some(Transport::Tcp)
        })?;
        let sign = if wishes.mounts.contains(path) {
            "/etc/fstab gives it the rdma option".to_owned()
        } else {
            (subject.peer?.port == Some(RDMA_PORT))
                .then(|| format!("its port is {RDMA_PORT}, which is NFS/RDMA's"))?
        };
        let message = format!("{path} was meant for RDMA, and goes over TCP.");
        let finding = Finding::new(
            Severity::Warning,
            Hypothesis::likely(Cause::TcpFallback, &[]),
            message,
            subject.clone(),
        );
        Some(finding.citing("mount.added", format!("the mount table says proto=tcp, and {sign}")))
    })
}

/// What it means that a storage daemon has TCP sockets and nothing of RDMA.
fn tcp_only(program: &Program, users: &[User], listing: &Listing) -> Option<Finding> {
    let owner = &program.owner;
    let is_one_of = |names: &[&str]| {
        names.iter().any(|name| owner.comm.as_deref().is_some_and(|comm| comm.starts_with(name)))
    };
    let uses_rdma = users
        .iter()
        .any(|user| user.subject.pid() == owner.pid && user.transport == Some(Transport::Rdma));
    let sockets = program
        .sockets
        .as_ref()
        .filter(|sockets| !uses_rdma && !sockets.is_empty() && !listing.devices.is_empty())?;
    let subject = Subject { owner: Some(owner.clone()), ..Subject::default() };
    let finding = if is_one_of(&TCP_BY_DESIGN) {
        let message = format!(
            "{owner}, is TCP by design: it carries no file data. The other daemons' rows tell whether RDMA is in use."
        );
        Finding::new(Severity::Info, Hypothesis::confirmed(Cause::Harmless), message, subject)
    } else if is_one_of(&RDMA_IF_ABLE) {
        let message =
            format!("{owner}, offers its clients TCP only, though this host has an RDMA device.");
        let finding = Finding::new(
            Severity::Warning,
            Hypothesis::likely(Cause::TcpFallback, &[Cause::ProviderMissing]),
            message,
            subject,
        );
        finding.advising(["rdmatrace doctor", "Check connUseRDMA in its configuration, and that libbeegfs-ib is installed; then restart it."])
    } else {
        return None;
    };
    Some(finding.citing(
        "process",
        format!("it has {}, and no QP or RDMA listener", count_of(sockets.len(), "TCP socket")),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::usage::Socket;
    use crate::model::{
        CmInfo, CmState, Coverage, CoverageReport, DeviceInfo, Event, Moment, Observation, Peer,
    };

    #[test]
    fn one_daemon_of_several_is_tcp_by_design() {
        let endpoint = |text: &str| Peer::from(text.parse::<std::net::SocketAddr>().unwrap());
        let daemon = |pid, comm| {
            let socket = |peer: Option<&str>| Socket {
                local: endpoint("192.0.2.1:8003"),
                peer: peer.map(endpoint),
            };
            let sockets = vec![
                socket(None),
                socket(Some("192.0.2.2:40001")),
                socket(Some("192.0.2.2:40002")),
            ];
            Program { owner: Owner::of_process(pid, comm), sockets: Some(sockets) }
        };
        let programs = [
            daemon(1, "beegfs-mgmtd/Ma"),
            daemon(2, "beegfs-storage/"),
            daemon(3, "beegfs-meta/Mai"),
        ];
        let subject = Subject {
            owner: Some(programs[1].owner.clone()),
            ..Subject::of_device("mlx5_0", None)
        };
        let events = [
            Event::DeviceState(DeviceInfo::default()),
            Event::AgentCoverage(CoverageReport::of("nldev", Coverage::Attached, None)),
            Event::CmListed(CmInfo {
                state: CmState::LISTEN,
                local: Some(endpoint("0.0.0.0:8003")),
            }),
        ];
        let listing = events
            .map(|event| Observation { at: Moment::default(), subject: subject.clone(), event })
            .into_iter()
            .collect();

        let usage = account(&listing, &programs, &Wishes::default(), &Focus::default());
        let verdicts: Vec<_> = usage
            .findings
            .iter()
            .map(|finding| (finding.subject.pid(), finding.verdict.cause))
            .collect();
        assert_eq!(verdicts, [(Some(1), Cause::Harmless), (Some(3), Cause::TcpFallback)]);
        let storage = usage.users.iter().filter(|user| user.subject.pid() == Some(2));
        let rows: Vec<_> =
            storage.map(|user| (user.transport.unwrap(), user.listening, user.sockets)).collect();
        assert_eq!(
            rows,
            [
                (Transport::Rdma, true, None),
                (Transport::Tcp, true, None),
                (Transport::Tcp, false, Some(2))
            ]
        );

        let blind = account(
            &listing,
            &programs,
            &Wishes::default(),
            &Focus { some_devices: true, ..Focus::default() },
        );
        assert!(blind.findings.is_empty());
    }
}

//! Who really uses RDMA, and who TCP.

mod rows;

use std::net::IpAddr;

use super::Diagnosis;
use super::rules::setup::transports;
use super::wording::phrases::count_of;
pub use crate::compat::usage::*;
use crate::knowledge::daemons;
use crate::model::setup::{RdmaConfig, Setup};
use crate::model::usage::{Program, User};
use crate::model::{Finding, Listing, Subject};

/// The kernel keeps this much of a command's name.
const COMM_LENGTH: usize = 15;

/// What to show. Empty, it is everything.
#[derive(Default)]
pub struct UserFilter {
    pub pids: Vec<u32>,
    pub comms: Vec<String>,
    /// Some devices were left out, so what is missing may be on them.
    pub some_devices: bool,
}

impl UserFilter {
    fn names_processes(&self) -> bool {
        !self.pids.is_empty() || !self.comms.is_empty()
    }

    fn names(&self, pid: u32, comm: &str) -> bool {
        let starts =
            |name: &String| comm.starts_with(&name[..name.floor_char_boundary(COMM_LENGTH)]);
        self.pids.contains(&pid) || self.comms.iter().any(starts)
    }

    fn admits(&self, subject: &Subject) -> bool {
        let comm = subject.owner.as_ref().and_then(|owner| owner.comm.as_deref());
        !self.names_processes()
            || subject.pid().is_some_and(|pid| self.names(pid, comm.unwrap_or_default()))
    }

    pub fn wants_sockets_of(&self, pid: u32, comm: &str) -> bool {
        match self.names_processes() {
            true => self.names(pid, comm),
            false => daemons::expectation(comm).is_some(),
        }
    }
}

pub struct Usage {
    pub users: Vec<User>,
    pub findings: Vec<Finding>,
    /// What could not be seen, or was not found.
    pub notes: Vec<String>,
}

impl Usage {
    /// Drops the users and findings of other peers.
    pub(crate) fn keep_peers(&mut self, peers: &[IpAddr]) {
        let is_wanted = |subject: &Subject| {
            let addr = subject.addr().or(subject.peer.and_then(|peer| Some(peer.gid?.into())));
            addr.is_some_and(|addr| peers.iter().any(|it| it.to_canonical() == addr.to_canonical()))
        };
        self.users.retain(|user| is_wanted(&user.subject));
        self.findings.retain(|it| it.subject.peer.is_none() || is_wanted(&it.subject));
        self.notes
            .extend(self.users.is_empty().then(|| "no connection or mount has that peer".into()));
    }
}

pub fn account(
    listing: &Listing,
    programs: &[Program],
    config: &RdmaConfig,
    filter: &UserFilter,
) -> Usage {
    let sees_all = listing.is_exhaustive() && !filter.some_devices;
    let setup = Setup { listing: listing.clone(), wishes: config.clone(), ..Setup::default() };
    let (mut diagnosis, mut signals) = Diagnosis::of_setup(setup);
    let state = &diagnosis.state;
    signals.extend(transports::storage_qps(state));
    signals.extend(transports::mounts(state));
    signals.extend(transports::daemons(state, if sees_all { programs } else { &[] }));
    signals.retain(|signal| signal.scope.is_local_outage() || filter.admits(&signal.subject));

    let mut users = rows::connections(listing, programs);
    rows::add_controllers(&mut users, listing, sees_all);
    rows::add_mounts(&mut users, listing, sees_all);
    users.retain(|user| filter.admits(&user.subject));
    users.sort_by_key(|User { subject, transport, listening, .. }| {
        (subject.mounts.is_empty(), subject.owner.clone(), *transport, !listening)
    });

    let mut notes: Vec<String> = listing.gap_reasons().collect();
    if filter.names_processes() && programs.is_empty() {
        notes.push("no process has that pid or command".into());
    }
    if let hidden @ 1.. = programs.iter().filter(|program| program.sockets.is_none()).count() {
        notes
            .push(format!("root would add the TCP connections of {}", count_of(hidden, "process")));
    }
    Usage { users, findings: diagnosis.findings_of(signals), notes }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::usage::Socket;
    use crate::model::*;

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

        let usage = account(&listing, &programs, &RdmaConfig::default(), &UserFilter::default());
        let verdicts: Vec<_> = usage
            .findings
            .iter()
            .map(|finding| (finding.subject.pid(), finding.verdict.cause))
            .collect();
        assert_eq!(verdicts, [(Some(3), Cause::TcpFallback), (Some(1), Cause::Harmless)]);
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
            &RdmaConfig::default(),
            &UserFilter { some_devices: true, ..UserFilter::default() },
        );
        assert!(blind.findings.is_empty());
    }
}

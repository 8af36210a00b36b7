//! Services, mounts and daemons that should use RDMA and do not.

use super::{of_owner, signal};
use crate::diagnose::problem::setup::SetupProblem;
use crate::diagnose::problem::setup::TransportProblem::{self, *};
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::HostState;
use crate::knowledge::consumers::NFS;
use crate::knowledge::daemons::{self, Expectation};
use crate::knowledge::statuses;
use crate::model::usage::Program;
use crate::model::*;

fn found(subject: Subject, hypothesis: Hypothesis, problem: TransportProblem) -> Signal {
    signal(subject, hypothesis, SetupProblem::Transport(problem))
}

/// With no device at all, the finding about that covers nfsd too.
pub fn nfsd(state: &HostState) -> Vec<Signal> {
    let (setup, ports) = (&state.setup, state.nfsd_rdma_ports());
    let nfsd = || of_owner(Owner::of_module("nfsd"));
    if !state.runs_nfsd() || state.devices.is_empty() {
        return Vec::new();
    }
    if ports.is_empty() {
        let asked_in = &setup.wishes.nfsd;
        let problem = NfsdNotOnRdma(setup.nfsd_ports.clone().unwrap_or_default(), asked_in.clone());
        let signal = found(nfsd(), Hypothesis::confirmed(Cause::NoListener), problem);
        return vec![if asked_in.is_some() { signal } else { signal.warning() }];
    }
    let is_unbound = |&port: &u16| {
        let listens = |id: &CmInfo| {
            id.state == CmState::LISTEN && id.local.is_some_and(|local| local.port == Some(port))
        };
        let sees_all = setup.listing.is_exhaustive() && !setup.filtered;
        sees_all && !setup.listing.connections.iter().any(|(_, id)| listens(id))
    };
    let hypothesis = Hypothesis::likely(Cause::NoDevice, &[Cause::NoListener]);
    let unbound = ports.into_iter().filter(is_unbound);
    unbound.map(|port| found(nfsd(), hypothesis, NfsdListenerUnbound(port))).collect()
}

/// NFS mounts that were meant for RDMA and use TCP.
pub fn mounts(state: &HostState) -> Vec<Signal> {
    let on_tcp = |(path, (subject, mount)): (&String, &(Subject, MountInfo))| {
        let is_nfs = NFS.file_systems.contains(&mount.fs_type.as_str());
        let fstab_asks_for_rdma = state.setup.wishes.mounts.contains(path);
        let wants_rdma = fstab_asks_for_rdma || subject.peer.is_some_and(|it| it.port == NFS.port);
        (is_nfs && wants_rdma && mount.transport == Some(Transport::Tcp)).then(|| {
            let hypothesis = Hypothesis::likely(Cause::TcpFallback, &[]);
            let signal = found(subject.clone(), hypothesis, MountOnTcp { fstab_asks_for_rdma });
            Signal { scope: Scope::of(Cause::TcpFallback, subject), ..signal }
        })
    };
    state.mounts.iter().filter_map(on_tcp).collect()
}

/// QPs in ERR that carry a mount or a controller. A program's may only be closing.
pub fn storage_qps(state: &HostState) -> Vec<Signal> {
    let failed = state.qps.all().filter(|qp| qp.state == Some(QpState::ERR));
    let signals = failed.filter_map(|qp| {
        let mut subject = qp.subject.clone();
        state.complete(&mut subject);
        let scope = Scope::Service(subject.endpoint().filter(|&it| state.depends_on(it))?);
        let hypothesis = statuses::meaning(WcStatus::WR_FLUSH_ERR, None, None)?;
        let signal =
            subject.module().map(|_| found(subject.clone(), hypothesis, StorageQpInError))?;
        Some(Signal { scope, strength: Strength::Aftermath, ..signal })
    });
    signals.collect()
}

/// Storage daemons that have TCP sockets and nothing of RDMA.
pub fn daemons(state: &HostState, programs: &[Program]) -> Vec<Signal> {
    let on_tcp = |Program { owner, sockets }: &Program| {
        let sockets = Some(sockets.as_ref()?.len()).filter(|&count| count > 0)?;
        let mut connections = state.setup.listing.connections.iter();
        let uses_rdma = state.qps_of(owner.pid?).next().is_some()
            || connections.any(|(subject, _)| subject.pid() == owner.pid);
        let (hypothesis, problem) = match daemons::expectation(owner.comm.as_deref()?)? {
            _ if uses_rdma || state.devices.is_empty() => return None,
            Expectation::Either => return None,
            Expectation::Tcp => (Hypothesis::confirmed(Cause::Harmless), TcpByDesign(sockets)),
            Expectation::Rdma { remedy } => (
                Hypothesis::likely(Cause::TcpFallback, &[Cause::ProviderMissing]),
                DaemonOnTcp(sockets, remedy),
            ),
        };
        Some(found(of_owner(owner.clone()), hypothesis, problem))
    };
    programs.iter().filter_map(on_tcp).collect()
}

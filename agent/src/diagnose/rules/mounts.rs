//! Why a client in a post-mortem hangs, or nfsd does not serve.

use std::sync::Arc;

use super::probes::is_of_the_path;
use super::{probe_stages, services};
use crate::diagnose::problem::{MountFault, MountProblem, Problem};
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::{Client, ClientKind, Hang, Network, Server, Storage, port_of};
use crate::knowledge::{cm_events, consumers, device_events, kernel_log};
use crate::model::Cause::*;
use crate::model::*;

/// A hypothesis, how much its evidence says, and that evidence.
type Explanation = (Hypothesis, Strength, MountFault);

pub fn conclude(storage: &Storage) -> impl Iterator<Item = Signal> {
    let clients = storage.clients.iter().flat_map(client_signals);
    clients.chain(storage.server.iter().filter_map(server_signal))
}

fn shared(signal: Signal) -> Explanation {
    (signal.hypothesis, signal.strength, MountFault::Shared(signal.problem.into()))
}

fn client_signals(client: &Arc<Client>) -> Vec<Signal> {
    let Some(explanation) = explain(client) else { return Vec::new() };
    let own = client_signal(client, explanation);
    let recorded = client.recorded.as_ref().map(|Finding { verdict, .. }| {
        let Verdict { cause, confidence, .. } = *verdict;
        // The agent saw it begin, which counts for more than the snapshot and less than a probe.
        let strength = match confidence {
            Confidence::Confirmed => Strength::Error,
            Confidence::Likely => Strength::Refusal,
            Confidence::Possible => Strength::Supporting,
        };
        let hypothesis = Hypothesis { cause, confidence, alternatives: &[] };
        let signal = client_signal(client, (hypothesis, strength, MountFault::Recorded));
        Signal { scope: own.scope.clone(), evidence: verdict.evidence.clone(), ..signal }
    });
    [own].into_iter().chain(recorded).collect()
}

fn client_signal(client: &Arc<Client>, (hypothesis, strength, fault): Explanation) -> Signal {
    let (mounts, severity) = match client.hang {
        Some(_) => (client.hung_mounts.clone(), Severity::Critical),
        None => (client.subject.mounts.clone(), Severity::Error),
    };
    let mut subject = Subject { mounts, ..client.subject.clone() };
    let server = subject.peer.unwrap_or_default().host().to_string();
    let scope = local_scope(strength, &client.network, &mut subject);
    let scope = scope.unwrap_or(Scope::Named(server.into(), hypothesis.cause));
    let victims = vec![subject.clone()];
    // QP 1 only makes connections. Without its port, the stall of one that is up is not blamed on QP 1.
    if let (Some(device), Some(Hang::Unanswered | Hang::PartlyAnswered), Strength::Stall) =
        (&mut subject.device, client.hang, strength)
    {
        device.port = None;
    }
    let problem = Problem::Mount(MountProblem::Client(client.clone(), fault));
    Signal { scope, severity, victims, ..Signal::new(subject, hypothesis, strength, problem) }
}

/// The scope of a fault of this host, whose device becomes the subject's.
fn local_scope(strength: Strength, network: &Network, subject: &mut Subject) -> Option<Scope> {
    let fault = local_fault(network).filter(|fault| fault.strength == strength)?;
    subject.device = fault.subject.device;
    Some(fault.scope)
}

/// The best explanation, if the client hangs or will.
fn explain(client: &Client) -> Option<Explanation> {
    let local = local_fault(&client.network).filter(|fault| match client.hang {
        Some(hang) => hang == Hang::Disconnected || fault.cause() != ManagementQpError,
        // An idle client that is known only by its owner may not use RDMA at all.
        None => !matches!(client.kind, ClientKind::Other(_)),
    });
    let probed = probed_fault(client).filter(|_| client.hang != Some(Hang::PartlyAnswered));
    if let Some(fault) = local.or(probed) {
        return Some(shared(fault));
    }
    let live_rule = |is_alive| {
        let (hypothesis, problem) = services::explain_stall(is_alive, true);
        shared(Signal::new(client.subject.clone(), hypothesis, Strength::Stall, problem))
    };
    let probe_passed = client.probe.as_ref().is_some_and(|report| report.reached_peer());
    Some(match client.hang? {
        Hang::PartlyAnswered => live_rule(true),
        // A stalled server does not break connections, and lost packets do.
        Hang::Unanswered if probe_passed => {
            let sure =
                if client.reconnects() > 0 { Hypothesis::possible } else { Hypothesis::likely };
            let hypothesis = sure(ServerNotResponding, &[PacketLoss, MtuMismatch]);
            (hypothesis, Strength::Stall, MountFault::SmallPacketsPass)
        }
        Hang::Disconnected if probe_passed => {
            let hypothesis =
                Hypothesis::possible(PeerClosed, &[PeerRejected, PacketLoss, MtuMismatch]);
            (hypothesis, Strength::Stall, MountFault::ServerIsBack)
        }
        _ if client.network.server_ignores_arp => {
            let hypothesis = Hypothesis::likely(PeerUnreachable, &[AddrUnresolved]);
            (hypothesis, Strength::Inferred, MountFault::ServerIgnoresArp)
        }
        Hang::Unanswered => live_rule(false),
        Hang::Disconnected => logged_rejection(client).map(shared).unwrap_or_else(|| {
            (services::explain_stall(false, false).0, Strength::Stall, MountFault::ConnectionDown)
        }),
    })
}

/// The fault of this host that leaves a client or a server no port to use.
fn local_fault(network: &Network) -> Option<Signal> {
    let ports = network.ports.as_ref()?;
    let Some(port) = ports.first() else {
        let hypothesis = Hypothesis::likely(DeviceRemoved, &[NoDevice]);
        let (subject, problem) = (Subject::default(), Problem::HostHasNoDevice);
        let signal = Signal::new(subject, hypothesis, Strength::Device, problem);
        return network.is_complete.then_some(signal);
    };
    let subject = Subject { device: Some(port.device.clone()), ..Subject::default() };
    let (id, state) = (port_of(&subject)?, port.info.state?);
    let (hypothesis, problem, scope) =
        match device_events::of_port_state(state, port.info.is_ethernet()) {
            _ if !ports.iter().all(|port| port.is_broken()) => return None,
            Some(hypothesis) => (hypothesis, Problem::PortNotActive(state), Scope::Port(id)),
            None => {
                let hypothesis = Hypothesis::confirmed(ManagementQpError);
                (hypothesis, Problem::ManagementQpInError, Scope::Management(id))
            }
        };
    Some(Signal { scope, ..Signal::new(subject, hypothesis, Strength::Port, problem) })
}

/// The fault that the probe found, if it is the client's too.
pub fn probed_fault(client: &Client) -> Option<Signal> {
    probe_stages::signals(client.probe.as_ref()?).into_iter().find(|signal| {
        let cause = signal.cause();
        let is_shared = is_of_the_path(cause) || matches!(cause, NoListener | ServerNotResponding);
        is_shared && signal.severity > Severity::Warning
    })
}

/// NVMe, unlike NFS, logs why each attempt to connect failed. The last attempt counts.
fn logged_rejection(client: &Client) -> Option<Signal> {
    let lines =
        client.network.log.as_ref().filter(|_| matches!(client.kind, ClientKind::Nvme(_)))?;
    let mut attempts = lines.iter().rev().map(|(_, line)| line.to_ascii_lowercase());
    let reason = attempts.find_map(|line| kernel_log::failed_connect(&line))?.reject_reason?;
    // The target may have changed since the line was logged.
    let hypothesis = cm_events::of_reject(reason).at_most(Confidence::Likely);
    let problem = Problem::Rejected(Some(reason));
    Some(Signal::new(client.subject.clone(), hypothesis, Strength::Refusal, problem))
}

fn server_signal(server: &Arc<Server>) -> Option<Signal> {
    let (severity, (hypothesis, strength, fault)) = if !server.stuck_threads.is_empty() {
        explain_stuck_threads(server)
    } else if !server.listeners.is_empty() {
        (Severity::Critical, shared(local_fault(&server.network)?))
    } else if server.network.is_complete {
        let hypothesis = Hypothesis::confirmed(NoListener);
        (Severity::Warning, (hypothesis, Strength::Refusal, MountFault::NoListener))
    } else {
        return None;
    };
    let mut subject = server.subject.clone();
    let scope = local_scope(strength, &server.network, &mut subject)
        .unwrap_or(Scope::Host(hypothesis.cause));
    let problem = Problem::Mount(MountProblem::Server(server.clone(), fault));
    Some(Signal { scope, severity, ..Signal::new(subject, hypothesis, strength, problem) })
}

fn explain_stuck_threads(server: &Server) -> (Severity, Explanation) {
    let are_all_stuck = server.stuck_threads.len() as u64 >= server.nfsd.threads;
    let mut places = server.stuck_threads.iter().map(|thread| thread.waits_in.as_str());
    let (hypothesis, fault) = if places.all(consumers::nfsd_waits_for_a_client) {
        (Hypothesis::possible(PeerUnreachable, &[PacketLoss]), MountFault::ThreadsAwaitClients)
    } else if are_all_stuck {
        (Hypothesis::confirmed(ServerNotResponding), MountFault::ThreadsStuck)
    } else {
        (Hypothesis::possible(ServerNotResponding, &[]), MountFault::ThreadsStuck)
    };
    let severity = if are_all_stuck { Severity::Critical } else { Severity::Warning };
    (severity, (hypothesis, Strength::Stall, fault))
}

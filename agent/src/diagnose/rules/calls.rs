//! Verbs calls that the kernel refused, with the reason worked out.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv6Addr;
use std::time::Duration;

use super::{Context, routes};
use crate::diagnose::problem::{GidFamily, GidFault, Problem};
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::{HostState, QpId, qp_of};
use crate::knowledge::calls;
use crate::model::Cause::*;
use crate::model::fact::Call;
use crate::model::*;

/// Programs find out what a device can do by trying, so a refusal is a fault only if no QP follows.
const SECOND_TRY: Duration = Duration::from_secs(2);
/// NCCL asks for RTR again when the peer's address did not resolve in time, and each try takes a second.
const RETRIED_RTR: Duration = Duration::from_secs(5);
const WAITING_LIMIT: usize = 4096;
/// A refused firmware command explains a call of the same process that fails within this time.
const SAME_CALL: Duration = Duration::from_secs(1);
const COMMANDS_KEPT: usize = 64;

/// Who may yet try again.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Caller {
    Process(u32),
    Qp(QpId),
}

#[derive(Default)]
pub struct Calls {
    /// Refusals that count at that time, unless the caller succeeds first.
    waiting: BTreeMap<Caller, (Mono, Signal)>,
    /// The latest firmware commands that failed, the newest first. Alone they are no fault.
    commands: VecDeque<Entry>,
}

impl Calls {
    pub fn apply(&mut self, context: &mut Context) {
        let entry = context.entry;
        let process = Caller::Process(entry.subject.pid().unwrap_or_default());
        let qp = || qp_of(&entry.subject).map(Caller::Qp);
        match &entry.event {
            Event::FirmwareCommand(_) if entry.subject.pid().is_some() => {
                self.commands.truncate(COMMANDS_KEPT - 1);
                self.commands.push_front(entry.clone());
            }
            Event::VerbsFailure(failure) => match (failure.call, failure.errno) {
                // NCCL tests for dma-buf with a call that is meant to fail.
                (
                    VerbsCall::RegisterMemory | VerbsCall::RegisterDmabuf,
                    Errno::EBADF | Errno::EOPNOTSUPP,
                ) => {}
                (VerbsCall::RegisterDmabuf, errno) => {
                    // No memlock limit applies, and libraries go on to try another way.
                    let hypothesis = Hypothesis::possible(GpuMemoryRegistration, &[InvalidRequest]);
                    let problem =
                        Problem::NotRegistered { bytes: failure.bytes.unwrap_or(0), errno };
                    let signal = Signal::of(entry, hypothesis, Strength::Aftermath, problem);
                    context.signals.push(signal.warning())
                }
                (VerbsCall::CreateAh, errno) => {
                    context.signals.push(refused_ah(entry, errno, context.state))
                }
                (VerbsCall::RegisterMemory, _) => {
                    context.signals.extend(registration(entry, failure))
                }
                (VerbsCall::ModifyQp, errno) => {
                    let signal = unread_transition(entry, errno, context.state);
                    context.signals.push(self.with_command(signal, entry))
                }
                (VerbsCall::CreateQp, errno) => {
                    // Where the memlock limit is the reason, a hook has said so already.
                    let may_be_memlock =
                        entry.subject.pid().is_some() && !context.state.sees_pinning;
                    let call =
                        if may_be_memlock { Call::CreateQueue } else { Call::CreateKernelQueue };
                    let (_, hypothesis) = calls::meaning(call, Some(errno));
                    let signal = Signal::of(
                        entry,
                        hypothesis,
                        Strength::Aftermath,
                        Problem::QpNotCreated(errno),
                    );
                    let signal = self.with_command(signal, entry);
                    self.wait(process, SECOND_TRY, signal, context);
                }
            },
            Event::QpCreated(_) | Event::QpState(QpTransition { errno: None, .. })
                if !self.waiting.is_empty() =>
            {
                self.waiting.remove(&process);
                let is_connected = matches!(&entry.event, Event::QpState(it) if matches!(it.new_state, QpState::RTR | QpState::RTS));
                qp().filter(|_| is_connected).and_then(|qp| self.waiting.remove(&qp));
            }
            Event::QpState(transition @ QpTransition { errno: Some(errno), .. }) => {
                let signal = refused_transition(entry, transition, *errno, context.state);
                let signal = self.with_command(signal, entry);
                match qp().filter(|_| signal.cause() == AddrUnresolved) {
                    Some(qp) => self.wait(qp, RETRIED_RTR, signal, context),
                    None => context.signals.push(signal),
                }
            }
            Event::QpDestroyed if !self.waiting.is_empty() => {
                let given_up = qp().and_then(|qp| self.waiting.remove(&qp));
                context.signals.extend(given_up.map(|(_, signal)| signal));
            }
            Event::Tick => {
                let due = self.waiting.extract_if(.., |_, (when, _)| *when <= context.now);
                context.signals.extend(due.map(|(_, (_, signal))| signal));
            }
            _ => {}
        }
    }

    /// Adds the firmware's reason to the signal of a failed call.
    fn with_command(&self, signal: Signal, call: &Entry) -> Signal {
        let command = self.commands.iter().find(|it| it.subject.pid() == call.subject.pid());
        let command = command.filter(|it| call.at.mono.since(it.at.mono) <= SAME_CALL);
        command.into_iter().fold(signal, Signal::citing)
    }

    fn wait(&mut self, caller: Caller, time: Duration, signal: Signal, context: &mut Context) {
        if self.waiting.len() < WAITING_LIMIT {
            self.waiting.entry(caller).or_insert((context.now.after(time), signal));
        } else {
            context.dropped += 1;
        }
    }
}

/// The hook also knows the process's limit, which can confirm or rule out the table's answer.
fn registration(entry: &Entry, failure: &VerbsFailure) -> Option<Signal> {
    let VerbsFailure { errno, limit_bytes, locked_bytes, .. } = *failure;
    let (bytes, locked) = (failure.bytes.unwrap_or(0), locked_bytes.unwrap_or(0));
    let passed =
        limit_bytes.filter(|&limit| bytes.saturating_add(locked).saturating_add(4096) > limit);
    let (_, usual) = calls::meaning(Call::Register, Some(errno));
    let (hypothesis, problem) = match passed {
        Some(limit) if usual.cause == MemlockLimit => {
            (Hypothesis::confirmed(MemlockLimit), Problem::OverMemlock { bytes, locked, limit })
        }
        None if usual.cause == MemlockLimit && locked_bytes.is_some() => (
            Hypothesis::likely(MemoryPressure, &[ResourceLimit]),
            Problem::NotRegistered { bytes, errno },
        ),
        // A signal interrupted it, as when the program is stopped.
        _ if errno == Errno::EINTR => return None,
        _ => (usual, Problem::NotRegistered { bytes, errno }),
    };
    Some(Signal::of(entry, hypothesis, Strength::Error, problem))
}

fn refused_transition(
    entry: &Entry,
    transition: &QpTransition,
    errno: Errno,
    state: &HostState,
) -> Signal {
    let (subject, QpTransition { new_state, settings, .. }) = (&entry.subject, transition);
    // A kernel consumer's failure reaches it as a CM event, and tearing down a dead QP may fail harmlessly.
    if subject.pid().is_none() || matches!(*new_state, QpState::ERR | QpState::RESET) {
        return Signal::supporting(entry);
    }
    let port = state.port(subject);
    let sets_path = *new_state == QpState::RTR;
    // InfiniBand has no GID to get wrong.
    let is_infiniband = port.is_some_and(|port| !port.is_ethernet());
    let call = if sets_path && !(is_infiniband && errno == Errno::EINVAL) {
        Call::SetPath
    } else {
        Call::Transition
    };
    let (_, usual) = calls::meaning(call, Some(errno));
    // The kernel asked for the peer's address, so the GID was valid, even if it is hidden in another namespace.
    let may_be_the_gid = sets_path && usual.cause != AddrUnresolved;
    let bad_gid = || {
        let problem = bad_gid(
            port.filter(|_| may_be_the_gid)?,
            settings.gid_index,
            subject.peer.and_then(|it| it.gid),
        )?;
        Some((Hypothesis::confirmed(GidMismatch), problem))
    };
    let (hypothesis, problem) = routes::wrong_device(subject, settings.route_from, state)
        .or_else(bad_gid)
        .unwrap_or((usual, Problem::QpNotModified(Some(*new_state), errno)));
    // One job's mistake is one incident, however many peers it has.
    let scope = Scope::of(hypothesis.cause, &Subject { peer: None, ..subject.clone() });
    Signal { scope, ..Signal::of(entry, hypothesis, Strength::Error, problem) }
}

fn refused_ah(entry: &Entry, errno: Errno, state: &HostState) -> Signal {
    let is_infiniband = state.port(&entry.subject).is_some_and(|port| !port.is_ethernet());
    let call = match errno {
        Errno::ENOMEM => Call::Other,
        _ if is_infiniband => Call::Other,
        _ => Call::SetPath,
    };
    let (_, hypothesis) = calls::meaning(call, Some(errno));
    // One job's mistake is one incident, however many peers it has.
    let scope = Scope::of(hypothesis.cause, &Subject { peer: None, ..entry.subject.clone() });
    Signal { scope, ..Signal::of(entry, hypothesis, Strength::Error, Problem::AhNotCreated(errno)) }
}

/// A refused transition of which only the error is known.
fn unread_transition(entry: &Entry, errno: Errno, state: &HostState) -> Signal {
    // On RoCE the kernel checks the path here, and programs get little else wrong.
    let mut ports = state.devices.values().flat_map(|device| &device.ports);
    let call = if errno != Errno::EINVAL || ports.any(PortInfo::is_ethernet) {
        Call::SetPath
    } else {
        Call::Transition
    };
    let (_, hypothesis) = calls::meaning(call, Some(errno));
    Signal::of(entry, hypothesis, Strength::Error, Problem::QpNotModified(None, errno))
}

/// What is wrong with a RoCE path's source GID, and which one would do.
fn bad_gid(port: &PortInfo, index: Option<u32>, remote: Option<Ipv6Addr>) -> Option<Problem> {
    let local = index.and_then(|index| port.gids.iter().find(|entry| entry.index == index));
    let fault = match (index, local, remote) {
        _ if !port.is_ethernet() => return None,
        (None, ..) => GidFault::NoIndex,
        (Some(index), None, _) if !port.truncated => GidFault::EmptyIndex(index),
        (_, _, Some(remote)) if remote.is_unspecified() => GidFault::EmptyRemote,
        (_, Some(local), Some(remote)) if GidFamily::of(local.gid) != GidFamily::of(remote) => {
            GidFault::OtherFamily { local: local.clone(), remote }
        }
        _ => return None,
    };
    let wanted = remote.filter(|gid| !gid.is_unspecified()).map_or(GidFamily::Ipv4, GidFamily::of);
    let suitable = port.gids.iter().filter(|entry| GidFamily::of(entry.gid) == wanted);
    let best = suitable.max_by_key(|entry| entry.gid_type.as_deref() == Some("RoCE v2"));
    Some(Problem::BadGid(fault, best.cloned()))
}

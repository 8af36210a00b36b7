//! Connections that cannot be made, and listeners that cannot be set up.

use std::net::SocketAddr;
use std::time::Duration;

use foldhash::HashMap;

use super::Context;
use super::counters::rise;
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Signal, Strength};
use crate::diagnose::state::{CONNECTION_LIMIT, PortId, port_of};
use crate::knowledge::counters::CounterKind;
use crate::knowledge::{calls, cm_events};
use crate::model::Cause::*;
use crate::model::fact::Call;
use crate::model::*;

/// How long a connection request can wait after its peer has asked for more time.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(150);
/// The counters are read at least this soon after a peer has asked.
const COUNTER_DELAY: Duration = Duration::from_secs(2);

/// The latest attempt to connect with each service.
#[derive(Default)]
pub struct Connections(HashMap<SocketAddr, Attempt>);

struct Attempt {
    began: Mono,
    ended: Option<Mono>,
    port: Option<PortId>,
    /// The peer asked for this connection.
    is_inbound: bool,
    /// When the peer's connection manager last answered "wait".
    asked_for_time: Option<Mono>,
}

impl Connections {
    /// Whether the host of the service is alive, and the service slow to accept.
    pub fn is_busy(&self, service: SocketAddr, now: Mono) -> bool {
        let asked = self.0.get(&service).and_then(|attempt| attempt.asked_for_time);
        asked.is_some_and(|when| now.since(when) < LONGEST_ATTEMPT)
    }

    pub fn apply(&mut self, context: &mut Context) {
        self.follow_attempts(context);
        let entry = context.entry;
        let signal = match &entry.event {
            Event::CmEvent(notice) => {
                // Without rdma_cm's layout, only netlink says which QP and consumer a connection has.
                if notice.event == CmEvent::ESTABLISHED && entry.subject.qp.is_none() {
                    context.requests.push(Request::ListConnections);
                }
                self.event(notice, context)
            }
            Event::CmCall(CmCall { call, errno: Some(errno), local }) => {
                failed_call(*call, *errno, *local, context)
            }
            Event::NfsdListener(listener) => nfsd(listener, context),
            Event::NfsTransport(_) | Event::NfsdError(_) if entry.severity > Severity::Info => {
                Some(Signal::supporting(entry))
            }
            _ => None,
        };
        context.signals.extend(signal);
    }

    fn follow_attempts(&mut self, context: &mut Context) {
        let (entry, now) = (context.entry, context.now);
        match (&entry.event, entry.subject.endpoint()) {
            (Event::CmEvent(CmNotice { event, .. }), Some(service)) => match *event {
                CmEvent::ROUTE_RESOLVED | CmEvent::CONNECT_REQUEST
                    if self.0.len() >= CONNECTION_LIMIT =>
                {
                    context.dropped += 1
                }
                CmEvent::ROUTE_RESOLVED | CmEvent::CONNECT_REQUEST => {
                    let asked_for_time =
                        self.0.get(&service).and_then(|earlier| earlier.asked_for_time);
                    let (port, is_inbound) =
                        (port_of(&entry.subject), *event == CmEvent::CONNECT_REQUEST);
                    self.0.insert(
                        service,
                        Attempt { began: now, ended: None, port, is_inbound, asked_for_time },
                    );
                }
                CmEvent::ESTABLISHED
                | CmEvent::CONNECT_RESPONSE
                | CmEvent::REJECTED
                | CmEvent::UNREACHABLE => {
                    let Some(attempt) = self.0.get_mut(&service) else { return };
                    attempt.ended = Some(now);
                    attempt.asked_for_time.take_if(|_| *event == CmEvent::ESTABLISHED);
                }
                _ => {}
            },
            // The client may have begun to reconnect before the agent started.
            (
                Event::NfsQueue(NfsQueue { connected: Some(false), waiting: 1.., .. }),
                Some(service),
            ) => {
                let port = port_of(&entry.subject);
                let attempt = Attempt {
                    began: now,
                    ended: None,
                    port,
                    is_inbound: false,
                    asked_for_time: None,
                };
                self.0.entry(service).or_insert(attempt);
            }
            (Event::PortCounters(_), _) if rise(entry, CounterKind::PeerBusy) > 0 => {
                self.note_busy_peer(port_of(&entry.subject), now)
            }
            (Event::Tick, _) => self.0.retain(|_, attempt| match attempt.ended {
                Some(ended) if attempt.asked_for_time.is_none() => {
                    now.since(ended) <= COUNTER_DELAY
                }
                _ => now.since(attempt.began) < LONGEST_ATTEMPT,
            }),
            _ => {}
        }
    }

    /// The counter does not say who asked for more time, so it tells only while one host is being asked.
    fn note_busy_peer(&mut self, port: Option<PortId>, now: Mono) {
        let could_be = |(_, attempt): &(&SocketAddr, &mut Attempt)| {
            !attempt.is_inbound
                && (attempt.port.is_none() || attempt.port == port)
                && attempt.ended.is_none_or(|ended| now.since(ended) <= COUNTER_DELAY)
        };
        let asked: Vec<_> = self.0.iter_mut().filter(could_be).collect();
        if asked.windows(2).all(|pair| pair[0].0.ip() == pair[1].0.ip()) {
            let waiting = asked.into_iter().filter(|(_, attempt)| attempt.ended.is_none());
            waiting.for_each(|(_, attempt)| attempt.asked_for_time = Some(now));
        }
    }

    fn event(&self, notice: &CmNotice, context: &Context) -> Option<Signal> {
        let (entry, hypothesis) = (context.entry, cm_events::meaning(notice)?);
        let service = entry.subject.endpoint();
        let was_in_use = service.is_some_and(|service| context.state.depends_on(service));
        let is_inbound =
            service.and_then(|service| self.0.get(&service)).is_some_and(|it| it.is_inbound);
        let usual = Problem::NotConnected(notice.event, notice.errno);
        let (hypothesis, strength, problem) = match (notice.event, notice.errno) {
            (CmEvent::DEVICE_REMOVAL, _) => return None,
            // An unanswered disconnect request comes a minute late, when all may be well again.
            (CmEvent::DISCONNECTED, _) => return Some(Signal::supporting(entry)),
            // A client that gives up tells its server so with a reject.
            (CmEvent::REJECTED, _)
                if is_inbound && notice.reject_reason == Some(RejectReason::TIMEOUT) =>
            {
                return Some(Signal::supporting(entry));
            }
            (CmEvent::REJECTED, _) => {
                (hypothesis, Strength::Refusal, Problem::Rejected(notice.reject_reason))
            }
            (CmEvent::ADDR_ERROR, Some(Errno::ENODEV)) => return Some(no_device_for_peer(context)),
            (CmEvent::ADDR_ERROR, Some(Errno::ETIMEDOUT)) if was_in_use => (
                Hypothesis::likely(PeerUnreachable, &[]),
                Strength::Error,
                Problem::PeerNoLongerResolves,
            ),
            (CmEvent::UNREACHABLE, _)
                if service.is_some_and(|service| self.is_busy(service, context.now)) =>
            {
                let hypothesis = Hypothesis::likely(ServerNotResponding, &[PeerUnreachable]);
                (hypothesis, Strength::Stall, Problem::ServiceAcceptsNothing)
            }
            _ if hypothesis.cause == PeerUnreachable => (hypothesis, Strength::Error, usual),
            _ => (hypothesis, Strength::Refusal, usual),
        };
        Some(Signal::of(entry, hypothesis, strength, problem))
    }
}

fn no_device_for_peer(context: &Context) -> Signal {
    let host_has_none = context.state.devices.is_empty();
    let hypothesis = match host_has_none {
        true => Hypothesis::confirmed(NoDevice),
        false => calls::meaning(Call::ResolveAddr, Some(Errno::ENODEV)).1,
    };
    Signal::of(
        context.entry,
        hypothesis,
        Strength::Refusal,
        Problem::NoDeviceForPeer { host_has_none },
    )
}

fn failed_call(
    function: CmFunction,
    errno: Errno,
    local: Option<Peer>,
    context: &Context,
) -> Option<Signal> {
    let (entry, usual) = (context.entry, Problem::CallFailed(function, errno));
    let is_kernel = entry.subject.module().is_some();
    let (call, problem) = match (function, errno) {
        (CmFunction::Bind, Errno::ENODEV) if is_kernel => {
            (Call::Bind, Problem::CannotListen(local.unwrap_or_default()))
        }
        // Programs bind to each address in turn to learn which have a device.
        (CmFunction::Bind | CmFunction::Listen, _) => return None,
        (CmFunction::ResolveAddr, Errno::ENODEV) => return Some(no_device_for_peer(context)),
        (CmFunction::ResolveAddr, _) => (Call::ResolveAddr, usual),
        (CmFunction::CreateQp, _) => (Call::CreateKernelQueue, usual),
        (CmFunction::Connect, Errno::ECONNREFUSED | Errno::ETIMEDOUT | Errno::EHOSTUNREACH)
        | (_, Errno::ENOMEM) => (Call::Connect, usual),
        _ => return Some(Signal::supporting(entry)),
    };
    // An interface that goes down loses its routes before its port's event comes.
    let limit =
        if errno == Errno::ENETUNREACH { Confidence::Possible } else { Confidence::Confirmed };
    let (_, hypothesis) = calls::meaning(call, Some(errno));
    Some(Signal::of(entry, hypothesis.at_most(limit), Strength::Refusal, problem))
}

fn nfsd(listener: &Listener, context: &Context) -> Option<Signal> {
    let port = listener.local.port.unwrap_or_default();
    let signal =
        |hypothesis, problem| Signal::of(context.entry, hypothesis, Strength::Error, problem);
    match listener.errno {
        _ if listener.protocol != "rdma" => None,
        errno @ Some(Errno::EPROTONOSUPPORT) => {
            Some(signal(calls::meaning(Call::StartNfs, errno).1, Problem::NfsdLacksModule { port }))
        }
        None if context.state.devices.is_empty() => Some(
            signal(Hypothesis::confirmed(NoDevice), Problem::NfsdLacksDevice { port }).warning(),
        ),
        _ => None,
    }
}

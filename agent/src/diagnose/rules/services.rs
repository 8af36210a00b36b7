//! The services that mounts and NVMe controllers depend on: whether they answer, and stalls with no error.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::Context;
use super::connections::Connections;
use crate::diagnose::incidents::Impact;
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::CONNECTION_LIMIT;
use crate::knowledge::consumers::{self, NFS};
use crate::knowledge::device_events;
use crate::model::Cause::*;
use crate::model::*;

/// A stall is critical after this many times `--stall-after`: a minute by default.
const CRITICAL_FACTOR: u32 = 12;
/// A controller that is reset on purpose is live again within this time.
const RESET: Duration = Duration::from_secs(2);
/// A mount appears this soon after the connection that was made for it.
const MOUNTING: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Services {
    services: HashMap<SocketAddr, Service>,
    hosts: HashMap<IpAddr, Host>,
    /// Controllers that are not live: since when, and the entry that says so until it is reported.
    lost: BTreeMap<String, (Mono, Option<Entry>)>,
}

#[derive(Default)]
struct Service {
    impact: Impact,
    worked: Option<Mono>,
    /// The stall began on a connection that was up.
    stalled_while_connected: bool,
    /// Its host's connection manager has answered since the stall began.
    is_alive: bool,
    /// It closed the connection, rather than we.
    closed_by_peer: bool,
    neighbour_silent: bool,
    /// How often its transport has connected, and when that last changed.
    connects: Option<u64>,
    reconnected: Option<Mono>,
}

#[derive(Default)]
struct Host {
    worked: Mono,
    /// A connection was made that no RDMA mount has claimed.
    unclaimed: bool,
}

impl Services {
    pub fn is_hung(&self, service: SocketAddr) -> bool {
        self.services.get(&service).is_some_and(|service| service.impact.is_hung)
    }

    /// That of the first of `services` that hangs.
    pub fn impact_on(&self, services: &BTreeSet<SocketAddr>) -> Impact {
        let mut impacts =
            services.iter().filter_map(|service| Some(&self.services.get(service)?.impact));
        impacts.find(|impact| impact.is_hung).cloned().unwrap_or_default()
    }

    /// When it last accepted a connection, or went back to answering.
    pub fn worked(&self, service: SocketAddr) -> Option<Mono> {
        self.services.get(&service)?.worked
    }

    pub fn host_worked(&self, addr: IpAddr) -> Option<Mono> {
        self.hosts.get(&addr).map(|host| host.worked)
    }

    pub fn apply(&mut self, context: &mut Context, connections: &Connections) {
        let entry = context.entry;
        if entry.event == Event::Tick {
            return self.tick(context);
        }
        if let Event::NfsdThreads(threads) = &entry.event {
            // Then the fault is the client's or the path's, and the connection's own errors name it.
            if threads.waits_in.as_deref().is_some_and(consumers::nfsd_waits_for_a_client) {
                return;
            }
            let (hypothesis, time) = (
                Hypothesis::confirmed(ServerNotResponding),
                Duration::from_millis(threads.blocked_ms),
            );
            return context.signals.extend(stall(time, hypothesis, Problem::NfsdBlocked, context));
        }
        let Some(endpoint) = entry.subject.endpoint() else { return };
        match &entry.event {
            Event::NfsQueue(queue) => self.queue(endpoint, queue, context, connections),
            Event::NvmeController(controller) => self.controller(endpoint, controller, context),
            Event::MountAdded(mount) => self.mounted(endpoint, mount, context),
            Event::CmEvent(CmNotice {
                event: CmEvent::ESTABLISHED | CmEvent::CONNECT_RESPONSE,
                ..
            }) => {
                if self.services.len() >= CONNECTION_LIMIT && !context.state.depends_on(endpoint) {
                    context.dropped += 1;
                    return;
                }
                let service = self.services.entry(endpoint).or_default();
                (service.worked, service.closed_by_peer) = (Some(context.now), false);
                let unclaimed =
                    entry.subject.pid().is_none() && !context.state.depends_on(endpoint);
                self.hosts.insert(endpoint.ip(), Host { worked: context.now, unclaimed });
            }
            Event::CmEvent(CmNotice { event: CmEvent::DISCONNECTED, errno: None, .. }) => {
                if let Some(service) = self.services.get_mut(&endpoint) {
                    // A peer that closes it unasked may have lost packets; one that confirms is only slow.
                    let qp = context.state.qp(&entry.subject);
                    let is_unasked = qp.is_some_and(|qp| qp.drained.is_none());
                    service.is_alive = service.impact.is_hung && !is_unasked;
                    service.closed_by_peer |= is_unasked;
                }
            }
            _ => {}
        }
    }

    fn queue(
        &mut self,
        endpoint: SocketAddr,
        queue: &NfsQueue,
        context: &mut Context,
        connections: &Connections,
    ) {
        let (oldest, limit) = (Duration::from_millis(queue.oldest_ms), context.state.stall_after());
        let is_connected = queue.connected != Some(false);
        let is_hung = !oldest.is_zero() && (oldest >= limit || !is_connected || !queue.answering);
        let service = self.services.entry(endpoint).or_default();
        if is_hung && !service.impact.is_hung {
            (service.stalled_while_connected, service.is_alive) = (is_connected, false);
        } else if !is_hung && is_connected && (service.impact.is_hung || queue.answering) {
            service.worked = Some(context.now);
        }
        service.impact = Impact {
            is_hung,
            blocked_tasks: queue.blocked_tasks,
            blocked: queue.blocked.clone(),
            io_fails_at: None,
        };
        let was_silent = std::mem::replace(&mut service.neighbour_silent, queue.neighbour_silent);
        if service.connects.replace(queue.connects).is_some_and(|it| it != queue.connects) {
            service.reconnected = Some(context.now);
        }
        // A request keeps its age when it is sent again, but the server has had it only since then.
        let with_server =
            service.reconnected.map_or(oldest, |at| oldest.min(context.now.since(at)));
        service.is_alive |= queue.answering && with_server >= limit;
        if oldest.is_zero() || oldest < limit {
            return;
        }
        let subject = &context.entry.subject;
        let port_fault = context
            .state
            .port(subject)
            .and_then(|port| device_events::of_port_state(port.state?, port.is_ethernet()));
        let is_alive =
            service.is_alive || (!is_connected && connections.is_busy(endpoint, context.now));
        let (hypothesis, problem) = match port_fault {
            Some(fault) => (fault, Problem::OwnPortIsDown),
            None if context.state.devices.is_empty() && !is_connected => {
                (Hypothesis::likely(NoDevice, &[DeviceRemoved]), Problem::HostHasNoDevice)
            }
            // A live neighbour is unresolved too, for a moment.
            None if was_silent && queue.neighbour_silent => {
                let hypothesis = Hypothesis::likely(PeerUnreachable, &[AddrUnresolved]);
                let signal = Signal::of(
                    context.entry,
                    hypothesis,
                    Strength::Inferred,
                    Problem::PeerNoLongerResolves,
                );
                return context.signals.push(Signal { repeats: true, ..signal });
            }
            None => explain_stall(is_alive, is_connected || service.stalled_while_connected),
        };
        let signal = stall(oldest, hypothesis, problem, context);
        context.signals.extend(signal.map(|it| Signal { scope: Scope::Service(endpoint), ..it }));
    }

    fn controller(&mut self, endpoint: SocketAddr, controller: &Controller, context: &mut Context) {
        let name = context.entry.subject.controller().unwrap_or_default().to_owned();
        let service = self.services.entry(endpoint).or_default();
        service.impact.is_hung = controller.is_lost();
        if service.impact.is_hung {
            self.lost.entry(name).or_insert_with(|| {
                let later = |wait: u32| context.entry.at.time.plus_seconds(wait.into());
                service.impact.io_fails_at = controller.fails_after_s.map(later);
                (context.now, Some(context.entry.clone()))
            });
        } else if self.lost.remove(&name).is_some() && controller.controller_state == "live" {
            service.worked = Some(context.now);
        }
    }

    fn mounted(&mut self, endpoint: SocketAddr, mount: &MountInfo, context: &mut Context) {
        let host = self.hosts.get_mut(&endpoint.ip());
        let tried_rdma = host.is_some_and(|host| {
            std::mem::take(&mut host.unclaimed) && context.now.since(host.worked) < MOUNTING
        });
        let is_tcp =
            |mount: &MountInfo| mount.fs_type == "nfs4" && mount.transport == Some(Transport::Tcp);
        let shares = context
            .state
            .mounts
            .values()
            .find(|(other, info)| other.addr() == Some(endpoint.ip()) && is_tcp(info));
        if let (Some((other, _)), true) =
            (shares, is_tcp(mount) && (tried_rdma || Some(endpoint.port()) == NFS.port))
        {
            let problem = Problem::SharesTcp(other.mounts.clone());
            let signal = Signal::of(
                context.entry,
                Hypothesis::likely(TcpFallback, &[]),
                Strength::Error,
                problem,
            );
            context.signals.push(signal);
        }
    }

    fn tick(&mut self, context: &mut Context) {
        let now = context.now;
        for (_, unreported) in
            self.lost.values_mut().filter(|(since, _)| now.since(*since) >= RESET)
        {
            let Some(entry) = unreported.take() else { continue };
            let service =
                entry.subject.endpoint().and_then(|endpoint| self.services.get(&endpoint));
            let (hypothesis, strength, problem) = match service.is_some_and(|it| it.closed_by_peer)
            {
                // Only the attempt to reconnect, 10 s later by default, shows whether the target still serves.
                true => {
                    let hypothesis = Hypothesis::possible(PeerClosed, &[NoListener, PeerRejected]);
                    (hypothesis, Strength::Stall, Problem::TargetClosed)
                }
                false => {
                    let hypothesis =
                        Hypothesis::possible(PeerUnreachable, &[ServerNotResponding, PathBlocked]);
                    (hypothesis, Strength::Inferred, Problem::TargetSilent)
                }
            };
            // Its disks hang, whatever the reason.
            let signal = Signal::of(&entry, hypothesis, strength, problem);
            context.signals.push(Signal { severity: Severity::Critical, ..signal });
        }
        let is_recent = |when: Mono| now.since(when) < Duration::from_secs(70);
        self.hosts.retain(|_, host| is_recent(host.worked));
        self.services.retain(|&endpoint, service| {
            service.worked.is_some_and(is_recent) || context.state.depends_on(endpoint)
        });
    }
}

/// The signal of requests that have waited so long, if that is long enough.
fn stall(
    time: Duration,
    hypothesis: Hypothesis,
    problem: Problem,
    context: &Context,
) -> Option<Signal> {
    let limit = context.state.stall_after();
    let is_critical = time >= limit.saturating_mul(CRITICAL_FACTOR);
    let severity = if is_critical { Severity::Critical } else { Severity::Warning };
    let signal = Signal::of(context.entry, hypothesis, Strength::Stall, problem);
    (time >= limit).then_some(Signal { severity, repeats: true, ..signal })
}

/// Why requests wait when this host's port works. `is_alive` says that the server answers something else.
pub fn explain_stall(is_alive: bool, is_connected: bool) -> (Hypothesis, Problem) {
    if is_alive {
        (Hypothesis::likely(ServerNotResponding, &[]), Problem::ServerAliveAndSilent)
    } else if is_connected {
        (Hypothesis::possible(ServerNotResponding, &[PeerUnreachable]), Problem::ServerSilent)
    } else {
        let alternatives = &[ServerNotResponding, PathBlocked, NoListener];
        (Hypothesis::possible(PeerUnreachable, alternatives), Problem::CannotReconnect)
    }
}

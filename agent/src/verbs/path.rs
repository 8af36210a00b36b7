//! The path to a peer that has nothing installed: its kernel rejects a connection to an unused port.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdmatrace::model::probe::{
    Depth, Failure, GID_V2, Latency, Plan, ProbeOptions, Progress, Step, UNUSED_PORT,
};
use rdmatrace::model::{CmEvent, Errno, PortState};
use rdmatrace::source::probe::route_source;

use crate::checklist::{Checklist, LOCAL, send_progress};
use crate::port::{self, LocalPort, PortChoice};
use crate::sys::{Context, Cq, Id, Pd, Qp, failed};
use crate::{data, service};

/// The kernel's own limit for resolving; ours is a little longer, so that its reason is reported.
const RESOLVE: Duration = Duration::from_secs(2);
const RESOLVED: Duration = Duration::from_millis(2500);
/// The connection manager repeats a request only after 4 s or more, so a second one is made sooner.
const FIRST_REQUEST: Duration = Duration::from_secs(1);
const REQUESTS: Duration = Duration::from_secs(4);
const TIMED_REQUESTS: usize = 3;
const CONTROL: Duration = Duration::from_secs(2);

pub fn run(plan: &Plan, options: ProbeOptions, devices: &[String]) {
    let mut list = Checklist::new(Some(plan.peer.ip().into()), plan.device.clone());
    list.plan(&[Step::Device, Step::Open, Step::Port, Step::Gid]);
    list.plan(&[Step::Address, Step::Route, Step::Reject]);
    let Ok((choice, routed)) = choose(&mut list, plan, devices) else { return };
    let Ok(context) = choice.open_stage(&mut list) else { return };
    if let Some(port) = choice.device.port.filter(|&port| port > u32::from(context.ports)) {
        return send_progress(&Progress::GaveUp(format!("{} has no port {port}", context.name)));
    }
    let mut local = choice.port_stages(&mut list, &context);
    local.iter_mut().for_each(|local| local.class = options.class);
    let path =
        local.as_ref().map_err(Failure::clone).and_then(|it| path_stages(&mut list, plan, it));
    let other = routed.filter(|routed| path.is_err() && routed.device != choice.device);
    let other_works = other.is_some_and(|other| request_by_route(&mut list, plan, &other).is_ok());
    let Ok(local) = local else { return };
    if path == Err(Failure::Silence) && !other_works {
        let _ =
            list.check(Step::OwnReject, CONTROL, |deadline| request_from_self(&local, deadline));
    }
    let is_off_route = matches!(path, Err(Failure::OffRoute { .. }));
    let _ = match plan.depth {
        Depth::Service { port, nfs } => {
            service::run(&mut list, &local, plan.peer_at(port), nfs, path)
        }
        Depth::Data { port } if !other_works || is_off_route => {
            data::run(&mut list, &local, plan.peer_at(port), path.is_ok(), options.bandwidth)
        }
        _ => Ok(()),
    };
}

/// The device to use, and the one that the route leaves by.
fn choose(
    list: &mut Checklist,
    plan: &Plan,
    devices: &[String],
) -> Result<(PortChoice, Option<PortChoice>), Failure> {
    let named = plan.device.as_ref();
    list.check(Step::Provider, LOCAL, |_| {
        let any = devices.iter().any(|name| named.is_none_or(|device| device.name == *name));
        any.then(|| format!("libibverbs lists {}", devices.join(", "))).ok_or(Failure::NoDevice)
    })?;
    // A port that is down takes its routes with it, and is the better reason.
    let or_down = |list: &mut Checklist, failure| {
        let ports = Vec::from_iter(port::ports(named));
        let none_works = ports.iter().all(|(_, port)| port.state != PortState::ACTIVE);
        let Some((context, down)) = ports.first().filter(|_| none_works) else { return failure };
        list.transport = Some(port::transport(context, *down));
        Failure::Port { state: down.state }
    };
    list.stage(Step::Device, LOCAL, |list, _| {
        let source = route_source(plan)
            .map_err(|error| or_down(list, failed("the route look-up", error)))?;
        let routed = PortChoice::holding(source, plan.peer);
        let from = source.ip();
        let off_route = || Failure::OffRoute {
            text: format!("the route to the peer starts at {from}, which is on no RDMA device"),
        };
        let (choice, why) = match (named, &routed) {
            (Some(device), _) => {
                (PortChoice::named(device, routed.as_ref(), plan.peer), "was named".into())
            }
            (None, Some(routed)) => (routed.clone(), format!("is on the route, from {from}")),
            (None, None) => {
                let choice =
                    matches!(plan.depth, Depth::Data { .. }).then(PortChoice::by_lid).flatten();
                let choice = choice.ok_or_else(|| {
                    unopened(devices).unwrap_or_else(|| or_down(list, off_route()))
                })?;
                (choice, "is the first active InfiniBand port, and none is on the route".into())
            }
        };
        list.device = Some(choice.device.clone());
        let words = format!("{} {why}", choice.device);
        Ok(((choice, routed), words))
    })
}

/// A device that cannot be opened may well be the one on the route.
fn unopened(devices: &[String]) -> Option<Failure> {
    devices.iter().find_map(|name| Context::open(name).err())
}

fn path_stages(list: &mut Checklist, plan: &Plan, local: &LocalPort) -> Result<(), Failure> {
    let to = plan.peer_at(UNUSED_PORT);
    let id = list.stage(Step::Address, RESOLVED, |_, deadline| {
        Ok((resolve_address(local, to, deadline)?, "resolved".into()))
    })?;
    list.check(Step::Route, RESOLVED, |deadline| {
        resolve_route(&id, deadline).map(|()| "resolved".into())
    })?;
    list.stage(Step::Reject, REQUESTS, |list, deadline| {
        let again = || request_unused_port(resolve(local, to, deadline)?, deadline);
        let (words, trip) = match request_unused_port(id, Instant::now() + FIRST_REQUEST) {
            Err(Failure::Silence) => {
                again().map(|(words, trip)| (words + ", at the second try", trip))
            }
            answered => answered,
        }?;
        // With no later stage to time, this one is. The first request also warms the caches.
        if plan.depth == Depth::Path {
            let more = (1..TIMED_REQUESTS).map_while(|_| again().ok()).map(|(_, trip)| trip);
            list.latency = Latency::of(more.chain([trip]).collect());
        }
        Ok(((), words))
    })
}

fn request_by_route(list: &mut Checklist, plan: &Plan, routed: &PortChoice) -> Result<(), Failure> {
    let named = list.device.clone();
    let result = list.stage(Step::RoutedReject, CONTROL, |list, deadline| {
        list.device = Some(routed.device.clone());
        let id = resolve(&routed.open(GID_V2)?, plan.peer_at(UNUSED_PORT), deadline)?;
        Ok(((), format!("through {}, {}", routed.device, request_unused_port(id, deadline)?.0)))
    });
    list.device = named;
    result
}

/// A port whose QP 1 is in error gets no answer from anyone, not even from itself.
fn request_from_self(local: &LocalPort, deadline: Instant) -> Result<String, Failure> {
    let mut own = local.source.ok_or(Failure::NoGid)?;
    own.set_port(UNUSED_PORT);
    let id = resolve(local, own, deadline);
    let id = id.map_err(|failure| Failure::untested(format!("no loopback route: {failure}")))?;
    request_unused_port(id, deadline)
        .map(|_| "this host's connection manager answers itself".into())
}

/// An id that is ready to connect to `to`.
pub fn resolve(local: &LocalPort, to: SocketAddr, deadline: Instant) -> Result<Arc<Id>, Failure> {
    let id = resolve_address(local, to, deadline)?;
    resolve_route(&id, deadline).map(|()| id)
}

fn resolve_address(
    local: &LocalPort,
    to: SocketAddr,
    deadline: Instant,
) -> Result<Arc<Id>, Failure> {
    let id = Id::new()?;
    local.class.tos.map_or(Ok(()), |tos| id.set_tos(tos))?;
    let own = &local.end.device;
    let off_route =
        || Failure::OffRoute { text: format!("rdma_cm has no route to the peer through {own}") };
    id.resolve_address(local.source.ok_or_else(off_route)?, to, RESOLVE)?;
    id.next_event(deadline)?.expect(CmEvent::ADDR_RESOLVED)?;
    let is_ours = id.device().is_some_and(|it| it.name == own.name && it.port == own.port);
    is_ours.then_some(id).ok_or_else(off_route)
}

fn resolve_route(id: &Id, deadline: Instant) -> Result<(), Failure> {
    id.resolve_route(RESOLVE)?;
    id.next_event(deadline)?.expect(CmEvent::ROUTE_RESOLVED).map(drop)
}

/// Any answer will do: only the peer's RDMA stack can give one, except on iWARP. It comes with its time.
fn request_unused_port(id: Arc<Id>, deadline: Instant) -> Result<(String, Duration), Failure> {
    let context = Context::of(&id)?;
    let _qp = Qp::through(&id, &Pd::new(&context)?, &Cq::new(&context, 1)?)?;
    let sent = Instant::now();
    match id.connect(&[]).and_then(|()| id.next_event(deadline)?.expect(CmEvent::REJECTED)) {
        Ok(_) => {}
        // A software iWARP device makes its TCP connection within the call.
        Err(failure) if failure.errno() == Some(Errno::ECONNREFUSED) => {}
        Err(Failure::Cm(notice)) if notice.event == CmEvent::ESTABLISHED => {
            return Ok((
                format!("something listens on port {UNUSED_PORT}, and accepted"),
                sent.elapsed(),
            ));
        }
        Err(failure) => return Err(failure),
    }
    let layer = if context.is_iwarp { "TCP" } else { "RDMA" };
    let words = format!(
        "the peer answered over {layer} (as expected, it refused unused port {UNUSED_PORT})"
    );
    Ok((words, sent.elapsed()))
}

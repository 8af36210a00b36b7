//! Turns the kernel programs' records into observations.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rdmatrace_records::{self as raw, Head, Kind, cm_call, qp_mask};

use super::adapter;
use super::bytes::{cast, text};
use super::format::Format;
use super::route::{self, Route};
use crate::knowledge::consumers;
use crate::model::*;
use crate::source::{clock, process};

/// A `sockaddr_in` or `sockaddr_in6`.
fn endpoint(bytes: &[u8]) -> Option<SocketAddr> {
    let [family_low, family_high, port_high, port_low] = *bytes.first_chunk()?;
    let addr: IpAddr = match u16::from_le_bytes([family_low, family_high]).into() {
        libc::AF_INET => Ipv4Addr::from(*bytes.get(4..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*bytes.get(8..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(SocketAddr::new(addr, u16::from_be_bytes([port_high, port_low])))
}

fn remote(bytes: &[u8]) -> Option<Peer> {
    endpoint(bytes).filter(|endpoint| !endpoint.ip().is_unspecified()).map(Peer::from)
}

fn only_port(port: u16) -> Peer {
    Peer { port: Some(port), ..Peer::default() }
}

fn has_gid(path: &raw::Path) -> bool {
    const HAS_GRH: u8 = 1;
    path.flags & HAS_GRH != 0
}

type Decoded = Option<(Subject, Event)>;

/// Caches its look-ups for a second, since one program may make a thousand QPs at once.
#[derive(Default)]
pub struct Decoder {
    processes: HashMap<raw::Who, Owner>,
    routes: HashMap<Ipv6Addr, Route>,
}

impl Decoder {
    /// Call it once a second.
    pub fn clear_cache(&mut self) {
        *self = Self::default();
    }

    /// `None` for a record that is damaged or of no interest.
    pub fn decode(
        &mut self,
        bytes: &[u8],
        formats: &[(&'static str, Format)],
    ) -> Option<Observation> {
        let head: Head = cast(bytes)?;
        let (subject, event) = match head.kind {
            Kind::QP_CREATED | Kind::QP_DESTROYED | Kind::ASYNC | Kind::DEVICE_LEAVING => {
                self.about_qp(cast(bytes)?)
            }
            Kind::MODIFY => self.modify(cast(bytes)?),
            Kind::COMPLETION | Kind::STATUS_NAMED => self.completion(cast(bytes)?),
            Kind::CM_EVENT | Kind::CM_CALL | Kind::CM_REJECT => self.cm(cast(bytes)?),
            Kind::REFUSAL => refusal(cast(bytes)?),
            Kind::CREATE_FAILED => self.failure(VerbsCall::CreateQp, cast(bytes)?),
            Kind::MODIFY_FAILED => self.failure(VerbsCall::ModifyQp, cast(bytes)?),
            Kind::PIN_FAILED => self.failure(VerbsCall::RegisterMemory, cast(bytes)?),
            Kind::DMABUF_FAILED => self.failure(VerbsCall::RegisterDmabuf, cast(bytes)?),
            Kind::AH_FAILED => self.failure(VerbsCall::CreateAh, cast(bytes)?),
            Kind::FIRMWARE_COMMAND => self.firmware_command(cast(bytes)?),
            Kind::LISTENER => self.listener(cast(bytes)?),
            Kind::TRACED => {
                let (name, format) = formats.get(usize::try_from(head.value).ok()?)?;
                traced(name, format, &cast::<raw::Traced>(bytes)?.bytes)
            }
            _ => None,
        }?;
        Some(Observation { at: clock::at(Mono(head.mono_ns / 1000)), subject, event })
    }

    /// What to say of `count` records that were over their rate limit.
    pub fn over_limit(&mut self, source: &raw::Source, count: u64) -> Decoded {
        let event = match Errno::of_result(source.value) {
            Some(errno) => Event::CallRepeated(Repeats { errno, count }),
            // How often these come means nothing.
            None if [Kind::STATUS_NAMED, Kind::SAMPLE, Kind::LEARNABLE].contains(&source.kind) => {
                return None;
            }
            None => Event::AgentLoss(Loss { source: "rate limit".to_owned(), lost: count }),
        };
        Some((Subject { owner: self.owner(&source.owner), ..Subject::default() }, event))
    }

    fn owner(&mut self, who: &raw::Who) -> Option<Owner> {
        let name = text(&who.name);
        match who.pid {
            0 => (!name.is_empty()).then(|| Owner::of_module(&name)),
            pid => Some(
                self.processes
                    .entry(*who)
                    .or_insert_with(|| process::with_cgroup(Owner::of_process(pid, &name)))
                    .clone(),
            ),
        }
    }

    fn subject(&mut self, qp: &raw::Qp) -> Subject {
        let device = text(&qp.device);
        Subject {
            device: (!device.is_empty())
                .then(|| Device::new(&device, Some(qp.port.into()).filter(|&port| port != 0))),
            qp: (qp.num != 0).then(|| Qp::new(qp.num)),
            owner: self.owner(&qp.owner),
            ..Subject::default()
        }
    }

    fn about_qp(&mut self, record: raw::AboutQp) -> Decoded {
        let mut subject = self.subject(&record.qp);
        let event = match record.head.kind {
            Kind::QP_CREATED => {
                Event::QpCreated(QpCreated { qp_type: QpType(record.qp.kind.into()) })
            }
            Kind::QP_DESTROYED => Event::QpDestroyed,
            Kind::DEVICE_LEAVING => Event::DeviceLeaving,
            _ => Event::Async(Async { event: AsyncEvent(record.head.value.cast_unsigned()) }),
        };
        // Drivers leave the port of this one unset.
        if let (Event::Async(Async { event: AsyncEvent::DEVICE_FATAL }), Some(device)) =
            (&event, &mut subject.device)
        {
            device.port = None;
        }
        Some((subject, event))
    }

    /// The peer at the end of a path, and on RoCE the IP route to it.
    fn path(&mut self, path: &raw::Path) -> (Option<Peer>, Route) {
        const UNDEFINED: u32 = 0;
        const ROCE: u32 = 2;
        match (path.kind, has_gid(path).then_some(Ipv6Addr::from(path.remote_gid))) {
            (ROCE, Some(gid)) => {
                let route = *self.routes.entry(gid).or_insert_with(|| route::to(gid));
                (Some(Peer { addr: route.peer, gid: Some(gid), ..Peer::default() }), route)
            }
            (ROCE | UNDEFINED, None) => (None, Route::default()),
            (_, gid) => {
                let peer = Peer { gid, lid: Some(path.remote_lid.into()), ..Peer::default() };
                (Some(peer), Route::default())
            }
        }
    }

    fn modify(&mut self, record: raw::Modify) -> Decoded {
        let sets = |bit: u32| record.mask & bit != 0;
        let mut subject = self.subject(&record.qp);
        let mut settings = QpSettings {
            mtu: (sets(qp_mask::PATH_MTU) && (1..=5).contains(&record.mtu))
                .then(|| 128 << record.mtu),
            timeout: sets(qp_mask::TIMEOUT).then_some(record.timeout),
            retry_count: sets(qp_mask::RETRY_COUNT).then_some(record.retry_count),
            rnr_retry: sets(qp_mask::RNR_RETRY).then_some(record.rnr_retry),
            ..QpSettings::default()
        };
        if let Some(qp) = &mut subject.qp {
            qp.remote_num = sets(qp_mask::REMOTE_NUM).then_some(record.remote_num);
        }
        if sets(qp_mask::PATH) {
            let (peer, route) = self.path(&record.path);
            subject.peer = peer;
            settings.gid_index = has_gid(&record.path).then_some(record.path.gid_index.into());
            settings.route_from = route.from;
        }
        let caller = Owner::of_process(record.caller.pid, &text(&record.caller.name));
        let asked_by = match record.from_user {
            0 => Owner { comm: caller.comm, ..Owner::of_module("kernel") },
            _ => caller,
        };
        let (new_state, errno) = (QpState(record.state), Errno::of_result(record.head.value));
        Some((
            subject,
            Event::QpState(QpTransition { old_state: None, new_state, asked_by, errno, settings }),
        ))
    }

    fn completion(&mut self, record: raw::Completion) -> Decoded {
        let completion = Completion {
            status: WcStatus(record.head.value.cast_unsigned()),
            vendor_err: (record.has_vendor_err != 0).then_some(record.vendor_err),
            count: (record.tally.status != 0).then_some(1),
            draining: false,
        };
        Some((self.subject(&record.qp), Event::CompletionError(completion)))
    }

    fn cm(&mut self, record: raw::Cm) -> Decoded {
        let subject = Subject { peer: remote(&record.remote), ..self.subject(&record.qp) };
        let (value, local) = (record.head.value, endpoint(&record.local).map(Peer::from));
        let event = match record.head.kind {
            Kind::CM_EVENT => return cm_event(subject, value, record.detail, local),
            Kind::CM_REJECT => Event::CmRefused(Refusal {
                reject_reason: RejectReason(value.cast_unsigned()),
                local,
            }),
            _ => {
                let call = match record.detail {
                    cm_call::BIND => CmFunction::Bind,
                    cm_call::LISTEN => CmFunction::Listen,
                    cm_call::RESOLVE_ADDR => CmFunction::ResolveAddr,
                    cm_call::CREATE_QP => CmFunction::CreateQp,
                    cm_call::CONNECT => CmFunction::Connect,
                    _ => CmFunction::Accept,
                };
                Event::CmCall(CmCall { call, errno: Errno::of_result(value), local })
            }
        };
        Some((subject, event))
    }

    fn failure(&mut self, call: VerbsCall, record: raw::Failure) -> Decoded {
        // The record of an address handle has a path, and no memory limits.
        let knows_task = record.qp.owner.pid != 0 && call != VerbsCall::CreateAh;
        let failure = VerbsFailure {
            call,
            errno: Errno::of_result(record.head.value)?,
            bytes: matches!(call, VerbsCall::RegisterMemory | VerbsCall::RegisterDmabuf)
                .then_some(record.bytes),
            locked_bytes: knows_task
                .then(|| record.pinned_pages.saturating_mul(rustix::param::page_size() as u64)),
            limit_bytes: Some(record.limit_bytes)
                .filter(|&limit| knows_task && limit != libc::RLIM64_INFINITY),
        };
        let subject = Subject { peer: self.path(&record.path).0, ..self.subject(&record.qp) };
        Some((subject, Event::VerbsFailure(failure)))
    }

    fn firmware_command(&mut self, record: raw::FirmwareCommand) -> Decoded {
        let event = adapter::firmware_command(&record)?;
        let device = adapter::rdma_device(&text(&record.bus_device));
        Some((Subject { device, owner: self.owner(&record.caller), ..Subject::default() }, event))
    }

    fn listener(&mut self, record: raw::Listener) -> Decoded {
        let protocol = Some(text(&record.protocol)).filter(|protocol| {
            !matches!(protocol.as_str(), "tcp" | "udp" | "tcp-bc" | "rdma-bc")
        })?;
        let listener = Listener {
            protocol,
            local: only_port(record.port as u16),
            errno: Errno::of_result(record.head.value),
        };
        Some((
            Subject { owner: self.owner(&record.caller), ..Subject::default() },
            Event::NfsdListener(listener),
        ))
    }
}

fn cm_event(subject: Subject, event: i32, status: i32, local: Option<Peer>) -> Decoded {
    let event = CmEvent(event.cast_unsigned());
    // Each request to a wildcard listener is traced a second time, under the listener's id.
    let is_duplicate = event == CmEvent::CONNECT_REQUEST && subject.peer.is_none();
    (!is_duplicate).then(|| (subject, Event::CmEvent(CmNotice::new(event, status, local))))
}

fn refusal(record: raw::Refusal) -> Decoded {
    // Compilers clone this function and may move its arguments, so accept only the two reasons that it uses.
    let reasons = [RejectReason::INVALID_SERVICE_ID, RejectReason::STALE_CONN];
    let reject_reason =
        reasons.into_iter().find(|reason| reason.0 == record.head.value.cast_unsigned())?;
    // An rdma_cm request has its port at the end of the service id, and its source in its private data.
    let (port, peer) = match (record.service_id, record.private_data) {
        ([0, 0, 0, 0, 1, _, high, low], [_, version, source_high, source_low, ref rest @ ..]) => {
            let addr: Option<IpAddr> = match version >> 4 {
                4 => cast::<[u8; 4]>(&rest[12..]).map(IpAddr::from),
                _ => cast::<[u8; 16]>(rest).map(IpAddr::from),
            };
            let source = addr
                .map(|addr| SocketAddr::new(addr, u16::from_be_bytes([source_high, source_low])));
            (Some(u16::from_be_bytes([high, low])), source.map(Peer::from))
        }
        _ => (None, None),
    };
    let refusal = Refusal { reject_reason, local: port.map(only_port) };
    Some((Subject { peer, ..Subject::default() }, Event::CmRefused(refusal)))
}

fn traced(name: &str, format: &Format, record: &[u8]) -> Decoded {
    if name == "devlink_health_report" {
        return adapter::health_report(format, record);
    }
    if name == "cm_event_handler" {
        let subject = Subject {
            peer: format.bytes(record, "dstaddr").and_then(remote),
            ..Subject::default()
        };
        let local = format.bytes(record, "srcaddr").and_then(endpoint).map(Peer::from);
        return cm_event(
            subject,
            format.number(record, "event")?,
            format.number(record, "status")?,
            local,
        );
    }
    let port = format.text(record, "port").and_then(|port| port.parse().ok());
    let peer = format.text(record, "addr").and_then(|addr| match addr.parse::<SocketAddr>() {
        Ok(endpoint) => Some(endpoint.into()),
        Err(_) => Some(Peer { port, ..addr.split('%').next()?.parse::<IpAddr>().ok()?.into() }),
    });
    let subject = Subject {
        peer,
        device: format.text(record, "device").map(|name| Device::new(&name, None)),
        owner: Some(Owner::of_module(consumers::NFS.module)),
        ..Subject::default()
    };
    let errno =
        ["rc", "status"].iter().find_map(|field| Errno::of_result(format.number(record, field)?));
    let trace = Trace { tracepoint: name.to_owned(), errno };
    Some((
        subject,
        if name.starts_with("svc") { Event::NfsdError(trace) } else { Event::NfsTransport(trace) },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_record_causes_a_panic_and_short_ones_are_dropped() {
        let mut random = fastrand::Rng::with_seed(2);
        for round in 0..3000u32 {
            let mut bytes: Vec<u8> = (0..256).map(|_| random.u8(..) & random.u8(..)).collect();
            bytes[8..12].copy_from_slice(&(round % 22).to_le_bytes());
            Decoder::default().decode(&bytes, &[]);
            assert_eq!(Decoder::default().decode(&bytes[..20], &[]), None);
        }
    }
}

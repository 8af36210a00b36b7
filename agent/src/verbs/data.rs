//! Moving data with `rdmatrace serve`, through rdma_cm and through raw verbs: either can fail alone.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rdmatrace::model::probe::handshake::{MOST_QPS, Refusal};
use rdmatrace::model::probe::{End, Ends, Failure, Latency, Progress, Step, cm_port};
use rdmatrace::model::{Errno, RejectReason};

use crate::checklist::{Checklist, send_progress};
use crate::connection::{ANSWER, Connection, TCP_CONNECT, handshake_with};
use crate::counters::PortCounters;
use crate::port::LocalPort;
use crate::{sweep, tcp};

const CM: [Step; 3] = [Step::CmSend, Step::CmWrite, Step::CmRead];
const VERBS: [Step; 3] = [Step::VerbsSend, Step::VerbsWrite, Step::VerbsRead];
const SWEEP: Duration = Duration::from_secs(25);
const SAMPLES: usize = 1000;
const SAMPLING: Duration = Duration::from_millis(500);

/// `serve` is at `to`, if it runs. `cm_works` says whether the unused port was rejected.
pub fn run(
    list: &mut Checklist,
    local: &LocalPort,
    to: SocketAddr,
    cm_works: bool,
    bandwidth: Option<Duration>,
) -> Result<(), Failure> {
    list.plan(bandwidth.map(|_| Step::Bandwidth).as_slice());
    list.plan(&[Step::Handshake]);
    local.memory_stage(list)?;
    let mut is_filtered = false;
    let answered = list.stage(Step::Handshake, ANSWER, |_, deadline| {
        let stream = tcp::connect(local.source, to, TCP_CONNECT).map_err(|failure| {
            is_filtered = failure.errno() != Some(Errno::ECONNREFUSED);
            let why = if is_filtered { failure.to_string() } else { "it is not running".into() };
            Failure::untested(format!("no rdmatrace serve on TCP port {}: {why}", to.port()))
        })?;
        let there = handshake_with(&stream, &local.description(), deadline)?.end;
        Ok((there, format!("rdmatrace serve answers on TCP port {}", to.port())))
    });
    let responder = Responder { local, to, is_known: answered.is_ok(), bandwidth };
    let raw_can_work = match answered {
        Ok(there) => compare(local, to, there),
        // rdma_cm needs no TCP.
        Err(_) if is_filtered => false,
        Err(failure) => return Err(failure),
    };
    let counters = PortCounters::read(&local.end.device);
    let result = responder.test(list, cm_works, raw_can_work);
    send_progress(&Progress::Counted(counters.risen()));
    if result.is_err() && responder.is_known {
        list.check(Step::Recheck, ANSWER, |deadline| responder.recheck(deadline))?;
    }
    Ok(())
}

/// Tells the parent of both ends. Returns whether they can talk at all.
fn compare(local: &LocalPort, to: SocketAddr, there: End) -> bool {
    let (here, mismatches) = (local.end.clone(), local.end.mismatches(&there));
    let can_talk = !mismatches.iter().any(|aspect| aspect.is_vital());
    send_progress(&Progress::Compared(Box::new(Ends {
        peer: to.ip().into(),
        here,
        there,
        mismatches,
    })));
    can_talk
}

struct Responder<'a> {
    local: &'a LocalPort,
    to: SocketAddr,
    /// It answered over TCP.
    is_known: bool,
    /// For how long to measure it.
    bandwidth: Option<Duration>,
}

impl Responder<'_> {
    /// Runs every stage that can run, and returns the first failure.
    fn test(
        &self,
        list: &mut Checklist,
        cm_works: bool,
        raw_can_work: bool,
    ) -> Result<(), Failure> {
        if self.is_known {
            list.plan(&[
                Step::CmConnect,
                Step::VerbsConnect,
                Step::Sweep,
                Step::Srq,
                Step::Latency,
            ]);
            list.plan(&[CM, VERBS].concat());
        }
        let through_cm = |deadline| self.through_cm(deadline);
        let raw = |deadline| self.raw(1, deadline);
        let cm = cm_works.then(|| transfers(list, Step::CmConnect, CM, through_cm));
        let verbs = raw_can_work.then(|| transfers(list, Step::VerbsConnect, VERBS, raw));
        let connect_to: Option<&dyn Fn(Instant) -> _> = match (&cm, &verbs) {
            (_, Some(Ok(()))) if self.local.class.service_level.is_some() => Some(&raw),
            (Some(Ok(())), _) => Some(&through_cm),
            (_, Some(Ok(()))) => Some(&raw),
            _ => None,
        };
        let sweep = connect_to
            .map(|connect_to| list.check(Step::Sweep, SWEEP, |end| sweep::run(connect_to, end)));
        let srq =
            (verbs == Some(Ok(()))).then(|| list.check(Step::Srq, 2 * ANSWER, |it| self.srq(it)));
        let latency = connect_to.map(|connect_to| {
            list.stage(Step::Latency, 2 * ANSWER, |list, deadline| {
                list.latency = sample(&connect_to(deadline)?, deadline)?;
                Ok(((), list.latency.map(|latency| latency.to_string()).unwrap_or_default()))
            })
        });
        let bandwidth = connect_to.zip(self.bandwidth).map(|(connect_to, span)| {
            list.stage(Step::Bandwidth, span + 2 * ANSWER, |list, deadline| {
                let mbps =
                    *list.bandwidth_mbps.insert(connect_to(deadline)?.bandwidth(span, deadline)?);
                let rate = if mbps < 1000.0 {
                    format!("{mbps:.1} Mb/s")
                } else {
                    format!("{:.1} Gb/s", mbps / 1000.0)
                };
                Ok(((), format!("wrote {rate} on one QP")))
            })
        });
        let results = [cm, verbs, sweep, srq, latency, bandwidth].into_iter().flatten();
        results.filter(|result| !matches!(result, Err(Failure::Untested { .. }))).collect()
    }

    fn through_cm(&self, deadline: Instant) -> Result<Connection, Failure> {
        let mut to = self.to;
        to.set_port(cm_port(to.port()));
        Connection::through_cm(self.local, to, deadline).map_err(|failure| match failure {
            Failure::Cm(notice)
                if !self.is_known
                    && notice
                        .reject_reason
                        .is_none_or(|it| it == RejectReason::INVALID_SERVICE_ID) =>
            {
                Failure::untested(format!("no rdmatrace serve on rdma_cm port {}", to.port()))
            }
            failure => failure,
        })
    }

    fn raw(&self, qps: usize, deadline: Instant) -> Result<Connection, Failure> {
        if self.local.context.is_iwarp {
            return Err(Failure::untested("iWARP connects only through rdma_cm"));
        }
        Connection::raw(self.local, self.to, qps, deadline)
    }

    fn srq(&self, deadline: Instant) -> Result<String, Failure> {
        if !self.local.context.has_srq {
            return Err(Failure::untested("the device has no shared receive queues"));
        }
        let mut connection = self.raw(MOST_QPS, deadline).map_err(|failure| match failure {
            Failure::Refused { refusal: Refusal::Unsupported } => {
                Failure::untested("the peer's device has no shared receive queues")
            }
            failure => failure,
        })?;
        // Twice, so that receive buffers are used again.
        connection.echo(deadline).and_then(|()| connection.echo(deadline))?;
        Ok(format!("{MOST_QPS} QPs exchanged messages through one receive queue at each end"))
    }

    fn recheck(&self, deadline: Instant) -> Result<String, Failure> {
        let stream = tcp::connect(self.local.source, self.to, TCP_CONNECT)?;
        match handshake_with(&stream, &self.local.description(), deadline) {
            Ok(_) | Err(Failure::Refused { .. }) => {
                Ok("rdmatrace serve still answers over TCP".into())
            }
            Err(failure) => Err(failure),
        }
    }
}

fn transfers(
    list: &mut Checklist,
    connect: Step,
    steps: [Step; 3],
    connect_to: impl Fn(Instant) -> Result<Connection, Failure>,
) -> Result<(), Failure> {
    let words = if connect == Step::CmConnect {
        "connected through rdma_cm"
    } else {
        "traded QP numbers over TCP"
    };
    list.stage(connect, ANSWER, |_, deadline| Ok((connect_to(deadline)?, words.into())))?
        .exercise(list, steps)
}

fn sample(connection: &Connection, deadline: Instant) -> Result<Option<Latency>, Failure> {
    // The first read warms the caches of both adapters.
    connection.round_trip(deadline)?;
    let (start, mut trips) = (Instant::now(), Vec::new());
    while trips.is_empty() || (trips.len() < SAMPLES && start.elapsed() < SAMPLING) {
        trips.push(connection.round_trip(deadline)?);
    }
    Ok(Latency::of(trips))
}

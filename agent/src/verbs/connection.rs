//! The probing end of a connection to a responder, and the checks that it can make.

use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rdmatrace::model::probe::handshake::{self, Answer, Offer, SCRATCH_BYTES, Window};
use rdmatrace::model::probe::{Failure, Step};
use rdmatrace::model::{CmEvent, RejectReason};

use crate::checklist::Checklist;
use crate::link::{Link, SMALL};
use crate::port::LocalPort;
use crate::sys::{Event, Work};
use crate::{path, tcp};

/// For one exchange. A lost packet ends in a completion before this.
pub const ANSWER: Duration = Duration::from_secs(4);
pub const TCP_CONNECT: Duration = Duration::from_millis(1500);
const MOST_STALE: usize = 4;

pub struct Connection {
    link: Link,
    window: Window,
    /// What the start of the responder's buffer should hold.
    written: Vec<u8>,
}

/// Asks for a connection through rdma_cm, and returns the peer's answer.
///
/// A device may hand out the number of a QP whose connection the peer is still closing. The peer
/// then rejects it as stale, so that QP is kept while another is tried.
pub fn request(
    local: &LocalPort,
    to: SocketAddr,
    private: &[u8],
    scratch_bytes: u32,
    deadline: Instant,
) -> Result<(Link, Event), Failure> {
    let mut stale = Vec::new();
    loop {
        let id = path::resolve(local, to, deadline)?;
        let link = Link::through(&id, scratch_bytes)?;
        id.connect(private)?;
        let event = id.next_event(deadline)?;
        if event.notice.reject_reason != Some(RejectReason::STALE_CONN) || stale.len() == MOST_STALE
        {
            return Ok((link, event));
        }
        stale.push(link);
    }
}

/// Exchanges QP numbers and addresses with `serve`.
pub fn handshake_with(
    stream: &TcpStream,
    ours: &Offer,
    deadline: Instant,
) -> Result<Offer, Failure> {
    tcp::send(stream, ours)?;
    Ok(tcp::receive::<Answer>(stream, deadline)??)
}

fn not_serve() -> Failure {
    Failure::Garbled { text: "the answer is not that of rdmatrace serve".into() }
}

fn random(length: u32) -> Vec<u8> {
    let mut bytes = vec![0; length as usize];
    fastrand::fill(&mut bytes);
    bytes
}

impl Connection {
    pub fn new(link: Link, window: Window) -> Self {
        Self { link, window, written: vec![0; SMALL as usize] }
    }

    pub fn through_cm(
        local: &LocalPort,
        to: SocketAddr,
        deadline: Instant,
    ) -> Result<Self, Failure> {
        let (link, event) = request(local, to, &handshake::greeting(), SCRATCH_BYTES, deadline)?;
        let answer = handshake::parse_private(&event.private).transpose();
        let window = answer?;
        event.expect(CmEvent::ESTABLISHED)?;
        Ok(Self::new(link, window.ok_or_else(not_serve)?))
    }

    pub fn raw(
        local: &LocalPort,
        to: SocketAddr,
        qps: usize,
        deadline: Instant,
    ) -> Result<Self, Failure> {
        let link = Link::raw(local, qps)?;
        let stream = tcp::connect(local.source, to, TCP_CONNECT)?;
        let theirs = handshake_with(&stream, &link.offer(local), deadline)?;
        let window = theirs.window.filter(|_| theirs.qps.len() == qps).ok_or_else(not_serve)?;
        link.connect(local, &theirs)?;
        Ok(Self::new(link.until_closed(stream)?, window))
    }

    /// The stages of a send, a write and a read.
    pub fn exercise(&mut self, list: &mut Checklist, steps: [Step; 3]) -> Result<(), Failure> {
        let [send, write, read] = steps;
        let checked = |verb: &str| format!("{verb} {SMALL} bytes, and checked them");
        list.check(send, ANSWER, |deadline| self.echo(deadline).map(|()| checked("sent")))?;
        list.check(write, ANSWER, |deadline| {
            self.write(SMALL, deadline)?;
            self.echo(deadline).map(|()| checked("wrote"))
        })?;
        list.check(read, ANSWER, |deadline| self.read_back(deadline).map(|()| checked("read")))
    }

    /// Sends on each QP, and checks that the message comes back with what was last written.
    pub fn echo(&mut self, deadline: Instant) -> Result<(), Failure> {
        self.link.qps().into_iter().try_for_each(|qp| {
            let message = random(SMALL);
            let answer = self.link.exchange(qp, &message, deadline)?;
            let expected = message.iter().chain(self.written.iter().take(SMALL as usize));
            answer.iter().eq(expected).then_some(()).ok_or(Failure::Corrupt)
        })
    }

    pub fn write(&mut self, length: u32, deadline: Instant) -> Result<(), Failure> {
        self.written = random(length);
        self.link.scratch.put(0, &self.written);
        self.link.transfer(Work::Write(self.window), length, deadline)
    }

    /// Reads what was last written, and checks it.
    pub fn read_back(&mut self, deadline: Instant) -> Result<(), Failure> {
        let length = self.written.len() as u32;
        self.link.scratch.put(0, &vec![0; self.written.len()]);
        self.link.transfer(Work::Read(self.window), length, deadline)?;
        (self.link.scratch.get(0, length) == self.written).then_some(()).ok_or(Failure::Corrupt)
    }

    /// The megabits a second of writes for that long.
    pub fn bandwidth(&self, span: Duration, deadline: Instant) -> Result<f64, Failure> {
        let start = Instant::now();
        let writes = self.link.write_until(self.window, start + span, deadline)?;
        Ok(writes as f64 * f64::from(SCRATCH_BYTES) * 8.0 / start.elapsed().as_secs_f64() / 1e6)
    }

    /// The time of a small read, in which the responder's CPU has no part.
    pub fn round_trip(&self, deadline: Instant) -> Result<Duration, Failure> {
        let start = Instant::now();
        self.link.transfer(Work::Read(self.window), 8, deadline).map(|()| start.elapsed())
    }
}

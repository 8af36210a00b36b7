//! One end of a connection: its QPs, its message buffers and its scratch buffer.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdmatrace::model::probe::Failure;
use rdmatrace::model::probe::handshake::{NUMBER_LIMIT, Offer, SCRATCH_BYTES, Window};

use crate::port::LocalPort;
use crate::sys::{self, Completion, Context, Cq, Id, Pd, Qp, Region, Srq, Work};

/// The size of a message, and of the part of the scratch buffer that an echo carries back.
pub const SMALL: u32 = 64;
/// The least that RPC-over-RDMA allows.
const MAILBOX: u32 = 1024;
/// Sleeping would add an interrupt to every time that is measured.
const SPIN: Duration = Duration::from_micros(100);

pub struct Link {
    qps: Vec<Qp>,
    cq: Arc<Cq>,
    /// The first buffer is for sending, and the others are posted as receives.
    mail: Region,
    pub scratch: Region,
    psn: u32,
    /// Becomes readable when the other end has left.
    tether: Option<OwnedFd>,
}

impl Link {
    /// QPs for [`Link::connect`]. More than one share a receive queue.
    pub fn raw(local: &LocalPort, count: usize) -> Result<Self, Failure> {
        let (pd, cq) = (Pd::new(&local.context)?, Cq::new(&local.context, count)?);
        let srq = (count > 1).then(|| Srq::new(&pd, inboxes(count))).transpose()?;
        let qp = |_| {
            let qp = Qp::new(&pd, &cq, srq.as_ref())?;
            qp.initialise(local.port.number, local.pkey_index).map(|()| qp)
        };
        let qps = (0..count).map(qp).collect::<Result<_, _>>()?;
        Self::new(&pd, cq, qps, SCRATCH_BYTES)
    }

    /// A QP for `id` to connect.
    pub fn through(id: &Arc<Id>, scratch_bytes: u32) -> Result<Self, Failure> {
        let context = Context::of(id)?;
        let (pd, cq) = (Pd::new(&context)?, Cq::new(&context, 1)?);
        let qp = Qp::through(id, &pd, &cq)?;
        Self::new(&pd, cq, vec![qp], scratch_bytes)?.until_closed(id)
    }

    fn new(pd: &Arc<Pd>, cq: Arc<Cq>, qps: Vec<Qp>, scratch_bytes: u32) -> Result<Self, Failure> {
        let inboxes = inboxes(qps.len());
        let mail = Region::private(pd, (1 + inboxes) * MAILBOX)?;
        let scratch = Region::shared(pd, scratch_bytes)?;
        let link =
            Self { qps, cq, mail, scratch, psn: fastrand::u32(..NUMBER_LIMIT), tether: None };
        (1..=inboxes).try_for_each(|inbox| link.expect_mail(inbox * MAILBOX))?;
        Ok(link)
    }

    pub fn until_closed(self, to: impl AsFd) -> Result<Self, Failure> {
        let tether = to.as_fd().try_clone_to_owned().map_err(|error| sys::failed("dup", error))?;
        Ok(Self { tether: Some(tether), ..self })
    }

    pub fn qps(&self) -> Vec<u32> {
        self.qps.iter().map(Qp::number).collect()
    }

    /// This end's half of the handshake, without access to its memory.
    pub fn offer(&self, local: &LocalPort) -> Offer {
        Offer { qps: self.qps(), psn: self.psn, ..local.description() }
    }

    pub fn connect(&self, local: &LocalPort, theirs: &Offer) -> Result<(), Failure> {
        let destination = local.destination(theirs, self.psn);
        self.qps
            .iter()
            .zip(&theirs.qps)
            .try_for_each(|(qp, &remote)| qp.connect(&destination, remote))
    }

    /// Sends `message` on the QP of that number, and returns the answer that arrives on it.
    pub fn exchange(
        &mut self,
        qp: u32,
        message: &[u8],
        deadline: Instant,
    ) -> Result<Vec<u8>, Failure> {
        self.mail.put(0, message);
        self.qp(qp)?.post(Work::Send, &self.mail, 0, message.len() as u32)?;
        let (mut is_sent, mut answer) = (false, None);
        while !is_sent || answer.is_none() {
            match self.complete(deadline)? {
                Completion { received: None, .. } => is_sent = true,
                Completion { id, qp: on, received: Some(length) } if on == qp => {
                    answer = Some(self.mail.get(id as u32, length));
                    self.expect_mail(id as u32)?;
                }
                _ => return Err(Failure::Corrupt),
            }
        }
        Ok(answer.unwrap_or_default())
    }

    /// Writes or reads the start of the scratch buffer.
    pub fn transfer(&self, work: Work, length: u32, deadline: Instant) -> Result<(), Failure> {
        self.first()?.post(work, &self.scratch, 0, length)?;
        self.complete(deadline)?.received.map_or(Ok(()), |_| Err(Failure::Corrupt))
    }

    /// Keeps the send queue full of writes of the whole scratch buffer until `end`. Returns how many completed.
    pub fn write_until(&self, to: Window, end: Instant, deadline: Instant) -> Result<u64, Failure> {
        let (mut posted, mut completed) = (0, 0);
        loop {
            while posted - completed < u64::from(sys::DEPTH) && Instant::now() < end {
                self.first()?.post(Work::Write(to), &self.scratch, 0, SCRATCH_BYTES)?;
                posted += 1;
            }
            if posted == completed {
                return Ok(completed);
            }
            self.complete(deadline)?;
            completed += 1;
        }
    }

    /// Answers each message with its own start and the scratch buffer's, which lets the sender check
    /// a write without a read. Returns why it stopped.
    pub fn echo(&mut self, deadline: Instant) -> Failure {
        let mut serve = || match self.complete(deadline)? {
            Completion { id, received: None, .. } => self.expect_mail(id as u32),
            Completion { id, qp, received: Some(length) } => {
                let (offset, length) = (id as u32, length.min(SMALL));
                self.mail.put(offset + length, &self.scratch.get(0, SMALL));
                self.qp(qp)?.post(Work::Send, &self.mail, offset, length + SMALL)
            }
        };
        loop {
            if let Err(failure) = serve() {
                return failure;
            }
        }
    }

    fn first(&self) -> Result<&Qp, Failure> {
        self.qps.first().ok_or(Failure::Closed)
    }

    fn qp(&self, number: u32) -> Result<&Qp, Failure> {
        self.qps.iter().find(|qp| qp.number() == number).ok_or(Failure::Corrupt)
    }

    fn expect_mail(&self, offset: u32) -> Result<(), Failure> {
        self.first()?.receive(&self.mail, offset, MAILBOX)
    }

    fn complete(&self, deadline: Instant) -> Result<Completion, Failure> {
        let start = Instant::now();
        let tether = self.tether.as_ref().map(OwnedFd::as_fd);
        // If the other end has left, the error is only a result of that.
        let blame =
            |failure| sys::wait(tether.as_slice(), start).map_or(failure, |_| Failure::Closed);
        let poll = || self.cq.poll().map_err(blame);
        if start >= deadline {
            return Err(Failure::Silence);
        }
        loop {
            let alarm = (start.elapsed() > SPIN).then(|| self.cq.arm()).transpose()?;
            if let Some(completion) = poll()? {
                return Ok(completion);
            }
            if let Some(alarm) = alarm {
                match sys::wait(&Vec::from_iter([alarm].into_iter().chain(tether)), deadline)? {
                    0 => self.cq.acknowledge()?,
                    _ => return Err(Failure::Closed),
                }
            }
        }
    }
}

/// A buffer is posted again only once its echo is acknowledged, so there are some to spare.
fn inboxes(qps: usize) -> u32 {
    qps as u32 + 2
}

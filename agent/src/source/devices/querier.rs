//! The thread that lists and queries one device's QPs and rdma_cm ids.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::io;
use std::mem::take;
use std::sync::atomic::Ordering;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::context::Context;
use super::lock;
use crate::model::{CmInfo, Coverage, Event, Owner, Qp, QpInfo, QpState, QpType, Subject};
use crate::source::nldev::{Handle, Holder, Lookup, QpDump, QueuePair};
use crate::source::{Closed, process};

/// The QPs of one device that may wait for their query: 80 seconds' worth.
const QUEUE_LIMIT: usize = 4096;

/// What has been asked of a device. Asking again before it is done changes nothing.
#[derive(Default)]
pub struct Queue {
    wanted: Mutex<Wanted>,
    changed: Condvar,
}

#[derive(Default)]
struct Wanted {
    /// Unknown until the device has been announced, which its inventory must follow.
    ports: Option<Vec<u32>>,
    connections: bool,
    dump: bool,
    /// The ports whose QP 1 is due.
    management: BTreeSet<u32>,
    qps: VecDeque<u32>,
    queued: HashSet<u32>,
    closed: bool,
}

/// One turn's work. A long dump and single queries take turns, so that neither starves.
struct Turn {
    ports: Vec<u32>,
    connections: bool,
    dump: bool,
    management: BTreeSet<u32>,
    qps: Vec<u32>,
}

impl Queue {
    fn change<T>(&self, change: impl FnOnce(&mut Wanted) -> T) -> T {
        let result = change(&mut lock(&self.wanted));
        self.changed.notify_one();
        result
    }

    pub fn set_ports(&self, ports: Vec<u32>) {
        self.change(|wanted| wanted.ports = Some(ports));
    }

    pub fn list(&self, qps_too: bool) {
        self.change(|wanted| (wanted.connections, wanted.dump) = (true, wanted.dump || qps_too));
    }

    pub fn check_management(&self, ports: impl Iterator<Item = u32>) {
        self.change(|wanted| wanted.management.extend(ports));
    }

    /// Returns how many found no room.
    pub fn query(&self, qps: &[u32]) -> u64 {
        self.change(|wanted| {
            let mut lost = 0;
            for &qp in qps {
                if wanted.qps.len() == QUEUE_LIMIT {
                    lost += u64::from(!wanted.queued.contains(&qp));
                } else if wanted.queued.insert(qp) {
                    wanted.qps.push_back(qp);
                }
            }
            lost
        })
    }

    pub fn close(&self) {
        self.change(|wanted| wanted.closed = true);
    }

    /// Waits for work, unless a dump is under way.
    fn next(&self, dumping: bool) -> Result<Turn, Closed> {
        let idle = |wanted: &mut Wanted| {
            let asked = wanted.connections
                || wanted.dump
                || !wanted.management.is_empty()
                || !wanted.qps.is_empty();
            !(wanted.closed || (wanted.ports.is_some() && (asked || dumping)))
        };
        let mut guard = self
            .changed
            .wait_while(lock(&self.wanted), idle)
            .unwrap_or_else(PoisonError::into_inner);
        let wanted = &mut *guard;
        if wanted.closed {
            return Err(Closed);
        }
        let qps = wanted.qps.drain(..wanted.qps.len().min(QpDump::PAGE as usize));
        Ok(Turn {
            ports: wanted.ports.clone().unwrap_or_default(),
            connections: take(&mut wanted.connections),
            dump: !dumping && take(&mut wanted.dump),
            management: take(&mut wanted.management),
            qps: qps.filter(|qp| wanted.queued.remove(qp)).collect(),
        })
    }
}

/// The name under which the failure of one device's queries is reported.
pub fn coverage_name(context: &Context) -> String {
    format!("nldev:{}", context.folder.name)
}

pub fn run(context: &Context) -> Result<(), Closed> {
    context.queue.list(true);
    let mut querier = Querier {
        context,
        handle: None,
        dump: None,
        connected: HashMap::new(),
        management: HashMap::new(),
        owners: HashMap::new(),
    };
    loop {
        let turn = context.queue.next(querier.dump.is_some())?;
        match querier.work(&turn) {
            Ok(()) => context.survey.recover(&coverage_name(context), Coverage::Attached),
            Err(error) => querier.report(&error),
        }
        context.sampled.store(true, Ordering::Release);
        querier.owners.clear();
        if querier.dump.is_none() {
            querier.connected = HashMap::new();
            context.listed.store(true, Ordering::Release);
        }
    }
}

struct Querier<'a> {
    context: &'a Context,
    handle: Option<Handle>,
    dump: Option<QpDump>,
    /// For the dump, what rdma_cm knows of each QP: its peer, and the consumer that it was made for.
    connected: HashMap<u32, Subject>,
    /// The last state of each port's QP 1.
    management: HashMap<u32, QpState>,
    /// The processes met in this turn, by thread.
    owners: HashMap<u32, Owner>,
}

impl Querier<'_> {
    fn work(&mut self, turn: &Turn) -> io::Result<()> {
        let handle = self.handle()?;
        if turn.connections {
            self.list_connections(handle)?;
        }
        if turn.dump {
            self.dump = Some(handle.qps()?);
        }
        // One QP that cannot be queried must not hide the others.
        let mut outcome = Ok(());
        for &port in &turn.management {
            outcome = outcome.and(self.check_management(handle, port));
        }
        for &num in &turn.qps {
            outcome = outcome.and(self.query(handle, &turn.ports, num));
        }
        outcome.and(self.continue_dump())
    }

    fn handle(&mut self) -> io::Result<Handle> {
        if let Some(handle) = self.handle {
            return Ok(handle);
        }
        let find = || {
            self.context
                .querying
                .time("finding it in netlink", || Handle::named(&self.context.folder.name))
        };
        // A new device is in sysfs a moment before it is in netlink.
        let handle = find().or_else(|_| {
            std::thread::sleep(Duration::from_millis(200));
            find()
        })?;
        self.context.survey.cover("nldev", Coverage::Attached, None);
        Ok(*self.handle.insert(handle))
    }

    fn report(&self, error: &io::Error) {
        if !self.context.folder.is_present() {
            return;
        }
        let (name, coverage, problem) = match (self.handle, error.raw_os_error()) {
            (None, Some(libc::EPROTONOSUPPORT | libc::EINVAL)) => {
                ("nldev".into(), Coverage::Absent, "this kernel has no RDMA netlink")
            }
            (None, Some(libc::ENODEV)) => (
                coverage_name(self.context),
                Coverage::Failed,
                "RDMA netlink does not list the device",
            ),
            (None, _) => ("nldev".into(), Coverage::Failed, "RDMA netlink cannot be used"),
            (Some(_), _) => (coverage_name(self.context), Coverage::Failed, "a query failed"),
        };
        let reason = format!("{problem}, so QPs and connections may be missing: {error}");
        self.context.survey.cover(&name, coverage, Some(reason));
    }

    fn list_connections(&mut self, handle: Handle) -> io::Result<()> {
        for id in self.context.querying.time("listing its connections", || handle.connections())? {
            let owner = self.owner(id.holder);
            let subject = Subject {
                qp: id.qp.map(Qp::new),
                peer: id.peer,
                owner,
                ..self.context.subject(id.port)
            };
            self.connected.extend(id.qp.map(|num| (num, subject.clone())));
            let _ = self
                .context
                .say(subject, Event::CmListed(CmInfo { state: id.state, local: id.local }));
        }
        Ok(())
    }

    fn continue_dump(&mut self) -> io::Result<()> {
        let Some(mut dump) = self.dump.take() else { return Ok(()) };
        if let Some(qps) = self.next_page(&mut dump)? {
            qps.into_iter().for_each(|qp| self.tell(qp));
            self.dump = Some(dump);
        }
        Ok(())
    }

    fn next_page(&self, dump: &mut QpDump) -> io::Result<Option<Vec<QueuePair>>> {
        self.context.survey.budget.spend(QpDump::PAGE, || {
            let page = self.context.querying.time("listing its QPs", || dump.next_page());
            // The QP that did not fit the page was queried too.
            let made = page.iter().flatten().map(|qps| qps.len() as u32 + 1).sum();
            (page, made)
        })
    }

    fn look_up(&self, handle: Handle, port: u32, num: u32) -> io::Result<Lookup> {
        let answer = self.context.survey.budget.spend(1, || {
            let answer = self.context.querying.time("querying a QP", || handle.qp(port, num));
            let made = u32::from(!matches!(answer, Ok(Lookup::Gone | Lookup::Elsewhere)));
            (answer, made)
        })?;
        if num != 1 || !matches!(answer, Lookup::Elsewhere) {
            return Ok(answer);
        }
        // Older kernels give QP 1 no port, so it cannot be asked for. It is on a dump's first page.
        let mut first = self.next_page(&mut handle.qps()?)?.into_iter().flatten();
        Ok(first
            .find(|qp| qp.qp_type == QpType::GSI && qp.port.is_none())
            .map_or(answer, Lookup::Found))
    }

    fn query(&mut self, handle: Handle, ports: &[u32], num: u32) -> io::Result<()> {
        for &port in ports {
            match self.look_up(handle, port, num)? {
                Lookup::Elsewhere => {}
                // Each port has its own QP 1.
                Lookup::Found(qp) if qp.qp_type == QpType::GSI => self.tell(qp),
                Lookup::Found(qp) => {
                    self.tell(qp);
                    break;
                }
                Lookup::Gone => {
                    let subject = Subject { qp: Some(Qp::new(num)), ..self.context.subject(None) };
                    let _ = self.context.say(subject, Event::QpDestroyed);
                    break;
                }
            }
        }
        Ok(())
    }

    fn check_management(&mut self, handle: Handle, port: u32) -> io::Result<()> {
        if let Lookup::Found(qp) = self.look_up(handle, port, 1)?
            && self.management.get(&qp.port.unwrap_or(1)) != Some(&qp.state)
        {
            self.tell(qp);
        }
        Ok(())
    }

    fn tell(&mut self, mut qp: QueuePair) {
        if qp.qp_type == QpType::GSI {
            // Kernels that give it no port list only the first port's.
            self.management.insert(*qp.port.get_or_insert(1), qp.state);
        }
        let numbers = Some(Qp { num: qp.num, remote_num: qp.remote_num });
        let mut subject =
            Subject { qp: numbers, owner: self.owner(qp.holder), ..self.context.subject(qp.port) };
        if let Some(connection) = self.connected.get(&qp.num) {
            subject.fill_from(connection);
        }
        let _ = self
            .context
            .say(subject, Event::QpListed(QpInfo { qp_type: qp.qp_type, state: qp.state }));
    }

    fn owner(&mut self, holder: Option<Holder>) -> Option<Owner> {
        Some(match holder? {
            Holder::Module(name) => Owner::of_module(&name),
            Holder::Thread(id) => {
                self.owners.entry(id).or_insert_with(|| process::of_thread(id)).clone()
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_is_bounded_and_holds_a_qp_once() {
        let queue = Queue::default();
        queue.set_ports(vec![1]);
        assert_eq!(queue.query(&[7, 5, 7, 5]), 0);
        assert_eq!(queue.next(false).unwrap().qps, [7, 5]);
        let many: Vec<u32> = (0..QUEUE_LIMIT as u32 + 3).collect();
        assert_eq!(queue.query(&many), 3);
        assert_eq!(queue.query(&[5]), 0);
    }
}

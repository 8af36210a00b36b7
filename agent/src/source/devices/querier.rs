//! Lists and queries one device's QPs and rdma_cm ids.

use std::collections::HashMap;
use std::io;

use super::context::{Context, NetlinkProblem};
use super::coverage::{NETLINK, NETLINK_PREFIX};
use super::wanted::Queries;
use crate::model::{
    CmInfo, Coverage, DeviceInfo, Event, Owner, Peer, Qp, QpInfo, QpState, QpType, Subject,
};
use crate::source::nldev::{Handle, Holder, Lookup, QpDump, QueuePair};
use crate::source::process;

#[derive(Default)]
pub struct Querier {
    dump: Option<QpDump>,
    /// For the dump, what rdma_cm knows of each QP: its peer, and the consumer that it was made for.
    connected: HashMap<u32, Subject>,
    /// The last state of each port's QP 1.
    management: HashMap<u32, QpState>,
    /// The processes met in this job, by thread.
    owners: HashMap<u32, Owner>,
    /// The driver does not show a QP's raw context, or this process may not ask for it.
    lacks_raw_context: bool,
    is_roce: bool,
}

impl Querier {
    pub fn is_dumping(&self) -> bool {
        self.dump.is_some()
    }

    pub fn run(&mut self, context: &mut Context, device: &DeviceInfo, queries: &Queries) {
        let ports = &Vec::from_iter(device.ports.iter().map(|port| port.port));
        self.is_roce = device.protocol.as_deref() == Some("roce");
        if let Err(error) = self.try_run(context, ports, queries) {
            context.results.netlink_problem =
                context.folder.is_present().then(|| describe(context, &error));
        }
        self.owners.clear();
        if self.dump.is_none() {
            self.connected = HashMap::new();
        }
    }

    fn try_run(
        &mut self,
        context: &mut Context,
        ports: &[u32],
        queries: &Queries,
    ) -> io::Result<()> {
        let find = || Handle::named(&context.folder.name);
        let known = context.handle.map(Ok);
        let handle =
            known.unwrap_or_else(|| context.stopwatch.time("finding it in netlink", find))?;
        context.handle = Some(handle);
        if queries.connections {
            self.list_connections(context, handle)?;
        }
        if queries.start_dump {
            self.dump = Some(handle.qps_of_ports(ports)?);
        }
        // One QP that cannot be queried must not hide the others.
        let mut outcome = Ok(());
        for &port in &queries.management {
            outcome = outcome.and(self.check_management(context, handle, port));
        }
        for &num in &queries.qps {
            outcome = outcome.and(self.query(context, handle, ports, num));
        }
        if queries.next_page {
            outcome = outcome.and(self.continue_dump(context));
        }
        outcome
    }

    fn list_connections(&mut self, context: &mut Context, handle: Handle) -> io::Result<()> {
        for id in context.stopwatch.time("listing its connections", || handle.connections())? {
            let subject = Subject {
                qp: id.qp.map(Qp::new),
                peer: id.peer,
                owner: self.owner(id.holder),
                ..context.subject(id.port)
            };
            self.connected.extend(id.qp.map(|num| (num, subject.clone())));
            context.record(subject, Event::CmListed(CmInfo { state: id.state, local: id.local }));
        }
        Ok(())
    }

    fn continue_dump(&mut self, context: &mut Context) -> io::Result<()> {
        let Some(mut dump) = self.dump.take() else { return Ok(()) };
        if let Some(qps) = context.stopwatch.time("listing its QPs", || dump.next_page())? {
            // The QP that did not fit the page was queried too.
            context.results.page_queries = qps.len() as u32 + u32::from(!qps.is_empty());
            qps.into_iter().for_each(|qp| self.record(context, qp));
            self.dump = Some(dump);
        }
        Ok(())
    }

    fn query(
        &mut self,
        context: &mut Context,
        handle: Handle,
        ports: &[u32],
        num: u32,
    ) -> io::Result<()> {
        for &port in ports {
            match look_up(context, handle, port, num)? {
                Lookup::Elsewhere => {}
                // Each port has its own QP 1.
                Lookup::Found(qp) if qp.qp_type == QpType::GSI => self.record(context, qp),
                Lookup::Found(qp) => {
                    self.record(context, qp);
                    break;
                }
                Lookup::Gone => {
                    let subject = Subject { qp: Some(Qp::new(num)), ..context.subject(None) };
                    context.record(subject, Event::QpDestroyed);
                    break;
                }
            }
        }
        Ok(())
    }

    fn check_management(
        &mut self,
        context: &mut Context,
        handle: Handle,
        port: u32,
    ) -> io::Result<()> {
        if let Lookup::Found(qp) = look_up(context, handle, port, 1)?
            && self.management.get(&qp.port.unwrap_or(1)) != Some(&qp.state)
        {
            self.record(context, qp);
        }
        Ok(())
    }

    fn record(&mut self, context: &mut Context, mut qp: QueuePair) {
        if qp.qp_type == QpType::GSI {
            // Kernels that give it no port list only the first port's.
            self.management.insert(*qp.port.get_or_insert(1), qp.state);
        }
        let mut subject = Subject {
            qp: Some(Qp { num: qp.num, remote_num: qp.remote_num }),
            owner: self.owner(qp.holder.take()),
            ..context.subject(qp.port)
        };
        if let Some(connection) = self.connected.get(&qp.num) {
            subject.fill_from(connection);
        }
        // It costs more firmware commands, so only a failed QP is worth it.
        if subject.peer.is_none() && qp.state == QpState::ERR {
            subject.peer = self.peer_from_raw_context(context, &qp);
        }
        let QueuePair { qp_type, state, send_psn, .. } = qp;
        context.record(subject, Event::QpListed(QpInfo { qp_type, state, send_psn }));
    }

    fn peer_from_raw_context(&mut self, context: &Context, qp: &QueuePair) -> Option<Peer> {
        let handle = context.handle.filter(|_| !self.lacks_raw_context)?;
        match context.stopwatch.time("querying a QP", || handle.peer_of(qp, self.is_roce)) {
            Ok(peer) => peer,
            Err(error) => {
                self.lacks_raw_context = error.raw_os_error() != Some(libc::ENOENT);
                None
            }
        }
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

fn look_up(context: &Context, handle: Handle, port: u32, num: u32) -> io::Result<Lookup> {
    let answer = context.stopwatch.time("querying a QP", || handle.qp(port, num))?;
    if num != 1 || !matches!(answer, Lookup::Elsewhere) {
        return Ok(answer);
    }
    // Older kernels give QP 1 no port, so it cannot be asked for. It is on a dump's first page.
    let page = context.stopwatch.time("listing its QPs", || handle.qps()?.next_page())?;
    let found =
        page.into_iter().flatten().find(|qp| qp.qp_type == QpType::GSI && qp.port.is_none());
    Ok(found.map_or(answer, Lookup::Found))
}

fn describe(context: &Context, error: &io::Error) -> NetlinkProblem {
    let own = format!("{NETLINK_PREFIX}{}", context.folder.name);
    let (name, coverage, problem) = match (context.handle, error.raw_os_error()) {
        (None, Some(libc::EPROTONOSUPPORT | libc::EINVAL)) => {
            (NETLINK.into(), Coverage::Absent, "this kernel has no RDMA netlink")
        }
        (None, Some(libc::ENODEV)) => {
            (own, Coverage::Failed, "RDMA netlink does not list the device")
        }
        (None, _) => (NETLINK.into(), Coverage::Failed, "RDMA netlink cannot be used"),
        (Some(_), _) => (own, Coverage::Failed, "a query failed"),
    };
    let reason = format!("{problem}, so QPs and connections may be missing: {error}");
    NetlinkProblem { name, coverage, reason }
}

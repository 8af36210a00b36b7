//! A real service's port, over a connection of the probe's own.

use std::net::SocketAddr;

use rdmatrace::model::probe::{Failure, Step, rpc};
use rdmatrace::model::{CmEvent, RejectReason};

use crate::checklist::Checklist;
use crate::connection::{ANSWER, request};
use crate::link::SMALL;
use crate::port::LocalPort;

/// Private data that is valid in no service's protocol. Sending none would be worse: it is padded
/// with zeros, which an NVMe target reads as a request for a queue of no size.
const PRIVATE_DATA: &[u8] = b"rdmatrace probe";

/// `path` is the result for the unused port: without an answer there, the service is not tried.
pub fn run(
    list: &mut Checklist,
    local: &LocalPort,
    to: SocketAddr,
    is_nfs: bool,
    path: Result<(), Failure>,
) -> Result<(), Failure> {
    list.plan(if is_nfs { &[Step::Service, Step::NfsNull] } else { &[Step::Service] });
    path?;
    list.peer = Some(to.into());
    let mut link = list.stage(Step::Service, ANSWER, |_, deadline| {
        let (link, event) = request(local, to, PRIVATE_DATA, SMALL, deadline)?;
        // NVMe-oF, iSER and others want private data of their own, and refuse any other client.
        let verb = if !is_nfs && event.notice.reject_reason == Some(RejectReason::CONSUMER_DEFINED)
        {
            "answered, and declined a client that does not speak its protocol"
        } else {
            event.expect(CmEvent::ESTABLISHED)?;
            "accepted a connection"
        };
        Ok((link, format!("the service on port {} {verb}", to.port())))
    })?;
    if !is_nfs {
        return Ok(());
    }
    list.check(Step::NfsNull, ANSWER, |deadline| {
        let (xid, qp) = (fastrand::u32(..), link.qps().first().copied().unwrap_or_default());
        let reply = link.exchange(qp, &rpc::null_call(xid), deadline)?;
        let not_rpc = || Failure::Garbled { text: "the answer is no RPC-over-RDMA reply".into() };
        rpc::null_reply(xid, &reply).map(str::to_owned).ok_or_else(not_rpc)
    })
}

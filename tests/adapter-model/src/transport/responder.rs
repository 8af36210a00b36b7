//! The receiving side of a QP.

use super::{Message, Operation, Reply, internet_sum};
use crate::counters::QCounter;
use crate::field::{Part, bytes};
use crate::function::Function;
use crate::keys::{Access, Denied, Segment};
use crate::port::{Gid, Link};
use crate::queues::{Completion, CompletionError, CompletionKind, QpEvent, ReceiveWqe, Service};

/// The room for a routing header, which comes before a datagram's data.
const GRH_SIZE: usize = 40;

impl Function {
    /// Takes a message. No reply comes for a datagram, or if no QP is there to receive it.
    pub fn respond(&mut self, message: &Message) -> Option<Reply> {
        self.port.received.count(message.data.len());
        if let Operation::Datagram { from_gid } = message.operation {
            self.receive_datagram(message, from_gid);
            return None;
        }
        let qp = self.objects.qps.get(&message.to_qp)?;
        if !qp.can_receive() || qp.service() != Service::Reliable || qp.peer().1 != message.from_qp
        {
            return None;
        }
        let (pd, retry_after) = (qp.pd(), qp.rnr_delay());
        let reply = self.carry_out(message, pd).unwrap_or_else(|| {
            self.count(message.to_qp, QCounter::OutOfBuffer);
            Reply::ReceiverNotReady { retry_after }
        });
        self.port.sent.count(if let Reply::Ack(data) = &reply { data.len() } else { 0 });
        Some(reply)
    }

    /// Gives nothing if the message needs a receive and none is posted.
    fn carry_out(&mut self, message: &Message, pd: u32) -> Option<Reply> {
        let (number, data) = (message.to_qp, &message.data);
        let (kind, immediate) = match message.operation {
            Operation::Read { source } => {
                let read =
                    self.objects.keys.read(&self.bus.memory, source, Access::RemoteRead { pd });
                return Some(self.answer_access(number, QCounter::RxReadRequests, read));
            }
            Operation::Write { target, immediate } => {
                let access = Access::RemoteWrite { pd };
                let written = self.objects.keys.write(&self.bus.memory, &[target], data, access);
                if let (Ok(()), Some(immediate)) = (&written, immediate) {
                    let kind = CompletionKind::ReceivedWriteWithImmediate;
                    let wqe = self.take_receive(number)?;
                    self.finish_receive(number, received(message, &wqe, kind, immediate));
                }
                let written = written.map(|()| Vec::new());
                return Some(self.answer_access(number, QCounter::RxWriteRequests, written));
            }
            Operation::Send | Operation::Datagram { .. } => (CompletionKind::Received, 0),
            Operation::SendWithImmediate(value) => (CompletionKind::ReceivedWithImmediate, value),
            Operation::SendWithInvalidate { key } => (CompletionKind::ReceivedWithInvalidate, key),
        };
        let wqe = self.take_receive(number)?;
        if let Err(remote_error) = self.fill_receive(number, &wqe, data) {
            return Some(Reply::Nak(remote_error));
        }
        if let Operation::SendWithInvalidate { key } = message.operation {
            self.objects.keys.invalidate(key);
        }
        self.finish_receive(number, received(message, &wqe, kind, immediate));
        Some(Reply::Ack(Vec::new()))
    }

    fn answer_access(
        &mut self,
        number: u32,
        kind: QCounter,
        done: Result<Vec<u8>, Denied>,
    ) -> Reply {
        let Ok(data) = done else {
            self.count(number, QCounter::RespRemoteAccessErrors);
            self.fail_qp_with_event(number, QpEvent::AccessError);
            return Reply::Nak(CompletionError::REMOTE_ACCESS);
        };
        self.count(number, kind);
        Reply::Ack(data)
    }

    /// If the receive cannot take the data, it fails, and the result is the sender's error.
    fn fill_receive(
        &mut self,
        number: u32,
        wqe: &ReceiveWqe,
        data: &[u8],
    ) -> Result<(), CompletionError> {
        if data.len() > Segment::total(&wqe.segments) {
            self.count(number, QCounter::RespLocalLengthError);
            self.fail_receive(number, wqe, CompletionError::LOCAL_LENGTH);
            return Err(CompletionError::REMOTE_INVALID_REQUEST);
        }
        let keys = &self.objects.keys;
        if keys.write(&self.bus.memory, &wqe.segments, data, Access::LocalWrite).is_err() {
            self.fail_receive(number, wqe, CompletionError::LOCAL_PROTECTION);
            return Err(CompletionError::REMOTE_OPERATION);
        }
        Ok(())
    }

    fn receive_datagram(&mut self, message: &Message, from_gid: Gid) {
        const DEFAULT_PKEY: u32 = 0xffff;
        let found = self.objects.qps.iter().find(|&(&number, qp)| match qp.service() {
            Service::Management => message.to_qp == 1,
            Service::Datagram => message.to_qp == number,
            _ => false,
        });
        let Some((&number, _)) = found.filter(|(_, qp)| qp.can_receive()) else { return };
        let Some(wqe) = self.take_receive(number) else {
            return self.count(number, QCounter::OutOfBuffer);
        };
        let has_ipv4_header = self.port.link == Link::Roce;
        let mut data = vec![0; GRH_SIZE];
        if has_ipv4_header {
            Part(20).fill(&mut data, &ipv4_header(from_gid, message));
        }
        data.extend(&message.data);
        if self.fill_receive(number, &wqe, &data).is_ok() {
            let plain = received(message, &wqe, CompletionKind::Received, DEFAULT_PKEY);
            self.finish_receive(
                number,
                Completion { length: data.len(), has_ipv4_header, ..plain },
            );
        }
    }
}

fn received(message: &Message, wqe: &ReceiveWqe, kind: CompletionKind, value: u32) -> Completion {
    Completion {
        kind,
        wqe_index: wqe.index,
        length: message.data.len(),
        immediate: value,
        source_qp: message.from_qp,
        source_lid: message.from_lid,
        ..Completion::default()
    }
}

/// The header that a RoCE v2 datagram would have come with. ib_core checks its checksum.
fn ipv4_header(from: Gid, message: &Message) -> [u8; 20] {
    const HEADERS: usize = 52;
    const ADDRESS_IN_GID: Part = Part(12);
    let mut header = [0x45, 0, 0, 0, 0, 0, 0x40, 0, 64, 17, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    bytes(2, 2).set(&mut header, (message.data.len() + HEADERS) as u64);
    Part(12).fill(&mut header, ADDRESS_IN_GID.of(&from));
    Part(16).fill(&mut header, ADDRESS_IN_GID.of(&message.to.gid));
    let checksum = !internet_sum(&header);
    bytes(10, 2).set(&mut header, checksum);
    header
}

//! The sending side of a QP. It has one message under way at a time.

use std::time::Instant;

use super::{Message, Operation, Reply};
use crate::counters::QCounter;
use crate::field::{Field, Part, bits, bytes};
use crate::function::Function;
use crate::keys::{Access, Denied, Segment};
use crate::port::Address;
use crate::queues::{CompletionError, Qp, QpState, SendWqe, Service, Wait};

/// The body of a read or a write.
mod rdma {
    use super::{Field, Part, bytes};
    pub const REMOTE_ADDRESS: Field = bytes(0, 8);
    pub const REMOTE_KEY: Field = bytes(8, 4);
    pub const SEGMENTS: Part = Part(16);
}

impl From<Denied> for CompletionError {
    fn from(_: Denied) -> Self {
        Self::LOCAL_PROTECTION
    }
}

impl Function {
    /// Works through a QP's sends, up to one that needs the network.
    pub fn next_message(&mut self, number: u32) -> Option<(SendWqe, Message)> {
        loop {
            let qp = self.objects.qps.get_mut(&number)?;
            if qp.state == QpState::Error {
                self.flush(number);
                return None;
            }
            if qp.state != QpState::ReadyToSend || qp.attempts.wait.is_some() {
                return None;
            }
            let wqe = qp.sends.next_send(&self.bus.memory)?;
            let end = match (qp.injected_error.take(), wqe.opcode()) {
                (Some(error), _) => Err(error),
                (None, SendWqe::NOP) => Ok(()),
                (None, SendWqe::UMR) => {
                    self.objects.keys.modify(&self.bus.memory, &wqe.bytes).map_err(Into::into)
                }
                (None, _) => match self.message(number, &wqe) {
                    Ok(message) => {
                        self.port.sent.count(message.data.len());
                        return Some((wqe, message));
                    }
                    Err(error) => Err(error),
                },
            };
            self.finish_send(number, &wqe, end.map(|()| 0));
        }
    }

    /// Takes the reply to a message, or the lack of one.
    pub fn take_reply(&mut self, number: u32, wqe: &SendWqe, sent: &Message, reply: Option<Reply>) {
        // A QP that is connected to itself can have failed meanwhile.
        let is_sending = |qp: &&mut Qp| qp.state == QpState::ReadyToSend;
        let Some(qp) = self.objects.qps.get_mut(&number).filter(is_sending) else { return };
        match reply {
            None if qp.service() == Service::Reliable => {
                let until = Instant::now() + qp.ack_timeout();
                qp.attempts.wait = Some(Wait { until, is_for_ack: true });
            }
            None => self.finish_send(number, wqe, Ok(sent.data.len())),
            Some(Reply::Ack(data)) => {
                self.port.received.count(data.len());
                let end = match sent.operation {
                    Operation::Read { .. } => self.store_read(wqe, &data),
                    _ => Ok(sent.data.len()),
                };
                self.finish_send(number, wqe, end);
            }
            Some(Reply::ReceiverNotReady { retry_after }) => {
                self.port.received.count(0);
                qp.attempts.rnr_naks += 1;
                if qp.rnr_retry_limit().is_some_and(|limit| qp.attempts.rnr_naks > limit) {
                    self.count(number, QCounter::ReqRnrRetriesExceeded);
                    self.finish_send(number, wqe, Err(CompletionError::RNR_RETRIES_EXCEEDED));
                } else {
                    let until = Instant::now() + retry_after;
                    qp.attempts.wait = Some(Wait { until, is_for_ack: false });
                    self.count(number, QCounter::RnrNakRetryErr);
                }
            }
            Some(Reply::Nak(error)) => {
                self.port.received.count(0);
                if error == CompletionError::REMOTE_ACCESS {
                    self.count(number, QCounter::ReqRemoteAccessErrors);
                } else if error == CompletionError::REMOTE_INVALID_REQUEST {
                    self.count(number, QCounter::ReqRemoteInvalidRequest);
                }
                self.finish_send(number, wqe, Err(error));
            }
        }
    }

    /// Ends the waits that are over. Receives ring no doorbell, so failed QPs are flushed here too.
    pub fn run_qp_timers(&mut self, now: Instant) {
        let mut timed_out = Vec::new();
        for (&number, qp) in &mut self.objects.qps {
            let ended = qp.attempts.wait.take_if(|wait| wait.until <= now);
            if ended.is_some() || qp.state == QpState::Error {
                self.objects.rung.insert(number);
            }
            if ended.is_some_and(|wait| wait.is_for_ack) && qp.state == QpState::ReadyToSend {
                qp.attempts.timeouts += 1;
                let is_last = qp.attempts.timeouts > qp.retry_limit();
                qp.injected_error = is_last.then_some(CompletionError::RETRIES_EXCEEDED);
                timed_out.push((number, is_last));
            }
        }
        for (number, is_last) in timed_out {
            self.count(number, QCounter::LocalAckTimeoutErr);
            if is_last {
                self.count(number, QCounter::ReqTransportRetriesExceeded);
            }
        }
    }

    fn message(&self, number: u32, wqe: &SendWqe) -> Result<Message, CompletionError> {
        let qp = &self.objects.qps[&number];
        match qp.service() {
            Service::Reliable => self.connected_message(number, qp, wqe),
            Service::Datagram => self.datagram(number, wqe),
            Service::Management => self.datagram(1, wqe),
            Service::Other => Err(CompletionError::LOCAL_QP_OPERATION),
        }
    }

    fn connected_message(
        &self,
        from_qp: u32,
        qp: &Qp,
        wqe: &SendWqe,
    ) -> Result<Message, CompletionError> {
        let (body, immediate) = (wqe.body(), wqe.immediate());
        let gather = |segments| self.objects.keys.gather(&self.bus.memory, segments);
        let remote = |length| Segment {
            key: rdma::REMOTE_KEY.u32(body),
            address: rdma::REMOTE_ADDRESS.get(body),
            length,
        };
        let (operation, data) = match wqe.opcode() {
            SendWqe::SEND => (Operation::Send, gather(body)?),
            SendWqe::SEND_WITH_IMMEDIATE => {
                (Operation::SendWithImmediate(immediate), gather(body)?)
            }
            SendWqe::SEND_WITH_INVALIDATE => {
                (Operation::SendWithInvalidate { key: immediate }, gather(body)?)
            }
            opcode @ (SendWqe::WRITE | SendWqe::WRITE_WITH_IMMEDIATE) => {
                let data = gather(rdma::SEGMENTS.of(body))?;
                let immediate = (opcode == SendWqe::WRITE_WITH_IMMEDIATE).then_some(immediate);
                (Operation::Write { target: remote(data.len()), immediate }, data)
            }
            SendWqe::READ => {
                let length = Segment::total(&Segment::list(rdma::SEGMENTS.of(body)));
                (Operation::Read { source: remote(length) }, Vec::new())
            }
            _ => return Err(CompletionError::LOCAL_QP_OPERATION),
        };
        let (to, to_qp) = qp.peer();
        Ok(Message { to, to_qp, from_lid: self.port.lid(), from_qp, operation, data })
    }

    fn datagram(&self, from_qp: u32, wqe: &SendWqe) -> Result<Message, CompletionError> {
        const REMOTE_QP: Field = bytes(9, 3);
        const REMOTE_LID: Field = bytes(14, 2);
        const SOURCE_GID_INDEX: Field = bits(28 * 8 + 4, 8);
        const REMOTE_GID: Part = Part(32);
        const SEGMENTS: Part = Part(48);
        let body = wqe.body();
        let from_gid = self.port.gids.get(&SOURCE_GID_INDEX.u32(body)).copied().unwrap_or_default();
        Ok(Message {
            to: Address { lid: REMOTE_LID.get(body) as u16, gid: REMOTE_GID.array(body) },
            to_qp: REMOTE_QP.u32(body),
            from_lid: self.port.lid(),
            from_qp,
            operation: Operation::Datagram { from_gid },
            data: self.objects.keys.gather(&self.bus.memory, SEGMENTS.of(body))?,
        })
    }

    fn store_read(&self, wqe: &SendWqe, data: &[u8]) -> Result<usize, CompletionError> {
        let segments = Segment::list(rdma::SEGMENTS.of(wqe.body()));
        self.objects.keys.write(&self.bus.memory, &segments, data, Access::LocalWrite)?;
        Ok(data.len())
    }
}

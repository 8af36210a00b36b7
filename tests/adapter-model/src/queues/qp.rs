//! Queue pairs: their context, their states, and how they fail.

use std::time::{Duration, Instant};

use super::ring::{Pages, Ring};
use super::work::{BLOCK_SIZE, ReceiveWqe, SendWqe, WorkQueue};
use super::{Completion, CompletionError, CompletionKind, Event, EventType, QpEvent};
use crate::counters::QCounter;
use crate::field::{Field, Part, bits};
use crate::function::Function;
use crate::port::Address;

/// The context of a QP.
mod qpc {
    use super::{Field, Part, bits};
    /// Where commands have it.
    pub const IN_COMMAND: Part = Part(0x18);
    pub const SIZE: usize = 0xe8;
    pub const STATE: Field = bits(0x00, 4);
    pub const SERVICE_TYPE: Field = bits(0x08, 8);
    pub const PM_STATE: Field = bits(0x13, 2);
    pub const PD: Field = bits(0x28, 24);
    pub const MTU: Field = bits(0x40, 3);
    pub const LOG_RQ_SIZE: Field = bits(0x49, 4);
    pub const LOG_RQ_STRIDE: Field = bits(0x4d, 3);
    pub const NO_SQ: Field = bits(0x50, 1);
    pub const LOG_SQ_SIZE: Field = bits(0x51, 4);
    pub const COUNTER_SET_ID: Field = bits(0x60, 8);
    pub const USER_INDEX: Field = bits(0x88, 24);
    pub const LOG_PAGE_SIZE: Field = bits(0xa3, 5);
    pub const REMOTE_QPN: Field = bits(0xa8, 24);
    pub const PRIMARY_PATH: Part = Part(0x18);
    pub const PATH_SIZE: usize = 44;
    pub const REMOTE_LID: Field = bits(0xf0, 16);
    pub const ACK_TIMEOUT: Field = bits(0x100, 5);
    pub const REMOTE_GID: Part = Part(0x28);
    pub const LOG_SRA_MAX: Field = bits(0x388, 3);
    pub const RETRY_COUNT: Field = bits(0x38d, 3);
    pub const RNR_RETRY: Field = bits(0x390, 3);
    pub const NEXT_SEND_PSN: Field = bits(0x3c8, 24);
    pub const CQN_SND: Field = bits(0x3e8, 24);
    pub const LOG_RRA_MAX: Field = bits(0x488, 3);
    pub const REMOTE_RIGHTS: Field = bits(0x490, 3);
    pub const PAGE_OFFSET: Field = bits(0x494, 6);
    pub const MIN_RNR_NAK: Field = bits(0x4a3, 5);
    pub const NEXT_RCV_PSN: Field = bits(0x4a8, 24);
    pub const CQN_RCV: Field = bits(0x4e8, 24);
    pub const DBR_ADDR: Field = bits(0x500, 64);
    pub const Q_KEY: Field = bits(0x540, 32);
    pub const RQ_TYPE: Field = bits(0x565, 3);
    pub const SRQN: Field = bits(0x568, 24);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QpState {
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    Error = 6,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Reliable,
    Datagram,
    /// QP 1, which has a number of its own inside the adapter.
    Management,
    /// It can only register memory.
    Other,
}

/// How the oldest send has fared so far.
#[derive(Default)]
pub struct Attempts {
    pub timeouts: u32,
    pub rnr_naks: u32,
    pub wait: Option<Wait>,
}

pub struct Wait {
    pub until: Instant,
    pub is_for_ack: bool,
}

pub struct Qp {
    context: [u8; qpc::SIZE],
    pub state: QpState,
    pub sends: WorkQueue,
    receives: WorkQueue,
    pub attempts: Attempts,
    /// The next send fails with this.
    pub injected_error: Option<CompletionError>,
}

impl Qp {
    /// From the input of CREATE_QP. Its buffer holds the receive queue, and then the send queue.
    pub fn new(input: &[u8]) -> Self {
        const PAGES: Part = Part(0x110);
        let context: [u8; qpc::SIZE] = qpc::IN_COMMAND.array(input);
        let get = |field: Field| field.get(&context);
        let entries = |none: Field, log: Field| if get(none) == 0 { 1 << get(log) } else { 0 };
        let pages = Pages::new(PAGES.of(input), get(qpc::LOG_PAGE_SIZE), get(qpc::PAGE_OFFSET));
        let receives = Ring {
            pages: pages.clone(),
            entries: entries(qpc::RQ_TYPE, qpc::LOG_RQ_SIZE),
            entry_size: 16 << get(qpc::LOG_RQ_STRIDE),
        };
        let sends = Ring {
            pages: pages.after(receives.entries as usize * receives.entry_size),
            entries: entries(qpc::NO_SQ, qpc::LOG_SQ_SIZE),
            entry_size: BLOCK_SIZE,
        };
        Self {
            context,
            state: QpState::Reset,
            sends: WorkQueue::for_sends(sends, get(qpc::DBR_ADDR)),
            receives: WorkQueue::for_receives(receives, get(qpc::DBR_ADDR)),
            attempts: Attempts::default(),
            injected_error: None,
        }
    }

    /// Takes the attributes that a transition requires from its input. Optional ones are ignored.
    pub fn modify(&mut self, state: QpState, input: &[u8]) {
        use qpc::*;
        let new = IN_COMMAND.of(input);
        let (takes_path, fields): (bool, &[Field]) = match (self.state, state) {
            (QpState::Reset, QpState::Init) => {
                (true, &[COUNTER_SET_ID, Q_KEY, REMOTE_RIGHTS, PM_STATE])
            }
            (QpState::Init, QpState::ReadyToReceive) => {
                (true, &[REMOTE_QPN, MTU, NEXT_RCV_PSN, MIN_RNR_NAK, LOG_RRA_MAX])
            }
            (QpState::ReadyToReceive, QpState::ReadyToSend) => {
                (false, &[ACK_TIMEOUT, RETRY_COUNT, RNR_RETRY, NEXT_SEND_PSN, LOG_SRA_MAX])
            }
            _ => (false, &[]),
        };
        if takes_path {
            PRIMARY_PATH.fill(&mut self.context, &PRIMARY_PATH.array::<PATH_SIZE>(new));
        }
        for field in fields {
            field.copy(new, &mut self.context);
        }
        if state == QpState::Reset {
            (self.sends.consumed, self.receives.consumed) = (0, 0);
            self.attempts = Attempts::default();
        }
        self.state = state;
    }

    /// Fills the output of QUERY_QP.
    pub fn report(&self, output: &mut [u8]) {
        qpc::IN_COMMAND.fill(output, &self.context);
        qpc::STATE.set(qpc::IN_COMMAND.of_mut(output), self.state as u8);
    }

    pub fn service(&self) -> Service {
        match qpc::SERVICE_TYPE.get(&self.context) {
            0 => Service::Reliable,
            2 => Service::Datagram,
            8 => Service::Management,
            _ => Service::Other,
        }
    }

    pub fn can_receive(&self) -> bool {
        matches!(self.state, QpState::ReadyToReceive | QpState::ReadyToSend)
    }

    pub fn pd(&self) -> u32 {
        qpc::PD.u32(&self.context)
    }

    /// The address and the QP that it is connected to.
    pub fn peer(&self) -> (Address, u32) {
        let lid = qpc::REMOTE_LID.get(&self.context) as u16;
        let address = Address { lid, gid: qpc::REMOTE_GID.array(&self.context) };
        (address, qpc::REMOTE_QPN.u32(&self.context))
    }

    pub fn retry_limit(&self) -> u32 {
        qpc::RETRY_COUNT.u32(&self.context)
    }

    /// 7 stands for no limit.
    pub fn rnr_retry_limit(&self) -> Option<u32> {
        Some(qpc::RNR_RETRY.u32(&self.context)).filter(|&limit| limit != 7)
    }

    /// 0 stands for no timeout, and gets the longest one, of over two hours.
    pub fn ack_timeout(&self) -> Duration {
        let exponent = qpc::ACK_TIMEOUT.get(&self.context);
        Duration::from_nanos(4096 << if exponent == 0 { 31 } else { exponent })
    }

    /// How long it asks a sender to wait. InfiniBand's codes double it every two steps, and 0 is the longest.
    pub fn rnr_delay(&self) -> Duration {
        let code = qpc::MIN_RNR_NAK.get(&self.context);
        let code = if code == 0 { 32 } else { code };
        Duration::from_micros((10 + 5 * (code % 2)) << (code / 2))
    }

    fn shared_queue(&self) -> Option<u32> {
        const SHARED: u64 = 1;
        (qpc::RQ_TYPE.get(&self.context) == SHARED).then(|| qpc::SRQN.u32(&self.context))
    }
}

impl Function {
    pub fn count(&mut self, number: u32, counter: QCounter) {
        if let Some(qp) = self.objects.qps.get(&number) {
            self.objects.counters.add(qpc::COUNTER_SET_ID.u32(&qp.context), counter, 1);
        }
    }

    pub fn take_receive(&mut self, number: u32) -> Option<ReceiveWqe> {
        let qp = self.objects.qps.get_mut(&number)?;
        match qp.shared_queue() {
            Some(srq) => self.objects.shared_queues.get_mut(&srq)?.take_receive(&self.bus.memory),
            None => qp.receives.take_receive(&self.bus.memory),
        }
    }

    /// Ends the oldest send, with the length that it moved or with an error.
    pub fn finish_send(&mut self, number: u32, wqe: &SendWqe, end: Result<usize, CompletionError>) {
        let Some(qp) = self.objects.qps.get_mut(&number) else { return };
        qp.sends.finish_send(wqe);
        qp.attempts = Attempts::default();
        let completion = Completion {
            kind: if end.is_ok() { CompletionKind::Sent } else { CompletionKind::SendFailed },
            wqe_index: wqe.index,
            send_opcode: wqe.opcode(),
            length: end.unwrap_or(0),
            error: end.err(),
            ..Completion::default()
        };
        if end.is_err() || wqe.wants_completion() {
            self.complete_on_qp(number, qpc::CQN_SND, completion);
        }
        if let Err(error) = end {
            self.count(number, QCounter::ReqCqeError);
            match error {
                CompletionError::FLUSHED => self.count(number, QCounter::ReqCqeFlushError),
                _ => self.fail_qp(number),
            }
        }
    }

    pub fn finish_receive(&mut self, number: u32, completion: Completion) {
        self.complete_on_qp(number, qpc::CQN_RCV, completion);
    }

    pub fn fail_receive(&mut self, number: u32, wqe: &ReceiveWqe, error: CompletionError) {
        let (kind, wqe_index) = (CompletionKind::ReceiveFailed, wqe.index);
        let completion = Completion { kind, wqe_index, error: Some(error), ..Default::default() };
        self.finish_receive(number, completion);
        self.count(number, QCounter::RespCqeError);
        match error {
            CompletionError::FLUSHED => self.count(number, QCounter::RespCqeFlushError),
            _ => self.fail_qp(number),
        }
    }

    /// Moves a QP to the error state.
    pub fn fail_qp(&mut self, number: u32) {
        let Some(qp) = self.objects.qps.get_mut(&number) else { return };
        let before = std::mem::replace(&mut qp.state, QpState::Error);
        if before != QpState::Error && qp.shared_queue().is_some() {
            self.raise(Event::of_queue(EventType::Qp(QpEvent::LastWqeReached), number));
        }
        self.flush(number);
    }

    pub fn fail_qp_with_event(&mut self, number: u32, event: QpEvent) {
        self.raise(Event::of_queue(EventType::Qp(event), number));
        self.fail_qp(number);
    }

    /// Fails all that is posted to a QP in the error state.
    pub fn flush(&mut self, number: u32) {
        while let Some(qp) = self.objects.qps.get_mut(&number) {
            if let Some(wqe) = qp.sends.next_send(&self.bus.memory) {
                self.finish_send(number, &wqe, Err(CompletionError::FLUSHED));
            } else if let Some(wqe) = qp.receives.take_receive(&self.bus.memory) {
                self.fail_receive(number, &wqe, CompletionError::FLUSHED);
            } else {
                return;
            }
        }
    }

    fn complete_on_qp(&mut self, queue: u32, cq: Field, completion: Completion) {
        let Some(Qp { context, .. }) = self.objects.qps.get(&queue) else { return };
        let (cq, user_index) = (cq.u32(context), qpc::USER_INDEX.u32(context));
        self.complete(cq, &Completion { queue, user_index, ..completion });
    }
}

//! Kinds of counter, what a rise of each means, and the counters that every driver has.

use self::CounterKind::*;
use crate::model::{Cause, Hypothesis, WcStatus};

/// What a counter counts. A driver's row gives each of its counters a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CounterKind {
    Received,
    Sent,
    /// A send completed.
    Completed,
    /// An acknowledgement timed out, so a packet was sent again. Normal under load.
    Retry,
    /// A packet was sent again before any timeout. Normal under load.
    EarlyRetry,
    /// The peer had no receive posted, and the send will be tried again.
    PeerNotReady,
    /// This host had no receive posted. Dropped datagrams may count too.
    NotReady,
    /// This host asked for a packet again. Normal under load.
    OutOfSequence,
    /// A peer sent a request again, because the answer did not reach it. Normal under load.
    Duplicate,
    RetriesExceeded,
    RnrRetriesExceeded,
    /// The peer refused access to its memory.
    AccessRefused,
    /// This host refused access to its memory.
    AccessDenied,
    RemoteOperation,
    LocalProtection,
    LocalLength,
    /// A completion failed, for any reason; flushes count too.
    ErrorCompletion,
    Flush,
    /// As `ErrorCompletion` and `Flush`, where a driver counts those of send queues apart.
    SendError,
    SendFlush,
    /// This host was asked to slow down. Normal under load, and counted for all functions of a port together.
    Congestion,
    /// This host got marked packets, and asked their sender to slow down.
    CongestionNotified,
    /// The port had a packet to send, and the switch no room for it. Normal under load.
    CreditWait,
    /// The port dropped packets that it should have sent.
    Discard,
    LinkError,
    LinkDowned,
    PartitionViolation,
    /// A peer's connection manager asked for more time: it is alive, and its service is slow.
    PeerBusy,
}

/// The kinds that count completions of one status, the most telling first.
pub const STATUS_COUNTERS: [(CounterKind, WcStatus); 7] = [
    (RetriesExceeded, WcStatus::RETRY_EXC_ERR),
    (RnrRetriesExceeded, WcStatus::RNR_RETRY_EXC_ERR),
    (AccessRefused, WcStatus::REM_ACCESS_ERR),
    (AccessDenied, WcStatus::LOC_ACCESS_ERR),
    (LocalProtection, WcStatus::LOC_PROT_ERR),
    (LocalLength, WcStatus::LOC_LEN_ERR),
    (RemoteOperation, WcStatus::REM_OP_ERR),
];

/// The kinds that count faults of the link itself.
pub const LINK_COUNTERS: [(CounterKind, Hypothesis); 4] = [
    (LinkError, Hypothesis::likely(Cause::LinkErrors, &[])),
    (LinkDowned, Hypothesis::likely(Cause::LinkFlapping, &[])),
    (Discard, Hypothesis::possible(Cause::Congestion, &[Cause::MtuMismatch, Cause::PortDown])),
    (PartitionViolation, Hypothesis::likely(Cause::PkeyMismatch, &[])),
];

impl CounterKind {
    /// The kinds that count packets which had to be sent again.
    pub(crate) const REPEATS: &[Self] = &[Retry, EarlyRetry, Duplicate, OutOfSequence];

    /// Whether it counts faults of the link, or requests that failed for a known reason.
    pub(crate) fn is_error(self) -> bool {
        LINK_COUNTERS.iter().any(|(kind, _)| *kind == self)
            || STATUS_COUNTERS.iter().any(|(kind, _)| *kind == self)
    }

    /// Whether it counts healthy traffic, and so is of interest only beside others.
    pub fn is_traffic(self) -> bool {
        matches!(self, Received | Sent | Completed)
    }
}

/// A counter that the core keeps for every driver.
pub struct CoreCounter {
    /// Below the port's folder in sysfs.
    pub path: &'static str,
    pub meaning: CounterKind,
    /// The width at which it stops rising, if it does.
    pub saturates_at_bits: Option<u8>,
}

const fn core(path: &'static str, meaning: CounterKind, bits: Option<u8>) -> CoreCounter {
    CoreCounter { path, meaning, saturates_at_bits: bits }
}

pub const CORE_COUNTERS: &[CoreCounter] = &[
    core("counters/port_rcv_packets", Received, None),
    core("counters/port_xmit_packets", Sent, None),
    core("counters/symbol_error", LinkError, Some(16)),
    core("counters/link_error_recovery", LinkError, Some(8)),
    core("counters/local_link_integrity_errors", LinkError, Some(4)),
    core("counters/excessive_buffer_overrun_errors", LinkError, Some(4)),
    core("counters/port_rcv_errors", LinkError, Some(16)),
    core("counters/link_downed", LinkDowned, Some(8)),
    core("counters/port_xmit_discards", Discard, Some(16)),
    core("counters/port_xmit_wait", CreditWait, Some(32)),
    core("counters/port_xmit_constraint_errors", PartitionViolation, Some(8)),
    core("counters/port_rcv_constraint_errors", PartitionViolation, Some(8)),
    core("cm_rx_msgs/mra", PeerBusy, None),
];

impl CoreCounter {
    /// Its name in events: the file's name, with the folder where that alone says too little.
    pub fn name(&self) -> &'static str {
        self.path.trim_start_matches("counters/")
    }
}

/// What the core's counter of that name counts.
pub fn core_kind(name: &str) -> Option<CounterKind> {
    CORE_COUNTERS.iter().find(|counter| counter.name() == name).map(|counter| counter.meaning)
}

//! The counters that the model keeps. All others read as zero.

use std::collections::HashMap;

use crate::field::{Field, bits};

/// A transport counter, one of the port's `hw_counters`. Its value is its bit position in the output
/// of QUERY_Q_COUNTER.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum QCounter {
    RxWriteRequests = 0x80,
    RxReadRequests = 0xc0,
    OutOfBuffer = 0x180,
    OutOfSequence = 0x1c0,
    RnrNakRetryErr = 0x240,
    PacketSeqErr = 0x280,
    LocalAckTimeoutErr = 0x300,
    ReqRnrRetriesExceeded = 0x380,
    RespLocalLengthError = 0x3c0,
    RespCqeError = 0x480,
    ReqCqeError = 0x4a0,
    ReqRemoteInvalidRequest = 0x500,
    ReqRemoteAccessErrors = 0x540,
    RespRemoteAccessErrors = 0x560,
    ReqTransportRetriesExceeded = 0x5a0,
    RespCqeFlushError = 0x5e0,
    ReqCqeFlushError = 0x600,
}

/// The transport counters, by the counter set that QPs are bound to.
#[derive(Default)]
pub struct QCounters(HashMap<(u32, QCounter), u64>);

impl QCounters {
    pub fn add(&mut self, set: u32, counter: QCounter, amount: u64) {
        *self.0.entry((set, counter)).or_default() += amount;
    }

    pub fn report(&self, set: u32, output: &mut [u8]) {
        for (&(_, counter), &value) in self.0.iter().filter(|((own, _), _)| *own == set) {
            bits(counter as usize, 32).set(output, value);
        }
    }
}

/// A counter of the link, one of the port's `counters`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LinkCounter {
    SymbolError,
    LinkDowned,
    PortRcvErrors,
    PortXmitWait,
    /// An Ethernet port's, which ethtool shows.
    PausesReceived,
}

impl LinkCounter {
    /// Its group in the PPCNT register, and its place there.
    pub(crate) fn place(self) -> (u64, Field) {
        const IEEE_802_3: u64 = 0;
        const INFINIBAND: u64 = 0x20;
        match self {
            Self::SymbolError => (INFINIBAND, bits(0, 16)),
            Self::LinkDowned => (INFINIBAND, bits(0x18, 8)),
            Self::PortRcvErrors => (INFINIBAND, bits(0x20, 16)),
            Self::PortXmitWait => (INFINIBAND, bits(0x120, 32)),
            Self::PausesReceived => (IEEE_802_3, bits(0x440, 64)),
        }
    }
}

/// RDMA traffic in one direction.
#[derive(Default)]
pub struct Traffic {
    pub packets: u64,
    pub octets: u64,
}

impl Traffic {
    /// Counts a message as the packets that would carry it.
    pub fn count(&mut self, length: usize) {
        const MTU: usize = 1024;
        const HEADERS: usize = 58;
        let packets = length.div_ceil(MTU).max(1);
        self.packets += packets as u64;
        self.octets += (length + packets * HEADERS) as u64;
    }
}

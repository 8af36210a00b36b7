//! A mount that is slow, as data.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Slowdown {
    pub kind: RequestKind,
    pub latency: Duration,
    pub usual: Duration,
    pub reason: SlowReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RequestKind {
    Reads,
    Writes,
    Lookups,
}

#[derive(Clone, Copy, Debug)]
pub enum SlowReason {
    /// Replies take their usual time, and the rest is spent before sending.
    Backlog,
    /// The share is of the seconds in which any packet was repeated.
    Loss {
        percent: f64,
        site: LossSite,
    },
    /// Packets are repeated, but only after timeouts, which a slow path causes too.
    Timeouts,
    /// A receiver asks others to hold back. A sender is asked to.
    Congestion {
        is_receiver: bool,
        by_pauses: bool,
    },
    /// Another kind of request takes only this long.
    OthersAreFast(Duration),
    ProbeIsFast(Duration),
    ProbeIsSlow(Duration),
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub enum LossSite {
    /// This host's port receives damaged packets.
    OwnLink,
    /// It discards packets that it should send.
    OwnPort,
    Elsewhere,
}

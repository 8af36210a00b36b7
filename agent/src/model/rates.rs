//! How much work a mount, a port or nfsd did in an interval, and how long that took.

use std::ops::AddAssign;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The requests that an NFS/RDMA mount finished. The subject has every path at which it is mounted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NfsActivity {
    pub interval_ms: u64,
    pub reads: Operations,
    pub writes: Operations,
    /// GETATTR, ACCESS and LOOKUP, which a server mostly answers from memory.
    pub lookups: Operations,
    pub others: Operations,
    /// Requests that were sent more than once.
    pub retransmissions: u64,
}

impl NfsActivity {
    pub(crate) fn total(&self) -> Operations {
        let mut total = self.reads;
        [self.writes, self.lookups, self.others].into_iter().for_each(|more| total += more);
        total
    }
}

/// Sums over finished requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Operations {
    pub operations: u64,
    /// Sent and received, with headers.
    pub bytes: u64,
    /// Waiting to be sent.
    pub queue_ms: u64,
    /// From sending to the reply.
    pub reply_ms: u64,
}

impl Operations {
    pub(crate) fn total_ms(self) -> u64 {
        self.queue_ms.saturating_add(self.reply_ms)
    }

    /// The share of one request in a sum of milliseconds.
    pub(crate) fn each(self, sum_ms: u64) -> Duration {
        Duration::from_micros(sum_ms.saturating_mul(1000) / self.operations.max(1))
    }

    /// What was added since `earlier`.
    pub(crate) fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            operations: with(self.operations, other.operations),
            bytes: with(self.bytes, other.bytes),
            queue_ms: with(self.queue_ms, other.queue_ms),
            reply_ms: with(self.reply_ms, other.reply_ms),
        }
    }
}

impl AddAssign for Operations {
    fn add_assign(&mut self, more: Self) {
        *self = self.combine(more, u64::saturating_add);
    }
}

/// What this host's NFS server did, over any transport.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NfsdActivity {
    pub interval_ms: u64,
    pub operations: u64,
    pub bytes: u64,
    pub threads: u32,
    /// Of the samples, one a second, those in which no thread was idle.
    pub busy_percent: u32,
    /// The kernel function in which most blocked threads slept at the last of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_in: Option<String>,
}

/// What passed through a port. What its driver does not count is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PortTraffic {
    pub interval_ms: u64,
    /// The link's rate. A soft device has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_mbps: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub octets: Option<Directions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packets: Option<Directions>,
    /// Ethernet's pause frames, for the whole link and for single priorities (PFC).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pauses: Option<Directions>,
    /// Blocks that forward error correction could not repair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fec_errors: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Directions {
    pub received: u64,
    pub sent: u64,
}

/// A count as a rate a second.
pub(crate) fn per_second(count: u64, interval_ms: u64) -> f64 {
    count as f64 * 1000.0 / interval_ms.max(1) as f64
}

/// A number with a metric prefix, in about three digits: `0.4`, `187`, `1.5k`, `92G`.
pub(crate) fn scaled(number: f64) -> String {
    let steps = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, prefix) = steps.into_iter().find(|&(unit, _)| number >= unit).unwrap_or((1.0, ""));
    let decimals = usize::from(number > 0.0 && number / unit < 9.95);
    format!("{:.decimals$}{prefix}", number / unit)
}

/// `187 requests/s, 1.5MB/s, 5.2 ms each (0.1 ms queued)`
pub(crate) fn load_in_words(load: Operations, interval_ms: u64) -> String {
    let rate = |count| scaled(per_second(count, interval_ms));
    let time = |sum| super::probe::brief(load.each(sum));
    let (operations, bytes) = (rate(load.operations), rate(load.bytes));
    let (total, queued) = (time(load.total_ms()), time(load.queue_ms));
    format!("{operations} requests/s, {bytes}B/s, {total} each ({queued} of it queued)")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_number_keeps_about_three_digits() {
        let shown = [0.0, 0.4, 9.96, 187.0, 1500.0, 92.4e9].map(super::scaled);
        assert_eq!(shown, ["0", "0.4", "10", "187", "1.5k", "92G"]);
    }
}

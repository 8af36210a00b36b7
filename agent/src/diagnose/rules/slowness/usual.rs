//! What is usual for one kind of request, and whether a reading is slow beside that.

use std::time::Duration;

use crate::model::{Operations, per_second};

/// Readings before anything is judged, and how many the average is over.
const LEARNING: u32 = 3;
const MEMORY: u32 = 12;
/// A reading of fewer requests teaches nothing.
const FEWEST_REQUESTS: u64 = 5;
/// A request is slow from this many times its usual time. The second is enough once a mount is
/// slow, or beside packet loss that is new.
const SLOW: f64 = 4.0;
const STILL_SLOW: f64 = 2.0;
/// A smaller difference is not worth a warning.
const NOTICEABLE_MS: f64 = 5.0;
/// Nor are requests so few that one is under way for less than this share of the time.
const NOTICEABLE_LOAD: f64 = 0.25;
/// If this host gets this many times the usual from the server, it has only asked for more.
const MORE_LOAD: f64 = 1.5;

/// One kind of request in one reading, beside all that this host asked of the server.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// Of one request.
    pub latency_ms: f64,
    pub reply_ms: f64,
    /// The latency over the number of requests that were under way. A deeper queue leaves it as it is.
    cost_ms: f64,
    server_requests: f64,
    server_bytes: f64,
}

impl Sample {
    pub fn new(own: Operations, of_server: Operations, interval_ms: u64) -> Self {
        let millis = |sum| own.each(sum).as_secs_f64() * 1000.0;
        let under_way = of_server.total_ms() as f64 / interval_ms.max(1) as f64;
        Self {
            latency_ms: millis(own.total_ms()),
            reply_ms: millis(own.reply_ms),
            cost_ms: millis(own.total_ms()) / under_way.max(1.0),
            server_requests: per_second(of_server.operations, interval_ms),
            server_bytes: per_second(of_server.bytes, interval_ms),
        }
    }

    pub fn latency(self) -> Duration {
        Duration::try_from_secs_f64(self.latency_ms / 1000.0).unwrap_or_default()
    }

    pub fn is_slow(self, usual: Self, is_suspected: bool) -> bool {
        let factor = if is_suspected { STILL_SLOW } else { SLOW };
        self.latency_ms >= (usual.latency_ms * factor).max(usual.latency_ms + NOTICEABLE_MS)
            && self.latency_ms / 1000.0 * self.server_requests >= NOTICEABLE_LOAD
            && self.cost_ms >= usual.cost_ms * factor * 0.75
            && self.server_requests <= usual.server_requests * MORE_LOAD
            && self.server_bytes <= usual.server_bytes * MORE_LOAD
    }

    /// Whether replies come about as fast as usual.
    pub fn has_usual_replies(self, usual: Self) -> bool {
        self.reply_ms < (usual.reply_ms * STILL_SLOW).max(usual.reply_ms + NOTICEABLE_MS / 2.0)
    }
}

/// A moving average.
#[derive(Clone, Copy, Default)]
pub struct Average {
    value: f64,
    readings: u32,
}

impl Average {
    pub fn learn(&mut self, value: f64) {
        self.readings = (self.readings + 1).min(MEMORY);
        self.value += (value - self.value) / f64::from(self.readings);
    }

    pub fn get(self) -> Option<f64> {
        (self.readings >= LEARNING).then_some(self.value)
    }
}

#[derive(Default)]
pub struct Usual([Average; 5]);

impl Usual {
    pub fn learn(&mut self, own: Operations, sample: Sample) {
        let Sample { latency_ms, reply_ms, cost_ms, server_requests, server_bytes } = sample;
        if own.operations >= FEWEST_REQUESTS {
            let values = [latency_ms, reply_ms, cost_ms, server_requests, server_bytes];
            self.0.iter_mut().zip(values).for_each(|(average, value)| average.learn(value));
        }
    }

    pub fn get(&self) -> Option<Sample> {
        let [latency_ms, reply_ms, cost_ms, server_requests, server_bytes] =
            self.0.map(Average::get);
        Some(Sample {
            latency_ms: latency_ms?,
            reply_ms: reply_ms?,
            cost_ms: cost_ms?,
            server_requests: server_requests?,
            server_bytes: server_bytes?,
        })
    }
}

/// Requests are compared only with those of about their size: within a factor of two.
pub fn size_class(own: Operations) -> u32 {
    (own.bytes / own.operations.max(1)).max(4096).ilog2()
}

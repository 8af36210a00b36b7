//! The limit on QP queries, each of which is a firmware command. All devices share it.

use std::time::Duration;

const QUERIES_PER_SECOND: f64 = 50.0;
/// The queries that may follow an error at full speed: enough for every QP of a big job.
pub const BURST: usize = 16_384;

pub struct Budget {
    pub steady: Bucket,
    /// Only for the QPs that the diagnosis asks about.
    pub burst: Bucket,
}

impl Budget {
    pub fn new(is_limited: bool) -> Self {
        let steady = if is_limited { 1.0 } else { f64::INFINITY };
        Self { steady: Bucket::full(steady), burst: Bucket::full(BURST as f64) }
    }

    pub fn refill(&mut self, elapsed: Duration) {
        let earned = elapsed.as_secs_f64() * QUERIES_PER_SECOND;
        self.steady.add(earned);
        self.burst.add(earned);
    }
}

/// A token bucket that may be overdrawn, since a page of QPs is queried as a whole.
pub struct Bucket {
    tokens: f64,
    capacity: f64,
}

impl Bucket {
    fn full(capacity: f64) -> Self {
        Self { tokens: capacity, capacity }
    }

    pub fn has_tokens(&self) -> bool {
        self.tokens > 0.0
    }

    pub fn add(&mut self, tokens: f64) {
        self.tokens = self.capacity.min(self.tokens + tokens);
    }
}

//! The limit on QP queries, each of which is a firmware command, shared by all devices.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use super::lock;

/// Fifty queries a second.
const PER_QUERY: Duration = Duration::from_millis(20);

/// When the queries made so far are paid for, if there is a limit.
pub struct Budget(Option<Mutex<Instant>>);

impl Budget {
    pub fn new(limited: bool) -> Self {
        Self(limited.then(|| Mutex::new(Instant::now())))
    }

    /// Waits its turn and runs `queries`, which returns how many it really made. If it never returns,
    /// it has cost the other devices only the `expected` number.
    pub fn spend<T>(&self, expected: u32, queries: impl FnOnce() -> (T, u32)) -> T {
        let Some(paid) = &self.0 else { return queries().0 };
        loop {
            let (mut paid, now) = (lock(paid), Instant::now());
            let wait = paid.saturating_duration_since(now);
            if wait.is_zero() {
                *paid = now + PER_QUERY * expected;
                break;
            }
            drop(paid);
            // In short steps, since another's estimate may prove too high.
            thread::sleep(wait.min(PER_QUERY));
        }
        let (result, made) = queries();
        let mut paid = lock(paid);
        *paid = (*paid + PER_QUERY * made).checked_sub(PER_QUERY * expected).unwrap_or(*paid);
        result
    }
}

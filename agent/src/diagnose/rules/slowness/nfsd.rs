//! This host's NFS server is slow if no thread is idle, and it still gets far less done than usual.

use super::usual::Average;
use super::{PAUSE, SLOW_READINGS};
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::model::{Cause, Entry, Hypothesis, NfsdActivity, per_second};

const BUSY_PERCENT: u32 = 80;
/// Of both requests and bytes: larger requests alone lower only the first.
const SHARE_OF_USUAL: f64 = 1.0 / 3.0;

#[derive(Default)]
pub struct Nfsd {
    requests: Average,
    bytes: Average,
    /// How many threads it had when it was last as fast as usual.
    threads: u32,
    slow_readings: u32,
}

impl Nfsd {
    pub fn judge(&mut self, entry: &Entry, activity: &NfsdActivity) -> Option<Signal> {
        let [requests, bytes] =
            [activity.operations, activity.bytes].map(|it| per_second(it, activity.interval_ms));
        let is_slow = |&(usual_requests, usual_bytes): &(f64, f64)| {
            activity.busy_percent >= BUSY_PERCENT
                && requests <= usual_requests * SHARE_OF_USUAL
                && bytes <= usual_bytes * SHARE_OF_USUAL
        };
        let Some((usual, _)) = self.requests.get().zip(self.bytes.get()).filter(is_slow) else {
            self.requests.learn(requests);
            self.bytes.learn(bytes);
            (self.threads, self.slow_readings) = (activity.threads, 0);
            return None;
        };
        self.slow_readings = self.slow_readings.saturating_add(1);
        let problem = Problem::NfsdSlow {
            activity: activity.clone().into(),
            usual,
            usual_threads: self.threads,
        };
        let signal = Signal::of(
            entry,
            Hypothesis::likely(Cause::ServerSlow, &[]),
            Strength::Slowdown,
            problem,
        );
        // If its threads then stop altogether, that is the same incident.
        let scope = Scope::of(Cause::ServerNotResponding, &entry.subject);
        (self.slow_readings >= SLOW_READINGS).then_some(Signal {
            scope,
            repeats: true,
            pause: PAUSE,
            ..signal
        })
    }
}

//! This host's NFS server is slow if no thread is idle, and it still gets far less done than usual.

use super::usual::Average;
use super::{PAUSE, SETTLING, SLOW_READINGS};
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::knowledge::consumers;
use crate::model::{Cause, Entry, Hypothesis, Mono, NfsdActivity, per_second};

const BUSY_PERCENT: u32 = 80;
/// Of both requests and bytes: larger requests alone lower only the first.
const SHARE_OF_USUAL: f64 = 1.0 / 3.0;
const MILD_SHARE: f64 = 2.0 / 3.0;

#[derive(Default)]
pub struct Nfsd {
    requests: Average,
    bytes: Average,
    /// How many threads it had in its last readings of usual speed. Several, since threads that are
    /// taken away stop one by one, and the readings meanwhile are still mostly of the time before.
    threads: [u32; 6],
    slow_readings: u32,
    /// When it was last not even mildly slow.
    was_fast: Mono,
}

impl Nfsd {
    pub fn judge(&mut self, entry: &Entry, activity: &NfsdActivity, now: Mono) -> Option<Signal> {
        if activity.waits_in.as_deref().is_some_and(consumers::nfsd_waits_for_a_client) {
            self.slow_readings = 0;
            return None;
        }
        let [requests, bytes] =
            [activity.operations, activity.bytes].map(|it| per_second(it, activity.interval_ms));
        let usual = self.requests.get().zip(self.bytes.get());
        let is_down_to = |share: f64, (usual_requests, usual_bytes): (f64, f64)| {
            activity.busy_percent >= BUSY_PERCENT
                && requests <= usual_requests * share
                && bytes <= usual_bytes * share
        };
        let Some((usual, _)) = usual.filter(|&it| is_down_to(SHARE_OF_USUAL, it)) else {
            self.slow_readings = 0;
            if !usual.is_some_and(|it| is_down_to(MILD_SHARE, it)) {
                self.was_fast = now;
            } else if now.since(self.was_fast) < SETTLING {
                return None;
            }
            self.requests.learn(requests);
            self.bytes.learn(bytes);
            self.threads.rotate_right(1);
            self.threads[0] = activity.threads;
            return None;
        };
        self.slow_readings = self.slow_readings.saturating_add(1);
        let problem = Problem::NfsdSlow {
            activity: activity.clone().into(),
            usual,
            usual_threads: self.threads.into_iter().max().unwrap_or_default(),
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

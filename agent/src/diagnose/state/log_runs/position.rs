//! Where a line is, and which lines are near it.

use crate::model::fact::Clock;

/// Lines belong together within this time, or within this many lines if they bear no time.
pub const NEAR_SECONDS: u64 = 600;
const NEAR_LINES: u64 = 2000;
/// One host's lines are pasted within this many of another's.
const PASTED_LINES: u64 = 20;

#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub file: usize,
    /// From 1; 0 for a code that was looked up.
    pub line: u64,
    pub clock: Option<Clock>,
}

impl Position {
    pub fn order(self) -> (usize, u64) {
        (self.file, self.line)
    }

    /// How many seconds later than `other` it is, if both bear a date.
    pub fn dated_since(self, other: Self) -> Option<i64> {
        let [own, other] = [self, other].map(|it| it.clock.filter(|clock| clock.has_date()));
        own?.since(other?)
    }

    /// By their dates, or else by their places in the input.
    pub fn is_before(self, other: Self) -> bool {
        let seconds = self.dated_since(other).filter(|&seconds| seconds != 0);
        seconds.map_or(self.order() < other.order(), |seconds| seconds < 0)
    }

    /// For lines of one file.
    pub fn is_near(self, other: Self) -> bool {
        let seconds = self.clock.zip(other.clock).and_then(|(own, other)| own.apart(other));
        seconds.map_or(self.line.abs_diff(other.line) <= NEAR_LINES, |apart| apart <= NEAR_SECONDS)
    }

    /// Whether the time since boot steps back soon after, as it may where another host's lines begin.
    pub fn is_pasted_before(self, next: Self) -> bool {
        matches!((self.clock, next.clock), (Some(Clock::Running(own)), Some(Clock::Running(other))) if other < own)
            && self.line.abs_diff(next.line) <= PASTED_LINES
    }
}

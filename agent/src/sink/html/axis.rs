//! The time axis. Long quiet stretches are drawn short, so that a minute of trouble shows in a
//! recording of weeks.

use std::fmt;
use std::time::Duration;

use crate::model::Time;

const SECOND: i64 = 1_000_000;
/// A quiet period shorter than this is drawn to scale.
const QUIET: i64 = 180 * SECOND;
const BREAK_LIMIT: usize = 5;
/// Widths, in percent of the axis.
const BREAK_WIDTH: f64 = 4.0;
const TICK_SPACING: f64 = 9.0;
const STEPS_S: [i64; 16] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 900, 1800, 3600, 10800, 21600, 43200, 86400];

/// A stretch that is drawn to scale, from and to a time in microseconds and a position on the axis.
struct Stretch {
    from: i64,
    to: i64,
    left: f64,
    right: f64,
}

/// A part of the axis, in percent. It is displayed as CSS.
pub struct Span {
    pub left: f64,
    pub right: f64,
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "left:{:.2}%;width:{:.2}%", self.left, self.right - self.left)
    }
}

pub struct Axis(Vec<Stretch>);

impl Axis {
    /// An axis on which each of `times` can be seen.
    pub fn new(times: impl Iterator<Item = Time>) -> Self {
        let mut times: Vec<i64> = times.map(Time::micros).collect();
        times.sort_unstable();
        let mut cuts: Vec<usize> = (1..times.len()).collect();
        let gap = |&at: &usize| times[at] - times[at - 1];
        cuts.retain(|at| gap(at) > QUIET);
        cuts.sort_by_key(|at| -gap(at));
        cuts.truncate(BREAK_LIMIT);
        cuts.extend([0, times.len()]);
        cuts.sort_unstable();
        let spans: Vec<(i64, i64)> = (cuts.windows(2).filter(|cut| cut[0] < cut[1]))
            .map(|cut| {
                let (from, to) = (times[cut[0]], times[cut[1] - 1]);
                let margin = ((to - from) / 40).clamp(SECOND / 2, QUIET / 4);
                (from - margin, to + margin)
            })
            .collect();
        // Width grows with the square root of length, so that a short stretch beside a long one stays readable.
        let weight = |&(from, to): &(i64, i64)| ((to - from) as f64).sqrt();
        let room = 100.0 - BREAK_WIDTH * spans.len().saturating_sub(1) as f64;
        let scale = room / spans.iter().map(weight).sum::<f64>();
        let mut right = -BREAK_WIDTH;
        let stretch = |span: &(i64, i64)| {
            let left = right + BREAK_WIDTH;
            right = left + weight(span) * scale;
            Stretch { from: span.0, to: span.1, left, right }
        };
        Self(spans.iter().map(stretch).collect())
    }

    /// From 0 to 100.
    pub fn position(&self, time: Time) -> f64 {
        let time = time.micros();
        let mut before = None;
        for edge in self.0.iter().flat_map(|at| [(at.from, at.left), (at.to, at.right)]) {
            if time <= edge.0 {
                let Some((from, left)) = before else { return 0.0 };
                return left + (edge.1 - left) * (time - from) as f64 / (edge.0 - from) as f64;
            }
            before = Some(edge);
        }
        100.0
    }

    pub fn span(&self, from: Time, to: Time) -> Span {
        Span { left: self.position(from), right: self.position(to) }
    }

    /// Where each quiet period is drawn, and how long it lasted.
    pub fn breaks(&self) -> impl Iterator<Item = (Span, Duration)> {
        self.0.windows(2).map(|pair| {
            let length = Duration::from_micros(pair[1].from.abs_diff(pair[0].to));
            (Span { left: pair[0].right, right: pair[1].left }, length)
        })
    }

    /// Round times, far enough apart to be labelled.
    pub fn ticks(&self) -> Vec<Time> {
        let mut ticks: Vec<Time> = Vec::new();
        for Stretch { from, to, left, right } in &self.0 {
            let least = ((to - from) as f64 * TICK_SPACING / (right - left)) as i64 / SECOND + 1;
            let least = least.min((to - from) / SECOND);
            let step = STEPS_S.into_iter().find(|&step| step >= least);
            let step = step.unwrap_or((least / 86400 + 1) * 86400) * SECOND;
            for index in from.div_euclid(step) + 1..=to.div_euclid(step) {
                let tick = Time::from_micros(index * step);
                let is_clear =
                    |last: &Time| self.position(tick) - self.position(*last) >= TICK_SPACING * 0.8;
                if ticks.last().is_none_or(is_clear) {
                    ticks.push(tick);
                }
            }
        }
        ticks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Time {
        Time::from_micros(second * SECOND)
    }

    #[test]
    fn half_a_minute_shows_in_two_weeks() {
        let axis = Axis::new([0, 600_000, 600_030, 1_200_000].into_iter().map(at));
        assert!(axis.position(at(600_030)) - axis.position(at(600_000)) > 50.0);
        assert_eq!(axis.breaks().count(), 2);
        let positions =
            [-9, 0, 5, 600_000, 900_000, 1_200_000, 9_000_000].map(|s| axis.position(at(s)));
        assert!(
            positions.is_sorted() && (positions[0], positions[6]) == (0.0, 100.0),
            "{positions:?}"
        );
        assert!((4..=12).contains(&axis.ticks().len()));
    }

    #[test]
    fn no_time_at_all_has_no_ticks() {
        assert!(Axis::new(std::iter::empty()).ticks().is_empty());
    }
}

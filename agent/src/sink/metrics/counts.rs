//! The series of one metric, of which there is a bounded number.

use std::collections::BTreeMap;

/// The most series of a metric whose labels come from outside.
pub const SERIES_LIMIT: usize = 512;

/// Counts by label values. Past the limit, new values are counted as `other`.
#[derive(Default)]
pub struct Counts<const N: usize>(BTreeMap<[String; N], u64>);

impl<const N: usize> Counts<N> {
    pub fn at(&mut self, labels: [&str; N]) -> &mut u64 {
        let labels = labels.map(str::to_owned);
        let room = self.0.len() < SERIES_LIMIT || self.0.contains_key(&labels);
        self.0.entry(if room { labels } else { labels.map(|_| "other".to_owned()) }).or_default()
    }

    pub fn add(&mut self, labels: [&str; N], more: u64) {
        let count = self.at(labels);
        *count = count.saturating_add(more);
    }

    pub fn series(&self) -> impl Iterator<Item = ([&String; N], u64)> {
        self.0.iter().map(|(labels, count)| (labels.each_ref(), *count))
    }
}

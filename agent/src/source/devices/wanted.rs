//! The netlink queries that wait for one device. Asking again before one is done changes nothing.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::mem::take;

use super::budget::{BURST, Budget};
use crate::source::nldev::QpDump;

#[derive(Default)]
pub struct Wanted {
    pub connections: bool,
    /// A dump of every QP.
    pub dump: bool,
    /// The ports whose QP 1 is due.
    pub management: BTreeSet<u32>,
    qps: VecDeque<u32>,
    queued: HashSet<u32>,
}

/// The queries of one job. Each has at most a page of the dump and as many single QPs, so neither starves.
#[derive(Debug, Default, PartialEq)]
pub struct Queries {
    pub connections: bool,
    pub start_dump: bool,
    pub next_page: bool,
    pub management: BTreeSet<u32>,
    pub qps: Vec<u32>,
}

impl Wanted {
    /// Queues QPs in the order given. Returns how many found no room.
    pub fn add_qps(&mut self, qps: &[u32]) -> u64 {
        let mut lost = 0;
        for &qp in qps {
            if self.qps.len() == BURST {
                lost += u64::from(!self.queued.contains(&qp));
            } else if self.queued.insert(qp) {
                self.qps.push_back(qp);
            }
        }
        lost
    }

    pub fn is_empty(&self) -> bool {
        !self.connections && !self.dump && self.management.is_empty() && self.qps.is_empty()
    }

    /// Takes what the budget allows now, and charges for it.
    pub fn take(&mut self, is_dumping: bool, budget: &mut Budget) -> Option<Queries> {
        let start_dump = !is_dumping && take(&mut self.dump);
        // The dump takes its peers from the connections.
        let connections = take(&mut self.connections) || start_dump;
        let mut queries = Queries { connections, start_dump, ..Queries::default() };
        let has_steady = budget.steady.has_tokens();
        let bucket = if budget.burst.has_tokens() { &mut budget.burst } else { &mut budget.steady };
        if bucket.has_tokens() {
            let qps = self.qps.drain(..self.qps.len().min(QpDump::PAGE as usize));
            queries.qps = qps.filter(|qp| self.queued.remove(qp)).collect();
            bucket.add(-(queries.qps.len() as f64));
        }
        if has_steady {
            queries.management = take(&mut self.management);
            queries.next_page = is_dumping || start_dump;
            let page = if queries.next_page { QpDump::PAGE } else { 0 };
            budget.steady.add(-(queries.management.len() as f64 + f64::from(page)));
        }
        (queries != Queries::default()).then_some(queries)
    }
}

#[cfg(test)]
mod tests {
    use std::iter;
    use std::time::Duration;

    use super::*;

    /// The QPs that are queried before any time passes.
    fn at_once(wanted: &mut Wanted, budget: &mut Budget) -> Vec<u32> {
        iter::from_fn(|| wanted.take(false, budget)).flat_map(|queries| queries.qps).collect()
    }

    #[test]
    fn the_queue_is_bounded_and_holds_a_qp_once() {
        let mut wanted = Wanted::default();
        assert_eq!(wanted.add_qps(&[7, 5, 7, 5]), 0);
        assert_eq!(at_once(&mut wanted, &mut Budget::new(true)), [7, 5]);
        assert_eq!(wanted.add_qps(&Vec::from_iter(0..BURST as u32 + 3)), 3);
        assert_eq!(wanted.add_qps(&[5]), 0);
    }

    #[test]
    fn a_big_job_is_queried_at_once_and_in_order_and_the_burst_is_bounded() {
        let (mut wanted, mut budget) = (Wanted::default(), Budget::new(true));
        let job = Vec::from_iter((0..12_000).rev());
        wanted.add_qps(&job);
        assert_eq!(at_once(&mut wanted, &mut budget), job);
        wanted.add_qps(&job);
        assert!(at_once(&mut wanted, &mut budget).len() <= BURST - job.len() + 100);
        budget.refill(Duration::from_secs(1));
        assert!((1..=100).contains(&at_once(&mut wanted, &mut budget).len()));
    }

    #[test]
    fn a_dump_never_draws_on_the_burst() {
        let (mut wanted, mut budget) = (Wanted::default(), Budget::new(true));
        assert!(wanted.take(true, &mut budget).unwrap().next_page);
        budget.refill(Duration::from_millis(900));
        assert_eq!(wanted.take(true, &mut budget), None);
        budget.refill(Duration::from_millis(100));
        assert!(wanted.take(true, &mut budget).unwrap().next_page);
    }
}

//! NFS mounts and their requests, from files that the kernel fills from memory. No mount is touched.

mod activity;
pub mod blocked;
pub mod mounts;
mod queues;
pub mod stats;
pub mod tasks;

use std::time::Duration;

pub use queues::Queues;
pub(crate) use queues::TaskSearch;

use self::activity::Activity;
use super::{Feed, clock};
use crate::model::Observation;

const INTERVAL: Duration = Duration::from_secs(1);

/// The rules compare readings of this length.
const ACTIVITY_EVERY: Duration = Duration::from_secs(5);

/// What the mounts finish in one second.
pub(crate) fn sample(mounts: &[mounts::NetworkMount]) -> Vec<Observation> {
    let mut activity = Activity::new(Duration::ZERO);
    activity.poll(mounts, clock::now());
    std::thread::sleep(activity.interval(mounts).max(INTERVAL));
    activity.poll(mounts, clock::now())
}

/// Gives the network mounts as they come and go, and `nfs.queue` and `nfs.activity` for those that use RDMA.
pub fn follow(feed: &Feed) {
    feed.spawn("nfs", |feed| {
        let mut activity = Activity::new(ACTIVITY_EVERY);
        let mut table = mounts::Table::open();
        let mut queues = Queues::new(TaskSearch::Background);
        let (mut listed, mut known) = (Vec::new(), Vec::new());
        let mut changed = true;
        loop {
            if changed {
                listed = mounts::all();
            }
            if changed || known.len() > listed.len() {
                let mut current = queues.detached_and_hung(&known, &listed, clock::now().mono);
                current.extend_from_slice(&listed);
                mounts::changes(&known, &current).into_iter().try_for_each(|it| feed.send(it))?;
                known = current;
            }
            queues.poll(&known, clock::now()).into_iter().try_for_each(|it| feed.send(it))?;
            if queues.is_urgent(&known) {
                changed = table.wait(Some(INTERVAL / 4));
                continue;
            }
            activity.poll(&known, clock::now()).into_iter().try_for_each(|it| feed.send(it))?;
            // With no RDMA mount there is nothing to poll.
            let has_rdma = known.iter().any(mounts::NetworkMount::uses_nfs_rdma);
            changed = table.wait(has_rdma.then_some(INTERVAL));
        }
    });
}

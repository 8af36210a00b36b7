//! NFS mounts and their requests, from files that the kernel fills from memory. No mount is touched.

pub mod blocked;
pub mod mounts;
mod queues;
pub mod stats;
pub mod tasks;

use std::time::Duration;

pub use queues::Queues;

use super::{Feed, clock};

const INTERVAL: Duration = Duration::from_secs(1);

/// Gives the network mounts as they come and go, and `nfs.queue` for those that use RDMA.
pub fn follow(feed: &Feed) {
    feed.spawn("nfs", |feed| {
        let mut table = mounts::Table::open();
        let mut queues = Queues::default();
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
            // With no RDMA mount there is nothing to poll.
            let has_rdma = known.iter().any(mounts::NetworkMount::uses_nfs_rdma);
            changed = table.wait(has_rdma.then_some(INTERVAL));
        }
    });
}

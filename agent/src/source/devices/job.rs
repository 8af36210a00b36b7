//! The jobs that read a device. A device has one at a time, so a stuck device holds one thread.

use std::fs::File;
use std::thread;
use std::time::Duration;

use super::context::Context;
use super::poller::Poller;
use super::querier::Querier;
use super::wanted::Queries;
use crate::source::nldev::{self, Listed};

/// A new device is in sysfs a moment before it is in netlink.
const NETLINK_DELAY: Duration = Duration::from_millis(200);

pub enum Job {
    /// The first reading. With `watch`, also opens the files that are polled.
    Open {
        watch: bool,
    },
    /// Reads the counters, and whatever else is due.
    Poll,
    /// Reads the ports and their tables again.
    Refresh,
    Query(Queries),
}

/// All that is kept of a device between jobs. It moves to the thread that runs one.
pub struct DeviceReader {
    pub context: Context,
    /// `None` before the first job, and for a device that is no adapter.
    pub poller: Option<Poller>,
    pub querier: Querier,
    /// See [`DeviceFolder::open_marker`](crate::source::sysfs::DeviceFolder::open_marker).
    pub marker: Option<File>,
}

impl DeviceReader {
    pub fn new(context: Context) -> Self {
        Self { context, poller: None, querier: Querier::default(), marker: None }
    }

    pub fn run(&mut self, job: &Job) {
        let context = &mut self.context;
        match (job, &mut self.poller) {
            (&Job::Open { watch }, _) => self.open(watch),
            (Job::Poll, Some(poller)) => poller.poll(context),
            (Job::Refresh, Some(poller)) => poller.refresh_on_request(context),
            (Job::Query(queries), Some(poller)) => {
                self.querier.run(context, poller.device(), queries);
            }
            (_, None) => {}
        }
    }

    fn open(&mut self, watch: bool) {
        let context = &mut self.context;
        let find = || {
            context.stopwatch.time("finding it in netlink", || nldev::find(&context.folder.name))
        };
        let listed = find().or_else(|error| {
            if !context.is_live {
                return Err(error);
            }
            thread::sleep(NETLINK_DELAY);
            find()
        });
        match listed {
            // It only carries subnet management for its parent, and has no traffic of its own.
            Ok(Listed { is_smi: true, .. }) => return,
            Ok(Listed { handle, .. }) => context.handle = Some(handle),
            // The querier tries again, and reports why it cannot.
            Err(_) => {}
        }
        self.marker = context.is_live.then(|| context.folder.open_marker()).flatten();
        self.poller = Some(Poller::open(context, watch));
    }
}

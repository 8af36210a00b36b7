//! Probes for `watch --confirm`.
//!
//! Thousands of clients may see one server fail at the same moment. So each asks only the unused
//! port, when the diagnosis asks it to, after a random wait, and never faster than a fixed rate.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use super::error::Error;
use super::run;
use crate::model::probe::{Confirmation, Depth, Failure, Plan, Report};
use crate::model::{Coverage, Device, Event, Loss, Request, Subject};
use crate::source::{Closed, Feed};

const SOURCE: &str = "probe";
const QUEUE: usize = 16;
const JITTER_MS: u64 = 2000;
const SPACING: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(20);

pub struct Confirmer {
    queue: SyncSender<ProbeRequest>,
    dropped: Arc<AtomicU64>,
}

struct ProbeRequest {
    incident: String,
    device: Option<String>,
    peer: IpAddr,
}

impl Confirmer {
    pub fn start(feed: &Feed) -> Self {
        let (queue, requests) = mpsc::sync_channel(QUEUE);
        let dropped = Arc::new(AtomicU64::new(0));
        let counted = dropped.clone();
        feed.spawn(SOURCE, move |feed| answer(feed, &requests, &counted));
        Self { queue, dropped }
    }

    /// Never blocks: what does not fit the queue is counted as lost. Other requests are ignored.
    pub fn ask(&self, request: Request) {
        if let Request::Probe { incident, device, peer } = request
            && self.queue.try_send(ProbeRequest { incident, device, peer }).is_err()
        {
            self.dropped.fetch_add(1, Relaxed);
        }
    }
}

fn answer(
    feed: &Feed,
    requests: &Receiver<ProbeRequest>,
    dropped: &AtomicU64,
) -> Result<(), Closed> {
    let mut last_error = run::library_devices(DEADLINE).err();
    report(feed, last_error.as_ref())?;
    let (mut limit, mut stuck) = (RateLimit::default(), None);
    for ProbeRequest { incident, device, peer } in requests {
        let jitter = Duration::from_millis(fastrand::u64(..JITTER_MS));
        let start = limit.admit(Instant::now(), jitter);
        thread::sleep(start.saturating_duration_since(Instant::now()));
        let device = device.map(|name| Device::new(&name, None));
        let subject = Subject { device: device.clone(), ..Subject::of_peer(peer) };
        let plan = Plan { peer: SocketAddr::new(peer, 0), device, depth: Depth::Path };
        let probed = probe(&plan, &mut stuck);
        let result = probed.as_ref().map_or_else(Report::unfinished, Report::clone);
        feed.send_event(subject, Event::ProbeResult(Confirmation::of(incident, result)))?;
        let lost = dropped.swap(0, Relaxed);
        if lost > 0 {
            feed.send_event(
                Subject::default(),
                Event::AgentLoss(Loss { source: SOURCE.into(), lost }),
            )?;
        }
        let now = probed.err().filter(|error| !matches!(error, Error::UnknownDevice { .. }));
        if now != last_error {
            last_error = now;
            report(feed, last_error.as_ref())?;
        }
    }
    Ok(())
}

/// While one child is stuck in the kernel no other is started, so that they cannot pile up.
fn probe(plan: &Plan, stuck: &mut Option<u32>) -> Result<Report, Error> {
    if let Some(pid) = stuck.filter(|pid| Path::new(&format!("/proc/{pid}")).exists()) {
        return Err(Error::Failed(format!("an earlier probe, pid {pid}, is stuck in the kernel")));
    }
    let report = run::peer(plan, DEADLINE)?;
    *stuck = report.stages.iter().find_map(|stage| match stage.failure {
        Some(Failure::Stuck { pid, .. }) => Some(pid),
        _ => None,
    });
    Ok(report)
}

fn report(feed: &Feed, last_error: Option<&Error>) -> Result<(), Closed> {
    let coverage = if last_error.is_some() { Coverage::Failed } else { Coverage::Attached };
    feed.report(SOURCE, coverage, last_error.map(Error::to_string))
}

#[derive(Default)]
struct RateLimit {
    last: Option<Instant>,
}

impl RateLimit {
    /// When to probe.
    fn admit(&mut self, now: Instant, jitter: Duration) -> Instant {
        *self.last.insert(self.last.map_or(now, |last| now.max(last + SPACING)) + jitter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_probe_is_apart_from_the_last() {
        let (mut limit, now, jitter) =
            (RateLimit::default(), Instant::now(), Duration::from_secs(1));
        assert_eq!(limit.admit(now, jitter), now + jitter);
        assert_eq!(limit.admit(now, jitter), now + SPACING + 2 * jitter);
        assert_eq!(limit.admit(now + 9 * SPACING, jitter), now + 9 * SPACING + jitter);
    }

    #[test]
    fn a_full_queue_drops_and_counts() {
        let (queue, requests) = mpsc::sync_channel(QUEUE);
        let confirmer = Confirmer { queue, dropped: Arc::default() };
        for number in 0..QUEUE + 3 {
            let (incident, peer) = (number.to_string(), [127, 0, 0, 1].into());
            confirmer.ask(Request::Probe { incident, device: None, peer });
            confirmer.ask(Request::Refresh);
        }
        assert_eq!((requests.try_iter().count(), confirmer.dropped.load(Relaxed)), (QUEUE, 3));
    }
}

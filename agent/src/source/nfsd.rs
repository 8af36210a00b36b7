//! This host's NFS server: how much it does, and whether all its threads are blocked.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Feed, clock, process};
use crate::model::{Event, Mono, NfsdActivity, NfsdThreads, Owner, Subject, millis};

const INTERVAL: Duration = Duration::from_secs(1);
/// How often to look whether nfsd runs, and to find its threads anew when their number has changed.
const SEARCH_INTERVAL: Duration = Duration::from_secs(5);
const SAMPLES_IN_A_READING: u32 = 5;

/// Gives `nfsd.threads` every second while no thread can take a request, and `nfsd.activity` while it works.
pub(crate) fn follow(feed: &Feed) {
    feed.spawn("nfsd-threads", |feed| {
        let mut server = Server::default();
        loop {
            let stats = process::read("/proc/net/rpc/nfsd").and_then(|text| parse(&text));
            let now = clock::now().mono;
            let blocked = stats.and_then(|stats| server.check(stats, now)).map(Event::NfsdThreads);
            let activity =
                stats.and_then(|stats| server.sample(stats, now)).map(Event::NfsdActivity);
            for event in blocked.into_iter().chain(activity) {
                let subject =
                    Subject { owner: Some(Owner::of_module("nfsd")), ..Subject::default() };
                feed.send_event(subject, event)?;
            }
            std::thread::sleep(if stats.is_some() { INTERVAL } else { SEARCH_INTERVAL });
        }
    });
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stats {
    threads: u32,
    /// Requests that a thread has taken.
    calls: u64,
    /// Read and written.
    bytes: u64,
}

/// `None` unless nfsd has threads.
pub(super) fn parse(text: &str) -> Option<Stats> {
    let first_of =
        |label| text.lines().find_map(|line| line.strip_prefix(label)?.split(' ').next());
    let io = process::field(text, "io ")?.split(' ').filter_map(|it| it.parse().ok());
    let (threads, calls) = (first_of("th ")?.parse().ok()?, first_of("rpc ")?.parse().ok()?);
    let stats = Stats { threads, calls, bytes: io.fold(0, u64::wrapping_add) };
    (stats.threads > 0).then_some(stats)
}

#[derive(Default)]
struct Server {
    threads: Vec<u32>,
    /// How many threads there were at the last search, and when that was.
    searched: Option<(u32, Mono)>,
    /// Since when all threads have been blocked, and the count of requests then.
    blocked: Option<(Mono, u64)>,
    reading: Option<Reading>,
}

/// The next `nfsd.activity`, so far.
struct Reading {
    began: Mono,
    before: Stats,
    samples: u32,
    busy_samples: u32,
    waits_in: Option<String>,
}

impl Server {
    fn sample(&mut self, stats: Stats, now: Mono) -> Option<NfsdActivity> {
        let fresh =
            || Reading { began: now, before: stats, samples: 0, busy_samples: 0, waits_in: None };
        let Some(reading) = &mut self.reading else {
            self.reading = Some(fresh());
            return None;
        };
        reading.samples += 1;
        // On a server with an idle thread this soon ends.
        if !self.threads.is_empty()
            && self.threads.iter().all(|&it| matches!(state(it), Some('D' | 'R')))
        {
            reading.busy_samples += 1;
            reading.waits_in = commonest_wait(&self.threads);
        }
        if reading.samples < SAMPLES_IN_A_READING {
            return None;
        }
        let Reading { began, before, samples, busy_samples, waits_in } =
            std::mem::replace(reading, fresh());
        Some(NfsdActivity {
            interval_ms: millis(now.since(began)),
            operations: stats.calls.checked_sub(before.calls).filter(|&calls| calls > 0)?,
            bytes: stats.bytes.checked_sub(before.bytes)?,
            threads: stats.threads,
            busy_percent: 100 * busy_samples / samples,
            waits_in,
        })
    }

    fn check(&mut self, stats: Stats, now: Mono) -> Option<NfsdThreads> {
        // A thread that is gone shows that nfsd was restarted.
        let first = self.threads.first().copied();
        let is_stale =
            |(threads, _)| threads != stats.threads || first.is_some_and(|it| !is_nfsd(it));
        if self.searched.is_none_or(|last| is_stale(last) && now.since(last.1) >= SEARCH_INTERVAL) {
            self.threads = process::ids("/proc").filter(|&pid| is_nfsd(pid)).collect();
            self.searched = Some((stats.threads, now));
        }
        // On a healthy server this ends at the first thread.
        let are_all_blocked =
            !self.threads.is_empty() && self.threads.iter().all(|&it| is_blocked(it));
        let earlier = self.blocked.filter(|&(_, calls)| calls == stats.calls);
        self.blocked = are_all_blocked.then(|| earlier.unwrap_or((now, stats.calls)));
        let (since, _) = self.blocked.and(earlier)?;
        let waits_in = commonest_wait(&self.threads);
        Some(NfsdThreads { threads: stats.threads, blocked_ms: millis(now.since(since)), waits_in })
    }
}

/// The function in which most of the blocked threads sleep. One thread's wait says little of the others.
fn commonest_wait(threads: &[u32]) -> Option<String> {
    commonest(threads.iter().filter(|&&it| is_blocked(it)).filter_map(|&it| process::waits_in(it)))
}

fn commonest(names: impl Iterator<Item = String>) -> Option<String> {
    let mut counts = BTreeMap::<String, u32>::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(name, _)| name)
}

/// Any program can call itself nfsd, so it must also be a child of the kernel's thread daemon.
fn is_nfsd(pid: u32) -> bool {
    status(pid)
        .is_some_and(|text| text.starts_with("Name:\tnfsd\n") && text.contains("\nPPid:\t2\n"))
}

fn is_blocked(pid: u32) -> bool {
    state(pid) == Some('D')
}

fn state(pid: u32) -> Option<char> {
    process::field(&status(pid)?, "State:")?.chars().next()
}

fn status(pid: u32) -> Option<String> {
    process::read(format!("/proc/{pid}/status"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_threads_wait_does_not_stand_for_all() {
        let of = |waits: &str| commonest(waits.split_whitespace().map(str::to_owned));
        assert_eq!(of("svc_rdma_recvfrom io_schedule io_schedule").as_deref(), Some("io_schedule"));
        assert_eq!(of("io_schedule svc_rdma_send svc_rdma_send").as_deref(), Some("svc_rdma_send"));
        assert_eq!(of(""), None);
    }

    #[test]
    fn a_server_without_threads_does_not_run() {
        let text = |threads| format!("rc 0 0 9\nio 4 5\nth {threads} 0 0.000\nrpc 77 0 0 0 0\n");
        assert_eq!(parse(&text(8)), Some(Stats { threads: 8, calls: 77, bytes: 9 }));
        assert_eq!((parse(&text(0)), parse("")), (None, None));
    }
}

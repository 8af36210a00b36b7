//! This host's NFS server: whether all its threads are blocked.

use std::time::Duration;

use super::{Feed, clock, process};
use crate::model::{Event, Mono, NfsdThreads, Owner, Subject, millis};

const INTERVAL: Duration = Duration::from_secs(1);
/// How often to look whether nfsd runs, and to find its threads anew when their number has changed.
const SEARCH_INTERVAL: Duration = Duration::from_secs(5);

/// Gives `nfsd.threads` every second while no thread can take a request.
pub(crate) fn follow(feed: &Feed) {
    feed.spawn("nfsd-threads", |feed| {
        let mut server = Server::default();
        loop {
            let stats = process::read("/proc/net/rpc/nfsd").and_then(|text| parse(&text));
            let now = clock::now().mono;
            if let Some(threads) = stats.and_then(|stats| server.check(stats, now)) {
                let subject =
                    Subject { owner: Some(Owner::of_module("nfsd")), ..Subject::default() };
                feed.send_event(subject, Event::NfsdThreads(threads))?;
            }
            std::thread::sleep(if stats.is_some() { INTERVAL } else { SEARCH_INTERVAL });
        }
    });
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Stats {
    threads: u32,
    /// Requests that a thread has taken.
    calls: u64,
}

/// `None` unless nfsd has threads.
fn parse(text: &str) -> Option<Stats> {
    let first_of =
        |label| text.lines().find_map(|line| line.strip_prefix(label)?.split(' ').next());
    let stats =
        Stats { threads: first_of("th ")?.parse().ok()?, calls: first_of("rpc ")?.parse().ok()? };
    (stats.threads > 0).then_some(stats)
}

#[derive(Default)]
struct Server {
    threads: Vec<u32>,
    /// How many threads there were at the last search, and when that was.
    searched: Option<(u32, Mono)>,
    /// Since when all threads have been blocked, and the count of requests then.
    blocked: Option<(Mono, u64)>,
}

impl Server {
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
        let waits_in = self.threads.first().and_then(|&thread| process::waits_in(thread));
        Some(NfsdThreads { threads: stats.threads, blocked_ms: millis(now.since(since)), waits_in })
    }
}

/// Any program can call itself nfsd, so it must also be a child of the kernel's thread daemon.
fn is_nfsd(pid: u32) -> bool {
    status(pid)
        .is_some_and(|text| text.starts_with("Name:\tnfsd\n") && text.contains("\nPPid:\t2\n"))
}

fn is_blocked(pid: u32) -> bool {
    status(pid).is_some_and(|text| text.contains("\nState:\tD"))
}

fn status(pid: u32) -> Option<String> {
    process::read(format!("/proc/{pid}/status"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_without_threads_does_not_run() {
        let text = |threads| format!("rc 0 0 9\nth {threads} 0 0.000\nrpc 77 0 0 0 0\n");
        assert_eq!(parse(&text(8)), Some(Stats { threads: 8, calls: 77 }));
        assert_eq!((parse(&text(0)), parse("")), (None, None));
    }
}

//! Several hosts' clocks must be compared before their lines can be put in order. So each run is
//! first diagnosed alone, in parallel, and the entries that will be shown are kept in memory.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::diagnose::merge::{KeptEntries, Links, Reruns};
use crate::model::recording::Track;
use crate::model::{Entry, Origin};
use crate::source::recording::{Inputs, Lines};

/// Each thread holds one run's diagnosis in memory.
const THREAD_LIMIT: usize = 8;

#[derive(Default)]
pub struct Hosts {
    pub links: Links,
    /// `None` if they did not fit in memory, so that the files must be read again.
    pub entries: Option<Vec<Track<KeptEntries>>>,
}

/// Keeps up to `room` bytes of entries, and the routine ones only if `keeps_routine`.
pub fn read(inputs: &Inputs, keeps_routine: bool, room: usize) -> anyhow::Result<Hosts> {
    let used = AtomicUsize::new(0);
    let has_room = || used.load(Ordering::Relaxed) <= room;
    let diagnose = |mut track: Track<Lines>| {
        let (host, began) = (track.host.clone(), track.began);
        let (mut links, mut kept) = (Links::default(), KeptEntries::default());
        let mut reruns = Reruns::new(!keeps_routine);
        let mut take = |origin: &Arc<Origin>, entry: &mut Entry| {
            links.note(origin, entry);
            if (keeps_routine || !entry.is_routine()) && has_room() {
                used.fetch_add(kept.push(origin, entry), Ordering::Relaxed);
            }
            anyhow::Ok(())
        };
        track.lines.try_for_each(|line| reruns.take(&mut line?, &mut take))?;
        Ok((links, Track { host, began, lines: kept }))
    };
    let (mut runs, mut entries) = (Vec::new(), Vec::new());
    for (links, track) in in_parallel(inputs.tracks(), diagnose)? {
        runs.push((track.began, links));
        entries.push(track);
    }
    runs.sort_by_key(|(began, _)| *began);
    let mut links = Links::default();
    runs.into_iter().for_each(|(_, run)| links.add(run));
    if !has_room() {
        // The second reading finds the same flaws, and holds a file open for each host.
        inputs.take_flaws();
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    }
    Ok(Hosts { links, entries: has_room().then_some(entries) })
}

/// The results are in the order of the items.
fn in_parallel<T: Send, R: Send>(
    items: Vec<T>,
    work: impl Fn(T) -> anyhow::Result<R> + Sync,
) -> anyhow::Result<Vec<R>> {
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let jobs = Mutex::new(items.into_iter().zip(&mut results));
    let next = || jobs.lock().unwrap_or_else(PoisonError::into_inner).next();
    let worker = || {
        std::iter::from_fn(next).all(|(item, result)| result.insert(work(item)).is_ok());
    };
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(THREAD_LIMIT) {
            // If a thread cannot start, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    drop(jobs);
    results.into_iter().flatten().collect()
}

//! Kernel hooks: eBPF programs on control and error paths, which report through one ring.

mod adapter;
mod attacher;
pub mod btf;
mod bytes;
mod decode;
mod format;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
mod layouts;
mod learning;
mod libibverbs;
mod modules;
mod options;
mod over_limit;
mod programs;
mod provider;
mod route;
mod seccomp;
mod support;
mod symbols;
mod table;
mod tallies;
mod user_polls;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Sender, SyncSender};
use std::time::Instant;

use aya::maps::{MapData, RingBuf};
pub(crate) use options::{DeepTarget, HookOptions};
use rdmatrace_records::{self as raw, Field, Head, Kind, Total};

use self::attacher::Attacher;
use self::bytes::{cast, text};
use self::decode::Decoder;
use self::layouts::{Lack, Layouts};
use self::learning::Listings;
use self::over_limit::OverLimit;
use self::programs::Programs;
use self::table::{KPROBE_CHECK, When};
use self::tallies::Tallies;
use self::user_polls::ProcessQp;
use super::{Feed, clock, seen};
pub use crate::compat::source_hooks::*;
use crate::model::{
    Coverage, CoverageReport, Event, HookStatus, Loss, Mono, Observation, Owner, Request, Subject,
    millis, spoken,
};

/// How often repeats are reported, and kprobes and tracefs are checked.
const CHECK_EVERY_TICKS: u64 = 5;

/// What `watch` could attach here, judged without loading a program. The privilege is reported as `ebpf`.
pub fn preview() -> Vec<HookStatus> {
    let privilege = support::missing()
        .map(|reason| CoverageReport::of("ebpf", Coverage::Failed, Some(reason)).hooks);
    [privilege.unwrap_or_default(), Attacher::new(Layouts::new(None), Vec::new()).preview()]
        .concat()
}

/// How many records went into the ring, and how many came out.
#[derive(Clone, Copy, Default)]
pub struct Accounts {
    pub submitted: u64,
    pub read: u64,
    pub lost: u64,
}

pub struct Hooks {
    programs: Programs,
    attacher: Attacher,
    ring: RingBuf<MapData>,
    decoder: Decoder,
    tallies: Tallies,
    over_limit: OverLimit,
    /// Dropping it detaches the uprobe on libibverbs.
    libibverbs: Option<Sender<()>>,
    deep: Option<DeepRun>,
    accounts: Accounts,
    /// When a module was loaded or unloaded, if the hooks have not been refreshed since.
    module_changed: Option<Mono>,
    /// More of a layout is known, or less, since the hooks were refreshed.
    layout_changed: bool,
    listings: Listings,
    /// A module's tracepoint fires just before sysfs shows the change, so the next tick refreshes again.
    needs_refresh: bool,
    ticks: u64,
    has_tracefs: bool,
    kprobe_check_missed: bool,
}

struct DeepRun {
    targets: Vec<DeepTarget>,
    until: Instant,
    qps: Option<SyncSender<ProcessQp>>,
}

fn coverage(report: CoverageReport) -> Observation {
    seen(Subject::default(), Event::AgentCoverage(report))
}

impl Hooks {
    /// Attaches what can be attached. The observations report coverage, or why eBPF cannot be used.
    pub(crate) fn attach(options: &HookOptions, feed: &Feed) -> (Option<Self>, Vec<Observation>) {
        let load = || {
            Programs::load(options.ring_size * 1024, !options.deep.is_empty())
                .map_err(|error| support::explain(&error))
        };
        let (mut programs, maps) = match support::missing().map_or_else(load, Err) {
            Ok(loaded) => loaded,
            Err(reason) => {
                let reason = format!("{reason}. {}", support::WITHOUT_EBPF);
                return (
                    None,
                    vec![coverage(CoverageReport::of("ebpf", Coverage::Failed, Some(reason)))],
                );
            }
        };
        let wanted = options.deep.iter().map(|deep| {
            if *deep == DeepTarget::Kernel { When::DeepKernel } else { When::DeepProcess }
        });
        let mut attacher = Attacher::new(Layouts::new(options.btf_dir.clone()), wanted.collect());
        let mut hooks = attacher.refresh(&mut programs);

        let (status, libibverbs) = libibverbs::follow(&mut programs, feed);
        hooks.push(status);
        let mut observations = vec![coverage(CoverageReport { hooks, gap_ms: None })];
        let deep = (!options.deep.is_empty()).then(|| {
            let qps = attacher
                .deep
                .contains(&When::DeepProcess)
                .then(|| user_polls::follow_polls(&mut programs, feed));
            observations.push(coverage(deep_notice(
                options,
                qps.as_ref().and_then(|qps| qps.as_ref().err()),
            )));
            DeepRun {
                targets: options.deep.clone(),
                until: Instant::now() + options.deep_for,
                qps: qps.and_then(Result::ok),
            }
        });
        let hooks = Self {
            programs,
            attacher,
            ring: maps.ring,
            decoder: Decoder::default(),
            tallies: Tallies::new(maps.tally),
            over_limit: OverLimit::new(maps.over_limit),
            libibverbs,
            deep,
            accounts: Accounts::default(),
            module_changed: None,
            layout_changed: false,
            listings: Listings::default(),
            needs_refresh: true,
            ticks: 0,
            has_tracefs: support::events().is_ok(),
            kprobe_check_missed: false,
        };
        (Some(hooks), observations)
    }

    /// Learns from the first inventory, and brings the `first` report of coverage up to date.
    /// Returns the other observations in the ring, at most `limit`.
    pub(crate) fn learn_at_start(
        &mut self,
        first: &mut [Observation],
        limit: usize,
    ) -> Vec<Observation> {
        let (true, Some(Event::AgentCoverage(report))) =
            (self.attacher.layouts.is_learning(), first.first_mut().map(|it| &mut it.event))
        else {
            return Vec::new();
        };
        let mut others = Vec::from_iter(std::iter::from_fn(|| self.pop()).take(limit));
        // A report with a gap is of a module that was loaded meanwhile.
        others.retain(|it| {
            !matches!(it.event, Event::AgentCoverage(CoverageReport { gap_ms: None, .. }))
        });
        report.hooks.retain(|hook| table::all().all(|own| own.name != hook.name));
        report.hooks.splice(..0, self.attacher.statuses());
        others
    }

    /// Readable when the ring holds records.
    pub fn descriptor(&self) -> std::io::Result<OwnedFd> {
        self.ring.as_fd().try_clone_to_owned()
    }

    /// The next observation in the ring; once that is empty, any change of coverage.
    pub fn pop(&mut self) -> Option<Observation> {
        loop {
            let Some(record) = self.ring.next() else {
                let since = self.module_changed.take();
                let has_changed = std::mem::take(&mut self.layout_changed) || since.is_some();
                return has_changed.then(|| self.refresh(since))?;
            };
            self.accounts.read += 1;
            let Some(head) = cast::<Head>(&record) else { continue };
            if head.kind == Kind::MODULE {
                self.module_changed.get_or_insert(Mono(head.mono_ns / 1000));
                self.needs_refresh = true;
            }
            self.layout_changed |=
                learn(head, &record, &mut self.attacher.layouts, &mut self.listings);
            if let (Kind::MODIFY | Kind::QP_QUERIED, Some(deep)) = (head.kind, &self.deep) {
                cast(&record).inspect(|about| deep.follow_if_wanted(about));
            }
            let Some(observation) = self.decoder.decode(&record, &self.attacher.formats) else {
                continue;
            };
            if matches!(observation.event, Event::CmEvent(_) | Event::CmCall(_)) {
                self.listings.note_connection(&|it| is_unlearnt(&self.attacher.layouts, it));
            }
            let tally = cast::<raw::Completion>(&record).map(|completion| completion.tally);
            match tally.filter(|tally| head.kind == Kind::COMPLETION && tally.status != 0) {
                None => return Some(observation),
                Some(key) => {
                    if let Some(first) = self.tallies.begin(key, observation) {
                        return Some(first);
                    }
                }
            }
        }
    }

    /// A listing from which more of a layout could be learnt, if one is due.
    pub(crate) fn wanted_listing(&mut self) -> Option<Request> {
        self.listings.next(Instant::now())
    }

    /// Call it once a second, for counts, losses and expired hooks.
    pub fn tick(&mut self) -> Vec<Observation> {
        self.decoder.clear_cache();
        let mut observations = self.read_counts(false);
        self.ticks += 1;
        if self.ticks.is_multiple_of(CHECK_EVERY_TICKS) {
            observations.extend(self.read_repeats());
            observations.extend(self.check_kprobes());
            let has_tracefs = support::events().is_ok();
            self.needs_refresh |=
                std::mem::replace(&mut self.has_tracefs, has_tracefs) != has_tracefs;
        }
        let deep_is_over = self.deep.take_if(|deep| deep.until <= Instant::now()).is_some();
        if deep_is_over {
            self.attacher.deep.clear();
            observations.push(coverage(CoverageReport::of(
                "deep",
                Coverage::Released,
                Some("its time is up".to_owned()),
            )));
        }
        if self.attacher.end_releases() | std::mem::take(&mut self.needs_refresh) | deep_is_over {
            observations.extend(self.refresh(None));
        }
        observations
    }

    /// Detaches the hooks that pin modules, so that the RDMA stack can be unloaded.
    pub fn release(&mut self) -> Option<Observation> {
        self.attacher.release();
        self.refresh(None)
    }

    /// Detaches everything, so that no more records enter the ring.
    pub fn detach(&mut self) {
        self.deep = None;
        self.libibverbs = None;
        let links = self.attacher.take_links();
        // Each waits for an RCU grace period, and they can wait for the same one.
        std::thread::scope(|scope| {
            for link in links {
                let _ = std::thread::Builder::new()
                    .stack_size(64 << 10)
                    .spawn_scoped(scope, || drop(link));
            }
        });
    }

    /// The last counts and losses, and the ring's totals.
    pub fn finish(mut self) -> (Vec<Observation>, Accounts) {
        ([self.read_counts(true), self.read_repeats()].concat(), self.accounts)
    }

    fn read_counts(&mut self, end: bool) -> Vec<Observation> {
        let lost_before = self.accounts.lost;
        self.accounts.lost = self.programs.total(Total::Lost);
        self.accounts.submitted = self.programs.total(Total::Submitted);
        let lost = self.accounts.lost.saturating_sub(lost_before);
        let mut observations = self.tallies.sweep(end);
        if lost > 0 {
            // A record of a module's loading may be among the lost.
            self.needs_refresh = true;
            let loss = Loss { source: "ring".to_owned(), lost };
            observations.push(seen(Subject::default(), Event::AgentLoss(loss)));
        }
        observations
    }

    fn read_repeats(&mut self) -> Vec<Observation> {
        let counts = self.over_limit.read().into_iter();
        counts
            .filter_map(|(source, count)| self.decoder.over_limit(&source, count))
            .map(|(subject, event)| seen(subject, event))
            .collect()
    }

    /// Kprobes can be switched off for the whole kernel, and stay attached without firing.
    fn check_kprobes(&mut self) -> Option<Observation> {
        let before = self.programs.total(Total::KprobeChecks);
        // SAFETY: it takes no pointer. rustix's wrapper assumes an id above 0, which a session whose
        // leader is outside the pid namespace does not have.
        unsafe { libc::getsid(0) };
        let is_missed = self.attacher.is_attached(KPROBE_CHECK)
            && self.programs.total(Total::KprobeChecks) == before;
        // The kernel skips a probe while its CPU is inside another eBPF operation, so one miss proves nothing.
        let was_missed = std::mem::replace(&mut self.kprobe_check_missed, is_missed);
        let hooks = self.attacher.set_kprobes_fire(!(is_missed && was_missed));
        (!hooks.is_empty()).then(|| coverage(CoverageReport { hooks, gap_ms: None }))
    }

    fn refresh(&mut self, since: Option<Mono>) -> Option<Observation> {
        let hooks = self.attacher.refresh(&mut self.programs);

        let is_late = hooks.iter().any(|hook| hook.coverage == Coverage::Attached);
        let gap_ms = since.filter(|_| is_late).map(|since| millis(clock::now().mono.since(since)));
        (!hooks.is_empty()).then(|| coverage(CoverageReport { hooks, gap_ms }))
    }
}

fn is_unlearnt(layouts: &Layouts, fields: &[Field]) -> bool {
    matches!(layouts.lack(fields), Some(Lack::NotLearnt(_)))
}

/// Takes the records that are about layouts. Returns whether the offsets have changed.
fn learn(head: Head, record: &[u8], layouts: &mut Layouts, listings: &mut Listings) -> bool {
    if ![Kind::SAMPLE, Kind::MISFIT, Kind::LEARNABLE].contains(&head.kind) {
        return false;
    }
    let before = layouts.offsets;
    match head.kind {
        Kind::SAMPLE => cast(record).iter().for_each(|sample| layouts.learn(sample)),
        Kind::MISFIT => {
            Field::ALL.get(head.value as usize).into_iter().for_each(|it| layouts.refute(*it))
        }
        _ => listings.note_learnable(head.value, &|fields| is_unlearnt(layouts, fields)),
    }
    let is_new = |&field: &Field| layouts.offsets.knows(field) && !before.knows(field);
    if [Field::AttrState, Field::QpNum, Field::QpUserObject].iter().any(is_new) {
        listings.note_progress();
    }
    layouts.offsets != before
}

impl DeepRun {
    fn follow_if_wanted(&self, about: &raw::AboutQp) {
        let owner = Owner::of_process(about.qp.owner.pid, &text(&about.qp.owner.name));
        // There is no handle until the layout of a program's QP is learnt.
        if let Some(qps) = &self.qps
            && about.qp.user_handle != 0
            && self.targets.iter().any(|target| target.covers(&owner))
        {
            // A full queue holds other QPs of the same few processes.
            let _ = qps.try_send(ProcessQp {
                owner,
                user_handle: about.qp.user_handle,
                qp_num: about.qp.num,
            });
        }
    }
}

fn deep_notice(options: &HookOptions, failure: Option<&anyhow::Error>) -> CoverageReport {
    if let Some(error) = failure {
        return CoverageReport::of("deep", Coverage::Failed, Some(format!("{error:#}")));
    }
    let notice = format!(
        "for {}, every poll of a CQ runs two probes, empty polls too, which costs a program some microseconds a poll. \
         Extended CQs, direct verbs (UCX, DEVX) and completions past the {}th of one poll are not seen",
        spoken(options.deep_for),
        raw::POLL_LIMIT
    );
    let mut report = CoverageReport::of("deep", Coverage::Attached, Some(notice));
    report.hooks[0].hot = true;
    report
}

//! The ring through which records reach the agent, and the limits that keep one source from filling it.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_RING_SIZE};
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, LruHashMap, PerCpuArray, RingBuf};
use bytemuck::{Pod, Zeroable};
use rdmatrace_records::{Head, Kind, Source, Total, Who};

use crate::maps::{self, Counted};

/// The agent sets its size.
#[map]
static RING: RingBuf = RingBuf::with_byte_size(1 << 20, 0);

#[map]
static TOTALS: PerCpuArray<u64> = PerCpuArray::with_max_entries(Total::COUNT, 0);

/// A token bucket for each source, kept as the time at which it will be full again.
#[map]
static BUCKETS: LruHashMap<Source, u64> = LruHashMap::with_max_entries(1, 0);

/// How many records of each source were over its limit. The agent reads and removes the counts.
#[map]
static OVER_LIMIT: HashMap<Source, u64> = HashMap::with_max_entries(1024, 0);

/// A source may send `burst` records at once, and then one every `interval_ns`.
#[derive(Clone, Copy)]
pub struct Limit {
    pub burst: u64,
    pub interval_ns: u64,
}

/// The same call failing in the same way says nothing new.
const FAILED_CALLS: Limit = Limit { burst: 32, interval_ns: 1_000_000_000 };
/// Room for a big job to set up all its QPs at once.
const OTHER_RECORDS: Limit = Limit { burst: 65_536, interval_ns: 4_000_000 };
/// A source or kind that is past this limit gives way when the ring is nearly full.
const BUSY: Limit = Limit { burst: 64, ..OTHER_RECORDS };

#[inline(always)]
pub fn head(kind: Kind, value: i32) -> Head {
    // SAFETY: the helper takes nothing.
    Head { mono_ns: unsafe { bpf_ktime_get_ns() }, kind, value }
}

#[inline(always)]
pub fn add_to(total: Total) {
    if let Some(count) = TOTALS.get_ptr_mut(total as u32) {
        // SAFETY: it is the map's value.
        unsafe { maps::increment(count) };
    }
}

#[inline(always)]
pub fn count_as_lost() {
    add_to(Total::Submitted);
    add_to(Total::Lost);
}

/// Takes a token if there is one. Returns how many were missing from the bucket before.
#[inline(always)]
fn take_token(source: &Source, now: u64, limit: Limit) -> u64 {
    // CPUs that race here let a few records more through, which does no harm.
    let full_at = maps::lookup(&BUCKETS, source).unwrap_or(0).max(now);
    let missing = (full_at - now).div_ceil(limit.interval_ns.max(1));
    if missing < limit.burst {
        let _ = BUCKETS.insert(source, full_at + limit.interval_ns, 0);
    }
    missing
}

/// Hands the agent a record that has no owner.
#[inline(always)]
pub fn submit_unowned<T: Pod>(record: &T, head: &Head) {
    submit(record, head, &Who::zeroed());
}

/// Hands the agent a record, or counts it. Returns whether it was sent.
#[inline(always)]
pub fn submit<T: Pod>(record: &T, head: &Head, owner: &Who) -> bool {
    submit_within(if head.value < 0 { FAILED_CALLS } else { OTHER_RECORDS }, record, head, owner)
}

#[inline(always)]
pub fn submit_within<T: Pod>(limit: Limit, record: &T, head: &Head, owner: &Who) -> bool {
    if !admits(limit.burst, limit.interval_ns, head, owner) {
        return false;
    }
    let is_sent = RING.output::<T>(record, 0).is_ok();
    add_to(Total::Submitted);
    if !is_sent {
        add_to(Total::Lost);
    }
    is_sent
}

/// The same for a sample, which is too large for the stack, and no loss if the ring is too small for it.
/// What `fill` leaves alone holds earlier records' bytes.
#[inline(always)]
pub fn fill_within<T: Pod>(limit: Limit, head: &Head, fill: impl FnOnce(&mut T)) {
    if !admits(limit.burst, limit.interval_ns, head, &Who::zeroed()) {
        return;
    }
    let Some(mut entry) = RING.reserve::<T>(0) else { return };
    // SAFETY: the ring's memory is initialised, and any bytes are a valid `T`.
    fill(unsafe { entry.assume_init_mut() });
    entry.submit(0);
    add_to(Total::Submitted);
}

/// Whether a record may enter the ring. One that may not is counted.
#[inline(never)]
fn admits(burst: u64, interval_ns: u64, head: &Head, owner: &Who) -> bool {
    let mut source = Source { owner: *owner, kind: head.kind, value: head.value };
    let missing = take_token(&source, head.mono_ns, Limit { burst, interval_ns });
    if missing >= burst {
        if let Counted::MapFull = maps::count(&OVER_LIMIT, &source) {
            count_as_lost();
        }
        return false;
    }
    // The bucket of the whole kind, for a flood that comes from many processes.
    (source.owner, source.value) = (Who::zeroed(), i32::MIN);
    let is_busy_kind = take_token(&source, head.mono_ns, BUSY) >= BUSY.burst;
    let eighths_allowed = match (missing >= BUSY.burst, is_busy_kind) {
        (true, _) => 6,
        (false, true) => 7,
        (false, false) => 8,
    };
    let (used, size) = (RING.query(BPF_RB_AVAIL_DATA.into()), RING.query(BPF_RB_RING_SIZE.into()));
    let has_room = used * 8 < size * eighths_allowed;
    if !has_room {
        count_as_lost();
    }
    has_room
}

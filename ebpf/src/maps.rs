//! Safe access to the values of maps.
//!
//! The agent sizes every LRU map, since each CPU may hold some of its free entries.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::maps::{HashMap, LruHashMap};
use bytemuck::Pod;

/// A copy of a map's value.
#[inline(always)]
pub fn lookup<K, V: Pod>(map: &LruHashMap<K, V>, key: &K) -> Option<V> {
    // SAFETY: the memory stays valid while the program runs, and any bytes are a valid `V`.
    map.get_ptr(key).map(|value| unsafe { value.read() })
}

#[inline(always)]
pub fn take<K, V: Pod>(map: &LruHashMap<K, V>, key: &K) -> Option<V> {
    let value = lookup(map, key)?;
    let _ = map.remove(key);
    Some(value)
}

/// Adds one atomically.
///
/// # Safety
/// `count` must point into a map's value.
#[inline(always)]
pub unsafe fn increment(count: *mut u64) {
    // The target's `core` has no `fetch_add`. With its result unused, this is the one atomic
    // instruction that kernels before 5.12 accept.
    #[cfg(target_arch = "bpf")]
    // SAFETY: a map's value is aligned, and stays valid while the program runs.
    unsafe {
        use core::intrinsics::{AtomicOrdering, atomic_xadd};
        atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(count, 1);
    }
    #[cfg(not(target_arch = "bpf"))]
    let _ = count;
}

pub enum Counted {
    First,
    Again,
    MapFull,
}

/// Adds one to the count under `key`.
#[inline(always)]
pub fn count<K>(map: &HashMap<K, u64>, key: &K) -> Counted {
    if map.get_ptr(key).is_none() && map.insert(key, 1, BPF_NOEXIST.into()).is_ok() {
        return Counted::First;
    }
    let Some(count) = map.get_ptr_mut(key) else { return Counted::MapFull };
    // SAFETY: it is the map's value.
    unsafe { increment(count) };
    Counted::Again
}

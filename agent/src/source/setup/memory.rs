//! Locked-memory limits, and how fragmented memory is.

use super::root::Root;
use crate::model::Owner;
use crate::model::setup::{Locking, Memory};
use crate::source::process;

/// Daemons whose jobs inherit their limit.
const JOB_STARTERS: [&str; 3] = ["slurmd", "pbs_mom", "sge_execd"];
const CAP_IPC_LOCK: u64 = 1 << 14;

pub fn read(root: &Root) -> Memory {
    let matters = |locking: &Locking| locking.pinned_bytes > 0 || locking.starts_jobs;
    let other = |pid: u32| locking(root, &pid.to_string(), matters);
    Memory {
        own: locking(root, "self", |_| true),
        others: process::ids(root.join("proc")).filter_map(other).collect(),
        free_blocks: free_blocks(&root.text("proc/buddyinfo").unwrap_or_default()),
    }
}

fn locking(root: &Root, process: &str, matters: impl Fn(&Locking) -> bool) -> Option<Locking> {
    let status = root.text(&format!("proc/{process}/status")).unwrap_or_default();
    let field = |name: &str| process::field(&status, name);
    let capabilities = field("CapEff:").and_then(|mask| u64::from_str_radix(mask, 16).ok());
    let mut found = Locking {
        owner: Owner {
            pid: process.parse().ok(),
            comm: field("Name:").map(Into::into),
            ..Owner::default()
        },
        limit_bytes: None,
        pinned_bytes: process::pinned_bytes(&status).unwrap_or(0),
        exempt: capabilities.is_some_and(|mask| mask & CAP_IPC_LOCK != 0),
        starts_jobs: field("Name:").is_some_and(|name| JOB_STARTERS.contains(&name)),
    };
    if !matters(&found) {
        return None;
    }
    // Root in a user namespace has the capability only there, where it does not count.
    let users = root.text(&format!("proc/{process}/uid_map"));
    found.exempt &= users.is_none_or(|map| map.split_whitespace().eq(["0", "0", "4294967295"]));
    let limits = root.text(&format!("proc/{process}/limits"))?;
    let soft = limits
        .lines()
        .find_map(|line| line.strip_prefix("Max locked memory"))?
        .split_whitespace()
        .next()?;
    found.limit_bytes = if soft == "unlimited" { None } else { Some(soft.parse().ok()?) };
    Some(found)
}

fn free_blocks(buddyinfo: &str) -> Vec<u64> {
    let mut sums = Vec::<u64>::new();
    for (_, zone) in buddyinfo.lines().filter_map(|line| line.split_once("zone")) {
        let mut words = zone.split_whitespace();
        if matches!(words.next(), Some("Normal" | "DMA32")) {
            let counts: Vec<u64> = words.map_while(|count| count.parse().ok()).take(20).collect();
            sums.resize(sums.len().max(counts.len()), 0);
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum = sum.saturating_add(count));
        }
    }
    sums
}

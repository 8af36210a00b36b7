//! Learns the layout of modules that have no BTF, from samples of the objects that RDMA netlink lists.
//!
//! Each sample gives the offsets at which a field may lie: those that hold the value that netlink
//! reported. The true offset is among them every time, so a field is learnt when only one is left.

mod listings;
mod sample;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use listings::Listings;
use rdmatrace_records::Field::{self, *};
use rdmatrace_records::Sample;

/// These have been the same in every release of Linux and MLNX_OFED since 2018, and no listing shows
/// them. The programs check the pointers among them at each use.
const FIXED: [(Field, u32); 15] = [
    (UserHandle, 0),
    (CqContext, 32),
    (CqBatch, 56),
    (QueueDevice, 0),
    (WcStatus, 8),
    (WcVendor, 16),
    (WcQp, 24),
    (EventDevice, 0),
    (EventElement, 8),
    (EventKind, 16),
    (MadBuffer, 32),
    (CmEventKind, 0),
    (CmEventStatus, 4),
    (XprtPublic, 0),
    (Mlx5Device, 0),
];

#[derive(Default)]
pub struct Learner {
    /// The offsets that every sample so far agrees with.
    candidates: BTreeMap<Field, Vec<u32>>,
}

impl Learner {
    /// Returns the fields that no offset fits any more.
    pub fn take(&mut self, sample: &Sample) -> Vec<Field> {
        let mut refuted = Vec::new();
        // Some fields are found through others, which this same sample may have settled.
        for _ in 0..2 {
            for (field, offsets) in sample::candidates(sample, &|field| self.offset(field)) {
                let left = self.candidates.entry(field).or_insert_with(|| offsets.clone());
                left.retain(|offset| offsets.contains(offset));
                refuted.extend(left.is_empty().then_some(field));
            }
        }
        refuted
    }

    pub fn offset(&self, field: Field) -> Option<u32> {
        if let Some(&(_, offset)) = FIXED.iter().find(|(fixed, _)| *fixed == field) {
            return Some(offset);
        }
        // Nothing tells a QP's two CQs apart, and no program needs to.
        match (field, &self.candidates.get(&field)?[..]) {
            (QpSendCq, &[offset, _]) | (QpRecvCq, &[_, offset]) => Some(offset),
            (QpSendCq | QpRecvCq, _) => None,
            (_, &[offset]) => Some(offset),
            _ => None,
        }
    }

    pub fn forget(&mut self, module: &str) {
        self.candidates.retain(|field, _| field.module() != module);
    }
}

//! Finds the QPs that were destroyed unseen, which would otherwise stay in the table for ever.
//!
//! A listing shows only the QPs that exist. So a QP that has not been seen since events were missed
//! is queried, and the answer is `qp.listed` or `qp.destroyed`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{HostState, qp_of};
use crate::model::{Mono, Request};

/// The listing that follows a loss is given this long to show the QPs that do exist.
const FIRST_AFTER: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_secs(5);
const BATCH: usize = 50;
/// Without the hooks no destruction is ever seen, so every QP is in doubt this often.
const WITHOUT_HOOKS: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Verification {
    /// A QP that was last seen before this is in doubt.
    missed: Mono,
    /// `None` while no QP is in doubt.
    due: Option<Mono>,
}

impl Verification {
    pub fn events_were_missed(&mut self, now: Mono) {
        self.missed = now;
        self.schedule(now);
    }

    /// Call it after setting a QP's `seen` to `None`.
    pub fn schedule(&mut self, now: Mono) {
        self.due.get_or_insert(now.after(FIRST_AFTER));
    }
}

impl HostState {
    pub fn verify_qps(&mut self, now: Mono) -> Vec<Request> {
        if !self.sees_qps && now.since(self.verification.missed) >= WITHOUT_HOOKS {
            self.verification.events_were_missed(now);
        }
        if self.verification.due.take_if(|due| now >= *due).is_none() {
            return Vec::new();
        }
        let missed = Some(self.verification.missed);
        let doubted = self.qps.all().filter(|qp| qp.gone.is_none() && qp.seen < missed);
        let ids: Vec<_> = doubted.filter_map(|qp| qp_of(&qp.subject)).take(BATCH).collect();
        self.verification.due = (ids.len() == BATCH).then(|| now.after(PAUSE));
        let mut by_device: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        for id in ids {
            let Some(qp) = self.qps.get_mut(&id) else { continue };
            // One that cannot be queried must not keep the others waiting.
            qp.seen = Some(now);
            by_device.entry(id.device.into()).or_default().extend(qp.subject.qp.map(|qp| qp.num));
        }
        by_device.into_iter().map(|(device, qps)| Request::QueryQps { device, qps }).collect()
    }
}

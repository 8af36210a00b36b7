//! Hosts that an NVMe target drops because their keep-alives stopped.
//!
//! The target closes their QPs itself, so no request fails. Its line in the kernel's log names neither
//! the host nor the transport: only the QPs that it closes at that moment do.

use std::collections::VecDeque;
use std::time::Duration;

use super::Context;
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Signal, Strength};
use crate::diagnose::state::QP_LIMIT;
use crate::knowledge::consumers::NVME_TARGET;
use crate::knowledge::kernel_log::{NO_KEEP_ALIVE, is_expired_keep_alive};
use crate::model::{Entry, Event, Mono, QpState, QpTransition, Subject};

/// The line and the QPs come from different sources, in either order, and at most this far apart.
const SKEW: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct KeepAlives {
    latest_line: Option<Box<Entry>>,
    /// The QPs that the target has closed while their host had not, oldest first.
    closed: VecDeque<(Mono, Subject)>,
}

impl KeepAlives {
    pub fn apply(&mut self, context: &mut Context) {
        let entry = context.entry;
        match &entry.event {
            Event::KernelLog(line) if is_expired_keep_alive(&line.text.to_ascii_lowercase()) => {
                self.latest_line = Some(Box::new(entry.clone()));
            }
            Event::QpState(QpTransition { new_state: QpState::ERR, .. }) | Event::QpDestroyed
                if entry.subject.module() == Some(NVME_TARGET.module) =>
            {
                self.note_closed(context)
            }
            Event::Tick => self.tick(context),
            _ => {}
        }
    }

    fn note_closed(&mut self, Context { entry, state, dropped, .. }: &mut Context) {
        match state.qp(&entry.subject).filter(|qp| qp.is_in_use() && !qp.has_failed) {
            Some(_) if self.closed.len() >= QP_LIMIT => *dropped += 1,
            Some(qp) => self.closed.push_back((entry.at.mono, qp.subject.clone())),
            None => {}
        }
    }

    fn tick(&mut self, Context { now, signals, .. }: &mut Context) {
        while let Some((when, qp)) = self.closed.pop_front_if(|(when, _)| now.since(*when) >= SKEW)
        {
            let line = self.latest_line.as_ref().filter(|line| when.since(line.at.mono) <= SKEW);
            signals.extend(line.map(|line| {
                Signal::new(qp, NO_KEEP_ALIVE, Strength::Aftermath, Problem::NoKeepAlive)
                    .citing(line)
            }));
        }
    }
}

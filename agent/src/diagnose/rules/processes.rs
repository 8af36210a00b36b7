//! What became of a process that had connections. Its peers see only silence, and this host knows why.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Context;
use crate::diagnose::problem::Problem;
use crate::diagnose::state::common_to;
use crate::model::{Event, Hypothesis, Mono, ProcessCondition, Request, Subject};

/// A process that exits is gone this soon after its last QP.
const EXIT: Duration = Duration::from_secs(1);
/// A receiver that stays stuck is looked at this often.
const RECHECK: Duration = Duration::from_secs(10);
const PROCESS_LIMIT: usize = 128;

#[derive(Default)]
pub struct Processes {
    /// When each last destroyed a connected QP.
    leaving: BTreeMap<u32, Mono>,
    /// Those that post no receives: when each was last looked at, and whether it was stopped.
    receivers: BTreeMap<u32, (Mono, bool)>,
}

impl Processes {
    pub fn apply(&mut self, context: &mut Context) {
        let (entry, now) = (context.entry, context.now);
        match (&entry.event, entry.subject.pid()) {
            (Event::QpDestroyed, Some(pid))
                if entry.subject.peer.is_some() && self.leaving.len() < PROCESS_LIMIT =>
            {
                self.leaving.insert(pid, now);
            }
            (Event::ProcessState(state), Some(pid)) => {
                if let Some((_, is_stopped)) = self.receivers.get_mut(&pid) {
                    *is_stopped = state.process_state == ProcessCondition::Stopped;
                }
            }
            (Event::Tick, _) => self.tick(context),
            _ => {}
        }
        for signal in &mut context.signals {
            let is_stuck = matches!(signal.problem, Problem::NoReceivePosted);
            let Some(pid) = signal.subject.pid().filter(|_| is_stuck) else { continue };
            let (checked, is_stopped) = self.receivers.entry(pid).or_default();
            if now.since(*checked) >= RECHECK {
                *checked = now;
                context.requests.push(check(&signal.subject));
            }
            if *is_stopped {
                signal.hypothesis = Hypothesis::confirmed(signal.cause());
                signal.problem = Problem::ReceiverIsStopped;
            }
        }
    }

    fn tick(&mut self, Context { state, now, requests, .. }: &mut Context) {
        for (pid, _) in self.leaving.extract_if(.., |_, when| now.since(*when) >= EXIT) {
            if state.qps_of(pid).all(|qp| qp.gone.is_some()) {
                let connected = state.qps_of(pid).filter(|qp| qp.subject.peer.is_some());
                requests.push(check(&common_to(connected.map(|qp| &qp.subject))));
            }
        }
        self.receivers.retain(|_, (checked, _)| now.since(*checked) < 2 * RECHECK);
    }
}

fn check(Subject { owner, peer, .. }: &Subject) -> Request {
    Request::CheckProcess(
        Subject { owner: owner.clone(), peer: *peer, ..Subject::default() }.into(),
    )
}

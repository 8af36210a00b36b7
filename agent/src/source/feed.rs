//! The channel from the sources to the agent's main loop.

use tokio::sync::mpsc;

use super::{background, clock};
use crate::model::{Coverage, CoverageReport, Event, Observation, Subject};

/// Sources send their observations here, each from its own thread. They block when it is full.
#[derive(Clone)]
pub struct Feed(mpsc::Sender<Observation>);

/// Nobody reads the feed any more, so the source should end.
#[derive(Debug)]
pub struct Closed;

impl Feed {
    pub fn new() -> (Self, mpsc::Receiver<Observation>) {
        let (sender, receiver) = mpsc::channel(256);
        (Self(sender), receiver)
    }

    pub fn send(&self, observation: Observation) -> Result<(), Closed> {
        self.0.blocking_send(observation).map_err(|_| Closed)
    }

    /// Never blocks, so the main loop may call it. Returns whether there was room.
    pub(crate) fn try_send(&self, observation: Observation) -> bool {
        self.0.try_send(observation).is_ok()
    }

    /// Sends an event with the current time.
    pub fn send_event(&self, subject: Subject, event: Event) -> Result<(), Closed> {
        self.send(seen(subject, event))
    }

    /// Reports whether the source `name` works, and why not.
    pub fn report(
        &self,
        name: &str,
        coverage: Coverage,
        reason: Option<String>,
    ) -> Result<(), Closed> {
        self.send(coverage_of(name, coverage, reason))
    }

    /// Runs a source on a background thread.
    pub fn spawn(
        &self,
        name: &str,
        source: impl FnOnce(&Feed) -> Result<(), Closed> + Send + 'static,
    ) {
        let feed = self.clone();
        if let Err(error) = background::spawn(name, move || source(&feed)) {
            self.try_send(failure_of(name, format!("cannot start a thread: {error}")));
        }
    }
}

/// An observation with the current time.
pub fn seen(subject: Subject, event: Event) -> Observation {
    Observation { at: clock::now(), subject, event }
}

/// The `agent.coverage` observation of the source `name`.
pub(crate) fn coverage_of(name: &str, coverage: Coverage, reason: Option<String>) -> Observation {
    seen(Subject::default(), Event::AgentCoverage(CoverageReport::of(name, coverage, reason)))
}

/// The `agent.coverage` observation of a source that failed.
pub(crate) fn failure_of(name: &str, reason: impl ToString) -> Observation {
    coverage_of(name, Coverage::Failed, Some(reason.to_string()))
}

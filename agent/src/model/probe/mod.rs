//! What the active probe is asked, what it reports, and what it says on the wire.

mod child;
mod end;
pub mod handshake;
pub mod rpc;
mod stage;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::compat::probe::*;
pub use child::*;
pub use end::*;
pub use stage::*;

use super::{Cause, Counter, Peer};

/// The port whose rejection proves a path alive. Nothing may listen on it, and agents ignore it.
pub const UNUSED_PORT: u16 = 18514;

/// `serve`'s TCP port. It lies below perftest's, whose waiting server a stray connection would end.
pub const SERVE_PORT: u16 = 18512;

pub const NFS_PORT: u16 = 20049;

/// The name of the probe's process, whose QPs fail on purpose.
pub const PROCESS: &str = "rdmatrace-verbs";

/// `serve`'s rdma_cm port. It differs from the TCP port because iWARP shares TCP's numbers.
pub const fn cm_port(serve_port: u16) -> u16 {
    serve_port.saturating_add(1)
}

/// The answer to a request to probe an incident's peer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Confirmation {
    /// The incident that asked.
    pub asked_for: String,
    /// `none` if small packets pass. Left out if the probe could not tell. The diagnosis works it
    /// and `text` out from the stages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found: Option<Cause>,
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<Stage>,
    /// Why the probe ended early, or could not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<String>,
}

impl Confirmation {
    /// What the probe saw, with no verdict yet.
    pub(crate) fn of(asked_for: String, Report { stages, unfinished, .. }: Report) -> Self {
        Self { asked_for, found: None, text: String::new(), stages, unfinished }
    }

    /// `None` for a line of an earlier release, which recorded only the verdict.
    pub(crate) fn report(&self) -> Option<Report> {
        let (stages, unfinished) = (self.stages.clone(), self.unfinished.clone());
        let peer = stages.first().and_then(|stage| stage.peer);
        let is_recorded = !stages.is_empty() || unfinished.is_some();
        is_recorded.then(|| Report { peer, stages, unfinished, ..Report::default() })
    }
}

/// All that was seen of one peer, or of one local device.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub peer: Option<Peer>,
    /// The peer's address is one of this host's own.
    pub is_this_host: bool,
    pub stages: Vec<Stage>,
    pub ends: Option<Ends>,
    /// The port's counters that rose while data was moved.
    pub counters: Vec<Counter>,
    /// Why the probe ended before it could tell.
    pub unfinished: Option<String>,
}

impl Report {
    pub(crate) fn unfinished(reason: impl ToString) -> Self {
        Self { unfinished: Some(reason.to_string()), ..Self::default() }
    }

    /// Whether the peer's RDMA stack answered. On iWARP, TCP alone refuses the unused port.
    pub(crate) fn reached_peer(&self) -> bool {
        let is_iwarp = self.stages.iter().any(|stage| stage.transport.as_deref() == Some(IWARP));
        let connections = [Step::Service, Step::CmConnect, Step::VerbsRead];
        (self.passed(Step::Reject) && !is_iwarp) || connections.iter().any(|&it| self.passed(it))
    }

    pub fn stage(&self, step: Step) -> Option<&Stage> {
        self.stages.iter().find(|stage| stage.name == step)
    }

    pub fn passed(&self, step: Step) -> bool {
        self.stage(step).is_some_and(|stage| stage.outcome == StageOutcome::Ok)
    }

    pub fn failure(&self, step: Step) -> Option<&Failure> {
        self.stage(step)?.failure.as_ref()
    }
}

//! The lines that only recordings have, and those that a merge of several hosts' recordings adds.

mod chain;
mod history;
mod load;
mod snapshot;

use std::net::SocketAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::chain::{Chain, Health, Layer, Link, Postmortem};
pub use self::history::{Incident, IncidentHistory, Run};
pub(crate) use self::load::{Load, LoadHistory};
pub use self::snapshot::{Mounted, Nfsd, Snapshot, StuckTask};
use super::{Cause, Entry, Mono, Origin, Owner, Peer, Qp, Severity, Time, Verdict};
pub use crate::compat::model_recording::*;

/// The layout of recordings. It changes only if an older reader would misread a newer one.
pub const FORMAT: u32 = 1;

/// How a segment's file name ends.
pub const SEGMENT_SUFFIX: &str = ".jsonl.gz";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Segment {
    pub format: u32,
    /// How many of the next lines are the inventory, which repeats what earlier segments showed.
    #[serde(default)]
    pub inventory_lines: u64,
    /// Observations that went unrecorded just before this segment.
    #[serde(default)]
    pub lost: u64,
}

/// An incident that is open when a segment begins, so that a replay from there can go on with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OpenIncident {
    pub incident_id: String,
    pub incident_severity: Severity,
    /// When it opened.
    pub opened: Time,
    pub opened_mono_us: Mono,
    /// When its fault was last seen.
    pub last_mono_us: Mono,
    /// What is wrong, in words.
    pub problem: String,
    /// `device`, `port` or `management-qp`, if the fault is that part of this host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage: Option<String>,
    /// The kind of evidence that its cause rests on. Only stronger evidence changes the cause.
    pub strength: String,
    /// Its fault is seen again for as long as it lasts.
    pub repeats: bool,
    /// The addresses and ports that its mounts and controllers depend on.
    pub services: Vec<SocketAddr>,
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// A segment's place in its folder, from a name such as `00000017-20260301T031500Z.jsonl.gz`.
pub fn segment_number(file_name: &str) -> Option<u64> {
    let (number, time) = file_name.strip_suffix(SEGMENT_SUFFIX)?.split_once('-')?;
    jiff::civil::DateTime::strptime(NAME_TIME, time).ok()?;
    number.parse().ok()
}

/// Names sort by number, since the wall clock may step back.
pub fn segment_name(number: u64, began: Time) -> String {
    format!("{number:08}-{}{SEGMENT_SUFFIX}", began.0.strftime(NAME_TIME))
}

const NAME_TIME: &str = "%Y%m%dT%H%M%SZ";

/// A line that was read back.
pub struct Recorded {
    pub origin: Arc<Origin>,
    pub seq: u64,
    /// `None` for a type that only a later release knows.
    pub entry: Option<Box<Entry>>,
}

/// The lines of one run. They keep their order when they are merged with others.
pub struct Track<L> {
    pub host: String,
    pub began: Time,
    pub lines: L,
}

/// How the clock of the line's host compares with another's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClockOffset {
    pub reference_host: String,
    /// Negative if it is behind. Left out if the hosts saw no event in common.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ahead_ms: Option<i64>,
}

/// Connections between two hosts of which both ends were recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Matched {
    /// The ends of the first.
    pub ends: Box<[End; 2]>,
    pub connections: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct End {
    pub host: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local: Option<Peer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qp: Option<Qp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
}

/// A host blames the line's peer, whose own recording is among those merged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Conclusion {
    /// What the first host to blame it named.
    pub cause: Cause,
    pub peer_host: String,
    pub peer_state: PeerState,
}

/// What a blamed host's own recording shows for that time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PeerState {
    Rebooted,
    /// It reported a fault of its own.
    Faulty,
    ProcessEnded,
    ProcessStopped,
    /// Its recording breaks off.
    Silent,
    Running,
}

/// Several hosts blame the line's peer at the same time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blame {
    /// What most of them name.
    pub cause: Cause,
    /// The first few.
    pub blamed_by: Vec<String>,
    pub blaming_hosts: u64,
    /// The peer's name, if its own recording is among those merged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_host: Option<String>,
}
